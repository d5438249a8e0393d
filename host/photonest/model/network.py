"""The integer parameters of a trained network, from which every back end is built."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from photonest.model import limits, word_format
from photonest.model.delay_code import TICK_BITS, DelayCode
from photonest.model.validation import check_field, check_range, check_shape, check_signed_bits
from photonest.model.word_format import OUTPUT_BITS, OUTPUT_ONE, ResultLayout, get_signed_range
from photonest.support.arrays import Int64Array
from photonest.support.errors import PhotonestError


@dataclass(frozen=True, eq=False)
class Layer:
    """`clip(round((weights @ x + bias) / 2**shift))`, with ties to even.

    A hidden layer clips to `bits` unsigned bits, which is its ReLU. A head's last layer is signed.
    """

    weights: Int64Array  # outputs x inputs
    bias: Int64Array
    weight_bits: int
    shift: int
    bits: int
    signed: bool

    @property
    def output_range(self) -> tuple[int, int]:
        return get_signed_range(self.bits) if self.signed else (0, 2**self.bits - 1)

    def compute_sum_bound(self, input_range: tuple[int, int]) -> int:
        """Return an upper bound on the magnitude of any partial sum, for inputs in `input_range`."""
        products = self.weights[:, :, None] * np.array(input_range)
        upper_bounds = np.maximum(products.max(axis=2), 0).sum(axis=1) + np.maximum(self.bias, 0)
        lower_bounds = np.minimum(products.min(axis=2), 0).sum(axis=1) + np.minimum(self.bias, 0)
        return int(max(upper_bounds.max(), -lower_bounds.min()))


Head = tuple[Layer, ...]
_DIRECT_HEAD_FIELDS = ("drift_head", "posterior")


@dataclass(frozen=True, eq=False)
class IntegerNetwork:
    """Table, convolutions, sum and heads. `photonest.model.reference` defines what these numbers mean.

    A window's sum has one entry for each column of the table, or for each channel of the last convolution.
    Each entry becomes a feature: `clip(round((sum * gain + bias) / 2**shift))`, with ties to even.

    Each member's outputs are a mean for every parameter, then a log-variance code for every parameter.
    The drift head has one output. Heads may differ in shape.
    """

    code: DelayCode
    table: Int64Array  # `code.row_count` x columns
    table_bits: int
    shortest_window: int
    length_gains: Int64Array  # one for each window length, from the shortest up
    length_inputs: Int64Array  # likewise; one more input to the heads, if there are several lengths
    feature_shifts: Int64Array  # one for each feature
    feature_bits: int
    members: tuple[Head, ...]
    drift_head: Head
    variance_table: Int64Array  # in squared mean words
    convolutions: tuple[Layer, ...] = ()
    """Unsigned layers of at most 9 bits between the table and the sum.

    Each reads `kernel` consecutive rows of the stage before, joined oldest first, so its weights are
    outputs x (kernel * channels). Nothing is padded: a window has `history` fewer positions than delays.
    """
    feature_bias: Int64Array | None = None
    """One for each feature, added after the gain, so that it means the same at every window length."""
    rectified_features: int = 0
    """The number of leading features that are clipped at zero. That ReLU leaves `feature_bits - 1` bits."""
    feature_ranges: tuple[tuple[int, int], ...] = ()
    """For each of `heads`, the start and stop of the features that it reads. Empty: each reads them all.

    After its features, every head reads the length input, if any, and then the tracked inputs.
    """
    opening_features: int = 0
    """The number of leading features that take the window's first convolved row instead of the sum.

    They encode the start of a record, which the position-invariant sum discards.
    """
    posterior: Head = ()
    """An optional head for a model of one parameter. Its outputs are the unnormalized log posterior density
    times `KNOT_WORDS_PER_NAT`, at evenly spaced knots from the low to the high end of the range."""

    def __post_init__(self) -> None:
        check_network(self)

    @property
    def longest_window(self) -> int:
        return self.shortest_window + len(self.length_gains) - 1

    @property
    def has_length_input(self) -> bool:
        return len(self.length_gains) > 1

    @property
    def column_count(self) -> int:
        return self.table.shape[1]

    @property
    def channel_counts(self) -> list[int]:
        """The width of the table's rows, then of each convolution's."""
        return [self.column_count, *(len(layer.bias) for layer in self.convolutions)]

    @property
    def kernels(self) -> list[int]:
        stages = zip(self.convolutions, self.channel_counts, strict=False)
        return [layer.weights.shape[1] // channels for layer, channels in stages]

    @property
    def history(self) -> int:
        """The number of preceding delays that each summed row depends on."""
        return sum(self.kernels) - len(self.kernels)

    @property
    def row_ranges(self) -> list[tuple[int, int]]:
        """The lowest and highest value in the table's rows, then in each convolution's."""
        return [get_signed_range(self.table_bits), *(layer.output_range for layer in self.convolutions)]

    @property
    def feature_count(self) -> int:
        return self.channel_counts[-1]

    @cached_property
    def feature_bias_or_zeros(self) -> Int64Array:
        return np.zeros(self.feature_count, np.int64) if self.feature_bias is None else self.feature_bias

    @cached_property
    def lowest_features(self) -> Int64Array:
        is_rectified = np.arange(self.feature_count) < self.rectified_features
        return np.where(is_rectified, 0, get_signed_range(self.feature_bits)[0])

    @property
    def input_count(self) -> int:
        return self.feature_count + self.has_length_input + len(self.code.input_fields)

    @property
    def tracked_input_shifts(self) -> list[int]:
        """For each of `code.input_fields`: the heads read `(field - 2**(bits - 1)) << shift`."""
        return [self.feature_bits - bits - 1 for _, bits in self.code.input_fields]

    @property
    def head_ranges(self) -> tuple[tuple[int, int], ...]:
        """`feature_ranges`, filled in where it is empty."""
        return self.feature_ranges or ((0, self.feature_count),) * len(self.heads)

    @cached_property
    def head_indices(self) -> list[Int64Array]:
        """For each of `heads`, the indices of the inputs that its first layer reads."""
        return [np.r_[start:stop, self.feature_count : self.input_count] for start, stop in self.head_ranges]

    @property
    def distinct_ranges(self) -> list[tuple[int, int]]:
        """Heads that read the same range share one input in Brevitas, QONNX and hls4ml."""
        return list(dict.fromkeys(self.head_ranges))

    @property
    def parameter_count(self) -> int:
        return len(self.members[0][-1].bias) // 2

    @property
    def knot_count(self) -> int:
        return len(self.posterior[-1].bias) if self.posterior else 0

    @cached_property
    def layout(self) -> ResultLayout:
        return ResultLayout(self.parameter_count, self.knot_count)

    @property
    def word_count(self) -> int:
        return self.layout.word_count

    @property
    def direct_heads(self) -> dict[str, Head]:
        """The heads whose outputs go into the result unchanged, by their field of `layout`."""
        return {"drift": self.drift_head} | ({"posterior": self.posterior} if self.posterior else {})

    @property
    def heads(self) -> tuple[Head, ...]:
        return (*self.members, *self.direct_heads.values())

    @property
    def head_names(self) -> list[str]:
        return get_head_names(len(self.members), self.direct_heads)

    @property
    def layers(self) -> list[Layer]:
        """The convolutions, then the layers of every head."""
        return [layer for stack in (self.convolutions, *self.heads) for layer in stack]

    def compute_sum_bounds(self, head: Head) -> list[int]:
        """For each layer of `head`, the maximum magnitude of its accumulator."""
        input_ranges = [get_signed_range(self.feature_bits), *(layer.output_range for layer in head[:-1])]
        return [layer.compute_sum_bound(inputs) for layer, inputs in zip(head, input_ranges, strict=True)]

    def compute_convolution_sum_bounds(self) -> list[int]:
        stages = zip(self.convolutions, self.row_ranges, strict=False)
        return [layer.compute_sum_bound(inputs) for layer, inputs in stages]

    @property
    def stored_bits(self) -> int:
        """The size of all the arrays, zeros included.

        The table and the weights count at their stated bits, any other array at the bits of its widest entry.
        """
        arrays = [self.length_gains, self.length_inputs, self.feature_shifts, self.variance_table]
        arrays += [self.feature_bias_or_zeros, *(layer.bias for layer in self.layers)]
        return (
            self.table.size * self.table_bits
            + sum(layer.weights.size * layer.weight_bits for layer in self.layers)
            + sum(values.size * _count_signed_bits(values) for values in arrays)
        )

    def check_windows(self, window: int, stride: int) -> None:
        """Raise `PhotonestError` unless the network supports `window` and `stride`, both in delays."""
        if not self.shortest_window <= window <= self.longest_window:
            supported = f"{self.shortest_window} to " * self.has_length_input + str(self.longest_window)
            raise PhotonestError(f"this model takes windows of {supported} delays, not {window}")
        check_stride(window, stride)

    @cached_property
    def design_id(self) -> int:
        """32 bits of a hash of every number that the arithmetic uses. Firmware reports it."""
        code = self.code
        parts: list[Int64Array | list[int]] = [
            [code.shift, code.mantissa_bits, code.octaves, self.shortest_window, self.feature_bits],
            *(self.table, self.length_gains, self.length_inputs, self.feature_shifts, self.variance_table),
        ]
        for head in (*self.heads, self.convolutions):
            for layer in head:
                parts += [layer.weights, layer.bias, [layer.shift, layer.bits, layer.signed]]
        # Unused optional fields are excluded from the hash.
        has_full_ranges = set(self.head_ranges) == {(0, self.feature_count)}
        if self.feature_bias_or_zeros.any() or self.rectified_features or not has_full_ranges:
            parts += [self.feature_bias_or_zeros, [self.rectified_features], np.array(self.head_ranges)]
        if self.opening_features:
            parts.append([self.opening_features])
        if code.tick_bits < TICK_BITS:
            parts.append([code.mark_bits, code.tracked_count])
        digest = hashlib.sha256()
        for part in parts:
            digest.update(np.asarray([*np.shape(part), *np.ravel(part)], dtype="<i8").tobytes())
        return int.from_bytes(digest.digest()[:4], "big")


def get_head_names(member_count: int, direct_names: Iterable[str]) -> list[str]:
    """Return an identifier for each head, as generated code and the QONNX file name it."""
    return [*(f"member{index}" for index in range(member_count)), *direct_names]


def get_head_fields(heads: Sequence[Head], member_count: int) -> dict[str, Any]:
    """Return the fields of `IntegerNetwork` for `heads`, which are in the order of `IntegerNetwork.heads`."""
    direct_fields = zip(_DIRECT_HEAD_FIELDS, heads[member_count:], strict=False)
    return {"members": tuple(heads[:member_count]), **dict(direct_fields)}


def check_stride(window: int, stride: int) -> None:
    """Raise `PhotonestError` unless `stride` is in 1..`window`. Both count delays."""
    if not 1 <= stride <= window:
        raise PhotonestError(f"the stride must be between 1 and the window's {window} delays, not {stride}")


def _count_signed_bits(values: Int64Array) -> int:
    """Return the bit width of `values`, with a sign bit only if one is negative."""
    return int(np.maximum(values, ~values).max()).bit_length() + bool(values.min() < 0)


def check_network(network: IntegerNetwork) -> None:
    """Raise `PhotonestError` for the first invalid field. Each check relies on the preceding ones."""
    code, feature_count = network.code, network.feature_count
    check_field("code", code.is_valid, f"have non-negative fields and span at most {TICK_BITS} bits", code)
    check_shape("table", network.table, code.row_count, network.column_count)
    check_range("table_bits", network.table_bits, 2, limits.MAX_TABLE_BITS)
    check_signed_bits("table", network.table, network.table_bits)
    check_range("column_count", network.column_count, 1, limits.MAX_COLUMNS)
    _check_convolutions(network)
    check_range("code.mark_bits", code.mark_bits, 0, limits.MAX_MARK_BITS)
    check_range("code.tracked_count", code.tracked_count, 0, limits.MAX_TRACKED)
    min_feature_bits = 1 + max([1, *(bits for _, bits in code.input_fields)])
    check_range("feature_bits", network.feature_bits, min_feature_bits, 16)
    check_range("shortest_window", network.shortest_window, network.history + 1, limits.MAX_WINDOW)
    check_range("longest_window", network.longest_window, network.shortest_window, limits.MAX_WINDOW)
    check_shape("length_gains", network.length_gains, len(network.length_gains))
    check_range("length_gains", network.length_gains, 1, 2**24 - 1)
    check_shape("length_inputs", network.length_inputs, len(network.length_gains))
    check_signed_bits("length_inputs", network.length_inputs, network.feature_bits)
    check_shape("feature_shifts", network.feature_shifts, feature_count)
    check_range("feature_shifts", network.feature_shifts, 0, 48)
    check_shape("feature_bias", network.feature_bias_or_zeros, feature_count)
    check_signed_bits("feature_bias", network.feature_bias_or_zeros, 32)
    check_range("rectified_features", network.rectified_features, 0, feature_count)
    check_range("opening_features", network.opening_features, 0, feature_count - 1 if network.kernels else 0)
    check_range("len(members)", len(network.members), 1, limits.MAX_MEMBERS)
    names = [f"members[{index}]" for index in range(len(network.members))]
    names += _DIRECT_HEAD_FIELDS[: len(network.direct_heads)]
    for name, head in zip(names, network.heads, strict=True):
        check_field(name, len(head) > 0, "have at least 1 layer", len(head))
    check_range("parameter_count", network.parameter_count, 1, limits.MAX_PARAMETERS)
    if network.posterior:
        check_range("parameter_count", network.parameter_count, 1, 1, " with a posterior head")
        check_range("knot_count", network.knot_count, limits.MIN_KNOTS, limits.MAX_KNOTS)
    variance_count = 2 ** (OUTPUT_BITS - word_format.LOG_VARIANCE_CODE_SHIFT)
    check_shape("variance_table", network.variance_table, variance_count)
    check_range("variance_table", network.variance_table, 1, OUTPUT_ONE**2)
    ranges = network.head_ranges
    is_valid = len(ranges) == len(names) and all(0 <= start < stop <= feature_count for start, stop in ranges)
    check_field("feature_ranges", is_valid, f"be {len(names)} non-empty ranges in 0..{feature_count}", ranges)
    layout = network.layout
    output_counts = [layout.member_output_count] * len(network.members) + [*layout.direct_outputs.values()]
    for name, head, indices, count in zip(
        names, network.heads, network.head_indices, output_counts, strict=True
    ):
        _check_head(network, name, head, len(indices), count)


def _check_convolutions(network: IntegerNetwork) -> None:
    check_range("len(convolutions)", len(network.convolutions), 0, limits.MAX_CONVOLUTIONS)
    for index, layer in enumerate(network.convolutions):
        name, channels = f"convolutions[{index}]", network.channel_counts[index : index + 2]
        check_range(f"{name} channel counts", channels, 1, limits.MAX_CHANNELS)
        kernel = layer.weights.shape[-1] // channels[0]
        check_range(f"{name} kernel size", kernel, 1, limits.MAX_KERNEL)
        _check_layer(name, layer, kernel * channels[0], network.row_ranges[index], signed=False)
        check_range(f"{name}.bits", layer.bits, 2, limits.MAX_TABLE_BITS - 1)


def _check_head(network: IntegerNetwork, name: str, head: Head, input_count: int, output_count: int) -> None:
    input_range = get_signed_range(network.feature_bits)
    for index, layer in enumerate(head):
        _check_layer(f"{name}[{index}]", layer, input_count, input_range, signed=index == len(head) - 1)
        input_count, input_range = len(layer.bias), layer.output_range
    check_shape(f"{name}[-1].bias", head[-1].bias, output_count)
    check_field(f"{name}[-1].bits", head[-1].bits == OUTPUT_BITS, f"be {OUTPUT_BITS}", head[-1].bits)


def _check_layer(name: str, layer: Layer, fan_in: int, input_range: tuple[int, int], *, signed: bool) -> None:
    check_shape(f"{name}.bias", layer.bias, len(layer.bias))
    check_shape(f"{name}.weights", layer.weights, len(layer.bias), fan_in)
    check_range(f"{name}.bits", layer.bits, 2, 16)
    check_range(f"{name}.weight_bits", layer.weight_bits, 2, 16)
    check_range(f"{name}.shift", layer.shift, 0, 24)
    check_signed_bits(f"{name}.weights", layer.weights, layer.weight_bits)
    check_signed_bits(f"{name}.bias", layer.bias, 32)
    check_field(f"{name}.signed", layer.signed == signed, f"be {signed}", layer.signed)
    max_sum, hint = 2**word_format.EXACT_FLOAT_BITS, " (use fewer bits or narrower layers)"
    check_range(f"{name} accumulator", layer.compute_sum_bound(input_range), 0, max_sum, hint)
