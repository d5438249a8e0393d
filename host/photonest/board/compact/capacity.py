"""Checks a network against the compact core's capacity."""

from collections.abc import Iterator

import numpy as np

from photonest.board.compact import format as compact
from photonest.board.compact.program import Program
from photonest.model.network import IntegerNetwork
from photonest.support.errors import PhotonestError


def count_column_groups(network: IntegerNetwork) -> int:
    return -(-network.column_count // compact.GROUP_COLUMNS)


def iterate_demands(network: IntegerNetwork) -> Iterator[tuple[str, int, int]]:
    """Yield each limited quantity's name, its value for `network`, and its maximum.

    Stop at the first that exceeds its maximum: later values are defined only within the earlier limits.
    """
    yield "convolutions", len(network.convolutions), 0
    yield "posterior head outputs", network.knot_count, 0
    yield "parameters", network.parameter_count, compact.MAX_PARAMETERS
    yield "delays in a window", network.longest_window, compact.MAX_WINDOW
    yield "table rows", network.code.row_count, 2**compact.ROW_BITS
    yield "table columns", network.column_count, 2**compact.COLUMN_BITS
    entry_count = network.code.row_count * count_column_groups(network) * compact.GROUP_COLUMNS
    yield "table entries", entry_count, compact.GROUP_COLUMNS << compact.TABLE_ADDRESS_BITS
    yield "bits in a table entry", network.table_bits, compact.TABLE_BITS
    yield "bits in a weight", max(layer.weight_bits for layer in network.layers), compact.WEIGHT_BITS
    yield "bits in a feature", network.feature_bits, compact.VALUE_BITS
    yield "bits in an activation", max(layer.bits for layer in network.layers), compact.VALUE_BITS - 1
    yield "bits in a gain", int(network.length_gains.max()).bit_length(), compact.GAIN_BITS
    # A layer's accumulator is within 2**24 in every network, so only the features can exceed 32 bits.
    lengths = np.arange(network.shortest_window, network.longest_window + 1)
    max_products = np.abs(network.table).max(axis=0) * (lengths * network.length_gains).max()
    max_sums = max_products + np.abs(network.feature_bias_or_zeros) + (1 << network.feature_shifts >> 1)
    yield "bits in a feature's accumulator", int(max_sums.max()).bit_length() + 1, 32
    program = Program(network)
    max_activations = 2 ** compact.CONTROL_BITS["target"]
    yield "activations", program.row_count * compact.LANES, max_activations
    yield "program steps", len(program.steps), 2**compact.STEP_BITS


def get_capacity_excess(network: IntegerNetwork) -> str | None:
    """Return a description of the first limit that `network` exceeds, or None if the core can run it."""
    for name, value, maximum in iterate_demands(network):
        if value > maximum:
            return f"the compact core takes at most {maximum:,} {name}, but this model has {value:,}"
    return None


def check_capacity(network: IntegerNetwork) -> None:
    if excess := get_capacity_excess(network):
        raise PhotonestError(f"{excess}; use a smaller model, or the hls or rtl core")
