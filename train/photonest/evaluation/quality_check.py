"""Decides from a bundle's measured quality whether its rows may be `ok`."""

import math
from collections.abc import Sequence
from typing import Any

from photonest.evaluation.curves import compute_binomial_band
from photonest.model.bundle import Parameter

MIN_COVERAGE = 0.88
"""Of 95% intervals."""
MAX_RMSE_RATIO = 1.5
_BASELINE_LABELS = {
    "bayes_rmse": "exact Bayes",
    "count_rate_rmse": "a rate meter",
    "lock_in_rmse": "a lock-in",
    "prior_rmse": "a constant",
}
_COVERAGE_CONDITIONS = {"coverage_95": "", "unknown_coverage_95": " while the tracked quantity is unknown"}


def find_rejection_reason(quality: dict[str, Any], parameters: Sequence[Parameter]) -> str | None:
    """Return why a model with this `Bundle.quality` is unusable for `parameters`, or None if it is usable."""
    reasons = []
    for parameter in parameters:
        prior_rmse = (parameter.high - parameter.low) / math.sqrt(12)
        metrics = quality["parameters"][parameter.name] | {"prior_rmse": prior_rmse}
        name = parameter.name
        baseline = min((key for key in _BASELINE_LABELS if key in metrics), key=metrics.__getitem__)
        if not metrics["rmse"] <= MAX_RMSE_RATIO * metrics[baseline]:
            ratio, label = metrics["rmse"] / metrics[baseline], _BASELINE_LABELS[baseline]
            reasons.append(
                f"the RMSE of {name} is {ratio:.2f} times that of {label} (limit {MAX_RMSE_RATIO})"
            )
        min_coverage = compute_binomial_band(quality["records"], MIN_COVERAGE)[0]
        for key, condition in _COVERAGE_CONDITIONS.items():
            if key in metrics and not metrics[key] >= min_coverage:
                coverage = f"{metrics[key]:.1%}{condition}"
                reasons.append(f"the 95% intervals of {name} cover {coverage} (limit {MIN_COVERAGE:.0%})")
    return "; ".join(reasons) or None
