"""The kernel for networks with convolutions. A vector holds `GROUP` channels of one position."""

from typing import Any

import numpy as np
from numba import from_dtype, types

from photonest.engine import kernel_common as common
from photonest.engine.kernel_common import ROWS_IN_INT16, SOURCES_CHECKSUM, compile_kernel, encode_ticks, step
from photonest.engine.plan import BLOCK, BYTES_PER_STEP, CONVOLUTION, GROUP
from photonest.support import simd
from photonest.support.simd import add_pairs, convert_vector, fill_vector, load_vector, store_vector

_SEGMENT_LENGTH = 192
"""The approximate number of new delays per convolution pass, so that their rows fit the L1 cache."""
_TILE = 4
"""Positions that share each load of weights."""
_PAIRS = 2 * GROUP
_ROUNDING_BIAS = np.float32(3 * 2**22)
"""Adding this rounds a small float to even, and leaves the integer in its lowest bits."""


@step
def _store_row(rows: Any, offset: int, scaled: Any, high: float, as_bytes: bool) -> None:
    rounded = simd.select_maximum(scaled + _ROUNDING_BIAS, _ROUNDING_BIAS)
    clipped = simd.view_vector(simd.select_minimum(rounded, high + _ROUNDING_BIAS), np.int32)
    if as_bytes:
        store_vector(rows, offset >> 1, convert_vector(clipped, np.int8))
    else:
        store_vector(rows, offset, convert_vector(clipped, np.int16))


@step
def _compute_products(weights: Any, base: int, inputs: Any, offset: int, in_bytes: bool) -> Any:
    """Return the contribution of one step of input channels to a group of outputs."""
    values, weight_pairs = simd.repeat_pair(inputs, offset, GROUP), load_vector(weights, base, _PAIRS)
    if not in_bytes:
        return add_pairs(convert_vector(values, np.int32) * convert_vector(weight_pairs, np.int32))
    next_values = simd.repeat_pair(inputs, offset + 2, GROUP)
    products = simd.multiply_bytes(next_values, load_vector(weights, base + _PAIRS, _PAIRS))
    return add_pairs(convert_vector(simd.multiply_bytes(values, weight_pairs) + products, np.int32))


@step
def _advance_tile(layer: Any, group: int, stride: int) -> int:
    """Return the offset between tiles. Opening channels are read only at window starts."""
    return max(stride, _TILE) if group + GROUP <= layer.opening else _TILE


@step
def _convolve_codes(layer: Any, table: Any, codes: Any, positions: int, stride: int, rows: Any) -> None:
    """Compute the first convolution as a sum of precomputed per-delay contributions."""
    kernel, width, high, as_bytes = layer.kernel, layer.width, layer.high, layer.writes_bytes
    code_size = kernel * GROUP
    for group in range(0, width, GROUP):
        for position in range(0, positions, _advance_tile(layer, group, stride)):
            a = b = c = d = fill_vector(GROUP, np.float32(0))
            for tap in range(kernel):
                index, base = np.uint64(position + tap), group * kernel * table.shape[1] + tap * GROUP
                a = a + load_vector(table, base + np.int64(codes[index]) * code_size, GROUP)
                b = b + load_vector(table, base + np.int64(codes[index + np.uint64(1)]) * code_size, GROUP)
                c = c + load_vector(table, base + np.int64(codes[index + np.uint64(2)]) * code_size, GROUP)
                d = d + load_vector(table, base + np.int64(codes[index + np.uint64(3)]) * code_size, GROUP)
            for row_index, total in enumerate((a, b, c, d)):
                _store_row(rows, (position + row_index) * width + group, total, high, as_bytes)


