"""The plant against the quantum-jump sampler, and the conventional lock against its linear theory."""

import numpy as np
import pytest
from scipy.stats import ks_2samp

from photonest.experiment.examples import EXAMPLES
from photonest.experiment.load import load_experiment
from photonest.plant.conventional_lock import ConventionalLock, tune_conventional_lock
from photonest.plant.disturbances import Disturbances, Trajectory
from photonest.plant.hazard_table import tabulate_hazards
from photonest.plant.plant import Plant
from photonest.support.errors import PhotonestError

ATOM = load_experiment(EXAMPLES["dithered_atom"])
APPARATUS, PERIOD = ATOM.apparatus, ATOM.apparatus.marking.modulation.period
NO_LIMITS = (-np.inf, np.inf)


@pytest.fixture(scope="module")
def table():
    return tabulate_hazards(APPARATUS, APPARATUS.midpoint, "delta", (0.85, 1.15))


def create_plant(table, offsets, couplings=1.0, **options):
    trajectory = Trajectory(offsets, np.full(len(offsets), couplings))
    return Plant(table, trajectory, PERIOD, ATOM.lifetime_s, np.random.default_rng(0), **options)


def collect_times(plant):
    tags = np.concatenate([plant.advance()[0] for _ in range(plant.interval_count)])
    return tags * 1e-12 / ATOM.lifetime_s


@pytest.mark.parametrize(("delta", "coupling"), [(0.5, 1.0), (-2.3, 0.9)])
def test_delays_of_each_phase_match_the_sampler(table, delta, coupling):
    times = collect_times(create_plant(table, np.full(4000, delta), coupling))
    values = APPARATUS.midpoint | {"delta": delta, "efficiency": 0.018 * coupling}
    expected = APPARATUS.simulate_marked(values, 1, 150_000, np.random.default_rng(1))
    periods, remainders = np.divmod(times, PERIOD)
    for phase in (0, 1):
        clock = (periods * PERIOD / 2 + remainders)[(remainders >= PERIOD / 2) == phase]
        delays, expected_delays = np.diff(clock), expected.delays[expected.marks == phase]
        assert ks_2samp(delays, expected_delays).pvalue > 1e-3
        # Antibunching and dead time are too small a part of the distribution for that test.
        short_count = np.mean(expected_delays < 1.5) * len(delays)
        assert abs(np.sum(delays < 1.5) - short_count) < 5 * np.sqrt(short_count)


def test_an_output_takes_effect_after_the_delay_with_the_true_gain(table):
    plant = create_plant(table, np.zeros(6), gain=-20.0, delay=2.25 * PERIOD)
    plant.advance()
    plant.set_output(0.5)
    times = np.concatenate([plant.advance()[0] for _ in range(5)]) * 1e-12 / ATOM.lifetime_s
    assert plant.values.tolist() == [0, 0, 0, -10, -10, -10]
    bright_count, dim_count = np.histogram(times / PERIOD, [3, 3.25, 6])[0]
    assert bright_count >= 5 and dim_count <= 10


def test_a_blocked_beam_leaves_the_dark_counts(table):
    times = collect_times(create_plant(table, np.zeros(5000), 0.0))
    assert len(times) == pytest.approx(200, abs=50)  # two detectors at 100 cps, for 1 s


def test_disturbances_have_the_stated_statistics():
    rng = np.random.default_rng(0)
    offsets, couplings = Disturbances(0.1, correlation_time=50, coupling_drift=0.15).draw_trajectory(
        10**6, rng
    )
    assert offsets.std() == pytest.approx(0.1 * np.sqrt(50 / 2), rel=0.03)
    assert (couplings.min(), couplings.max()) == pytest.approx((0.85, 1.15), rel=1e-4)
    steps = np.diff(Disturbances(jump_std=1.5, jump_spacing=200).draw_trajectory(10**6, rng).offsets)
    assert np.count_nonzero(steps) == pytest.approx(5000, rel=0.06)
    assert steps[steps != 0].std() == pytest.approx(1.5, rel=0.04)


def test_the_tuned_conventional_lock_reaches_the_error_of_a_kalman_filter(table):
    diffusion, dither, rabi = 0.03, APPARATUS.marking.modulation.amplitude, APPARATUS.fixed["rabi"]
    denominator = dither**2 + 1 / 4 + rabi**2 / 2
    count, log_slope = 0.018 * PERIOD * rabi**2 / (4 * denominator), 2 * dither / denominator
    measurement_variance = 1 / (count * log_slope**2)
    expected_variance = diffusion**2 / 2 + np.sqrt(diffusion**4 / 4 + diffusion**2 * measurement_variance)
    offsets = Disturbances(diffusion).draw_trajectory(20_000, np.random.default_rng(2)).offsets
    lock = tune_conventional_lock(lambda: create_plant(table, offsets[:3000]), 0.0, NO_LIMITS)
    errors = lock.run(create_plant(table, offsets), 0.0, NO_LIMITS)
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(np.sqrt(expected_variance), rel=0.08)


@pytest.mark.parametrize("is_normalized", [False, True])
def test_the_conventional_lock_holds_a_setpoint(table, is_normalized):
    errors = ConventionalLock(0.05, is_normalized).run(create_plant(table, np.zeros(3000)), 0.3, NO_LIMITS)
    assert errors[0] == -0.3 and abs(errors[200:].mean()) < 0.02


def test_an_efficiency_above_one_is_refused():
    with pytest.raises(PhotonestError, match="above 1"):
        tabulate_hazards(APPARATUS, APPARATUS.midpoint | {"efficiency": 0.95}, "delta", (0.85, 1.15))
