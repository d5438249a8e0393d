"""The posterior under the uniform prior, marginalized over nuisances. Its mean has the minimum MSE."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from photonest.baselines.fisher import find_peak_information
from photonest.baselines.library import Delays, validate_marks, validate_record_shape, validate_records
from photonest.baselines.quadrature import (
    MIN_TRACKED_POINTS,
    Quadrature,
    TrackedMeasurement,
    compute_interpolation,
    get_nodes,
    make_quadrature,
)
from photonest.likelihood.cost import FilterCost, estimate_filter_cost, estimate_table_cost_s, has_fast_table
from photonest.likelihood.distribution import compute_marked_probabilities, has_density_form
from photonest.likelihood.quantum_filter import MIN_DENSITY, compute_log_likelihood
from photonest.model.delay_code import DelayCode, Ticks, validate_ticks
from photonest.physics.apparatus import Apparatus, ParameterValues
from photonest.support.arrays import Float64Array
from photonest.support.errors import PhotonestError
from photonest.support.progress import Progress, ignore_progress

_MIN_TABLE_POINTS, _MAX_POINTS = 256, 4096
_TABLE_BUDGET_S = 4.2
_POINTS_PER_TRACKED_TABLE = 4
"""About this many points share a table, by interpolation along the tracked axis."""
_MAX_INTERPOLATION_ERROR = 0.02
"""Of a record's log likelihood, in nats."""
_MIN_INTERPOLATED_PROBABILITY = 1e-14
"""Smaller probabilities are rounding errors or 0, and a jump of their log would spoil the interpolation."""
_CELLS_PER_PASS = 2**22
_MIN_FILTER_POINTS, _MIN_UNTABULATED_POINTS, _MAX_FILTER_POINTS = 48, 128, 1024
_PREFIX_DIVISORS = (16, 4)
_PRUNED_PROBABILITY = 1e-3
_COST_FRACTION_AFTER_PRUNING = 0.6
_PRUNED_LOG_LIKELIHOOD = -1e30
"""Finite, so that it can be interpolated."""


