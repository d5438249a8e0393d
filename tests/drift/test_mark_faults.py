import numpy as np
import pytest

from experiments import compute_dithered_rates, make_dithered_experiment
from photonest.drift import faults, mark_faults
from photonest.drift.data import create_fault_sources, simulate_fault
from photonest.model.marking import Marking

DITHERED = make_dithered_experiment().apparatus
RATES = np.array(compute_dithered_rates(0.7, 0.2))
WITH_PORTS = make_dithered_experiment({"ports": 2, "efficiency_ratio": 0.5, "dead_time": 0.5}).apparatus


def measure_rates(fault, seed, apparatus=DITHERED):
    """Each mark's count over the time in its phase."""
    context = faults.FaultContext(apparatus, apparatus.midpoint | {"delta": 0.7}, np.random.default_rng(seed))
    delays, marks, _ = simulate_fault(fault, context, 4, 8000)
    channel_count = apparatus.marking.channel_count
    exposures = np.bincount(marks.ravel() // channel_count, weights=delays.ravel())
    return np.bincount(marks.ravel()) / exposures.repeat(channel_count)


@pytest.mark.parametrize("apparatus", [DITHERED, WITH_PORTS])
def test_every_fault_gives_valid_marked_photons(apparatus):
    all_faults = [*mark_faults.get_trained_faults(apparatus.marking), *faults.HELD_OUT]
    for source in create_fault_sources(apparatus, all_faults, np.random.default_rng(0)):
        delays, marks, times = source.draw_photons(3, 40)
        assert delays.shape == marks.shape == (3, 40)
        assert np.isfinite(delays).all()
        assert min(delays.min(), np.diff(times).min()) >= 0
        assert marks.max() < apparatus.marking.mark_count


def test_mark_faults_are_trained_only_where_they_apply():
    assert mark_faults.get_trained_faults(Marking()) == faults.TRAINED
    assert mark_faults.inject_blocked_port not in mark_faults.get_trained_faults(DITHERED.marking)
    assert sum(mark_faults.get_trained_faults(WITH_PORTS.marking).values()) == pytest.approx(1)


@pytest.mark.parametrize("seed", range(3))
def test_a_fault_has_one_magnitude_in_both_phases(seed):
    factors = measure_rates(faults.inject_wrong_lifetime, seed) / RATES
    assert factors[0] == pytest.approx(factors[1], rel=0.05)
    assert abs(np.log(factors[0])) > 0.1
    first_rate, second_rate = measure_rates(faults.inject_laser_light, seed)
    assert first_rate == pytest.approx(second_rate, rel=0.05)


@pytest.mark.parametrize("seed", range(6))
def test_a_coupling_fault_leaves_the_tracked_range(seed):
    efficiency = 0.2 * (measure_rates(faults.inject_changed_coupling, seed) / RATES).mean()
    assert not 0.09 < efficiency < 0.33


@pytest.mark.parametrize("seed", range(3))
def test_a_wrong_amplitude_moves_both_phases_symmetrically(seed):
    rates = measure_rates(mark_faults.inject_wrong_modulation_amplitude, seed)
    amplitudes = np.linspace(0, 2.5, 251)
    errors = np.abs(np.log(np.transpose(compute_dithered_rates(0.7, 0.2, amplitudes)) / rates)).max(axis=1)
    assert errors.min() < 0.04
    assert abs(amplitudes[errors.argmin()] - 0.8) > 0.15


def test_a_phase_error_mixes_the_rates_and_keeps_their_sum():
    rates = measure_rates(mark_faults.inject_modulation_phase_error, 0)
    assert rates.sum() == pytest.approx(RATES.sum(), rel=0.03)
    assert 0.13 < (rates[0] - RATES[0]) / (RATES[1] - RATES[0]) < 0.52


def test_port_faults_act_on_the_same_channel_in_both_phases():
    nominal = measure_rates(faults.FaultContext.make_changed_source, 0, WITH_PORTS)
    exchanged = measure_rates(mark_faults.inject_exchanged_ports, 1, WITH_PORTS)
    assert exchanged == pytest.approx(nominal[[1, 0, 3, 2]], rel=0.1)
    assert exchanged != pytest.approx(nominal, rel=0.3)
    transmissions = (measure_rates(mark_faults.inject_blocked_port, 2, WITH_PORTS) / nominal).reshape(2, 2)
    assert transmissions[0] == pytest.approx(transmissions[1], abs=0.1)
    assert transmissions[0].max() == pytest.approx(1, abs=0.1)
    assert transmissions[0].min() < 0.65
