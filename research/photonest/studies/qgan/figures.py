"""The paper's figures, with the lower bounds on the KL divergence added."""

import numpy as np
from matplotlib.axes import Axes

from photonest.qgan.plots import KL_LABEL, draw_histories
from photonest.qgan.targets import create_shower_target
from photonest.reports.figures import COLORS, create_panels
from photonest.reports.page import Plot
from photonest.studies.qgan.experiments import GATE_CASES, SCANNED_ERRORS, SPACE, SWEPT_ERRORS
from photonest.studies.qgan.results import QganStudyResults

BLUE, ORANGE, GREEN, _, _, _, BLACK = COLORS
_MIN_PLOTTED_BOUND = 1e-4
_BAND_NOTE = "Lines are means, and bands hold the middle 68% of repetitions."


def build_plots(results: QganStudyResults) -> dict[str, Plot]:
    return {
        "qgan-profile": _plot_profile(results),
        "qgan-scan": _plot_scan(results),
        "qgan-importances": _plot_importances(results),
        "qgan-repetitions": _plot_repetitions(results),
        "qgan-mitigation": _plot_mitigation(results),
    }


def _draw_lower_bound(
    panel: Axes, bound: float, color: str = BLACK, label: str | None = "minimum KL"
) -> None:
    if bound >= _MIN_PLOTTED_BOUND:
        panel.axhline(bound, color=color, linestyle=":", linewidth=1.2, label=label)


def _plot_profile(results: QganStudyResults) -> Plot:
    figure, (left, right) = create_panels(2)
    target = create_shower_target()
    edges = np.asarray(target.edges)
    left.stairs(target.probabilities, edges, fill=True, color="0.85", label="stand-in target")
    for label, marker, color in (("ring", "o", BLUE), ("line", "x", ORANGE)):
        step = getattr(results, label)
        median_run = step["probabilities"][0, np.argsort(step["kl"][0])[step["kl"].shape[1] // 2]]
        left.plot((edges[1:] + edges[:-1]) / 2, median_run, marker, color=color, label=f"CZ in a {label}")
        draw_histories(right, step["kl_history"][0], f"CZ in a {label}", color)
        _draw_lower_bound(right, step["floor"][0], color, f"minimum KL of the {label}")
    left.set(xlabel="depth (radiation lengths)", ylabel="share of the energy")
    for panel in (left, right):
        panel.legend(frameon=False)
    return Plot(figure, f"Fig. 1b. No noise, exact probabilities. Left: the median run. {_BAND_NOTE}")


def _plot_scan(results: QganStudyResults) -> Plot:
    figure, axes = create_panels(3)
    for index, (panel, curves) in enumerate(zip(axes, results.scan["mean_kl_history"], strict=True)):
        panel.plot(curves[curves[:, -1].argmax()], color=BLUE, label="worst")
        panel.plot(curves.mean(0), color=GREEN, label="average")
        panel.plot(curves[curves[:, -1].argmin()], color=ORANGE, label="best")
        _draw_lower_bound(panel, results.many["floor"][index])
        panel.set(title=f"p = {SCANNED_ERRORS[index]}", xlabel="epoch", ylabel=KL_LABEL, yscale="log")
        panel.sharey(axes[0])
    axes[-1].legend(frameon=False)
    return Plot(figure, "Fig. 2. The best and the worst hyperparameters, and the average over all of them.")


def _plot_importances(results: QganStudyResults) -> Plot:
    figure, (panel,) = create_panels()
    positions = np.arange(len(SPACE))
    for index, (p, importances) in enumerate(zip(SCANNED_ERRORS, results.scan["importances"], strict=True)):
        heights = [importances[name] for name in SPACE]
        panel.bar(positions + (index - 1) * 0.27, heights, 0.25, label=f"p = {p}")
    panel.set_xticks(positions, [name.replace("_", " ") for name in SPACE])
    panel.set(ylabel="fANOVA importance")
    panel.legend(frameon=False)
    return Plot(figure, "Fig. 3. Each hyperparameter's share in the variance of the final KL.")


def _plot_repetitions(results: QganStudyResults) -> Plot:
    figure, axes = create_panels(3)
    for index, panel in enumerate(axes):
        for step in (results.few, results.many):
            draw_histories(panel, step["kl_history"][index], f"{step['kl'].shape[1]} repetitions")
        _draw_lower_bound(panel, results.many["floor"][index])
        panel.set(title=f"p = {SCANNED_ERRORS[index]}")
        panel.sharey(axes[0])
    axes[-1].legend(frameon=False)
    return Plot(figure, f"Fig. 4. The best hyperparameters, on two separate sets of seeds. {_BAND_NOTE}")


def _plot_mitigation(results: QganStudyResults) -> Plot:
    figure, (left, right) = create_panels(2)
    lines = [("no noise", np.tile(results.noise_free, (len(SWEPT_ERRORS), 1)), BLACK)]
    lines += [("no mitigation", results.get_sweep_rows("none"), ORANGE)]
    lines += [("BF", results.get_sweep_rows("bf"), GREEN), ("IBF", results.get_sweep_rows("ibf"), BLUE)]
    for label, kls, color in lines:
        draw_histories(left, kls.T, label, color, SWEPT_ERRORS)
    lower_bounds = results.get_sweep_rows("none", "floor")
    visible_bounds = np.where(lower_bounds >= _MIN_PLOTTED_BOUND, lower_bounds, np.nan)
    left.plot(SWEPT_ERRORS, visible_bounds, ":", color=ORANGE, label="minimum KL with no mitigation")
    left.set(xlabel="readout error p", ylabel=f"final {KL_LABEL}", title="(a)")
    for index, (label, color) in enumerate(zip(GATE_CASES, (BLACK, BLUE, ORANGE, GREEN), strict=True)):
        draw_histories(right, results.gates["kl_history"][index], label, color)
        _draw_lower_bound(right, results.gates["floor"][index], color, None)
    right.set(title="(b)")
    for panel in (left, right):
        panel.legend(frameon=False, fontsize="small")
    caption = "Fig. 5. (a) Readout errors and their mitigation. (b) 2.5% readout error and 1.5% gate error."
    return Plot(figure, f"{caption} {_BAND_NOTE} Dotted lines are minima above {_MIN_PLOTTED_BOUND:g}.")
