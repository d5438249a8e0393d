"""The controller's arguments, its safe state, live sources and `photonest lock`."""

import json
import signal
from dataclasses import replace
from threading import Semaphore

import numpy as np
import pytest
from typer.testing import CliRunner

from photonest import ActuatorError, Controller, LockState, PhotonestError
from photonest.cli.main import app
from photonest.live.source import LiveSource
from photonest.model.serialization import save_bundle
from photonest.readers.source import PhotonBatch, Source
from servo_models import GridBackend

pytestmark = pytest.mark.slow

SAFE, OPTIONS = -0.125, {"gain": 1.0, "limits": (-1, 1), "safe": 0.0}


def test_a_model_without_a_sign_is_refused(lock_bundle):
    nominal = lock_bundle.monitor.nominal
    symmetric = replace(
        nominal, log_probabilities=nominal.log_probabilities + nominal.log_probabilities[::-1]
    )
    for model in ("tls", replace(lock_bundle, monitor=replace(lock_bundle.monitor, nominal=symmetric))):
        with pytest.raises(PhotonestError, match=r"signed estimate.*\[modulation\]"):
            Controller(model, print, lifetime="10 ns", **OPTIONS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gain": 0}, "gain must not be 0"),
        ({"gain": "2 V"}, "gain: '2 V' is not a frequency"),
        ({"gain": float("nan")}, "gain must be finite"),
        ({"limits": (1, -1)}, "limits must be two finite outputs"),
        ({"safe": 2}, "safe=2 is outside the limits"),
        ({"initial": float("nan")}, "initial=nan is outside the limits"),
        ({"delay": "-1 ms"}, "delay must be a positive time"),
        ({"setpoint": "1 GHz"}, "outside the trained range"),
        ({"dark_rate": -1}, "dark_rate must be finite and not negative"),
    ],
)
def test_an_invalid_argument_is_named(lock_bundle, options, message):
    with pytest.raises(PhotonestError, match=message):
        Controller(lock_bundle, print, **OPTIONS | options)


@pytest.mark.parametrize("hold_at_end", [False, True])
def test_a_normal_end_is_safe_unless_the_output_is_to_hold(create_loop, hold_at_end):
    loop = create_loop(hold_at_end=hold_at_end, initial=0.25)
    with loop.controller:
        output = loop.advance(60)[1][-1]
    assert (loop.commands[0], loop.commands[-1]) == (0.25, output if hold_at_end else SAFE)
    with pytest.raises(PhotonestError, match="has stopped"):
        loop.advance(1)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_the_safe_state(create_loop, signal_number):
    loop = create_loop(hold_at_end=True)
    previous_handler = signal.signal(signal_number, print)  # A background job inherits an ignored SIGINT.
    try:
        with pytest.raises(KeyboardInterrupt), loop.controller:
            loop.advance(20)
            signal.raise_signal(signal_number)
    finally:
        restored_handler = signal.signal(signal_number, previous_handler)
    assert loop.commands[-1] == SAFE and restored_handler is print


def test_invalid_tags_leave_the_safe_state(create_loop):
    loop = create_loop(hold_at_end=True)
    loop.advance(20)
    with pytest.raises(PhotonestError, match=r"backwards.*safe value"):
        loop.controller.feed_tags([5])
    assert loop.commands[-1] == SAFE and loop.controller.state == LockState.STOPPED


@pytest.mark.parametrize(("failure_count", "message"), [(1, "is at its safe value"), (2, "MAY NOT BE SAFE")])
def test_a_failing_actuator_is_sent_the_safe_value(create_loop, failure_count, message):
    loop = create_loop()
    loop.advance(60)
    failures = [TimeoutError("no reply")] * failure_count

    def fail_to_set_output(output):
        if failures:
            raise failures.pop()

    loop.plant.set_output = fail_to_set_output
    with pytest.raises(ActuatorError, match=f"TimeoutError: no reply.*{message}"):
        loop.advance(5)
    assert loop.commands[-1] == SAFE and loop.controller.summary.is_safe == (failure_count == 1)


class PlantSource(LiveSource):
    """Simulates an interval whenever the previous one has been processed, and then falls silent."""

    def __init__(self, plant, interval_count):
        self.plant, self.interval_count, self.ready = plant, interval_count, Semaphore(2)

    def open(self, options, stop):
        def iterate_batches():
            while self.plant.index < self.interval_count and self.ready.acquire(timeout=60):
                yield PhotonBatch(self.plant.advance()[0])
            stop.wait(60)

        return Source("tags", iterate_batches(), unit_s=1e-12)


