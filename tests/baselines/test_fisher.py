import numpy as np
import pytest

from experiments import make_experiment
from photonest.baselines.fisher import (
    compute_biased_rmse_bound,
    compute_covariance_bound,
    compute_exact_fisher,
    compute_filter_fisher,
    estimate_fisher,
)

pytestmark = pytest.mark.slow

EDGES = np.arange(0, 200, 0.01)


def test_low_efficiency_gives_poisson_information():
    detector = {"efficiency": {"estimate": [1e-4, 3e-4]}}
    apparatus = make_experiment(system={"delta": 1.0}, detector=detector).apparatus
    # An exponential delay holds 1 / rate^2, and the range is as wide as its middle is high.
    assert compute_exact_fisher(apparatus, np.array([0.5]), EDGES * 1e3)[0, 0] == pytest.approx(1, rel=0.005)


def test_simulated_fisher_approximates_exact_matrix():
    apparatus, fractions = (
        make_experiment(system={"omega": {"estimate": [0.8, 1.2]}}).apparatus,
        np.array([0.5, 0.5]),
    )
    exact = compute_exact_fisher(apparatus, fractions, EDGES)
    simulated = estimate_fisher(apparatus, fractions, 300_000, np.random.default_rng(0))
    assert np.all((simulated / exact > 0.6) & (simulated / exact < 1.1))


def test_the_filters_information_equals_the_exact_matrix_for_independent_delays():
    apparatus, fractions = make_experiment(detector={"background": 1e-9}).apparatus, np.array([0.5])
    sampled = compute_filter_fisher(apparatus, fractions, 48, np.random.default_rng(0))
    assert sampled == pytest.approx(compute_exact_fisher(apparatus, fractions, EDGES), rel=0.2)


def test_sampling_noise_does_not_count_as_information():
    apparatus, rng = (
        make_experiment(system={"delta": {"estimate": [1, 1.0001]}}).apparatus,
        np.random.default_rng(0),
    )
    actual = [estimate_fisher(apparatus, np.array([0.5]), 4000, rng)[0, 0] for _ in range(30)]
    # Squared slopes would give 2 * bins / (delays * step^2), which is about 1.
    assert abs(np.mean(actual)) < 0.1


def test_degenerate_parameters_need_a_prior_for_a_finite_bound():
    degenerate_fisher = np.ones((2, 2))
    assert compute_covariance_bound(degenerate_fisher, 100, [False, False])[0, 0] > 1e4
    assert compute_covariance_bound(degenerate_fisher, 100, [False, True])[0, 0] == pytest.approx(
        1 / 100 + 1 / 12
    )


def test_a_shrunken_gaussian_mean_attains_the_biased_bound():
    values = np.linspace(-1, 1, 5)
    samples = 0.7 * np.random.default_rng(0).normal(values, 0.5, (100_000, 5))
    rmse = np.sqrt(np.mean((samples - values) ** 2, axis=0))
    assert compute_biased_rmse_bound(values, -0.3 * values, np.full(5, 0.25)) == pytest.approx(rmse, rel=0.01)