class GridBayes:
    """Bayes's rule with the single-delay reduction, from a table of log probabilities.

    It is exact where `is_reduction_accurate`, for delays binned eight times as finely as `code` bins them.

    Args:
        apparatus: the emitter and detectors. Needs `has_density_form`.
        tick: the unit of the records, in lifetimes.
        code: the network's delay code, which also defines the marks of the records' words.
        refine: if False, the bins are those of `code` itself.
    """

    def __init__(self, apparatus: Apparatus, tick: float, code: DelayCode, *, refine: bool = True) -> None:
        if not has_density_form(apparatus):
            raise PhotonestError("the emitter has too many levels for GridBayes; use FilterBayes")
        if code.mark_bits != (mark_bits := apparatus.marking.mark_bits):
            raise PhotonestError(
                f"code.mark_bits must be {mark_bits} for this apparatus, got {code.mark_bits}"
            )
        self._apparatus, self._code = apparatus, code.refine() if refine else code
        # A delay is rounded to the nearest tick, so each bin starts half a tick early.
        self._edges = np.maximum(self._code.compute_first_ticks() - 0.5, 0) * tick
        self._information = find_peak_information(apparatus)
        self._cached_table: tuple[int, Quadrature, Float64Array, Float64Array] | None = None

    def make_quadrature(self, window: int) -> Quadrature:
        """The points that resolve the posterior of `window` delays."""
        affordable_count = int(_TABLE_BUDGET_S / estimate_table_cost_s(self._apparatus))
        affordable_count *= _POINTS_PER_TRACKED_TABLE**self._apparatus.tracked_count
        max_count = min(max(affordable_count, 2 * _MIN_TABLE_POINTS), _MAX_POINTS)
        return make_quadrature(self._apparatus, window * self._information, _MIN_TABLE_POINTS, max_count)

    def estimate(self, records: Ticks) -> tuple[Float64Array, Float64Array]:
        """From delay words, one record a row, to posterior means and standard deviations (records x
        parameters). The words' input fields are ignored: a tracked quantity is marginalized over its range.
        """
        [(means, sigmas)] = self.estimate_given(records, [None])
        return means, sigmas

    def estimate_given(
        self, records: Ticks, measurements: Sequence[TrackedMeasurement | None]
    ) -> Float64Array:
        """As `estimate`, once for each of `measurements`: measurements x 2 x records x parameters."""
        records = validate_ticks(records)
        validate_record_shape(records)
        window = records.shape[1]
        if self._cached_table is None or self._cached_table[0] != window:
            quadrature = self.make_quadrature(window)
            self._cached_table = (window, quadrature, *self.tabulate(quadrature, window))
        _, quadrature, table, interpolation = self._cached_table
        row_count = max(1, _CELLS_PER_PASS // max(len(quadrature.settings), window))
        moments = []
        for start in range(0, len(records), row_count):
            rows = slice(start, start + row_count)
            log_likelihoods = self._count_codes(records[rows], len(table)) @ table
            if self._apparatus.tracked:
                runs = log_likelihoods.reshape(-1, len(interpolation)) @ interpolation
                log_likelihoods = runs.reshape(len(log_likelihoods), -1)
            moments.append(
                [quadrature.compute_moments(log_likelihoods, m and m.select(rows)) for m in measurements]
            )
        return np.concatenate(moments, axis=2)

    def tabulate(self, quadrature: Quadrature, window: int) -> tuple[Float64Array, Float64Array]:
        """Return log probabilities (rows x settings), and the interpolation to the run of a `quadrature`."""
        run_length = quadrature.tracked_point_count
        runs, node_count = quadrature.settings[::run_length], run_length
        if self._apparatus.tracked:
            node_count = self._count_tracked_nodes(runs, run_length, window)
        table = self._compute_log_probabilities(runs, get_nodes(node_count))
        # Only differences between settings matter, and small float32 values sum precisely.
        table -= table.max(axis=1, keepdims=True)
        return table, compute_interpolation(node_count, get_nodes(run_length)).T

    def _count_tracked_nodes(self, runs: list[ParameterValues], max_count: int, window: int) -> int:
        """Return how many tracked nodes interpolate the log likelihood, checked on three of `runs`.

        An efficiency needs few. A drive that moves the zeros of the density can need `max_count`.
        """
        checked_runs = [runs[len(runs) * sixths // 6] for sixths in (1, 3, 5)]
        fractions, count = np.array([0.0, 0.3, 0.5, 0.8, 1.0]), MIN_TRACKED_POINTS
        expected = self._compute_log_probabilities(checked_runs, fractions).astype(np.float64)
        weights = window / self._apparatus.marking.phase_count * np.exp(expected)
        while count < max_count:
            table = self._compute_log_probabilities(checked_runs, get_nodes(count)).reshape(-1, count)
            errors = (table @ compute_interpolation(count, fractions).T).reshape(expected.shape) - expected
            mean_squares = (weights * errors).sum(axis=0) ** 2 + (weights * errors**2).sum(axis=0)
            if mean_squares.max() <= _MAX_INTERPOLATION_ERROR**2:
                return count
            count += count // 2
        return max_count

    def _compute_log_probabilities(
        self, runs: list[ParameterValues], fractions: Float64Array
    ) -> Float64Array:
        """Table rows x (`runs` x `fractions` of the tracked range), as float32."""
        apparatus = self._apparatus
        tracked = [
            {p.name: p.low + float(x) * (p.high - p.low) for p in apparatus.tracked} for x in fractions
        ]
        table = np.empty(
            (apparatus.marking.mark_count * len(self._edges), len(runs) * len(tracked)), np.float32
        )
        floor = _MIN_INTERPOLATED_PROBABILITY if apparatus.tracked else MIN_DENSITY
        for index, (point, values) in enumerate(product(runs, tracked)):
            probabilities = compute_marked_probabilities(apparatus, point | values, self._edges)
            table[:, index] = np.log(probabilities.ravel() + floor)
        return table  # type: ignore[return-value]

    def _count_codes(self, records: Ticks, row_count: int) -> csr_array:
        starts = np.arange(0, records.size + 1, records.shape[1])
        ones, codes = np.ones(records.size, dtype=np.float32), self._code.encode(records).ravel()
        validate_marks(codes.max() // self._code.size, (), self._apparatus.marking)
        counts = csr_array((ones, codes, starts), shape=(len(records), row_count))
        counts.sum_duplicates()
        return counts


class FilterBayes:
    """Bayes's rule with the quantum filter, for any apparatus.

    Points that a prefix of the record excludes are pruned. The posterior is a martingale, so the expected
    final probability of those points equals their probability when they are pruned.

    Args:
        apparatus: the emitter and detectors.
        window: the record length, in delays, whose posterior the points must resolve.
        progress: receives the completed fraction of each `estimate`.
    """

    def __init__(self, apparatus: Apparatus, window: int, progress: Progress = ignore_progress) -> None:
        self._apparatus, self._window, self._progress = apparatus, window, progress
        # Without a table, the information comes from coarse histograms, which underestimate it.
        min_count = _MIN_FILTER_POINTS if has_fast_table(apparatus) else _MIN_UNTABULATED_POINTS
        information = window * find_peak_information(apparatus)
        self.quadrature = make_quadrature(apparatus, information, min_count, _MAX_FILTER_POINTS)

    def estimate_cost(self) -> FilterCost:
        """The CPU seconds of one call of `estimate`, and of each record in it."""
        cost, count = estimate_filter_cost(self._apparatus, self._window), len(self.quadrature.settings)
        call_factor = 1 + sum(1 / divisor for divisor in _PREFIX_DIVISORS)
        record_s = count * cost.record_s * _COST_FRACTION_AFTER_PRUNING
        return FilterCost(count * cost.call_s * call_factor, record_s)

    def estimate(
        self, delays: Delays, marks: ArrayLike | None = None, measurement: TrackedMeasurement | None = None
    ) -> tuple[Float64Array, Float64Array]:
        """Return the posterior's means and standard deviations (records x parameters).

        Args:
            delays: in lifetimes, one record a row.
            marks: the mark of each delay. Required if the apparatus has marks.
            measurement: of the tracked quantity. Without it, that is marginalized over its range.
        """
        records, points = validate_records(delays).astype(np.float64), self.quadrature.settings
        record_marks = validate_marks(marks, records.shape, self._apparatus.marking)
        window, run_length = records.shape[1], self.quadrature.tracked_point_count
        lengths = sorted({window // divisor for divisor in _PREFIX_DIVISORS} - {0} | {window})
        is_active = np.ones((len(records), len(points)), dtype=bool)
        for stage, length in enumerate(lengths):
            log_likelihoods = np.full(is_active.shape, _PRUNED_LOG_LIKELIHOOD)
            for index, point in enumerate(points):
                if (rows := is_active[:, index]).any():
                    prefixes = records[rows, :length], record_marks[rows, :length]
                    log_likelihoods[rows, index] = compute_log_likelihood(self._apparatus, point, *prefixes)
                self._progress("Running bayes", (stage + (index + 1) / len(points)) / len(lengths))
            posterior = self.quadrature.compute_posterior(log_likelihoods)
            is_active = posterior > _PRUNED_PROBABILITY / len(points)
            # Interpolation along the tracked axis needs every point of a run.
            is_active = is_active.reshape(len(records), -1, run_length).any(axis=2).repeat(run_length, axis=1)
        means, sigmas = self.quadrature.compute_moments(log_likelihoods, measurement)
        return means, sigmas
