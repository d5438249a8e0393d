import numpy as np
import pytest
import torch

from experiments import make_experiment
from photonest.datasets.streams import Streams
from photonest.datasets.windows import Windows
from photonest.evaluation.accuracy import Predictions, predict_with_network
from photonest.model.delay_code import DelayCode, to_ticks
from photonest.model.reference import evaluate_windows, gather_window_rows
from photonest.networks.convolution import ConvolvedTable
from photonest.quantization.convolution import make_sum_function
from photonest.quantization.finetune import integer_network
from photonest.support.errors import PhotonestError
from photonest.training.data import TrainingData
from photonest.training.fit import fit, load_model, predict, save_model

pytestmark = pytest.mark.slow

TICK, CODE = 2.0**-8, DelayCode(3, 4, 5)


@pytest.mark.parametrize(("kernel", "channels", "opening"), [(2, 5, 0), (4, 19, 0), (3, 21, 2)])
def test_means_and_gradients_equal_torchs_own_convolution(kernel, channels, opening):
    rng = np.random.default_rng(0)
    table = ConvolvedTable(64, 3, kernel, channels, torch.manual_seed(0), opening)
    starts, lengths = np.array([0, 7, 30]), np.array([20, kernel, 10])
    windows = Windows(rng.integers(64, size=40).astype(np.uint16), starts, lengths, np.arange(3))

    def convolve_reference(start, length):
        rows = table.compute_values()[windows.codes[start : start + length].astype(int)]
        convolved = torch.conv1d(rows.T, table.weights.permute(2, 1, 0), table.bias).relu()
        return torch.cat([convolved[:opening, 0], convolved[opening:].mean(dim=1)])

    results = []
    for means in (
        table.compute_means(windows)[0],
        torch.stack(list(map(convolve_reference, starts, lengths))),
    ):
        results.append([means, *torch.autograd.grad(means.square().sum(), list(table.parameters()))])
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-4)


def draw_ordered_delays(count, rng, flip_probability=None):
    """The label sets how often short and long delays alternate. Their histogram is independent of it."""
    labels = rng.uniform(0, 2.1, (count, 1))
    is_long = np.cumsum(
        rng.random((count, 48)) < (0.05 + 0.3 * labels if flip_probability is None else flip_probability),
        axis=1,
    )
    is_long = (is_long + rng.integers(2, size=(count, 1))) % 2
    return to_ticks(rng.uniform(0.5, 1.5, is_long.shape) * (1 + 5 * is_long), 1 / TICK), labels


def make_streams(ticks, labels):
    return Streams(ticks.ravel(), np.full(len(ticks), 48), labels, TICK, CODE)


@pytest.mark.parametrize("window", [48, [24, 48]])
def test_convolution_learns_delay_order_and_quantizes_accurately(window, tmp_path):
    experiment = make_experiment(
        network={"kind": "convolution", "columns": 3, "channels": 8, "members": 2, "hidden": [8]},
        drift={"columns": 4, "hidden": [8]},
        window={"length": window},
        training={"steps": 200, "drift_steps": 80, "quantized_steps": 10, "batch": 128},
    )
    rng = np.random.default_rng(1)
    anomalous, labels = draw_ordered_delays(500, rng, flip_probability=1.0)
    data = TrainingData.from_streams(
        experiment, make_streams(*draw_ordered_delays(3000, rng)), make_streams(anomalous, 0 * labels)
    )
    save_model(fit(experiment, data), tmp_path / "model.pt")
    model = load_model(experiment, tmp_path / "model.pt")
    network, (ticks, truth) = integer_network(model, data), draw_ordered_delays(2000, rng)

    for length in {experiment.shortest_window, 48}:
        float_predictions = Predictions(truth, *predict(model, ticks[:, :length]))
        integer_predictions = predict_with_network(
            network, experiment.apparatus.estimated, ticks[:, :length], truth
        )
        # Counting the alternations gives 1.47 / sqrt(pairs), and the prior alone 0.61.
        assert float_predictions.rmse < 1.55 / np.sqrt(length - 1)
        assert integer_predictions.rmse == pytest.approx(float_predictions.rmse, rel=0.015)
        assert 0.92 < integer_predictions.compute_coverage() < 0.98
    nominal_scores, anomalous_scores = (
        evaluate_windows(network, rows)[:, network.layout.drift] for rows in (ticks, anomalous)
    )
    assert np.quantile(nominal_scores, 0.98) < np.quantile(anomalous_scores, 0.02)

    windows = data.nominal.draw(50, rng)
    for start, length, sums in zip(
        windows.starts, windows.lengths, make_sum_function(network)(windows), strict=True
    ):
        assert (
            sums == gather_window_rows(network, windows.codes[None, start : start + length]).sum(axis=1)
        ).all()


