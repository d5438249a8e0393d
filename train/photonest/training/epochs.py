"""The published schedule: Adam at a constant rate, in epochs, until each member has stopped improving."""

from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from photonest.networks.losses import compute_member_loss
from photonest.support.arrays import Int64Array
from photonest.support.progress import Progress
from photonest.training.loop import choose_device, compute_pruned_fraction, optimize_module
from photonest.training.objective import Objective, ValidationCallback
from photonest.training.stopping import BestMembers

_PRUNING_EPOCHS = 10


def train_in_epochs(
    objective: Objective,
    rate: float,
    checkpoint: Path | None,
    progress: Progress,
    validation_callback: ValidationCallback | None,
) -> None:
    """Train each member on its own permutation of the records, and restore its best state."""
    experiment, ensemble, data = objective.experiment, objective.ensemble, objective.data
    training, member_count = experiment.file.training, experiment.file.network.members
    steps_per_epoch = -(-data.size // training.batch)
    pruning_steps = min(training.epochs, _PRUNING_EPOCHS) * steps_per_epoch
    best = BestMembers(ensemble.to(choose_device(training.device)), training.patience)

    @lru_cache(maxsize=1)
    def draw_orders(epoch: int) -> Int64Array:
        rng = experiment.create_rng("epoch", epoch)
        return np.stack([rng.permutation(data.size) for _ in range(member_count)])

    def should_continue(step: int) -> bool:
        ensemble.members.prune(sparsity := compute_pruned_fraction(experiment, step / pruning_steps))
        epoch, remainder = divmod(step, steps_per_epoch)
        if remainder or sparsity < compute_pruned_fraction(experiment, 1):
            return True
        outputs, targets = objective.predict_held_out()
        if validation_callback:
            validation_callback(epoch, objective.compute_scores(outputs, targets))
        losses = [compute_member_loss(experiment, ensemble, output[None], targets) for output in outputs]
        return best.update(epoch, torch.stack(losses))

    def compute_loss(step: int) -> Tensor:
        epoch, batch_index = divmod(step, steps_per_epoch)
        records = np.array_split(draw_orders(epoch), steps_per_epoch, axis=1)[batch_index]
        rng, size = experiment.create_rng("member batch", step), records.shape[1]
        windows = data.draw_from(records.ravel(), rng)
        return objective([windows[start : start + size] for start in range(0, records.size, size)], rng)

    weights = [weight for weight, _ in best.list_member_weights(ensemble)]
    optimizer = torch.optim.Adam(weights, lr=rate, betas=(training.betas[0], training.betas[1]), fused=True)
    steps, report = training.epochs * steps_per_epoch, partial(progress, data.task_name)
    # Adam moments of empty bins decay to subnormal numbers, which are slow on some CPUs.
    torch.set_flush_denormal(True)
    try:
        options: dict[str, Any] = {"constant_rate": True, "should_continue": should_continue}
        optimize_module(best, optimizer, compute_loss, steps, checkpoint, report, **options)
    finally:
        torch.set_flush_denormal(False)
    best.restore()
    ensemble.cpu()
    report(1)
