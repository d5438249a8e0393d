"""The single-delay reduction, which treats delays as independent, and the measurement of its error."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.stats import qmc

from photonest.likelihood.cost import has_fast_table
from photonest.likelihood.distribution import Channels, DelayDistribution
from photonest.likelihood.quantum_filter import (
    MIN_DENSITY,
    compute_log_likelihood,
    has_independent_delays,
    split_phases,
)
from photonest.physics.apparatus import Apparatus, ParameterValues
from photonest.support.arrays import Float64Array

LogLikelihood = Callable[[Apparatus, ParameterValues, Float64Array], Float64Array]

PRIOR_INFORMATION = 12.0
"""The inverse variance of a fraction that is uniform on [0, 1]."""
MAX_REDUCTION_ERROR = 0.01
"""Up to this `measure_reduction_error`, the reduction raises the RMSE by at most about 0.5%."""
MAX_SCORE_WINDOW = 64
"""Scores are sampled on records of at most this many delays."""
_SCORE_STEP = 1e-3
_CHECK_SETTING_COUNT, _CHECK_RECORD_COUNT = 4, 64


def compute_reduced_log_likelihood(
    apparatus: Apparatus, setting: ParameterValues, records: Float64Array, marks: Channels | None = None
) -> Float64Array:
    """`compute_log_likelihood` for independent delays. Needs `has_density_form`."""
    total = np.zeros(len(records))
    for phase_setting, delays, channels, mask in split_phases(apparatus, setting, records, marks):
        densities = DelayDistribution.from_setting(apparatus, phase_setting).compute_densities(
            delays, channels
        )
        total += (np.log(densities + MIN_DENSITY) * mask).sum(axis=1)
    return total


def compute_scores(
    log_likelihood: LogLikelihood, apparatus: Apparatus, fractions: Float64Array, records: Float64Array
) -> Float64Array:
    """Varied quantities x records: the derivative of `log_likelihood` by each of `fractions`."""
    steps = np.where(fractions < 0.5, _SCORE_STEP, -_SCORE_STEP)
    points = [fractions, *(fractions + np.diag(steps))]
    values = np.array([log_likelihood(apparatus, apparatus.get_values_at(row), records) for row in points])
    return (values[1:] - values[0]) / steps[:, None]


def measure_reduction_error(apparatus: Apparatus, window: int) -> float | None:
    """The mean squared difference between the reduced score and the filter's, relative to the information.

    Args:
        apparatus: simulated with a fixed seed, at a few settings across its ranges.
        window: delays in a record. It sets the weight of the data against the prior's information.

    Returns:
        The largest value over the varied quantities: 0 for independent delays, and None without
        `has_fast_table`.
    """
    if not has_fast_table(apparatus):
        return None
    if has_independent_delays(apparatus):
        return 0.0
    rng, length, errors = np.random.default_rng(0), min(window, MAX_SCORE_WINDOW), []
    for fractions in qmc.Halton(len(apparatus.varied), rng=rng).random(_CHECK_SETTING_COUNT):
        setting = apparatus.get_values_at(fractions)
        records, marks, _ = apparatus.simulate_marked(setting, _CHECK_RECORD_COUNT, length, rng)
        exact, reduced = (
            compute_scores(partial(function, marks=marks), apparatus, fractions, records)
            for function in (compute_log_likelihood, compute_reduced_log_likelihood)
        )
        information = np.mean(exact**2, axis=1) + PRIOR_INFORMATION * length / window
        errors.append(np.mean((exact - reduced) ** 2, axis=1) / information)
    return float(np.mean(errors, axis=0).max())


def is_reduction_accurate(error: float | None) -> bool:
    """Whether this result of `measure_reduction_error` lets the reduction replace the filter."""
    return error is not None and error <= MAX_REDUCTION_ERROR
