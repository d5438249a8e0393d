"""Float training of a network with a posterior head, and the head's calibration."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from photonest.datasets.windows import Windows
from photonest.experiment.experiment import Experiment
from photonest.jobs.threads import limit_to_one_thread
from photonest.networks.ensemble import Ensemble
from photonest.networks.heads import BatchedHeads
from photonest.networks.losses import compute_gaussian_loss
from photonest.networks.posterior import (
    compute_cross_entropy,
    compute_posterior_loss,
    compute_posterior_moments,
)
from photonest.support.progress import Progress
from photonest.training.data import TrainingData
from photonest.training.loop import choose_device, compute_pruned_fraction, optimize_module
from photonest.training.objective import VALIDATION_COUNT, Scores, ValidationCallback
from photonest.training.soap_optimizer import SoapOptimizer

_WEIGHT_DECAY = 0.01
_HEAD_RATE_FACTOR = 0.5
_STEPS_PER_MEMBER_STEP = 4
_STREAMS_PER_HELD_OUT_STREAM = 32
_HELD_OUT_WINDOWS, _STATISTICS_WINDOWS = 2**14, 2**14
_MIN_TEMPERATURE, _MAX_TEMPERATURE = 0.5, 10.0
_STANDARDIZING_FRACTION = 0.75
"""Each batch standardizes its features until then. The noise of its statistics would widen the posterior."""


def train_posterior_head(
    experiment: Experiment,
    ensemble: Ensemble,
    data: TrainingData,
    checkpoint: Path | None,
    progress: Progress,
    validation_callback: ValidationCallback | None,
) -> None:
    """Train the features and `ensemble.posterior` on the cross-entropy, then calibrate on held-out streams.

    The members learn from the same features, but do not change them.
    """
    training, head = experiment.file.training, ensemble.posterior
    assert head is not None
    rng = experiment.create_rng("held out")
    held_out_count = -(-data.size // _STREAMS_PER_HELD_OUT_STREAM)
    held_out_streams, streams = np.split(rng.permutation(data.size), [held_out_count])
    held_out = data.draw_from(rng.choice(held_out_streams, _HELD_OUT_WINDOWS), rng)

    freeze_step = int(_STANDARDIZING_FRACTION * training.steps)

    def prune_heads(fraction_done: float) -> None:
        for heads in (head, ensemble.members):
            heads.prune(compute_pruned_fraction(experiment, fraction_done))

    def compute_step_loss(step: int) -> Tensor:
        if validation_callback and step and step % (period := -(-training.steps // VALIDATION_COUNT)) == 0:
            ensemble.table.eval()
            validation_callback(step // period, _compute_scores(ensemble, held_out, data))
        prune_heads(step / training.steps)
        rng = experiment.create_rng("member batch", step)
        ensemble.table.train(step < freeze_step)
        if step == freeze_step:
            ensemble.table.freeze_statistics(data.nominal.draw(_STATISTICS_WINDOWS, rng))
        windows = data.draw_from(rng.choice(streams, training.batch), rng)
        inputs = ensemble.compute_member_inputs(windows)
        targets = data.get_targets(windows).to(inputs[0].device)
        loss = compute_posterior_loss(head(inputs[0])[0], targets)
        if step % _STEPS_PER_MEMBER_STEP:
            return loss
        outputs = ensemble.members([values.detach() for values in inputs], rng)
        return loss + compute_gaussian_loss(ensemble, outputs, targets)

    ensemble.to(choose_device(training.device)).eval()
    ensemble.table.standardizing_batches = training.steps
    factors = (ensemble.table, 1.0), (head, _HEAD_RATE_FACTOR), (ensemble.members, _HEAD_RATE_FACTOR)
    groups = [
        {"params": module.parameters(), "lr": factor * training.learning_rate, "weight_decay": _WEIGHT_DECAY}
        for module, factor in factors
    ]
    optimizer, report = SoapOptimizer(groups, training.betas), partial(progress, data.task_name)
    optimize_module(ensemble, optimizer, compute_step_loss, training.steps, checkpoint, report)
    with limit_to_one_thread():
        ensemble.cpu().eval()
        prune_heads(1)
        calibrate_temperature(head, ensemble.compute_member_inputs(held_out)[0], data.get_targets(held_out))


@torch.no_grad()
def calibrate_temperature(head: BatchedHeads, inputs: Tensor, targets: Tensor) -> None:
    """Divide the log density of `head` by the temperature that minimizes its cross-entropy on `targets`.

    This widens the posterior of an overfitted head, and narrows that of a briefly trained one.
    """
    outputs = head(inputs)[0]
    result = minimize_scalar(
        lambda factor: float(compute_cross_entropy(factor * outputs, targets)),
        bounds=(1 / _MAX_TEMPERATURE, 1 / _MIN_TEMPERATURE),
        options={"xatol": 5e-3},
    )
    for parameter in (head.weights[-1], head.biases[-1]):
        parameter *= result.x


@torch.no_grad()
def _compute_scores(ensemble: Ensemble, windows: Windows, data: TrainingData) -> Scores:
    outputs, targets = ensemble.compute_posterior_outputs(windows).cpu(), data.get_targets(windows)
    errors = compute_posterior_moments(outputs)[0] - targets
    return Scores(float(errors.square().mean().sqrt()), float(compute_cross_entropy(outputs, targets)))
