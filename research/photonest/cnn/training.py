"""Trains one member of the published convolutional ensemble."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from photonest.baselines.library import Library
from photonest.cnn.network import compute_moments
from photonest.jobs.threads import limit_to_one_thread
from photonest.support.progress import Progress, ignore_progress
from photonest.training.loop import choose_device, optimize_module

_BETAS = (0.87, 0.93)
_BN_BATCH_COUNT, _BN_BATCH_SIZE = 8, 250


@dataclass(frozen=True)
class Schedule:
    """The published batch and rate are the defaults. The rate warms up and decays, for short runs."""

    steps: int
    batch: int = 250
    learning_rate: float = 1e-3
    device: str = "cpu"


def compute_cnn_loss(member: nn.Sequential, delays: Tensor, targets: Tensor) -> Tensor:
    """Return the Gaussian negative log likelihood of `targets`, on the device of `member`."""
    device = next(member.parameters()).device
    means, variances = compute_moments(member(delays.to(device)))
    return nn.functional.gaussian_nll_loss(means, targets.to(device), variances)


def train_member(
    member: nn.Sequential,
    library: Library,
    schedule: Schedule,
    seed: int,
    checkpoint: Path | None = None,
    progress: Progress = ignore_progress,
) -> None:
    """Train `member` in place on the standardized first label of `library`, resuming from `checkpoint`."""
    device, labels = choose_device(schedule.device), library.labels[:, 0]
    delays = torch.tensor(library.delays[:, None], dtype=torch.float32, device=device)
    targets = torch.tensor((labels - labels.mean()) / labels.std(), dtype=torch.float32, device=device)
    order = np.random.default_rng(seed).permutation(len(library))

    def select_rows(index: int, size: int) -> Tensor:
        return torch.from_numpy(order.take(np.arange(index * size, (index + 1) * size), mode="wrap"))

    def compute_step_loss(step: int) -> Tensor:
        batch = select_rows(step, schedule.batch)
        return compute_cnn_loss(member, delays[batch], targets[batch])

    member.to(device).train()
    optimizer = torch.optim.Adam(member.parameters(), schedule.learning_rate, _BETAS, fused=True)
    report_progress = partial(progress, "Training")
    optimize_module(member, optimizer, compute_step_loss, schedule.steps, checkpoint, report_progress)
    # Delays have long tails, so BatchNorm's running means of a few small batches are noisy.
    with limit_to_one_thread(), torch.no_grad():
        batches = [delays[select_rows(index, _BN_BATCH_SIZE)] for index in range(_BN_BATCH_COUNT)]
        torch.optim.swa_utils.update_bn(batches, member)
    member.cpu().eval()
