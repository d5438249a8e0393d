"""Trains and evaluates float models. Builds, studies and hyperparameter searches all use these functions.

    data = training_data(experiment)  # or training_data(experiment, streams); drift=True adds faults
    model = fit(experiment, data, checkpoints=directory)
    means, sigmas = predict(model, ticks)  # ticks = to_ticks(delays, 1 / model.tick), one record per row
    network = photonest.quantization.finetune.integer_network(model, data)

The experiment file decides the rest (docs/networks.md):

    network.kind = "table" | "histogram"        the default, or the paper's network with the paper's defaults
    network.kind = "convolution"                for correlated delays, with network.kernel and .channels
    network.members, .hidden, .bins, .longest_delay, .bandwidth, .dropout
    training.distill = false                    train on the true labels, even if exact Bayes is available
    training.fixed_set = true                   exactly training.records records (always so for "histogram")
    training.epochs, .patience, .betas, .held_out, .reshuffle
    training.loss = "nll" | "rmse" | "msle"     the last two make a single network by default
    training.label_noise = 0.52                 in the estimated parameter's unit
    training.adversarial = 1.0                  the fast gradient sign's step, a time
    detector.delay_jitter = 0.76                the paper's jitter, in all that this experiment simulates
"""

import math
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch

from photonest.datasets.recordings import to_labels
from photonest.datasets.simulation import simulate_training_streams
from photonest.datasets.streams import Streams
from photonest.datasets.windows import Windows, encode_ticks
from photonest.drift.data import simulate_anomalous_streams
from photonest.experiment.experiment import Experiment
from photonest.experiment.kinds import Keys
from photonest.jobs.threads import limit_to_one_thread
from photonest.model.delay_code import DelayCode, Ticks, validate_ticks
from photonest.networks.ensemble import Ensemble
from photonest.networks.kinds import create_ensemble
from photonest.support.arrays import Float64Array
from photonest.support.errors import PhotonestError
from photonest.support.files import buffer_writes
from photonest.support.progress import Progress, ignore_progress
from photonest.training import sizing
from photonest.training.data import TrainingData
from photonest.training.device import probe_gpu
from photonest.training.distillation import distill_members
from photonest.training.ensemble import train_drift_head, train_members
from photonest.training.loop import choose_device, get_checkpoint_path
from photonest.training.objective import Objective, ValidationCallback
from photonest.training.posterior import train_posterior_head
from photonest.training.teacher import TeacherData

_DELAYS_PER_PASS = 2**15


@dataclass(frozen=True, eq=False)
class FloatModel:
    experiment: Experiment
    """With `chosen_keys` applied."""
    ensemble: Ensemble
    tick: float
    """In lifetimes."""
    code: DelayCode
    chosen_keys: Keys = field(default_factory=dict)
    """The defaults that `fit` chose for sizes and training settings, by section and key."""
    bayes_gap: float | None = None
    """The relative excess RMSE over exact Bayes on validation windows. None unless it was distilled."""


def training_data(
    experiment: Experiment,
    streams: Streams | None = None,
    *,
    drift: bool = False,
    progress: Progress = ignore_progress,
) -> TrainingData:
    """Prepare the data for `fit`.

    Args:
        experiment: the experiment.
        streams: labeled nominal streams; simulated if None.
        drift: also simulate the faults that train the drift head.
        progress: receives a task name and the completed fraction.

    Returns:
        The window samplers, with a validation part if `training.fixed_set` is true.
    """
    streams = streams or simulate_training_streams(experiment, progress)
    faults = simulate_anomalous_streams(experiment, streams.tick, streams.code, progress) if drift else None
    return TrainingData.from_streams(experiment, streams, faults)


def fit(
    experiment: Experiment,
    data: TrainingData,
    *,
    start: FloatModel | None = None,
    checkpoints: str | Path | None = None,
    progress: Progress = ignore_progress,
    validation_callback: ValidationCallback | None = None,
    has_capacity: sizing.CapacityCheck | None = None,
) -> FloatModel:
    """Train the members, and the drift head if `data` has faults.

    Where the exact posterior is available, the members learn from it, and the sizes that the experiment file
    leaves out grow until the gap to it is small.

    Args:
        experiment: the network and training settings.
        data: the result of `training_data`.
        start: a model that supplies the initial weights.
        checkpoints: a directory to resume from and save to, exclusive to this experiment and data.
        progress: receives a task name and the completed fraction.
        validation_callback: receives the index and scores of each validation.
        has_capacity: returns whether the sizes of an experiment fit the target board.

    Returns:
        The trained float model.
    """
    choose_device(experiment.file.training.device)  # reports a missing GPU before any training
    candidates = [] if start else sizing.list_candidates(experiment, has_capacity)
    with limit_to_one_thread():
        teacher_data = data.get_teacher_data() if candidates else None
    if teacher_data:
        candidates = sizing.skip_small_candidates(experiment, candidates, teacher_data.significant_rank)
        model = _distill_smallest(
            experiment, data, teacher_data, candidates, checkpoints, progress, validation_callback
        )
    else:
        keys = start.chosen_keys if start else sizing.reduce_members(experiment, {}, has_capacity) or {}
        weights = start.ensemble.state_dict() if start else None
        model = _create_model(experiment, data.tick, data.code, keys, weights)
        resolved = _resolve_device(model.experiment, model.ensemble, data)
        checkpoint = get_checkpoint_path(checkpoints, "members")
        train = train_members if model.ensemble.posterior is None else train_posterior_head
        train(resolved, model.ensemble, data, checkpoint, progress, validation_callback)
    if data.anomalous:
        checkpoint = get_checkpoint_path(checkpoints, "drift")
        # Noise-free targets suit a small batch, but the drift head's labels are noisy.
        batch_factor = 2 if teacher_data else 1
        train_drift_head(model.experiment, model.ensemble, data, checkpoint, progress, batch_factor)
    model.ensemble.eval()
    return model


