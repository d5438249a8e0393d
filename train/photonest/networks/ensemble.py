"""The interface that every network kind provides to training and quantization."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from photonest.datasets.windows import Windows
from photonest.experiment.experiment import Experiment
from photonest.model.delay_code import DelayCode
from photonest.model.tracked_input import FIELD_BITS
from photonest.model.word_format import ResultLayout
from photonest.networks.heads import LOG_VARIANCE_PER_CODE, BatchedHeads, MemberHeads
from photonest.networks.posterior import compute_posterior_moments
from photonest.networks.table import FEATURE_RANGE, SmoothTable
from photonest.support.arrays import Float64Array, Int64Array


class Ensemble(nn.Module):
    """Features that are means over a window, members that read them, and a drift head with its own table.

    A kind sets the attributes and defines the first three methods. `photonest.networks.kinds` lists all.
    """

    table: SmoothTable
    members: MemberHeads
    drift_table: SmoothTable
    drift_head: BatchedHeads
    posterior: BatchedHeads | None
    """It reads the members' inputs. With it, the estimates are its posterior's moments."""
    rectified: bool = False
    """The members' features pass a ReLU. If not, they are standardized and the drift head reads them too."""
    member_columns: tuple[int, ...] = ()
    """Each member's feature count, if members share no features."""
    trains_in_epochs: bool = False
    """Whether training uses the published epoch schedule. Otherwise it trains `table` for a fixed step count.
    """
    variance_weighting: float = 0.0
    """The loss weights a window by its predicted variance to this power. 0 underweights high-variance
    windows.
    """

    def __init__(self, experiment: Experiment) -> None:
        super().__init__()
        self.posterior = None
        self.output_count = ResultLayout(len(experiment.apparatus.estimated)).member_output_count
        self.window_range = (experiment.shortest_window, experiment.longest_window)
        self.has_length_input = experiment.shortest_window < experiment.longest_window
        self.field_bits = FIELD_BITS * experiment.apparatus.tracked_count
        self.window_input_count = self.has_length_input + len(self.field_bits)

    def compute_member_inputs(self, *batches: Windows) -> list[Tensor]:
        """Return the inputs of each of `members.groups`. With `member_columns`, there may be one batch per
        member.
        """
        raise NotImplementedError

    def compute_per_delay_table(self) -> Tensor:
        """Codes x columns: the table whose mean over a window is the members' features, before any ReLU."""
        raise NotImplementedError

    def compute_drift_inputs(self, *batches: Windows) -> Tensor:
        raise NotImplementedError

    def decode_log_variance(self, variance_codes: Tensor) -> Tensor:
        """Return the log variance in squared prior widths. It must be increasing, and at most 0 at code 1."""
        return LOG_VARIANCE_PER_CODE * (variance_codes - 1)

    def compute_member_outputs(self, *batches: Windows, dropout: np.random.Generator | None = None) -> Tensor:
        """Members x windows x (means, then variance codes)."""
        return self.members(self.compute_member_inputs(*batches), dropout)

    def compute_mixture(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the variance of the equal-weight mixture, with the prior scaled to [-1/2, 1/2]."""
        means, variance_codes = outputs.chunk(2, dim=-1)
        variances = self.decode_log_variance(variance_codes).exp().mean(dim=0)
        return means.mean(dim=0), variances + means.var(dim=0, correction=0)

    def compute_posterior_outputs(self, windows: Windows) -> Tensor:
        """Windows x knots. It needs `posterior`."""
        assert self.posterior is not None
        return self.posterior.forward(self.compute_member_inputs(windows)[0])[0]

    def compute_moments(self, windows: Windows) -> tuple[Tensor, Tensor]:
        """Return the estimates and their variances, with the prior scaled to [-1/2, 1/2]."""
        if self.posterior is not None:
            return compute_posterior_moments(self.compute_posterior_outputs(windows))
        return self.compute_mixture(self.compute_member_outputs(windows))

    def compute_length_inputs(self, lengths: Int64Array) -> Float64Array:
        """The logarithm of the window's length, mapped to [-2, 2]."""
        return np.interp(np.log(lengths), np.log(self.window_range), (-2.0, 2.0))

    def append_window_inputs(self, features: Tensor, batches: Sequence[Windows]) -> Tensor:
        """Append the length input and the tracked inputs, if any, to the last axis.

        The other axes span the windows of `batches`. Each input is in [-2, 2], as in the integer model.
        """
        inputs = []
        if self.has_length_input:
            inputs.append(self.compute_length_inputs(np.concatenate([batch.lengths for batch in batches])))
        for index, bits in enumerate(self.field_bits):
            fields = np.concatenate([batch.input_fields[index] for batch in batches])
            inputs.append(FEATURE_RANGE * (fields / 2**bits - 0.5))
        if not inputs:
            return features
        values = torch.as_tensor(np.column_stack(inputs)).to(features)
        return torch.cat([features, values.view(*features.shape[:-1], -1)], -1)


def create_generator(experiment: Experiment, purpose: str) -> torch.Generator:
    return torch.Generator().manual_seed(int(experiment.create_rng(purpose).integers(2**62)))


def create_drift_modules(
    experiment: Experiment, code: DelayCode, shared_input_count: int, generator: torch.Generator
) -> tuple[SmoothTable, BatchedHeads]:
    drift = experiment.file.drift
    table = SmoothTable(code.size, drift.columns, generator, 2**code.mark_bits)
    return table, BatchedHeads(1, [shared_input_count + drift.columns, *drift.hidden, 1], 1 / 32, generator)
