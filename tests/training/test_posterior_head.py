from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import norm

from experiments import make_experiment
from photonest.datasets.coding import compute_code_centers
from photonest.datasets.records import simulate_records
from photonest.datasets.streams import Streams
from photonest.engine.software import Engine
from photonest.experiment.examples import EXAMPLES
from photonest.experiment.load import load_experiment
from photonest.model.bundle import Decoder
from photonest.model.delay_code import DelayCode, to_ticks
from photonest.model.reference import evaluate_windows
from photonest.model.serialization import load_bundle
from photonest.networks.convolution import create_sinusoids
from photonest.networks.heads import BatchedHeads
from photonest.networks.posterior import NATS_PER_OUTPUT, compute_cross_entropy, compute_posterior_moments
from photonest.platforms.sizes import compute_network_size, estimate_min_size
from photonest.quantization.finetune import integer_network
from photonest.support.errors import PhotonestError
from photonest.training.data import TrainingData
from photonest.training.fit import fit, load_model, predict, save_model
from photonest.training.posterior import calibrate_temperature

pytestmark = pytest.mark.slow

TICK, CODE, WINDOW = 2.0**-8, DelayCode(3, 4, 5), 48
NETWORK = {"kind": "convolution", "kernel": 2, "columns": 3, "channels": 6, "knots": 24}


def compute_flip_probabilities(labels):
    """Labels on both sides of 0.8 give the same delays, so the posterior has up to two peaks."""
    return 0.05 + 0.65 * np.abs(labels - 0.8)


def draw_records(count, rng):
    """Return ticks, labels and the sufficient statistic: how often short and long delays alternate."""
    labels = rng.uniform(0, 2.1, (count, 1))
    flips = rng.random((count, WINDOW)) < compute_flip_probabilities(labels)
    is_long = (flips.cumsum(axis=1) + rng.integers(2, size=(count, 1))) % 2
    delays = rng.uniform(0.5, 1.5, is_long.shape) * (1 + 5 * is_long)
    return to_ticks(delays, 1 / TICK), labels, flips[:, 1:].sum(axis=1, keepdims=True)


def make_data(experiment, count):
    ticks, labels, _ = draw_records(count, np.random.default_rng(0))
    streams = Streams(ticks.ravel(), np.full(count, WINDOW), labels, TICK, CODE)
    return TrainingData.from_streams(experiment, streams, None)


def test_the_integer_posterior_matches_an_exact_one_with_two_peaks(tmp_path):
    experiment = make_experiment(
        network=NETWORK | {"posterior_hidden": [24]},
        training={"steps": 600, "quantized_steps": 10, "batch": 256},
    )
    data = make_data(experiment, 30_000)
    save_model(fit(experiment, data), tmp_path / "model.pt")
    model = load_model(experiment, tmp_path / "model.pt")
    network = integer_network(model, data)
    ticks, truth, flip_counts = draw_records(4000, np.random.default_rng(1))
    decoder = Decoder(experiment.apparatus.estimated, network)
    words = Engine(network).run(ticks.ravel(), WINDOW, WINDOW)
    summary = decoder.summarize_posterior(decoder.unpack_knots(words))

    grid = np.linspace(0, 2.1, 500)
    probabilities = compute_flip_probabilities(grid)
    masses = probabilities**flip_counts * (1 - probabilities) ** (WINDOW - 1 - flip_counts)
    exact_means = masses @ grid / masses.sum(axis=1)
    assert np.std(summary.means - truth[:, 0]) < 1.02 * np.std(exact_means - truth[:, 0])
    is_covered = (summary.intervals[..., 0] <= truth) & (truth <= summary.intervals[..., 1])
    assert is_covered.mean(axis=0) == pytest.approx([0.68, 0.95], abs=0.025)
    # 14 flips mean 0.42 or 1.18, and 40 flips can only mean 2.0.
    assert summary.is_ambiguous[flip_counts[:, 0] == 14].mean() > 0.95
    assert not summary.is_ambiguous[flip_counts[:, 0] == 40].any()

    float_means, float_sigmas = predict(model, ticks)
    assert np.std(summary.means - float_means[:, 0]) < 0.02
    assert summary.sigmas.mean() == pytest.approx(float_sigmas.mean(), rel=0.02)
    estimated, actual = estimate_min_size(experiment), compute_network_size(network)
    assert estimated.knot_count == actual.knot_count == 24
    assert [replace(x, terms=0) for x in estimated.heads[-1]] == [
        replace(x, terms=0) for x in actual.heads[-1]
    ]


