"""Rows at a fixed rate. The estimates come from the likelihood, and the status from the latest windows."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from photonest.model.bundle import Bundle
from photonest.model.delay_code import Ticks
from photonest.streaming.columns import OutputTable
from photonest.streaming.estimates import Estimates
from photonest.streaming.interval_clock import Boundaries
from photonest.streaming.status import EDGE_SIGMAS, Status, get_edge_bounds, repeat_cause
from photonest.support.arrays import Float64Array, Int64Array
from photonest.support.jit import compile_if_available
from photonest.tracking.tracker import Tracker

_EDGE, _SUSPECT, _GAP, _SILENT = map(int, (Status.EDGE, Status.SUSPECT, Status.GAP, Status.SILENT))
_LATEST_STATUS, _WORST_STATUS, _DELAY_COUNT, _EXPOSURE, _ROW_COUNT = range(5)
"""The entries of the state. The second and third are since the previous row."""
_NO_STATUSES = np.empty(0, np.uint8)

PosteriorCallback = Callable[[float, int, float, float, int, float], object]
"""Takes the last new interval's end time, the latest window's status, the first parameter's mean and sigma
(NaN during a silence), and the stream's total delay count and exposure up to that time."""


class IntervalRows:
    def __init__(self, bundle: Bundle, tracker: Tracker, table: OutputTable) -> None:
        self._tracker, self._table, self._bounds = tracker, table, get_edge_bounds(bundle)
        self._state = np.array([_SUSPECT, 0, 0, 0, 0], np.float64)
        self.posterior_callback: PosteriorCallback | None = None
        self._word_count, self._results = 0, np.empty(0)
        # Until the first window, the rows repeat the prior of any tracked quantity.
        self._window = Estimates.create_filled(table, 1)
        self._carried_names = [
            "drift_score",
            "alarm_level",
            *["quantity_means", "quantity_sigmas"] * len(bundle.tracked),
        ]

    def set_quantity(self, means: Float64Array, sigmas: Float64Array) -> None:
        """Give the tracked quantity's 1 x 1 values for the rows before the first window."""
        self._window.quantity_means, self._window.quantity_sigmas = means, sigmas

    def mark_gap(self) -> None:
        self._state[_LATEST_STATUS] = self._state[_WORST_STATUS] = _GAP

    def update_tracker(self, words: Ticks, boundaries: Boundaries) -> None:
        """Pass new `words` to the tracker. `create_rows` must follow."""
        times, ends, open_delays, exposures = boundaries
        self._results = results = self._tracker.update(words, ends, times, open_delays)
        first_word, self._word_count = self._word_count, self._word_count + len(words)
        if self.posterior_callback and len(times):
            self.posterior_callback(
                times.item(-1),
                int(self._state.item(_LATEST_STATUS)),
                results.item(-1, 0, 0),
                results.item(-1, 1, 0),
                first_word + ends.item(-1),
                exposures.item(-1),
            )

    def create_rows(
        self, windows: Estimates, window_ends: Int64Array, word_count: int, boundaries: Boundaries
    ) -> Estimates:
        """Return a row for each of `boundaries`. `windows` end after `window_ends` of the new words."""
        (times, ends, _, exposures), results = boundaries, self._results
        window_statuses = np.asarray(windows.status) if len(window_ends) else _NO_STATUSES
        arguments = results, self._bounds, ends, exposures, word_count, window_statuses, window_ends
        indices, statuses, count_rates, sources = _classify_intervals(*arguments, self._state)
        previous = self._window
        if len(window_ends):
            previous, self._window = Estimates.concatenate([previous, windows]), windows[-1]
        causes = (
            previous.cause[sources] if len(window_ends) else repeat_cause(previous.cause[0])[: len(times)]
        )
        carried = {name: getattr(previous, name)[sources] for name in self._carried_names}
        return Estimates(
            indices,
            times,
            results[:, 2],
            results[:, 3],
            status=statuses,
            cause=causes,
            table=self._table,
            tracked_means=results[:, 0],
            tracked_sigmas=results[:, 1],
            count_rate=count_rates,
            **carried,
        )


@compile_if_available
def _classify_intervals(
    results: Any,
    bounds: Any,
    ends: Any,
    exposures: Any,
    word_count: int,
    window_statuses: Any,
    window_ends: Any,
    state: Any,
) -> tuple[Int64Array, NDArray[np.uint8], Float64Array, Int64Array]:
    """Return each row's index, status and count rate, and the number of new windows that precede it."""
    statuses, count_rates, sources = (
        np.empty(len(ends), np.uint8),
        np.zeros(len(ends)),
        np.empty(len(ends), np.int64),
    )
    window = start = 0
    for row in range(len(ends) + 1):
        end = ends[row] if row < len(ends) else word_count
        while window < len(window_ends) and window_ends[window] <= end:
            state[_LATEST_STATUS] = window_statuses[window]
            state[_WORST_STATUS] = max(state[_WORST_STATUS], window_statuses[window])
            window += 1
        state[_DELAY_COUNT], start = state[_DELAY_COUNT] + end - start, end
        if row == len(ends):
            break
        status, exposure = max(state[_WORST_STATUS], state[_LATEST_STATUS]), exposures[row] - state[_EXPOSURE]
        for index in range(len(bounds)):
            mean, sigma = results[row, 0, index], results[row, 1, index]
            if min(mean - bounds[index, 0], bounds[index, 1] - mean) < EDGE_SIGMAS * sigma:
                status = max(status, _EDGE)
        if exposure <= 0:
            status = _GAP
        else:
            count_rates[row] = state[_DELAY_COUNT] / exposure
        if np.isnan(results[row, 0, 0]):
            # The next window may be far off, so the rows until then must not repeat an earlier `ok`.
            status, state[_LATEST_STATUS] = _SILENT, max(state[_LATEST_STATUS], _SUSPECT)
        statuses[row], sources[row] = status, window
        state[_WORST_STATUS], state[_DELAY_COUNT], state[_EXPOSURE] = 0, 0, exposures[row]
    state[_ROW_COUNT] += len(ends)
    return (
        np.arange(int(state[_ROW_COUNT]) - len(ends), int(state[_ROW_COUNT])),
        statuses,
        count_rates,
        sources,
    )
