"""Adds the tracker's columns to the rows of windows."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from photonest.model.delay_code import Ticks
from photonest.streaming.estimates import Estimates
from photonest.support.arrays import Float64Array
from photonest.tracking.tracker import Tracker


class TrackedRows:
    """Makes a step of `tracker` at the end of each window.

    Args:
        tick_duration: The model's tick in the unit of the rows' times.
    """

    def __init__(self, tracker: Tracker, tick_duration: float) -> None:
        self._tracker, self._tick_duration = tracker, tick_duration
        self._time, self._delay_count = math.nan, 0  # at and since the previous row

    def mark_gap(self) -> None:
        self._time, self._delay_count = math.nan, 0

    def extend(self, rows: Estimates, words: Ticks, first_time: float, ends: NDArray[Any]) -> None:
        """Fill the columns of `rows`, whose windows end after `ends` of the new `words`.

        `first_time` is the time at which the first of `words` ends.
        """
        results = self._tracker.update(words, ends, rows.time)
        if math.isnan(self._time):
            self._time, self._delay_count = first_time, -1
        if len(rows):
            rows.tracked_means, rows.tracked_sigmas = results[:, 0], results[:, 1]
            durations = np.maximum(_compute_differences(rows.time, self._time), self._tick_duration)
            rows.count_rate = _compute_differences(ends, -self._delay_count) / durations
            self._time, self._delay_count = rows.time.item(-1), -ends.item(-1)
        self._delay_count += len(words)


def _compute_differences(values: NDArray[Any], previous: float) -> Float64Array:
    """`np.diff(values, prepend=previous)`, at a fifth of its overhead."""
    differences = values.astype(np.float64)
    differences[1:] -= values[:-1]
    differences[0] -= previous
    return differences