def test_the_shipped_optomech_is_accurate_and_calibrated_on_a_running_stream():
    bundle, rng = load_bundle("optomech"), np.random.default_rng(1000)
    apparatus = load_experiment(EXAMPLES["optomech"]).apparatus
    assert apparatus.start == "steady"
    settings = apparatus.draw_values(50, rng)
    ticks = simulate_records(apparatus, settings, 30, 80, bundle.tick, rng)
    truth = apparatus.get_labels(settings).repeat(30, axis=0)
    knots = bundle.decode.unpack_knots(evaluate_windows(bundle.network, ticks))
    summary = bundle.decode.summarize_posterior(knots)
    # Version 0.1.0 had a median error of 0.43.
    assert np.median(np.abs(summary.means - truth[:, 0])) < 0.38
    assert np.median(np.abs(summary.modes - truth[:, 0])) < 0.25
    is_covered = (summary.intervals[..., 0] <= truth) & (truth <= summary.intervals[..., 1])
    assert is_covered.mean(axis=0) == pytest.approx([0.68, 0.95], abs=0.04)


def test_interrupted_training_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr("photonest.training.loop.CHECKPOINT_SECONDS", 0)
    experiment = make_experiment(network=NETWORK | {"period": 2.0}, training={"steps": 10, "batch": 32})
    data = make_data(experiment, 200)

    def interrupt_training(index, scores):
        assert 0.2 < scores.rmse < 0.5
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(experiment, data, checkpoints=tmp_path, validation_callback=interrupt_training)
    assert (tmp_path / "members.pt").exists()
    resumed, expected = fit(experiment, data, checkpoints=tmp_path), fit(experiment, data)
    torch.testing.assert_close(resumed.ensemble.state_dict(), expected.ensemble.state_dict(), atol=0, rtol=0)


def test_sinusoids_span_an_oscillation_of_the_period_and_fade_where_the_code_is_coarser():
    code, period = DelayCode(3, 6, 4), 150.0
    basis, centers = create_sinusoids(code, period).double().numpy(), compute_code_centers(code)
    ticks = np.arange(code.compute_first_ticks()[-1])
    codes = code.encode(ticks)
    for wave_period, is_spanned in ((period, True), (period / 2, True), (0.7 * period, False)):
        means = np.bincount(codes, np.cos(2 * np.pi * ticks / wave_period + 1)) / np.bincount(codes)
        residuals = means - basis[:-1] @ np.linalg.lstsq(basis[:-1], means, rcond=None)[0]
        assert (residuals.std() < 0.05 * means.std()) == is_spanned
    assert np.abs(basis[centers > 9000]).max() < 0.2 * np.abs(basis).max()


def test_moments_and_cross_entropy_of_a_gaussian():
    outputs = torch.tensor(norm.logpdf(np.linspace(-0.5, 0.5, 21), 0.1, 0.06) + 7)[None] / NATS_PER_OUTPUT
    assert [float(x) for x in compute_posterior_moments(outputs)] == pytest.approx([0.1, 0.06**2], rel=1e-4)
    cross_entropy = compute_cross_entropy(outputs, torch.tensor([[0.2]]))
    assert float(cross_entropy) == pytest.approx(-norm.logpdf(0.2, 0.1, 0.06), abs=1e-4)


@pytest.mark.parametrize(("true_std", "expected_std"), [(0.1, 0.1), (0.04, 0.04), (0.01, 0.05 / 2**0.5)])
def test_calibration_matches_the_width_to_the_errors_but_at_most_halves_the_variance(true_std, expected_std):
    head, inputs = BatchedHeads(1, [1, 21], 1 / NATS_PER_OUTPUT, torch.manual_seed(0)), torch.zeros(4000, 1)
    head.biases[0].data[0, :, 0] = torch.tensor(norm.logpdf(np.linspace(-0.5, 0.5, 21), 0, 0.05))
    calibrate_temperature(head, inputs, true_std * torch.randn(4000, 1, generator=torch.manual_seed(1)))
    variance = compute_posterior_moments(head(inputs[:1])[0].detach())[1]
    assert float(variance.sqrt()) == pytest.approx(expected_std, rel=0.04)


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"network": {"knots": 24}}, 'network.knots has no effect with network.kind = "table"'),
        ({"network": {"kind": "convolution", "posterior_hidden": [8]}}, "no effect with network.knots = 0"),
        ({"network": NETWORK | {"knots": 3}}, "give at least 4"),
        ({"network": NETWORK, "system": {"omega": {"estimate": [1, 2]}}}, "2 estimated parameters"),
        ({"network": NETWORK, "training": {"loss": "rmse"}}, 'does not support training.loss = "rmse"'),
        ({"network": NETWORK, "training": {"fixed_set": True}}, "does not support training.fixed_set"),
        ({"network": NETWORK | {"dropout": 0.1}}, "does not support network.dropout"),
    ],
)
def test_unsupported_combinations_are_rejected(sections, message):
    with pytest.raises(PhotonestError, match=message):
        make_experiment(**sections)
