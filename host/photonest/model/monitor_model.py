"""The part of a bundle that describes the distribution of delays, for the slow monitor and the pooled
estimate.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from photonest.model.delay_code import DelayCode
from photonest.support.arrays import Float64Array, Int64Array
from photonest.support.errors import PhotonestError
from photonest.support.units import DisplayUnit

EVIDENCE_BITS = 32
"""Evidence is an integer in units of 2**-EVIDENCE_BITS nats, so every machine sums it alike."""
TABLE_GROUP_SIZE = 32
MAX_WEIGHT_SHIFT = 20
LOG_PROBABILITY_STEP = 2.0**-10
PHASE_SWING_NATS = 3.0
"""The most that a table can gain in one phase of a modulation and lose again in the other."""
MAX_BLOCK_LENGTH = 2**14
MAX_LABEL_LENGTH = 32
_LABEL = re.compile(rf"(\w[\w %/.]{{0,{MAX_LABEL_LENGTH - 1}}})?|%")


@dataclass(frozen=True, eq=False)
class DistributionGrid:
    """The log probability of each bin of delay, on a tensor grid of settings."""

    nodes: tuple[NDArray[np.float64], ...]
    """Ascending values in the model's units: an array for each estimated quantity, then for each nuisance."""
    log_probabilities: NDArray[np.float32]
    """Nodes of each axis x bins."""
    limit_mask: NDArray[np.bool_]
    """Estimated quantities x (low, high): no physical value lies beyond that end of the nodes."""


@dataclass(frozen=True, eq=False)
class CusumBank:
    """Tables of log-likelihood ratios. A block's evidence is `(counts @ weights << shifts) - offsets`."""

    weights: NDArray[np.int16]
    """Pairs of bins x tables x 2, which suits a vector multiply-add. Tables come in whole groups."""
    shifts: Int64Array
    offsets: Int64Array
    hold_blocks: Int64Array
    """For each table, the number of blocks that an alarm outlasts its evidence."""


@dataclass(frozen=True, eq=False)
class FaultKind:
    """A fault at several sizes, which are hypotheses of the diagnosis."""

    name: str
    quantity: str
    """What the size measures, such as "efficiency". Empty if the size is not reported."""
    unit: str
    sizes: NDArray[np.float64]
    """In `unit`, in ascending or descending order."""
    nominal_size: float | None
    """In `unit`: the experiment file's value."""
    masking_size: float | None
    """In `unit`: a larger timing error hides the antibunching, which then no longer excludes laser light."""
    biases: NDArray[np.float64]
    """For each size, the largest shift of an estimate over the trained range, in error bars."""
    log_probabilities: NDArray[np.int16]
    """Sizes x settings of `MonitorModel.fault_nodes` x bins, in units of `LOG_PROBABILITY_STEP`."""

    def describe(self, size: float) -> str:
        """Such as "efficiency about 1.2% (file says 2%)". The text needs no quoting in CSV or JSON."""
        if not self.quantity:
            return self.name.replace("_", " ")
        size_text, nominal_text = (
            DisplayUnit(self.unit, 1.0).append_to(f"{_round_significant(value or 0):g}")
            for value in (size, self.nominal_size)
        )
        return f"{self.quantity} about {size_text}" + f" (file says {nominal_text})" * (
            self.nominal_size is not None
        )


def _round_significant(value: float) -> float:
    return float(f"{value:.3g}")


