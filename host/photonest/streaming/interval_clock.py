"""The times of rows at a fixed rate: the multiples of an interval that a stream has passed."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from photonest.model.delay_code import MAX_TICKS, Ticks
from photonest.support.arrays import Float64Array, Int64Array
from photonest.support.errors import BadDataError

if TYPE_CHECKING:
    from photonest.streaming.encoder import EncodedTags, TagEncoder

MAX_EMPTY_INTERVALS = 1000
"""A pause gives rows for this many intervals after its last photon."""
_MAX_ROWS_PER_PHOTON, _MAX_EXTRA_ROWS = 100, 2**20
_NO_TIMES: Float64Array = np.empty(0)


class Boundaries(NamedTuple):
    """The ends of intervals. Times are in the unit of `Estimates.time`."""

    times: Float64Array
    ends: Int64Array
    """The number of new delay words up to each."""
    open_delays: Int64Array
    """For each boundary, a row that starts with each phase's ticks since its last photon."""
    exposures: Float64Array
    """The total time for which photons have been accepted."""


class IntervalClock:
    """Reads a stream's clocks every `interval`, in the input's unit. No state changes until `commit`."""

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._state: tuple[int, float] | None = None  # the next boundary's index, and the last photon's time
        self._next_state: tuple[int, float] | None = None

    def mark_gap(self) -> None:
        self._state = self._next_state = None

    def commit(self) -> None:
        self._state = self._next_state

    def encode_tags(
        self,
        encoder: "TagEncoder",
        tags: Int64Array,
        channels: Any,
        until: int | None,
        prefix: Ticks,
        time_per_unit: float,
    ) -> tuple["EncodedTags", Boundaries]:
        """As `encoder.encode`, which also reads its clocks at the new boundaries, rounded to whole tags."""
        times = self._list_boundaries(tags, until)
        probes = np.rint(times).astype(np.int64)
        encoded = encoder.encode(tags, channels, until, probes, prefix)
        ends, exposures = (
            encoded.times.searchsorted(probes, "right"),
            encoded.exposures.astype(np.float64) * time_per_unit,
        )
        return encoded, Boundaries(times * time_per_unit, ends, encoded.probe_rows, exposures)

    def measure_delays(
        self, times: Float64Array, start_time: float, tick_scale: float, time_per_unit: float
    ) -> Boundaries:
        """Return the new boundaries among delays that follow `start_time` and end at `times`."""
        photon_times = np.append(start_time, times)
        boundaries = self._list_boundaries(photon_times)
        ends = times.searchsorted(boundaries, "right")
        open_delays = np.minimum((boundaries - photon_times[ends]) * tick_scale, MAX_TICKS).astype(np.int64)
        row_times = boundaries * time_per_unit
        return Boundaries(row_times, ends, open_delays[:, None], row_times)

    def _list_boundaries(self, times: NDArray[Any], until: float | None = None) -> Float64Array:
        """Return the new boundaries before the last of `times`, or up to and including `until`."""
        interval, self._next_state = self._interval, self._state
        if not len(times) and (until is None or self._state is None):
            return _NO_TIMES
        start, previous_time = self._state or (math.floor(times.item(0) / interval) + 1, times.item(0))
        last_time = times.item(-1) if len(times) else previous_time
        # A boundary at a photon's time waits for the next call, which may bring more photons of that time.
        end = last_time - 0.5 * (times.dtype.kind == "i") if until is None else until + 0.499
        stop = max(math.ceil(end / interval), start)
        self._next_state = stop, last_time
        if stop - previous_time / interval <= MAX_EMPTY_INTERVALS:
            return np.arange(start, stop, dtype=np.float64) * interval
        if stop > 2**53:
            raise BadDataError(f"the time {last_time:g} is more than 2**53 intervals after time 0")
        # Times that step backwards are the encoder's to report.
        photon_times = np.maximum.accumulate(np.append(previous_time, times))
        photon_indices = np.floor(photon_times / interval).astype(np.int64) + 1
        starts = photon_indices.clip(start, stop)
        stops = np.minimum(np.append(starts[1:], stop), photon_indices + MAX_EMPTY_INTERVALS)
        counts = (stops - starts).clip(min=0)
        if (row_count := int(counts.sum())) > _MAX_ROWS_PER_PHOTON * len(times) + _MAX_EXTRA_ROWS:
            raise BadDataError(
                f"{len(times)} photons span {row_count} intervals. Check the unit, or use a longer interval"
            )
        return (np.arange(row_count) + (starts - counts.cumsum() + counts).repeat(counts)) * interval
