"""Designs the slow monitor's tables.

A table is the log-likelihood ratio of one fault to the nearest mixture of nominal distributions, less an
offset that brings the mean of its exponential to at most 1 under each of them. The false-alarm rate therefore
holds however the setting moves. With a modulation, `ExposureBound` gives the offset.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

from photonest.drift.bin_distributions import Binning
from photonest.drift.exposure import ExposureBound
from photonest.model.monitor_model import EVIDENCE_BITS, MAX_WEIGHT_SHIFT, TABLE_GROUP_SIZE, CusumBank
from photonest.support.arrays import Float64Array

_MAX_LOG_RATIO = 4.0
"""In nats. The cap prevents a few outlying delays from raising an alarm."""
_MAX_NEWTON_STEPS, _RELATIVE_TOLERANCE = 24, 0.03
_MIN_DIVERGENCE = 3e-7
"""In nats per delay. A fault that is closer than this to a nominal distribution gets no table."""
_TYPICAL_THRESHOLD_NATS = 20.0
_DUPLICATE_EFFICIENCY = 0.85
_SUFFICIENT_FRACTION = 0.7
"""Of a table's evidence. If its offset leaves less, the next table is tried."""
_REFERENCE_SIGMAS = 4.0
_MAX_HOLD_BLOCKS = 2**15


def find_nearest_mixture(fault: Float64Array, nominal: NDArray[np.floating]) -> Float64Array:
    """The mixture of the rows of `nominal` with the smallest Kullback-Leibler divergence from `fault`.

    This is Wang's constrained Newton method, which adds the row of steepest descent in each step.
    """
    roots = np.sqrt(fault)
    support = np.array([np.argmax(nominal @ (fault / nominal.mean(axis=0)).astype(nominal.dtype))])
    weights = np.ones(1)
    mixture = nominal[support[0]].astype(np.float64)
    for _ in range(_MAX_NEWTON_STEPS):
        gradients = nominal @ (fault / mixture - 1).astype(nominal.dtype)
        divergence = fault @ np.log(fault / mixture)
        if gradients.max() < _RELATIVE_TOLERANCE * divergence or divergence < _MIN_DIVERGENCE:
            break
        support, weights = np.append(support, gradients.argmax()), np.append(weights, 0)
        rows = nominal[support].astype(np.float64)
        # On the simplex, the quadratic model of the divergence is a homogeneous least-squares problem.
        matrix = np.vstack([((rows / mixture - 2) * roots).T, np.ones(len(rows))])
        target = nnls(matrix, np.eye(len(matrix))[-1], maxiter=50 * len(rows))[0]
        steps = weights + 0.25 ** np.arange(6)[:, None] * (target / target.sum() - weights)
        weights = steps[np.argmax(np.log(steps @ rows + 1e-300) @ fault)]
        mixture, support, weights = weights @ rows, support[weights > 0], weights[weights > 0]
    return mixture