@dataclass(frozen=True, eq=False)
class MonitorModel:
    bin_of_code: NDArray[np.int32]
    """For each table row, ascending. Every mark has its own bins, with the same edges as the other marks.

    A mark's last code, which is out of range, has a bin to itself. Within each phase of a modulation, the
    probabilities of the bins sum to 1. The rows of marks that no photon has share the last bin.
    """
    block_length: int
    """Delays between two updates of the monitor."""
    variance_inflation: float
    """The factor by which correlations between delays increase the variance of a long sum."""
    reference_count: float
    """The distributions are as accurate as histograms of this many delays."""
    nominal: DistributionGrid
    strict_bank: CusumBank
    """Detects a departure from every nominal setting."""
    tolerant_banks: tuple[CusumBank, ...]
    """Two that ignore harmless mismatches: those that leave the antibunching visible, and all of them."""
    fault_nodes: tuple[NDArray[np.float64], ...]
    """For each estimated quantity, then each tracked one, the values at which the faults are tabulated."""
    faults: tuple[FaultKind, ...]
    """The first is the absence of a fault."""
    phase_count: int = 1
    channel_count: int = 1
    tracked_count: int = 0

    @property
    def bin_count(self) -> int:
        return int(self.bin_of_code[-1]) + 1

    @property
    def mark_count(self) -> int:
        return self.phase_count * self.channel_count

    def split_phases(self, values: NDArray[Any]) -> NDArray[Any]:
        """Reshape the last axis of `values` from bins to phases x bins of a phase."""
        return values.reshape(*values.shape[:-1], self.phase_count, -1)

    def compute_expected_counts(self, counts: Int64Array, log_probabilities: Float64Array) -> Float64Array:
        """Return the means of `counts`, given the number of photons in each phase. The last axes are bins."""
        totals = self.split_phases(counts).sum(axis=-1, keepdims=True)
        return (totals * self.split_phases(np.exp(log_probabilities))).reshape(counts.shape)

    def validate(self, code: DelayCode, parameter_count: int) -> None:
        """Raise `PhotonestError` unless the compiled kernels can index these arrays and sum them in range."""
        for field_name, is_valid in self._iterate_checks(code, parameter_count):
            if not is_valid:
                raise PhotonestError(
                    f"invalid bundle: monitor.{field_name} has an invalid shape, type or value"
                )

    def _iterate_checks(self, code: DelayCode, parameter_count: int) -> Iterator[tuple[str, bool]]:
        bins = self.bin_of_code
        yield (
            "bin_of_code",
            _has_form(bins, np.int32, code.row_count) and set(np.diff(bins, prepend=0)) == {0, 1},
        )
        yield (
            "block_length",
            isinstance(self.block_length, int) and 1 <= self.block_length <= MAX_BLOCK_LENGTH,
        )
        for name, count in (("phase_count", self.phase_count), ("channel_count", self.channel_count)):
            yield name, isinstance(count, int) and 1 <= count <= 2**code.mark_bits
        yield "phase_count", (self.mark_count - 1).bit_length() == code.mark_bits
        yield "bin_of_code", self.bin_count % self.mark_count == 0
        yield "variance_inflation", 1 <= self.variance_inflation < math.inf
        yield "reference_count", 1 <= self.reference_count < math.inf
        grid = self.nominal
        yield "nominal.nodes", len(grid.nodes) >= parameter_count and all(map(_is_axis, grid.nodes))
        yield "nominal", _has_form(grid.log_probabilities, np.float32, *map(len, grid.nodes), self.bin_count)
        yield "nominal.limit_mask", _has_form(grid.limit_mask, np.bool_, parameter_count, 2)
        yield "tolerant_banks", len(self.tolerant_banks) == 2
        for bank in (self.strict_bank, *self.tolerant_banks):
            count = len(bank.shifts)
            yield "weights", _has_form(bank.weights, np.int16, (self.bin_count + 1) // 2, count, 2)
            yield "weights", count % TABLE_GROUP_SIZE == 0
            vectors = (bank.shifts, bank.offsets, bank.hold_blocks)
            yield "offsets", all(_has_form(vector, np.int64, count) for vector in vectors)
            yield "shifts", bool(((bank.shifts >= 0) & (bank.shifts <= MAX_WEIGHT_SHIFT)).all())
        yield (
            "tracked_count",
            isinstance(self.tracked_count, int) and self.tracked_count == code.tracked_count,
        )
        axis_count = parameter_count + code.tracked_count
        yield "nominal.nodes", len(grid.nodes) >= axis_count
        yield "fault_nodes", len(self.fault_nodes) == axis_count and all(map(_is_axis, self.fault_nodes))
        yield "faults", len(self.faults) > 1
        for fault in self.faults:
            shape = (len(fault.sizes), math.prod(map(len, self.fault_nodes)), self.bin_count)
            yield "faults", _has_form(fault.log_probabilities, np.int16, *shape)
            yield (
                "faults",
                all(_has_form(vector, np.float64, shape[0]) for vector in (fault.sizes, fault.biases)),
            )
            yield "faults", all(_LABEL.fullmatch(text) for text in (fault.name, fault.quantity, fault.unit))


def normalize_phases(log_probabilities: Float64Array, phase_count: int) -> Float64Array:
    """Shift the last axis, the bins, so that the probabilities of each phase sum to 1."""
    phases = log_probabilities.reshape(*log_probabilities.shape[:-1], phase_count, -1)
    return (phases - np.log(np.exp(phases).sum(axis=-1, keepdims=True))).reshape(log_probabilities.shape)


def _has_form(array: NDArray[np.generic], dtype: type, *shape: int) -> bool:
    return array.dtype == dtype and array.shape == shape and bool(np.isfinite(array).all())


def _is_axis(nodes: NDArray[np.float64]) -> bool:
    return _has_form(nodes, np.float64, len(nodes)) and len(nodes) > 1 and bool((np.diff(nodes) > 0).all())
