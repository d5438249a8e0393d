"""The shipped model on nominal and anomalous simulated photon streams."""

import numpy as np
import pytest

from experiments import make_experiment
from photonest.api import Estimator, Status, load_bundle
from photonest.streaming import status as status_module

TLS = load_bundle("tls")
APPARATUS = make_experiment().apparatus


def simulate_delays(window_count, seed=0, **values):
    return APPARATUS.simulate(APPARATUS.midpoint | values, 1, 48 * window_count, np.random.default_rng(seed))[
        0
    ]


def compute_statuses(*streams, **options):
    return Estimator(TLS, **options).feed(np.concatenate(streams)).status


@pytest.mark.parametrize("delta", [0.0, 0.5, 1.2])
def test_nominal_stream_is_ok_within_six_windows(delta):
    statuses = compute_statuses(simulate_delays(5000, delta=delta))
    assert Status.DRIFT not in statuses
    assert Status.OK in statuses[:6]
    assert np.mean(statuses == Status.OK) > 0.99


def test_a_change_of_the_detuning_is_not_drift():
    rng = np.random.default_rng(0)
    segments = [
        simulate_delays(8, seed, delta=rng.uniform(0, 2.1))[: rng.integers(20, 384)] for seed in range(500)
    ]
    assert Status.DRIFT not in compute_statuses(*segments)


def test_detuning_outside_the_trained_range_has_status_edge():
    statuses = compute_statuses(simulate_delays(500, delta=2.6))
    assert np.mean(statuses == Status.EDGE) > 0.75
    assert np.mean(statuses == Status.OK) < 0.08


@pytest.mark.parametrize("stride", [48, 7])
def test_a_weaker_drive_raises_the_alarm_and_recovery_clears_it(stride):
    statuses = compute_statuses(
        simulate_delays(50), simulate_delays(60, 1, omega=0.7), simulate_delays(80, 2), stride=stride
    )
    by_window = statuses[(np.arange(188) * 48) // stride]
    assert Status.DRIFT not in by_window[:49]
    assert (by_window[65:108] == Status.DRIFT).all()
    assert Status.DRIFT not in by_window[140:]


@pytest.mark.parametrize("seed", range(20))
def test_anomalous_stream_is_never_ok(seed):
    rng = np.random.default_rng(seed)
    nominal = simulate_delays(100, seed, delta=rng.uniform(0, 2.1))
    laser = rng.exponential(nominal.mean(), nominal.shape)
    blocked = rng.exponential(2000, nominal.shape)
    for delays in (laser, blocked, nominal * 2, nominal / 2, nominal / 1000, np.full(4800, nominal.mean())):
        assert Status.OK not in compute_statuses(delays)


def test_overlapping_windows_do_not_count_their_evidence_twice():
    delays = np.concatenate([simulate_delays(20), simulate_delays(40, 1, omega=0.8)])
    disjoint, overlapping = compute_statuses(delays), compute_statuses(delays, stride=1)
    assert np.argmax(overlapping == Status.DRIFT) == 48 * np.argmax(disjoint == Status.DRIFT) > 0


def test_the_plain_python_loop_of_the_board_gives_the_same_statuses(monkeypatch):
    streams = simulate_delays(30), simulate_delays(30, 2, delta=2.4), simulate_delays(30, 1, omega=0.6)
    compiled = compute_statuses(*streams)
    monkeypatch.setattr(status_module, "_get_compiled_classifier", lambda: status_module._classify_windows)
    assert np.array_equal(compute_statuses(*streams), compiled)
    assert {Status.OK, Status.DRIFT, Status.EDGE} <= set(compiled)
