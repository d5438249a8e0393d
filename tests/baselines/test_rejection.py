import numpy as np
import pytest

from photonest.baselines.library import Library
from photonest.baselines.rejection import Abc, FixedSummary
from photonest.datasets.simulation import simulate_training_streams
from photonest.experiment.load import parse_experiment
from photonest.support.errors import PhotonestError

pytestmark = pytest.mark.slow

CONTENT = {"system": {"delta": {"estimate": [0, 5.0]}, "omega": 1.0}}


def make_exponential_library(records, seed):
    rng = np.random.default_rng(seed)
    means = rng.uniform(1, 4, (records, 1))
    return Library(rng.exponential(means, (records, 48)).astype(np.float32), means)


def test_abc_matches_published_algorithm():
    library, observed = make_exponential_library(1500, 0), make_exponential_library(6, 1).delays
    means, sigmas = Abc(library, np.random.default_rng(0), fewest=1).estimate(observed)
    for record, mean, sigma in zip(observed, means, sigmas, strict=True):
        counts, edges = np.histogram(record, 16)
        accepted = [
            label
            for delays, label in zip(library.delays, library.labels, strict=True)
            if np.linalg.norm(np.histogram(delays, edges)[0] - counts) <= 9
        ]
        assert 1 < len(accepted) < len(library)
        assert (mean[0], sigma[0]) == pytest.approx((np.mean(accepted), np.std(accepted)))


def test_a_sufficient_summary_with_a_tuned_threshold_reaches_the_exact_posterior():
    summary = FixedSummary(lambda delays: np.log(delays.mean(axis=1, keepdims=True)))
    sampler = Abc(make_exponential_library(20_000, 0), np.random.default_rng(0), summary=summary)
    assert sampler.tune(make_exponential_library(1000, 1)) < 0.2
    observed, grid = make_exponential_library(50, 2).delays, np.linspace(1, 4, 2000)
    weights = np.exp(-observed.sum(axis=1, keepdims=True) / grid - 48 * np.log(grid))
    assert sampler.estimate(observed)[0][:, 0] == pytest.approx(
        weights @ grid / weights.sum(axis=1), abs=0.08
    )


def test_nearest_neighbors_are_accepted_if_none_passes_threshold():
    library = Library(np.arange(10.0)[:, None], np.arange(10.0)[:, None])
    sampler = Abc(library, np.random.default_rng(0), summary=FixedSummary(np.array), threshold=0, fewest=3)
    assert sampler.estimate(np.array([[4.1], [100.0]]))[0].tolist() == [[4], [8]]


def test_draws_limit_library_and_constant_record_is_estimated():
    library = make_exponential_library(100, 0)
    means, sigmas = Abc(library, np.random.default_rng(0), draws=1, fewest=1).estimate(np.ones((1, 48)))
    assert means[0, 0] in library.labels
    assert sigmas[0, 0] == 0
    with pytest.raises(PhotonestError, match="= 5, got 10"):
        Abc(library, np.random.default_rng(0), draws=5)


def test_libraries_keep_each_record_with_its_label():
    experiment = parse_experiment(CONTENT | {"training": {"records": 300}})
    for library in (
        Library.simulate(experiment.apparatus, 300, 48, np.random.default_rng(0)),
        Library.from_streams(simulate_training_streams(experiment), 48),
    ):
        # The steady state's mean delay is (1/4 + delta^2 + 2 omega^2) / omega^2.
        ratios = library.delays.mean(axis=1) / (2.25 + library.labels[:, 0] ** 2)
        assert library.delays.shape == (300, 48)
        assert ratios.mean() == pytest.approx(1, abs=0.03)
        assert ratios.std() < 0.2
