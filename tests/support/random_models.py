"""Seeded, untrained integer models of any shape, for tests of the back ends."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from photonest.model.bundle import AlarmSettings, Bundle, Parameter
from photonest.model.delay_code import DelayCode
from photonest.model.marking import Marking, Modulation
from photonest.model.network import IntegerNetwork, Layer
from photonest.model.reference import evaluate_windows, gather_window_rows
from photonest.model.word_format import OUTPUT_BITS, ResultLayout

DEFAULT_CODE = DelayCode(shift=5, mantissa_bits=7, octaves=4)
PAPER_SHAPE = {"members": 10, "columns": 1006, "member_columns": 100, "hidden": (50, 30), "weight_bits": 8}
CONVOLUTION_SHAPE = {"windows": (80, 80), "columns": 12, "convolutions": ((4, 32), (2, 16))}


def make_random_head(rng, widths, weight_bits, input_bits, activation_bits):
    layers = []
    max_weight = 2 ** (weight_bits - 1) - 1
    for index, (inputs, outputs) in enumerate(pairwise(widths)):
        last = index == len(widths) - 2
        bits = OUTPUT_BITS if last else activation_bits
        weights = rng.integers(-max_weight, max_weight + 1, (outputs, inputs)) * (
            rng.random((outputs, inputs)) < 0.8
        )
        bias = rng.integers(-max_weight, max_weight + 1, outputs) * 2 ** (input_bits - 3) + rng.integers(
            0, 32, outputs
        )
        # This shift leaves most outputs inside their range and saturates a few.
        shift = max(0, weight_bits + input_bits - bits - 2 + last)
        layers.append(Layer(weights, bias, weight_bits, shift, bits, signed=last))
        input_bits = bits
    return tuple(layers)


def make_random_network(
    seed=0,
    *,
    windows=(48, 48),
    parameters=1,
    members=5,
    columns=16,
    hidden=(16, 8),
    code=DEFAULT_CODE,
    table_bits=8,
    weight_bits=6,
    activation_bits=8,
    convolutions=(),
    member_columns=0,
    opening=0,
    mark_bits=0,
    tracked_count=0,
    knots=0,
):
    """`convolutions` lists (kernel, channels).

    With `member_columns`, each member reads that many separate rectified features, and the drift head the
    rest. `mark_bits` and `tracked_count` are added to `code`. `knots` adds a posterior head, which reads the
    features of the drift head.
    """
    if mark_bits or tracked_count:
        code = replace(code, mark_bits=mark_bits, tracked_count=tracked_count)
    rng = np.random.default_rng(seed)
    lengths = np.arange(windows[0], windows[1] + 1)
    has_length_input = len(lengths) > 1
    gains = (
        np.rint(2**8 * lengths[-1] / lengths).astype(np.int64) if has_length_input else np.ones(1, np.int64)
    )
    shift = table_bits - activation_bits + int(np.log2(gains[0] * np.sqrt(lengths[0]))) + 1
    features = convolutions[-1][1] if convolutions else columns
    feature_bits = activation_bits + bool(member_columns)
    ranges = (
        tuple(pairwise([*range(0, members * member_columns + 1, member_columns), features]))
        if member_columns
        else ()
    )

    def make_head(index, outputs):
        inputs = (ranges[index][1] - ranges[index][0] if ranges else features) + has_length_input
        inputs += len(code.input_fields)
        return make_random_head(rng, (inputs, *hidden, outputs), weight_bits, feature_bits, activation_bits)

    def make_convolution_layers():
        channels, bits = columns, table_bits
        for kernel, outputs in convolutions:
            yield make_random_head(rng, (kernel * channels, outputs, 1), weight_bits, bits, 8)[0]
            channels, bits = outputs, 8

    network = IntegerNetwork(
        code=code,
        table=rng.integers(-(2 ** (table_bits - 1)), 2 ** (table_bits - 1), (code.row_count, columns)),
        table_bits=table_bits,
        shortest_window=windows[0],
        length_gains=gains,
        length_inputs=(
            np.linspace(-1, 0.9, len(lengths)) * has_length_input * 2 ** (activation_bits - 1)
        ).astype(np.int64),
        feature_shifts=np.maximum(shift + rng.integers(-1, 2, features), 0),
        feature_bits=feature_bits,
        members=tuple(
            make_head(index, ResultLayout(parameters).member_output_count) for index in range(members)
        ),
        drift_head=make_head(members, 1),
        variance_table=np.rint(np.geomspace(1, 2**22, 256)).astype(np.int64),
        convolutions=tuple(make_convolution_layers()),
        rectified_features=members * member_columns,
        feature_ranges=ranges + ranges[-1:] * bool(knots),
        opening_features=opening,
        posterior=make_head(members, knots) if knots else (),
    )
    if not (convolutions or member_columns):
        return network
    # An opening feature holds one row, so it needs less of a shift than a sum.
    shifts = network.feature_shifts - (np.arange(features) < opening) * int(np.log2(np.sqrt(lengths[0])))
    # This bias centers the features, so that few of them saturate.
    sums = gather_window_rows(network, code.encode(draw_random_words(code, seed, (8, windows[1])))).sum(
        axis=1
    )
    return replace(
        network,
        feature_shifts=shifts.clip(min=0),
        feature_bias=-np.rint(sums.mean(axis=0) * gains[-1]).astype(np.int64),
    )


def draw_random_ticks(seed, shape, mean_ticks=4000):
    return np.random.default_rng(seed).exponential(mean_ticks, shape).astype(np.uint32)


def draw_random_words(code, seed, shape, mean_ticks=4000):
    """`draw_random_ticks` with uniform marks and input fields, if `code` has them."""
    rng = np.random.default_rng([seed, 1])
    marks = rng.integers(2**code.mark_bits, size=shape)
    inputs = [rng.integers(2**bits, size=shape) for _, bits in code.input_fields]
    return code.pack(draw_random_ticks(seed, shape, mean_ticks), marks, inputs)


def simulate_random_words(bundle, count, seed):
    """A `SimulateFunction` for the equivalence check."""
    return draw_random_words(bundle.network.code, seed, (count, bundle.network.longest_window))


def make_random_bundle(seed=0, lifetime_s=None, marking=None, **shape):
    """The default `marking` of one mark bit is a modulation, and that of two adds a second channel."""
    if marking:
        shape["mark_bits"] = marking.mark_bits
    return make_network_bundle(make_random_network(seed, **shape), seed, lifetime_s, marking)


def make_network_bundle(network, seed=0, lifetime_s=None, marking=None):
    code = network.code
    modulation = Modulation("delta", amplitude=0.5, period=100.0) if code.mark_bits else None
    golden_ticks = draw_random_words(code, seed, (8, network.longest_window))
    names = ["delta", "omega", "gamma"][: network.parameter_count]
    return Bundle(
        network=network,
        parameters=tuple(Parameter(name, 0.0, 2.1, "frequency") for name in names),
        tick=2**-10,
        lifetime_s=lifetime_s,
        alarm=AlarmSettings(slope=1.0, cap=6.0, offset=0.5, false_alarm_rate=1e-6, suspect_score=8.0),
        experiment={},
        quality={},
        golden_ticks=golden_ticks,
        golden_words=evaluate_windows(network, golden_ticks),
        marking=marking or Marking(modulation, channel_count=max(code.mark_bits, 1)),
        tracked=(Parameter("efficiency", 0.2, 0.8, "number"),) * code.tracked_count,
    )
