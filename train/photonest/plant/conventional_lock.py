"""The conventional lock: a lock-in of the count difference, and an integrator.

The error signal adds the counts of the marks whose rate rises with the parameter, and subtracts the others.
With a dither that is the lock-in's signal. With one mark it is a lock on the side of the line.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import njit

from photonest.plant.hazard_table import HazardTable
from photonest.plant.plant import Plant, PlantState, simulate_interval
from photonest.support.arrays import Float64Array

_COARSE_LOOP_GAINS = 2.0 ** np.arange(-9, 3)
_REFINEMENT_FACTORS = (2**0.5, 2**0.25)


class ConventionalLock(NamedTuple):
    loop_gain: float
    """The fraction of a small error that one interval corrects, at the mean coupling."""
    is_normalized: bool
    """Whether the count difference is divided by the total count."""

    def run(self, plant: Plant, setpoint: float, limits: tuple[float, float]) -> Float64Array:
        """Close the loop on a new `plant`, and return its error in each interval, in the model's units.

        Args:
            setpoint: The parameter's target, in the model's units.
            limits: The lowest and highest output. The integrator is clamped to them.
        """
        table, interval = plant.table, plant.state.interval
        counts = table.rates.mean(axis=1) * interval / len(table.hazards)
        slopes = [np.interp(setpoint, table.values, np.gradient(column, table.values)) for column in counts.T]
        weights = np.copysign(1.0, slopes)
        signals = counts @ weights / (counts.sum(axis=1) if self.is_normalized else 1)
        reference, slope = (
            np.interp(setpoint, table.values, curve)
            for curve in (signals, np.gradient(signals, table.values))
        )
        factor = self.loop_gain / (slope * plant.state.gain) if slope else 0.0
        _close_loop(table, plant.state, plant.rng, weights, reference, self.is_normalized, factor, *limits)
        plant.index = plant.interval_count
        return plant.values - setpoint


def tune_conventional_lock(
    create_plant: Callable[[], Plant], setpoint: float, limits: tuple[float, float]
) -> ConventionalLock:
    """Return the loop gain and the error signal with the lowest rms error.

    Args:
        create_plant: Returns a new plant, with the same seed at every call.
        setpoint: As for `ConventionalLock.run`.
        limits: As for `ConventionalLock.run`.
    """
    costs: dict[ConventionalLock, float] = {}

    def compute_cost(lock: ConventionalLock) -> float:
        if lock not in costs:
            costs[lock] = float(np.mean(lock.run(create_plant(), setpoint, limits) ** 2))
        return costs[lock]

    for is_normalized in (False, True):
        best = min((ConventionalLock(float(g), is_normalized) for g in _COARSE_LOOP_GAINS), key=compute_cost)
        for factor in _REFINEMENT_FACTORS:
            gains = best.loop_gain * factor ** np.array([-1.0, 0.0, 1.0])
            best = min((ConventionalLock(float(g), is_normalized) for g in gains), key=compute_cost)
    return min(costs, key=compute_cost)


@njit(cache=True, nogil=True)
def _close_loop(
    table: HazardTable,
    state: PlantState,
    rng: np.random.Generator,
    weights: Float64Array,
    reference: float,
    is_normalized: bool,
    factor: float,
    low: float,
    high: float,
) -> None:
    output = 0.0
    for index in range(len(state.outputs)):
        state.outputs[index] = output
        count, signal = simulate_interval(table, state, index, rng), 0.0
        for mark in state.marks[:count]:
            signal += weights[mark]
        if is_normalized:
            signal = signal / count if count else reference
        output = min(max(output - factor * (signal - reference), low), high)
