"""The figures of a posterior head: its intervals' coverage, its mode's error, and its ambiguous windows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.integrate import cumulative_trapezoid

from photonest.engine.software import Engine
from photonest.evaluation.accuracy import SIGMAS_FOR_95_PERCENT
from photonest.evaluation.evaluation_set import EvaluationSet
from photonest.model.bundle import Parameter
from photonest.model.posterior import INTERVAL_LEVELS, Knots, compute_densities
from photonest.support.arrays import Float64Array

_ROWS_PER_PASS = 2**10


def measure_posterior(test_set: EvaluationSet) -> tuple[dict[str, Any], Float64Array]:
    """Evaluate the posterior head of `test_set.bundle`.

    Returns:
        The report's entry `posterior`, and records x 1 posterior probabilities below the true value.
    """
    bundle, window, truth = test_set.bundle, test_set.window, test_set.truth[:, 0]
    knots = bundle.decode.unpack_knots(Engine(bundle.network).run(test_set.ticks.ravel(), window, window))
    summary = bundle.decode.summarize_posterior(knots)
    is_covered = (summary.intervals[..., 0] <= truth[:, None]) & (truth[:, None] <= summary.intervals[..., 1])

    def compute_metrics(mask: NDArray[np.bool_]) -> dict[str, float] | None:
        if not mask.any():
            return None
        metrics = {"fraction": mask.mean()}
        errors = {"mean": np.abs(summary.means - truth)[mask], "mode": np.abs(summary.modes - truth)[mask]}
        for name, values in errors.items():
            metrics |= {
                f"{name}_rmse": np.sqrt(np.mean(values**2)),
                f"{name}_median_error": np.median(values),
            }
        for level, coverage in zip(INTERVAL_LEVELS, is_covered[mask].mean(axis=0), strict=True):
            metrics[f"coverage_{level}"] = coverage
        is_within_sigmas = errors["mean"] <= SIGMAS_FOR_95_PERCENT * summary.sigmas[mask]
        return metrics | {"sigma_coverage_95": is_within_sigmas.mean()}

    is_ambiguous = summary.is_ambiguous
    masks = {"all": np.ones_like(is_ambiguous), "unambiguous": ~is_ambiguous, "ambiguous": is_ambiguous}
    entry = {"ambiguous_fraction": is_ambiguous.mean()}
    entry["windows"] = {name: metrics for name, mask in masks.items() if (metrics := compute_metrics(mask))}
    return entry, _compute_ranks(knots, bundle.parameters[0], truth)[:, None]


def _compute_ranks(knots: Knots, parameter: Parameter, truth: Float64Array) -> Float64Array:
    ranks = []
    for start in range(0, len(knots), _ROWS_PER_PASS):
        rows = slice(start, start + _ROWS_PER_PASS)
        grid, densities = compute_densities(knots[rows], parameter.low, parameter.high)
        cumulative = cumulative_trapezoid(densities, grid, initial=0)
        ranks += [np.interp(value, grid, row) for value, row in zip(truth[rows], cumulative, strict=True)]
    return np.array(ranks)
