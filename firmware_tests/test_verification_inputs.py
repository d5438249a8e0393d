"""Each input kind of the equivalence check reaches its edge case."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from edge_case_models import make_bundle
from photonest.model.reference import compute_head_inputs, evaluate_windows
from photonest.verification.inputs import CaseGenerator
from random_models import draw_random_ticks, make_random_network, simulate_random_words

NETWORK = make_random_network(windows=(20, 60), members=2)
MARKED_NETWORK = make_random_network(windows=(5, 9), members=2, mark_bits=2, tracked_count=1)
MARKED_CODE = MARKED_NETWORK.code


@pytest.fixture(scope="module")
def cases():
    return list(
        CaseGenerator(
            make_bundle(NETWORK), 2000, 100, 0, lambda _, count, seed: draw_random_ticks(seed, (count, 60))
        )
    )


def select_cases(cases, kind):
    return [case for case in cases if case.kind == kind]


def compute_sums(case):
    return NETWORK.table[NETWORK.code.encode(case.windows)].sum(axis=1)


def count_unsaturated_halves(values, shifts, low, high):
    quotients = [Fraction(int(v), 2 ** int(s)) for v, s in np.broadcast(values, shifts)]
    return sum(value.denominator == 2 and low < value < high for value in quotients)


def test_ties_are_real_in_the_features_and_in_each_first_layer(cases):
    features, layers = 0, np.zeros(len(NETWORK.heads), int)
    for case in select_cases(cases, "rounding-tie"):
        products = compute_sums(case) * NETWORK.length_gains[case.window - 20]
        features += count_unsaturated_halves(products, NETWORK.feature_shifts, -128, 127)
        inputs = compute_head_inputs(NETWORK, compute_sums(case), case.window)
        for index, (first, *_) in enumerate(NETWORK.heads):
            layers[index] += count_unsaturated_halves(
                inputs @ first.weights.T + first.bias, first.shift, 0, 255
            )
    assert features >= sum(case.feature_ties for case in cases) > 0
    assert layers.all()


def test_both_sides_of_every_code_boundary_occur(cases):
    ticks = set(np.concatenate([case.ticks for case in select_cases(cases, "every-code")]).tolist())
    codes = NETWORK.code.encode(np.arange(2**18))
    boundaries = np.flatnonzero(np.diff(codes))
    assert len(boundaries) == NETWORK.code.size - 1
    assert {0, 2**31 - 1, *boundaries, *(boundaries + 1)} <= ticks


def test_each_column_reaches_its_largest_and_smallest_sum(cases):
    sums = np.vstack([compute_sums(case) for case in select_cases(cases, "saturating")])
    assert np.array_equal(sums.max(axis=0), 60 * NETWORK.table.max(axis=0))
    assert np.array_equal(sums.min(axis=0), 60 * NETWORK.table.min(axis=0))


def test_several_lengths_and_strides_in_cases_of_bounded_size(cases):
    assert sum(case.rows for case in cases) == 2000
    assert max(case.rows for case in cases) <= 100
    assert {20, 60} < {case.window for case in cases}
    assert {1, 19, 59} <= {case.stride for case in cases}


@pytest.fixture(scope="module")
def marked_cases():
    return list(CaseGenerator(make_bundle(MARKED_NETWORK), 100, 100, 0, simulate_random_words))


def is_fault_detected(cases, corrupt_windows, network=MARKED_NETWORK):
    return any(
        (
            evaluate_windows(network, corrupt_windows(case.windows))
            != evaluate_windows(MARKED_NETWORK, case.windows)
        ).any()
        for case in cases
    )


def test_both_boundaries_of_every_code_occur_with_every_mark(marked_cases):
    words = np.concatenate([case.ticks for case in select_cases(marked_cases, "every-code")])
    pairs = set(zip((words >> 19 & 3).tolist(), (words % 2**19).tolist(), strict=True))
    assert {(mark, ticks) for mark in range(4) for ticks in MARKED_CODE.compute_boundary_ticks()} <= pairs


def test_each_bank_sets_and_clears_the_out_of_range_flag_alone(marked_cases):
    cases = select_cases(marked_cases, "every-bank")
    assert [set((case.ticks >> 19 & 3).tolist()) for case in cases] == [{0}, {1}, {2}, {3}]
    for case in cases:
        assert evaluate_windows(MARKED_NETWORK, case.windows)[:, -1].tolist() == [0, 1, 1, 0, 0]


@pytest.mark.parametrize("bank", range(4))
def test_a_wrong_bank_is_detected(marked_cases, bank):
    banks = MARKED_NETWORK.table.reshape(4, MARKED_CODE.size, -1).copy()
    banks[bank] = banks[bank - 1]
    network = replace(MARKED_NETWORK, table=np.vstack(banks))
    assert is_fault_detected(select_cases(marked_cases, "every-bank"), np.asarray, network)


@pytest.mark.parametrize("bit", range(21, 31))
def test_an_input_bit_that_is_stuck_or_read_from_another_word_is_detected(marked_cases, bit):
    cases, mask = select_cases(marked_cases, "input-bit"), np.uint32(1 << bit)
    assert is_fault_detected(cases, lambda windows: windows | mask)
    assert is_fault_detected(cases, lambda windows: windows & ~mask)
    assert is_fault_detected(cases, lambda windows: windows & ~mask | windows[:, :1] & mask)
    assert is_fault_detected(cases, lambda windows: windows & ~mask | windows[:, -2:-1] & mask)
