"""The paper's Figures 3 to 7 and 9, each with the default integer model beside the paper's estimators."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from photonest.reports.figures import COLORS, add_legend, create_panels
from photonest.reports.page import Plot
from photonest.studies.step_cache import Results
from photonest.studies.tls.configuration import DETUNINGS, JITTER, LABEL_NOISE, PUBLISHED_RMSE

_STYLES: dict[str, dict[str, Any]] = {
    "bayes": {"label": "Bayes", "color": "0.7", "linewidth": 4},
    "single": {"label": "single network", "color": COLORS[2]},
    "ensemble": {"label": "paper's ensemble", "color": COLORS[1]},
    "ensemble, 8 bits": {"label": "paper's ensemble, 8 bits", "color": COLORS[4], "linestyle": "--"},
    "ensemble, adversarial": {"label": "adversarial ensemble", "color": COLORS[3]},
    "default": {"label": "default integer model", "color": COLORS[0], "marker": "o", "markersize": 2.5},
    "sbi": {"label": "sbi", "color": COLORS[3], "linestyle": "-."},
    "nuts": {"label": "NUTS", "color": COLORS[6]},
    "abc": {"label": "ABC", "color": COLORS[2]},
}
_AXIS_LABELS = {"rmse": "RMSE / γ", "bias": "bias / γ", "variance": "variance of the estimate / γ²"}  # noqa: RUF001


def build_plots(results: Results) -> dict[str, Plot]:
    with_jitter = _plot_jitter(results, [f"{name}, jitter" for name in ("single", "ensemble", "default")])
    without_jitter = _plot_jitter(results, ["single", "ensemble", "ensemble, adversarial", "default"])
    shift_caption = (
        "Above, the mean predicted variance under drift. Below, the probability that a drifted window "
        "scores above a nominal one (AUROC): 0.5 is chance level, and less is misleading."
    )
    figures = {
        3: (_plot_noise_free(results), "Error and bias without noise. The bound is for Bayes's bias."),
        4: (with_jitter, f"Jitter {JITTER} in training and in the test."),
        5: (_plot_label_noise(results), f"Noise {LABEL_NOISE} on the training labels."),
        6: (without_jitter, f"Jitter {JITTER} in the test, but none in training."),
        7: (_plot_shifts(results), shift_caption),
        9: (_plot_cost(results), "Error at 8 bits, and inference time on one core."),
    }
    return {f"tls-{n}": Plot(figure, f"Figure {n}. {caption}") for n, (figure, caption) in figures.items()}


def _draw_curves(
    panel: Axes, curves: Results, names: Sequence[str], quantity: str = "rmse", **style: Any
) -> None:
    for name in names:
        base_style = _STYLES.get(name) or _STYLES[name.partition(",")[0]]
        panel.plot(DETUNINGS, curves[name][f"{quantity}_by_detuning"], **base_style | style)
    panel.set(xlabel="detuning Δ / γ", ylabel=_AXIS_LABELS[quantity])  # noqa: RUF001


def _plot_noise_free(results: Results) -> Figure:
    figure, (error, bias) = create_panels(2)
    names = ["bayes", "single", "ensemble", "sbi", "default"]
    _draw_curves(error, results["clean"], names)
    _draw_curves(bias, results["clean"], names, "bias")
    error.plot(DETUNINGS, results["biased_cramer_rao"], "k:", label="biased Cramér-Rao bound")
    error.plot(list(PUBLISHED_RMSE), list(PUBLISHED_RMSE.values()), "kx", label="published curve")
    return add_legend(figure, 4)


def _plot_jitter(results: Results, names: Sequence[str]) -> Figure:
    figure, [panel] = create_panels()
    _draw_curves(panel, results["clean"], ["bayes"], label="Bayes without jitter")
    label = "Bayes, unaware of jitter"
    _draw_curves(panel, results["jitter"], ["bayes"], label=label, color="0.3", linewidth=1.5, linestyle=":")
    _draw_curves(panel, results["jitter"], names)
    panel.set_ylim(bottom=0)
    return add_legend(figure, 3)


def _plot_label_noise(results: Results) -> Figure:
    figure, (error, variance) = create_panels(2)
    names = ["bayes", *(f"{name}, label noise" for name in ("single", "ensemble", "default"))]
    _draw_curves(error, results["clean"], names)
    _draw_curves(variance, results["clean"], names, "variance")
    error.axhline(LABEL_NOISE, color="black", linestyle=":", label="the labels' noise")
    error.set_ylim(bottom=0)
    return add_legend(figure, 4)


def _plot_shifts(results: Results) -> Figure:
    figure, axes = create_panels(2, 2)
    shift_labels = {"omegas": "drive Ω / γ", "jitters": "jitter × γ"}  # noqa: RUF001
    for (kind, axis_label), variance, auroc in zip(shift_labels.items(), axes[:2], axes[2:], strict=True):
        shifts = results[kind]
        for name in ("ensemble", "default"):
            style: dict[str, Any] = _STYLES[name] | {"marker": "o", "markersize": 3}
            style["label"] += ": variance"
            variance.plot(shifts["values"], shifts[name]["variance"], **style)
            auroc.plot(shifts["values"], shifts[name]["variance_auroc"], **style)
        label = "default integer model: drift score"
        auroc.plot(shifts["values"], shifts["default"]["score_auroc"], "s--", color=COLORS[0], label=label)
        auroc.axhline(0.5, color="0.4", linewidth=0.8)
        variance.set(xlabel=axis_label, ylabel="mean predicted variance / γ²")
        auroc.set(xlabel=axis_label, ylabel="AUROC", ylim=(0, 1.03))
    return add_legend(figure, 4)


def _plot_cost(results: Results) -> Figure:
    figure, (error, times) = create_panels(2)
    _draw_curves(error, results["clean"], ["ensemble", "ensemble, 8 bits", "default"])
    for name, timing in results["inference"].items():
        times.loglog(timing["records"], timing["cpu_s"], **_STYLES[name] | {"marker": "o", "markersize": 2.5})
    times.set(xlabel="records in one call", ylabel="CPU seconds")
    return add_legend(figure, 4)
