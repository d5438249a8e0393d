"""Compiles a network's features and heads into the compact core's program."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from photonest.board.compact.format import DEPENDENCY_STEPS, EXTRA_INPUT_SHIFT, LANES, Destination, Source
from photonest.model.network import IntegerNetwork, Layer
from photonest.support.arrays import Int64Array


@dataclass(frozen=True, eq=False)
class Step:
    """One clock of the heads; see `CONTROL_BITS`. The default has no effect."""

    source: Source = Source.FIRST_ROW
    index: int = 0
    destination: Destination = Destination.NONE
    target: int = 0
    shift: int = 0
    magnitude_bits: int = 0
    is_signed: bool = False
    """The output is clipped to `-2**magnitude_bits` if signed or else 0, and to `2**magnitude_bits - 1`."""
    bias: int = 0
    """Includes the rounding offset, `2**shift // 2`."""
    weights: Int64Array = field(default_factory=lambda: np.zeros(LANES, np.int64))


class Program:
    """The steps for one window of `network`, which must have no convolutions.

    Attributes:
        steps: first one for each of the network's inputs, and last that of the drift score.
        row_count: the rows of activation memory that the steps use.
    """

    def __init__(self, network: IntegerNetwork) -> None:
        self.steps: list[Step] = []
        self.row_count = 0
        self._first_readable_step: dict[int, int] = {}
        input_addresses = self._allocate_activations(network.input_count)
        self._append_inputs(network)
        addresses = [input_addresses[indices] for indices in network.head_indices]
        # Interleaving the heads by depth fills the wait for each layer's outputs.
        for depth in range(max(map(len, network.heads)) - 1):
            for head_index, head in enumerate(network.heads):
                if depth < len(head) - 1:
                    addresses[head_index] = self._append_hidden_layer(head[depth], addresses[head_index])
        self._append_outputs(network, addresses)

    def _allocate_activations(self, count: int) -> Int64Array:
        start = self.row_count * LANES
        self.row_count += -(-count // LANES)
        return np.arange(start, start + count, dtype=np.int64)

    def _append_step(self, step: Step) -> None:
        if step.destination == Destination.ACTIVATION:
            self._first_readable_step[step.target // LANES] = len(self.steps) + DEPENDENCY_STEPS
        self.steps.append(step)

    def _append_inputs(self, network: IntegerNetwork) -> None:
        features = zip(network.feature_shifts.tolist(), network.feature_bias_or_zeros.tolist(), strict=True)
        inputs = [(Source.SUM, column, shift, bias) for column, (shift, bias) in enumerate(features)]
        if network.has_length_input:
            inputs.append((Source.EXTRA_INPUT, 0, EXTRA_INPUT_SHIFT, 0))
        fields = zip(network.code.input_fields, network.tracked_input_shifts, strict=True)
        for index, ((_, bits), left_shift) in enumerate(fields, start=1):
            bias = -(1 << (bits - 1 + EXTRA_INPUT_SHIFT))
            inputs.append((Source.EXTRA_INPUT, index, EXTRA_INPUT_SHIFT - left_shift, bias))
        for target, (source, index, shift, bias) in enumerate(inputs):
            rounding = (shift, network.feature_bits - 1, target >= network.rectified_features)
            offset_bias = bias + (1 << shift >> 1)
            self._append_step(Step(source, index, Destination.ACTIVATION, target, *rounding, offset_bias))

    def _append_hidden_layer(self, layer: Layer, input_addresses: Int64Array) -> Int64Array:
        output_addresses = self._allocate_activations(len(layer.bias))
        for neuron, target in enumerate(output_addresses.tolist()):
            self._append_neuron(layer, neuron, input_addresses, Destination.ACTIVATION, target)
        return output_addresses

    def _append_outputs(self, network: IntegerNetwork, addresses: Sequence[Int64Array]) -> None:
        for parameter in range(network.parameter_count):
            for member, head in enumerate(network.members):
                neuron, target = network.parameter_count + parameter, 2 * parameter + (member == 0)
                self._append_neuron(head[-1], neuron, addresses[member], Destination.LOG_VARIANCE, 0)
                self._append_neuron(head[-1], parameter, addresses[member], Destination.MEAN, target)
        self._append_neuron(network.drift_head[-1], 0, addresses[-1], Destination.DRIFT, 0)

    def _append_neuron(
        self, layer: Layer, neuron: int, input_addresses: Int64Array, destination: Destination, target: int
    ) -> None:
        weights = np.zeros((self.row_count, LANES), np.int64)
        weights.flat[input_addresses] = layer.weights[neuron]
        rows = np.flatnonzero(weights.any(axis=1)).tolist() or [0]
        start = max(self._first_readable_step[row] - position for position, row in enumerate(rows))
        self.steps += [Step()] * (start - len(self.steps))
        rounding = (layer.shift, layer.bits - layer.signed, layer.signed)
        for row in rows:
            is_first, is_last = row == rows[0], row == rows[-1]
            source = Source.FIRST_ROW if is_first else Source.NEXT_ROW
            bias = int(layer.bias[neuron]) + (1 << layer.shift >> 1) if is_first else 0
            step_destination = destination if is_last else Destination.NONE
            self._append_step(Step(source, row, step_destination, target, *rounding, bias, weights[row]))
