"""From the detector pins to delay words, against the host's encoder."""

from dataclasses import replace

import numpy as np
import pytest

from photonest.board.interface import GAP_FLAG
from photonest.board.lock.front_end import INPUT_SETTING_BITS, compute_front_end_settings
from photonest.model.marking import Marking, Modulation
from photonest.streaming.encoder import TagEncoder
from photonest.streaming.tag_options import TagOptions
from random_models import make_random_bundle
from vector_simulation import VectorSimulation

CLOCK_MHZ, TICK_S = 87.5, 1e-6 / 175
START_CLOCK = 10
"""`enable` is set for this rising edge, which is the encoder's time 0."""
PERIOD_TICKS, STEP_CLOCKS, FIELDS = 4 * 53, 37, 0b1011001110
GATE_OPENS, GATE_CLOSES = 2, 3
STROBES = ("photon", "gap", "coincidence", "overflow", "loss", "step")


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    ports = {"enable": 1, "detector": 2, "gate": 1, "tracked_fields": 10, "restart": 1, "word_ready": 1}
    outputs = {"word": 32} | dict.fromkeys(["word_valid", "word_phase", "dither", *STROBES], 1)
    directory = tmp_path_factory.mktemp("inputs")
    submodules = [f"photonest_{name}" for name in ("sampler", "dither", "timestamper", "words", "queue")]
    return VectorSimulation(directory, "photonest_inputs", ports | INPUT_SETTING_BITS, outputs, submodules)


def make_bundle(is_dithered=False, channel_count=1, tracked_count=0):
    """The unit of time is a tick, and a lifetime so short that the encoder accepts any gate."""
    modulation = Modulation("delta", 1.0, PERIOD_TICKS * 1000.0) if is_dithered else None
    marking = Marking(modulation, channel_count)
    return replace(make_random_bundle(0, TICK_S / 1000, marking, tracked_count=tracked_count), tick=1000.0)


def draw_pulses(rng, tick_count, probability):
    """Return the levels of both detectors at each tick. A pulse lasts one tick, or more where two merge."""
    levels = (rng.random((2, tick_count)) < probability).astype(np.uint8)
    levels[:, : 2 * START_CLOCK] = levels[:, -400:] = 0
    return levels[0] | levels[1] << 1


def encode_levels(bundle, detector, gate=None, delay_ticks=0):
    """Return the host's words and their times for the rising edges of `detector`."""
    signals = [detector & 1, detector >> 1] + ([] if gate is None else [gate, 1 - gate])
    edges = np.diff(np.array(signals, np.int8), prepend=np.int8(0)).T[2 * START_CLOCK :] == 1
    # In one tick, an edge of the gate precedes the pulses.
    order = np.roll(np.arange(len(signals)), -2)
    tags, columns = np.nonzero(edges[:, order])
    gate_channels = () if gate is None else (GATE_OPENS, GATE_CLOSES)
    options = TagOptions((0, 1), gate_channels=gate_channels, phase_offset_s=delay_ticks * TICK_S)
    code = bundle.network.code
    encoder = TagEncoder(bundle.marking, bundle.tick, code.tick_bits, options, bundle.tick, bundle.lifetime_s)
    words, times, _, _ = encoder.encode(np.ascontiguousarray(tags), order[columns])
    encoder.commit()
    fields = FIELDS << 21 if code.tracked_count else 0
    return words.astype(np.int64) | fields, times + 2 * START_CLOCK, encoder


def run_inputs(inputs, bundle, detector, ready=1, gate=0, restart=0, peak_rate=1e5, **options):
    """Return the response, the accepted words and their clocks."""
    clock_count = len(detector) // 2
    settings = compute_front_end_settings(bundle, CLOCK_MHZ, 2 * STEP_CLOCKS * TICK_S, peak_rate, **options)
    response = inputs.run(
        clock_count,
        enable=np.arange(clock_count) >= START_CLOCK,
        detector=detector,
        gate=gate,
        tracked_fields=FIELDS,
        word_ready=ready,
        restart=restart,
        **{name: settings[name] for name in INPUT_SETTING_BITS},
    )
    for name in (*STROBES, "word_valid"):
        getattr(response, name)[:START_CLOCK] = 0  # The registers start with random values.
    clocks = np.flatnonzero(response.word_valid[:-1] & np.broadcast_to(ready, clock_count)[1:])
    return response, response.word[clocks], clocks + 1


def flag_gaps(words, is_kept, is_gap=None):
    """Return the kept words. The first, and the first from each gap on, have the gap flag."""
    gap_counts = np.cumsum(~is_kept if is_gap is None else is_gap)[is_kept]
    return words[is_kept] | GAP_FLAG * (np.diff(gap_counts, prepend=-1) > 0)


