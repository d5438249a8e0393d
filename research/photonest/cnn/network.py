"""The published ensemble of convolutional networks for correlated delays. It reads raw delays."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from photonest.baselines.library import Delays
from photonest.support.arrays import Float64Array

KERNEL, PADDING = 6, 1
CHANNELS, WIDTHS, MEMBERS = (100, 200), (128, 64, 32), 5
_MIN_VARIANCE = 1e-6
_RECORDS_PER_PASS = 64


def create_member(
    rng: np.random.Generator, channels: Sequence[int] = CHANNELS, widths: Sequence[int] = WIDTHS
) -> nn.Sequential:
    """From records x 1 x delays to two outputs. The published table omits the average pool."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(int(rng.integers(2**62)))
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise([1, *channels]):
            convolution = nn.Conv1d(inputs, outputs, KERNEL, padding=PADDING)
            layers += [convolution, nn.BatchNorm1d(outputs), nn.ReLU()]
        layers += [nn.AdaptiveAvgPool1d(1), nn.Flatten()]
        for inputs, outputs in pairwise([channels[-1], *widths]):
            layers += [nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.ReLU()]
        return nn.Sequential(*layers, nn.Linear(widths[-1], 2))


def compute_moments(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and the variance of the standardized label."""
    return outputs[..., 0], nn.functional.softplus(outputs[..., 1]) + _MIN_VARIANCE


def fold_batch_norm(member: nn.Sequential) -> nn.Sequential:
    """Return `member` in evaluation mode, with each BatchNorm fused into the preceding layer."""
    layers: list[nn.Module] = []
    for layer in member.eval():
        if not isinstance(layer, nn.BatchNorm1d):
            layers.append(layer)
        elif isinstance(previous := layers.pop(), nn.Conv1d):
            layers.append(nn.utils.fuse_conv_bn_eval(previous, layer))
        elif isinstance(previous, nn.Linear):
            layers.append(nn.utils.fuse_linear_bn_eval(previous, layer))
    return nn.Sequential(*layers).eval()


@torch.no_grad()
def compute_member_outputs(member: nn.Module, delays: Delays) -> Tensor:
    records = torch.tensor(delays[:, None], dtype=torch.float32)
    return torch.cat([member(batch) for batch in records.split(_RECORDS_PER_PASS)])


def compute_mixture(outputs: Sequence[Tensor], labels: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Means and standard deviations (records x 1), from members that were trained on `labels`."""
    means, variances = compute_moments(torch.stack(list(outputs)).double())
    sigmas = (variances.mean(dim=0) + means.var(dim=0, correction=0)).sqrt()
    scale = labels.std()
    return labels.mean() + scale * means.mean(dim=0).numpy()[:, None], scale * sigmas.numpy()[:, None]
