"""The paper's set-up, and the sizes of the study."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from photonest.cnn import network
from photonest.cnn.training import Schedule, compute_cnn_loss
from photonest.experiment.examples import EXAMPLES
from photonest.experiment.load import load_experiment, parse_experiment
from photonest.studies.step_cache import Config
from photonest.training.device import probe_gpu

DETUNINGS = np.linspace(-10, 0, 100)
RESONANCES = -np.arange(1, 4) * 4.0**2 / (4 * np.sqrt(2))
"""Bunches of n photons are favored at -n g^2 / omega_m."""
PUBLISHED_RECORD_PASSES = 50 * 320_000
"""For each member: 50 epochs of four fifths of the published library."""
_MIN_GPU_SPEEDUP = 10.0
"""The published training is 42 times the CPU's schedule, so a slower GPU would take hours."""
_RECORD_LENGTH = 80
_TRAINING = {"records": 600_000, "steps": 8000, "quantized_steps": 300, "batch": 512}


def build_content(**training: int) -> Config:
    """Return the experiment of the compared methods, with these keys of [training] changed.

    It has the shipped model's emitter, but each record is a trajectory from the ground state.
    """
    example = load_experiment(EXAMPLES["optomech"]).get_content(exclude_none=True)
    content = {key: example[key] for key in ("seed", "detector", "window")} | {
        "system": example["system"] | {"start": "ground"},
        "network": {"kind": "convolution", "opening_channels": 16},
        "training": _TRAINING | training,
    }
    return parse_experiment(content).get_content(exclude_none=True)


def get_physics_config(experiment: Config) -> Config:
    """Return the keys that simulated records depend on, so that a change of network reuses the records."""
    physics = {key: experiment[key] for key in ("seed", "system", "detector", "window")}
    return physics | {"training": {"records": experiment["training"]["records"]}}


@dataclass(frozen=True)
class CnnConfig:
    schedule: Schedule
    members: int = network.MEMBERS
    channels: tuple[int, ...] = network.CHANNELS
    widths: tuple[int, ...] = network.WIDTHS


@dataclass(frozen=True)
class OptomechSizes:
    training: dict[str, int]
    """The keys of [training] that limit the streaming network's cost to the CNN's."""
    cnn: CnnConfig
    abc_validation_records: int
    compared_records: int
    """The test records per detuning that every method predicts."""
    test_records: int
    """Per detuning: the steady-state windows that measure the shipped model's coverage."""
    firmware_records: int


CPU_SIZES = OptomechSizes(
    training={},
    cnn=CnnConfig(Schedule(steps=12_000, batch=32, learning_rate=3e-3)),
    abc_validation_records=1000,
    compared_records=100,
    test_records=300,
    firmware_records=20,
)
_PUBLISHED_SCHEDULE = Schedule(steps=PUBLISHED_RECORD_PASSES // Schedule.batch, device="cuda")
GPU_SIZES = replace(CPU_SIZES, cnn=CnnConfig(_PUBLISHED_SCHEDULE))
QUICK = OptomechSizes(
    training={"records": 600, "steps": 40, "quantized_steps": 10, "batch": 64},
    cnn=CnnConfig(Schedule(steps=60, batch=32, learning_rate=3e-3), members=2, channels=(6, 8), widths=(8,)),
    abc_validation_records=100,
    compared_records=4,
    test_records=8,
    firmware_records=200,
)


def get_full_sizes() -> OptomechSizes:
    """The CNN's published training would take one core many hours."""
    rng = np.random.default_rng(0)
    delays = torch.tensor(rng.exponential(size=(Schedule.batch, 1, _RECORD_LENGTH)), dtype=torch.float32)
    targets = torch.tensor(rng.normal(size=Schedule.batch), dtype=torch.float32)
    member = network.create_member(rng)
    use_gpu = probe_gpu(member, lambda module: compute_cnn_loss(module, delays, targets), _MIN_GPU_SPEEDUP)
    return GPU_SIZES if use_gpu else CPU_SIZES
