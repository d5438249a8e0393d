"""Chooses the hls4ml core's reuse factors for a board, from a count of adders, multipliers and memories.

docs/boards.md states the method. It is an estimate: only Vivado knows whether a design fits.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, product
from math import ceil

from photonest.board.interface import count_beat_words
from photonest.platforms.catalog import BOARDS, Platform, Resources
from photonest.platforms.sizes import LayerSize, ModelSize
from photonest.support.errors import PhotonestError

USABLE_FRACTION = 0.8
"""The utilization limit. Routing fails at high utilization, and the estimate is approximate."""
DMA_AND_BUSES = Resources(luts=7000, brams=8)
"""A fixed budget, not derived from the design."""
MAX_MULTIPLIERS = 4096
"""In one layer. Vitis HLS refuses to split a larger array into registers."""
MAX_LUT_OPERAND_BITS = 10
LAYER_OVERHEAD_CLOCKS = 4
LUT_OVERHEAD_FACTOR = 1.5
"""In a layer. Yosys needs up to about this many times the plain count; see benchmarks/fit.py."""

ReuseFactors = tuple[tuple[int, ...], ...]
"""For each head and layer, the number of weights that share one multiplier."""


@dataclass(frozen=True)
class ResourceFit:
    board: Platform
    reuse_factors: ReuseFactors
    parts: dict[str, Resources]
    convolution_reuse: tuple[int, ...] = ()

    @property
    def total(self) -> Resources:
        return sum(self.parts.values(), Resources())

    @property
    def utilization(self) -> float:
        """The used fraction of the most utilized resource."""
        return max(self.total.compute_fractions_of(self.board.resources).values())

    @property
    def clocks_per_result(self) -> int:
        if max(map(max, self.reuse_factors)) == 1:
            return 1
        return max(sum(head) + LAYER_OVERHEAD_CLOCKS * (len(head) + 2) for head in self.reuse_factors)

    @property
    def clocks_per_delay(self) -> int:
        if max(self.convolution_reuse, default=1) == 1:
            return 1
        return sum(self.convolution_reuse) + LAYER_OVERHEAD_CLOCKS * (len(self.convolution_reuse) + 1)

    def __str__(self) -> str:
        clocks, reuse = self.clocks_per_result, max(map(max, self.reuse_factors))
        throughput = "a result every clock" if clocks == 1 else f"about {clocks} clocks a result"
        if self.clocks_per_delay > 1:
            throughput += f"; the convolutions take about {self.clocks_per_delay} clocks a delay"
        usage = self.total.describe(self.board.resources)
        return f"{self.board.name}, by estimate: {usage}; reuse up to {reuse}, {throughput}"


def plan_fit(size: ModelSize, board: Platform) -> ResourceFit:
    """Return the fastest design for a model of `size` that fits `board`, or raise `PhotonestError`."""
    fit = _find_fastest_fit(size, board)
    if fit.utilization > USABLE_FRACTION:
        raise PhotonestError(_describe_overflow(size, fit))
    return fit


def estimate_fit(size: ModelSize, board: Platform, max_reuse: int, max_conv_reuse: int = 1) -> ResourceFit:
    """Estimate the resources on `board` with the largest valid reuse factors up to the given limits.

    Args:
        size: the model's dimensions.
        board: the target board.
        max_reuse: the limit for the heads' layers.
        max_conv_reuse: the limit for the convolutions.
    """
    factors = tuple(tuple(_choose_reuse_factor(layer, max_reuse) for layer in head) for head in size.heads)
    parts = {
        "DMA and buses": DMA_AND_BUSES,
        "table and window": _estimate_window_cost(size),
        "mixture": _estimate_mixture_cost(size),
    }
    if size.knot_count:
        parts["wide result stream"] = _estimate_stream_cost(size)
    names = [f"member {index}" for index in range(size.member_count)]
    names += [f"{name} head" for name in size.layout.direct_outputs]
    for name, head, reuses in zip(names, size.heads, factors, strict=True):
        for index, (layer, reuse) in enumerate(zip(head, reuses, strict=True)):
            parts[f"{name} layer {index}"] = estimate_layer_cost(layer, reuse)
    convolution_reuse = tuple(_choose_reuse_factor(layer, max_conv_reuse) for layer in size.convolutions)
    for index, (layer, reuse) in enumerate(zip(size.convolutions, convolution_reuse, strict=True)):
        parts[f"convolution {index}"] = estimate_layer_cost(layer, reuse)
    return ResourceFit(board, factors, parts, convolution_reuse)


def estimate_layer_cost(layer: LayerSize, reuse: int) -> Resources:
    """An adder takes one LUT a bit, a multiplier one for each pair of bits, and a selector one for three."""
    sum_bits = layer.input_bits + layer.weight_bits + layer.inputs.bit_length() // 2
    rounding = 2 * layer.outputs * sum_bits
    if reuse == 1:
        return Resources(luts=LUT_OVERHEAD_FACTOR * (layer.terms * (layer.input_bits + 2) + rounding))
    multipliers = layer.weights // reuse
    uses_dsps = max(layer.input_bits, layer.weight_bits) > MAX_LUT_OPERAND_BITS
    luts_per_multiplier = sum_bits + (0 if uses_dsps else (layer.input_bits + 1) * layer.weight_bits)
    selectors = (layer.inputs * layer.input_bits + layer.outputs * sum_bits) / 3
    weight_brams = _count_brams(reuse, multipliers * layer.weight_bits, ports=1)
    luts = LUT_OVERHEAD_FACTOR * (multipliers * luts_per_multiplier + selectors + rounding)
    return Resources(luts, multipliers * uses_dsps, weight_brams)


def _choose_reuse_factor(layer: LayerSize, max_reuse: int) -> int:
    """hls4ml takes a divisor of the inputs, or the inputs times a divisor of the outputs."""
    candidates = _list_divisors(layer.inputs) + [layer.inputs * n for n in _list_divisors(layer.outputs)]
    candidates = [reuse for reuse in candidates if layer.weights // reuse <= MAX_MULTIPLIERS]
    return max((reuse for reuse in candidates if reuse <= max_reuse), default=candidates[0])


def _list_divisors(number: int) -> list[int]:
    return [divisor for divisor in range(1, number + 1) if number % divisor == 0]


def _estimate_window_cost(size: ModelSize) -> Resources:
    features = size.convolutions[-1].outputs if size.convolutions else size.columns
    sum_bits = (size.summed_bits or size.table_bits) + size.longest_window.bit_length()
    length_count = size.longest_window - size.shortest_window + 1
    brams = _count_brams(size.table_rows, size.columns * size.table_bits)
    # The ring buffers of codes and of convolved rows.
    brams += _count_brams(size.longest_window, size.table_rows.bit_length())
    brams += _count_brams(size.longest_window, features * size.summed_bits)
    # For each feature: add, subtract, clear, queue and round. Then the delay code and the counters.
    base_cost = Resources(luts=5 * features * sum_bits + 1000, brams=brams)
    gain_cost = Resources(dsps=features, brams=_count_brams(length_count, 36))
    return base_cost + gain_cost if length_count > 1 else base_cost


def _estimate_mixture_cost(size: ModelSize) -> Resources:
    """For each member and parameter: a square, a variance table in LUTs, and two sums."""
    members, parameters = size.member_count, size.heads[0][-1].outputs // 2
    return Resources(luts=150 * members * parameters, dsps=(members + 1) * parameters)


def _estimate_stream_cost(size: ModelSize) -> Resources:
    """For each bit of a beat: its checksum adder, and a selector in the core, the DMA and the interconnect.

    The DMA and the interconnect each buffer bursts at the beat's width.
    """
    beat_bits = 32 * count_beat_words(size.layout.word_count)
    return Resources(luts=4 * beat_bits, brams=2 * _count_brams(1, beat_bits, ports=1))


def _count_brams(rows: int, row_bits: int, ports: int = 2) -> float:
    """Half a block is 1,024 rows of 18 bits or, with one port to read, 512 of 36."""
    return ceil(rows / (512 * ports)) * ceil(row_bits / (36 // ports)) / 2


def _find_fastest_fit(size: ModelSize, board: Platform) -> ResourceFit:
    """The fastest design that fits, for disjoint and then sliding windows, or else the smallest."""

    def list_powers_of_two(layers: Iterable[LayerSize]) -> list[int]:
        max_weights = max((layer.weights for layer in layers), default=0)
        return [2**power for power in range(max_weights.bit_length() + 1)]

    choices = product(list_powers_of_two(size.convolutions), list_powers_of_two(chain(*size.heads)))
    fits = [estimate_fit(size, board, heads, convolutions) for convolutions, heads in choices]

    def get_cost(fit: ResourceFit) -> tuple[float, int]:
        window_clocks = max(size.longest_window * fit.clocks_per_delay, fit.clocks_per_result)
        return max(fit.utilization, USABLE_FRACTION), window_clocks

    return min(fits, key=get_cost)


def _describe_overflow(size: ModelSize, fit: ResourceFit) -> str:
    capacity = fit.board.resources
    fractions = fit.total.compute_fractions_of(capacity)
    bottleneck = max(fractions, key=fractions.__getitem__)
    parts = {name: part.compute_fractions_of(capacity)[bottleneck] for name, part in fit.parts.items()}
    threshold = fractions[bottleneck] / 2
    if parts["table and window"] > threshold:
        advice = "The table dominates: lower network.rows, network.columns or bits.table"
    elif sum(usage for name, usage in parts.items() if name.startswith("convolution")) > threshold:
        advice = "The convolutions dominate: give them fewer channels or shorter kernels"
    else:
        advice = "The heads dominate: lower network.members, network.hidden or bits.weights"
    names = [board.name for board in BOARDS if _find_fastest_fit(size, board).utilization <= USABLE_FRACTION]
    alternative = f"build for {' or '.join(names)}" if names else "omit --board and run it on a PC"
    return (
        f"this model does not fit a {fit.board.name}: at any reuse factor it needs an estimated "
        f"{fractions[bottleneck]:.0%} of the {bottleneck} or more, and the limit is {USABLE_FRACTION:.0%}. "
        f"{advice}, or {alternative}"
    )
