import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

from photonest.api import Estimator, load_bundle
from photonest.model.monitor_model import DistributionGrid
from photonest.monitoring.interpolation import make_nodes
from photonest.monitoring.pooled import _PooledFit
from physics_oracles import compute_two_level_density
from two_level_streams import simulate_windows

pytestmark = pytest.mark.slow

BUNDLE = load_bundle("tls")


def pool_stream(*parts):
    estimator = Estimator(BUNDLE)
    for delays in parts:
        estimator.feed(delays)
    return estimator.pool()["delta"]


@pytest.mark.parametrize("delta", [0.2, 1.0, 2.1])
def test_the_pooled_value_is_the_maximum_of_the_closed_form_likelihood(delta):
    delays = simulate_windows(2000, delta=delta)

    def compute_cost(value):
        return -np.log(compute_two_level_density(delays, value, 1.0) + 1e-300).sum()

    fit = minimize_scalar(compute_cost, bounds=(delta - 0.1, delta + 0.1), method="bounded")
    curvature = (compute_cost(fit.x + 1e-3) - 2 * fit.fun + compute_cost(fit.x - 1e-3)) / 1e-6
    pooled = pool_stream(delays)
    assert pooled.status == "ok"
    assert pooled.sigma == pytest.approx(curvature**-0.5, rel=0.12)
    assert pooled.value == pytest.approx(fit.x, abs=0.7 * pooled.sigma)


@pytest.mark.parametrize("delta", [0.0, 2.1])
def test_intervals_cover_at_the_ends_of_the_range(delta):
    results = [pool_stream(delays) for delays in simulate_windows(400 * 200, delta=delta).reshape(400, -1)]
    covered = np.mean([low <= delta <= high for low, high in (result.interval_95 for result in results)])
    assert 0.92 <= covered <= 0.98
    assert np.median([result.value for result in results]) == pytest.approx(delta, abs=0.02)


@pytest.mark.parametrize("segment_windows", [4, 2000])
def test_a_parameter_that_moves_is_not_called_constant(segment_windows):
    low, high = (
        simulate_windows(2000, seed, delta=d).reshape(-1, 48 * segment_windows)
        for seed, d in enumerate((0.9, 1.0))
    )
    pooled = pool_stream(np.hstack([low, high]).ravel())
    assert (pooled.is_constant, pooled.status) == (False, "not_constant")
    assert 0.9 < pooled.value < 1.0


def test_a_mismatch_that_single_rows_tolerate_is_reported_for_the_pooled_value():
    pooled = pool_stream(simulate_windows(20_000, delta=0.3, efficiency=0.98))
    assert pooled.status == "mismatch"
    assert pooled.cause.startswith("efficiency about 9")


def test_a_value_beyond_the_tabulated_range_is_never_ok():
    assert pool_stream(simulate_windows(500, delta=3.2)).status != "ok"


def test_memory_does_not_grow_with_the_stream_and_every_delay_counts():
    estimator, delays, peaks = Estimator(BUNDLE), simulate_windows(40_000), []
    tracemalloc.start()
    for _ in range(12):
        estimator.feed(np.random.default_rng(len(peaks)).permutation(delays))
        peaks.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert peaks[-1] - peaks[2] < 200_000
    assert estimator.pool()["delta"].delay_count == 12 * len(delays)


@pytest.mark.parametrize("delay_count", [10**5, 10**8])
def test_intervals_cover_along_the_narrow_ridge_of_a_nuisance(delay_count):
    """The rate fixes only the product of the two quantities, and a weak feature tells them apart."""
    times, rng = np.linspace(0, 8, 128), np.random.default_rng(0)

    def compute_probabilities(value, nuisance):
        weights = np.exp(-times * value * nuisance) * (1 + 0.3 * value * (times == 0))
        return weights / weights.sum()

    nodes = make_nodes(0.5, 2, 33), make_nodes(0.95, 1.05, 3)
    grid = np.log([[compute_probabilities(value, nuisance) for nuisance in nodes[1]] for value in nodes[0]])
    nominal = DistributionGrid(nodes, grid.astype(np.float32), np.zeros((1, 2), bool))
    model, covered = replace(BUNDLE.monitor, nominal=nominal), []
    for truth in rng.uniform((0.8, 0.95), (1.5, 1.05), (100, 2)):
        counts = rng.multinomial(delay_count, compute_probabilities(*truth))
        _, low, high = _PooledFit(model, counts[None]).estimate_interval(0)
        covered.append(low <= truth[0] <= high)
    assert np.mean(covered) >= 0.9


def test_a_stream_is_a_mismatch_for_a_model_of_ground_state_records():
    bundle = replace(BUNDLE, experiment={"system": {"start": "ground"}})
    delays, statuses = simulate_windows(100), []
    for shape in ((100, 48), (-1,)):
        estimator = Estimator(bundle)
        estimator.feed(delays.reshape(shape))
        statuses.append(estimator.pool()["delta"].status)
    assert statuses == ["ok", "mismatch"]
