"""The reference against the same arithmetic in Python's integers and fractions."""

from bisect import bisect_right
from fractions import Fraction
from itertools import chain

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from photonest.model import reference
from photonest.model.bundle import Decoder, Parameter
from photonest.model.delay_code import DelayCode
from photonest.model.reference import Reference, compute_mixture_moments, evaluate_windows, shift_rounding
from random_models import draw_random_ticks, draw_random_words, make_random_network


def requantize_value(value, shift, bits, signed):
    low = -(2 ** (bits - 1)) if signed else 0
    return min(max(round(Fraction(value, 2**shift)), low), low + 2**bits - 1)


def compute_oracle_head(head, values):
    for layer in head:
        sums = [
            bias + sum(weight * value for weight, value in zip(weights, values, strict=True))
            for weights, bias in zip(layer.weights.tolist(), layer.bias.tolist(), strict=True)
        ]
        values = [requantize_value(total, layer.shift, layer.bits, layer.signed) for total in sums]
    return values


def compute_textbook_mixture(means, variances):
    """The law of total variance: the mean of the variances plus the variance of the means."""
    count = len(means)
    mean = Fraction(sum(means), count)
    return mean, Fraction(sum(variances), count) + sum((item - mean) ** 2 for item in means) / count


def compute_oracle_words(network, window):
    first_ticks = network.code.compute_first_ticks().tolist()
    mark_count, is_tracked = 2**network.code.mark_bits, network.code.tracked_count
    tick_range = 2 ** (21 if is_tracked else 31) // mark_count
    delays = [word % tick_range for word in window]
    banks = np.split(network.table, mark_count)
    rows = [
        banks[word // tick_range % mark_count][bisect_right(first_ticks, delay) - 1].tolist()
        for word, delay in zip(window, delays, strict=True)
    ]
    # Each field spans the middle half of the features' range.
    fractions = [Fraction(window[-1] // 2**21 % 128, 128), Fraction(window[-1] // 2**28, 8)] * is_tracked
    tracked_inputs = [(fraction - Fraction(1, 2)) * 2 ** (network.feature_bits - 1) for fraction in fractions]
    for layer in network.convolutions:
        kernel = len(layer.weights[0]) // len(rows[0])
        rows = [
            compute_oracle_head([layer], [*chain(*rows[index : index + kernel])])
            for index in range(len(rows) - kernel + 1)
        ]
    length = len(window) - network.shortest_window
    features = []
    for index, column in enumerate(zip(*rows, strict=True)):
        bias = 0 if network.feature_bias is None else int(network.feature_bias[index])
        summed = column[0] if index < network.opening_features else sum(column)
        total = summed * int(network.length_gains[length]) + bias
        feature = requantize_value(
            total, int(network.feature_shifts[index]), network.feature_bits, signed=True
        )
        features.append(max(feature, 0) if index < network.rectified_features else feature)
    length_input = (
        [int(network.length_inputs[length])] if network.longest_window > network.shortest_window else []
    )
    ranges = network.feature_ranges or [(0, None)] * len(network.heads)
    *member_outputs, drift = (
        compute_oracle_head(head, features[start:stop] + length_input + tracked_inputs)
        for head, (start, stop) in zip(network.heads, ranges, strict=True)
    )
    outputs = list(zip(*member_outputs, strict=True))
    parameter_count, members = len(outputs) // 2, len(network.members)
    moments = [
        compute_textbook_mixture(
            means, [int(network.variance_table[log_variance // 16 + 128]) for log_variance in log_variances]
        )
        for means, log_variances in zip(outputs[:parameter_count], outputs[parameter_count:], strict=True)
    ]
    return [
        *(members * mean for mean, _ in moments),
        *(members**2 * variance for _, variance in moments),
        *drift,
        int(max(delays) >= first_ticks[-1]),
    ]


@settings(derandomize=True)
@given(st.integers(-(2**47), 2**47), st.integers(0, 48))
def test_shifts_round_to_nearest_with_ties_to_even(value, shift):
    tie = (value >> shift << shift) + 2**shift // 2
    values = [value, tie - 1, tie, tie + 1]
    assert shift_rounding(np.array(values), shift).tolist() == [
        round(Fraction(item, 2**shift)) for item in values
    ]


@pytest.mark.parametrize(
    ("shape", "window", "stride"),
    [
        ({}, 48, 48),
        ({"windows": (5, 60), "parameters": 3, "members": 2}, 17, 1),
        ({"windows": (1, 1), "columns": 1, "hidden": (), "members": 1}, 1, 1),
        ({"windows": (9, 9), "code": DelayCode(2, 2, 11), "members": 16, "activation_bits": 12}, 9, 4),
        ({"windows": (5, 30), "columns": 3, "convolutions": ((3, 5), (2, 4))}, 12, 5),
        ({"windows": (4, 4), "columns": 3, "convolutions": ((4, 6),)}, 4, 1),
        ({"windows": (9, 9), "columns": 3, "convolutions": ((3, 6),), "opening": 2}, 9, 2),
        ({"windows": (20, 30), "columns": 14, "member_columns": 4, "members": 3}, 25, 25),
        ({"windows": (9, 9), "members": 1, "mark_bits": 1}, 9, 4),
        ({"windows": (9, 9), "members": 1, "tracked_count": 1, "activation_bits": 10}, 9, 4),
        (
            {"windows": (5, 30), "convolutions": ((3, 5),), "members": 1, "mark_bits": 2, "tracked_count": 1},
            12,
            5,
        ),
    ],
)
def test_words_equal_exact_arithmetic(shape, window, stride):
    network = make_random_network(**shape)
    ticks = draw_random_words(network.code, 1, window + 20 * stride, mean_ticks=25_000)
    starts = range(0, len(ticks) - window + 1, stride)
    expected = [compute_oracle_words(network, ticks[index : index + window].tolist()) for index in starts]
    assert Reference(network).run(ticks, window, stride).tolist() == expected


def test_decoded_words_are_the_mixtures_mean_and_standard_deviation():
    network = make_random_network()
    outputs = np.random.default_rng(0).integers(-2048, 2048, (5, 30, 2))
    words = np.column_stack([*compute_mixture_moments(network, outputs), np.full(30, -96), np.zeros(30, int)])
    means, sigmas, scores = Decoder(
        (Parameter("delta", 1.0, 4.0, "frequency"),), make_random_network(members=5)
    )(words)
    step = 3 / 2048
    member_means = 2.5 + step * outputs[:, :, 0]
    member_variances = step**2 * network.variance_table[outputs[:, :, 1] // 16 + 128]
    np.testing.assert_allclose(means[:, 0], member_means.mean(axis=0))
    np.testing.assert_allclose(sigmas[:, 0] ** 2, member_variances.mean(axis=0) + member_means.var(axis=0))
    assert set(scores) == {-1.5}


def test_a_stream_in_several_passes_drops_only_its_unfinished_window(monkeypatch):
    monkeypatch.setattr(reference, "_LOOKUPS_PER_PASS", 3 * 48 * 16)
    network, ticks = make_random_network(), draw_random_ticks(0, 527)
    expected = evaluate_windows(network, ticks[:480].reshape(10, 48))
    np.testing.assert_array_equal(Reference(network).run(ticks, 48, 48), expected)
    assert Reference(network).run(ticks[:47], 48, 48).shape == (0, 4)
