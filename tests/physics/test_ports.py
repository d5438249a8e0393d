"""The local oscillator and the two ports of the samplers."""

import cmath
from functools import partial

import numpy as np
import pytest
import qutip
from scipy import stats

from experiments import make_dithered_experiment
from photonest.physics.apparatus import detect_clicks, merge_phases
from photonest.physics.detector import Detector
from photonest.physics.emitters import create_two_level_emitter
from photonest.physics.sampler import create_click_process
from photonest.physics.trajectories import Trajectories

LOWER = qutip.destroy(2)


def make_emitter(ports, delta=0.7, phase=0.5):
    return create_two_level_emitter(delta, 0.4, gamma=1.3, lo_amplitude=0.6, lo_phase=phase, ports=ports)


@pytest.mark.parametrize("ports", [1, 2])
def test_the_oscillator_leaves_the_master_equation_unchanged(ports):
    hamiltonian, collapse = make_emitter(ports).get_matrices()
    actual = qutip.liouvillian(qutip.Qobj(hamiltonian), list(map(qutip.Qobj, collapse)))
    expected = qutip.liouvillian(0.7 * LOWER.dag() * LOWER + 0.4 * qutip.sigmax(), [1.3**0.5 * LOWER])
    assert actual.full() == pytest.approx(expected.full(), abs=1e-12)


@pytest.mark.parametrize("use_trajectories", [False, True])
def test_each_port_counts_the_interfering_fields(use_trajectories):
    emitter, efficiencies = make_emitter(2), (0.9, 0.4)
    process = create_click_process(emitter, efficiencies)
    if use_trajectories:
        process = Trajectories(*emitter.get_matrices(), emitter.get_click_probabilities(*efficiencies))
    delays, ports = process.sample_clicks(8, 20_000, np.random.default_rng(0))
    steady = qutip.steadystate(0.7 * LOWER.dag() * LOWER + 0.4 * qutip.sigmax(), [1.3**0.5 * LOWER])
    for port, sign in enumerate((1, -1)):
        field = LOWER + sign * cmath.rect(0.6, 0.5)
        expected = efficiencies[port] * 1.3 / 2 * qutip.expect(field.dag() * field, steady)
        assert (ports == port).sum() / delays.sum() == pytest.approx(expected, rel=0.015)


def test_only_the_dispersive_quadrature_gives_the_sign():
    def compute_p_value(phase):
        samples = [
            create_click_process(make_emitter(1, delta, phase), 1.0).sample(
                2000, 1, np.random.default_rng(seed)
            )
            for seed, delta in enumerate((0.7, -0.7))
        ]
        return stats.ks_2samp(*map(np.ravel, samples)).pvalue

    assert compute_p_value(0.0) < 1e-10
    assert compute_p_value(np.pi / 2) > 0.01


def test_each_detector_has_its_own_efficiency_dark_counts_and_dead_time():
    rng = np.random.default_rng(0)
    detector = Detector(
        detectors=2, ports=2, efficiency_ratio=0.25, dark_counts_2=0.3, dead_time=0.5, dead_time_2=2.0
    )
    delays, channels = detect_clicks(
        lambda *shape: (rng.exponential(1, shape), None), 1, detector, (1, 10**5), rng
    )
    for channel, (incident_rate, dead_time) in enumerate([(0.8, 0.5), (0.2 + 0.3, 2.0)]):
        spacings = np.diff(delays.cumsum()[channels[0] == channel])
        assert stats.kstest(spacings, stats.expon(dead_time, 1 / incident_rate).cdf).pvalue > 0.01


@pytest.mark.parametrize("assumed_rates", [[3.0, 1.0], [1.0, 3.0]])
def test_merged_phases_draw_few_spare_photons_and_survive_wrong_rates(assumed_rates):
    rng, drawn_counts = np.random.default_rng(0), []

    def draw_poisson(rate, stream_count, length):
        drawn_counts.append(length)
        return rng.exponential(1 / rate, (stream_count, length)), None

    marking = make_dithered_experiment().apparatus.marking
    sources = [partial(draw_poisson, rate) for rate in (0.3, 0.1)]
    photons = merge_phases(sources, (20, 4000), marking, rng, np.divide(assumed_rates, 10).tolist())
    assert (sum(drawn_counts) < 1.15 * 4000) == (assumed_rates[0] == 3)
    assert photons.marks.mean() == pytest.approx(0.25, abs=0.01)
    for phase, rate in enumerate((0.3, 0.1)):
        assert (
            stats.kstest(photons.delays[photons.marks == phase], stats.expon(0, 1 / rate).cdf).pvalue > 1e-3
        )
