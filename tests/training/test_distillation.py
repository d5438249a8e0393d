from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from experiments import make_dithered_experiment, make_experiment
from photonest.datasets.records import simulate_records
from photonest.datasets.simulation import simulate_training_streams
from photonest.evaluation.accuracy import Predictions, predict_with_network
from photonest.quantization.finetune import integer_network
from photonest.quantization.scales import round_with_feedback, to_words
from photonest.training import fit as fit_module
from photonest.training import sizing
from photonest.training.fit import fit, load_model, predict, save_model, training_data
from photonest.training.student import OUTPUT_SCALE, Batch, Student

pytestmark = pytest.mark.slow

TRAINING = {"records": 4096, "quantized_steps": 10}


def make_small_experiment(network=None, **training):
    return make_experiment(network={"rows": 512} | (network or {}), training=TRAINING | training)


@cache
def make_streams():
    return simulate_training_streams(make_small_experiment())


@cache
def make_data():
    return training_data(make_small_experiment(), make_streams())


def compute_posterior_moments(delays):
    """From the closed form of the delay density at omega = 1, on a grid over [0, 2.1]."""
    deltas = np.linspace(0, 2.1, 211)
    times, indices = np.unique(delays, return_inverse=True)
    roots = np.sqrt((deltas - 0.5j) ** 2 + 4)
    densities = np.exp(-times[:, None] / 2) * np.abs(2 * np.sin(roots * times[:, None] / 2) / roots) ** 2
    log_likelihoods = np.log(densities + 1e-300)[indices.reshape(delays.shape)].sum(axis=1)
    weights = np.exp(log_likelihoods - log_likelihoods.max(axis=1, keepdims=True))
    weights[:, [0, -1]] /= 2
    means, squares = (weights @ deltas**power / weights.sum(axis=1) for power in (1, 2))
    return means, squares - means**2


def test_the_integer_model_reaches_the_closed_form_posterior(tmp_path):
    experiment, data, rng = make_small_experiment(steps=600), make_data(), np.random.default_rng(2)
    save_model(fit(experiment, data, has_capacity=lambda e: e.file.network.columns == 10), tmp_path / "m.pt")
    model, settings = load_model(experiment, tmp_path / "m.pt"), experiment.apparatus.draw_values(200, rng)
    ticks = simulate_records(experiment.apparatus, settings, 3, 48, model.tick, rng)
    truth = experiment.apparatus.get_labels(settings).repeat(3, axis=0)
    means, variances = compute_posterior_moments(ticks * model.tick)
    integers = predict_with_network(
        integer_network(model, data), experiment.apparatus.estimated, ticks, truth
    )
    for predictions in (Predictions(truth, *predict(model, ticks)), integers):
        assert np.mean((predictions.means[:, 0] - means) ** 2) / variances.mean() / 2 < 0.01
        assert np.median(np.abs(np.log(predictions.sigmas[:, 0] ** 2 / variances))) < 0.1
    assert 0 < model.bayes_gap < 0.01


def test_the_gradient_is_that_of_the_documented_loss():
    rng = np.random.default_rng(0)
    positive = rng.uniform(0.005, 0.02, (2, 2, 32))
    arrays = (
        3 * rng.normal(size=(6, 32)),
        rng.normal(size=(1, 32)),
        0.05 * rng.normal(size=(2, 32)),
        *positive,
    )
    batch = Batch(*(array.astype(np.float32) for array in arrays))
    student = Student(make_experiment(network={"members": 3, "columns": 4, "hidden": [5, 4]}), batch)
    student.weights[-1] *= np.float32(0.2)
    student.weights[-1][:, 2:, -1] = 6
    actual = student.compute_gradients(batch, 0.0)

    projection, *layers = weights = [torch.tensor(array, requires_grad=True) for array in student.weights]
    statistics, inputs, means, variances, scales = map(torch.tensor, batch)
    features = torch.nn.functional.normalize(projection[0], dim=1) @ statistics
    values = torch.cat([features.clamp(-4, 4), inputs])
    for layer in layers:
        outputs = layer[:, :, :-1] @ values + layer[:, :, -1:]
        values = outputs.relu()
    member_means, codes = (OUTPUT_SCALE * outputs).chunk(2, dim=1)
    squares, disagreement = (member_means.mean(dim=0) - means) ** 2, member_means.var(dim=0, correction=0)
    variance = (2048.0 ** (codes - 1)).mean(dim=0) + disagreement.detach()
    variance_loss = variance.log() + (variances + squares.detach()) / variance
    loss = ((squares + 0.1 * disagreement) / scales + 0.25 * variance_loss).sum()
    for gradient, expected in zip(actual, torch.autograd.grad(loss, weights), strict=True):
        np.testing.assert_allclose(gradient * OUTPUT_SCALE / 3, expected, rtol=1e-3, atol=1e-4)


