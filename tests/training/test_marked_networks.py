from functools import cache

import numpy as np
import pytest
import torch

from experiments import make_dithered_experiment
from photonest.datasets.records import simulate_records
from photonest.datasets.simulation import simulate_training_streams
from photonest.evaluation.accuracy import Predictions, predict_with_network
from photonest.model.tracked_input import PRIOR_STD
from photonest.networks.table import SmoothTable
from photonest.quantization.finetune import integer_network
from photonest.training.fit import fit, load_model, predict, save_model, training_data

pytestmark = pytest.mark.slow

WINDOW = 64


def make_small_experiment(network, distill=True):
    return make_dithered_experiment(
        network={"members": 2, "rows": 128, "columns": 6, "hidden": [16]} | network,
        window={"length": [WINDOW // 2, WINDOW]},
        training={"records": 2000, "steps": 300, "batch": 256, "quantized_steps": 10, "distill": distill},
        amplitude=0.4,
    )


@cache
def make_streams():
    return simulate_training_streams(make_small_experiment({}))


@pytest.mark.parametrize(
    ("network", "distill"), [({}, True), ({}, False), ({"kind": "convolution", "channels": 12}, False)]
)
def test_a_network_learns_the_sign_and_reads_the_tracked_input(network, distill, tmp_path):
    experiment = make_small_experiment(network, distill)
    apparatus, data = experiment.apparatus, training_data(experiment, make_streams())
    save_model(fit(experiment, data), tmp_path / "model.pt")
    model, rng = load_model(experiment, tmp_path / "model.pt"), np.random.default_rng(1)
    assert (model.bayes_gap is not None) == distill
    integer_model, value_sets = integer_network(model, data), apparatus.draw_values(64, rng)
    truth = apparatus.get_labels(value_sets).repeat(10, axis=0)
    for tracked_std in (0, PRIOR_STD):
        words = simulate_records(apparatus, value_sets, 10, WINDOW, model.tick, rng, tracked_std)
        floats = Predictions(truth, *predict(model, words))
        integers = predict_with_network(integer_model, apparatus.estimated, words, truth)
        assert floats.rmse < 0.3  # No estimate without the sign is below 0.57.
        assert np.sqrt(np.mean((integers.means - floats.means) ** 2)) < 0.25 * floats.rmse
        assert 0.9 < integers.compute_coverage() < 0.995

    # A high rate is a small detuning unless the efficiency explains it.
    ticks, marks, _ = model.code.unpack(words[truth[:, 0] > 0.5])
    low_words, high_words = (model.code.pack(ticks, marks, [value, 7]) for value in (32, 96))
    float_shift = np.mean(predict(model, high_words)[0] - predict(model, low_words)[0])
    low_means, high_means = (
        predict_with_network(integer_model, apparatus.estimated, x, truth).means
        for x in (low_words, high_words)
    )
    assert float_shift > 0.03
    assert np.mean(high_means - low_means) == pytest.approx(float_shift, rel=0.25)


def test_banks_are_not_smoothed_across_their_border():
    table = SmoothTable(64, 1, torch.manual_seed(0), bank_count=2)
    table.compute_values()[63].backward()
    with torch.no_grad():
        table.knots.copy_(table.knots.grad)
    first_bank, second_bank = table.compute_values().detach().view(2, 64)
    # The other bank gets the shared half of the update, at the same codes.
    assert first_bank.argmax() > 55
    assert torch.allclose(second_bank, first_bank / 2)
