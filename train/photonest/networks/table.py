"""The learned function of one delay, and its mean over a window."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from photonest.datasets.windows import Windows
from photonest.networks.probe import Probe

FEATURE_RANGE = 4.0
"""Features are standardized and clipped to this, as the integer model will clip them."""
_AMPLITUDE_BY_SPACING = {128: 1.0, 32: 0.7, 8: 0.35, 2: 0.12}
_STANDARDIZING_BATCHES = 1000
"""The feature statistics are frozen after this many batches: their 3% batch noise exceeds a long window's
error.
"""


class _SumRows(torch.autograd.Function):
    """Several times faster than torch's embedding bag, whose backward pass sorts the codes."""

    @staticmethod
    def forward(context: Any, table: Tensor, windows: Windows) -> Tensor:
        context.windows, context.table = windows, table.detach().cpu().contiguous().numpy()
        return torch.from_numpy(windows.sum_rows(context.table)).to(table.device)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        sum_gradient = gradient.cpu().contiguous().numpy()
        if isinstance(context.windows, Probe):
            context.windows.record_gradient(context.table, sum_gradient)
        rows = context.windows.scatter_rows(sum_gradient, len(context.table))
        return torch.from_numpy(rows).to(gradient.device), None


class SmoothTable(nn.Module):
    """A sum of piecewise-linear curves from coarse to fine, so that neighboring codes learn together.

    Each of several banks of `rows` rows is the sum of a shared curve and its own.
    """

    knot_index: Tensor
    knot_weight: Tensor
    centre: Tensor
    spread: Tensor
    """The feature mean and standard deviation. These two names are keys of saved models."""
    batches_seen: Tensor
    fixed_values: Tensor | None
    """A distilled table, to which the curves are added."""
    min_variance = 1e-10
    standardizing_batches = _STANDARDIZING_BATCHES

    def __init__(self, rows: int, columns: int, generator: torch.Generator, bank_count: int = 1) -> None:
        super().__init__()
        self.curve_count = bank_count + (bank_count > 1)
        indices, weights = [], []
        knots: list[Tensor] = []
        for spacing, amplitude in _AMPLITUDE_BY_SPACING.items():
            lower_knots, remainders = np.divmod(np.arange(rows), spacing)
            knot_offset = sum(map(len, knots))
            indices += [knot_offset + lower_knots, knot_offset + lower_knots + 1]
            weights += [amplitude * (1 - remainders / spacing), amplitude * remainders / spacing]
            initial_std = 0.3 if spacing >= 32 else 0
            shape = lower_knots[-1] + 2, self.curve_count * columns
            knots.append(torch.randn(shape, generator=generator) * initial_std)
        self.knots = nn.Parameter(torch.cat(knots))
        self.register_buffer("knot_index", torch.tensor(np.stack(indices)), persistent=False)
        knot_weight = torch.tensor(np.stack(weights)[:, :, None]).float()
        self.register_buffer("knot_weight", knot_weight, persistent=False)
        self.register_buffer("centre", torch.zeros(columns))
        self.register_buffer("spread", torch.ones(columns))
        self.register_buffer("batches_seen", torch.tensor(0))
        self.register_buffer("fixed_values", None)

    def compute_values(self) -> Tensor:
        knot_values = self.knots.index_select(0, self.knot_index.ravel()).view(*self.knot_index.shape, -1)
        values = (knot_values * self.knot_weight).sum(dim=0)
        if self.curve_count > 1:
            curves = values.view(len(values), self.curve_count, -1).transpose(0, 1)
            values = (curves[1:] + curves[0]).flatten(0, 1)
        return values if self.fixed_values is None else values + self.fixed_values

    def compute_standardized(self) -> Tensor:
        """The table whose plain mean over a window is that window's features."""
        return (self.compute_values() - self.centre) / self.spread

    @torch.no_grad()
    def freeze_statistics(self, windows: Windows) -> None:
        """Switch to evaluation mode. If the statistics are not frozen yet, estimate them from `windows`."""
        self.train()(windows)
        self.eval()

    def compute_means(self, *batches: Windows) -> list[Tensor]:
        table = self.compute_values()
        return [_SumRows.apply(table, b) / torch.as_tensor(b.lengths[:, None]).to(table) for b in batches]

    def forward(self, *batches: Windows) -> Tensor:
        """Return the concatenated features of `batches`. Until frozen, the statistics come from the first
        batch.
        """
        means, mean, std = self.compute_means(*batches), self.centre, self.spread
        if self.training and self.batches_seen < self.standardizing_batches:
            self.batches_seen += 1
            mean = means[0].mean(dim=0)
            std = ((means[0] - mean).square().mean(dim=0) + self.min_variance).sqrt()
            self.centre, self.spread = mean.detach(), std.detach()
        return ((torch.cat(means) - mean) / std).clamp(-FEATURE_RANGE, FEATURE_RANGE)
