"""The steps of a tracked quantity's filters. They use scalar loops: array expressions compile very slowly.

Positions are in widths of the range, and durations in typical blocks.
"""

import math
from typing import Any

import numpy as np

from photonest.model.tracked_input import PRIOR_STD
from photonest.support.arrays import Float64Array
from photonest.support.jit import compile_if_available
from photonest.tracking.quantity_tables import POSITIONS

_WALK_STDS = (0.0, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.2)
_SLOPE_STDS = (1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3)
_MODELS = np.array([*((std, 0) for std in _WALK_STDS), *((0, std) for std in _SLOPE_STDS)])
"""Rows of the std of a random walk's step, and that of a smooth drift's slope."""
_DRIFT_LENGTH = 0.5
"""The distance that a smooth drift covers before its slope has changed."""
_SWITCHING_RATE = 1e-4
_MAX_MISFIT_SIGMAS = 6.0
_WEIGHT, _MEAN, _SLOPE, _VARIANCE, _COVARIANCE, _SLOPE_VARIANCE = range(6)
"""The columns of the state, which has a row for each model."""


def create_prior_state() -> Float64Array:
    return np.array([(1 / len(_MODELS), 0, 0, PRIOR_STD**2, 0, slope_std**2) for _, slope_std in _MODELS])


@compile_if_available
def _compute_moments(state: Any) -> tuple[float, float]:
    """Normalize the weights, and return the mean and the variance of the models' mixture."""
    total = mean = square = 0.0
    for row in state:
        total += row[_WEIGHT]
    for row in state:
        row[_WEIGHT] /= total
        mean += row[_WEIGHT] * row[_MEAN]
        square += row[_WEIGHT] * (row[_VARIANCE] + row[_MEAN] * row[_MEAN])
    return mean, square - mean * mean


@compile_if_available
def _predict(row: Any, walk_std: float, slope_std: float, duration: float) -> None:
    """The slope is an Ornstein-Uhlenbeck process, and the variance never exceeds the prior's."""
    decay = math.exp(-duration * slope_std / _DRIFT_LENGTH)
    span = (1 - decay) * _DRIFT_LENGTH / slope_std if slope_std else 0.0
    covariance = row[_COVARIANCE] + span * row[_SLOPE_VARIANCE]
    variance = row[_VARIANCE] + span * (row[_COVARIANCE] + covariance) + duration * walk_std * walk_std
    shrinkage = min(PRIOR_STD * PRIOR_STD / variance, 1.0)
    row[_MEAN] = (row[_MEAN] + span * row[_SLOPE]) * math.sqrt(shrinkage)
    row[_SLOPE] *= decay
    row[_VARIANCE], row[_COVARIANCE] = shrinkage * variance, shrinkage * decay * covariance
    row[_SLOPE_VARIANCE] += (1 - decay * decay) * (slope_std * slope_std - row[_SLOPE_VARIANCE])


@compile_if_available
def _add_mixture(row: Any, slope_std: float, weight: float, mean: float, variance: float) -> None:
    """Restart `weight` of a model from the mixture of all, so that no model is ever lost."""
    row[_WEIGHT] += weight
    fraction, offset, slope = weight / (row[_WEIGHT] + 1e-300), row[_MEAN] - mean, row[_SLOPE]
    row[_VARIANCE] += fraction * (variance - row[_VARIANCE] + (1 - fraction) * offset * offset)
    row[_COVARIANCE] = (1 - fraction) * (row[_COVARIANCE] + fraction * offset * slope)
    row[_SLOPE_VARIANCE] += fraction * (
        slope_std * slope_std - row[_SLOPE_VARIANCE] + (1 - fraction) * slope * slope
    )
    row[_MEAN] -= fraction * offset
    row[_SLOPE] -= fraction * slope


