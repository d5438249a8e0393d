import json
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from edge_case_models import make_edge_case_convolutions
from photonest.model.delay_code import DelayCode
from photonest.model.network import Layer
from photonest.model.serialization import FORMAT_VERSION, load_bundle
from photonest.support.errors import PhotonestError
from random_models import make_random_head, make_random_network

NETWORK = make_random_network()
CONVOLVING = make_edge_case_convolutions()


def edit_drift_layer(index, **changes):
    head = list(NETWORK.drift_head)
    head[index] = replace(head[index], **changes)
    return {"drift_head": tuple(head)}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"code": DelayCode(20, 7, 4)}, "code must .* at most 31 bits, got DelayCode.shift=20"),
        ({"code": DelayCode(-1, 7, 4)}, "code must have non-negative fields.*shift=-1"),
        ({"table": NETWORK.table[:-1]}, r"table must have shape \(768, 16\), got \(767, 16\)"),
        ({"table": NETWORK.table + 1}, r"table must be in -128..127 \(8 signed bits\), got -127..128"),
        ({"table_bits": 11}, "table_bits must be in 2..10, got 11"),
        ({"feature_bits": 17}, "feature_bits must be in 2..16, got 17"),
        ({"shortest_window": 0}, "shortest_window must be in 1..16384, got 0"),
        ({"shortest_window": 16_385}, "shortest_window must be in 1..16384, got 16385"),
        ({"length_gains": np.array([2**24])}, "length_gains must be in 1..16777215, got 16777216"),
        ({"length_inputs": np.array([128])}, "length_inputs must be in -128..127 .* got 128"),
        ({"feature_shifts": np.full(16, 49)}, "feature_shifts must be in 0..48, got 49"),
        ({"feature_shifts": np.full(15, 1)}, r"feature_shifts must have shape \(16,\), got \(15,\)"),
        ({"opening_features": 1}, "opening_features must be in 0..0, got 1"),
        ({"members": ()}, r"len\(members\) must be in 1..16, got 0"),
        ({"members": NETWORK.members * 4}, r"len\(members\) must be in 1..16, got 20"),
        ({"drift_head": ()}, "drift_head must have at least 1 layer, got 0"),
        ({"members": (make_random_head(np.random.default_rng(0), (16, 18), 6, 8, 8),)}, "1..8, got 9"),
        ({"variance_table": NETWORK.variance_table[1:]}, r"variance_table must have shape \(256,\)"),
        ({"variance_table": NETWORK.variance_table - 1}, "variance_table must be in 1..4194304, got 0"),
        ({"drift_head": NETWORK.members[0]}, r"drift_head\[-1\].bias must have shape \(1,\), got \(2,\)"),
        (edit_drift_layer(2, bits=11), r"drift_head\[-1\].bits must be 12, got 11"),
        (edit_drift_layer(0, weights=np.ones((16, 15), int)), r"weights must have shape \(16, 16\)"),
        (edit_drift_layer(0, weights=np.full((16, 16), 32)), "weights must be in -32..31 .* got 32"),
        (edit_drift_layer(0, shift=25), r"drift_head\[0\].shift must be in 0..24, got 25"),
        (edit_drift_layer(0, signed=True), r"\[0\].signed must be False, got True"),
        (edit_drift_layer(2, signed=False), r"\[2\].signed must be True, got False"),
        (edit_drift_layer(1, bias=np.full(8, 2**24)), r"\[1\] accumulator must be in 0..16777216"),
    ],
)
def test_invalid_field_error_names_field_rule_and_value(changes, message):
    with pytest.raises(PhotonestError, match=message):
        replace(NETWORK, **changes)


def edit_convolution(index, **changes):
    layers = list(CONVOLVING.convolutions)
    layers[index] = replace(layers[index], **changes)
    return {"convolutions": tuple(layers)}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"table": np.zeros((CONVOLVING.code.size, 8193), int)}, "column_count .* 1..8192, got 8193"),
        ({"convolutions": CONVOLVING.convolutions * 2}, r"len\(convolutions\) must be in 0..4, got 6"),
        (edit_convolution(0, weights=np.ones((19, 10), int)), r"shape \(19, 9\), got \(19, 10\)"),
        (edit_convolution(0, weights=np.ones((19, 51), int)), "kernel size must be in 1..16, got 17"),
        (edit_convolution(0, weights=np.ones((257, 9), int), bias=np.ones(257, int)), "1..256, got 3..257"),
        (edit_convolution(1, weights=np.full((5, 19), 32)), "weights must be in -32..31"),
        (edit_convolution(1, bits=10), r"convolutions\[1\].bits must be in 2..9, got 10"),
        (edit_convolution(2, signed=True), r"convolutions\[2\].signed must be False"),
        (edit_convolution(2, bias=np.full(17, 2**24)), r"convolutions\[2\] accumulator"),
        ({"shortest_window": 5}, "shortest_window must be in 6..16384, got 5"),
        ({"feature_bias": np.zeros(3, int)}, r"feature_bias must have shape \(17,\)"),
        ({"feature_bias": np.full(17, 2**31)}, "feature_bias must .*32 signed bits"),
        ({"opening_features": 17}, "opening_features must be in 0..16, got 17"),
        ({"rectified_features": 18}, "rectified_features must be in 0..17, got 18"),
        ({"feature_ranges": CONVOLVING.feature_ranges[:-1]}, "feature_ranges must be 4 non-empty ranges"),
        ({"feature_ranges": (*CONVOLVING.feature_ranges[:-1], (17, 18))}, r"ranges in 0..17, .*\(17, 18\)"),
        ({"feature_ranges": ()}, r"members\[0\]\[0\].weights must have shape \(3, 18\)"),
    ],
)
def test_invalid_convolution_bias_or_range_is_rejected(changes, message):
    with pytest.raises(PhotonestError, match=message):
        replace(CONVOLVING, **changes)


