"""The model dimensions for the resource estimate, from a trained network or from an experiment."""

from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from photonest.model.limits import MAX_TABLE_BITS
from photonest.model.network import IntegerNetwork, Layer
from photonest.model.tracked_input import FIELD_BITS
from photonest.model.word_format import ResultLayout
from photonest.support.arrays import Int64Array

if TYPE_CHECKING:
    from photonest.experiment.experiment import Experiment


@dataclass(frozen=True)
class LayerSize:
    inputs: int
    outputs: int
    input_bits: int
    weight_bits: int
    terms: int
    """Shifted inputs to add or subtract when every weight is wired in as a constant."""

    @property
    def weights(self) -> int:
        return self.inputs * self.outputs


@dataclass(frozen=True)
class ModelSize:
    table_rows: int
    columns: int
    table_bits: int
    shortest_window: int
    longest_window: int
    heads: tuple[tuple[LayerSize, ...], ...]
    """The members, then the direct heads."""
    convolutions: tuple[LayerSize, ...] = ()
    summed_bits: int = 0
    """Of the last convolution's outputs."""
    knot_count: int = 0
    """The outputs of the posterior head, which is then the last of `heads`."""

    @property
    def layout(self) -> ResultLayout:
        return ResultLayout(self.heads[0][-1].outputs // 2, self.knot_count)

    @property
    def member_count(self) -> int:
        return len(self.heads) - len(self.layout.direct_outputs)


def compute_network_size(network: IntegerNetwork) -> ModelSize:
    def compute_layer_sizes(layers: tuple[Layer, ...], bits: int) -> tuple[LayerSize, ...]:
        sizes = []
        for layer in layers:
            outputs, inputs = layer.weights.shape
            sizes.append(LayerSize(inputs, outputs, bits, layer.weight_bits, count_terms(layer.weights)))
            bits = layer.bits
        return tuple(sizes)

    windows = network.shortest_window, network.longest_window
    table = network.code.row_count, network.column_count, network.table_bits
    heads = tuple(compute_layer_sizes(head, network.feature_bits) for head in network.heads)
    convolutions = compute_layer_sizes(network.convolutions, network.table_bits)
    summed_bits = network.convolutions[-1].bits if network.convolutions else 0
    return ModelSize(*table, *windows, heads, convolutions, summed_bits, network.knot_count)


def estimate_min_size(experiment: "Experiment") -> ModelSize:
    """Return a lower bound before training: one table row, and one term per unpruned weight."""
    network, drift, bits = experiment.file.network, experiment.file.drift, experiment.file.bits
    windows = experiment.shortest_window, experiment.longest_window
    columns = network.columns + drift.columns
    features, summed_bits, convolutions = columns, 0, []
    if network.kind == "convolution":
        channels = network.opening_channels + network.channels
        features, summed_bits = channels + drift.columns, min(experiment.activation_bits, MAX_TABLE_BITS - 1)
        term_count = network.kernel * (network.columns * channels + drift.columns**2)
        convolutions = [LayerSize(network.kernel * columns, features, bits.table, bits.weights, term_count)]
    tracked_inputs = len(FIELD_BITS) * len(experiment.apparatus.tracked)
    inputs = features + (windows[0] < windows[1]) + tracked_inputs

    def estimate_head_sizes(widths: list[int], unused_inputs: int) -> tuple[LayerSize, ...]:
        layers = []
        for fan_in, fan_out in pairwise(widths):
            term_count = int((fan_in - unused_inputs) * fan_out * (1 - network.prune))
            layers.append(LayerSize(fan_in, fan_out, experiment.activation_bits, bits.weights, term_count))
            unused_inputs = 0
        return tuple(layers)

    output_count = ResultLayout(len(experiment.apparatus.estimated)).member_output_count
    shapes = [[*hidden, output_count] for hidden in experiment.member_layers]
    if network.kind == "histogram":
        # Each member's first layer is its own columns of the table.
        members = [estimate_head_sizes(widths, 0) for widths in shapes]
        columns, inputs = sum(widths[0] for widths in shapes) + drift.columns, drift.columns
    else:
        members = [estimate_head_sizes([inputs, *widths], drift.columns) for widths in shapes]
    heads = (*members, estimate_head_sizes([inputs, *drift.hidden, 1], 0))
    if network.knots:
        heads += (estimate_head_sizes([inputs, *network.posterior_hidden, network.knots], drift.columns),)
    return ModelSize(1, columns, bits.table, *windows, heads, tuple(convolutions), summed_bits, network.knots)


def count_terms(weights: Int64Array) -> int:
    """Return the minimum number of signed powers of two that sum to the weights: 7 = 8 - 1 has two."""
    magnitudes = np.abs(weights).astype(np.uint32).ravel()
    return int(np.unpackbits((magnitudes ^ (3 * magnitudes)).view(np.uint8)).sum())
