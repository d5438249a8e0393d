"""Samples delays from one initial state by inverting a tabulated distribution function.

The survival probability after any number of the bisection's base steps is one dot product: of a row for the
high bits of that number and a state for its low bits. A table holds it at every step or, for few delays, at
a stride. Either way, a random number gives the same delay as in the bisection.
"""

import numpy as np
from numba import njit

from photonest.support.arrays import Float64Array

_MAX_ENTRIES = 2**23
_ENTRIES_PER_DELAY = 4
_ENTRIES_PER_GUIDE = 8
_FREE_FACTOR_VALUES = 2**14
"""Factors this small take under 0.1 ms, and they spare a short run the compilation of the bisection."""
_MAX_SECANT_STEPS = 6


def should_use_table(propagators: Float64Array, delay_count: int) -> bool:
    factor_count = 2 ** (-(-len(propagators) // 2))
    affordable_count = max(_ENTRIES_PER_DELAY * delay_count, _FREE_FACTOR_VALUES // propagators.shape[1])
    return factor_count <= min(_MAX_ENTRIES // propagators.shape[1], affordable_count)


def look_up_steps(propagators: Float64Array, start: Float64Array, uniforms: Float64Array) -> None:
    """Replace each uniform number by its delay, in finest steps. `propagators` span 1, 2, 4, ... of them."""
    level_count, split_level = len(propagators), len(propagators) // 2
    states = _compute_orbit(start, propagators[:split_level].swapaxes(1, 2))
    traces = _compute_orbit(np.eye(1, len(start))[0], propagators[split_level:])
    stride_bits = 0
    if 2**level_count > min(_MAX_ENTRIES, _ENTRIES_PER_DELAY * len(uniforms)):
        stride_bits = min(level_count + 1 - min(len(uniforms), _MAX_ENTRIES // 2).bit_length(), split_level)
    cdf = (traces @ states[:: 2**stride_bits].T).ravel()
    np.subtract(1, cdf, out=cdf)
    _invert_survival(cdf, traces, states, stride_bits, split_level, uniforms)


def _compute_orbit(row: Float64Array, squares: Float64Array) -> Float64Array:
    """Return `row` times each power of `squares[0]`, given its repeated squares."""
    rows = np.empty((2 ** len(squares), len(row)))
    rows[0] = row
    for level, matrix in enumerate(squares):
        np.dot(rows[: 1 << level], matrix, out=rows[1 << level : 2 << level])
    return rows


@njit(cache=True, nogil=True, error_model="numpy")
def _invert_survival(
    cdf: Float64Array,
    traces: Float64Array,
    states: Float64Array,
    stride_bits: int,
    split_level: int,
    uniforms: Float64Array,
) -> None:
    """`cdf` has an entry for every `2**stride_bits` steps, and `states` for each of `2**split_level`."""
    # The guide brackets the entry for each equal-width bucket of the uniform number.
    bucket_count, entry = max(len(cdf) // _ENTRIES_PER_GUIDE, 1), 0
    guide = np.empty(bucket_count + 1, np.uint64)
    for edge in range(bucket_count + 1):
        while entry < len(cdf) - 2 and cdf[entry + 1] * bucket_count < edge:
            entry += 1
        guide[edge] = entry
    one = np.uint64(1)
    for index in range(len(uniforms)):
        uniform = uniforms[index]
        bucket = np.uint64(np.int64(uniform * bucket_count))
        low, high = guide[bucket], guide[bucket + one]
        # Most brackets span one or two entries; resolve those without an unpredictable branch.
        low += np.uint64((low < high) & (cdf[low + one] < uniform))
        while low < high and cdf[low + one] < uniform:
            middle = (low + high + one) >> one
            low, high = (middle, high) if cdf[middle] < uniform else (low, middle - one)
        first, last = np.int64(low) << stride_bits, np.int64(low + one) << stride_bits
        first_cdf, last_cdf, attempt_count = cdf[low], cdf[low + one], 0
        while last - first > 1:
            # The secant usually finds the step at once. Bisection bounds the worst case.
            fraction = (uniform - first_cdf) / max(last_cdf - first_cdf, 1e-300)
            fraction = min(max(fraction, 0.0), 1.0) if attempt_count < _MAX_SECANT_STEPS else 0.5
            step = min(first + np.int64(fraction * (last - first)), last - 1)
            before = after = 1.0
            mask = len(states) - 1
            row, column = np.uint64(step >> split_level), np.uint64(step & mask)
            next_row, next_column = np.uint64((step + 1) >> split_level), np.uint64((step + 1) & mask)
            for axis in range(states.shape[1]):
                before -= traces[row, axis] * states[column, axis]
                after -= traces[next_row, axis] * states[next_column, axis]
            if after < uniform and step + 1 < last:
                first, first_cdf = step + 1, after
            elif before >= uniform and step > first:
                last, last_cdf = step, before
            else:
                first, last, first_cdf, last_cdf = step, step + 1, before, after
            attempt_count += 1
        increase = max(last_cdf - first_cdf, 1e-300)
        uniforms[index] = first + min(max((uniform - first_cdf) / increase, 1e-6), 1.0)