@step
def _convolve_rows(
    layer: Any,
    weights: Any,
    biases: Any,
    previous: Any,
    inputs: Any,
    positions: int,
    stride: int,
    rows: Any,
    in_bytes: bool,
) -> None:
    """Compute a subsequent convolution. Offsets count int16 elements, so an int8 row has `width / 2`."""
    kernel, width, high, as_bytes = layer.kernel, layer.width, layer.high, layer.writes_bytes
    scale = layer.scale
    row_size, step_size = (previous.width // 2, BYTES_PER_STEP // 2) if in_bytes else (previous.width, 2)
    steps = -(-previous.channels // (BYTES_PER_STEP if in_bytes else 2))
    for group in range(0, width, GROUP):
        for position in range(0, positions, _advance_tile(layer, group, stride)):
            a = b = c = d = load_vector(biases, layer.first_bias + group, GROUP)
            base = layer.first_weight + group * kernel * steps * step_size
            for tap in range(kernel):
                offset = (position + tap) * row_size
                for _ in range(steps):
                    a = a + _compute_products(weights, base, inputs, offset, in_bytes)
                    b = b + _compute_products(weights, base, inputs, offset + row_size, in_bytes)
                    c = c + _compute_products(weights, base, inputs, offset + 2 * row_size, in_bytes)
                    d = d + _compute_products(weights, base, inputs, offset + 3 * row_size, in_bytes)
                    offset, base = offset + step_size, base + step_size * GROUP
            for row_index, total in enumerate((a, b, c, d)):
                scaled = convert_vector(total, np.float32) * scale
                _store_row(rows, (position + row_index) * width + group, scaled, high, as_bytes)


@step
def _convolve_tile(
    layers: Any, table: Any, weights: Any, biases: Any, codes: Any, count: int, stride: int, stages: Any
) -> None:
    positions = count - layers[0].kernel + 1
    _convolve_codes(layers[0], table, codes, positions, stride, stages[0])
    for depth in range(1, len(layers)):
        layer, previous, inputs, rows = layers[depth], layers[depth - 1], stages[depth - 1], stages[depth]
        positions -= layer.kernel - 1
        # A literal `in_bytes` lets the compiler specialize the loops without a branch.
        if layer.reads_bytes:
            _convolve_rows(layer, weights, biases, previous, inputs, positions, stride, rows, True)
        else:
            _convolve_rows(layer, weights, biases, previous, inputs, positions, stride, rows, False)


@step
def _sum_rows(rows: Any, width: int, group: int, first_row: int, count: int) -> Any:
    total = fill_vector(GROUP, np.int32(0))
    for start in range(first_row, first_row + count, ROWS_IN_INT16):
        partial_sum = fill_vector(GROUP, np.int16(0))
        for position in range(start, min(start + ROWS_IN_INT16, first_row + count)):
            partial_sum = partial_sum + load_vector(rows, position * width + group * GROUP, GROUP)
        total = total + convert_vector(partial_sum, np.int32)
    return total


def _compile_convolving_kernel(sources_checksum: int) -> Any:
    def run_convolved_windows(
        layers: Any,
        table: Any,
        weights: Any,
        biases: Any,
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
        span, max_width = window, 0
        for layer in layers:
            span, max_width = span - layer.kernel + 1, max(max_width, layer.width)
        is_sliding = 2 * stride < span
        # Overlapping windows get one window of extra capacity, so a delay is convolved at most about twice.
        extra_length = max(_SEGMENT_LENGTH, window * (stride < window)) // stride * stride
        segment = min(len(ticks), window + extra_length)
        # The last tile reads past the end, so the padding must hold valid codes.
        codes = np.zeros(segment + _TILE, np.uint32)
        stages = np.empty((len(layers), len(codes) * max_width), np.int16)
        outputs, width, opening_count = stages[-1], layers[-1].width, layers[-1].opening
        sums = np.empty((width // GROUP, BLOCK * GROUP), np.int32)
        rows = common.allocate_rows(shape, length_input)
        coded_start = coded_end = 0
        scan_state = 0, -1
        out_of_range_end = 0
        for base in range(0, len(words), BLOCK):
            block = words[base : base + BLOCK]
            for lane in range(len(block)):
                start = (base + lane) * stride
                is_update = is_sliding and start > 0
                if start + window > coded_end:
                    coded_start = start - stride * is_update
                    coded_end = min(coded_start + segment, len(ticks))
                    if encode_ticks(shape, ticks[coded_start:coded_end], codes):
                        out_of_range_end = coded_end
                    code_count = coded_end - coded_start
                    _convolve_tile(layers, table, weights, biases, codes, code_count, stride, stages)
                offset = start - coded_start
                for group in range(opening_count // GROUP, len(sums)):
                    if is_update:
                        total = load_vector(sums, (group * BLOCK + (lane - 1) % BLOCK) * GROUP, GROUP)
                        total = total + _sum_rows(outputs, width, group, offset + span - stride, stride)
                        total = total - _sum_rows(outputs, width, group, offset - stride, stride)
                    else:
                        total = _sum_rows(outputs, width, group, offset, span)
                    store_vector(sums, (group * BLOCK + lane) * GROUP, total)
                for channel in range(opening_count):
                    sums[channel // GROUP, lane * GROUP + channel % GROUP] = outputs[offset * width + channel]
            common.write_tracked_inputs(shape, ticks, base * stride + window - 1, stride, len(block), rows)
            common.run_heads(shape, features, neurons, terms, variance_table, gain, sums, rows, block)
            if out_of_range_end > base * stride:
                scan_state = common.write_flags(shape, ticks, window, stride, base, block, scan_state)
        return sources_checksum

    table_types = from_dtype(CONVOLUTION)[::1], types.float32[:, :, :, ::1]
    return compile_kernel(run_convolved_windows, *table_types, types.int16[::1], types.int32[::1])


run_convolved_windows = _compile_convolving_kernel(SOURCES_CHECKSUM)
