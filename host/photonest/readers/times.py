"""Compute record times, including those stored as a sync pulse count plus a fine time."""

from typing import Any

import numba
import numpy as np

from photonest.readers.decoding import check_range
from photonest.readers.records import MAX_TICK, PICOSECOND, Records, TagRecording
from photonest.support.arrays import Int64Array


def compute_record_times(recording: TagRecording, records: Records) -> Int64Array:
    """Return the time of each of `records`, in `recording.unit_s`."""
    pulses, fine_ticks = records.ticks, records.fine_ticks
    if recording.fine_tick_s is None or fine_ticks is None:
        return pulses
    period_ps, fine_ps = recording.tick_s / PICOSECOND, recording.fine_tick_s / PICOSECOND

    times = np.empty(len(pulses), np.int64)
    if not _compute_times(pulses, fine_ticks, period_ps, fine_ps, times):
        check_range(pulses * period_ps + fine_ticks * fine_ps, records.first_record)
    return times


@numba.njit(cache=True, nogil=True)
def _compute_times(pulses: Int64Array, fine_ticks: Any, period_ps: float, fine_ps: float, times: Any) -> bool:
    """Write the times in picoseconds to `times`, and return whether all are within `MAX_TICK`."""
    in_range, integer_ps, fraction_ps = True, np.int64(period_ps), period_ps % 1
    for index in range(len(pulses)):
        fine_time_ps = fine_ticks[index] * fine_ps
        in_range &= abs(pulses[index] * period_ps + fine_time_ps) <= MAX_TICK
        # Only the fraction of the period is in floating point, which keeps picosecond precision in long runs.
        remainder_ps = np.int64(np.rint(pulses[index] * fraction_ps + fine_time_ps))
        times[index] = pulses[index] * integer_ps + remainder_ps
    return in_range
