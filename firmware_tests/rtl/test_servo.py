"""The servo's Verilog against its reference, in Verilator."""

import subprocess
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from photonest.rtl.generate import render_compact_rtl
from photonest.rtl.lock import render_lock_modules
from photonest.rtl.verilator import compile_core
from photonest.servo.design import design_servo
from photonest.servo.lock_model import LockModel
from photonest.servo.loop import ServoLoop
from photonest.servo.reference import Event, Servo
from photonest.servo.settings import FIELDS, WORD_COUNT, ServoSettings, ServoState
from servo_models import GridBackend, create_plant, make_lock_bundle, tabulate_lock_hazards
from vector_simulation import BENCH_PATH

RESET, DISABLE, LOAD = 1 << 6, 1 << 7, 1 << 8
PREAMBLE_CLOCKS, MAX_LATENCY_CLOCKS = WORD_COUNT + 6, 40
OUTPUTS = {"code": (0, 16), "state": (16, 3), "restart": (19, 1), "valid": (20, 1), "locked": (21, 1)}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    directory = tmp_path_factory.mktemp("servo")
    suffixes = ("", "_measurement", "_scale", "_kalman", "_alarm")
    texts = render_lock_modules([f"photonest_servo{suffix}.v" for suffix in suffixes])
    texts["queue.v"] = render_compact_rtl()["photonest_queue.v"]
    texts["wrapper.v"] = Path(__file__).with_name("servo_wrapper.v").read_text()
    for name, text in texts.items():
        (directory / name).write_text(text)
    return compile_core(directory, tuple(texts), "wrapper", BENCH_PATH)


def encode_events(settings, events, clocks, clear=RESET):
    """Return a stimulus that loads `settings` during `clear`, and then strobes `events` at `clocks`."""
    stimulus = np.zeros((PREAMBLE_CLOCKS + clocks[-1] + 100, 4), np.int64)
    stimulus[: PREAMBLE_CLOCKS - 2, 0] = clear
    stimulus[:WORD_COUNT, 0] |= LOAD
    stimulus[:WORD_COUNT, 2] = settings.to_words()
    body, (kinds, operands) = stimulus[PREAMBLE_CLOCKS:], events.T[:2]
    for kind in (Event.STEP, Event.PHOTON, Event.GAP, Event.RESULT):
        body[clocks[kinds == kind], 0] |= 1 << kind
    is_photon, is_result, is_hold = (kinds == kind for kind in (Event.PHOTON, Event.RESULT, Event.HOLD))
    body[clocks[is_photon], 0] |= operands[is_photon] << 5
    body[clocks[is_result], 0] |= events[is_result, 4] << 9
    body[clocks[is_result], 1:] = events[is_result, 1:4]
    body[:, 0] |= np.append(0, operands[is_hold])[clocks[is_hold].searchsorted(np.arange(len(body)), "right")]
    return stimulus


def simulate(program, stimulus):
    data = stimulus.astype(np.uint32).repeat(2, axis=0).tobytes()
    response = np.frombuffer(
        subprocess.run([program], input=data, capture_output=True, check=True).stdout, np.int64
    )
    return SimpleNamespace(**{name: response >> low & 2**bits - 1 for name, (low, bits) in OUTPUTS.items()})


def check_each_event(program, settings, events):
    """Compare the outputs after each event, and return the reference's."""
    durations = np.where(events[:, 0] == Event.RESULT, MAX_LATENCY_CLOCKS, 10)
    clocks, expected = durations.cumsum() - durations, Servo(settings).apply_events(events)
    response = simulate(program, encode_events(settings, events, clocks))
    starts = PREAMBLE_CLOCKS + clocks
    ends = starts + durations - 1
    actual = np.column_stack(
        [response.code[ends], response.state[ends], np.add.reduceat(response.restart, starts)]
    )
    for index in np.flatnonzero((actual != expected).any(axis=1))[:1]:
        pytest.fail(f"event {index}, {events[index]}: {actual[index]} for {expected[index]} with {settings}")
    assert (response.locked[ends] == (expected[:, 1] == ServoState.LOCKED)).all()
    return expected


def draw_settings(rng, extreme_probability):
    """Timers are short, so that they expire. Each field takes an extreme with `extreme_probability`."""
    ranges = {
        "safe_code": (20000, 40000),
        "low_code": (0, 20000),
        "high_code": (40000, 65535),
        "setpoint": (-300, 300),
        "scale_shift": (7, 14),
        "step_variance": (0, 2000),
        "probe_error": (2000, 20000),
        "phase_mask": (1, 3),
        "alarm_slope": (0, 200),
        "alarm_offset": (-1000, 9000),
        "alarm_cap": (9000, 30000),
        "alarm_threshold": (10000, 70000),
        "near_allowance": (3, 6),
        "dark_allowance": (8, 30),
    } | dict.fromkeys(("window", "pause_count", "settling_steps", "tap_steps", "alarm_spacing"), (0, 4))
    values = {}
    for name, (_, bits, is_signed) in FIELDS.items():
        low = -(2 ** (bits - 1)) * is_signed
        extremes = low, low + 2**bits - 1
        is_extreme = rng.random() < extreme_probability
        values[name] = int(
            rng.choice(extremes) if is_extreme else rng.integers(*ranges.get(name, extremes), endpoint=True)
        )
    return ServoSettings(**values)


