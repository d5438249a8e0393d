"""Compiled steps of both kernels: delay encoding, and the evaluation of result words from sums.

Floats replace integers only where `check_network` guarantees exactness: a window's sum times its gain
stays below 2**48 (float64), and every partial sum of a neuron within 2**24 (float32).
"""

import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numba import from_dtype, njit, types

from photonest.engine import plan
from photonest.engine.plan import BLOCK, CACHE_LINE_BYTES, FEATURE, GROUP, NEURON, SHAPE, TERM
from photonest.model import delay_code, limits, tracked_input
from photonest.model import word_format as word_formats
from photonest.model.delay_code import MAX_TICKS, TICK_BITS
from photonest.model.limits import MAX_TABLE_BITS
from photonest.model.word_format import FLAG_OUT_OF_RANGE, HALF_WORD_BITS, LOG_VARIANCE_CODE_SHIFT, OUTPUT_ONE
from photonest.support import simd
from photonest.support.simd import convert_vector, fill_vector, load_vector, store_vector

ROWS_IN_INT16 = 2 ** (16 - MAX_TABLE_BITS)
_SOURCES = (__file__, *(m.__file__ for m in (simd, plan, delay_code, limits, tracked_input, word_formats)))
SOURCES_CHECKSUM = zlib.crc32(b"".join(Path(str(path)).read_bytes() for path in _SOURCES))
"""Numba's cache key covers only the kernel's source file and closure, so kernels close over this."""
_TICK_LANES = 16
_LOW_HALF = 2**HALF_WORD_BITS - 1
_NARROW_LANES = 8
"""A block of at most this many windows uses narrow vectors, which lowers single-window latency."""
_FLOAT32_FRACTION_BITS, _FLOAT32_EXPONENT_BIAS = 23, 127

# Without Python wrappers these compile in much less time.
step = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, error_model="numpy")


def compile_kernel(kernel: Any, *table_types: Any) -> Any:
    """Compile `kernel(*tables, *KernelPlan, gain, length_input, window, stride, ticks, words)`."""
    signature = types.int64(
        *table_types,
        *(from_dtype(record)[::1] for record in (SHAPE, FEATURE, NEURON, TERM)),
        types.int64[::1],
        *[types.int64] * 4,
        types.Array(types.uint32, 1, "C", readonly=True, aligned=False),
        types.int64[:, ::1],
    )
    return njit(signature, cache=True, nogil=True, error_model="numpy")(kernel)


@step
def compute_delay_codes(ticks: Any, tick_shift: int, mantissa_bits: int, last_step: int) -> Any:
    steps = simd.select_minimum(ticks >> tick_shift, last_step)
    high_bits = (steps >> mantissa_bits) | 1
    # A float's exponent finds the leading one. Clearing the bit after it keeps rounding from carrying.
    bits = simd.view_vector(convert_vector(high_bits ^ (high_bits & (high_bits >> 1)), np.float32), np.uint32)
    octave = (bits >> _FLOAT32_FRACTION_BITS) - _FLOAT32_EXPONENT_BIAS
    return (octave << mantissa_bits) + (steps >> octave)


@step
def compute_table_rows(
    words: Any, tick_shift: int, mantissa_bits: int, octaves: int, mark_bits: int, tick_bits: int
) -> Any:
    """`DelayCode.encode` for a uint32 vector. `plan.get_code_format` gives the other arguments."""
    last_step = (1 << (mantissa_bits + 1 + octaves)) - 1
    if tick_bits == TICK_BITS:
        return compute_delay_codes(words, tick_shift, mantissa_bits, last_step)
    values = simd.select_minimum(words, MAX_TICKS)
    codes = compute_delay_codes(values & ((1 << tick_bits) - 1), tick_shift, mantissa_bits, last_step)
    return codes + ((values >> tick_bits) & ((1 << mark_bits) - 1)) * ((octaves + 2) << mantissa_bits)


@step
def _read_field(word: Any, offset: int, bits: int) -> Any:
    return np.uint32(min(word, np.uint32(MAX_TICKS)) >> offset) & np.uint32((1 << bits) - 1)


@step
def encode_ticks(shape: Any, ticks: Any, codes: Any) -> bool:
    """Write the table rows of `ticks` to the start of `codes`. Return whether any delay is out of range."""
    code = shape.tick_shift, shape.mantissa_bits, shape.octaves, shape.mark_bits, shape.tick_bits
    aligned_end = len(ticks) - len(ticks) % _TICK_LANES
    for offset in range(0, aligned_end, _TICK_LANES):
        store_vector(codes, offset, compute_table_rows(load_vector(ticks, offset, _TICK_LANES), *code))
    for offset in range(aligned_end, len(ticks)):
        store_vector(codes, offset, compute_table_rows(load_vector(ticks, offset, 1), *code))
    max_delay, tick_bits = np.uint32(0), shape.tick_bits
    if tick_bits == TICK_BITS:
        for offset in range(len(ticks)):
            max_delay = max(max_delay, ticks[offset])
    else:
        for offset in range(len(ticks)):
            max_delay = max(max_delay, np.uint32(_read_field(ticks[offset], 0, tick_bits)))
    return max_delay >= shape.first_out_of_range_tick


@step
def _clip_vector(vector: Any, low: float, high: float) -> Any:
    return simd.select_minimum(simd.select_maximum(vector, low), high)


