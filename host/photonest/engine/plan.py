"""A network's layout as kernel data, so that one compiled kernel runs every shape."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from photonest.model.delay_code import DelayCode
from photonest.model.limits import MAX_RESULT_WORDS, MAX_TRACKED
from photonest.model.network import IntegerNetwork, Layer
from photonest.model.tracked_input import FIELD_BITS
from photonest.model.word_format import get_signed_range

BLOCK = 64
"""The number of windows that the heads evaluate together, one per SIMD lane."""
GROUP = 16
"""Table columns that are summed together, one in each SIMD lane."""
BYTES_PER_STEP = 8
"""Input channels per step of an int8 convolution."""
CACHE_LINE_BYTES = 64

_SHAPE_FIELDS = (
    *("tick_shift", "mantissa_bits", "octaves", "mark_bits", "tick_bits"),
    *("first_out_of_range_tick", "features", "max_feature", "has_length_input", "input_fields"),
    *("members", "parameters", "member_outputs", "first_output_row", "rows"),
    *("mean_offset", "variance_offset", "direct_offset", "flags_offset"),
)
_INPUT_FIELD_COLUMNS = ("field_offsets", "field_bits", "field_shifts")
_MAX_INPUT_FIELDS = MAX_TRACKED * len(FIELD_BITS)
SHAPE = np.dtype(
    [(name, np.int64) for name in _SHAPE_FIELDS]
    + [(name, np.int64, (_MAX_INPUT_FIELDS,)) for name in _INPUT_FIELD_COLUMNS]
    + [(name, np.int64, (MAX_RESULT_WORDS,)) for name in ("low_outputs", "high_outputs")]
)
FEATURE = np.dtype([("scale", np.float64), ("bias", np.float64), ("low", np.float32)], align=True)
CONVOLUTION = np.dtype(
    [(name, np.int64) for name in ("kernel", "channels", "width", "opening", "first_weight", "first_bias")]
    + [("reads_bytes", np.bool_), ("writes_bytes", np.bool_), ("scale", np.float32), ("high", np.float32)],
    align=True,
)
"""A row's `width` is its `channels`, padded to a multiple of `GROUP`. The first `opening` are not summed."""
NEURON = np.dtype(
    [("target", "u8"), ("terms_end", "u8"), ("bias", "f4"), ("low", "f4"), ("high", "f4")], align=True
)
TERM = np.dtype([("source", np.uint32), ("weight", np.float32)], align=True)


class KernelPlan(NamedTuple):
    """The heads are a list of neurons that read and write rows of `BLOCK` values.

    The rows are the heads' inputs, every head's outputs, then hidden values, which the heads reuse in
    sequence. A neuron's `target` and a term's `source` are the offsets of such rows.
    """

    shape: NDArray[Any]  # one SHAPE record
    features: NDArray[Any]
    neurons: NDArray[Any]
    terms: NDArray[Any]  # the weights that are not zero, neuron after neuron
    variance_table: NDArray[np.int64]


class ConvolutionPlan(NamedTuple):
    """The first convolution is linear in the table, so each code's contribution is precomputed."""

    layers: NDArray[Any]
    contributions: NDArray[
        np.float32
    ]  # groups x table rows x taps x GROUP, with the bias and the shift applied
    weights: NDArray[np.int16]
    """Layer after layer: groups x taps x words of inputs x GROUP x one word, of two int16 or four bytes."""
    biases: NDArray[np.int32]


def get_code_format(code: DelayCode) -> tuple[int, int, int, int, int]:
    """Return the arguments of `kernel_common.compute_table_rows` that follow the words."""
    return code.shift, code.mantissa_bits, code.octaves, code.mark_bits, code.tick_bits


def make_plan(network: IntegerNetwork) -> KernelPlan:
    first_output_row = network.input_count
    neurons, terms, rows = _flatten_heads(network, first_output_row)
    code, layout = network.code, network.layout
    input_fields = np.zeros((_MAX_INPUT_FIELDS, len(_INPUT_FIELD_COLUMNS)), np.int64)
    for index, shift in enumerate(network.tracked_input_shifts):
        input_fields[index] = *code.input_fields[index], shift
    shape = (
        *get_code_format(code),
        *(code.compute_first_ticks()[-1], network.feature_count, get_signed_range(network.feature_bits)[1]),
        *(network.has_length_input, len(code.input_fields)),
        *(len(network.members), network.parameter_count, layout.member_output_count, first_output_row, rows),
        *(layout.offsets[field] for field in ("mean", "variance", "drift", "flags")),
        *input_fields.T,
        *np.pad(layout.direct_words, [(0, MAX_RESULT_WORDS - len(layout.direct_words)), (0, 0)]).T,
    )
    features = np.zeros(network.feature_count, FEATURE)
    features["scale"] = np.ldexp(1.0, -network.feature_shifts.astype(np.int32))
    features["bias"] = features["scale"] * network.feature_bias_or_zeros
    features["low"] = network.lowest_features
    records = np.array([shape], SHAPE), features, np.array(neurons, NEURON), np.array(terms, TERM)
    return KernelPlan(*records, network.variance_table.astype(np.int64))


