"""Conversion of a back end's input and output in NumPy. With Numba, `compiled_conversion` replaces it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from photonest.model.bundle import Bundle
from photonest.model.delay_code import Ticks, to_ticks_unchecked
from photonest.support.arrays import Float64Array, Int64Array

MAX_DELAY = 1e100
"""Longer delays are clipped to this value, which is still out of range and keeps the clock finite."""
Rows = tuple[Int64Array, Float64Array, Float64Array, Float64Array, Float64Array]
"""The fields of `Estimates` before the status. The means and sigmas are those of the members."""


class Converter:
    """`tick_scale` is the number of the model's ticks per unit of the input."""

    def __init__(self, bundle: Bundle) -> None:
        self._decode = bundle.decode.decode_members

    @staticmethod
    def append_tags(pending: Ticks, tags: Int64Array, previous: int, tick_scale: float, out: Ticks) -> int:
        """Fill `out` with `pending` and the delays of `tags`. Return the first decreasing index, or -1."""
        delays = np.diff(tags, prepend=previous)
        if len(delays) and delays.min() < 0:
            return int(np.argmax(delays < 0))
        out[: len(pending)], out[len(pending) :] = pending, to_ticks_unchecked(delays, tick_scale)
        return -1

    @staticmethod
    def append_delays(
        pending: Ticks, delays: Float64Array, clock: float, tick_scale: float, out: Ticks, times: Float64Array
    ) -> bool:
        """Fill `out` with `pending` and `delays`, and `times` with the time at which each delay ends.

        A single cumulative sum from the start of the stream makes the rounding independent of chunk sizes.

        Returns:
            Whether every delay is finite and not negative. If not, `out` and `times` are undefined.
        """
        if not (delays.min() >= 0 and delays.max() < np.inf):
            return False
        delays = np.minimum(delays, MAX_DELAY)
        out[: len(pending)], out[len(pending) :] = pending, to_ticks_unchecked(delays, tick_scale)
        times[:] = np.cumsum(np.append(clock, delays))[1:]
        return True

    def decode_rows(
        self, words: Int64Array, first_window: int, end_times: NDArray[Any], time_per_unit: float
    ) -> Rows:
        indices = np.arange(first_window, first_window + len(words), dtype=np.int64)
        return (indices, end_times * time_per_unit, *self._decode(words))
