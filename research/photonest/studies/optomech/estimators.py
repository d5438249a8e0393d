"""The steps that simulate records, train a method, or predict with it.

Predictions are `means` and `sigmas`, each detunings x records, and `cpu_s_per_record`.
"""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from photonest.baselines.library import Delays, Library
from photonest.baselines.log_histogram import tune_abc
from photonest.baselines.rejection import PUBLISHED_DRAWS, Abc
from photonest.cnn import network
from photonest.cnn.firmware import simulate_cnn
from photonest.cnn.quantization import export_member, quantize_member, run_qonnx
from photonest.cnn.training import train_member
from photonest.datasets.shards import load_data_set, write_data_set
from photonest.datasets.simulation import plan_training_data
from photonest.experiment.load import parse_experiment
from photonest.model.bundle import Bundle, Parameter
from photonest.model.network import IntegerNetwork
from photonest.physics.emitters import Start
from photonest.quantization.finetune import integer_network
from photonest.studies.optomech.configuration import DETUNINGS, CnnConfig
from photonest.studies.prediction import Predictor, compute_rms, create_engine_estimator, time_call
from photonest.studies.step_cache import Config, Results, StepResult
from photonest.support.arrays import Float64Array
from photonest.support.files import buffer_writes
from photonest.support.progress import Progress
from photonest.training.fit import fit, training_data

_DATA_DIRECTORY, _WEIGHTS_NAME = "data", "member.pt"
_CALIBRATION_RECORDS = 500


def simulate_training_set(content: Config, workspace: Path, progress: Progress) -> Results:
    experiment = parse_experiment(content)
    write_data_set(plan_training_data(experiment), workspace / _DATA_DIRECTORY, progress)
    return {"content": content, "records": experiment.records}


def simulate_test_records(content: Config, count: int, start: Start, progress: Progress) -> Results:
    experiment, delays = parse_experiment(content), []
    apparatus, rng = replace(experiment.apparatus, start=start), experiment.create_rng("study test records")
    for delta in DETUNINGS:
        point = apparatus.midpoint | {"delta": float(delta)}
        delays.append(apparatus.simulate(point, count, experiment.longest_window, rng).astype(np.float32))
        progress("Simulating", len(delays) / len(DETUNINGS))
    return {"delays": np.array(delays)}


def predict_with_shipped(bundle: Bundle, test_set: StepResult) -> Results:
    return _predict_with_integer_network(bundle.network, bundle.parameters, bundle.tick, test_set["delays"])


def predict_with_retrained(
    content: Config, data_set: StepResult, tests: StepResult, count: int, workspace: Path, progress: Progress
) -> Results:
    """Without a drift head, which the CNN lacks too."""
    experiment, streams = parse_experiment(content), load_data_set(data_set.workspace / _DATA_DIRECTORY)
    start_time, data = time.process_time(), training_data(experiment, streams)
    model = fit(experiment, data, checkpoints=workspace, progress=progress)
    network = integer_network(model, data, workspace)
    metadata = {"training_cpu_s": time.process_time() - start_time}
    parameters, delays = experiment.apparatus.estimated, tests["delays"][:, :count]
    return metadata | _predict_with_integer_network(network, parameters, data.tick, delays)


def predict_with_published_abc(data_set: StepResult, test_set: StepResult, count: int) -> Results:
    library, rng = _load_library(data_set), _create_rng(data_set, "published abc")
    metadata = {"draws": min(len(library), PUBLISHED_DRAWS)}
    return metadata | _collect_predictions(Abc(library, rng).estimate, test_set["delays"][:, :count])


def predict_with_tuned_abc(
    data_set: StepResult, validation_records: int, test_set: StepResult, count: int
) -> Results:
    library, rng = _load_library(data_set), _create_rng(data_set, "tuned abc")
    start_time = time.process_time()
    validation_rows, training_rows = np.split(rng.permutation(len(library)), [validation_records])
    sampler, bins = tune_abc(library[training_rows], library[validation_rows], rng)
    metadata = {"draws": len(training_rows), "bins": bins, "threshold": sampler.threshold}
    metadata["training_cpu_s"] = time.process_time() - start_time
    return metadata | _collect_predictions(sampler.estimate, test_set["delays"][:, :count])


