"""The probe that decides whether `training.device = "auto"` uses a GPU."""

import copy
import logging
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn

from photonest.jobs.threads import limit_to_one_thread

Module = TypeVar("Module", bound=nn.Module)

MIN_SPEEDUP = 1.5
"""Well above timing noise, so that repeated builds on one machine select the same device."""
MAX_RELATIVE_ERROR = 0.02
_WARM_UP_STEPS, _TIMED_STEPS = 2, 7
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StepMeasurement:
    """The median duration of a forward and backward pass, and the first pass's results on the CPU."""

    duration_s: float
    loss: Tensor
    gradient: Tensor


def probe_gpu(
    module: Module, compute_loss: Callable[[Module], Tensor], min_speedup: float = MIN_SPEEDUP
) -> bool:
    """Measure training steps on copies of `module`, on the GPU and on one CPU thread.

    Args:
        module: the network to train. It is not modified.
        compute_loss: returns the loss of a copy on one fixed batch, on that copy's device.
        min_speedup: the smallest acceptable ratio of the CPU's step duration to the GPU's.

    Returns:
        True if a GPU exists, reaches `min_speedup`, and reproduces the CPU's loss and gradient
        within `MAX_RELATIVE_ERROR`.
    """
    if not torch.cuda.is_available():
        return False
    try:
        gpu = measure_step(module, compute_loss, "cuda")
    except (RuntimeError, AssertionError) as error:  # torch raises the latter if it cannot initialize CUDA
        _log.warning("The GPU failed its probe, so training uses the CPU: %s", error)
        return False
    cpu = measure_step(module, compute_loss, "cpu")
    speedup = cpu.duration_s / gpu.duration_s
    # A log likelihood can be near zero, so its error is relative to at least 1.
    loss_error = float((gpu.loss - cpu.loss).abs() / cpu.loss.abs().clamp(min=1))
    gradient_error = float((gpu.gradient - cpu.gradient).norm() / cpu.gradient.norm())
    _log.info(
        "GPU probe: speedup %.2f, loss error %.1e, gradient error %.1e", speedup, loss_error, gradient_error
    )
    is_accurate = loss_error <= MAX_RELATIVE_ERROR and gradient_error <= MAX_RELATIVE_ERROR
    return speedup >= min_speedup and is_accurate


def measure_step(module: Module, compute_loss: Callable[[Module], Tensor], device: str) -> StepMeasurement:
    """Run forward and backward passes on a copy of `module` on `device`, in training mode."""
    replica = copy.deepcopy(module).to(device).train()
    durations_s, results = [], []
    with limit_to_one_thread():
        for step in range(_WARM_UP_STEPS + _TIMED_STEPS):
            start_time = time.perf_counter()
            replica.zero_grad()
            loss = compute_loss(replica)
            loss.backward()
            host_loss = loss.detach().cpu()  # waits for the device's queued work
            durations_s.append(time.perf_counter() - start_time)
            if step == 0:
                gradients = [p.grad.ravel() for p in replica.parameters() if p.grad is not None]
                results = [host_loss, torch.cat(gradients).cpu()]
    return StepMeasurement(statistics.median(durations_s[_WARM_UP_STEPS:]), *results)
