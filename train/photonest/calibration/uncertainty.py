"""Correlations, variance between time segments, profile-likelihood intervals and the goodness of fit."""

import math
from typing import NamedTuple

import numpy as np
from scipy import stats

from photonest.calibration.objective import PSEUDOCOUNT, CalibrationObjective, Optimum
from photonest.monitoring.goodness_of_fit import Deviance, compute_deviance
from photonest.support.arrays import Float64Array

Z_95 = 1.959964
_RIDGE = 1.0
"""Added to the information, so that an unconstrained coordinate has the variance 1."""
_GROUP_COUNT = 16
_BIN_MERGE_FACTORS = (1, 6, 24)


class Curvature(NamedTuple):
    """The quadratic approximation at an optimum, in the objective's coordinates."""

    information: Float64Array
    covariance: Float64Array
    score: Float64Array
    variance_factors: Float64Array
    """For each coordinate, the sandwich variance over `covariance`, or 1 if it is not significant."""
    drift_stds: Float64Array
    """The standard deviation in time by which each coordinate alone would explain the drift, or zeros."""


def compute_curvature(objective: CalibrationObjective, point: Float64Array) -> Curvature:
    """The Fisher information at `point`, and what the scatter of the segments' scores adds to it."""
    expected, jacobian = objective.compute_expected(point), objective.compute_jacobian(point)
    weights = jacobian / (expected + PSEUDOCOUNT)
    information = np.einsum("ipb,jpb->ij", weights, jacobian) + _RIDGE * np.eye(len(point))
    covariance = np.linalg.inv(information)
    counts = objective.segment_counts
    fractions = objective.sum_groups(counts) / np.maximum(objective.sum_groups(expected), 1e-300)
    scores = np.einsum("ipb,spb->si", weights, counts - fractions * expected)
    total_score, scores = scores.sum(axis=0), scores - scores.mean(axis=0)

    def compute_variance_factors(centered_scores: Float64Array) -> Float64Array:
        count = len(centered_scores)
        dof = max(count - 1, 1)
        statistic = count * np.square(centered_scores @ covariance).sum(axis=0) / covariance.diagonal()
        return np.where(statistic > stats.chi2.isf(0.003, dof), statistic / dof, 1.0)

    factors, drift_stds = compute_variance_factors(scores), np.zeros(len(point))
    if len(scores) >= 4 * _GROUP_COUNT:
        groups = np.array_split(scores, _GROUP_COUNT)
        sums = np.array([group.sum(axis=0) for group in groups])
        within_variance = np.mean([group.var(axis=0, ddof=1) for group in groups], axis=0)
        noise_variance = within_variance * len(scores) / _GROUP_COUNT
        threshold = stats.f.isf(1e-5, _GROUP_COUNT - 1, len(scores) - _GROUP_COUNT)
        if (is_drifting := sums.var(axis=0, ddof=1) > threshold * noise_variance).any():
            excess_variance = np.where(is_drifting, sums.var(axis=0, ddof=1) - noise_variance, 0)
            drift_stds = _GROUP_COUNT * np.sqrt(excess_variance) / information.diagonal()
            factors = np.maximum(factors, compute_variance_factors(sums))
    return Curvature(information, covariance, total_score, factors, drift_stds)


def find_profile_limit(
    objective: CalibrationObjective,
    best: Optimum,
    covariance: Float64Array,
    index: int,
    sign: int,
    threshold: float,
) -> float:
    """Coordinate `index`, on the side `sign` of `best`, where the profile deviance is up by `threshold`.

    Returns the end of the range if it rises by less.
    """
    center = best.point[index]
    max_distance = 1 - center if sign > 0 else center
    direction = sign * covariance[index] / covariance[index, index]
    lower_bound, upper_bound = 0.0, math.inf
    distance = min(math.sqrt(threshold * covariance[index, index]), max_distance)
    for _ in range(12):
        if distance < 1e-9:
            break
        optimum = objective.minimize(best.point + distance * direction, index, max_steps=20)
        ratio = math.sqrt(max(optimum.deviance - best.deviance, 1e-9) / threshold)
        if abs(ratio - 1) < 0.05 or (ratio < 1 and distance == max_distance):
            distance = min(distance / ratio, max_distance)
            break
        lower_bound, upper_bound = (distance, upper_bound) if ratio < 1 else (lower_bound, distance)
        direction = (optimum.point - best.point) / distance
        distance = min(distance / ratio, 4 * distance, max_distance)
        if not lower_bound < distance < upper_bound:
            distance = (lower_bound + upper_bound) / 2
    return float(center + sign * distance)


def compute_goodness_of_fit(
    objective: CalibrationObjective, point: Float64Array, dispersion: float = 1.0
) -> tuple[Deviance, float]:
    """Test the fit at several bin widths, since a smooth misfit is diluted among fine bins.

    Args:
        dispersion: the variance of the counts over that for independent delays.

    Returns:
        The most significant deviance, and its p-value corrected for the number of tests.
    """
    expected = objective.compute_expected(point)
    # Merging sparse bins would hide counts where the model allows none, so test them unmerged too.
    unmerged_value = float(np.square(objective.compute_residuals(point)).sum()) / dispersion
    deviances = [Deviance(unmerged_value, expected.size)]
    for factor in _BIN_MERGE_FACTORS:
        starts = np.arange(0, expected.shape[1], factor)
        counts = np.add.reduceat(objective.counts, starts, axis=1).ravel()
        means = np.add.reduceat(expected, starts, axis=1).ravel()
        fitted_count = len(point) + len(expected) // objective.apparatus.marking.channel_count - 1
        deviance = compute_deviance(np.rint(counts).astype(np.int64), means, 1 / dispersion, fitted_count)
        if factor == 1 or deviance.degrees_of_freedom >= 3:
            deviances.append(deviance)
    max_deviance = max(deviances, key=lambda deviance: deviance.z_score)
    return max_deviance, min(1.0, max_deviance.p_value * len(deviances))
