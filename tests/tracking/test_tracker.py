from dataclasses import replace

import numpy as np
import pytest

from experiments import make_experiment
from photonest import Estimates, Estimator, PhotonestError, load_bundle
from photonest.tracking.motion_models import MODEL_COUNT
from tracking_models import make_likelihood_bundle
from two_level_streams import WINDOW, simulate_windows


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))


def compute_closed_form_log_densities(delays, detunings):
    """The waiting time density is the squared excited amplitude of the no-jump evolution."""
    damping = 0.5 + 1j * detunings[:, None]
    root = np.sqrt(damping**2 / 4 - 1)
    return 2 * np.log(np.abs(np.exp(-damping * delays / 2) * np.sinh(root * delays) / root))


def test_the_first_row_is_the_posterior_of_the_closed_form_likelihood():
    grid = np.linspace(0, 2.1, 2001)
    for seed, delta in enumerate([0.3, 1.0, 1.7]):
        delays = simulate_windows(1, seed, delta=delta)
        weights = np.exp(compute_closed_form_log_densities(delays, grid).sum(axis=1))
        mean = np.average(grid, weights=weights)
        std = np.sqrt(np.average((grid - mean) ** 2, weights=weights))
        rows = Estimator("tls", track=True).feed(delays)
        assert rows["delta_tracked"][0] == pytest.approx(mean, abs=0.15 * std)
        assert rows["delta_tracked_sigma"][0] == pytest.approx(std, rel=0.1)


def test_a_constant_is_averaged_without_the_pull_of_the_prior():
    rows = Estimator("tls", track=True).feed(simulate_windows(1500, delta=0.1))[-500:]
    assert rows["delta"].mean() > 0.22
    assert compute_rms(rows["delta_tracked"] - 0.1) < 0.04


def test_jumps_are_followed_within_a_few_windows_and_their_rate_is_learned():
    detunings = np.random.default_rng(1).uniform(0.2, 2, 40)
    delays = np.concatenate(
        [simulate_windows(100, seed, delta=delta) for seed, delta in enumerate(detunings)]
    )
    estimator = Estimator("tls", track=True)
    rows = estimator.feed(delays)
    errors = rows["delta_tracked"] - detunings.repeat(100)
    assert compute_rms(errors) < 0.45 * compute_rms(rows["delta"] - detunings.repeat(100))
    assert np.mean(np.abs(errors) < 1.96 * rows["delta_tracked_sigma"]) > 0.92
    assert 1 / 4 < estimator.tracker.get_motion().jump_rate * delays.sum() / len(detunings) < 4


def test_the_rate_of_diffusion_is_learned_and_the_error_bars_cover():
    steps = 0.03 * np.random.default_rng(2).standard_normal(600)
    detunings = np.round(0.4 + np.abs((steps.cumsum() + 1.2) % 2.4 - 1.2), 2)
    delays = np.concatenate([simulate_windows(1, seed, delta=delta) for seed, delta in enumerate(detunings)])
    estimator = Estimator("tls", track=True)
    rows = estimator.feed(delays)
    errors = rows["delta_tracked"] - detunings
    assert compute_rms(errors) < 0.55 * compute_rms(rows["delta"] - detunings)
    assert 0.88 < np.mean(np.abs(errors) < 1.96 * rows["delta_tracked_sigma"]) < 0.995
    assert 1 / 2.5 < estimator.tracker.get_motion().diffusion[0] * delays.sum() / (steps @ steps) < 2.5


@pytest.mark.parametrize("options", [{"track": True}, {"track": True, "stride": 7}, {"interval": 90.0}])
def test_rows_use_only_earlier_photons_and_do_not_depend_on_the_chunking(options):
    delays = np.concatenate([simulate_windows(30, 0, delta=0.5), simulate_windows(40, 1, omega=1.4)])
    expected = Estimator("tls", **options).feed(delays).to_dict()
    assert "drift" in expected["status"]
    estimator, cuts = Estimator("tls", **options), np.sort(np.random.default_rng(0).integers(3000, size=200))
    actual = Estimates.concatenate([estimator.feed(chunk) for chunk in np.split(delays[:3000], cuts)])
    assert len(actual) > 0.8 * len(expected["status"])
    for name, values in actual.to_dict().items():
        np.testing.assert_array_equal(values, expected[name][: len(actual)], name)


def test_tracking_changes_no_other_column():
    delays = simulate_windows(100, omega=1.1)
    tracked = Estimator("tls", track=True).feed(delays)
    for name, values in Estimator("tls").feed(delays).to_dict().items():
        np.testing.assert_array_equal(tracked.to_dict()[name], values, name)