def test_opening_channels_learn_from_the_first_delay_alone_and_quantize_accurately():
    experiment = make_experiment(
        system={"start": "ground"},
        network={"kind": "convolution", "columns": 3, "channels": 2, "opening_channels": 6, "members": 1},
        training={"steps": 200, "quantized_steps": 10, "batch": 128},
    )

    def make_records(count, rng):
        """All delays have the same marginal distribution, but the first is the label plus noise of 0.1."""
        labels = rng.uniform(0, 2.1, (count, 1))
        delays = np.hstack([labels, rng.uniform(0, 2.1, (count, 47))]) + rng.normal(1, 0.1, (count, 48))
        return to_ticks(delays, 1 / TICK), labels

    rng = np.random.default_rng(2)
    data = TrainingData.from_streams(experiment, make_streams(*make_records(3000, rng)), None)
    model, (ticks, truth) = fit(experiment, data), make_records(2000, rng)
    float_predictions = Predictions(truth, *predict(model, ticks))
    integer_predictions = predict_with_network(
        integer_network(model, data), experiment.apparatus.estimated, ticks, truth
    )
    assert float_predictions.rmse < 0.11
    assert integer_predictions.rmse == pytest.approx(float_predictions.rmse, rel=0.03)


def test_short_windows_of_records_from_the_ground_state_begin_with_the_record():
    experiment, rng = (
        make_experiment(system={"start": "ground"}, window={"length": [8, 48]}),
        np.random.default_rng(0),
    )
    windows = TrainingData.from_streams(
        experiment, make_streams(*draw_ordered_delays(20, rng)), None
    ).nominal.draw(200, rng)
    assert windows.lengths.min() < 12
    assert (windows.starts == 48 * windows.streams).all()


def test_with_opening_channels_some_windows_have_an_offset_and_none_mixes_two_labels():
    experiment = make_experiment(
        system={"start": "ground"}, network={"kind": "convolution", "opening_channels": 1}
    )
    rng, labels = np.random.default_rng(0), np.repeat([[0.3], [0.9], [1.4]], 4, axis=0)
    data = TrainingData.from_streams(experiment, make_streams(draw_ordered_delays(12, rng)[0], labels), None)
    windows = data.nominal.draw(2000, rng)
    assert 0.08 < np.mean(windows.starts % 48 > 0) < 0.15
    for ends in (windows.starts, windows.starts + 47):
        assert (labels[ends // 48] == labels[windows.streams]).all()


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"network": {"kernel": 3}}, 'network.kernel has no effect with network.kind = "table"'),
        ({"network": {"kind": "convolution"}, "training": {"adversarial": 1.0}}, "adversarial has no effect"),
        ({"network": {"kind": "convolution", "kernel": 9}, "window": {"length": [8, 48]}}, "window of 8"),
        ({"network": {"kind": "convolution", "opening_channels": 4}}, 'needs system.start = "ground"'),
    ],
)
def test_incompatible_keys_are_rejected(sections, message):
    with pytest.raises(PhotonestError, match=message):
        make_experiment(**sections)