@dataclass
class BankDesigner:
    """Chooses few tables that detect many faults.

    Attributes:
        binning: the bins of all distributions.
        nominal: settings x bins: the distributions under which no alarm may be raised.
        block_length: delays between two updates.
        variance_inflation: divides the evidence, to allow for correlated delays.
        reference_count: `nominal` is as accurate as histograms of this many delays.
    """

    binning: Binning
    nominal: Float64Array
    block_length: int
    variance_inflation: float
    reference_count: float

    def design(self, faults: Float64Array, min_efficiency: float, max_tables: int) -> CusumBank:
        """Select up to `max_tables` tables that give each fault `min_efficiency` of its best evidence."""
        tables, rates = self._make_candidates(self.binning.weight_phases(faults))
        max_rates = rates.max(axis=0, initial=0)
        is_detectable = max_rates > _MIN_DIVERGENCE
        rates = rates[:, is_detectable]
        efficiencies = rates / max_rates[is_detectable]
        indices = _cover_columns(efficiencies.astype(np.float32), min_efficiency, max_tables)
        # The hold must outlast the detection of a typical fault among those that a table covers best.
        is_covered = efficiencies >= np.minimum(efficiencies.max(axis=1, initial=0), min_efficiency)[:, None]
        typical_rates = np.array([np.median(rates[index, is_covered[index]]) for index in indices])
        return self._quantize(tables[indices], typical_rates)

    def _make_candidates(self, faults: Float64Array) -> tuple[Float64Array, Float64Array]:
        """Return tables x bins without near duplicates, and tables x faults of evidence in nats per delay."""
        # This rate raises the alarm within one block, so a higher one has no benefit.
        saturation = 1.5 * _TYPICAL_THRESHOLD_NATS * self.variance_inflation / self.block_length
        weighted = self.binning.weight_phases(self.nominal)
        bounds = (faults * np.log(faults)).sum(axis=1) - (faults @ np.log(weighted).T).max(axis=1)
        sufficient_rates = _DUPLICATE_EFFICIENCY * np.minimum(bounds, saturation)
        tables, rates, max_rates = [], [], np.zeros(len(faults))
        nominal = weighted.astype(np.float32)
        for index in np.argsort(bounds):
            if bounds[index] > _MIN_DIVERGENCE and max_rates[index] < sufficient_rates[index]:
                table = self._make_table(faults[index], nominal)
                if faults[index] @ table > _MIN_DIVERGENCE:
                    tables.append(table)
                    rates.append(np.minimum(faults @ table, saturation))
                    max_rates = np.maximum(max_rates, rates[-1])
        return np.reshape(tables, (-1, faults.shape[1])), np.reshape(rates, (len(tables), len(faults)))

    def _make_table(self, fault: Float64Array, nominal: NDArray[np.float32]) -> Float64Array:
        """Return the table with the most evidence under `fault`, among the first of `_iterate_ratios`."""
        tables = []
        for ratios in self._iterate_ratios(fault, nominal):
            table = np.clip(ratios, -2 * _MAX_LOG_RATIO, _MAX_LOG_RATIO)
            tables.append(table - self._compute_offsets(table[None])[0])
            if fault @ tables[-1] > _SUFFICIENT_FRACTION * (fault @ table) or fault @ table < _MIN_DIVERGENCE:
                break
        return max(tables, key=lambda table: float(fault @ table))

    def _iterate_ratios(self, fault: Float64Array, nominal: NDArray[np.float32]) -> Iterator[Float64Array]:
        ratios = np.log(fault / find_nearest_mixture(fault, nominal))
        yield ratios
        if self.binning.marking.modulation:
            # That ratio counts a difference between the phases' rates twice: in the delays and in the marks.
            yield ratios / 2
            # A long period leaves only what each phase shows by itself.
            phases = zip(self.binning.split_phases(fault), self._phase_rows, strict=True)
            yield np.concatenate([np.log(part / find_nearest_mixture(part, rows)) for part, rows in phases])

    @cached_property
    def _phase_rows(self) -> NDArray[np.float32]:
        return np.ascontiguousarray(self.binning.split_phases(self.nominal).swapaxes(0, 1), np.float32)

    @cached_property
    def _exposure_bound(self) -> ExposureBound:
        relative_error = _REFERENCE_SIGMAS * (self.variance_inflation / self.reference_count) ** 0.5
        return ExposureBound(self.binning, self.nominal, relative_error)

    def _compute_offsets(self, tables: Float64Array) -> Float64Array:
        """The log of the largest mean of exp(table), with a margin for the error of the nominal rows."""
        if self.binning.marking.modulation:
            return np.array(list(map(self._exposure_bound.compute_offset, tables)))
        ratios = np.exp(tables).T
        means, squares = np.split(self.nominal @ np.hstack([ratios, ratios**2]), 2, axis=1)
        variances = np.maximum(squares - means**2, 0) * self.variance_inflation / self.reference_count
        return np.log((means + _REFERENCE_SIGMAS * np.sqrt(variances)).max(axis=0))

    def _quantize(self, tables: Float64Array, typical_rates: Float64Array) -> CusumBank:
        unit = 2.0**EVIDENCE_BITS / self.variance_inflation
        excess_bits = np.log2(np.abs(tables).max(axis=1) * unit / (2**15 - 1))
        shifts = np.clip(np.ceil(excess_bits), 0, MAX_WEIGHT_SHIFT)
        weights = np.clip(np.rint(tables * unit / 2 ** shifts[:, None]), 1 - 2**15, 2**15 - 1)
        offsets = self._compute_offsets(weights * 2 ** shifts[:, None] / unit) * unit * self.block_length
        holds = 1.5 * _TYPICAL_THRESHOLD_NATS * self.variance_inflation / (typical_rates * self.block_length)
        padding = (0, -len(tables) % TABLE_GROUP_SIZE)
        padded = np.pad(weights.T, ((0, tables.shape[1] % 2), padding))
        pairs = np.ascontiguousarray(padded.reshape(len(padded) // 2, 2, -1).swapaxes(1, 2), np.int16)
        vectors = (shifts, offsets, np.minimum(holds, _MAX_HOLD_BLOCKS))
        return CusumBank(pairs, *(np.pad(np.ceil(vector), padding).astype(np.int64) for vector in vectors))


def _cover_columns(efficiencies: Float64Array, min_efficiency: float, max_rows: int) -> list[int]:
    """Greedily choose rows until each column has one with `min_efficiency`. Partial cover counts too."""
    capped = np.clip(efficiencies / min_efficiency, 0, 1) ** 2
    indices: list[int] = []
    coverage = np.zeros(capped.shape[1], capped.dtype)
    while len(indices) < max_rows and (is_uncovered := coverage < 1).any():
        gains = np.maximum(capped[:, is_uncovered] - coverage[is_uncovered], 0).sum(axis=1)
        indices.append(int(gains.argmax()))
        coverage = np.maximum(coverage, capped[indices[-1]])
    return indices
