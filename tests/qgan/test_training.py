import numpy as np
import pytest
import torch
from scipy.stats import entropy

from photonest.qgan import training
from photonest.qgan.adam import MOMENTUM, SQUARE_DECAY, Adam
from photonest.qgan.discriminator import Discriminators
from photonest.qgan.lower_bound import compute_kl_lower_bounds
from photonest.qgan.settings import Settings, read_settings
from photonest.qgan.targets import create_histogram_target, create_shower_target
from photonest.qgan.training import train_many
from photonest.support.errors import PhotonestError

TARGET = create_histogram_target([1, 9, 30, 12, 3, 8, 20, 2])
SHORT = Settings(epochs=8)


@pytest.fixture(scope="module")
def trained():
    clean = Settings(repetitions=5, seed=70)
    noisy = [clean.with_changes(readout_error=0.08, mitigation=name) for name in ("none", "bf", "ibf")]
    return train_many([(TARGET, settings) for settings in (clean, *noisy)])


def test_defaults_converge_and_mitigation_restores_accuracy(trained):
    clean, noisy, *mitigated = trained
    assert np.median(clean.kl) < 0.002
    assert noisy.kl.min() > 0.005
    for run in mitigated:
        assert np.median(run.kl) < 0.002
        assert np.median(run.noiseless_kl) < 0.005 < run.raw_kl.min()


def test_each_kl_belongs_to_its_distribution(trained):
    for run in trained:
        for prefix in ("", "raw_", "noiseless_"):
            probabilities = getattr(run, f"{prefix}probabilities")
            assert probabilities.sum(1) == pytest.approx(1)
            expected = entropy(TARGET.probabilities[None], probabilities.clip(1e-12), axis=1)
            assert getattr(run, f"{prefix}kl") == pytest.approx(expected, abs=1e-10)


def test_mitigated_shots_do_not_empty_a_rare_bin():
    settings = Settings(shots=500, readout_error=0.1, mitigation="ibf", epochs=600, repetitions=5, depth=2)
    (run,) = train_many([(create_histogram_target([5, 300, 690, 5]), settings)])
    assert np.median(run.kl) < 0.005


def test_the_kl_has_no_effect_on_training(monkeypatch):
    (expected,) = train_many([(TARGET, SHORT)])
    monkeypatch.setattr(training, "compute_kl_divergence", lambda target, _: np.full(len(target), np.nan))
    assert np.array_equal(train_many([(TARGET, SHORT)])[0].angles, expected.angles)


def test_result_is_independent_of_batching():
    changes = [
        {},
        {"generator_rate": 0.1},
        {"discriminator_rate": 0.2},
        {"decay": 0.8},
        {"discriminator_steps": 1},
        {"gate_error": 0.1},
        {"gate_error": 0.3},
        {"shots": 50},
        {"shots": 50, "readout_error": 0.1, "mitigation": "bf"},
        {"entanglement": "line"},
    ]
    jobs = [(TARGET, SHORT.with_changes(repetitions=2, **change)) for change in changes]
    jobs += [
        (target, SHORT.with_changes(repetitions=2))
        for target in (create_shower_target(), create_shower_target(2))
    ]
    batched = train_many(jobs)
    for (target, settings), run in zip(jobs, batched, strict=True):
        (unbatched,) = train_many([(target, settings.with_changes(seed=1, repetitions=1))])
        assert run.angles[1] == pytest.approx(unbatched.angles[0], abs=1e-9)
    assert len({round(run.angles.sum(), 8) for run in batched}) == len(jobs)


def test_lower_bound_reflects_circuit_expressivity():
    (ring,), (line,) = (
        train_many([(create_shower_target(), SHORT.with_changes(depth=2, entanglement=e))])
        for e in ("ring", "line")
    )
    assert compute_kl_lower_bounds([ring])[0] < 1e-4 < 0.002 < compute_kl_lower_bounds([line])[0]


def test_lower_bound_without_cz_is_mutual_information():
    joint = np.array([[0.4, 0.1], [0.2, 0.3]])
    runs = train_many([(create_histogram_target(joint.ravel()), SHORT.with_changes(depth=0))])
    assert compute_kl_lower_bounds(runs)[0] == pytest.approx(
        entropy(joint.ravel(), np.outer(joint.sum(1), joint.sum(0)).ravel())
    )


def test_noisy_lower_bound_includes_only_unmitigated_errors():
    noisy = SHORT.with_changes(depth=0, readout_error=0.1)
    runs = train_many(
        [
            (create_histogram_target([1, 0, 0, 0]), noisy.with_changes(mitigation=name))
            for name in ("none", "ibf")
        ]
    )
    assert compute_kl_lower_bounds(runs, noisy=True) == pytest.approx([-2 * np.log(0.9), 0], abs=1e-6)


def test_discriminator_gradient_matches_autograd():
    networks = Discriminators(8, 5, [np.random.default_rng(seed) for seed in range(3)])
    real, fake = torch.from_numpy(np.random.default_rng(0).dirichlet(np.ones(8), (2, 3)))
    values = torch.tensor(networks.values, requires_grad=True)
    hidden = torch.nn.functional.leaky_relu(torch.eye(8).double() @ values[:, :40].view(3, 5, 8).mT, 0.2)
    real_probability = ((hidden @ values[:, 40:45, None])[..., 0] + values[:, 45:]).sigmoid()
    (-(real * real_probability.log() + fake * (1 - real_probability).log()).sum()).backward()
    assert np.allclose(networks.compute_gradient(real.numpy(), fake.numpy()), values.grad.numpy(), atol=1e-14)


def test_adam_matches_torch():
    actual, expected = np.zeros((1, 4)), torch.zeros(1, 4).double()
    adam, reference = Adam(actual), torch.optim.Adam([expected], 0.25, (MOMENTUM, SQUARE_DECAY))
    for gradient in torch.from_numpy(np.random.default_rng(0).normal(size=(5, 1, 4))):
        adam.step(gradient.numpy(), np.array([[0.25]]))
        expected.grad = gradient
        reference.step()
    assert np.allclose(actual, expected.numpy(), atol=1e-12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mitigation": "ifb"}, "nearest valid choice is 'ibf'"),
        ({"epoch": 3}, "unknown key epoch; the nearest valid choice is 'epochs'"),
        ({"readout_error": 8}, "nearest valid value is 1"),
        ({"p10": [0.1, -0.1]}, "p10 = -0.1 is not valid"),
        ({"gate_error": float("nan")}, "gate_error = nan is not valid"),
    ],
)
def test_invalid_settings_are_rejected(options, message):
    with pytest.raises(PhotonestError, match=message):
        read_settings(options)


def test_a_run_too_large_for_memory_is_refused_at_once():
    with pytest.raises(PhotonestError, match="lower the depth"):
        train_many([(create_shower_target(10), Settings(depth=64, gate_error=0.01))])