def test_the_design_id_depends_on_convolutions_biases_and_ranges():
    variants = [
        {},
        edit_convolution(1, shift=0),
        edit_convolution(0, weights=-CONVOLVING.convolutions[0].weights),
        {"feature_bias": None},
        {"rectified_features": 5},
        {"opening_features": 1},
        {"feature_ranges": (*CONVOLVING.feature_ranges[:-1], (15, 16))},
    ]
    assert len({replace(CONVOLVING, **changes).design_id for changes in variants}) == len(variants)
    explicit_defaults = replace(NETWORK, feature_bias=np.zeros(16, int), feature_ranges=((0, 16),) * 6)
    assert explicit_defaults.design_id == NETWORK.design_id


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_bundle_of_each_version_keeps_the_design_id_that_it_was_saved_with(version):
    path = Path(__file__).with_name(f"version_{version}.photonest")
    manifest = json.loads(np.load(path)["manifest"].tobytes())
    assert manifest["format_version"] == version
    assert f"{load_bundle(path).network.design_id:08x}" == manifest["design_id"]


def test_stored_bits_count_every_array():
    def make_head(outputs):
        return (Layer(np.zeros((outputs, 1), int), np.full(outputs, -5), 6, 0, 12, signed=True),)

    network = replace(
        make_random_network(code=DelayCode(0, 1, 1), columns=2, members=1, member_columns=1),
        members=(make_head(2),),
        drift_head=make_head(1),
        feature_shifts=np.array([3, 4]),
        feature_bias=np.array([-128, 127]),
    )
    table, weights, biases, gain, variances = 6 * 2 * 8, 3 * 6, 3 * 4, 1, 256 * 23
    assert network.stored_bits == table + weights + biases + gain + variances + 2 * 3 + 2 * 8


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("input_range", [(-8, 7), (0, 15)])
def test_the_sum_bound_is_the_largest_partial_sum(seed, input_range):
    rng = np.random.default_rng(seed)
    layer = Layer(rng.integers(-32, 32, (2, 4)), rng.integers(-99, 99, 2), 6, 0, 8, signed=False)
    # A term that is not yet added counts as 0.
    inputs = np.array(list(product([0, *input_range], repeat=4)))
    sums = inputs @ layer.weights.T
    assert layer.compute_sum_bound(input_range) == np.abs([sums, sums + layer.bias]).max()


@pytest.mark.parametrize(
    ("windows", "window", "stride", "message"),
    [
        ((48, 48), 49, 1, "windows of 48 delays, not 49"),
        ((10, 20), 9, 1, "windows of 10 to 20 delays, not 9"),
        ((10, 20), 10, 0, "between 1 and the window's 10 delays, not 0"),
        ((10, 20), 20, 21, "between 1 and the window's 20 delays, not 21"),
    ],
)
def test_invalid_windows_are_reported(windows, window, stride, message):
    with pytest.raises(PhotonestError, match=message):
        make_random_network(windows=windows).check_windows(window, stride)


def test_the_design_id_depends_on_every_number():
    variants = [
        {},
        {"code": DelayCode(4, 7, 4)},
        {"table": NETWORK.table[::-1]},
        {"shortest_window": 47},
        {"length_gains": np.array([2])},
        {"feature_shifts": NETWORK.feature_shifts + 1},
        {"feature_bits": 7},
        {"members": NETWORK.members[1:]},
        {"variance_table": NETWORK.variance_table[::-1]},
        edit_drift_layer(1, weights=-NETWORK.drift_head[1].weights),
        edit_drift_layer(1, bias=NETWORK.drift_head[1].bias + 1),
        edit_drift_layer(1, shift=0),
        edit_drift_layer(1, bits=7),
    ]
    assert len({replace(NETWORK, **changes).design_id for changes in variants}) == len(variants)
    assert make_random_network().design_id == NETWORK.design_id
