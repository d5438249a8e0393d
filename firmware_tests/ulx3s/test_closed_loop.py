"""The whole design in closed loop with a simulated atom, at its pins and with no host attached."""

from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from closed_loop import BRIGHT_ATOM_PATH, CLOCK_S, ClosedLoop, run_reference_loop, summarize_episodes
from photonest.board import serial_core
from photonest.board.lock.port import LockPort
from photonest.board.lock.registers import Command
from photonest.board.lock.timing import MAX_CORE_LATENCY_CLOCKS, compute_core_latency_clocks
from photonest.board.serial_board import SerialBoard
from photonest.model.serialization import load_bundle
from simulated_ulx3s import SLOW_TIMEOUT_S, SimulatedUlx3s, assert_equals_reference

DELAY_CLOCKS, DURATION_S, BURST_CLOCKS = 437, 0.016, 200_000


@pytest.fixture(scope="module")
def ulx3s(rtl_program):
    with pytest.MonkeyPatch.context() as monkeypatch, SimulatedUlx3s(rtl_program) as simulation:
        monkeypatch.setattr(serial_core, "FIRST_RETRANSMISSION_S", SLOW_TIMEOUT_S)
        yield simulation


@pytest.fixture(scope="module")
def run(ulx3s):
    """The atom, then Poisson pulses at 10 million a second. Only then a host attaches, and stops the loop."""
    loop = ClosedLoop(ulx3s, BRIGHT_ATOM_PATH, DELAY_CLOCKS)
    byte_count = ulx3s.byte_count
    trace = loop.run_atom("28 %", DURATION_S, seed=0)
    burst_clock = ulx3s.clock
    loop.send_poisson_pulses(1e7, BURST_CLOCKS, seed=0)
    reference = run_reference_loop(loop)
    assert ulx3s.byte_count == byte_count

    loop.recorder.run_clocks(0)
    with closing(serial_core.SerialCore(ulx3s.device, SLOW_TIMEOUT_S)) as core:
        counters = (port := LockPort(core)).read_counters()
        port.send_command(Command.STOP)
    loop.recorder.run_clocks(0)
    loop.recorder.run_clocks(2**14)
    high_clocks = ulx3s.high_clocks
    loop.recorder.run_clocks(0)
    return SimpleNamespace(
        loop=loop,
        episodes=summarize_episodes(trace),
        reference=reference,
        burst_clock=burst_clock,
        counters=counters,
        duty_cycle=high_clocks / 2**14,
    )


@pytest.mark.parametrize(("name", "initial_error_mhz"), [("start", 4.5), ("dimmed", 0), ("unblocked", 2)])
def test_the_loop_acquires_and_holds_the_line(run, name, initial_error_mhz):
    episode = run.episodes[name]
    assert abs(episode.samples.detuning[0]) >= initial_error_mhz
    assert episode.lock_time_s < 0.5e-3
    assert episode.rms_mhz < 0.6  # half the error of one window
    assert np.abs(episode.settled.detuning).max() < 2
    assert episode.settled.locked.mean() > 0.95


def test_the_output_is_constant_and_unlocked_while_the_beam_is_blocked(run):
    blocked, last_code = run.episodes["blocked"], run.episodes["dimmed"].samples.code[-1]
    assert np.ptp(blocked.samples.code[10:]) == 0 and not blocked.samples.locked[10:].any()
    assert np.abs(blocked.samples.code - last_code).max() < 600  # 0.5 MHz


def test_the_words_results_and_dac_codes_equal_the_reference_loops(run):
    reference = run.reference
    for expected, actual in (reference.words, reference.results, reference.codes):
        assert len(expected) > 500 and np.array_equal(actual, expected)
    # A word or two may be on their way to the core when the servo requests a new window.
    lags = reference.flagged_indices[1:] - reference.restart_indices
    assert len(lags) >= 3 and lags.min() >= 0 and lags.max() <= 3


def test_the_dac_follows_within_5_us_with_the_largest_network_that_a_build_allows(run):
    spare_clocks = MAX_CORE_LATENCY_CLOCKS - compute_core_latency_clocks(run.loop.model.bundle.network)
    print("clocks:", np.percentile(run.reference.latency_clocks, [0, 50, 100]), "spare:", spare_clocks)
    assert (run.reference.latency_clocks.max() + spare_clocks) * CLOCK_S <= 5e-6


def test_no_pulse_is_lost_at_10_million_a_second(run):
    tags = run.loop.recorder.get_tags()[0]
    burst_count = (tags >= 2 * run.burst_clock).sum()
    assert burst_count == pytest.approx(1e7 * BURST_CLOCKS * CLOCK_S, rel=0.02)
    expected = {"photons": len(tags), "coincidences": (np.diff(tags) == 0).sum(), "gaps": 0, "losses": 0}
    assert expected.items() <= run.counters.items() and expected["coincidences"] > 200
    window_count = (run.reference.result_clocks > run.burst_clock).sum()
    assert window_count > 0.95 * burst_count / run.loop.configuration.stride


def test_a_stop_sets_the_safe_output_and_returns_the_core_to_the_host(run, ulx3s):
    recorder = run.loop.recorder
    assert recorder.dac.updates[0][1] == 0  # as at the DAC's power-on
    assert (recorder.dac.code, recorder.dither, recorder.locked) == (2**15, 0, 0)
    assert run.duty_cycle == 0.5
    with SerialBoard(
        load_bundle(BRIGHT_ATOM_PATH), ulx3s.device, cross_check=0, timeout_s=SLOW_TIMEOUT_S, reloads=0
    ) as board:
        assert_equals_reference(board, 300, 128, 16)
