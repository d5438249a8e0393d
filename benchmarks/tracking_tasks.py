"""Streams of `tls` with a moving detuning, and the two references that `--track` is compared with."""

from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from photonest.experiment.examples import EXAMPLES
from photonest.experiment.load import load_experiment
from photonest.likelihood.distribution import DelayDistribution

WINDOW = 48
GRID = np.linspace(0, 2.1, 421)
WANDER_MEAN, WANDER_STD, WANDER_PHOTONS = 1.05, 0.35, 2000
JUMP_WINDOWS = 200
_EXACT_STEP = 8
"""Photons between two steps of the exact filter."""
_EDGES = np.append(np.arange(0, 12, 0.04), np.geomspace(12, 400, 120))


class Task(NamedTuple):
    delays: np.ndarray
    detunings: np.ndarray
    """At the last photon of each window."""
    transition: np.ndarray
    """The true dynamics on `GRID`, over one step of the exact filter."""


def load_apparatus():
    return load_experiment(EXAMPLES["tls"]).apparatus


def simulate_task(detunings, transition, rng):
    """Draw each delay from the sampler, at the point of `GRID` that is nearest to its detuning."""
    apparatus, indices = load_apparatus(), np.rint(detunings / GRID[1]).astype(int)
    streams = [
        apparatus.simulate(apparatus.midpoint | {"delta": GRID[index]}, 1, count, rng)[0]
        for index, count in zip(*np.unique(indices, return_counts=True), strict=True)
    ]
    delays = np.empty(len(indices))
    delays[np.argsort(indices, kind="stable")] = np.concatenate(streams)
    return Task(delays, GRID[indices[WINDOW - 1 :: WINDOW]], transition / transition.sum(axis=0))


def simulate_wander(window_count, rng):
    """An Ornstein-Uhlenbeck detuning, clipped to the trained range."""
    decay, step_decay = np.exp(-np.array([1, _EXACT_STEP]) / WANDER_PHOTONS)
    noise = WANDER_STD * np.sqrt(1 - decay**2) * rng.standard_normal(window_count * WINDOW)
    detunings = (WANDER_MEAN + lfilter([1], [1, -decay], noise)).clip(GRID[0], GRID[-1])
    residuals = GRID[:, None] - WANDER_MEAN - step_decay * (GRID - WANDER_MEAN)
    return simulate_task(detunings, np.exp(-(residuals**2) / (2 * WANDER_STD**2 * (1 - step_decay**2))), rng)


def simulate_jumps(window_count, rng):
    """A detuning that is redrawn uniformly, at any photon."""
    probability = 1 / (JUMP_WINDOWS * WINDOW)
    segments = np.cumsum(rng.random(window_count * WINDOW) < probability)
    detunings = rng.uniform(GRID[0], GRID[-1], segments[-1] + 1)[segments]
    transition = (1 - _EXACT_STEP * probability) * np.eye(len(GRID)) + _EXACT_STEP * probability / len(GRID)
    return simulate_task(detunings, transition, rng)


def run_exact_filter(task):
    """Return the posterior mean after each window, from the emitter's likelihood and the true dynamics."""
    apparatus = load_apparatus()
    distributions = (
        DelayDistribution.from_setting(apparatus, apparatus.midpoint | {"delta": d}) for d in GRID
    )
    table = np.log([distribution.compute_probabilities(_EDGES) + 1e-300 for distribution in distributions]).T
    bins = np.searchsorted(_EDGES, task.delays, "right").reshape(-1, WINDOW // _EXACT_STEP, _EXACT_STEP) - 1
    posterior, means = np.full(len(GRID), 1 / len(GRID)), np.empty(len(bins))
    transition = np.where(task.transition > 1e-30, task.transition, 0)
    for window, window_bins in enumerate(bins):
        for log_likelihood in table[window_bins].sum(axis=1):
            posterior = (transition @ posterior) * np.exp(log_likelihood - log_likelihood.max()) + 1e-100
            posterior /= posterior.sum()
        means[window] = posterior @ GRID
    return means


def compute_rmse(estimates, truths):
    return float(np.sqrt(np.mean((estimates - truths) ** 2)))


def tune_exponential_average(rows, truths):
    """Return the lowest RMSE of an exponential average of `rows`, with its gain tuned on these very rows."""
    averages = (
        lfilter([gain], [1, gain - 1], rows - rows[0]) + rows[0] for gain in np.geomspace(0.01, 1, 60)
    )
    return min(compute_rmse(average, truths) for average in averages)
