"""`Converter` as fused Numba loops. For a single window, NumPy's call overhead exceeds the model's cost."""

from typing import Any

import numpy as np
from numba import njit, types
from numpy.typing import NDArray

from photonest.model.bundle import Bundle
from photonest.model.delay_code import MAX_TICKS
from photonest.model.word_format import DRIFT_SCORE_PER_WORD
from photonest.streaming.conversion import MAX_DELAY, Converter, Rows
from photonest.support.arrays import Int64Array


def _make_input_type(dtype: Any, ndim: int, layout: str) -> Any:
    """Return a type that accepts read-only and unaligned arrays, so that no input triggers a compilation."""
    return types.Array(dtype, ndim, layout, readonly=True, aligned=False)


_TICKS, _VECTOR, _MATRIX = types.uint32[::1], types.float64[::1], types.float64[:, ::1]
_TAGS, _DELAYS = (_make_input_type(dtype, 1, "C") for dtype in (types.int64, types.float64))
_TIMES = [_make_input_type(dtype, 1, "A") for dtype in (types.int64, types.float64)]
_WORDS, _OFFSETS = _make_input_type(types.int64, 2, "A"), types.int64[::1]


@njit(types.int64(_TICKS, _TAGS, types.int64, types.float64, _TICKS), cache=True, nogil=True)
def _append_tags(pending: Any, tags: Any, previous: int, tick_scale: float, out: Any) -> int:
    for index in range(len(pending)):
        out[index] = pending[index]
    if not len(tags):
        return -1
    sign_bits = tags[0] - previous
    out[len(pending)] = np.int32(np.rint(min(sign_bits * tick_scale, MAX_TICKS)))
    next_tags, ticks = tags[1:], out[len(pending) + 1 :]
    for index in range(len(next_tags)):  # No early exit, so that the loop vectorizes.
        delay = next_tags[index] - tags[index]
        sign_bits |= delay
        ticks[index] = np.int32(np.rint(min(delay * tick_scale, MAX_TICKS)))
    if sign_bits < 0:
        for index in range(len(tags)):
            if tags[index] - (tags[index - 1] if index else previous) < 0:
                return index
    return -1


@njit((_TICKS, _DELAYS, types.float64, types.float64, _TICKS, _VECTOR), cache=True, nogil=True)
def _append_delays(pending: Any, delays: Any, clock: float, tick_scale: float, out: Any, times: Any) -> bool:
    for index in range(len(pending)):
        out[index] = pending[index]
    ticks, valid_count = out[len(pending) :], 0
    for index in range(len(delays)):
        ticks[index] = np.int32(np.rint(min(delays[index] * tick_scale, MAX_TICKS)))
        valid_count += (delays[index] >= 0) & (delays[index] < np.inf)
    for index in range(len(delays)):
        clock += min(delays[index], MAX_DELAY)
        times[index] = clock
    return valid_count == len(delays)


@njit(
    [(_WORDS, t, types.float64, _MATRIX, _OFFSETS, _VECTOR, _MATRIX, _MATRIX, _VECTOR) for t in _TIMES],
    cache=True,
)
def _decode_rows(
    words: Any,
    end_times: Any,
    time_per_unit: float,
    scales: Any,
    offsets: Any,
    times: Any,
    means: Any,
    sigmas: Any,
    scores: Any,
) -> None:
    mean_offset, variance_offset, drift_offset = offsets[0], offsets[1], offsets[2]
    for row in range(len(words)):
        times[row] = end_times[row] * time_per_unit
        scores[row] = words[row, drift_offset] * DRIFT_SCORE_PER_WORD
        for index in range(scales.shape[1]):
            means[row, index] = scales[0, index] + scales[1, index] * words[row, mean_offset + index]
            sigmas[row, index] = scales[1, index] * np.sqrt(words[row, variance_offset + index])


class CompiledConverter(Converter):
    append_tags = staticmethod(_append_tags)
    append_delays = staticmethod(_append_delays)

    def __init__(self, bundle: Bundle) -> None:
        self._scales = np.array([bundle.decode.centers, bundle.decode.steps])
        self._offsets = np.array(
            [bundle.network.layout.offsets[name] for name in ("mean", "variance", "drift")], np.int64
        )

    def decode_rows(
        self, words: Int64Array, first_window: int, end_times: NDArray[Any], time_per_unit: float
    ) -> Rows:
        # Python allocates the results: returning an array from compiled code takes several times as long.
        count = len(words)
        shape = count, self._scales.shape[1]
        times, means, sigmas, scores = np.empty(count), np.empty(shape), np.empty(shape), np.empty(count)
        _decode_rows(
            words, end_times, time_per_unit, self._scales, self._offsets, times, means, sigmas, scores
        )
        return np.arange(first_window, first_window + count, dtype=np.int64), times, means, sigmas, scores