def plan_table(network: IntegerNetwork) -> NDArray[np.int16]:
    """Return the table as groups x table rows x `GROUP`."""
    return _split_into_groups(network.table.astype(np.int16))


def plan_convolutions(network: IntegerNetwork) -> ConvolutionPlan:
    layers, weights, biases = [], np.empty(0, np.int16), np.empty(0, np.int32)
    in_bytes = [False, *(_can_use_int8(*pair) for pair in pairwise(network.convolutions)), False]
    for depth, (layer, kernel) in enumerate(zip(network.convolutions, network.kernels, strict=True)):
        channels, scale = len(layer.bias), 2.0**-layer.shift
        bias = _split_into_groups(layer.bias.astype(np.int32))
        opening_count = network.opening_features * (depth == len(network.convolutions) - 1)
        sizes = kernel, channels, bias.size, opening_count, len(weights), len(biases)
        layers.append((*sizes, *in_bytes[depth : depth + 2], scale, layer.output_range[1]))
        taps = layer.weights.T.reshape(kernel, -1, channels)
        if depth == 0:
            contributions = network.table @ taps * scale
            contributions[0] += layer.bias * scale
        else:
            dtype, per_word, per_step = (np.int8, 4, BYTES_PER_STEP) if in_bytes[depth] else (np.int16, 2, 2)
            padded = np.pad(taps.astype(dtype), [(0, 0), (0, -taps.shape[1] % per_step), (0, 0)])
            words = _split_into_groups(padded.reshape(-1, per_word, channels)).swapaxes(2, 3)
            weights = np.append(weights, words.ravel().view(np.int16))
            biases = np.append(biases, bias)
    table = _split_into_groups(contributions.astype(np.float32).swapaxes(0, 1))
    return ConvolutionPlan(np.array(layers, CONVOLUTION), table, weights, biases)


def _can_use_int8(previous: Layer, layer: Layer) -> bool:
    """Int8 products are faster, but the sum of four must fit 16 bits."""
    return previous.bits <= 8 and int(np.abs(layer.weights).max()) <= 32


def _split_into_groups(values: NDArray[Any]) -> NDArray[Any]:
    """Reshape ... x columns to groups x ... x `GROUP`, zero-padded and cache-aligned."""
    padded = np.pad(values, [*[(0, 0)] * (values.ndim - 1), (0, -values.shape[-1] % GROUP)])
    grouped = np.moveaxis(padded.reshape(*values.shape[:-1], -1, GROUP), -2, 0)
    # A row that straddles two cache lines would cost two reads.
    buffer = np.empty(grouped.nbytes + CACHE_LINE_BYTES, np.uint8)
    table = np.ndarray(grouped.shape, values.dtype, buffer, offset=-buffer.ctypes.data % CACHE_LINE_BYTES)
    table[:] = grouped
    return table


def _flatten_heads(network: IntegerNetwork, output_row: int) -> tuple[list[Any], list[Any], int]:
    """Return the neurons, their terms and the row count."""
    neurons: list[Any] = []
    terms: list[Any] = []
    rows = first_hidden_row = output_row + sum(len(head[-1].bias) for head in network.heads)
    for head, sources in zip(network.heads, network.head_indices, strict=True):
        free_row = first_hidden_row
        for depth, layer in enumerate(head, 1):
            if depth == len(head):
                target_row, output_row = output_row, output_row + len(layer.bias)
            else:
                target_row, free_row = free_row, free_row + len(layer.bias)
            # A power of two changes only a float's exponent, so the scaled sums are as exact as the integers.
            scale = 2.0**-layer.shift
            for row, (weights, bias) in enumerate(zip(layer.weights, layer.bias, strict=True), target_row):
                nonzero = np.flatnonzero(weights)
                offsets, factors = sources[nonzero] * BLOCK, weights[nonzero] * scale
                terms += zip(offsets.tolist(), factors.tolist(), strict=True)
                neurons.append((row * BLOCK, len(terms), bias * scale, *layer.output_range))
            sources = target_row + np.arange(len(layer.bias))
        rows = max(rows, free_row)
    return neurons, terms, rows
