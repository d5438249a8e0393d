"""The steps that train an estimator, and those that predict the test records.

Predictions are, for each set of records, arrays `means`, `sigmas` and optionally `drift_scores` in the set's
shape.
"""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from photonest.baselines.bayes import GridBayes
from photonest.baselines.library import Delays, Library
from photonest.datasets.records import adapt_code
from photonest.experiment.load import parse_experiment
from photonest.model.bundle import Bundle
from photonest.model.delay_code import to_ticks
from photonest.model.network import IntegerNetwork
from photonest.model.serialization import pack_network, unpack_network
from photonest.quantization.finetune import integer_network
from photonest.search.search import tune
from photonest.search.spaces import drop_single_network_keys
from photonest.studies.prediction import Predictor, create_engine_estimator
from photonest.studies.step_cache import Config, Results, StepResult, get_cpu_seconds
from photonest.studies.tls.configuration import WINDOW
from photonest.studies.tls.data import to_streams
from photonest.support.arrays import Float64Array
from photonest.support.progress import Progress
from photonest.training.fit import FloatModel, fit, load_model, predict, save_model, training_data

SetNames = Sequence[str]
_WEIGHTS_NAME = "float.pt"


def find_tuned_settings(content: Config, trials: int, workspace: Path, progress: Progress) -> Results:
    """The best settings of a single network, and those of them that also suit an ensemble."""
    tuned = tune(content, workspace / "search", level="network", trials=trials, progress=progress)
    ensemble = drop_single_network_keys(tuned.best.changes)
    trial_rows = [{"state": t.state, "changes": t.changes, **t.figures} for t in tuned.trials]
    return {"single": tuned.best.changes, "ensemble": ensemble, "trials": trial_rows}


def train_model(
    content: Config, data_set: StepResult, workspace: Path, progress: Progress, drift: bool = False
) -> Results:
    experiment = parse_experiment(content)
    data = training_data(experiment, to_streams(data_set), drift=drift)
    model = fit(experiment, data, checkpoints=workspace, progress=progress)
    save_model(model, workspace / _WEIGHTS_NAME)
    weights = sum(p.numel() for name, p in model.ensemble.named_parameters() if not name.startswith("drift"))
    return {"content": content, "drift": drift, "weights": weights}


def quantize_model(trained: StepResult, data_set: StepResult, workspace: Path, progress: Progress) -> Results:
    model = _load_float_model(trained)
    data = training_data(model.experiment, to_streams(data_set), drift=trained["drift"])
    network = integer_network(model, data, workspace, progress)
    arrays: dict[str, Any] = {}
    return {
        "content": trained["content"],
        "network": pack_network(network, arrays),
        "arrays": arrays,
        "tick": model.tick,
        "stored_bits": network.stored_bits,
    }


def load_network(quantized: StepResult) -> IntegerNetwork:
    return unpack_network(quantized["network"], quantized["arrays"])


def create_integer_estimator(quantized: StepResult) -> Predictor:
    network, parameters = load_network(quantized), parse_experiment(quantized["content"]).apparatus.estimated
    return create_engine_estimator(network, parameters, quantized["tick"])


def predict_with_integer_network(quantized: StepResult, test_set: StepResult, sets: SetNames) -> Results:
    return _collect_predictions(create_integer_estimator(quantized), test_set, sets)


def predict_with_bundle(bundle: Bundle, test_set: StepResult, sets: SetNames) -> Results:
    predictor = create_engine_estimator(bundle.network, bundle.parameters, bundle.tick)
    return _collect_predictions(predictor, test_set, sets)


def predict_with_float_model(trained: StepResult, test_set: StepResult, sets: SetNames) -> Results:
    model = _load_float_model(trained)
    return _collect_predictions(
        lambda delays: predict(model, to_ticks(delays, 1 / model.tick)), test_set, sets
    )


def predict_with_bayes(content: Config, test_set: StepResult, sets: SetNames) -> Results:
    experiment = parse_experiment(content)
    tick, code = adapt_code(experiment)
    bayes = GridBayes(experiment.apparatus, tick, code)
    return _collect_predictions(lambda delays: bayes.estimate(to_ticks(delays, 1 / tick)), test_set, sets)


def predict_with_sbi(
    content: Config,
    data_set: StepResult,
    step_count: int,
    test_set: StepResult,
    sets: SetNames,
    progress: Progress,
) -> Results:
    from photonest.baselines import npe

    settings = npe.NpeSettings(steps=step_count)
    library, start_time = Library.from_streams(to_streams(data_set), WINDOW), get_cpu_seconds()
    estimator = npe.Npe(library, parse_experiment(content).create_rng("sbi"), settings, progress)
    cpu_s = get_cpu_seconds() - start_time
    metadata = {"training_cpu_s": cpu_s, "weights": estimator.weights, "settings": asdict(settings)}
    return _collect_predictions(estimator.estimate, test_set, sets) | metadata


def _load_float_model(trained: StepResult) -> FloatModel:
    return load_model(parse_experiment(trained["content"]), trained.workspace / _WEIGHTS_NAME)


def _collect_predictions(estimate: Predictor, test_set: StepResult, sets: SetNames) -> Results:
    def predict_set(delays: Delays) -> dict[str, Float64Array]:
        columns = zip(("means", "sigmas", "drift_scores"), estimate(delays.reshape(-1, WINDOW)), strict=False)
        return {name: np.reshape(values, delays.shape[:-1]) for name, values in columns}

    return {name: predict_set(test_set["delays"][name]) for name in sets}
