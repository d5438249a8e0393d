"""The lock's host, registers and telemetry, through the serial port of the simulated board."""

import csv
import json
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from rich.console import Console

from nominal_delays import LOCK_MODEL_PATH, count_blocks, draw_phase_delays
from photonest import BoardLock, Estimates, Gains, LockState, PhotonestError, Wiring, load_bundle
from photonest.board import serial_core
from photonest.board.compact.format import ModelRegister
from photonest.board.faults import LinkError
from photonest.board.interface import GAP_FLAG, Register
from photonest.board.lock import command, session
from photonest.board.lock.port import LockPort
from photonest.board.lock.registers import PRIOR_FIELDS, SETTINGS_WORDS, Command, LockRegister
from photonest.board.lock.telemetry import TelemetryParser
from photonest.board.lock_guard import LockRunningError
from photonest.board.serial_board import SerialBoard
from photonest.board.serial_protocol import MAX_RESPONSE_WORDS
from photonest.cli.board_lock import LockView
from photonest.live.view import TerminalView
from photonest.model.serialization import save_bundle
from photonest.model.tracked_input import FIELD_BITS
from simulated_ulx3s import OUTPUT_PINS, SLOW_TIMEOUT_S, STROBES, SimulatedUlx3s

BUNDLE = load_bundle(LOCK_MODEL_PATH)
GAINS, WIRING = Gains("-20 MHz", (0.5, 2.0), 1.25, "5 us"), Wiring(gate=True)
HALF_PERIOD_TICKS = round(BUNDLE.marking.modulation.period / BUNDLE.tick / 2)
GATE, FIELDS_SHIFT = 4, 31 - sum(FIELD_BITS)


