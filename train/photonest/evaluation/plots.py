"""The figures of a report. Each takes a parameter's entry of report.json."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, PercentFormatter

from photonest.evaluation.curves import BAND_CONFIDENCE
from photonest.reports.figures import COLORS, add_legend, create_panels

STYLES: dict[str, dict[str, Any]] = {
    "network": {"label": "network", "color": COLORS[0], "marker": "o", "markersize": 4, "zorder": 3},
    "bayes": {"label": "exact Bayes", "color": COLORS[1], "linewidth": 3.5, "alpha": 0.6},
    "count_rate": {"label": "count rate alone", "color": COLORS[2], "marker": "x", "markersize": 5},
    "lock_in": {"label": "lock-in", "color": COLORS[3], "marker": "+", "markersize": 6},
    "unknown_network": {"label": "network, unknown", "color": COLORS[5], "marker": "s", "markersize": 3},
    "unknown_bayes": {"label": "exact Bayes, unknown", "color": COLORS[4], "linewidth": 3.5, "alpha": 0.6},
}
_MAX_PLOTTED_RATIO = 3
_BAND: dict[str, Any] = {"color": "0.82", "label": f"{BAND_CONFIDENCE:.0%} binomial band"}


def format_label(text: str, unit: dict[str, Any]) -> str:
    return f"{text} ({unit['name']})" if unit["name"] else text


def plot_error_figure(name: str, entry: dict[str, Any]) -> Figure:
    figure, (error, bias) = create_panels(2)
    unit, bounds = entry["unit"], entry["cramer_rao"]
    lock_in_rmse = entry["estimators"].get("lock_in", {}).get("rmse", np.inf)

    def draw_curve(panel: Axes, heights: list[float], **style: Any) -> None:
        panel.plot(*np.array([entry["values"], heights], dtype=float) * unit["per_model_unit"], **style)

    for estimator, metrics in entry["estimators"].items():
        # The count rate lacks the sign that a modulation gives, and its error would flatten all other curves.
        if estimator != "count_rate" or metrics["rmse"] < _MAX_PLOTTED_RATIO * lock_in_rmse:
            draw_curve(error, metrics["rmse_by_value"], **STYLES[estimator])
            draw_curve(bias, metrics["bias_by_value"], **STYLES[estimator])
    # The unbiased bound diverges where the delay distribution does not depend on the parameter.
    error.set_ylim(0, 1.2 * error.dataLim.ymax)
    suffix = " Cramér-Rao" if bounds["exact"] else " Cramér-Rao (approx.)"
    draw_curve(error, bounds["biased_by_value"], color="black", linestyle="--", label=f"biased{suffix}")
    draw_curve(error, bounds["unbiased_by_value"], color="0.4", linestyle=":", label=f"unbiased{suffix}")
    bias.axhline(0, color="0.4", linewidth=0.8)
    error.set(xlabel=format_label(name, unit), ylabel=format_label("RMSE", unit))
    bias.set(xlabel=format_label(name, unit), ylabel=format_label("bias", unit))
    return add_legend(figure)


def plot_coverage_figure(name: str, entry: dict[str, Any]) -> Figure:
    figure, (by_value, by_level) = create_panels(2)
    values, levels = np.array(entry["values"]) * entry["unit"]["per_model_unit"], np.array(entry["levels"])
    by_value.fill_between(values, *entry["band_95_by_value"], **_BAND)
    by_level.fill_between(levels, *(entry["band_by_level"] - levels), **_BAND)
    for estimator, metrics in entry["estimators"].items():
        if "coverage_95" in metrics:
            by_value.plot(values, metrics["coverage_95_by_value"], **STYLES[estimator])
            by_level.plot(levels, metrics["coverage_by_level"] - levels, **STYLES[estimator])
    by_value.set(xlabel=format_label(name, entry["unit"]), ylabel="coverage of 95% intervals")
    by_level.set(xlabel="nominal level", ylabel="coverage minus nominal level")
    for axis in (by_value.yaxis, by_level.xaxis, by_level.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return add_legend(figure)


def plot_length_figure(name: str, unit: dict[str, Any], by_length: dict[str, Any]) -> Figure:
    figure, [panel] = create_panels()
    windows = by_length["windows"]
    for estimator, errors in by_length["rmse"][name].items():
        panel.plot(windows, np.array(errors) * unit["per_model_unit"], **STYLES[estimator])
    panel.set(xscale="log", xlabel="delays in a window", ylabel=format_label(f"RMSE of {name}", unit))
    panel.set_xticks(windows, [f"{window:,}" for window in windows])
    panel.xaxis.set_minor_formatter(NullFormatter())
    panel.set_ylim(bottom=0)
    return add_legend(figure)
