"""Batched dense networks for the members and the drift head."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from photonest.model.word_format import OUTPUT_BITS

LOG_VARIANCE_PER_CODE = (OUTPUT_BITS - 1) * math.log(2)
"""Variance codes from -1 to 1 represent standard deviations from one output word to the prior width."""
_MASK_OFFSETS = 2**18


class BatchedHeads(nn.Module):
    """`count` independent ReLU networks that run as one batched product.

    Outputs are in units of `OUTPUT_ONE` words; `output_scale` keeps the last layer's weights of order one.
    """

    def __init__(
        self, count: int, widths: Sequence[int], output_scale: float, generator: torch.Generator
    ) -> None:
        super().__init__()
        self.output_scale = output_scale
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for inputs, outputs in pairwise(widths):
            self.weights.append(torch.randn(count, outputs, inputs, generator=generator) / math.sqrt(inputs))
            self.biases.append(torch.full((count, outputs, 1), 0.2))

    @torch.no_grad()
    def prune(self, fraction: float) -> None:
        """Zero the smallest `fraction` of each head's weights in each hidden layer."""
        for weight in list(self.weights)[:-1]:
            prune_weights(weight, fraction)

    def compute_activations(
        self, inputs: Tensor, dropout: float = 0.0, rng: np.random.Generator | None = None
    ) -> list[Tensor]:
        """Each layer's outputs as heads x outputs x windows, the layout that narrow layers run fastest in.

        `inputs` is windows x inputs, or has one such matrix for each head.
        """
        values, layers = inputs.mT.expand(len(self.weights[0]), -1, -1), []
        for index, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True), start=1):
            values = torch.baddbmm(bias, weight, values)
            is_last = index == len(self.weights)
            values = values * self.output_scale if is_last else apply_dropout(values.relu_(), dropout, rng)
            layers.append(values)
        return layers

    def forward(self, inputs: Tensor, dropout: float = 0.0, rng: np.random.Generator | None = None) -> Tensor:
        """Heads x windows x outputs."""
        return self.compute_activations(inputs, dropout, rng)[-1].mT


class MemberHeads(nn.Module):
    """One head for each of `shapes`. Adjacent heads of equal shape form a group, run as one product."""

    def __init__(
        self,
        shapes: Sequence[Sequence[int]],
        output_scale: float,
        dropout: float,
        generator: torch.Generator,
        *,
        drops_inputs: bool = False,
    ) -> None:
        super().__init__()
        self.dropout, self.drops_inputs = dropout, drops_inputs
        runs = [list(run) for _, run in groupby(range(len(shapes)), key=shapes.__getitem__)]
        self.spans = [range(run[0], run[-1] + 1) for run in runs]
        """The members of each group."""
        self.groups: Any = nn.ModuleList(
            BatchedHeads(len(span), shapes[span.start], output_scale, generator) for span in self.spans
        )

    def prune(self, fraction: float) -> None:
        for group in self.groups:
            group.prune(fraction)

    @torch.no_grad()
    def set_variance_codes(self, codes: float | Tensor, *, constant: bool = False) -> None:
        """Set the biases of the variance outputs to `codes`. If `constant`, also zero their weights."""
        for group in self.groups:
            parameter_count = group.biases[-1].shape[1] // 2
            group.biases[-1][:, parameter_count:, 0] = codes / group.output_scale
            if constant:
                group.weights[-1][:, parameter_count:] = 0

    def forward(self, inputs: Sequence[Tensor], rng: np.random.Generator | None = None) -> Tensor:
        """Members x windows x outputs, from each group's inputs. There is dropout only with `rng`."""
        outputs = [
            group(apply_dropout(values, self.dropout * self.drops_inputs, rng), self.dropout, rng)
            for group, values in zip(self.groups, inputs, strict=True)
        ]
        return torch.cat(outputs) if len(outputs) > 1 else outputs[0]


def prune_weights(weights: Tensor, fraction: float) -> None:
    """Zero the smallest `fraction` of each head's entries in `weights` (heads x outputs x inputs)."""
    if count := int(fraction * weights[0].numel()):
        magnitudes = weights.abs()
        weights *= magnitudes > magnitudes.flatten(1).kthvalue(count).values[:, None, None]


def apply_dropout(values: Tensor, probability: float, rng: np.random.Generator | None) -> Tensor:
    """Apply dropout. Each mask is a random slice of a cached one, as sampling costs more than the layer."""
    if rng is None or not probability:
        return values
    size, start = values.numel(), int(rng.integers(_MASK_OFFSETS))
    return values * _make_long_mask(size, probability, values.device)[start : start + size].view(values.shape)


@lru_cache(maxsize=64)
def _make_long_mask(size: int, probability: float, device: torch.device) -> Tensor:
    keep_mask = np.random.default_rng(size).random(size + _MASK_OFFSETS) >= probability
    return torch.tensor(keep_mask / (1 - probability), dtype=torch.float32, device=device)
