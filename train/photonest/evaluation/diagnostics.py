"""The warnings of a report, derived from its metrics."""

import math
from collections.abc import Iterator
from typing import Any

from photonest.evaluation.curves import compute_binomial_band

MAX_RMSE_OVER_PRIOR = 0.8
"""The limit on the best RMSE over the prior's standard deviation."""
MAX_CORRELATION = 0.9
MAX_RMSE_OVER_COUNT_RATE = 0.95
MAX_RMSE_OVER_BASELINE = 1.1
RATIO_STANDARD_ERRORS = 2
"""An RMSE ratio on a subset of the records must exceed its limit by this many standard errors."""
MAX_DELAY_OVER_BOUND = 4
ACCEPTED_COVERAGE = {0.95: (0.93, 0.97), 0.68: (0.63, 0.73)}
"""By nominal level."""
_BASELINE_LABELS = {
    "bayes": "exact Bayes",
    "unknown_bayes": "exact Bayes while the tracked quantity is unknown",
    "count_rate": "a photon counter",
    "lock_in": "a lock-in",
}

Diagnostic = tuple[str, str]


def find_warnings(report: dict[str, Any]) -> list[dict[str, str]]:
    diagnostics = [*_check_correlated_parameters(report["parameters"])]
    if report["trained_on_recordings"]:
        # The training distribution differs from the simulation, so the other checks do not apply.
        message = (
            "This model was trained on your recordings, but the report's figures come from simulation. "
            "They hold for your set-up only as far as the experiment file describes it."
        )
        diagnostics.insert(0, ("simulation_only", message))
    else:
        for name, metrics in report["parameters"].items():
            diagnostics += _check_error(name, metrics, report["baselines"].get("bayes"))
            diagnostics += _check_coverage(name, metrics, "network", report["records"])
            for tracked_name in report["tracked"]:
                label = f"{name}, while {tracked_name} is unknown,"
                diagnostics += _check_coverage(label, metrics, "unknown_network", report["records"])
        diagnostics += _check_faults(report["drift"])
    return [{"kind": kind, "message": message} for kind, message in diagnostics]


def _check_error(
    name: str, entry: dict[str, Any], filter_bayes: dict[str, Any] | None
) -> Iterator[Diagnostic]:
    """`filter_bayes` is the report's baseline `bayes`, which has paired errors on a subset of the records."""
    rmse = {estimator: metrics["rmse"] for estimator, metrics in entry["estimators"].items()}
    unknown_ratio = rmse.pop("unknown_network", 0.0) / rmse.pop("unknown_bayes", math.inf)
    prior_sigma = entry["prior_sigma"]
    best = min(rmse, key=rmse.__getitem__)
    if rmse[best] > MAX_RMSE_OVER_PRIOR * prior_sigma:
        yield (
            "prior_hardly_narrowed",
            f"The data hardly narrow the range of {name}: the best error is {rmse[best] / prior_sigma:.0%} "
            "of the prior's standard deviation. Use longer windows, or a more sensitive setting.",
        )
    elif rmse["network"] > MAX_RMSE_OVER_COUNT_RATE * rmse["count_rate"] and name != "efficiency":
        yield (
            "no_better_than_counting",
            f"For {name}, the network is no better than counting photons (its error is "
            f"{rmse['network'] / rmse['count_rate']:.2f} times a counter's), so a drift in coupling will "
            f"look like a drift in {name} until the slow monitor detects it.",
        )
    elif rmse["network"] > MAX_RMSE_OVER_COUNT_RATE * rmse.get("lock_in", math.inf):
        yield (
            "no_better_than_lock_in",
            f"For {name}, one window gives the network no more than it gives a lock-in (its error is "
            f"{rmse['network'] / rmse['lock_in']:.2f} times a lock-in's).",
        )
    ratio = rmse["network"] / rmse[best]
    if filter_bayes and (paired := filter_bayes["parameters"][name])["rmse_ratio_standard_error"] is not None:
        paired_ratio = paired["network_rmse"] / paired["rmse"]
        margin = RATIO_STANDARD_ERRORS * paired["rmse_ratio_standard_error"]
        if paired_ratio > max(MAX_RMSE_OVER_BASELINE + margin, ratio):
            ratio, best = paired_ratio, "bayes"
    if unknown_ratio > MAX_RMSE_OVER_BASELINE >= ratio:
        ratio, best = unknown_ratio, "unknown_bayes"
    if ratio > MAX_RMSE_OVER_BASELINE:
        baseline = _BASELINE_LABELS[best]
        message = (
            f"The error in {name} is {ratio:.2f} times that of {baseline}, so the network does not use all "
            "the information in the data. Raise training.records and training.steps."
        )
        yield "behind_baseline", message


def _check_coverage(name: str, metrics: dict[str, Any], estimator: str, records: int) -> Iterator[Diagnostic]:
    coverages = metrics["estimators"][estimator]["coverage_by_level"]
    by_level = dict(zip(metrics["levels"], coverages, strict=True))
    for level, (low, high) in ACCEPTED_COVERAGE.items():
        too_small = by_level[level] < compute_binomial_band(records, low)[0]
        if too_small or by_level[level] > compute_binomial_band(records, high)[1]:
            yield (
                "coverage",
                f"The error bars of {name} are too {'small' if too_small else 'large'}: {level:.0%} "
                f"intervals cover {by_level[level]:.1%}, outside {low:.0%} to {high:.0%} significantly.",
            )
            return


def _check_correlated_parameters(parameters: dict[str, Any]) -> Iterator[Diagnostic]:
    pairs: dict[frozenset[str], Diagnostic] = {}
    for name, metrics in parameters.items():
        for other, correlation in metrics["correlation_with"].items():
            if correlation > MAX_CORRELATION:
                message = (
                    f"{name} and {other} cannot be told apart (correlation {correlation:.2f}): the delays "
                    f"fix only a combination of them. Measure {other} separately, and narrow its range."
                )
                pairs.setdefault(frozenset((name, other)), ("entangled", message))
    yield from pairs.values()


def _check_faults(drift: dict[str, Any]) -> Iterator[Diagnostic]:
    if not drift["sensitivity"]:
        yield (
            "no_slow_monitor",
            "This model has no slow monitor, so a small mismatch with the experiment file raises no alarm. "
            "A bundle of format 1 or 2 gets one when it is built again.",
        )
    invisible, missed = [], []
    for entry in drift["sensitivity"]:
        if entry["is_harmful"] and entry["median_windows_to_alarm"] is None:
            if entry["least_windows"] * MAX_DELAY_OVER_BOUND > entry["windows_per_run"]:
                invisible.append(f"{entry['description']}: at least {entry['least_windows']:,.0f} windows")
            else:
                missed.append(entry["description"])
    if invisible:
        yield (
            "invisible_faults",
            "These faults shift the estimate by an error bar, but leave so little evidence in the delays "
            f"that rows stay ok for long with any method. {'; '.join(invisible)}. A higher efficiency, a "
            "second detector or a separate monitor shortens that time.",
        )
    if missed:
        yield (
            "missed_faults",
            f"These faults raised no alarm within {MAX_DELAY_OVER_BOUND} times the least number of windows "
            f"that any method needs: {'; '.join(missed)}. Monitor them by other means.",
        )
