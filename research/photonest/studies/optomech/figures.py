"""The paper's Figure 8, and what the error bars mean."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import norm

from photonest.reports.figures import COLORS, add_legend, create_panels
from photonest.reports.page import Plot
from photonest.studies.optomech.configuration import DETUNINGS, RESONANCES
from photonest.studies.optomech.measures import DETUNINGS_PER_POINT
from photonest.studies.step_cache import Results

LABELS = {
    "abc": "paper's ABC",
    "tuned_abc": "stronger ABC",
    "cnn": "paper's CNN",
    "retrained": "ours, within the CNN's budget",
    "shipped": "shipped model",
}
_STYLES: dict[str, dict[str, Any]] = {
    "abc": {"color": COLORS[2]},
    "tuned_abc": {"color": COLORS[3]},
    "cnn": {"color": COLORS[1]},
    "retrained": {"color": COLORS[5], "linewidth": 5, "alpha": 0.5},
    "shipped": {"color": COLORS[0], "marker": "o", "markersize": 3},
}


def build_plots(results: Results) -> dict[str, Plot]:
    note = f"Each point pools {DETUNINGS_PER_POINT} detunings. Dotted: the 1-, 2- and 3-photon resonances."
    caption = (
        "The shipped model's error bars on a running stream. Left: the errors within 1.96 sigma. Right: "
        "the true detunings of records with nearly the same wide prediction, beside its Gaussian."
    )
    return {
        "optomech-8": Plot(_plot_errors(results), f"Figure 8. Both errors of every method. {note}"),
        "optomech-error-bars": Plot(_plot_error_bars(results), caption),
    }


def _plot_errors(results: Results) -> Figure:
    figure, axes = create_panels(2)
    metrics = {"rmse": "RMSE", "mean_absolute_error": "mean absolute error"}
    for panel, (key, label) in zip(axes, metrics.items(), strict=True):
        for name, style in _STYLES.items():
            curve = results["methods"][name][f"{key}_by_detuning"]
            panel.plot(results["detunings"], curve, label=LABELS[name], **style)
        panel.set(ylabel=f"{label} / κ", ylim=(0, None))
        _mark_detunings(panel)
    return add_legend(figure)


def _plot_error_bars(results: Results) -> Figure:
    figure, (left, right) = create_panels(2)
    calibration, example = results["error_bars"], results["error_bars"]["wide_example"]
    left.axhline(95, color="0.7", label="Gaussian errors")
    coverage = 100 * calibration["coverage_95_by_detuning"]
    left.plot(results["detunings"], coverage, label=LABELS["shipped"], **_STYLES["shipped"])
    left.set_ylabel("within 1.96 sigma / %")
    counts, bin_width = example["records_by_detuning"], DETUNINGS[1] - DETUNINGS[0]
    density, mean, sigma = counts / (counts.sum() * bin_width), example["mean"], example["sigma"]
    right.bar(DETUNINGS, density, bin_width, color=COLORS[5], label=f"truth, {counts.sum():,} records")
    gaussian_label = f"prediction: {mean:.1f} ± {sigma:.1f}"
    right.plot(DETUNINGS, norm.pdf(DETUNINGS, mean, sigma), color=COLORS[1], label=gaussian_label)
    right.set(ylabel="probability per κ", ylim=(0, 1.3 * density.max()))
    for panel in (left, right):
        _mark_detunings(panel)
        panel.legend(fontsize=9)
    return figure


def _mark_detunings(panel: Axes) -> None:
    panel.set_xlabel("true detuning / κ")
    for resonance in RESONANCES:
        panel.axvline(resonance, color="0.5", linestyle=":", linewidth=1)
