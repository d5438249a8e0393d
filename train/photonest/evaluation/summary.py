"""The lines that `build` and `evaluate` print, and the texts that the page shares with them."""

from collections.abc import Sequence
from typing import Any

from photonest.evaluation.accuracy import get_metric_key
from photonest.evaluation.conditions import UNKNOWN_PREFIX
from photonest.evaluation.plots import STYLES, format_label
from photonest.support.units import DisplayUnit

Report = dict[str, Any]


def format_summary_lines(report: Report) -> list[str]:
    lines = [f"Accuracy    on {report['records']:,} fresh simulated records of {report['window']} delays"]
    for name, entry in report["parameters"].items():
        metrics = {
            get_metric_key(estimator, key): value
            for estimator, estimator_metrics in entry["estimators"].items()
            for key, value in estimator_metrics.items()
        }
        lines += format_accuracy_lines(name, metrics, DisplayUnit(**entry["unit"]), list(report["tracked"]))
        if posterior := report.get("posterior"):
            lines.append(_format_posterior_line(posterior, DisplayUnit(**entry["unit"])))
    for method, name, records, rmse, network_rmse, ratio, _, _, cpu_s in format_baseline_rows(report):
        lines.append(
            f"Baseline    {method} on {records} records: RMSE of {name} {rmse} against "
            f"the network's {network_rmse} (ratio {ratio.replace('±', '+-')}); {cpu_s} CPU seconds a record"
        )
    if is_bayes_omitted(report):
        lines.append(f"Baseline    {describe_bayes_cost(report['bayes'])}")
    return lines + format_warning_lines(report)


def _format_posterior_line(posterior: dict[str, Any], unit: DisplayUnit) -> str:
    metrics = posterior["windows"]["all"]
    error = unit.append_to(f"{metrics['mode_median_error'] * unit.per_model_unit:.3g}")
    return (
        f"{'':12}68% intervals cover {metrics['coverage_68']:.1%}; the mode's median error is {error}; "
        f"{posterior['ambiguous_fraction']:.1%} of windows are ambiguous"
    )


def format_accuracy_lines(
    name: str,
    metrics: dict[str, Any],
    unit: DisplayUnit,
    tracked_names: Sequence[str],
    baselines: Sequence[str] = ("bayes", "lock_in", "count_rate"),
) -> list[str]:
    """Return a line for parameter `name`, or one for each condition of a tracked quantity.

    Args:
        name: the parameter's name.
        metrics: as in `Bundle.quality`.
        unit: the parameter's display unit.
        tracked_names: the tracked quantities.
        baselines: the estimators to compare with, where `metrics` has them.
    """
    conditions, lines = {"": ""}, []
    if tracked := " and ".join(tracked_names):
        conditions = {"": f" with {tracked} known", UNKNOWN_PREFIX: f" with {tracked} unknown"}
    for prefix, condition in conditions.items():
        rmse = metrics[f"{prefix}rmse"]
        # The counting baselines do not read the tracked quantity, so both conditions share them.
        keys = {baseline: f"{prefix * (baseline == 'bayes')}{baseline}_rmse" for baseline in baselines}
        ratios = ", ".join(
            f"{rmse / metrics[key]:.3f} x {STYLES[baseline]['label']}"
            for baseline, key in keys.items()
            if metrics.get(key)
        )
        error = unit.append_to(f"{rmse * unit.per_model_unit:.4g}") + condition
        coverage = f"95% intervals cover {metrics[f'{prefix}coverage_95']:.1%}"
        lines.append(f"  {name:<9} RMSE {error}{ratios and f' ({ratios})'}; {coverage}")
    return lines


def format_warning_lines(report: Report) -> list[str]:
    return [f"Warning     {warning['message']}" for warning in report["warnings"]]


def is_bayes_omitted(report: Report) -> bool:
    return report["bayes"]["method"] == "filter" and "bayes" not in report["baselines"]


def describe_bayes_cost(bayes: dict[str, Any]) -> str:
    return (
        f"Exact Bayes was not run: it would take about {bayes['estimated_set_up_cpu_s']:,.0f} CPU seconds "
        f"plus {bayes['estimated_cpu_s_per_record']:,.2f} a record. "
        "Run it with --baseline bayes --baseline-records N."
    )


def _format_rmse_ratio(metrics: dict[str, Any]) -> str:
    ratio, error = metrics["network_rmse"] / metrics["rmse"], metrics["rmse_ratio_standard_error"]
    return f"{ratio:.3f}" if error is None else f"{ratio:.3f} ± {error:.3f}"


def format_baseline_rows(report: Report) -> list[list[str]]:
    units = {name: entry["unit"] for name, entry in report["parameters"].items()}
    return [
        [
            f"{method}, {entry['condition']}" if "condition" in entry else method,
            format_label(name, units[name]),
            f"{entry['records']:,}",
            *(f"{metrics[key] * units[name]['per_model_unit']:#.4g}" for key in ("rmse", "network_rmse")),
            _format_rmse_ratio(metrics),
            f"{metrics['coverage_95']:.1%}",
            f"{entry['set_up_cpu_s']:.1f}",
            f"{entry['cpu_s_per_record']:.2g}",
        ]
        for method, entry in report["baselines"].items()
        for name, metrics in entry["parameters"].items()
    ]
