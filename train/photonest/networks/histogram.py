"""The published network: each member is a smoothed histogram of the delays, then dense layers.

The histogram is f(b) = sum over delays of exp(-(delay - b)**2 / (2 bandwidth**2)). It and the first dense
layer are both linear in each delay's kernel, so they form one table, in training as in the firmware.
The kernel of a delay overlaps only a few bins, so empty bins cost nothing.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor, nn

from photonest.datasets.coding import compute_code_centers
from photonest.datasets.records import choose_spanning_settings
from photonest.datasets.windows import Windows
from photonest.experiment.experiment import Experiment
from photonest.model.delay_code import DelayCode
from photonest.networks.ensemble import Ensemble, create_drift_modules, create_generator
from photonest.networks.heads import MemberHeads
from photonest.networks.probe import Probe
from photonest.support.arrays import Float32Array, Float64Array

_KERNEL_RADIUS = 4.5
"""In bandwidths. The kernel is below 1/20,000 beyond it."""
_PRIOR_WIDTH = 8
"""In the units of the last layer's own outputs."""
_SOFTPLUS_OFFSET = -2.0
_INITIAL_VARIANCE_CODE = 0.5
_LONGEST_DELAY = 100.0
_MEAN_DELAYS_COVERED = 3.5


class _HistogramSums(torch.autograd.Function):
    """Members x windows x columns. Each member's table is computed and used while it is in the cache."""

    @staticmethod
    def forward(
        context: Any,
        weights: Tensor,
        log_bandwidths: Tensor,
        centers: Float64Array,
        batches: Sequence[Windows],
    ) -> Tensor:
        members = list(zip(_to_array(weights), np.exp(_to_array(log_bandwidths)), batches, strict=True))
        context.members, context.centers = members, centers
        sums = [batch.sum_rows(_fold_kernel(centers, width, matrix)) for matrix, width, batch in members]
        return torch.from_numpy(np.stack(sums)).to(weights.device)

    @staticmethod
    def backward(context: Any, gradients: Tensor) -> tuple[Tensor, Tensor, None, None]:
        centers, members = context.centers, context.members
        weight_grads = np.zeros((len(members), *members[0][0].shape), dtype=np.float32)
        bandwidth_grad = np.empty(len(members), dtype=np.float32)
        for index, gradient in enumerate(_to_array(gradients)):
            matrix, width, batch = members[index]
            row_grads = np.ascontiguousarray(batch.scatter_rows(gradient, len(centers)))
            bandwidth_grad[index] = _unfold_gradient(centers, width, matrix, row_grads, weight_grads[index])
            if isinstance(batch, Probe):
                batch.record_gradient(_fold_kernel(centers, width, matrix), gradient)
        device = gradients.device
        weight_grad, width_grad = (torch.from_numpy(x).to(device) for x in (weight_grads, bandwidth_grad))
        return weight_grad, width_grad, None, None


class SmoothHistograms(nn.Module):
    """The histograms and first layers of `count` members. `centers` and `bandwidth` are measured in bins."""

    def __init__(
        self,
        count: int,
        bins: int,
        columns: int,
        centers: Float64Array,
        bandwidth: float,
        generator: torch.Generator,
    ) -> None:
        super().__init__()
        self.centers = centers
        uniforms = torch.rand(count, bins, columns, generator=generator)
        self.weights = nn.Parameter((2 * uniforms - 1) / bins**0.5)
        self.biases = nn.Parameter(torch.zeros(count, 1, columns))
        self.log_bandwidths = nn.Parameter(torch.full((count,), math.log(bandwidth)))

    def forward(self, batches: Sequence[Windows], nominal_length: int) -> Tensor:
        """Histograms are scaled to `nominal_length` delays, so that windows of all lengths have the same
        scale.
        """
        sums = _HistogramSums.apply(self.weights, self.log_bandwidths, self.centers, batches)
        scales = nominal_length / np.stack([batch.lengths for batch in batches])
        return torch.addcmul(self.biases, sums, torch.as_tensor(scales[:, :, None]).to(sums)).relu_()

    def compute_tables(self, nominal_length: int) -> Tensor:
        members = zip(_to_array(self.weights), np.exp(_to_array(self.log_bandwidths)), strict=True)
        tables = np.stack([_fold_kernel(self.centers, width, matrix) for matrix, width in members])
        return nominal_length * torch.from_numpy(tables) + self.biases.cpu()


