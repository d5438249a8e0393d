from functools import cache

import numpy as np
import pytest

from experiments import make_experiment
from photonest.datasets.fixed_set import ReshufflingSampler, add_label_noise
from photonest.datasets.records import simulate_records
from photonest.datasets.simulation import simulate_training_streams
from photonest.evaluation.accuracy import Predictions, choose_evaluation_settings, predict_with_network
from photonest.experiment.load import parse_experiment
from photonest.quantization.finetune import integer_network
from photonest.support.errors import PhotonestError
from photonest.training.fit import fit, load_model, predict, save_model, training_data
from photonest.training.objective import Objective

pytestmark = pytest.mark.slow

NETWORKS = {
    "table": {"hidden": [[8], [8, 4]]},
    "histogram": {"kind": "histogram", "hidden": [[16, 8], [12]], "bins": 100, "longest_delay": 30.0},
}
SCHEDULES = {"table": {"steps": 200}, "histogram": {"epochs": 12, "learning_rate": 0.004}}


def make_small_experiment(kind, window=48, **training):
    common = {"records": 1001, "fixed_set": True, "batch": 64, "quantized_steps": 10}
    return make_experiment(
        network=NETWORKS[kind], window={"length": window}, training=common | SCHEDULES[kind] | training
    )


@cache
def make_streams():
    return simulate_training_streams(make_small_experiment("table"))


@cache
def simulate_test_records():
    apparatus, rng = make_experiment().apparatus, np.random.default_rng(5)
    settings = choose_evaluation_settings(apparatus, rng)
    ticks = simulate_records(apparatus, settings, 50, 48, make_streams().tick, rng)
    return ticks, np.repeat(apparatus.get_labels(settings), 50, axis=0)


def fit_and_predict(experiment, **options):
    ticks, truth = simulate_test_records()
    return Predictions(
        truth, *predict(fit(experiment, training_data(experiment, make_streams()), **options), ticks)
    )


@pytest.mark.parametrize(("kind", "window"), [("table", 48), ("histogram", 48), ("histogram", [24, 48])])
def test_members_of_different_shapes_learn_and_quantize_accurately(kind, window, tmp_path):
    experiment, (ticks, truth) = make_small_experiment(kind, window), simulate_test_records()
    data = training_data(experiment, make_streams())
    save_model(fit(experiment, data), tmp_path / "model.pt")
    model = load_model(experiment, tmp_path / "model.pt")
    network, float_predictions = integer_network(model, data), Predictions(truth, *predict(model, ticks))
    integer_predictions = predict_with_network(network, experiment.apparatus.estimated, ticks, truth)
    assert len(network.members[0]) != len(network.members[1])
    assert float_predictions.rmse < 0.24  # Exact Bayes has 0.166, and the prior alone 0.62.
    assert float_predictions.compute_coverage() > 0.9
    assert integer_predictions.rmse == pytest.approx(float_predictions.rmse, rel=0.01)
    assert integer_predictions.sigmas.mean() == pytest.approx(float_predictions.sigmas.mean(), rel=0.02)
    with pytest.raises(PhotonestError, match="one record of"):
        predict(model, ticks[:, :10])


@pytest.mark.parametrize(("kind", "loss"), [("table", "msle"), ("histogram", "rmse")])
def test_a_point_loss_reports_the_held_out_error_as_its_sigma(kind, loss):
    predictions = fit_and_predict(make_small_experiment(kind, loss=loss))
    assert np.sqrt(np.mean(predictions.sigmas**2)) == pytest.approx(predictions.rmse[0], rel=0.15)
    assert make_experiment(network={"kind": kind}, training={"loss": loss}).file.network.members == 1


@pytest.mark.parametrize("kind", NETWORKS)
def test_an_adversary_makes_a_network_less_sensitive_to_attack_and_to_jitter(kind):
    adversarial, data = (
        make_small_experiment(kind, adversarial=0.3),
        training_data(make_small_experiment(kind), make_streams()),
    )

    def compute_sensitivities(experiment):
        model, rng = fit(experiment, data), np.random.default_rng(0)
        loss = Objective(adversarial, model.ensemble, data.validation)(
            [data.validation.nominal.draw(200, rng)], None
        )
        clean, noisy = (
            simulate_test_records()[0],
            rng.normal(0, 0.3 / model.tick, simulate_test_records()[0].shape),
        )
        mean_shifts = (
            predict(model, (clean + noisy).clip(min=0).astype(np.uint32))[0] - predict(model, clean)[0]
        )
        return float(loss.detach()), np.std(mean_shifts)

    robust, baseline = compute_sensitivities(adversarial), compute_sensitivities(make_small_experiment(kind))
    assert robust[0] < baseline[0] - 1
    assert robust[1] < baseline[1]


