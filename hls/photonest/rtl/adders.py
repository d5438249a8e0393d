"""Layers as a pipeline of two-input adders. alkaid finds the sums that a layer's neurons can share."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np
from alkaid.cmvm import cmvm_solve

from photonest.model.network import Head, IntegerNetwork, Layer
from photonest.model.word_format import get_signed_range
from photonest.support.arrays import Int64Array

ADDERS_PER_CLOCK = 3
"""Adders in series between two registers. Three, and a rounding, leave about half of 10 ns for routing."""
BLOCK_INPUTS, BLOCK_OUTPUTS = 32, 128
"""The search for shared sums is superlinear, so a larger matrix is solved in blocks."""
EXTRA_DEPTH = 1
"""The adder depth above the minimum that the search may use to share sums."""


@dataclass(eq=False)
class Signal:
    """An integer between `low` and `high`, which is ready after `depth` adders in series."""

    name: str
    low: int
    high: int
    depth: int = 0
    weights: dict["Signal", int] = field(default_factory=dict)
    """For a sum, the coefficient of each layer input, which determines its exact range."""
    last_read: int = 0
    """The last clock that reads it, up to which registers carry it. 0 if nothing does."""

    @property
    def clock(self) -> int:
        return -(-self.depth // ADDERS_PER_CLOCK)

    @property
    def signed(self) -> bool:
        return self.low < 0

    @property
    def width(self) -> int:
        return max(1, max(self.high, ~self.low, 0).bit_length() + self.signed)


@dataclass(frozen=True)
class Term:
    """`signal * 2**shift`, or minus that."""

    signal: Signal
    shift: int = 0
    negative: bool = False

    def scale(self, shift: int, negative: bool = False) -> "Term":
        return Term(self.signal, self.shift + shift, self.negative != negative)


@dataclass(frozen=True, order=True)
class Rounding:
    """Drops `shift` bits of a signed sum that includes the rounding offset, and clips to `bits` bits."""

    sum_bits: int
    shift: int
    bits: int
    signed: bool
    has_ties: bool

    @classmethod
    def from_sum_bits(cls, sum_bits: int, shift: int, bits: int, signed: bool, has_ties: bool) -> "Rounding":
        return cls(max(sum_bits, shift + bits + 2), shift, bits, signed, has_ties)


@dataclass(frozen=True)
class AdderStep:
    """`result` is the sum of two terms, of which the first is positive, or one term rounded."""

    result: Signal
    terms: tuple[Term, ...]
    rounding: Rounding | None = None


class AdderPipeline:
    """Stacks of layers on one row of inputs, with a new row every clock.

    `stacks` gives each stack's name, its layers and the indices of the inputs that it reads.
    """

    def __init__(
        self, input_ranges: list[tuple[int, int]], stacks: list[tuple[str, Head, tuple[int, ...]]]
    ) -> None:
        self.steps: list[AdderStep] = []
        self._signal_ids = count()
        self.inputs = [Signal(f"input{index}", *bounds) for index, bounds in enumerate(input_ranges)]
        # First layers that read the same inputs share their sums too.
        first_sums = {}
        for key in dict.fromkeys(indices for _, _, indices in stacks):
            weights = np.vstack([layers[0].weights for _, layers, indices in stacks if indices == key])
            first_sums[key] = iter(self._add_products([self.inputs[index] for index in key], weights))
        self.outputs: list[Signal] = []
        for name, (first_layer, *later_layers), input_indices in stacks:
            products = [next(first_sums[input_indices]) for _ in first_layer.bias]
            values = self._add_neurons(f"{name}_layer0", first_layer, products)
            for index, layer in enumerate(later_layers, start=1):
                products = self._add_products(values, layer.weights)
                values = self._add_neurons(f"{name}_layer{index}", layer, products)
            self.outputs += values
        self.clocks = max(output.clock for output in self.outputs)
        self._remove_unused_signals()

    def get_steps_in(self, clock: int) -> list[AdderStep]:
        return [step for step in self.steps if step.result.clock == clock]

    def get_registers_after(self, clock: int) -> list[Signal]:
        signals = [*self.inputs, *(step.result for step in self.steps)]
        return [signal for signal in signals if signal.clock <= clock < signal.last_read]

    @property
    def roundings(self) -> list[Rounding]:
        return sorted({step.rounding for step in self.steps if step.rounding})

    def _add_products(self, inputs: list[Signal], weights: Int64Array) -> list[Term | None]:
        """`weights @ inputs`, with None for a row of zeros."""
        products: list[Term | None] = []
        for row in range(0, len(weights), BLOCK_OUTPUTS):
            rows = weights[row : row + BLOCK_OUTPUTS]
            slices = (slice(start, start + BLOCK_INPUTS) for start in range(0, len(inputs), BLOCK_INPUTS))
            blocks = [self._add_block(inputs[columns], rows[:, columns]) for columns in slices]
            products += [self._add_total(parts) for parts in zip(*blocks, strict=True)]
        return products

    def _add_block(self, inputs: list[Signal], weights: Int64Array) -> list[Term | None]:
        matrix = np.ascontiguousarray(weights.T, dtype=np.float32)
        ranges = [(signal.low, signal.high, 1) for signal in inputs]
        programs = cmvm_solve(matrix, qintervals=ranges, hard_dc=EXTRA_DEPTH, search_all_decompose_dc=False)
        values: list[Term | None] = [Term(signal) for signal in inputs]
        for program in programs:
            slots: list[Term | None] = []
            for op in program.ops:
                if op.opcode == -1:
                    slots.append(_scale_term(values[op.data[0]], program.inp_shifts[op.data[0]], False))
                else:
                    left, right = (slots[address] for address in op.addr)
                    is_subtraction = {0: False, 1: True}[op.opcode]
                    slots.append(self._add_total([left, _scale_term(right, op.data[0], is_subtraction)]))
            outputs = zip(program.out_idxs, program.out_shifts, program.out_negs, strict=True)
            values = [_scale_term(slots[i], shift, sign) if i >= 0 else None for i, shift, sign in outputs]
        return values

    def _add_total(self, parts: Sequence[Term | None]) -> Term | None:
        terms = [term for term in parts if term]
        while len(terms) > 1:
            terms.sort(key=lambda term: term.signal.depth)
            terms[:2] = [self._add(*terms[:2])]
        return terms[0] if terms else None

    def _add(self, *pair: Term) -> Term:
        """Add two terms, factoring out their common power of two and sign, which need no logic."""
        shift, negative = min(term.shift for term in pair), all(term.negative for term in pair)
        terms = sorted((term.scale(-shift, negative) for term in pair), key=lambda term: term.negative)
        weights: dict[Signal, int] = {}
        for term in terms:
            factor = (-1 if term.negative else 1) << term.shift
            for source, weight in (term.signal.weights or {term.signal: 1}).items():
                weights[source] = weights.get(source, 0) + factor * weight
        bounds = [(weight * source.low, weight * source.high) for source, weight in weights.items()]
        depth = 1 + max(term.signal.depth for term in terms)
        low, high = sum(map(min, bounds)), sum(map(max, bounds))
        result = Signal(f"sum{next(self._signal_ids)}", low, high, depth, weights)
        self.steps.append(AdderStep(result, tuple(terms)))
        return Term(result, shift, negative)

    def _add_neurons(self, name: str, layer: Layer, products: list[Term | None]) -> list[Signal]:
        neurons = []
        for index, (product, bias) in enumerate(zip(products, layer.bias.tolist(), strict=True)):
            total = self._add(product or _make_constant(0), _make_constant(bias + (1 << layer.shift >> 1)))
            # alkaid may have doubled the sum, and then `total.shift` is negative.
            sum_bits, shift = total.signal.width + 1, layer.shift - total.shift
            rounding = Rounding.from_sum_bits(sum_bits, shift, layer.bits, layer.signed, layer.shift > 0)
            # A rounding ends its clock.
            neuron = Signal(f"{name}_{index}", *layer.output_range, total.signal.clock * ADDERS_PER_CLOCK)
            self.steps.append(AdderStep(neuron, (replace(total, shift=0),), rounding))
            neurons.append(neuron)
        return neurons

    def _remove_unused_signals(self) -> None:
        for output in self.outputs:
            output.last_read = self.clocks + 1
        for step in reversed(self.steps):
            if step.result.last_read:
                for term in step.terms:
                    term.signal.last_read = max(term.signal.last_read, step.result.clock)
        self.steps = [step for step in self.steps if step.result.last_read]


def build_head_pipeline(network: IntegerNetwork) -> AdderPipeline:
    min_value, max_value = get_signed_range(network.feature_bits)
    lower_bounds = network.lowest_features.tolist() + [min_value] * (
        network.input_count - network.feature_count
    )
    input_indices = [tuple(indices.tolist()) for indices in network.head_indices]
    stacks = list(zip(network.head_names, network.heads, input_indices, strict=True))
    return AdderPipeline([(low, max_value) for low in lower_bounds], stacks)


def build_convolution_pipelines(network: IntegerNetwork) -> list[AdderPipeline]:
    pipelines = []
    for layer, bounds in zip(network.convolutions, network.row_ranges, strict=False):
        inputs = layer.weights.shape[1]
        pipelines.append(AdderPipeline([bounds] * inputs, [("channel", (layer,), tuple(range(inputs)))]))
    return pipelines


def _scale_term(term: Term | None, shift: int, negative: bool) -> Term | None:
    return term.scale(shift, negative) if term else None


def _make_constant(value: int) -> Term:
    """An unnamed signal is emitted as a literal."""
    return Term(Signal("", value, value))