def _distill_smallest(
    experiment: Experiment,
    data: TrainingData,
    teacher_data: TeacherData,
    candidates: list[Keys],
    checkpoints: str | Path | None,
    progress: Progress,
    validation_callback: ValidationCallback | None,
) -> FloatModel:
    """Train each of `candidates` in turn, until the gap to exact Bayes is small or stops shrinking."""
    indices, best, best_gap = count(1), None, math.inf
    report_scores = (
        (lambda scores: validation_callback(next(indices), scores)) if validation_callback else None
    )
    for index, keys in enumerate(candidates):
        model = _create_model(experiment, data.tick, data.code, keys)
        checkpoint = get_checkpoint_path(checkpoints, f"size-{index}")
        report = partial(progress, f"{data.task_name} at size {index + 1}" if index else data.task_name)
        with limit_to_one_thread():
            gap = distill_members(
                model.experiment, model.ensemble, teacher_data, checkpoint, report, report_scores
            )
        if best and not sizing.is_worth_growing(best_gap, gap):
            break
        best, best_gap = model, gap
        if sizing.is_gap_small(experiment, gap):
            break
    assert best
    return replace(best, bayes_gap=best_gap)


def _create_model(
    experiment: Experiment, tick: float, code: DelayCode, keys: Keys, weights: dict[str, Any] | None = None
) -> FloatModel:
    experiment = experiment.apply_defaults(keys)
    ensemble = create_ensemble(experiment, tick, code)
    if weights:
        if (values := weights.get("table.fixed_values")) is not None:
            ensemble.table.fixed_values = values.clone()
        ensemble.load_state_dict(weights)
    return FloatModel(experiment, ensemble, tick, code, keys)


def _resolve_device(experiment: Experiment, ensemble: Ensemble, data: TrainingData) -> Experiment:
    """Replace `training.device = "auto"` by "cuda" if the members' training step passes the GPU probe."""
    training = experiment.file.training

    def compute_loss(replica: Ensemble) -> torch.Tensor:
        rng = experiment.create_rng("device probe")
        batches = [data.nominal.draw(training.batch, rng) for _ in range(len(replica.member_columns) or 1)]
        return Objective(experiment, replica, data)(batches, rng)

    if training.device != "auto" or not probe_gpu(ensemble, compute_loss):
        return experiment
    gpu_training = training.model_copy(update={"device": "cuda"})
    return replace(experiment, file=experiment.file.model_copy(update={"training": gpu_training}))


@torch.no_grad()
def predict(model: FloatModel, ticks: Ticks) -> tuple[Float64Array, Float64Array]:
    """Estimate the parameters of each record.

    Args:
        model: the result of `fit`.
        ticks: records x delays, in units of `model.tick`. With marks or tracked quantities, these are the
            words of `model.code.pack`, and each record's last word supplies the tracked inputs.

    Returns:
        The means and standard deviations in the model's units, each records x parameters.
    """
    ticks = validate_ticks(ticks)
    min_length, max_length = model.ensemble.window_range
    if ticks.ndim != 2 or not len(ticks) or not min_length <= ticks.shape[1] <= max_length:
        raise PhotonestError(
            f"this model takes one record of {min_length} to {max_length} delays per row, not {ticks.shape}"
        )
    moments = []
    with limit_to_one_thread():
        for chunk in np.array_split(ticks, min(len(ticks), -(-ticks.size // _DELAYS_PER_PASS))):
            rows, codes = np.arange(len(chunk)), encode_ticks(model.code, chunk.ravel())
            lengths, fields = np.full(len(chunk), chunk.shape[1]), model.code.unpack(chunk[:, -1])[2]
            windows = Windows(codes, rows * chunk.shape[1], lengths, rows, input_fields=fields)
            means, variances = model.ensemble.compute_moments(windows)
            moments.append(torch.stack([means, variances.sqrt()]).double().numpy())
    centers, sigmas = np.concatenate(moments, axis=1)
    parameters = model.experiment.apparatus.estimated
    return to_labels(parameters, centers + 0.5), sigmas * [p.high - p.low for p in parameters]


def save_model(model: FloatModel, path: Path) -> None:
    state = {"weights": model.ensemble.state_dict(), "tick": model.tick, "code": asdict(model.code)}
    state |= {"chosen_keys": model.chosen_keys, "bayes_gap": model.bayes_gap}
    with buffer_writes(path) as file:
        torch.save(state, file)


def load_model(experiment: Experiment, path: Path) -> FloatModel:
    """The model that was saved for this experiment. Loading runs no code."""
    state = torch.load(path, map_location="cpu", weights_only=True)
    code, keys = DelayCode(**state["code"]), state.get("chosen_keys", {})
    model = _create_model(experiment, state["tick"], code, keys, state["weights"])
    model.ensemble.eval()
    return replace(model, bayes_gap=state.get("bayes_gap"))
