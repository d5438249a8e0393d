"""The functions of `kernels`, compiled. They give the same integers."""

from typing import Any

import numpy as np
from numba import njit, types

from photonest.engine.kernel_common import compute_table_rows
from photonest.model.monitor_model import TABLE_GROUP_SIZE
from photonest.monitoring import kernels
from photonest.support.simd import (
    add_pairs,
    convert_vector,
    fill_vector,
    load_vector,
    repeat_pair,
    store_vector,
)

_TICKS = types.Array(types.uint32, 1, "C", readonly=True, aligned=False)
_VECTOR, _HISTORY = types.int64[::1], types.uint32[:, ::1]
_LANES, _PAIR_LANES = 16, 2 * TABLE_GROUP_SIZE


@njit(
    (_TICKS, _VECTOR, types.int32[::1], types.int64, types.int64, types.uint32[::1], _HISTORY),
    cache=True,
    nogil=True,
    error_model="numpy",
)
def count_delays(
    ticks: Any,
    code_format: Any,
    bin_of_code: Any,
    block_length: int,
    delay_count: int,
    totals: Any,
    history: Any,
) -> None:
    shift, mantissa_bits, octaves, mark_bits, _, tick_bits = code_format
    code = shift, mantissa_bits, octaves, mark_bits, tick_bits
    codes = np.empty(min(block_length, len(ticks)), np.uint32)
    block, phase = divmod(delay_count, block_length)
    start = 0
    while start < len(ticks):
        count = min(block_length - phase, len(ticks) - start)
        vector_count = count - count % _LANES
        for index in range(0, vector_count, _LANES):
            store_vector(codes, index, compute_table_rows(load_vector(ticks, start + index, _LANES), *code))
        for index in range(vector_count, count):
            store_vector(codes, index, compute_table_rows(load_vector(ticks, start + index, 1), *code))
        for index in range(np.uint64(count)):
            totals[np.uint32(bin_of_code[codes[index]])] += np.uint32(1)
        start, phase = start + count, phase + count
        if phase == block_length:
            block, phase = block + 1, 0
            row = history[block % len(history)]
            for index in range(len(totals)):
                row[index] = totals[index]


@njit(inline="always")
def _multiply_pair(counts: Any, weights: Any, pair: int, first_table: int) -> Any:
    pair_counts = convert_vector(repeat_pair(counts, 2 * pair, TABLE_GROUP_SIZE), np.int32)
    pair_weights = load_vector(weights, 2 * (pair * weights.shape[1] + first_table), _PAIR_LANES)
    return add_pairs(pair_counts * convert_vector(pair_weights, np.int32))


@njit(
    (_HISTORY, types.int64, types.int64, types.int16[:, :, ::1], _VECTOR, _VECTOR),
    cache=True,
    nogil=True,
    error_model="numpy",
)
def compute_evidence(history: Any, start: int, stop: int, weights: Any, shifts: Any, offsets: Any) -> Any:
    pair_count, table_count, _ = weights.shape
    evidence, sums = np.empty((stop - start, table_count), np.int64), np.empty(table_count, np.int32)
    counts = np.zeros(2 * pair_count, np.int16)
    after = np.uint64(start % len(history))
    for row in range(np.uint64(stop - start)):
        before, after = after, np.uint64((start + np.int64(row) + 1) % len(history))
        for index in range(np.uint64(history.shape[1])):
            counts[index] = history[after, index] - history[before, index]
        for first in range(0, table_count, TABLE_GROUP_SIZE):
            # Two accumulators hide the latency of the multiply-add.
            even = odd = fill_vector(TABLE_GROUP_SIZE, np.int32(0))
            for pair in range(0, pair_count - 1, 2):
                even = even + _multiply_pair(counts, weights, pair, first)
                odd = odd + _multiply_pair(counts, weights, pair + 1, first)
            if pair_count % 2:
                even = even + _multiply_pair(counts, weights, pair_count - 1, first)
            store_vector(sums, first, even + odd)
        for table in range(np.uint64(table_count)):
            evidence[row, table] = (np.int64(sums[table]) << shifts[table]) - offsets[table]
    return evidence


update_levels = njit((types.int64[:, ::1], *[_VECTOR] * 4), cache=True, nogil=True)(kernels.update_levels)
