"""The lowest KL divergence that a circuit can reach, which separates its expressivity from noise."""

import math
from collections.abc import Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from photonest.qgan.adam import Adam
from photonest.qgan.generator import Generators
from photonest.qgan.settings import Settings
from photonest.qgan.simulator import Simulator
from photonest.qgan.training import MIN_PROBABILITY, START_MEAN, START_STD, TrainedQgan, compute_kl_divergence
from photonest.support.arrays import Float64Array

_INITIAL_RATE, _FINAL_RATE, _MOMENTUM = 0.1, 0.001, 0.9


def compute_kl_lower_bounds(
    results: Sequence[TrainedQgan], *, noisy: bool = False, starts: int = 16, steps: int = 300
) -> Float64Array:
    """Return the lowest KL divergence found by direct minimization, for each of `results`.

    This is a reference value only, and the search can miss the global minimum.

    Args:
        results: trained jobs that share one circuit.
        noisy: include the errors that are not mitigated.
        starts: the number of initial points: the best trained angles, and random ones.
        steps: the number of Adam steps.
    """
    circuit, rng = results[0].circuit, np.random.default_rng(0)
    settings = [_remove_mitigation(run.settings) if noisy else Settings() for run in results]
    simulator = Simulator(circuit, [run.gate_error for run in settings])
    generators = Generators(circuit, simulator, settings, [rng] * len(results))
    real = np.stack([run.target.probabilities for run in results])[:, None]
    angles = rng.uniform(-math.pi, math.pi, (len(results), starts, circuit.angle_count))
    angles[:, ::2] = rng.normal(START_MEAN, START_STD, angles[:, ::2].shape)
    angles[:, 0] = [run.angles[run.best].ravel() for run in results]
    adam, min_kls = Adam(angles, _MOMENTUM), np.full(len(results), math.inf)
    with threadpool_limits(1, user_api="blas"):
        for rate in np.geomspace(_INITIAL_RATE, _FINAL_RATE, steps):
            raw, compute_gradient = generators.differentiate(angles)
            min_kls = np.minimum(min_kls, compute_kl_divergence(real, raw).min(axis=1))
            adam.step(
                compute_gradient(-real * (raw >= MIN_PROBABILITY) / np.maximum(raw, MIN_PROBABILITY)), rate
            )
    return min_kls


def _remove_mitigation(settings: Settings) -> Settings:
    return settings if settings.mitigation == "none" else Settings(gate_error=settings.gate_error)
