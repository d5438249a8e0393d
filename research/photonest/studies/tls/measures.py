"""Computes the metrics of results.json from the estimators' predictions."""

from collections.abc import Mapping

import numpy as np

from photonest.baselines.fisher import compute_biased_rmse_bound, compute_exact_fisher
from photonest.evaluation.accuracy import SIGMAS_FOR_95_PERCENT
from photonest.evaluation.detection import compute_auroc
from photonest.experiment.load import parse_experiment
from photonest.studies.prediction import compute_rms
from photonest.studies.step_cache import Results, StepResult
from photonest.studies.tls.configuration import DETUNINGS, JITTERS, OMEGAS, PRIOR, WINDOW, build_content
from photonest.support.arrays import Float64Array

_FISHER_EDGES = np.arange(0, 200, 1 / 64)


def compute_results(
    predictions: Mapping[str, StepResult], timings: Mapping[str, StepResult], truth: Float64Array
) -> Results:
    """Return the metrics of every estimator. `truth` holds the detunings of the records from the prior."""

    bayes = predictions["bayes"]["prior"]["means"]
    curves = {
        kind: {name: _compute_curves(entry["means"]) for name, entry in _select_set(predictions, kind)}
        for kind in ("clean", "jitter")
    }
    return {
        "detunings": DETUNINGS,
        **curves,
        "biased_cramer_rao": _compute_bound(curves["clean"]["bayes"]["bias_by_detuning"]),
        "prior": compare_over_prior(predictions, truth),
        "omegas": {"values": OMEGAS}
        | {
            name: _evaluate_shift(entry, OMEGAS.index(1))
            for name, entry in _select_set(predictions, "omegas")
        },
        "jitters": {"values": JITTERS}
        | {name: _evaluate_shift(entry, 0) for name, entry in _select_set(predictions, "jitters")},
        "inference": {name: _summarize_inference(result, bayes, truth) for name, result in timings.items()},
    }


def compare_over_prior(predictions: Mapping[str, StepResult], truth: Float64Array) -> Results:
    bayes = predictions["bayes"]["prior"]["means"]
    return {name: _compare_against_bayes(p, bayes, truth) for name, p in _select_set(predictions, "prior")}


def _select_set(predictions: Mapping[str, StepResult], set_name: str) -> list[tuple[str, Results]]:
    return [(name, result[set_name]) for name, result in predictions.items() if set_name in result.values]


def _compute_curves(means: Float64Array) -> Results:
    errors = means - DETUNINGS[:, None]
    return {
        "rmse": compute_rms(errors),
        "rmse_by_detuning": np.sqrt(np.mean(errors**2, axis=1)),
        "bias_by_detuning": errors.mean(axis=1),
        "variance_by_detuning": errors.var(axis=1),
    }


def _compare_against_bayes(prediction: Results, bayes: Float64Array, truth: Float64Array) -> Results:
    errors, bayes_rmse = prediction["means"] - truth, compute_rms(bayes - truth)
    differences = errors**2 - (bayes - truth) ** 2
    return {
        "rmse": compute_rms(errors),
        "mean_absolute_error": np.abs(errors).mean(),
        "excess": compute_rms(errors) / bayes_rmse - 1,
        # The errors are paired by record, so most of the sampling noise cancels.
        "excess_standard_error": differences.std() / np.sqrt(len(truth)) / (2 * bayes_rmse**2),
        "coverage_95": np.mean(np.abs(errors) <= SIGMAS_FOR_95_PERCENT * prediction["sigmas"]),
    }


def _compute_bound(bias: Float64Array) -> Float64Array:
    """For an estimator with this bias. At zero detuning there is no information, and so no bound."""
    apparatus, span = parse_experiment(build_content()).apparatus, PRIOR[1] - PRIOR[0]
    fractions = (DETUNINGS[1:, None] - PRIOR[0]) / span
    fisher = np.array([compute_exact_fisher(apparatus, row, _FISHER_EDGES)[0, 0] for row in fractions])
    information = fisher / span**2
    return compute_biased_rmse_bound(DETUNINGS, bias, np.append(np.nan, 1 / (WINDOW * information)))


def _evaluate_shift(prediction: Mapping[str, Float64Array], nominal: int) -> Results:
    variances = prediction["sigmas"] ** 2
    metrics: Results = {"variance": variances.mean(axis=(1, 2))}
    for key, scores in (("variance_auroc", variances), ("score_auroc", prediction.get("drift_scores"))):
        if scores is not None:
            metrics[key] = [compute_auroc(row.ravel(), scores[nominal].ravel()) for row in scores]
    return metrics


def _summarize_inference(timing: StepResult, bayes: Float64Array, truth: Float64Array) -> Results:
    count = len(timing["means"])
    metrics = {key: value for key, value in timing.values.items() if not key.endswith("means")} | {
        "cpu_s_per_record": timing["cpu_s"][-1] / count,
        "rmse": compute_rms(timing["means"] - truth[:count]),
        "bayes_rmse": compute_rms((bayes - truth)[:count]),
    }
    if "tuned_means" in timing.values:
        metrics["tuned_rmse"] = compute_rms(timing["tuned_means"] - truth[:count])
    return metrics
