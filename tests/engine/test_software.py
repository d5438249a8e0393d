"""The engine equals the reference, bit for bit."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_case_models import make_edge_case_convolutions, make_small_paper_network
from photonest.engine import kernel
from photonest.engine.software import Engine
from photonest.model.delay_code import MAX_TICKS, DelayCode
from photonest.model.limits import MAX_WINDOW
from photonest.model.network import Layer
from photonest.model.reference import Reference
from photonest.model.word_format import FLAGS_INDEX
from photonest.support.errors import PhotonestError
from random_models import draw_random_ticks, draw_random_words, make_random_head, make_random_network

NETWORK = make_random_network()
WORD_FIELDS = st.just((0, 0)) | st.tuples(st.integers(0, 2), st.integers(0, 1))
"""`mark_bits` and `tracked_count`."""


def assert_equals_reference(network, ticks, window, stride, threads=1):
    words = Engine(network, threads).run(ticks, window, stride)
    np.testing.assert_array_equal(words, Reference(network).run(ticks, window, stride), strict=True)
    return words


def draw_ticks_of_every_code(rng, code, count, out_of_range_fraction):
    """First and last ticks of random codes, with `out_of_range_fraction` of them in the last code."""
    first_ticks = code.compute_first_ticks()
    in_range = rng.choice(np.concatenate([first_ticks[:-1], first_ticks[1:] - 1]), count)
    out_of_range = rng.choice([first_ticks[-1], code.max_ticks], count)
    ticks = np.where(rng.random(count) < out_of_range_fraction, out_of_range, in_range)
    return (ticks | rng.integers(2 ** (31 - code.tick_bits), size=count) << code.tick_bits).astype(np.uint32)


@st.composite
def draw_networks(draw):
    mantissa_bits = draw(st.integers(0, 7))
    mark_bits, tracked_count = draw(WORD_FIELDS)
    spare_bits = 30 - mantissa_bits - mark_bits - 10 * tracked_count
    octaves = draw(st.integers(0, spare_bits))
    shortest = draw(st.integers(1, 200))
    return make_random_network(
        draw(st.integers(0, 1000)),
        windows=(shortest, shortest + draw(st.sampled_from([0, 1, 90]))),
        parameters=draw(st.integers(1, 8)),
        members=draw(st.integers(1, 16)),
        columns=draw(st.integers(1, 50)),
        hidden=tuple(draw(st.lists(st.integers(1, 20), max_size=3))),
        code=DelayCode(
            draw(st.integers(0, spare_bits - octaves)), mantissa_bits, octaves, mark_bits, tracked_count
        ),
        table_bits=draw(st.integers(2, 10)),
        weight_bits=draw(st.integers(2, 8)),
        activation_bits=draw(st.integers(8 if tracked_count else 3, 12)),
    )


@settings(derandomize=True, deadline=None, max_examples=120)
@given(
    draw_networks(), st.sampled_from([1, 8, 9, 63, 64, 65, 200]), st.sampled_from([0, 0.002, 0.5]), st.data()
)
def test_any_shape_window_and_stride(network, count, out_of_range_fraction, data):
    window = data.draw(st.integers(network.shortest_window, network.longest_window))
    stride = data.draw(st.sampled_from([1, window]) | st.integers(1, window))
    length = (count - 1) * stride + window + data.draw(st.integers(0, stride - 1))
    ticks = draw_ticks_of_every_code(
        np.random.default_rng(length), network.code, length, out_of_range_fraction
    )
    assert len(assert_equals_reference(network, ticks, window, stride)) == count


@st.composite
def draw_convolving_networks(draw):
    convolutions = draw(st.lists(st.tuples(st.integers(1, 6), st.integers(1, 40)), min_size=1, max_size=3))
    shortest = sum(kernel - 1 for kernel, _ in convolutions) + draw(st.sampled_from([1, 2, 30, 250]))
    mark_bits, tracked_count = draw(WORD_FIELDS)
    return make_random_network(
        draw(st.integers(0, 1000)),
        windows=(shortest, shortest + draw(st.sampled_from([0, 9]))),
        members=2,
        columns=draw(st.integers(1, 24)),
        table_bits=draw(st.integers(4, 10)),
        weight_bits=draw(st.integers(2, 8)),
        convolutions=convolutions,
        mark_bits=mark_bits,
        tracked_count=tracked_count,
        opening=min(draw(st.sampled_from([0, 0, 1, 16, 19, 32])), convolutions[-1][1] - 1),
    )


@settings(derandomize=True, deadline=None, max_examples=80)
@given(
    draw_convolving_networks(), st.sampled_from([1, 9, 65, 140]), st.sampled_from([0, 0.002, 0.5]), st.data()
)
def test_any_convolutions_window_and_stride(network, count, out_of_range_fraction, data):
    window = data.draw(st.integers(network.shortest_window, network.longest_window))
    stride = data.draw(st.sampled_from([1, window]) | st.integers(1, window))
    length = (count - 1) * stride + window + data.draw(st.integers(0, stride - 1))
    ticks = draw_ticks_of_every_code(
        np.random.default_rng(length), network.code, length, out_of_range_fraction
    )
    assert len(assert_equals_reference(network, ticks, window, stride)) == count


@pytest.mark.parametrize(("weight", "bits"), [(-32, 8), (32, 8), (33, 8), (-33, 8), (31, 9)])
def test_the_largest_products_of_a_convolution_do_not_overflow(weight, bits):
    network = make_random_network(columns=2, convolutions=((1, 8), (1, 3)))
    saturated = Layer(np.zeros((8, 2), int), np.full(8, 2**24), 2, 0, bits, signed=False)
    # The bias cancels the products, so any wrapped sum shows.
    bias = np.arange(1, 4) - 8 * weight * (2**bits - 1)
    second = Layer(np.full((3, 8), weight), bias, 7, 0, 8, signed=False)
    network = replace(network, convolutions=(saturated, second), feature_bias=None)
    assert_equals_reference(network, draw_random_ticks(0, 96), 48, 48)


@pytest.mark.parametrize("make_network", [make_edge_case_convolutions, make_small_paper_network])
@pytest.mark.parametrize("stride", [1, 17, 41])
def test_feature_biases_rectifiers_and_ranges(make_network, stride):
    network = make_network()
    assert_equals_reference(network, draw_random_ticks(0, 400 * stride, 6000), network.longest_window, stride)


@pytest.mark.parametrize("stride", [1, 2, 23, 24, 25, 47, 48])
def test_long_streams_flag_exactly_the_windows_with_a_long_delay(stride):
    ticks = draw_ticks_of_every_code(
        np.random.default_rng(stride), NETWORK.code, 1500 * stride, 0.05 / (48 + stride)
    )
    ticks[[0, 700 * stride, -1]] = MAX_TICKS
    assert set(assert_equals_reference(NETWORK, ticks, 48, stride)[:, FLAGS_INDEX]) == {0, 1}


@pytest.mark.parametrize("code", [DelayCode(0, 0, 30), DelayCode(0, 3, 27), DelayCode(0, 16, 0)])
def test_both_edges_of_every_code(code):
    """Just below a large power of two, a plain conversion to float32 would round into the next octave."""
    first_ticks = code.compute_first_ticks()
    ticks = np.concatenate([first_ticks, first_ticks[1:] - 1, [MAX_TICKS]]).astype(np.uint32)
    assert_equals_reference(make_random_network(code=code, windows=(1, 1), members=1, columns=3), ticks, 1, 1)


@pytest.mark.parametrize("convolutions", [(), ((2, 5),)])
def test_words_above_max_ticks_saturate_every_field(convolutions):
    network = make_random_network(windows=(3, 3), convolutions=convolutions, mark_bits=2, tracked_count=1)
    words = draw_random_words(network.code, 0, 100)
    words[::7] |= 2**31
    assert set(assert_equals_reference(network, words, 3, 1)[:, FLAGS_INDEX]) == {0, 1}


def test_members_of_different_shapes():
    rng = np.random.default_rng(0)
    members = tuple(
        make_random_head(rng, (16, *hidden, 2), 6, 8, 8) for hidden in [(40, 3, 9), (), (1,), (5, 70)]
    )
    assert_equals_reference(replace(NETWORK, members=members), draw_random_ticks(0, 500), 48, 3)


def test_heads_with_every_weight_pruned():
    def prune_head(head):
        return tuple(replace(layer, weights=0 * layer.weights) for layer in head)

    network = replace(
        NETWORK, members=tuple(map(prune_head, NETWORK.members)), drift_head=prune_head(NETWORK.drift_head)
    )
    assert_equals_reference(network, draw_random_ticks(0, 500), 48, 3)


@pytest.mark.parametrize("stride", [1, 5000, MAX_WINDOW])
def test_the_largest_sums_and_gains_do_not_overflow(stride):
    network = make_random_network(windows=(MAX_WINDOW, MAX_WINDOW), columns=3, table_bits=10)
    table = network.table.copy()
    table[:, :2] = -512, 511
    network = replace(
        network, table=table, length_gains=np.array([2**24 - 1]), feature_shifts=np.array([41, 41, 36])
    )
    ticks = draw_random_ticks(0, MAX_WINDOW + (130 if stride == 1 else 3 * stride))
    assert_equals_reference(network, ticks, MAX_WINDOW, stride)


def make_transparent_network(feature_shift, weight, bias, shift):
    """One delay of t ticks has the sum t - 512, and every head is one neuron that reads it."""

    def make_head(outputs):
        return (Layer(np.full((outputs, 1), weight), np.full(outputs, bias), 16, shift, 12, signed=True),)

    return replace(
        make_random_network(windows=(1, 1), columns=1, code=DelayCode(0, 9, 0), table_bits=10),
        table=np.arange(-512, 512)[:, None],
        feature_shifts=np.array([feature_shift]),
        feature_bits=10,
        members=(make_head(2),),
        drift_head=make_head(1),
    )


@pytest.mark.parametrize(("feature_shift", "shift"), [(1, 0), (0, 1)])
def test_ties_round_to_even(feature_shift, shift):
    ticks = np.arange(1024, dtype=np.uint32)
    words = assert_equals_reference(make_transparent_network(feature_shift, 1, 0, shift), ticks, 1, 1)
    assert words[:, 0].tolist() == [round(value / 2) for value in range(-512, 512)]


@pytest.mark.parametrize("shift", [0, 12, 13, 14, 24])
def test_sums_at_the_limit_of_float32_round_and_saturate(shift):
    network = make_transparent_network(0, -32767, 512, shift)
    assert network.compute_sum_bounds(network.drift_head) == [2**24]
    assert_equals_reference(network, np.arange(1024, dtype=np.uint32), 1, 1)


def test_any_layout_of_the_input():
    ticks = draw_random_ticks(0, 2000)
    read_only_and_unaligned = np.frombuffer(b"\0" + ticks.tobytes(), np.uint32, offset=1)
    for layout in (ticks[::2], ticks[::-1], read_only_and_unaligned, ticks.astype(">u4")):
        assert_equals_reference(NETWORK, layout, 48, 7)


@pytest.mark.parametrize("length", [0, 1, 47])
def test_less_than_a_window_gives_no_rows(length):
    assert assert_equals_reference(NETWORK, draw_random_ticks(0, length), 48, 1).shape == (0, 4)


@pytest.fixture
def kernel_threads(monkeypatch):
    """The thread of each call of the kernel."""
    seen_threads, run_windows = [], kernel.run_windows

    def record_call(*arguments):
        seen_threads.append(threading.current_thread())
        return run_windows(*arguments)

    monkeypatch.setattr(kernel, "run_windows", record_call)
    return seen_threads


@pytest.mark.parametrize(("threads", "stride"), [(2, 1), (3, 5), (3, 48)])
def test_large_inputs_are_shared_between_threads(monkeypatch, threads, stride):
    all_started, seen_threads, run_windows = threading.Barrier(threads, timeout=60), set(), kernel.run_windows

    def run_after_barrier(*arguments):
        if threading.current_thread() not in seen_threads:
            seen_threads.add(threading.current_thread())
            all_started.wait()
        return run_windows(*arguments)

    monkeypatch.setattr(kernel, "run_windows", run_after_barrier)
    ticks = draw_random_ticks(0, 40_001 * stride + 48, mean_ticks=15_000)
    # A copy, because the kernel is bound once for each network.
    shared = Engine(replace(NETWORK), threads).run(ticks, 48, stride)
    assert len(seen_threads) == threads
    np.testing.assert_array_equal(shared, Engine(NETWORK, 1).run(ticks, 48, stride))


def test_small_inputs_stay_on_the_calling_thread(kernel_threads):
    assert_equals_reference(replace(NETWORK), draw_random_ticks(0, 4800), 48, 48, threads=8)
    assert kernel_threads == [threading.current_thread()]


def test_threads_can_share_an_engine():
    engine, streams = Engine(NETWORK), [draw_random_ticks(seed, 2000) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda ticks: engine.run(ticks, 48, 1), streams))
    np.testing.assert_array_equal(results, [Reference(NETWORK).run(ticks, 48, 1) for ticks in streams])


def test_one_engine_serves_changing_windows():
    network, ticks = make_random_network(windows=(10, 100)), draw_random_ticks(0, 400)
    engine = Engine(network)
    for window, stride in [(10, 10), (100, 10), (10, 1), (10, 10)]:
        np.testing.assert_array_equal(
            engine.run(ticks, window, stride), Reference(network).run(ticks, window, stride)
        )


def test_a_new_shape_needs_no_compilation():
    Engine(make_random_network(columns=33, parameters=3, hidden=(7,))).run(draw_random_ticks(0, 48), 48, 48)
    assert len(kernel.run_windows.signatures) == 1


@pytest.mark.parametrize(
    ("window", "stride", "message"), [(47, 1, "not 47"), (48, 0, "stride"), (48, 49, "stride")]
)
def test_invalid_windows_are_rejected(window, stride, message):
    with pytest.raises(PhotonestError, match=message):
        Engine(NETWORK).run(draw_random_ticks(0, 100), window, stride)


def test_no_threads_is_rejected():
    with pytest.raises(PhotonestError, match="at least 1, not 0"):
        Engine(NETWORK, threads=0)
