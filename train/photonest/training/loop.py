"""The optimization loop shared by all training stages."""

import math
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from photonest.experiment.experiment import Experiment
from photonest.jobs.threads import limit_to_one_thread
from photonest.support.errors import PhotonestError
from photonest.support.files import buffer_writes

CHECKPOINT_SECONDS = 10.0
DIVERGENCE_MESSAGE = "training diverged; lower training.learning_rate"
_WARM_UP_FRACTION = 0.05


def choose_device(name: str) -> torch.device:
    """Return the device for `training.device`. "auto" is the CPU unless a probe has replaced it by "cuda"."""
    if name == "cuda" and not torch.cuda.is_available():
        raise PhotonestError('training.device = "cuda", but torch finds no GPU; use "auto" or "cpu"')
    return torch.device("cuda" if name == "cuda" else "cpu")


def get_checkpoint_path(checkpoint_directory: str | Path | None, name: str) -> Path | None:
    return None if checkpoint_directory is None else Path(checkpoint_directory, f"{name}.pt")


def compute_pruned_fraction(experiment: Experiment, fraction_done: float) -> float:
    """Return the sparsity at `fraction_done`. It follows a cubic ramp from 10% to 60% of the steps."""
    return experiment.file.network.prune * (1 - float(np.interp(fraction_done, (0.1, 0.6), (1, 0))) ** 3)


def compute_rate_factor(step: int, total_steps: int) -> float:
    """Return the learning rate at `step` relative to its peak: a linear warm-up and a cosine decay."""
    warm_up = min(1, (step + 1) / total_steps / _WARM_UP_FRACTION)
    return warm_up * (1 + math.cos(math.pi * step / total_steps)) / 2


def optimize_module(
    module: nn.Module,
    optimizer: torch.optim.Optimizer,
    compute_loss: Callable[[int], Tensor],
    total_steps: int,
    checkpoint: Path | None,
    report_progress: Callable[[float], None],
    *,
    constant_rate: bool = False,
    should_continue: Callable[[int], bool] = lambda step: True,
) -> None:
    """Run an optimizer, with a warm-up and cosine decay of each group's learning rate.

    Args:
        module: the state to checkpoint.
        optimizer: its learning rates are the peak rates.
        compute_loss: returns the loss at a step index. Its batch must depend on that index alone, so that a
            resumed run equals an uninterrupted one.
        total_steps: the number of steps.
        checkpoint: the file to resume from and save to, or None.
        report_progress: receives the completed fraction.
        constant_rate: disables the warm-up and decay.
        should_continue: called before each step and after the last; False stops training.
    """
    peak_rates = [group["lr"] for group in optimizer.param_groups]
    first_step = 0
    if checkpoint and checkpoint.exists():
        state = torch.load(checkpoint, map_location="cpu", weights_only=True)
        module.load_state_dict(state["module"])
        optimizer.load_state_dict(state["optimiser"])
        first_step = state["steps"]

    def save_checkpoint(step_count: int) -> float:
        if checkpoint:
            states = {"module": module.state_dict(), "optimiser": optimizer.state_dict()}
            with buffer_writes(checkpoint) as file:
                torch.save(states | {"steps": step_count}, file)
        return time.monotonic()

    last_save_time, step = time.monotonic(), first_step
    with limit_to_one_thread():
        while should_continue(step) and step < total_steps:
            fraction_done = (step + 1) / total_steps
            factor = compute_rate_factor(step, total_steps)
            for group, rate in zip(optimizer.param_groups, peak_rates, strict=True):
                group["lr"] = rate if constant_rate else rate * factor
            optimizer.zero_grad()
            loss = compute_loss(step)
            if not loss.isfinite():
                raise PhotonestError(DIVERGENCE_MESSAGE)
            loss.backward()
            optimizer.step()
            step += 1
            if step == total_steps or time.monotonic() - last_save_time >= CHECKPOINT_SECONDS:
                last_save_time = save_checkpoint(step)
            report_progress(fraction_done)
    if step < total_steps:
        save_checkpoint(step)
