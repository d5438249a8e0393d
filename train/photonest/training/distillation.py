"""Trains the members on the exact posterior's moments, which unlike the true labels have no noise."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from photonest.experiment.experiment import Experiment
from photonest.networks.ensemble import Ensemble
from photonest.networks.heads import prune_weights
from photonest.networks.table import FEATURE_RANGE
from photonest.support.arrays import Float32Array, Float64Array
from photonest.support.errors import PhotonestError
from photonest.support.files import buffer_writes
from photonest.training import loop
from photonest.training.objective import VALIDATION_COUNT, Scores
from photonest.training.soap import compute_soap_update, create_soap_state
from photonest.training.student import OUTPUT_SCALE, Batch, Student
from photonest.training.teacher import LabeledWindows, TeacherData

_STATISTICS_PER_COLUMN = 3
_RIDGE = 0.5
"""Relative to a statistic's sampling variance. It bounds the gain of one that only rare delays change."""
_WEIGHT_DECAY = 0.01
_PROJECTION_RATE = 10.0
"""Divided by the column count, this scales the projection's learning rate, up to a factor of 1."""
_NOISE_BLOCK_COUNT = 61


def distill_members(
    experiment: Experiment,
    ensemble: Ensemble,
    data: TeacherData,
    checkpoint: Path | None,
    report_progress: Callable[[float], None],
    report_scores: Callable[[Scores], None] | None = None,
) -> float:
    """Train the table and the members of `ensemble`.

    Args:
        experiment: the sizes of `ensemble`, and the training settings.
        ensemble: a table network. It is modified.
        data: the labeled windows.
        checkpoint: the file to resume from and save to, or None.
        report_progress: receives the completed fraction.
        report_scores: receives the scores against the true labels at each validation.

    Returns:
        The excess RMSE over exact Bayes on the validation windows; see `LabeledWindows.compute_gap`.
    """
    statistics = data.training.statistics[:, : _STATISTICS_PER_COLUMN * experiment.file.network.columns]
    mean_length = data.training.windows.lengths.mean()
    center, whitening = _compute_whitening(statistics.astype(np.float64), _RIDGE / mean_length)

    def create_batch(labeled: LabeledWindows) -> Batch:
        inputs = (labeled.statistics[:, : len(center)] - center) @ whitening
        window_inputs = ensemble.append_window_inputs(torch.zeros(len(inputs), 0), [labeled.windows]).numpy()
        arrays = inputs, window_inputs, labeled.means, labeled.variances, labeled.error_scales
        return Batch(*(np.ascontiguousarray(array.T, np.float32) for array in arrays))

    training, validation = create_batch(data.training), create_batch(data.validation)
    student = Student(experiment, training)

    def validate() -> None:
        if report_scores:
            means, variances, _, _ = student.compute_mixture(validation)
            squares = (means.T + 0.5 - np.asarray(data.validation.windows.positions)) ** 2
            nll = np.log(2 * math.pi * variances.T) + squares / variances.T
            report_scores(Scores(math.sqrt(squares.mean()), float(nll.mean()) / 2))

    with np.errstate(all="ignore"):  # A divergence is reported as an error.
        _optimize_student(experiment, student, training, checkpoint, report_progress, validate)
    projection, *layers = student.weights
    table = (data.basis[:, : len(center)] - center) @ whitening @ projection[0].T
    ensemble.table.fixed_values = torch.tensor(table, dtype=torch.float32)
    [heads] = ensemble.members.groups
    with torch.no_grad():
        ensemble.table.knots.zero_()
        for weight, bias, layer in zip(heads.weights, heads.biases, layers, strict=True):
            scale = OUTPUT_SCALE / heads.output_scale if layer is layers[-1] else 1
            weight[:], bias[:] = torch.from_numpy(scale * layer).split([weight.shape[2], 1], dim=2)
    return data.validation.compute_gap(student.compute_mixture(validation).means.T)


def _compute_whitening(statistics: Float64Array, ridge: float) -> tuple[Float64Array, Float64Array]:
    """Return the mean, and an upper triangular whitening matrix, which keeps the leading statistics first."""
    covariance = np.cov(statistics.T) + ridge * np.eye(statistics.shape[1])
    return statistics.mean(axis=0), np.linalg.inv(np.linalg.cholesky(covariance)).T


def _optimize_student(
    experiment: Experiment,
    student: Student,
    windows: Batch,
    checkpoint: Path | None,
    report_progress: Callable[[float], None],
    validate: Callable[[], None],
) -> None:
    """Cycle through `windows` with SOAP. A resumed run equals an uninterrupted one."""
    training, columns = experiment.file.training, experiment.file.network.columns
    size = min(training.batch, windows.means.shape[1])
    # Consecutive windows share a tracked std, so each batch takes an evenly spaced subset.
    count = windows.means.shape[1] // size
    batches = [Batch(*(array[:, i::count][:, :size].copy() for array in windows)) for i in range(count)]
    # Noise of one quantization step keeps the members from relying on differences that rounding destroys.
    half_step, shape = FEATURE_RANGE / 2**experiment.activation_bits, (_NOISE_BLOCK_COUNT, columns, size)
    noise = experiment.create_rng("feature noise").uniform(-half_step, half_step, shape).astype(np.float32)
    rate_factors = [min(1, _PROJECTION_RATE / columns)] + [1] * (len(student.weights) - 1)
    states, first_step = [create_soap_state(weights) for weights in student.weights], 0
    if checkpoint and checkpoint.exists():
        with np.load(checkpoint) as stored:
            first_step = int(stored["steps"])
            student.weights = [stored[f"weights {index}"] for index in range(len(states))]
            states = [{key: stored[f"{key} {i}"] for key in state} for i, state in enumerate(states)]

    last_save_time = time.monotonic()
    for step in range(first_step, training.steps):
        if step and step % -(-training.steps // VALIDATION_COUNT) == 0:
            validate()
        rate = training.learning_rate * loop.compute_rate_factor(step, training.steps)
        gradients = student.compute_gradients(batches[step % len(batches)], noise[step % len(noise)])
        if not np.isfinite(gradients[0]).all():
            raise PhotonestError(loop.DIVERGENCE_MESSAGE)
        for weights, state, gradient, factor in zip(
            student.weights, states, gradients, rate_factors, strict=True
        ):
            weights -= rate * factor * compute_soap_update(state, gradient, step, training.betas)
            weights *= 1 - rate * _WEIGHT_DECAY
        student.normalize_projection()
        if sparsity := loop.compute_pruned_fraction(experiment, (step + 1) / training.steps):
            _prune_layers(student.weights[1:-1], sparsity)
        is_last = step + 1 == training.steps
        if checkpoint and (is_last or time.monotonic() - last_save_time >= loop.CHECKPOINT_SECONDS):
            arrays: dict[str, Any] = {"steps": step + 1}
            for index, (weights, state) in enumerate(zip(student.weights, states, strict=True)):
                arrays |= {f"{key} {index}": array for key, array in (state | {"weights": weights}).items()}
            with buffer_writes(checkpoint) as file:
                np.savez(file, **arrays)
            last_save_time = time.monotonic()
        report_progress((step + 1) / training.steps)


def _prune_layers(layers: list[Float32Array], fraction: float) -> None:
    for layer in layers:
        prune_weights(torch.from_numpy(layer)[:, :, :-1], fraction)