@pytest.mark.parametrize("kind", NETWORKS)
def test_a_resumed_run_equals_an_uninterrupted_one(kind, tmp_path, monkeypatch):
    def raise_interrupt(task, fraction_done):
        if fraction_done > 0.5:
            raise KeyboardInterrupt

    monkeypatch.setattr("photonest.training.loop.CHECKPOINT_SECONDS", 0)
    experiment = make_small_experiment(
        kind, adversarial=0.1, batch=256, **({"steps": 12} if kind == "table" else {"epochs": 3})
    )
    with pytest.raises(KeyboardInterrupt):
        fit_and_predict(experiment, checkpoints=tmp_path, progress=raise_interrupt)
    fractions = []
    resumed = fit_and_predict(
        experiment, checkpoints=tmp_path, progress=lambda task, fraction_done: fractions.append(fraction_done)
    )
    assert fractions[0] > 0.5
    np.testing.assert_array_equal(resumed.means, fit_and_predict(experiment).means)


def test_a_fixed_set_is_exact_and_its_held_out_part_is_never_trained_on():
    assert make_streams().lengths.tolist() == [48] * 1001
    data = training_data(make_small_experiment("table"), make_streams())
    assert (data.size, data.validation.size) == (801, 200)
    assert not set(data.nominal.labels[:, 0]) & set(data.validation.nominal.labels[:, 0])


def test_reshuffling_mixes_only_neighbors_and_only_where_delays_are_independent():
    sampler = training_data(make_small_experiment("table"), make_streams()).nominal
    sampler._codes[:] = np.repeat(np.arange(801), 48)
    origins = sampler.draw_from(np.array([0, 400]), np.random.default_rng(0)).codes.reshape(2, 48)
    assert set(origins[0]) == {0}
    assert set(origins[1]) == set(range(396, 405))
    fixed = {"fixed_set": True}
    for sections in (
        {"training": fixed | {"label_noise": 0.5}},
        {"training": fixed, "detector": {"jitter": 0.3}},
        {"training": fixed, "system": {"omega": {"nuisance": [0.9, 1.1]}}},
    ):
        assert not isinstance(
            training_data(make_experiment(**sections), make_streams()).nominal, ReshufflingSampler
        )


def test_label_noise_has_its_width_and_is_reflected_at_zero():
    noisy, clean = (
        add_label_noise(make_small_experiment("table", label_noise=0.3), make_streams()).labels,
        make_streams().labels,
    )
    assert np.std((noisy - clean)[clean > 1]) == pytest.approx(0.3, rel=0.1)
    assert noisy.min() > 0
    assert noisy.max() > 2.1


def test_delay_jitter_is_gaussian_on_each_delay_and_clipped():
    def simulate_delays(jitter):
        apparatus = make_experiment(detector={"delay_jitter": jitter, "tick": 1e-6}).apparatus
        return apparatus.simulate(apparatus.midpoint, 8, 2000, np.random.default_rng(0))

    clean, noisy = simulate_delays(0.0), simulate_delays(0.76)
    assert np.std((noisy - clean)[clean > 4]) == pytest.approx(0.76, rel=0.05)
    assert noisy.min() == 0.001


@pytest.mark.parametrize("kind", NETWORKS)
def test_the_content_of_an_experiment_round_trips(kind):
    experiment = make_experiment(network={"kind": kind})
    assert (
        parse_experiment(experiment.get_content(exclude_none=True)).get_content() == experiment.get_content()
    )


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"network": {"bins": 300}}, 'network.bins has no effect with network.kind = "table"'),
        ({"training": {"held_out": 0.3}}, "no effect with training.fixed_set = false"),
        ({"network": {"kind": "histogram"}, "training": {"fixed_set": False}}, "trains on a fixed set"),
        ({"network": {"kind": "histogramm"}}, "nearest valid choice is 'histogram'"),
        ({"network": {"hidden": [[8], [4]], "members": 3}}, "give a multiple of 2"),
        ({"network": {"hidden": [[8], [400]]}}, "network.hidden = 400 is not valid"),
        ({"training": {"adversarial": -1.0}}, "nearest valid value is 0"),
        ({"training": {"label_noise": {"omega": 0.1}}}, "unknown key training.label_noise.omega"),
        ({"training": {"label_noise": 0.1}, "system": {"omega": {"estimate": [1, 2]}}}, "must name its"),
        ({"training": {"label_noise": 0.1}, "recordings": [{"file": "a", "delta": 1}]}, "is for simulations"),
        (
            {
                "training": {"loss": "msle"},
                "system": {"emitter": "optomechanical", "omega": None, "delta": {"estimate": [-10, 0]}},
            },
            "takes logarithms",
        ),
    ],
)
def test_invalid_settings_are_rejected(sections, message):
    with pytest.raises(PhotonestError, match=message):
        make_experiment(**sections)
