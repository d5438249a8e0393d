"""Wraps the estimation of windows: the tracked quantity's filter comes before it, and the tracker after."""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from photonest.model.bundle import Bundle
from photonest.model.delay_code import Ticks
from photonest.streaming.columns import OutputTable
from photonest.streaming.estimates import Estimates
from photonest.streaming.interval_clock import Boundaries
from photonest.streaming.interval_rows import IntervalRows, PosteriorCallback
from photonest.streaming.status import Status, get_severities
from photonest.streaming.tracked_rows import TrackedRows
from photonest.streaming.windowing import WindowStream
from photonest.support.arrays import Int64Array
from photonest.support.errors import PhotonestError
from photonest.support.timebase import Duration, parse_seconds
from photonest.tracking.quantity_filter import RESET_PERIOD, QuantityFilter, QuantityPrior
from photonest.tracking.tracker import Tracker


class TrackingStage:
    """The filters of one stream.

    Args:
        time_per_unit: The input's unit of time, in the unit of the rows' times.
        lifetime_s: The lifetime, if the rows' times are in seconds.
        tracker: None for a tracked quantity alone.
        has_intervals: Whether rows come at a fixed rate.
    """

    def __init__(
        self,
        bundle: Bundle,
        windows: WindowStream,
        table: OutputTable,
        time_per_unit: float,
        lifetime_s: float | None,
        tracker: Tracker | None,
        *,
        has_intervals: bool,
    ) -> None:
        self._time_per_unit, self._tracker, lifetime = time_per_unit, tracker, lifetime_s or 1.0
        self._windows = windows
        self._quantity: QuantityPrior | None = None
        if bundle.tracked:
            self._quantity = (
                QuantityFilter(bundle, lifetime / time_per_unit) if bundle.monitor else QuantityPrior(bundle)
            )
        self._delay_count, self._is_alarmed = 0, False
        self._rows: IntervalRows | TrackedRows | None = None
        if tracker and has_intervals:
            self._rows = IntervalRows(bundle, tracker, table)
            if self._quantity:
                self._rows.set_quantity(*self._quantity.get_rows(np.zeros(1, np.int64))[:2])
        elif tracker:
            self._rows = TrackedRows(tracker, bundle.tick * lifetime)

    def set_posterior_callback(self, callback: PosteriorCallback) -> None:
        assert isinstance(self._rows, IntervalRows)
        self._rows.posterior_callback = callback

    def mark_gap(self) -> None:
        if self._tracker and self._rows:
            self._tracker.mark_gap()
            self._rows.mark_gap()

    def process(self, ticks: Ticks, times: NDArray[Any], boundaries: Boundaries | None) -> Estimates:
        """As `WindowStream.advance`. The input fields of the new delay words are filled in place."""
        words = ticks[len(self._windows.pending) :]
        if self._quantity:
            windows, ends = self._estimate_with_quantity(self._quantity, ticks, times, boundaries)
        else:
            self._track_intervals(words, boundaries)
            ends = self._windows.find_window_ends(len(words))
            windows = self._windows.advance(ticks, times)
        if isinstance(self._rows, IntervalRows):
            assert boundaries
            return self._rows.create_rows(windows, ends, len(words), boundaries)
        if self._rows and len(words):
            self._rows.extend(windows, words, times.item(0) * self._time_per_unit, ends)
        return windows

    def _track_intervals(self, words: Ticks, boundaries: Boundaries | None) -> None:
        """Runs before the network, so that a correction does not wait for it."""
        if boundaries and isinstance(self._rows, IntervalRows):
            self._rows.update_tracker(words, boundaries)

    def _estimate_with_quantity(
        self, quantity: QuantityPrior, ticks: Ticks, times: NDArray[Any], boundaries: Boundaries | None
    ) -> tuple[Estimates, Int64Array]:
        """Return the completed windows, and the number of new delays at the end of each."""
        windows, offset = self._windows, len(self._windows.pending)
        words = ticks[offset:]
        parts: list[Estimates] = []
        part_ends, start = [], 0
        while start < len(words) or not parts:
            stop = min(start + RESET_PERIOD - self._delay_count % RESET_PERIOD, len(words))
            quantity.update(words[start:stop], times[start:stop])
            if stop == len(words):
                self._track_intervals(words, boundaries)
            ends = windows.find_window_ends(stop - start)
            # The pending words are those before `start`, so no part needs a copy.
            rows = windows.advance(
                ticks[offset + start - len(windows.pending) : offset + stop], times[start:stop]
            )
            if len(ends):
                rows.quantity_means, rows.quantity_sigmas, is_out_of_range = quantity.get_rows(ends - 1)
                statuses = np.asarray(rows.status)
                if is_out_of_range.any():
                    statuses[is_out_of_range[:, 0] & (get_severities(statuses) < Status.EDGE)] = Status.EDGE
                self._is_alarmed, ends = statuses.item(-1) == Status.DRIFT, ends + start
            self._delay_count += stop - start
            if self._is_alarmed and stop > start and not self._delay_count % RESET_PERIOD:
                quantity.reset()
            parts.append(rows)
            part_ends.append(ends)
            start = stop
        if len(parts) == 1:
            return rows, ends
        return Estimates.concatenate(parts), np.concatenate(part_ends)


def parse_interval(interval: Duration, lifetime_s: float | None, min_interval: float) -> float:
    """Return `interval` in the unit of the rows' times: seconds or, without a lifetime, lifetimes."""
    if lifetime_s is None and isinstance(interval, str):
        with suppress(ValueError):
            interval = float(interval)
        if isinstance(interval, str):
            raise PhotonestError(
                f"the interval {interval!r} needs the emitter's lifetime, such as --lifetime 26ns; "
                "without it, give a number of lifetimes"
            )
    if (value := parse_seconds(interval, "interval")) < min_interval:
        unit = "s" if lifetime_s else "lifetimes"
        raise PhotonestError(
            f"the interval must be at least {min_interval:.3g} {unit}, which is a typical delay of this "
            f"model or the input's unit, got {interval}"
        )
    return value