def test_the_count_rate_and_the_alarm_level_describe_each_row():
    delays = np.concatenate(
        [simulate_windows(100, 0, delta=0.3), simulate_windows(60, 1, delta=0.3, omega=1.1)]
    )
    rows = Estimator("tls", track=True).feed(delays)
    np.testing.assert_allclose(rows["count_rate"][1:], 1 / delays.reshape(-1, WINDOW).mean(axis=1)[1:])
    first_alarm = np.argmax(rows.status == "drift")
    assert first_alarm > 100
    assert rows["alarm_level"][:100].max() < 0.6 < rows["alarm_level"][first_alarm:].min()
    assert rows["alarm_level"][first_alarm - 1] < rows["alarm_level"][first_alarm] == 1


def test_a_known_shift_moves_the_posterior_without_widening_it():
    estimator = Estimator("tls", track=True)
    before = estimator.feed(simulate_windows(300, 0, delta=0.8))
    estimator.tracker.schedule_shift(before.time[-1], 0.507)
    after = estimator.feed(simulate_windows(1, 1, delta=1.307))
    assert after["delta_tracked"][0] - before["delta_tracked"][-1] == pytest.approx(0.507, abs=0.006)
    assert after["delta_tracked_sigma"][0] < 1.5 * before["delta_tracked_sigma"][-1]


def test_a_long_gap_forgets_the_value():
    estimator = Estimator("tls", track=True)
    estimator.feed(simulate_windows(300, 0, delta=0.5))
    estimator.mark_gap(1e12)
    delays = simulate_windows(1, 1, delta=0.8)
    actual, expected = estimator.feed(delays), Estimator("tls", track=True).feed(delays)
    assert actual["delta_tracked"] == pytest.approx(expected["delta_tracked"], abs=0.05)
    assert actual["delta_tracked_sigma"] >= 0.8 * expected["delta_tracked_sigma"]


def test_the_error_bar_includes_a_nuisance_that_averaging_cannot_remove():
    experiment = make_experiment(detector={"efficiency": {"nuisance": [0.045, 0.055]}})
    apparatus, rng = experiment.apparatus, np.random.default_rng(0)
    delays = apparatus.simulate(apparatus.midpoint | {"delta": 1.2}, 1, 192 * 500, rng)[0]
    rows = Estimator(make_likelihood_bundle(experiment), track=True).feed(delays)
    # The rate is proportional to efficiency / (9 + 4 delta**2).
    expected = (0.01 / np.sqrt(12) / 0.05) * (9 + 4 * 1.2**2) / (8 * 1.2)
    assert rows["delta_tracked_sigma"][-1] == pytest.approx(expected, rel=0.2)


def test_two_parameters_are_tracked_together():
    experiment = make_experiment(system={"omega": {"estimate": [0.5, 2.0]}})
    apparatus, rng = experiment.apparatus, np.random.default_rng(0)
    settings = [{"delta": 0.6, "omega": 1.6}, {"delta": 1.5, "omega": 0.9}]
    delays = np.concatenate(
        [apparatus.simulate(apparatus.midpoint | s, 1, 48 * 60, rng)[0] for s in settings]
    )
    rows = Estimator(make_likelihood_bundle(experiment, 48), track=True).feed(delays)
    for row, setting in zip([59, 119], settings, strict=True):
        for name, expected in setting.items():
            sigma = rows[f"{name}_tracked_sigma"][row]
            assert abs(rows[f"{name}_tracked"][row] - expected) < 3 * sigma < 0.3


def test_smoothing_equals_the_solution_of_the_diffusion_equation_with_reflecting_ends():
    from numba import njit

    from photonest.tracking.kernels import _smooth_models

    size, decays = 64, np.linspace(0, 0.7, MODEL_COUNT, dtype=np.float32)
    values = np.random.default_rng(0).random((size, MODEL_COUNT), np.float32) ** 8
    actual = values.copy()
    njit(lambda *arguments: _smooth_models(*arguments))(actual, np.array([size]), 0, decays)
    differences = np.diff(np.eye(size), axis=0)
    for model, decay in enumerate(decays):
        matrix = np.eye(size) + decay / (1 - decay) ** 2 * differences.T @ differences
        np.testing.assert_allclose(actual[:, model], np.linalg.solve(matrix, values[:, model]), 1e-4, 1e-12)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"monitor": None}, "no likelihood to track with .*earlier format.*build it again"),
        ({"experiment": {"system": {"start": "ground"}}}, "needs a model of a continuous stream"),
    ],
)
def test_a_model_that_cannot_be_tracked_is_refused(change, message):
    with pytest.raises(PhotonestError, match=message):
        Estimator(replace(load_bundle("tls"), **change), track=True)