@pytest.mark.parametrize("tracked_count", [0, 1])
@pytest.mark.parametrize("channel_count", [1, 2])
@pytest.mark.parametrize(("is_dithered", "delay_ticks"), [(False, 0), (True, 0), (True, 104), (True, 130)])
@pytest.mark.parametrize("uses_gate", [False, True])
def test_the_words_equal_the_host_encoders(
    inputs, uses_gate, is_dithered, delay_ticks, channel_count, tracked_count
):
    rng = np.random.default_rng(delay_ticks + channel_count)
    bundle = make_bundle(is_dithered, channel_count, tracked_count)
    detector = np.concatenate([draw_pulses(rng, 10_000, probability) for probability in (0.2, 0.02, 0.002)])
    gate = np.cumsum((rng.random(len(detector)) < 0.02) & (np.arange(len(detector)) > 2 * START_CLOCK)) % 2
    response, words, clocks = run_inputs(
        inputs,
        bundle,
        detector,
        gate=gate,
        uses_gate=uses_gate,
        modulator_delay_s=delay_ticks * TICK_S,
        peak_rate=1e7,  # so that coincidences are no gaps
    )
    # The pin inverts instead of delaying the marks by a further half period.
    is_inverted, delay_ticks = divmod(delay_ticks, PERIOD_TICKS // 2)
    expected, times, encoder = encode_levels(bundle, detector, gate if uses_gate else None, delay_ticks)
    assert len(words) > 1000 and np.array_equal(words, flag_gaps(expected, np.ones(len(expected), bool)))
    assert np.array_equal(
        response.word_phase[clocks - 1], bundle.network.code.unpack(expected)[1] // channel_count
    )
    assert response.photon.sum() == encoder.photon_count - encoder.ungated_count
    assert 0 <= response.coincidence.sum() - (np.diff(times) == 0).sum() <= bundle.marking.phase_count
    assert not (response.gap.any() or response.overflow.any() or response.loss.any())

    ticks = 2 * np.arange(len(response.dither) - START_CLOCK)
    expected_pin = is_dithered & ((ticks % PERIOD_TICKS < PERIOD_TICKS // 2) != is_inverted)
    assert np.array_equal(response.dither, np.pad(expected_pin, (START_CLOCK, 0)))
    open_clocks = gate[::2].sum() if uses_gate else len(ticks)
    assert response.step.sum() == pytest.approx(open_clocks / STEP_CLOCKS, abs=1.1)


def test_coincident_pulses_on_marked_channels_are_counted_gaps(inputs):
    bundle, detector = make_bundle(channel_count=2), draw_pulses(np.random.default_rng(0), 40_000, 0.1)
    detector[2 * START_CLOCK : 2 * START_CLOCK + 2] = 1, 0
    response, words, _ = run_inputs(inputs, bundle, detector)
    expected, times, _ = encode_levels(bundle, detector)
    is_kept = np.bincount(times)[times] == 1
    assert np.array_equal(words, flag_gaps(expected, is_kept))
    assert response.coincidence.sum() == response.gap.sum() == (~is_kept).sum() / 2 > 100


def test_a_delay_beyond_the_tick_field_is_a_counted_gap(inputs):
    bundle = make_bundle(True, 2, 1)
    max_ticks = bundle.network.code.max_ticks
    # Each phase's clock runs for half of the time, and these pulses are all in phase 0.
    exposures = np.cumsum([5, 7, max_ticks, 9, max_ticks + 1, 11, 13])
    ticks = 2 * START_CLOCK + exposures + exposures // (PERIOD_TICKS // 2) * (PERIOD_TICKS // 2)
    detector = np.zeros(ticks[-1] // 2 * 2 + 100, np.uint8)
    detector[ticks] = 1
    response, words, _ = run_inputs(inputs, bundle, detector)
    assert np.array_equal(words, flag_gaps(encode_levels(bundle, detector)[0], np.arange(6) != 3))
    assert response.overflow.sum() == response.gap.sum() == 1


def test_pulses_that_a_full_fifo_loses_are_a_counted_gap(inputs):
    bundle, detector = make_bundle(), np.zeros(20_000, np.uint8)
    # Distinct delays identify the words.
    detector[2 * START_CLOCK + np.cumsum(np.arange(2, 190))] = 1
    clocks = np.arange(len(detector) // 2)
    response, words, _ = run_inputs(inputs, bundle, detector, ready=(clocks < 100) | (clocks > 3000))
    expected, times, _ = encode_levels(bundle, detector)
    is_kept = np.isin(expected, words % GAP_FLAG)
    assert np.array_equal(words, flag_gaps(expected, is_kept))
    assert response.loss.sum() == (~is_kept).sum() > 10 and response.gap.sum() == 1
    assert (is_kept & (times > 2 * 93) & (times < 2 * 2990)).sum() == 64 + 1


def test_a_stalling_core_loses_nothing_at_10_million_pulses_a_second(inputs):
    rng = np.random.default_rng(2)
    bundle, detector = make_bundle(True), draw_pulses(rng, 1_000_000, 5.2e6 * TICK_S)
    # 24 table columns take 6 clocks a delay, and here each window stalls the core for 100 more.
    clocks = np.arange(len(detector) // 2)
    response, words, _ = run_inputs(inputs, bundle, detector, ready=(clocks % 6 == 0) & (clocks % 4000 > 100))
    expected = encode_levels(bundle, detector)[0]
    assert len(expected) / (len(detector) * TICK_S) > 1e7 and response.coincidence.sum() > 500
    assert np.array_equal(words, flag_gaps(expected, np.ones(len(expected), bool)))


def test_a_word_takes_8_clocks_and_a_restart_flags_the_next(inputs):
    detector = np.zeros(400, np.uint8)
    detector[[40, 80, 121, 160, 200]] = 1
    response, words, clocks = run_inputs(inputs, make_bundle(), detector, restart=np.arange(200) == 75)
    assert words.tolist() == [40 | GAP_FLAG, 41, 39 | GAP_FLAG, 40] and not response.gap.any()
    assert clocks.tolist() == [48, 68, 88, 108]
