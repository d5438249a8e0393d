"""The arithmetic of the integer model, in plain NumPy. Every other back end must equal this, bit for bit."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from photonest.model import word_format
from photonest.model.delay_code import Ticks, validate_ticks
from photonest.model.network import Head, IntegerNetwork, Layer
from photonest.model.word_format import LOG_VARIANCE_CODE_SHIFT, OUTPUT_ONE, get_signed_range
from photonest.support.arrays import Int64Array

_LOOKUPS_PER_PASS = 2**21


def shift_rounding(values: Int64Array, shift: int | Int64Array) -> Int64Array:
    """Return `values / 2**shift` rounded to the nearest integer, with ties to even."""
    quotient = values >> shift
    twice_remainder = (values - (quotient << shift)) << 1
    return quotient + (twice_remainder + (quotient & 1) > (1 << shift))


def stack_rows(rows: Int64Array, kernel: int) -> Int64Array:
    """Concatenate each `kernel` consecutive rows of ... x positions x channels, oldest first."""
    positions = rows.shape[-2] - kernel + 1
    return np.concatenate([rows[..., tap : tap + positions, :] for tap in range(kernel)], axis=-1)


def gather_window_rows(network: IntegerNetwork, codes: Int64Array) -> Int64Array:
    """Return the summands for `codes` (windows x delays), as windows x positions x features."""
    rows = network.table[codes]
    for layer, kernel in zip(network.convolutions, network.kernels, strict=True):
        rows = compute_head_outputs((layer,), stack_rows(rows, kernel))
    rows[:, 1:, : network.opening_features] = 0
    return rows


def compute_head_inputs(network: IntegerNetwork, sums: Int64Array, window: int | Int64Array) -> Int64Array:
    """Return the features and the length input of each window, from `sums` over `window` delays."""
    length_index = window - network.shortest_window
    scaled = sums * network.length_gains[length_index, None] + network.feature_bias_or_zeros
    max_feature = get_signed_range(network.feature_bits)[1]
    features = np.clip(shift_rounding(scaled, network.feature_shifts), network.lowest_features, max_feature)
    if network.has_length_input:
        return np.column_stack([features, np.full(len(features), network.length_inputs[length_index])])
    return features


def compute_tracked_inputs(network: IntegerNetwork, last_words: Ticks) -> list[Int64Array]:
    """Return the heads' last inputs, from the last delay word of each window."""
    code = network.code
    fields = zip(code.unpack(last_words)[2], code.input_fields, network.tracked_input_shifts, strict=True)
    return [(values - 2 ** (bits - 1)) << shift for values, (_, bits), shift in fields]


def compute_layer_sums(layer: Layer, values: Int64Array) -> Int64Array:
    # NumPy multiplies floats far faster than integers, and float64 holds these sums exactly.
    products = values.reshape(-1, values.shape[-1]).astype(np.float64) @ layer.weights.T.astype(np.float64)
    return products.astype(np.int64).reshape(*values.shape[:-1], len(layer.bias)) + layer.bias


def compute_head_outputs(head: Head, values: Int64Array) -> Int64Array:
    for layer in head:
        values = np.clip(shift_rounding(compute_layer_sums(layer, values), layer.shift), *layer.output_range)
    return values


def compute_mixture_moments(network: IntegerNetwork, outputs: Int64Array) -> tuple[Int64Array, Int64Array]:
    """M times the mean and M**2 times the variance of a uniform mixture of M members: exact, with no
    division.

    `outputs` is members x windows x outputs.
    """
    means, log_variances = np.split(outputs, 2, axis=2)
    variances = network.variance_table[(log_variances + OUTPUT_ONE) >> LOG_VARIANCE_CODE_SHIFT]
    total = means.sum(axis=0)
    return total, len(outputs) * (variances + means**2).sum(axis=0) - total**2


def evaluate_windows(network: IntegerNetwork, windows: Ticks) -> Int64Array:
    """Return the result words (windows x `word_count`) of `windows` (windows x delay words)."""
    codes = network.code.encode(windows)
    inputs = compute_head_inputs(network, gather_window_rows(network, codes).sum(axis=1), windows.shape[1])
    inputs = np.column_stack([inputs, *compute_tracked_inputs(network, windows[:, -1])])
    heads = zip(network.heads, network.head_indices, strict=True)
    outputs = [compute_head_outputs(head, inputs[:, indices]) for head, indices in heads]
    means, variances = compute_mixture_moments(network, np.stack(outputs[: len(network.members)]))
    direct = network.layout.pack_outputs(np.hstack(outputs[len(network.members) :]))
    is_out_of_range = np.arange(network.code.row_count) % network.code.size == network.code.size - 1
    flags = word_format.FLAG_OUT_OF_RANGE * is_out_of_range[codes].any(axis=1)
    fields = network.layout.order_fields(mean=means, variance=variances, direct=direct, flags=flags)
    return np.column_stack(fields)


def count_values_per_delay(network: IntegerNetwork) -> int:
    """Return the maximum row width before the sum, which determines the memory per window."""
    return max([*network.channel_counts, *(layer.weights.shape[1] for layer in network.convolutions)])


class Reference:
    """The reference arithmetic of `network` as a `Backend`."""

    def __init__(self, network: IntegerNetwork) -> None:
        self.network = network

    def run(self, ticks: Ticks, window: int, stride: int) -> Int64Array:
        self.network.check_windows(window, stride)
        ticks = validate_ticks(ticks)
        if len(ticks) < window:
            return np.empty((0, self.network.word_count), dtype=np.int64)
        windows = sliding_window_view(ticks, window)[::stride]
        batch_size = max(1, _LOOKUPS_PER_PASS // (window * count_values_per_delay(self.network)))
        batches = (windows[start : start + batch_size] for start in range(0, len(windows), batch_size))
        return np.concatenate([evaluate_windows(self.network, batch) for batch in batches])