@compile_if_available
def _choose_node(fits: Any, nats_per_unit: float, mean: float, variance: float) -> int:
    """The prior's heavy tail lets a block that contradicts it be linearized near its own best fit."""
    best_node, best_value = 0, -math.inf
    for node in range(len(fits)):
        offset = POSITIONS[node] - mean
        value = fits[node] * nats_per_unit - 3 * math.log(1 + offset * offset / (6 * variance + 0.01))
        if value > best_value:
            best_node, best_value = node, value
    return best_node


@compile_if_available
def _measure(counts: Any, fit: float, moments: Any, scores: Any, informations: Any) -> tuple[float, float]:
    """Return a block's efficient score and its information. Both are 0 if the block fits no setting."""
    phase_count, size = len(informations), len(scores)
    matrix = np.zeros((size, size + 1))  # the information, and a column of scores
    expected_fit = fit_variance = 0.0
    for phase in range(phase_count):
        count = 0.0
        for index in range(phase * len(counts) // phase_count, (phase + 1) * len(counts) // phase_count):
            count += counts[index]
            if counts[index]:
                for row in range(size):
                    matrix[row, size] += float(counts[index]) * float(scores[row, index])
        expected_fit += count * moments[0, phase]
        fit_variance += count * moments[1, phase]
        for row in range(size):
            for column in range(size):
                matrix[row, column] += count * informations[phase, row, column]
    if expected_fit - fit > _MAX_MISFIT_SIGMAS * math.sqrt(fit_variance):
        return 0.0, 0.0
    for pivot in range(size - 1):
        for row in range(pivot + 1, size):
            factor = matrix[row, pivot] / (matrix[pivot, pivot] + 1e-300)
            for column in range(size + 1):
                matrix[row, column] -= factor * matrix[pivot, column]
    return matrix[-1, size], matrix[-1, size - 1]


@compile_if_available
def _correct(state: Any, position: float, score: float, information: float) -> None:
    """Apply a measurement at `position + score / information`, with the variance `1 / information`."""
    log_weights, max_log_weight = np.empty(len(state)), -math.inf
    for model, row in enumerate(state):
        residual, gain = score + information * (position - row[_MEAN]), 1 / (1 + information * row[_VARIANCE])
        log_weights[model] = (
            math.log(row[_WEIGHT] + 1e-300) + (math.log(gain) - gain * residual * residual / information) / 2
        )
        max_log_weight = max(max_log_weight, log_weights[model])
        row[_MEAN] += gain * row[_VARIANCE] * residual
        row[_SLOPE] += gain * row[_COVARIANCE] * residual
        row[_SLOPE_VARIANCE] -= gain * information * row[_COVARIANCE] * row[_COVARIANCE]
        row[_COVARIANCE] *= gain
        row[_VARIANCE] *= gain
    for model, row in enumerate(state):
        row[_WEIGHT] = math.exp(log_weights[model] - max_log_weight)


@compile_if_available
def run_filters(
    tables: Any, counts: Any, fits: Any, best_points: Any, durations: Any, state: Any
) -> Float64Array:
    """Update `state` with each block of `counts`, and return the position's mean and std after each.

    `fits` and `best_points` are blocks x nodes: the highest likelihood over the points, and its point.
    """
    posteriors = np.empty((len(counts), 2))
    for block in range(len(counts)):
        for model, row in enumerate(state):
            _predict(row, _MODELS[model, 0], _MODELS[model, 1], durations[block])
        mean, variance = _compute_moments(state)
        for model, row in enumerate(state):
            _add_mixture(
                row, _MODELS[model, 1], _SWITCHING_RATE * durations[block] / len(state), mean, variance
            )
        node = _choose_node(fits[block], tables.nats_per_unit, mean, variance)
        index = node, best_points[block, node]
        score, information = _measure(
            counts[block],
            fits[block, node],
            tables.moments[index],
            tables.scores[index],
            tables.informations[index],
        )
        if information > 1e-12:
            _correct(state, POSITIONS[node], score, information)
        mean, variance = _compute_moments(state)
        posteriors[block, 0], posteriors[block, 1] = mean, math.sqrt(variance)
    return posteriors
