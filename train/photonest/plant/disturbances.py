"""Random trajectories of the detuning and the coupling."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba import njit

from photonest.support.arrays import Float64Array


class Trajectory(NamedTuple):
    """One entry per interval of the plant."""

    offsets: Float64Array
    """The parameter while the actuator's output is 0, in the model's units."""
    couplings: Float64Array
    """The factor on the efficiency. 0 blocks the beam, which leaves the dark counts."""


@dataclass(frozen=True)
class Disturbances:
    """An Ornstein-Uhlenbeck process with Gaussian jumps, and a sinusoidal coupling.

    Sizes are in the model's units, and times in intervals of the plant.
    """

    diffusion: float = 0.0
    """The standard deviation of the step in each interval."""
    jump_std: float = 0.0
    jump_spacing: float = 500.0
    """The mean time between jumps."""
    correlation_time: float = math.inf
    """The time constant with which the parameter returns to 0. If infinite, it is a random walk."""
    coupling_drift: float = 0.0
    """The amplitude of the coupling, as a fraction of its mean."""
    coupling_period: float = 5000.0

    @property
    def coupling_range(self) -> tuple[float, float]:
        return 1 - self.coupling_drift, 1 + self.coupling_drift

    def draw_trajectory(self, interval_count: int, rng: np.random.Generator) -> Trajectory:
        """Return a trajectory that starts at 0, with a random phase of the coupling."""
        steps, jumps = rng.standard_normal((2, interval_count)) * [[self.diffusion], [self.jump_std]]
        steps += jumps * (rng.random(interval_count) * self.jump_spacing < 1)
        angles = 2 * math.pi * (np.arange(interval_count) / self.coupling_period + rng.random())
        offsets = _integrate_steps(steps, math.exp(-1 / self.correlation_time))
        return Trajectory(offsets, 1 + self.coupling_drift * np.sin(angles))


@njit(cache=True, nogil=True)
def _integrate_steps(steps: Float64Array, decay: float) -> Float64Array:
    offsets = np.zeros(len(steps))
    for index in range(1, len(steps)):
        offsets[index] = decay * offsets[index - 1] + steps[index]
    return offsets
