"""Error, bias and coverage against each parameter, and error against the window's length."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binom, norm

from photonest.baselines.bayes import GridBayes
from photonest.evaluation.accuracy import Predictions
from photonest.evaluation.evaluation_set import EvaluationSet
from photonest.support.arrays import Float64Array, Int64Array

LEVELS = np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.68, 0.8, 0.9, 0.95, 0.99])
BAND_CONFIDENCE = 0.99
_LENGTH_COUNT = 5


def compute_binomial_band(records: int | Int64Array, level: float | Float64Array) -> Float64Array:
    """Return the `BAND_CONFIDENCE` interval of the observed coverage, for true coverage `level`."""
    return np.array(binom.interval(BAND_CONFIDENCE, records, level)) / records


def compute_parameter_curves(
    test_set: EvaluationSet, predictions: dict[str, Predictions], index: int, bins: int
) -> dict[str, Any]:
    """Return the metrics of parameter `index`, pooled and in `bins` equal bins of its range."""
    parameter = test_set.apparatus.estimated[index]
    span = parameter.high - parameter.low
    bin_indices = (test_set.fractions[test_set.setting_indices, index] * bins).astype(int)
    counts = np.bincount(bin_indices, minlength=bins)

    def average_by_bin(values: NDArray[Any]) -> Float64Array:
        return np.bincount(bin_indices, values, bins) / counts

    def compute_metrics(prediction: Predictions) -> dict[str, Any]:
        errors = (prediction.means - prediction.truth)[:, index]
        result = {
            "rmse": prediction.rmse[index],
            "rmse_by_value": np.sqrt(average_by_bin(errors**2)),
            "bias_by_value": average_by_bin(errors),
        }
        if np.isnan(prediction.sigmas).all():
            return result
        is_covered = prediction.find_covered()[:, index]
        return result | {
            "coverage_95": prediction.compute_coverage()[index],
            "coverage_95_by_value": average_by_bin(is_covered),
            "coverage_by_level": [prediction.compute_coverage(z)[index] for z in norm.isf((1 - LEVELS) / 2)],
        }

    return {
        "range": [parameter.low, parameter.high],
        "prior_sigma": span / np.sqrt(12),
        "values": parameter.low + span * (np.arange(bins) + 0.5) / bins,
        "records_by_value": counts,
        "band_95_by_value": compute_binomial_band(counts, 0.95),
        "levels": LEVELS,
        "band_by_level": compute_binomial_band(len(bin_indices), LEVELS),
        "estimators": {name: compute_metrics(prediction) for name, prediction in predictions.items()},
    }


def compute_error_by_length(
    test_set: EvaluationSet, bayes: GridBayes | None, rng: np.random.Generator
) -> dict[str, Any] | None:
    """RMSE by parameter and estimator, on the start of each record. None if the model takes one length."""
    network = test_set.bundle.network
    if network.shortest_window == network.longest_window:
        return None
    spaced_lengths = np.geomspace(network.shortest_window, test_set.window, _LENGTH_COUNT)
    lengths = np.unique(np.rint(spaced_lengths).astype(int))
    truncated_sets = [test_set.truncate_windows(int(length)) for length in lengths]
    rows = [subset.collect_predictions(bayes, rng) for subset in truncated_sets]
    rmse = {
        parameter.name: {name: [row[name].rmse[index] for row in rows] for name in rows[0]}
        for index, parameter in enumerate(test_set.apparatus.estimated)
    }
    return {"windows": lengths, "rmse": rmse}