@step
def _write_features(shape: Any, sums: Any, features: Any, gain: int, width: int, rows: Any) -> None:
    """Convert the window-major `sums` to feature-major `rows`."""
    high = shape.max_feature
    for column in range(shape.features):
        scale, bias, low = features[column].scale * gain, features[column].bias, features[column].low
        offset = column // GROUP * BLOCK * GROUP + column % GROUP
        for lane in range(0, width, _NARROW_LANES):
            lane_sums = simd.load_every(sums, offset + lane * GROUP, _NARROW_LANES, GROUP)
            scaled = convert_vector(lane_sums, np.float64) * scale
            rounded = convert_vector(simd.round_to_integer(scaled + bias), np.float32)
            store_vector(rows, column * BLOCK + lane, _clip_vector(rounded, low, high))


@step
def _run_neurons(neurons: Any, terms: Any, rows: Any, width: int) -> None:
    start = np.uint64(0)
    for index in range(len(neurons)):
        neuron = neurons[index]
        total = fill_vector(width, neuron.bias)
        for offset in range(start, neuron.terms_end):
            total = total + load_vector(rows, terms[offset].source, width) * terms[offset].weight
        store_vector(rows, neuron.target, _clip_vector(simd.round_to_integer(total), neuron.low, neuron.high))
        start = neuron.terms_end


@step
def _read_word(rows: Any, row: int, lane: int) -> Any:
    return np.int64(rows[np.uint64(row * BLOCK + lane)])


@step
def _write_words(shape: Any, variance_table: Any, rows: Any, words: Any) -> None:
    members, parameters, first_row = shape.members, shape.parameters, shape.first_output_row
    for parameter in range(parameters):
        for lane in range(len(words)):
            total = squares = 0
            for member in range(members):
                row = first_row + shape.member_outputs * member + parameter
                mean = _read_word(rows, row, lane)
                code = (_read_word(rows, row + parameters, lane) + OUTPUT_ONE) >> LOG_VARIANCE_CODE_SHIFT
                total += mean
                squares += variance_table[np.uint64(code)] + mean * mean
            words[lane, shape.mean_offset + parameter] = total
            words[lane, shape.variance_offset + parameter] = members * squares - total * total
    first_row += shape.member_outputs * members
    for index in range(shape.flags_offset - shape.direct_offset):
        low, high = shape.low_outputs[index], shape.high_outputs[index]
        for lane in range(len(words)):
            word = _read_word(rows, first_row + low, lane)
            if high >= 0:
                word = word & _LOW_HALF | _read_word(rows, first_row + high, lane) << HALF_WORD_BITS
            words[lane, shape.direct_offset + index] = word
    for lane in range(len(words)):
        words[lane, shape.flags_offset] = 0


@step
def _find_last_out_of_range(shape: Any, ticks: Any, start: int, end: int, default: int) -> int:
    for offset in range(end - 1, start - 1, -1):
        if _read_field(ticks[offset], 0, shape.tick_bits) >= shape.first_out_of_range_tick:
            return offset
    return default


@step
def allocate_rows(shape: Any, length_input: int) -> Any:
    """Return the cache-aligned activation buffer of the heads, with the length input initialized."""
    buffer = np.empty(shape.rows * BLOCK + CACHE_LINE_BYTES, np.float32)
    rows = buffer[-np.int64(buffer.ctypes.data) % CACHE_LINE_BYTES // buffer.itemsize :]
    if shape.has_length_input:
        store_vector(rows, shape.features * BLOCK, fill_vector(BLOCK, np.float32(length_input)))
    return rows


@step
def write_tracked_inputs(
    shape: Any, ticks: Any, first_index: int, stride: int, count: int, rows: Any
) -> None:
    """Write the tracked inputs of `count` windows, the first of which ends with `ticks[first_index]`."""
    for field in range(shape.input_fields):
        offset, bits, shift = shape.field_offsets[field], shape.field_bits[field], shape.field_shifts[field]
        start = (shape.features + shape.has_length_input + field) * BLOCK
        store_vector(rows, start, fill_vector(BLOCK, np.float32(0)))
        for lane in range(count):
            value = np.int64(_read_field(ticks[first_index + lane * stride], offset, bits))
            rows[start + lane] = (value - (1 << (bits - 1))) << shift


@step
def run_heads(
    shape: Any,
    features: Any,
    neurons: Any,
    terms: Any,
    variance_table: Any,
    gain: int,
    sums: Any,
    rows: Any,
    words: Any,
) -> None:
    """Compute one block's `words` from its `sums`, with the flags cleared."""
    # Unused lanes are written too: denormals in uninitialized memory would slow down the other lanes.
    if len(words) <= _NARROW_LANES:
        _write_features(shape, sums, features, gain, _NARROW_LANES, rows)
        _run_neurons(neurons, terms, rows, _NARROW_LANES)
    else:
        _write_features(shape, sums, features, gain, BLOCK, rows)
        _run_neurons(neurons, terms, rows, BLOCK)
    _write_words(shape, variance_table, rows, words)


@step
def write_flags(
    shape: Any, ticks: Any, window: int, stride: int, first_row: int, words: Any, state: tuple[int, int]
) -> tuple[int, int]:
    """Set the flags of the block that starts at window `first_row`.

    `state` and the return value are the end of the scanned ticks and the last out-of-range index.
    """
    scan_end, last_out_of_range = state
    for lane in range(len(words)):
        start = (first_row + lane) * stride
        scan_start, scan_end = max(start, scan_end), start + window
        last_out_of_range = _find_last_out_of_range(shape, ticks, scan_start, scan_end, last_out_of_range)
        words[lane, shape.flags_offset] = FLAG_OUT_OF_RANGE * (last_out_of_range >= start)
    return scan_end, last_out_of_range
