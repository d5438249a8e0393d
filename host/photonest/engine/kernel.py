"""The kernel for networks without convolutions: delay ticks to result words, one block at a time."""

from typing import Any

import numpy as np
from numba import types

from photonest.engine import kernel_common as common
from photonest.engine.kernel_common import ROWS_IN_INT16, SOURCES_CHECKSUM, compile_kernel, encode_ticks, step
from photonest.engine.plan import BLOCK, GROUP
from photonest.support.simd import convert_vector, fill_vector, load_vector, store_vector


@step
def _load_row(table: Any, codes: Any, offset: int) -> Any:
    return load_vector(table, np.int64(codes[np.uint64(offset)]) * GROUP, GROUP)


@step
def _sum_rows(table: Any, codes: Any, offset: int, count: int) -> Any:
    total = fill_vector(GROUP, np.int32(0))
    end = offset + count
    while offset < end:
        stop = min(offset + ROWS_IN_INT16, end)
        partial_sum = fill_vector(GROUP, np.int16(0))
        while offset + 4 <= stop:
            first_pair = _load_row(table, codes, offset) + _load_row(table, codes, offset + 1)
            second_pair = _load_row(table, codes, offset + 2) + _load_row(table, codes, offset + 3)
            partial_sum = partial_sum + (first_pair + second_pair)
            offset += 4
        while offset < stop:
            partial_sum = partial_sum + _load_row(table, codes, offset)
            offset += 1
        total = total + convert_vector(partial_sum, np.int32)
    return total


@step
def _sum_windows(
    table: Any, codes: Any, offset: int, count: int, window: int, stride: int, has_previous: bool, sums: Any
) -> None:
    """Sum one group's rows over `count` windows. If `has_previous`, `sums` holds the previous block's."""
    total = load_vector(sums, (BLOCK - 1) * GROUP, GROUP)
    for lane in range(count):
        if 2 * stride < window and (has_previous or lane > 0):
            new_sum = _sum_rows(table, codes, offset + window - stride, stride)
            total = total + new_sum - _sum_rows(table, codes, offset - stride, stride)
        else:
            total = _sum_rows(table, codes, offset, window)
        store_vector(sums, lane * GROUP, total)
        offset += stride


def _compile_table_kernel(sources_checksum: int) -> Any:
    def run_windows(
        table: Any,
        shapes: Any,
        features: Any,
        neurons: Any,
        terms: Any,
        variance_table: Any,
        gain: int,
        length_input: int,
        window: int,
        stride: int,
        ticks: Any,
        words: Any,
    ) -> int:
        """Fill every row of `words`. `ticks` must cover the windows."""
        shape = shapes[0]
        # One window of extra capacity, so that overlapping blocks encode a delay at most about twice.
        codes = np.empty(min(len(ticks), BLOCK * stride + 2 * window), np.uint32)
        sums = np.empty((len(table), BLOCK * GROUP), np.int32)
        rows = common.allocate_rows(shape, length_input)
        coded_start = coded_end = 0
        scan_state = 0, -1
        any_out_of_range = False
        for first_row in range(0, len(words), BLOCK):
            count = min(BLOCK, len(words) - first_row)
            start = first_row * stride
            if start + (count - 1) * stride + window > coded_end:
                coded_start = max(start - stride, 0)
                coded_end = min(coded_start + len(codes), len(ticks))
                any_out_of_range = encode_ticks(shape, ticks[coded_start:coded_end], codes)
            offset = start - coded_start
            for group in range(len(table)):
                _sum_windows(table[group], codes, offset, count, window, stride, first_row > 0, sums[group])
            block = words[first_row : first_row + count]
            common.write_tracked_inputs(shape, ticks, start + window - 1, stride, count, rows)
            common.run_heads(shape, features, neurons, terms, variance_table, gain, sums, rows, block)
            if any_out_of_range:
                scan_state = common.write_flags(shape, ticks, window, stride, first_row, block, scan_state)
        return sources_checksum

    return compile_kernel(run_windows, types.int16[:, :, ::1])


run_windows = _compile_table_kernel(SOURCES_CHECKSUM)