def test_the_fixed_servo_locks_on_a_live_source_and_holds_when_it_falls_silent(create_loop, lock_bundle):
    loop = create_loop(delay=2, servo="fixed", backend=GridBackend(lock_bundle), window=64, stride=8)
    loop.plant.state, loop.offsets[:] = loop.plant.state._replace(delay=0.0), 0.5
    source, states = PlantSource(loop.plant, 100), []
    source.ready.release()  # The first window needs three intervals.

    def release_source(rows):
        states.append(rows.lock_state[-1])
        if rows.status[-1] != "silent":
            source.ready.release()
        elif loop.plant.index == 100:
            loop.controller.stop()

    loop.controller.run(source, callback=release_source, timeout="1 s")
    assert np.abs(loop.plant.values[-30:]).max() < 0.2 and loop.commands[-1] == SAFE
    assert states[-2:] == [LockState.LOCKED, LockState.HOLDING]


def test_a_live_source_is_locked_until_it_falls_silent(create_loop, tmp_path):
    # The next interval's photons end an interval, which is a delay of one interval.
    loop = create_loop(delay=1, hold_at_end=True)
    loop.plant.state, loop.offsets[:] = loop.plant.state._replace(delay=0.0), 1.0
    source = PlantSource(loop.plant, 200)

    def release_source(rows):
        if rows.status[-1] != "silent":
            source.ready.release()
        elif loop.plant.index == 200:
            loop.controller.stop()

    result = loop.controller.run(source, tmp_path / "rows.csv", callback=release_source, timeout="1 s")
    assert np.abs(loop.plant.values[-50:]).max() < 0.2 and loop.commands[-1] == SAFE
    assert result.lock.is_safe and result.lock.seconds_by_state["locked"] > 0.02
    rows = np.genfromtxt(tmp_path / "rows.csv", delimiter=",", names=True)
    assert rows["lock_state"][[5, -1]].tolist() == [LockState.CHECKING, LockState.HOLDING]
    assert rows["actuator_output"][-1] == pytest.approx(-1, abs=0.2)


@pytest.fixture
def invoke_lock(lock_bundle, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # Restores the path that the command extends.
    save_bundle(lock_bundle, tmp_path / "model.photonest")
    (tmp_path / "laser.py").write_text("def set_output(value):\n    print('output', value)\n")
    return lambda line: CliRunner().invoke(
        app, ["lock", "model.photonest", *line.split()], catch_exceptions=False
    )


def test_the_command_drives_an_actuator_function(invoke_lock, create_loop, tmp_path):
    plant = create_loop().plant
    np.concatenate([plant.advance()[0] for _ in range(100)]).tofile("tags.bin")
    result = invoke_lock(
        "tags.bin --input-format int64 --unit 1ps --duration 2s -o rows.jsonl --summary summary.json "
        "--actuator laser.py:set_output --gain -2MHz --limits -10,10 --delay 1ms --initial 1 --safe -3"
    )
    outputs = [float(line.split()[1]) for line in result.stdout.splitlines()]
    assert (outputs[0], outputs[-1]) == (1, -3) and "The actuator is at its safe value, -3." in result.stderr
    assert json.loads((tmp_path / "summary.json").read_text())["lock"]["is_safe"]
    rows = [json.loads(line) for line in (tmp_path / "rows.jsonl").read_text().splitlines()]
    assert rows[-1]["actuator_output"] == pytest.approx(outputs[-2], abs=1e-4)
    assert sum(row["status"] != "silent" for row in rows) == 99


def test_the_simulation_beats_the_conventional_lock_on_jumps(invoke_lock, tmp_path):
    result = invoke_lock("simulate --duration 0.6s --jump-spacing 40ms -o rows.csv --summary summary.json")
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["controller"]["median"] < summary["conventional"]["median"]
    assert summary["controller"]["rms"] < summary["conventional"]["rms"] < summary["unlocked"]["rms"] / 4
    assert f"{summary['controller']['rms'] / (2 * np.pi * 1e6 * 10e-9):.3g} MHz" in result.stdout
    assert len((tmp_path / "rows.csv").read_text().splitlines()) == 3001


def test_the_simulation_runs_the_fixed_servo(invoke_lock, tmp_path):
    result = invoke_lock("simulate --servo fixed --expected-diffusion 1MHz --duration 0.2s -o rows.csv")
    names = np.genfromtxt(tmp_path / "rows.csv", delimiter=",", names=True).dtype.names
    assert "actuator_output" in names and "delta_tracked" not in names and "photonest lock" in result.stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tags.bin --gain 1MHz --safe 0", "needs --actuator, --limits, --delay"),
        ("tags.bin --jumps 1MHz", "--jumps cannot be used"),
        ("simulate --actuator laser.py:set_output", "--actuator cannot be used"),
        ("simulate --limits 5", "--limits takes two outputs"),
        ("simulate --coupling-drift 15", "below 100%"),
        ("x --actuator laser.py:absent --gain 1 --limits 0,1 --delay 0 --safe 0", "no function 'absent'"),
    ],
)
def test_the_command_names_a_wrong_option(invoke_lock, line, message):
    with pytest.raises(PhotonestError, match=message):
        invoke_lock(line)