def draw_events(rng, segment_count=60, length=50):
    """Each segment has its own count rate, and its own sizes of errors and drift scores."""
    segments = []
    for _ in range(segment_count):
        light = rng.choice([1, 0.1, 0.005], p=[0.6, 0.3, 0.1])
        weights = np.array([0.003, 0.7, light, 0.003, light / 2])
        events = np.zeros((length, 5), np.int64)
        events[:, 0] = rng.choice(5, length, p=weights / weights.sum())
        sigma, offset = 2 ** rng.uniform(0, 16), rng.choice([0, 0, 1, 8]) * rng.normal()
        words = np.column_stack(
            [
                (sigma * rng.normal(offset, 1, length)).clip(-(2**15), 2**15 - 1),
                (sigma**2 * rng.uniform(0, 2, length)).clip(max=2**31 - 1),
                rng.integers(-64, 64, length) * rng.choice([1, 1, 1, 1, 512]),
                rng.choice(4, length, p=[0.88, 0.01, 0.1, 0.01]),
            ]
        )
        events[:, 1:] = words * (events[:, :1] == Event.RESULT)
        events[:, 1] += (events[:, 0] == Event.PHOTON) * rng.integers(2, size=length)
        events[0] = Event.HOLD, rng.random() < 0.05, 0, 0, 0
        segments.append(events)
    return np.concatenate(segments)


@pytest.mark.parametrize("extreme_probability", [0, 0.1, 0.3])
def test_random_events_give_the_references_outputs(program, extreme_probability):
    rng = np.random.default_rng(int(10 * extreme_probability))
    outputs = np.concatenate(
        [
            check_each_event(program, draw_settings(rng, extreme_probability), draw_events(rng))
            for _ in range(12)
        ]
    )
    assert set(outputs[:, 1]) == set(ServoState) - {ServoState.STOPPED}
    assert np.count_nonzero(np.diff(outputs[:, 0])) > 300


@pytest.mark.parametrize("seed", range(8))
def test_coincident_and_consecutive_strobes_depend_only_on_their_order(program, seed):
    rng = np.random.default_rng(seed)
    settings, events = draw_settings(rng, 0), draw_events(rng)
    kinds = events[:, 0]
    # An event shares a clock with its predecessor only if that keeps their order.
    spacings = np.maximum(rng.choice([0, 1, 1, 2, 16], len(events)), np.diff(kinds, prepend=0) <= 0)
    clocks, clock, result_clock = np.empty(len(events), np.int64), 0, -1000
    for index, kind in enumerate(kinds):
        clock += spacings[index]
        if kind == Event.RESULT:
            clock = result_clock = max(clock, result_clock + 120)
        clocks[index] = clock
    expected = Servo(settings).apply_events(events)
    response = simulate(program, encode_events(settings, events, clocks))
    codes = np.append(settings.safe_code, expected[:, 0])
    assert (
        response.code[2:][response.valid[2:] == 1].tolist() == codes[np.diff(codes, prepend=-1) != 0].tolist()
    )
    assert (response.restart[PREAMBLE_CLOCKS:].sum(), response.state[-1]) == (
        expected[:, 2].sum(),
        expected[-1, 1],
    )


def test_a_recorded_lock_with_jumps_a_block_and_saturation_gives_the_references_outputs(program):
    bundle, plant = make_lock_bundle(), create_plant(tabulate_lock_hazards(), 260, delay_periods=1)
    model = LockModel(bundle, bundle.lifetime_s)
    design = design_servo(model, gain=1, limits=(-3, 1), safe=0, delay_s=360e-6)
    loop, traces = ServoLoop(model, design, backend=GridBackend(bundle)), []
    plant.state.offsets[:] = np.repeat([0.6, 2.5, 2.5, 1.5, -1.6], 52)
    plant.state.couplings[110:140] = 0
    for _ in range(plant.interval_count):
        traces.append(loop.feed_tags(*plant.advance()))
        plant.set_output(design.to_output(loop.code))
    events = np.concatenate([trace.events for trace in traces])
    is_wait = events[:, 0] == Event.WAIT
    counts = np.where(is_wait, events[:, 1], 1)
    events[is_wait] = Event.STEP, 0, 0, 0, 0
    outputs = check_each_event(program, design.settings, events.repeat(counts, axis=0))
    assert outputs[-1, 0] == loop.code == design.settings.high_code
    assert {ServoState(state).label for state in outputs[:, 1]} == {
        "acquiring",
        "locked",
        "probing",
        "dark",
        "saturated",
    }


@pytest.mark.parametrize("clear", [RESET, DISABLE])
def test_a_reset_or_a_disable_at_any_clock_gives_the_safe_code_and_a_fresh_start(program, clear):
    rng = np.random.default_rng(0)
    settings, events = replace(draw_settings(rng, 0), window=1), draw_events(rng, 4)
    stimulus = encode_events(settings, events, np.arange(len(events)) * MAX_LATENCY_CLOCKS, clear)
    expected = simulate(program, stimulus)
    first_change = np.argmax(expected.code[PREAMBLE_CLOCKS:] != settings.safe_code) + PREAMBLE_CLOCKS
    assert first_change > PREAMBLE_CLOCKS
    for stop in range(first_change - 30, first_change + 5, 2):
        actual = simulate(program, np.concatenate([stimulus[:stop], stimulus]))
        assert actual.state[stop + 2] == ServoState.STOPPED and not actual.locked[stop + 2]
        start = PREAMBLE_CLOCKS - 3
        assert actual.code[stop + start] == settings.safe_code
        assert (actual.code[stop + start :] == expected.code[start:]).all()
        assert (actual.state[stop + start :] == expected.state[start:]).all()