def test_the_tracked_posterior_is_calibrated_in_every_condition():
    experiment = make_dithered_experiment(
        network={"rows": 128}, window={"length": [16, 64]}, training={"records": 4096}, amplitude=0.4
    )
    labeled = training_data(experiment).get_teacher_data().training
    ratios = (labeled.means + 0.5 - labeled.windows.positions) ** 2 / labeled.variances
    levels = labeled.windows.input_fields[1]
    assert len(set(labeled.conditions)) > len(set(levels)) == 8
    for mask in (levels < 2, levels > 5, labeled.windows.lengths < 24):
        assert ratios[mask].mean() == pytest.approx(1, abs=0.12)
    assert labeled.variances[levels > 5].mean() < 0.95 * labeled.variances[levels < 2].mean()


def test_labels_that_contradict_the_likelihood_are_learned_instead(caplog):
    experiment, streams = make_small_experiment(steps=100, batch=128), make_streams()
    model = fit(experiment, training_data(experiment, replace(streams, labels=2.1 - streams.labels)))
    assert model.bayes_gap is None
    assert "training on labels" in caplog.text
    rng = np.random.default_rng(0)
    ticks = simulate_records(
        experiment.apparatus, [experiment.make_setting({"delta": 1.8})], 50, 48, model.tick, rng
    )
    assert predict(model, ticks)[0].mean() < 0.7


@pytest.mark.parametrize(
    "sections",
    [
        {"training": {"distill": False}},
        {"training": {"fixed_set": True}},
        {"training": {"label_noise": 0.1}},
        {"training": {"adversarial": 0.1}},
        {"training": {"loss": "rmse"}},
        {"network": {"dropout": 0.1}},
        {"network": {"hidden": [[4], [6]]}},
        {"network": {"kind": "convolution"}},
    ],
)
def test_keys_that_need_the_true_labels_disable_distillation(sections):
    assert sizing.list_candidates(make_experiment(**sections), None) == []


@pytest.mark.parametrize(
    ("gaps", "expected_columns"),
    [([0.001], 10), ([0.01, 0.001], 16), ([0.01, 0.005, 0.0049], 16), ([0.08, 0.04, 0.02, 0.01], 48)],
)
def test_the_network_grows_while_the_gap_is_large_and_shrinks(monkeypatch, gaps, expected_columns):
    remaining_gaps = list(gaps)
    monkeypatch.setattr(fit_module, "distill_members", lambda *_: remaining_gaps.pop(0))
    model = fit(make_small_experiment({"members": 2}, steps=77), make_data())
    file = model.experiment.file
    assert not remaining_gaps
    assert (file.network.columns, file.network.members, file.training.steps) == (expected_columns, 2, 77)
    assert len(model.ensemble.table.centre) == expected_columns


def test_sizes_lose_members_or_are_omitted_to_fit_the_capacity():
    def has_capacity(experiment):
        return sum(map(sum, experiment.member_layers)) <= 100

    def list_sizes(experiment):
        files = (
            experiment.apply_defaults(keys).file for keys in sizing.list_candidates(experiment, has_capacity)
        )
        return [(file.network.members, file.network.hidden) for file in files]

    assert list_sizes(make_experiment()) == [(4, [16, 8]), (2, [24, 12])]
    assert list_sizes(make_experiment(network={"members": 5})) == [(5, [16, 8])]
    experiment = make_small_experiment(steps=10, distill=False)
    assert fit(experiment, make_data(), has_capacity=has_capacity).experiment.file.network.members == 4


def test_an_explicit_default_changes_the_cache_key():
    implicit, explicit = make_experiment(), make_experiment(network={"columns": 10})
    assert implicit.get_content() == explicit.get_content()
    assert sizing.describe_choices(implicit, None) != sizing.describe_choices(explicit, None)


def test_pruned_weights_stay_zero_in_the_integer_model():
    network = {"members": 2, "columns": 6, "hidden": [10, 10], "prune": 0.5}
    model = fit(make_small_experiment(network, steps=60), make_data())
    assert model.bayes_gap is not None
    for head in integer_network(model, make_data()).members:
        assert np.count_nonzero(head[0].weights) <= 30
        assert 25 < np.count_nonzero(head[1].weights) <= 50


def test_error_feedback_beats_rounding_to_nearest_on_correlated_inputs():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(12, 2)) @ rng.normal(size=(2, 500)) + 0.05 * rng.normal(size=(12, 500))
    weights = 5 * rng.normal(size=(40, 12)) * (np.arange(12) != 3)
    words = round_with_feedback(weights, inputs @ inputs.T, 6)
    feedback, nearest = (np.std((rounded - weights) @ inputs) for rounded in (words, to_words(weights, 6)))
    assert feedback < 0.5 * nearest
    assert not words[:, 3].any()
