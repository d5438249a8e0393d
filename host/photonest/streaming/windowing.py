"""Splits a stream of delay words into windows, and turns each window into a row."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from photonest.model.backend import Backend
from photonest.model.bundle import Bundle
from photonest.model.delay_code import Ticks
from photonest.streaming.columns import OutputTable
from photonest.streaming.conversion import Converter
from photonest.streaming.estimates import Estimates
from photonest.streaming.status import Status, WindowClassifier
from photonest.support.arrays import Int64Array
from photonest.support.jit import HAS_NUMBA

if TYPE_CHECKING:
    from photonest.streaming.phase_check import PhaseCheck

_NO_TICKS: Ticks = np.empty(0, dtype=np.uint32)


class WindowStream:
    """Holds the unfinished window between chunks, runs the back end, and classifies its results.

    Args:
        table: The rows' columns.
        time_per_unit: The factor from the `times` of `advance` to the rows' time unit.
        lifetime_s: The lifetime, if the rows' times are in seconds.
    """

    def __init__(
        self,
        bundle: Bundle,
        backend: Backend,
        window: int,
        stride: int,
        table: OutputTable,
        time_per_unit: float,
        lifetime_s: float | None,
    ) -> None:
        self._backend, self._window, self._stride = backend, window, stride
        self._table, self._time_per_unit = table, time_per_unit
        self._decoder = bundle.decode if bundle.network.posterior else None
        self.converter = _create_converter(bundle)
        self.classifier = WindowClassifier(bundle, window, stride, time_per_unit)
        self.phase_check = _create_phase_check(bundle, lifetime_s)
        self.empty_estimates = Estimates.create_filled(table, 0)
        """What `advance` returns if it completes no window."""
        self.pending = _NO_TICKS
        """The first delay words of the next window."""
        self.delay_count = self.window_count = self.delays_in_windows = 0
        self._has_overlap = self._is_after_gap = False  # both describe the next window

    def mark_gap(self) -> None:
        self.pending, self._has_overlap, self._is_after_gap = _NO_TICKS, False, True

    def find_window_ends(self, delay_count: int) -> Int64Array:
        """Return, for each window that `delay_count` new delays complete, how many of them it needs."""
        return np.arange(self._window - len(self.pending), delay_count + 1, self._stride)

    def advance(self, ticks: Ticks, times: NDArray[Any]) -> Estimates:
        """Estimate the windows in `ticks`: the `pending` delay words, then new ones that ended at `times`."""
        window, stride, classifier = self._window, self._stride, self.classifier
        new_ticks, first_end = ticks[len(self.pending) :], window - len(self.pending)
        if len(ticks) < window:
            classifier.observe_delays(new_ticks, times)
            self.pending = ticks
            self.delay_count += len(times)
            return self.empty_estimates
        words = self._backend.run(ticks, window, stride)
        row_count, end_times, summary = len(words), times[first_end - 1 :: stride], None
        rows = self.converter.decode_rows(words, self.window_count, end_times, self._time_per_unit)
        if self._decoder:
            knots = self._decoder.unpack_knots(words)
            summary = self._decoder.summarize_posterior(knots)
        statuses, causes = classifier.classify_windows(words, rows, new_ticks, times, first_end, summary)
        if self.phase_check:
            causes = self.phase_check.apply(statuses, causes, self.delay_count + first_end, stride)
        if self._is_after_gap:
            statuses[0] = Status.GAP
        estimates = Estimates(*rows, statuses, causes, self._table, alarm_level=classifier.levels)
        if summary:
            estimates.set_posterior(knots, summary)
        self.pending = ticks[row_count * stride :].copy()
        self.delay_count += len(times)
        self.window_count += row_count
        self.delays_in_windows += row_count * stride + (0 if self._has_overlap else window - stride)
        self._has_overlap, self._is_after_gap = True, False
        return estimates


def _create_converter(bundle: Bundle) -> Converter:
    if not HAS_NUMBA:
        return Converter(bundle)
    from photonest.streaming.compiled_conversion import CompiledConverter

    return CompiledConverter(bundle)


def _create_phase_check(bundle: Bundle, lifetime_s: float | None) -> "PhaseCheck | None":
    if not (modulation := bundle.marking.modulation):
        return None
    from photonest.streaming.phase_check import PhaseCheck

    return PhaseCheck(modulation.period * (lifetime_s or 1.0))
