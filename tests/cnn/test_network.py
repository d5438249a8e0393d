import numpy as np
import pytest
import torch

from photonest.baselines.library import Library
from photonest.baselines.log_histogram import compute_root_counts, tune_abc
from photonest.baselines.rejection import Abc
from photonest.cnn import network
from photonest.cnn.training import Schedule, train_member


def simulate_bunched_records(count, rng):
    """The label is the fraction of very short delays, which equal bins cannot separate from short ones."""
    labels = rng.random((count, 1))
    scales = np.where(rng.random((count, 40)) < labels, 0.05, 1.0) * np.where(
        rng.random((count, 40)) < 0.1, 300, 1
    )
    return Library(rng.exponential(scales).astype("f4"), labels)


def test_a_member_has_the_published_layers():
    member = network.fold_batch_norm(network.create_member(np.random.default_rng(0)))
    shapes = [tuple(layer.weight.shape) for layer in member if hasattr(layer, "weight")]
    assert shapes == [(100, 1, 6), (200, 100, 6), (128, 200), (64, 128), (32, 64), (2, 32)]
    assert member[:4](torch.zeros(1, 1, 80)).shape == (1, 200, 74)


def test_a_member_learns_and_folding_batchnorm_changes_nothing():
    rng = np.random.default_rng(1)
    labels = rng.uniform(1, 3, (3000, 1))
    library, member = (
        Library(rng.exponential(labels, (3000, 40)), labels),
        network.create_member(rng, (4, 4), (8,)),
    )
    train_member(member, library[:2500], Schedule(150, 32, 0.01), seed=0)
    outputs = network.compute_member_outputs(member, library.delays[2500:])
    torch.testing.assert_close(
        network.compute_member_outputs(network.fold_batch_norm(member), library.delays[2500:]),
        outputs,
        atol=1e-4,
        rtol=1e-4,
    )
    means, sigmas = network.compute_mixture([outputs], labels[:2500])
    rmse = np.sqrt(np.mean((means - labels[2500:]) ** 2))
    assert rmse < 0.33  # The mean delay gives 0.33, and the prior alone 0.58.
    assert np.sqrt(np.mean(sigmas**2)) == pytest.approx(rmse, rel=0.25)


def test_mixture_variance_includes_variance_between_members():
    outputs = [torch.tensor([[mean, np.log(np.e - 1)]]) for mean in (0.0, 2.0)]  # each with a variance of one
    means, sigmas = network.compute_mixture(outputs, np.array([[7.0], [13.0]]))
    assert (means.item(), sigmas.item()) == pytest.approx((13, 3 * np.sqrt(2)), rel=1e-5)


def test_log_spaced_bins_beat_equal_bins_on_bunched_photons():
    rng = np.random.default_rng(2)
    library, validation, test = (simulate_bunched_records(count, rng) for count in (3000, 200, 300))
    edges = np.array([0.1, 1, 10])
    assert compute_root_counts(test.delays, edges)[7] ** 2 == pytest.approx(
        np.histogram(test.delays[7], [0, *edges, np.inf])[0]
    )
    tuned, published = (
        np.std(sampler.estimate(test.delays)[0] - test.labels)
        for sampler in (tune_abc(library, validation, rng)[0], Abc(library, rng))
    )
    assert tuned < 0.5 * published