class Light:
    """Sends pulses while the gate is open, so that the serial port's simulated time is no part of a delay."""

    def __init__(self, ulx3s):
        self.ulx3s, self.rng, self.offsets = ulx3s, np.random.default_rng(0), [0, 0]
        self.rows = self.ulx3s.run_pins([0, 0])
        is_high = self.rows["pins"] >> OUTPUT_PINS.index("dither") & 1
        self.origin = 2 * self.rows["clock"][np.flatnonzero(np.diff(is_high, prepend=0) == 1)[-1]]
        self.rows = self.ulx3s.run_pins()

    def send_pulses(self, clock_count, delta=0.0, efficiency=0.28, poisson_ticks=None):
        parts = [self.rows, self.ulx3s.run_pins([0, 0])]
        ticks = np.arange(2 * clock_count)
        phases, pulses = (ticks + 2 * self.ulx3s.clock - self.origin) // HALF_PERIOD_TICKS % 2, []
        for phase in (0, 1):
            delays = draw_phase_delays(BUNDLE, phase, delta, efficiency, clock_count // 8, self.rng)
            if poisson_ticks:
                delays = 1 + self.rng.geometric(1 / (poisson_ticks - 1), clock_count // 8)
            phase_ticks, times = ticks[phases == phase], np.cumsum([self.offsets[phase], *delays])
            pulses.append(phase_ticks[times[times < len(phase_ticks)]])
            self.offsets[phase] = times[len(pulses[-1])] - len(phase_ticks)
        pulses, levels = np.sort(np.concatenate(pulses)), np.zeros(len(ticks) + 4000, np.uint8)
        levels[ticks] = GATE
        np.bitwise_or.at(levels, pulses, (1 << np.arange(len(pulses)) % 2).astype(np.uint8))
        self.rows = np.concatenate([*parts, self.ulx3s.run_pins(levels), self.ulx3s.run_pins()])

    def select_rows(self, strobe):
        return self.rows[self.rows["strobes"] >> STROBES.index(strobe) & 1 == 1]

    @property
    def words(self):
        return self.select_rows("word")["word"] % GAP_FLAG


@pytest.fixture(scope="module")
def ulx3s(rtl_program):
    with pytest.MonkeyPatch.context() as monkeypatch, SimulatedUlx3s(rtl_program) as simulation:
        monkeypatch.setattr(serial_core, "FIRST_RETRANSMISSION_S", SLOW_TIMEOUT_S)
        monkeypatch.setattr(command, "TIMEOUT_S", SLOW_TIMEOUT_S)
        monkeypatch.setattr(session, "STATUS_INTERVAL_S", 0)
        with attach(simulation) as lock:
            lock.start(GAINS, WIRING)
        yield simulation


@pytest.fixture
def light(ulx3s):
    """Restarts the loop with the model and the settings that the board has."""
    with open_port(ulx3s) as core:
        for name in ("STOP", "START"):
            ulx3s.run_pins()
            LockPort(core).send_command(Command[name])
    return Light(ulx3s)


def attach(ulx3s, model=LOCK_MODEL_PATH, **options):
    return BoardLock(model, ulx3s.device, timeout_s=SLOW_TIMEOUT_S, **options)


def open_port(ulx3s):
    return closing(serial_core.SerialCore(ulx3s.device, SLOW_TIMEOUT_S, resets=False))


def poll_all(lock):
    parts = [lock.poll()]
    while not lock.session.is_drained:
        parts.append(lock.poll())
    return Estimates.concatenate(parts)


def test_rows_equal_the_servos_inputs_and_the_tracked_value_returns_to_the_network(ulx3s, light):
    with attach(ulx3s) as lock:
        view = LockView(lock)
        view.callback = terminal = TerminalView(view, "nowhere", view.describe_loop)
        parts = []
        for _ in range(3):
            light.send_pulses(50_000, delta=0.3)
            parts.append(poll_all(lock))
        result = lock.summarize()
    rows, results = Estimates.concatenate(parts), light.select_rows("result")
    period = rows.window[1]
    assert rows.window.tolist() == list(range(0, len(results), period)) and period > 1
    means, sigmas, scores = BUNDLE.decode(results["result"][::period])
    assert np.array_equal(np.c_[rows.means, rows.sigmas, rows.drift_score], np.c_[means, sigmas, scores])
    assert np.allclose(np.diff(rows.time), np.diff(results["clock"][::period]) / 87.5e6, rtol=1e-9)
    assert not {"drift", "suspect"} & set(rows[5:].to_dict()["status"])

    assert (parts[0].quantity_sigmas > 0.05).all() and (parts[-1].quantity_sigmas < 0.02).all()
    assert abs(rows.quantity_means[-1, 0] - 0.28) < 3 * rows.quantity_sigmas[-1, 0]
    # The error is positive, whatever the output, and so is the correction for a negative gain.
    assert rows.actuator_output[-1] == pytest.approx(result.status.output, abs=0.05)
    assert result.status.output > 1.35 and result.status.has_tracked_value
    assert result.counters["windows"] == len(results) and result.counters["photons"] == len(light.words) + 2
    assert result.counters["dropped_estimates"] == result.counters["dropped_histograms"] == 0

    console = Console(width=100, height=20, record=True)
    console.print(terminal)
    assert f"at {result.status.output:.4f} V" in console.export_text()


def test_a_full_fifo_drops_whole_records_and_counts_them(ulx3s, light):
    parser, parts = TelemetryParser(BUNDLE.monitor.bin_count, BUNDLE.monitor.block_length), []
    with open_port(ulx3s) as core:
        port = LockPort(core)
        for clock_count, read_count in ((300_000, 1), (20_000, 5)):
            light.send_pulses(clock_count, poisson_ticks=17.5)  # 10 million pulses a second
            parts += [port.read_telemetry(MAX_RESPONSE_WORDS) for _ in range(read_count)]
        counters = port.read_counters()
        assert core.read(LockRegister.TELEMETRY) == 0
        period = port.settings["skipped_estimates"] + 1
    records, expected = parser.parse(np.concatenate(parts)), count_blocks(BUNDLE, light.words)
    assert np.array_equal(records.histograms, expected[records.block_indices])
    assert 0 < counters["dropped_histograms"] == len(expected) - len(records.histograms)
    assert records.block_indices[-1] == len(expected) - 1

    results, fields = light.select_rows("result")["result"], records.estimates
    actual = np.column_stack([fields[name] for name in ("mean", "variance", "drift", "flags")])
    assert np.array_equal(actual, results[fields["index"]])
    assert 0 < counters["dropped_estimates"] == len(results[::period]) - len(actual)
    assert counters["losses"] == 0


def test_the_slow_alarm_holds_the_loop_beyond_its_host(ulx3s, light):
    with attach(ulx3s) as lock:
        light.send_pulses(80_000, poisson_ticks=50)
        assert poll_all(lock).status[-1] == "drift"
        result = lock.summarize()
    assert result.status.is_held_by_alarm and result.alarm_causes and "stays so" in result.format_summary()

    with attach(ulx3s) as lock:
        light.send_pulses(60_000, delta=0.5)
        rows = poll_all(lock)
        assert (
            len(rows) > 5 and not (rows.status == "ok").any() and (rows.lock_state == LockState.HOLDING).all()
        )
        assert (rows.actuator_output == result.status.output).all()
        lock.resume()
        light.send_pulses(30_000, delta=0.5)
        assert poll_all(lock).actuator_output[-1] > result.status.output
        assert not lock.get_status().is_held_by_alarm


def test_the_tracked_fields_return_to_the_prior_without_a_host(ulx3s, light):
    with open_port(ulx3s) as core:
        LockPort(core).write_tracked_fields(0x355, timeout_s=0.7e-3)
    light.send_pulses(140_000, poisson_ticks=500)
    fields, clocks = light.words >> FIELDS_SHIFT, light.select_rows("word")["clock"]
    assert fields[np.flatnonzero(np.diff(fields, prepend=-1))].tolist() == [0x355, PRIOR_FIELDS]
    assert 0.7e-3 < np.ptp(clocks[fields == 0x355]) / 87.5e6 < 1.5e-3


def test_silence_gives_a_row_with_the_output(ulx3s, light, monkeypatch):
    monkeypatch.setattr(session, "SILENCE_S", 0.7e-3)
    with attach(ulx3s) as lock:
        assert not len(lock.poll())
        light.send_pulses(70_000, poisson_ticks=1e6)
        rows = lock.poll()
        assert not len(lock.poll())
    assert rows.to_dict()["status"].tolist() == ["silent"] and rows.lock_state[0] == LockState.HOLDING
    assert rows.actuator_output[0] == pytest.approx(GAINS.safe, abs=1e-4)


def test_nothing_that_another_host_tries_disturbs_the_loop(ulx3s, light):
    light.send_pulses(20_000, delta=0.5)
    with open_port(ulx3s) as core:
        status, settings = (port := LockPort(core)).read_status(), port.settings
        # A host that dies while it writes settings, and one that would load a model.
        for word_count in (SETTINGS_WORDS - 1, SETTINGS_WORDS + 1):
            port.send_command(Command.OPEN_SETTINGS)
            core.write_burst(LockRegister.SETTINGS, np.zeros(word_count, np.uint32))
            port.send_command(Command.COMMIT_SETTINGS | Command.START)
        core.write(ModelRegister.DATA, 0)
        core.write(Register.WINDOW, 0)
        with pytest.raises(PhotonestError, match="did not accept the settings step_clocks"):
            port.write_settings(settings | {"step_clocks": 2})
    with pytest.raises(LockRunningError, match="--stop"):
        SerialBoard("tls", ulx3s.device, timeout_s=SLOW_TIMEOUT_S)
    other_network = replace(BUNDLE.network, variance_table=BUNDLE.network.variance_table + 1)
    with pytest.raises(PhotonestError, match=f"runs design {BUNDLE.network.design_id:08x}"):
        attach(ulx3s, replace(BUNDLE, network=other_network))
    with attach(ulx3s) as lock:
        with pytest.raises(LockRunningError):
            lock.start(GAINS)
        assert lock.get_status() == status != replace(status, output=GAINS.safe)
        light.send_pulses(20_000, delta=-0.5)
        assert len(poll_all(lock)) > 2 and lock.get_status().output < status.output
    with open_port(ulx3s) as core:
        assert LockPort(core).settings == settings


def test_new_gains_apply_to_the_running_loop(ulx3s, light):
    with attach(ulx3s) as lock:
        light.send_pulses(20_000, delta=0.5)
        output = lock.get_status().output
        with pytest.raises(PhotonestError, match="cannot change uses_gate"):
            lock.update(GAINS, Wiring())
        lock.update(replace(GAINS, gain="20 MHz", limits=(1.2, 2.0), setpoint="0.5 MHz"))
        assert lock.get_status().output == output > 1.25
        light.send_pulses(60_000, delta=0.8)
        assert lock.get_status().output == pytest.approx(1.2, abs=1e-4)
        lock.update(GAINS, WIRING)


def test_a_pulled_cable_ends_the_host_alone(ulx3s, light, tmp_path):
    def close_port(rows):
        lock.source.open_registers().close()

    with attach(ulx3s, callback=close_port) as lock:
        light.send_pulses(20_000)
        with pytest.raises(LinkError, match=r"loop continues as it was.*keeps its \d rows"):
            lock.run(output=tmp_path / "rows.csv")
    with attach(ulx3s) as lock:
        assert lock.get_status().is_locked


def test_the_command_line(ulx3s, light, photonest, tmp_path, monkeypatch):
    def run_lock(*arguments, model=LOCK_MODEL_PATH, expected_status=0):
        status, output, errors = photonest("lock", model, "--board", ulx3s.device, *arguments)
        assert status == expected_status, errors
        return output + errors

    assert "held on request, at 1.2500 V" in run_lock("--hold")
    assert "continues by itself" in run_lock("--resume")
    assert "stopped, at 1.2500 V" in run_lock("--stop", model="tls")
    assert "give --gain, --limits, --safe, --delay" in run_lock(expected_status=1)
    save_bundle(replace(BUNDLE, lifetime_s=BUNDLE.lifetime_s * 0.875), other := tmp_path / "pynq.photonest")
    message = run_lock("--open-loop", "1", model=other, expected_status=1)
    assert "built for a tick of 5 ns, and this board's has a tick of 5.71 ns" in message

    def send_light_and_run(lock, *arguments, **options):
        source = Light(ulx3s)
        lock.callback = lambda rows: source.send_pulses(40_000, delta=0.4)
        source.send_pulses(10_000, delta=0.4)
        return run(lock, *arguments, **options)

    run = BoardLock.run
    monkeypatch.setattr(BoardLock, "run", send_light_and_run)
    files = ("-o", tmp_path / "rows.csv", "--summary", tmp_path / "summary.json")
    assert "stopped, at 0.7000 V" in run_lock("--open-loop", "0.7", "--gate", "--duration", "1ms", *files)
    summary = json.loads((tmp_path / "summary.json").read_text())
    rows = list(csv.DictReader((tmp_path / "rows.csv").read_text().splitlines()))
    assert len(rows) == sum(summary["rows_by_status"].values()) > 10
    assert {row["actuator_output"] for row in rows} == {"0.700008"}
    assert summary["mean_estimate"] == pytest.approx(0.4, abs=0.1)

    gains = ("--gain=-20MHz", "--limits", "0.5,2", "--safe", "1.25", "--delay", "5us", "--gate")
    assert "continues by itself" in run_lock(*gains, "--detach")