def train_cnn(
    config: CnnConfig, index: int, data_set: StepResult, workspace: Path, progress: Progress
) -> Results:
    rng, library = _create_rng(data_set, "cnn", index), _load_library(data_set)
    member, start_time = network.create_member(rng, config.channels, config.widths), time.process_time()
    seed, checkpoint = int(rng.integers(2**62)), workspace / "checkpoint.pt"
    train_member(member, library, config.schedule, seed, checkpoint, progress)
    cpu_s = time.process_time() - start_time
    with buffer_writes(workspace / _WEIGHTS_NAME) as file:
        torch.save(member.state_dict(), file)
    gpu = torch.cuda.get_device_name() if config.schedule.device == "cuda" else None
    return {"training_cpu_s": cpu_s, "gpu": gpu}


def predict_with_cnn(
    config: CnnConfig, trained: Sequence[StepResult], data_set: StepResult, test_set: StepResult, count: int
) -> Results:
    members = [network.fold_batch_norm(_load_member(config, result)) for result in trained]
    labels = _load_library(data_set).labels
    metadata = {
        "training_cpu_s": sum(result["training_cpu_s"] for result in trained),
        "gpu": trained[0]["gpu"],
        "weights": sum(tensor.numel() for member in members for tensor in member.parameters()),
    }

    def predict(delays: Delays) -> Sequence[Float64Array]:
        return network.compute_mixture([network.compute_member_outputs(m, delays) for m in members], labels)

    return metadata | _collect_predictions(predict, test_set["delays"][:, :count])


def verify_cnn_firmware(
    cnn: CnnConfig, trained: StepResult, data_set: StepResult, tests: StepResult, count: int, workspace: Path
) -> Results:
    """Run one member through Brevitas, QONNX and hls4ml on `count` records, and count the mismatches."""
    member, library = _load_member(cnn, trained), _load_library(data_set)
    rng = _create_rng(data_set, "cnn firmware")
    delays = rng.permutation(np.concatenate(tests["delays"]))[:count]
    quantized = quantize_member(member, rng.permutation(library.delays)[:_CALIBRATION_RECORDS])
    graph = export_member(quantized, delays.shape[1])
    outputs, float_outputs = (network.compute_member_outputs(m, delays) for m in (quantized, member))
    stage_outputs = {"QONNX": run_qonnx(graph, delays)}
    stage_outputs["C simulation"] = simulate_cnn(graph, delays, workspace / "hls")
    rounded, unrounded = (network.compute_mixture([y], library.labels)[0] for y in (outputs, float_outputs))
    return {
        "records": len(delays),
        "distinct_outputs": len(outputs.unique(dim=0)),
        "mismatches": {name: (y != outputs.numpy()).any(axis=1).sum() for name, y in stage_outputs.items()},
        "rms_change_by_rounding": compute_rms(rounded - unrounded),
    }


def _load_library(data_set: StepResult) -> Library:
    window = data_set["content"]["window"]["length"][1]
    return Library.from_streams(load_data_set(data_set.workspace / _DATA_DIRECTORY), window)


def _create_rng(data_set: StepResult, *purpose: str | int) -> np.random.Generator:
    return parse_experiment(data_set["content"]).create_rng(*purpose)


def _load_member(config: CnnConfig, trained: StepResult) -> nn.Sequential:
    member = network.create_member(np.random.default_rng(0), config.channels, config.widths)
    member.load_state_dict(torch.load(trained.workspace / _WEIGHTS_NAME, weights_only=True))
    return member.eval()


def _predict_with_integer_network(
    network: IntegerNetwork, parameters: tuple[Parameter, ...], tick: float, test_set: Delays
) -> Results:
    """Every stored entry counts as a weight: the table's, the drift head's, and zeros."""
    weights = network.table.size + network.feature_count
    weights += sum(layer.weights.size + layer.bias.size for layer in network.layers)
    predict = create_engine_estimator(network, parameters, tick)
    return {"weights": weights} | _collect_predictions(predict, test_set)


def _collect_predictions(estimate: Predictor, test_set: Delays) -> Results:
    """Timed from delays to estimates on all records at once."""
    delays = np.concatenate(test_set)
    (means, sigmas, *_), cpu_s = time_call(estimate, delays)
    shape = test_set.shape[:2]
    predictions = {"means": means.reshape(shape), "sigmas": sigmas.reshape(shape)}
    return {"cpu_s_per_record": cpu_s / len(delays), **predictions}
