import numpy as np
import pytest

from photonest.baselines.count_rate import estimate_from_count_rate

pytestmark = pytest.mark.slow


def test_estimate_matches_poisson_posterior_mean():
    rng, grid = np.random.default_rng(0), np.linspace(1, 3, 400)
    rates = rng.uniform(1, 3, 5000)
    durations = rng.gamma(48, 1 / rates)
    posterior = grid**48 * np.exp(-np.outer(durations, grid))
    expected = posterior @ grid / posterior.sum(axis=1)
    actual = estimate_from_count_rate(durations, rates[:, None], np.arange(5000), rng)[:, 0]
    assert np.std(actual - rates) == pytest.approx(np.std(expected - rates), rel=0.01)


def test_cross_validation_prevents_memorizing_groups():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(20), 200)
    truth = rng.random((20, 1))[groups]
    estimates = estimate_from_count_rate(1.0 + groups, truth, groups, rng)
    assert np.sqrt(np.mean((estimates - truth) ** 2)) > truth.std()
