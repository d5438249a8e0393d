"""Float training: the members, then the drift head."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from photonest.experiment.experiment import Experiment
from photonest.jobs.threads import limit_to_one_thread
from photonest.networks.ensemble import Ensemble
from photonest.networks.heads import BatchedHeads, MemberHeads
from photonest.networks.losses import compute_drift_loss, compute_member_loss
from photonest.networks.table import SmoothTable
from photonest.support.progress import Progress, ignore_progress
from photonest.training.data import TrainingData
from photonest.training.epochs import train_in_epochs
from photonest.training.loop import choose_device, compute_pruned_fraction, optimize_module
from photonest.training.objective import VALIDATION_COUNT, Objective, ValidationCallback
from photonest.training.stopping import BestCheckpoint

_TABLE_DECAY = 0.01
_HEAD_DECAY = 0.01
_STATISTICS_WINDOWS = 2**16
_VALIDATION_WINDOWS = 2**13
_TUNING_RATE_FACTOR = 0.5
"""Scales the learning rate when fine-tuning on recordings, to retain the pretraining on simulations."""


class _Stage(NamedTuple):
    """A table and heads that are trained together for `steps` steps."""

    table: SmoothTable
    heads: BatchedHeads | MemberHeads
    compute_step_loss: Callable[[int], Tensor]
    compute_held_out_loss: Callable[[TrainingData, np.random.Generator], Tensor]
    steps: int


def train_members(
    experiment: Experiment,
    ensemble: Ensemble,
    data: TrainingData,
    checkpoint: Path | None,
    progress: Progress = ignore_progress,
    validation_callback: ValidationCallback | None = None,
) -> None:
    training, objective = experiment.file.training, Objective(experiment, ensemble, data)
    rate = training.learning_rate
    if data.recorded and experiment.file.tuning.start == "simulation":
        rate *= _TUNING_RATE_FACTOR
    with limit_to_one_thread():
        train = train_in_epochs if ensemble.trains_in_epochs else _train_in_steps
        train(objective, rate, checkpoint, progress, validation_callback)
        if training.loss != "nll":
            objective.set_constant_error_bars()


def _train_in_steps(
    objective: Objective,
    rate: float,
    checkpoint: Path | None,
    progress: Progress,
    validation_callback: ValidationCallback | None,
) -> None:
    experiment, ensemble, data = objective.experiment, objective.ensemble, objective.data
    training = experiment.file.training
    device = choose_device(training.device)
    steps = experiment.file.tuning.steps if data.recorded else training.steps

    def compute_step_loss(step: int) -> Tensor:
        if validation_callback and step and step % (period := -(-steps // VALIDATION_COUNT)) == 0:
            validation_callback(step // period, objective.compute_scores(*objective.predict_held_out()))
        rng = experiment.create_rng("member batch", step)
        return objective([data.nominal.draw(training.batch, rng)], rng)

    def compute_held_out_loss(data: TrainingData, rng: np.random.Generator) -> Tensor:
        windows = data.nominal.draw(_VALIDATION_WINDOWS, rng)
        outputs = ensemble.compute_member_outputs(windows)
        return compute_member_loss(experiment, ensemble, outputs, data.get_targets(windows).to(device))

    stage = _Stage(ensemble.table, ensemble.members, compute_step_loss, compute_held_out_loss, steps)
    ensemble.to(device)
    _run_stage(objective, stage, rate, training.betas, checkpoint, partial(progress, data.task_name))


def train_drift_head(
    experiment: Experiment,
    ensemble: Ensemble,
    data: TrainingData,
    checkpoint: Path | None,
    progress: Progress = ignore_progress,
    batch_factor: int = 1,
) -> None:
    """Train the drift head and its table, on `batch_factor` times `training.batch` windows a step."""
    # The drift head is the same for all kinds, so the epoch schedule's settings do not apply to it.
    training = experiment.file.training
    options = type(training)() if ensemble.trains_in_epochs else training

    def compute_loss(
        data: TrainingData, rng: np.random.Generator, count: int = _VALIDATION_WINDOWS
    ) -> Tensor:
        batches = data.draw_both(count // 2, count // 2, rng)
        scores = ensemble.drift_head(ensemble.compute_drift_inputs(*batches))[0, :, 0]
        return compute_drift_loss(scores, data.get_fault_labels(*batches))

    def compute_step_loss(step: int) -> Tensor:
        return compute_loss(data, experiment.create_rng("drift batch", step), batch_factor * options.batch)

    ensemble.to(choose_device(training.device))
    steps, report = training.drift_steps, partial(progress, "Learning drift")
    stage = _Stage(ensemble.drift_table, ensemble.drift_head, compute_step_loss, compute_loss, steps)
    objective = Objective(experiment, ensemble, data)
    _run_stage(objective, stage, options.learning_rate, options.betas, checkpoint, report)


def _run_stage(
    objective: Objective,
    stage: _Stage,
    rate: float,
    betas: list[float],
    checkpoint: Path | None,
    report: Callable[[float], None],
) -> None:
    """Train, prune and freeze the modules of `stage`. With validation data, restore the best state."""
    table, heads, compute_step_loss, held_out_loss, steps = stage
    experiment, ensemble, data = objective.experiment, objective.ensemble, objective.data
    validation, optimizer = data.validation, _start_training(ensemble, table, heads, rate, betas)
    best = validation and BestCheckpoint(
        ensemble, lambda: held_out_loss(validation, experiment.create_rng("validation"))
    )

    def compute_pruned_step_loss(step: int) -> Tensor:
        heads.prune(sparsity := compute_pruned_fraction(experiment, step / steps))
        if (
            best
            and sparsity == compute_pruned_fraction(experiment, 1)
            and step % -(-steps // VALIDATION_COUNT) == 0
        ):
            best.update()
        return compute_step_loss(step)

    optimize_module(best or ensemble, optimizer, compute_pruned_step_loss, steps, checkpoint, report)
    with limit_to_one_thread():
        if best:
            best.restore()
        ensemble.cpu()
        heads.prune(compute_pruned_fraction(experiment, 1))
        table.freeze_statistics(data.nominal.draw(_STATISTICS_WINDOWS, experiment.create_rng("settling")))


def _start_training(
    ensemble: Ensemble, table: SmoothTable, heads: nn.Module, rate: float, betas: list[float]
) -> torch.optim.Optimizer:
    """Put one table into training mode, and return the optimizer of it and its heads."""
    ensemble.eval()
    table.train()
    matrices = [parameter for name, parameter in heads.named_parameters() if "weights" in name]
    biases = [parameter for name, parameter in heads.named_parameters() if "biases" in name]
    groups = [
        {"params": list(table.parameters()), "weight_decay": _TABLE_DECAY},
        {"params": matrices, "weight_decay": _HEAD_DECAY},
        {"params": biases, "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=rate, betas=(betas[0], betas[1]), fused=True)
