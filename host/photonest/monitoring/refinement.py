"""Fisher scoring of many histograms under many tabulated hypotheses at once.

A grid search cannot follow the narrow ridge between an estimated and a tracked quantity, and interpolated
log probabilities lose their normalization between the few nodes of a tracked quantity.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from photonest.model.monitor_model import MonitorModel
from photonest.monitoring.interpolation import make_interpolation_matrix
from photonest.support.arrays import Float32Array, Float64Array, Int64Array

_STEP_COUNT = 3
_CONVERGED_NATS = 0.02
_GAIN_MARGIN = 2.0
"""A hypothesis may gain this many times what the quadratic model of its likelihood predicts."""
_CELLS_PER_CHUNK = 2**14
_DIFFERENCE_STEP, _MAX_STEP = 1e-4, 0.2
"""In spans of an axis."""
_PRIOR_INFORMATION = 12.0
"""The inverse variance of a value that is uniform on its axis, in spans."""


def refine_settings(
    model: MonitorModel,
    log_probabilities: Float32Array,
    histograms: Int64Array,
    settings: Float64Array,
    find_contenders: Callable[[Float64Array, Float64Array], NDArray[np.bool_]],
) -> tuple[Float64Array, Float64Array]:
    """Maximize each histogram's likelihood, given its photon count in each phase, under each hypothesis.

    Args:
        log_probabilities: hypotheses x settings of `model.fault_nodes` x bins. Single precision halves the
            memory traffic, and the normalization cancels its rounding errors to first order.
        histograms: histograms x bins.
        settings: hypotheses x histograms x axes of initial values.
        find_contenders: from each hypothesis's total log-likelihood, as reached and as it may still become,
            to a mask of those that deserve another step.

    Returns:
        The log-likelihoods, hypotheses x histograms, and the settings that give them. Each is less the mean
        gain from fitting noise, which is lower where two axes have the same effect, as for laser light.
    """
    best_scores, best_settings = np.full(settings.shape[:2], -np.inf), settings.copy()
    settings, indices = settings.copy(), np.arange(len(settings))
    penalties, gains = np.zeros(best_scores.shape), np.zeros(len(settings))
    chunk_size = max(_CELLS_PER_CHUNK // histograms.size, 1)
    for _ in range(_STEP_COUNT + 1):
        for start in range(0, len(indices), chunk_size):
            chunk = indices[start : start + chunk_size]
            points, previous = settings[chunk], best_scores[chunk]
            scores, penalties[chunk], gains[chunk], settings[chunk] = _take_step(
                model, log_probabilities[chunk], histograms, points
            )
            best_settings[chunk] = np.where((scores > previous)[..., None], points, best_settings[chunk])
            best_scores[chunk] = np.maximum(scores, previous)
        totals = (best_scores - penalties).sum(axis=1)
        is_contender = find_contenders(totals, totals + _GAIN_MARGIN * gains)
        indices = np.flatnonzero(is_contender & (gains > _CONVERGED_NATS))
    return best_scores - penalties, best_settings


def _take_step(
    model: MonitorModel, log_probabilities: Float32Array, histograms: Int64Array, settings: Float64Array
) -> tuple[Float64Array, Float64Array, Float64Array, Float64Array]:
    """Return the log-likelihoods at `settings`, their mean gains from noise, each hypothesis's predicted gain
    at its maximum, and the next settings.
    """
    lows, highs = np.array([nodes[[0, -1]] for nodes in model.fault_nodes]).T
    spans, identity = highs - lows, np.eye(len(lows))
    counts = model.split_phases(histograms.astype(np.float64))
    phase_counts = counts.sum(axis=-1, keepdims=True)
    interpolated = _interpolate(model, log_probabilities, settings)
    values, slopes = model.split_phases(interpolated[:, :, 0].astype(np.float64)), interpolated[:, :, 1:]
    weights = np.exp(values)
    totals = weights.sum(axis=-1, keepdims=True)
    scores = np.einsum("hspb,spb->hs", values, counts) - (phase_counts * np.log(totals)).sum(axis=(2, 3))

    # The slopes of the normalized log probabilities are `slopes` less their mean in each phase.
    weights *= phase_counts / totals
    weighted = slopes * weights.astype(slopes.dtype).reshape(*scores.shape, 1, -1)
    sums = model.split_phases(weighted).sum(axis=-1)
    residuals = (counts - weights).astype(slopes.dtype).reshape(*scores.shape, -1)
    gradients = np.einsum("hsab,hsb->hsa", slopes, residuals)
    information = np.einsum("hsab,hscb->hsac", weighted, slopes).astype(np.float64)
    information -= np.einsum("hsap,hscp->hsac", sums / np.maximum(phase_counts.swapaxes(1, 2), 1), sums)
    is_free = ~(((settings <= lows) & (gradients < 0)) | ((settings >= highs) & (gradients > 0)))
    information *= is_free[..., None] * is_free[..., None, :]
    # The identity regularizes an axis that is at its bound, or on which a hypothesis does not depend.
    steps = np.linalg.solve(information + identity, (gradients * is_free)[..., None])[..., 0]
    free_counts = np.linalg.solve(information + _PRIOR_INFORMATION * identity, information).trace(0, 2, 3)
    next_settings = np.clip(settings + steps.clip(-_MAX_STEP, _MAX_STEP) * spans, lows, highs)
    return scores, free_counts / 2, (steps * gradients).sum(axis=(1, 2)) / 2, next_settings


def _interpolate(model: MonitorModel, log_probabilities: Float32Array, points: Float64Array) -> Float32Array:
    """Each hypothesis at its own `points`: the value, then its derivative by each axis, in spans.

    The last axis of `points` becomes those two axes: (1 + axes) x bins.
    """
    flat = points.reshape(-1, points.shape[-1])
    weights = np.ones((len(flat), 1 + flat.shape[1], 1))
    for axis, nodes in enumerate(model.fault_nodes):
        coordinates = np.append(flat[:, axis], flat[:, axis] + _DIFFERENCE_STEP * (nodes[-1] - nodes[0]))
        matrix, shifted = np.split(make_interpolation_matrix(nodes, coordinates), 2)
        factors = matrix[:, None].repeat(weights.shape[1], axis=1)
        factors[:, 1 + axis] = (shifted - matrix) / _DIFFERENCE_STEP
        weights = (weights[..., None] * factors[:, :, None]).reshape(*factors.shape[:2], -1)
    values = weights.reshape(len(points), -1, weights.shape[2]).astype(np.float32) @ log_probabilities
    return values.reshape(*points.shape[:-1], weights.shape[1], -1)
