"""The network for correlated delays: a table, a short causal convolution, a sum, and small heads."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from photonest.datasets.coding import compute_code_centers
from photonest.datasets.convolved import count_summed_positions, scatter_convolved_gradient, sum_convolved
from photonest.datasets.windows import Windows
from photonest.experiment.experiment import Experiment
from photonest.model.delay_code import DelayCode
from photonest.networks.ensemble import create_generator
from photonest.networks.posterior import create_posterior_head
from photonest.networks.shared_table import TableEnsemble
from photonest.networks.table import SmoothTable

_INITIAL_BIAS = _INITIAL_AMPLITUDE = 0.1
_HARMONICS = (1, 2)
_ROWS_PER_ENVELOPE_KNOT = 64


class _SumConvolved(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, taps: Tensor, windows: Windows, opening: int) -> Tensor:
        context.inputs = windows, taps.detach().cpu().numpy(), opening
        return torch.from_numpy(sum_convolved(*context.inputs)).to(taps.device)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        windows, taps, opening = context.inputs
        tap_gradient = scatter_convolved_gradient(windows, taps, opening, gradient.cpu().numpy())
        return torch.from_numpy(tap_gradient).to(gradient.device), None, None


def create_sinusoids(code: DelayCode, period_ticks: float) -> Tensor:
    """Return codes x functions: harmonics of `period_ticks`, each times a set of triangular envelopes.

    A smooth table would have to learn each cycle of an oscillation separately. Each entry is the mean over
    its code's delays, so an oscillation fades where the code does not resolve it.
    """
    cycles = compute_code_centers(code) / period_ticks
    widths = np.gradient(cycles)
    positions = np.arange(code.size)[:, None] / _ROWS_PER_ENVELOPE_KNOT
    envelopes = np.maximum(1 - np.abs(positions - np.arange(math.ceil(positions.max()) + 1)), 0)
    waves = [
        function(2 * np.pi * harmonic * cycles) * np.sinc(harmonic * widths) / (2 * harmonic)
        for harmonic in _HARMONICS
        for function in (np.cos, np.sin)
    ]
    return torch.tensor(np.hstack([envelopes * wave[:, None] for wave in waves]), dtype=torch.float32)


class ConvolvedTable(SmoothTable):
    """Its features are the means of ReLU(weights @ `kernel` consecutive rows + bias).

    The first `opening` channels are not averaged: they are the window's first position.
    """

    sinusoids: Tensor | None
    """The result of `create_sinusoids`. A learned combination of them is added to each column."""
    # Bounds the gain of a rarely active channel, whose outliers would otherwise dominate the features.
    min_variance = 1e-6

    def __init__(
        self,
        rows: int,
        columns: int,
        kernel: int,
        channels: int,
        generator: torch.Generator,
        opening: int = 0,
        bank_count: int = 1,
        sinusoids: Tensor | None = None,
    ) -> None:
        super().__init__(rows, columns, generator, bank_count)
        self.kernel, self.opening = kernel, opening
        weights = torch.randn(kernel, columns, channels, generator=generator)
        self.weights = nn.Parameter(weights / math.sqrt(columns))
        self.bias = nn.Parameter(torch.full((channels,), _INITIAL_BIAS))
        self.centre, self.spread = torch.zeros(channels), torch.ones(channels)
        self.register_buffer("sinusoids", sinusoids, persistent=False)
        if sinusoids is not None:
            amplitudes = torch.randn(sinusoids.shape[1], columns, generator=generator)
            self.amplitudes = nn.Parameter(_INITIAL_AMPLITUDE * amplitudes)

    def compute_values(self) -> Tensor:
        values = super().compute_values()
        if self.sinusoids is None:
            return values
        return values + (self.sinusoids @ self.amplitudes).repeat(len(values) // len(self.sinusoids), 1)

    def compute_means(self, *batches: Windows) -> list[Tensor]:
        taps = self.compute_values() @ self.weights + self.bias / self.kernel
        shape = self.kernel, len(self.bias), self.opening
        position_counts = (count_summed_positions(batch.lengths, *shape) for batch in batches)
        return [
            _SumConvolved.apply(taps, batch, self.opening) / torch.as_tensor(count).to(taps)
            for batch, count in zip(batches, position_counts, strict=True)
        ]


class ConvolutionEnsemble(TableEnsemble):
    """The drift head's own table has a convolution too, so it can detect a change in delay order alone."""

    table: ConvolvedTable
    drift_table: ConvolvedTable
    variance_weighting = 0.5

    def __init__(self, experiment: Experiment, tick: float, code: DelayCode) -> None:
        network, drift = experiment.file.network, experiment.file.drift
        opening, channels = network.opening_channels, network.opening_channels + network.channels
        super().__init__(experiment, tick, code, channels)
        generator = create_generator(experiment, "initial convolutions")
        create_table = partial(ConvolvedTable, code.size, bank_count=2**code.mark_bits)
        period = experiment.get_duration("network.period")
        sinusoids = create_sinusoids(code, period / tick) if period else None
        self.table = create_table(
            network.columns, network.kernel, channels, generator, opening, sinusoids=sinusoids
        )
        self.drift_table = create_table(drift.columns, network.kernel, drift.columns, generator)
        self.posterior = create_posterior_head(experiment, channels + self.window_input_count, generator)