class HistogramEnsemble(Ensemble):
    """Members share nothing, and the drift head reads its own table alone."""

    rectified = trains_in_epochs = True

    def __init__(self, experiment: Experiment, tick: float, code: DelayCode) -> None:
        super().__init__(experiment)
        generator, network = create_generator(experiment, "initial weights"), experiment.file.network
        layers = experiment.member_layers
        self.member_columns = tuple(first for first, *_ in layers)
        shapes = [[first + self.has_length_input, *rest, self.output_count] for first, *rest in layers]
        self.members = MemberHeads(shapes, 1 / _PRIOR_WIDTH, network.dropout, generator, drops_inputs=True)
        self.members.set_variance_codes(_INITIAL_VARIANCE_CODE)
        max_delay = experiment.get_duration("network.longest_delay") or _choose_longest_delay(experiment)
        self.bin_width = max_delay / (network.bins - 1)
        bandwidth = (experiment.get_duration("network.bandwidth") or self.bin_width) / self.bin_width
        centers = compute_code_centers(code) * tick / self.bin_width
        self.histograms: Any = nn.ModuleList(
            SmoothHistograms(len(span), network.bins, layers[span.start][0], centers, bandwidth, generator)
            for span in self.members.spans
        )
        self.drift_table, self.drift_head = create_drift_modules(
            experiment, code, self.has_length_input, generator
        )

    def compute_member_inputs(self, *batches: Windows) -> list[Tensor]:
        if len(batches) == 1:
            batches *= len(self.member_columns)
        group_batches = [batches[span.start : span.stop] for span in self.members.spans]
        return [
            self.append_window_inputs(histograms(part, self.window_range[1]), part)
            for histograms, part in zip(self.histograms, group_batches, strict=True)
        ]

    def compute_per_delay_table(self) -> Tensor:
        tables = [table for group in self.histograms for table in group.compute_tables(self.window_range[1])]
        return torch.cat(tables, dim=1)

    def compute_drift_inputs(self, *batches: Windows) -> Tensor:
        return self.append_window_inputs(self.drift_table(*batches), batches)

    def decode_log_variance(self, variance_codes: Tensor) -> Tensor:
        """A softplus of the last layer's output, kept above one squared output word."""
        variances = nn.functional.softplus(_PRIOR_WIDTH * variance_codes + _SOFTPLUS_OFFSET) / _PRIOR_WIDTH**2
        return (variances + 2.0**-22).log()


def _choose_longest_delay(experiment: Experiment) -> float:
    """Return the published histogram range, extended at low click rates to cover most delays."""
    apparatus = experiment.apparatus
    value_sets = choose_spanning_settings(apparatus, 16, experiment.create_rng("histogram"))
    return max(_LONGEST_DELAY, *(_MEAN_DELAYS_COVERED / apparatus.get_process(v).rate for v in value_sets))


def _to_array(values: Tensor) -> Float32Array:
    return values.detach().cpu().contiguous().numpy()


@njit(cache=True, nogil=True)
def _find_overlapping_bins(center: float, width: float, bins: int) -> range:
    radius = _KERNEL_RADIUS * width
    return range(max(0, math.ceil(center - radius)), min(bins, math.floor(center + radius) + 1))


@njit(cache=True, nogil=True, fastmath=True)
def _fold_kernel(centers: Float64Array, width: float, weights: Float32Array) -> Float32Array:
    """Codes x columns: the kernel (codes x bins) times `weights` (bins x columns)."""
    table = np.zeros((len(centers), weights.shape[1]), dtype=np.float32)
    for code, center in enumerate(centers):
        for bin_index in _find_overlapping_bins(center, width, len(weights)):
            kernel = np.exp(np.float32(-0.5 * ((center - bin_index) / width) ** 2))
            for column in range(weights.shape[1]):
                table[code, column] += kernel * weights[bin_index, column]
    return table


@njit(cache=True, nogil=True, fastmath=True)
def _unfold_gradient(
    centers: Float64Array, width: float, weights: Float32Array, table_grad: Float32Array, out: Float32Array
) -> float:
    """Add the gradient of `weights` to `out` and return that of log(width), given `table_grad`."""
    bandwidth_grad = 0.0
    for code, center in enumerate(centers):
        if not table_grad[code].any():
            continue
        for bin_index in _find_overlapping_bins(center, width, len(weights)):
            z_squared = ((center - bin_index) / width) ** 2
            kernel, overlap = np.exp(np.float32(-0.5 * z_squared)), np.float32(0)
            for column in range(weights.shape[1]):
                out[bin_index, column] += kernel * table_grad[code, column]
                overlap += weights[bin_index, column] * table_grad[code, column]
            bandwidth_grad += kernel * z_squared * overlap
    return bandwidth_grad
