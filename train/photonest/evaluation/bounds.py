"""The Cramer-Rao bounds along one parameter, and its correlation with each other varied quantity."""

from typing import Any

import numpy as np
from scipy.stats import qmc

from photonest.baselines import fisher
from photonest.baselines.fisher import compute_biased_rmse_bound, compute_covariance_bound
from photonest.evaluation.conditions import MEASUREMENT_STD
from photonest.evaluation.evaluation_set import EvaluationSet
from photonest.likelihood.cost import has_fast_table
from photonest.support.arrays import Float64Array

_MARGINAL_SAMPLE_COUNT = 8
_MIN_DELAYS = 16_000


def compute_parameter_bounds(
    test_set: EvaluationSet,
    index: int,
    values: Float64Array,
    bias: Float64Array,
    rng: np.random.Generator,
    *,
    is_reduced: bool,
) -> dict[str, Any]:
    """Return the bounds of parameter `index` at `values`, for an unbiased estimator and for one with `bias`.

    The unbiased bound has no prior on the other parameters. The biased bound, like the network, has their
    ranges as a prior. Both have the ranges of the nuisances, and the measurement of a tracked quantity in the
    known condition. `is_reduced` states that the single-delay reduction is accurate.
    """
    apparatus, parameter = test_set.apparatus, test_set.apparatus.estimated[index]
    span, axes = parameter.high - parameter.low, range(len(apparatus.varied))
    method = "single_delay" if is_reduced else "filter" if has_fast_table(apparatus) else "binned"
    matrices = _compute_fisher_matrices(test_set, index, (values - parameter.low) / span, method, rng)
    for axis in range(len(apparatus.estimated), len(apparatus.estimated) + apparatus.tracked_count):
        matrices[:, :, axis, axis] += 1 / (test_set.window * MEASUREMENT_STD**2)

    def compute_variances(has_prior: list[bool]) -> Float64Array:
        bounds = [compute_covariance_bound(row.mean(axis=0), test_set.window, has_prior) for row in matrices]
        return span**2 * np.array(bounds)[:, index, index]

    flattened, has_prior = matrices.reshape(-1, len(axes), len(axes)), [True] * len(axes)
    posteriors = np.array([compute_covariance_bound(f, test_set.window, has_prior) for f in flattened])
    sigmas = np.sqrt(np.diagonal(posteriors, axis1=1, axis2=2))
    correlations = np.median(np.abs(posteriors[:, index]) / (sigmas * sigmas[:, [index]]), axis=0)
    unbiased_variances = compute_variances([axis >= len(apparatus.estimated) for axis in axes])
    biased_variances = compute_variances([axis != index for axis in axes])
    return {
        "cramer_rao": {
            "exact": method != "binned",
            "method": method,
            "unbiased_by_value": np.sqrt(unbiased_variances),
            "biased_by_value": compute_biased_rmse_bound(values, bias, biased_variances),
        },
        "correlation_with": {apparatus.varied[a].name: correlations[a] for a in axes if a != index},
    }


def _compute_fisher_matrices(
    test_set: EvaluationSet, index: int, fractions: Float64Array, method: str, rng: np.random.Generator
) -> Float64Array:
    """Return a row of matrices for each of `fractions`, one per sample of the other quantities."""
    apparatus, count = test_set.apparatus, len(test_set.apparatus.varied)

    is_parameter = np.arange(count) == index
    centers = [np.where(is_parameter, fraction, 0.5) for fraction in fractions]
    if method == "filter":
        return np.array([[fisher.compute_filter_fisher(apparatus, x, test_set.window, rng)] for x in centers])
    if method == "binned":
        histogram_count = 4 * count * len(fractions) * len(apparatus.estimated)
        delay_count = max(_MIN_DELAYS, test_set.ticks.size // histogram_count)
        return np.array([[fisher.estimate_fisher(apparatus, x, delay_count, rng)] for x in centers])
    bundle = test_set.bundle
    edges = bundle.network.code.refine().compute_first_ticks().astype(np.float64) * bundle.tick
    samples = qmc.Halton(count, rng=rng).random(_MARGINAL_SAMPLE_COUNT if count > 1 else 1)
    rows = [np.where(is_parameter, fraction, samples) for fraction in fractions]
    return np.array([[fisher.compute_exact_fisher(apparatus, x, edges) for x in row] for row in rows])
