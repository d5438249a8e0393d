"""Finds windows on which a rounding is an exact tie, where only the rule "to even" decides the result."""

import numpy as np
from numpy.typing import NDArray

from photonest.model import reference
from photonest.model.delay_code import Ticks
from photonest.model.network import IntegerNetwork
from photonest.model.reference import compute_head_outputs, compute_layer_sums, stack_rows
from photonest.model.word_format import get_signed_range
from photonest.support.arrays import Int64Array


def find_sliding_ties(network: IntegerNetwork, ticks: Ticks, window: int) -> NDArray[np.bool_]:
    """For each window at stride 1, whether the features have a tie, then whether each layer has one.

    The heads' layers come first, then the convolutions.
    """
    rows, span = network.table[network.code.encode(ticks)], window
    convolution_ties = []
    for layer, kernel in zip(network.convolutions, network.kernels, strict=True):
        stacked_rows, span = stack_rows(rows, kernel), span - kernel + 1
        has_tie = _has_tie(compute_layer_sums(layer, stacked_rows), layer.shift, layer.output_range)
        convolution_ties.append(_compute_sliding_sums(has_tie[:, None], span) > 0)
        rows = compute_head_outputs((layer,), stacked_rows)
    sums = _compute_sliding_sums(rows, span)
    sums[:, : network.opening_features] = rows[: len(sums), : network.opening_features]
    return np.column_stack([find_ties(network, sums, window, ticks[window - 1 :]), *convolution_ties])


def find_ties(network: IntegerNetwork, sums: Int64Array, window: int, last_words: Ticks) -> NDArray[np.bool_]:
    products = sums * network.length_gains[window - network.shortest_window] + network.feature_bias_or_zeros
    limits = network.lowest_features, get_signed_range(network.feature_bits)[1]
    ties = [_has_tie(products, network.feature_shifts, limits)]
    inputs = reference.compute_head_inputs(network, sums, window)
    inputs = np.column_stack([inputs, *reference.compute_tracked_inputs(network, last_words)])
    for head, indices in zip(network.heads, network.head_indices, strict=True):
        values = inputs[:, indices]
        for layer in head:
            ties.append(_has_tie(compute_layer_sums(layer, values), layer.shift, layer.output_range))
            values = compute_head_outputs((layer,), values)
    return np.column_stack(ties)


def _compute_sliding_sums(rows: Int64Array | NDArray[np.bool_], span: int) -> Int64Array:
    prefix_sums = np.pad(rows.cumsum(axis=0), ((1, 0), (0, 0)))
    return prefix_sums[span:] - prefix_sums[:-span]


def _has_tie(
    values: Int64Array, shift: int | Int64Array, limits: tuple[int | Int64Array, int]
) -> NDArray[np.bool_]:
    """Return whether each row has a tie that does not saturate at `limits`."""
    quotient = values >> shift
    is_tie = (values - (quotient << shift)) << 1 == 1 << shift
    return np.logical_or.reduce(is_tie & (limits[0] <= quotient) & (quotient < limits[1]), axis=1)
