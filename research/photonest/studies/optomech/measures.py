"""Computes the metrics of results.json from the methods' predictions."""

from collections.abc import Mapping
from dataclasses import asdict
from itertools import pairwise
from typing import Any

import numpy as np

from photonest.evaluation.accuracy import SIGMAS_FOR_95_PERCENT
from photonest.model.network import IntegerNetwork
from photonest.platforms.catalog import find_board
from photonest.platforms.fit import plan_fit
from photonest.platforms.sizes import compute_network_size
from photonest.studies.optomech.configuration import DETUNINGS, OptomechSizes
from photonest.studies.prediction import compute_rms
from photonest.studies.step_cache import Results, StepResult
from photonest.support.arrays import Float64Array

DETUNINGS_PER_POINT = 4
"""The number of neighboring detunings that one point of a curve pools."""
SIGMA_EDGES = (0.0, 0.5, 1.5, 10.0)
_MAX_MEAN_DISTANCE = 0.4


def compute_results(
    predictions: Mapping[str, StepResult], steady: StepResult, sizes: OptomechSizes, shipped: IntegerNetwork
) -> Results:
    """`predictions` are on records from the ground state, and `steady` the shipped model's on a stream."""
    methods = {
        name: compute_errors(*(prediction[key][:, : sizes.compared_records] for key in ("means", "sigmas")))
        | {key: value for key, value in prediction.values.items() if key not in ("means", "sigmas")}
        for name, prediction in predictions.items()
    }
    fit = plan_fit(compute_network_size(shipped), find_board("KV260"))
    return {
        "sizes": asdict(sizes),
        "detunings": _pool_detunings(DETUNINGS[:, None]),
        "methods": methods,
        "error_bars": evaluate_error_bars(steady["means"], steady["sigmas"]),
        "shipped": {"design_id": f"{shipped.design_id:08x}", "fit": str(fit)},
    }


def compute_errors(means: Float64Array, sigmas: Float64Array) -> Results:
    """Return error and coverage metrics for `means` and `sigmas`, each detunings x records."""
    errors = np.abs(means - DETUNINGS[:, None])
    rmse, is_covered = compute_rms(errors), errors <= SIGMAS_FOR_95_PERCENT * sigmas
    return {
        "records": errors.size,
        "rmse": rmse,
        # The detunings are fixed, so only the scatter at each of them counts.
        "rmse_standard_error": np.sqrt(np.var(errors**2, axis=1, ddof=1).mean() / errors.size) / (2 * rmse),
        "mean_absolute_error": errors.mean(),
        "coverage_95": is_covered.mean(),
        "rmse_by_detuning": np.sqrt(_pool_detunings(errors**2)),
        "mean_absolute_error_by_detuning": _pool_detunings(errors),
        "coverage_95_by_detuning": _pool_detunings(is_covered),
    }


def evaluate_error_bars(means: Float64Array, sigmas: Float64Array) -> Results:
    """Return the calibration by true detuning and by size of sigma, and an example of a wide prediction."""
    truth = np.broadcast_to(DETUNINGS[:, None], means.shape)
    errors = np.abs(means - truth)
    by_size = [
        {
            "sigmas": (low, high),
            "share": mask.mean(),
            "rms_sigma": compute_rms(sigmas[mask]),
            "rmse": compute_rms(errors[mask]),
            "coverage_68": np.mean((errors <= sigmas)[mask]),
            "coverage_95": np.mean((errors <= SIGMAS_FOR_95_PERCENT * sigmas)[mask]),
            "share_of_squared_error": np.sum(errors[mask] ** 2) / np.sum(errors**2),
        }
        for low, high in pairwise(SIGMA_EDGES)
        if (mask := (low < sigmas) & (sigmas <= high)).any()
    ]
    # The true detunings of records with nearly equal predictions sample the posterior of that prediction.
    is_wide = sigmas >= np.quantile(sigmas, 0.8)
    median_mean = np.quantile(means[is_wide], 0.5, method="nearest")
    is_similar = is_wide & (np.abs(means - median_mean) < _MAX_MEAN_DISTANCE)
    example = {"mean": means[is_similar].mean(), "sigma": compute_rms(sigmas[is_similar])}
    example["records_by_detuning"] = is_similar.sum(axis=1)
    return compute_errors(means, sigmas) | {"by_size": by_size, "wide_example": example}


def _pool_detunings(values: Any) -> Float64Array:
    return values.reshape(len(DETUNINGS) // DETUNINGS_PER_POINT, -1).mean(axis=1)
