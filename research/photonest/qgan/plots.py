"""Figures of trained generators, and one training's page."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from photonest.qgan.run import QganResult
from photonest.qgan.training import MIN_PROBABILITY, TrainedQgan
from photonest.reports.figures import create_panels
from photonest.reports.page import Block, Page, Plot, Section, Table
from photonest.support.arrays import Float64Array

KL_LABEL = "KL divergence"


def draw_distributions(panel: Axes, run: TrainedQgan, repetition: int) -> None:
    bins = np.arange(run.circuit.bins)
    edges = np.arange(len(bins) + 1) - 0.5
    panel.stairs(run.target.probabilities, edges, fill=True, color="0.85", label="target")
    size = 7 if len(bins) <= 32 else 2
    panel.plot(bins, run.probabilities[repetition], "o", markersize=size, label="as training saw it")
    variants = {"raw": ("x", run.raw_probabilities), "noiseless": ("+", run.noiseless_probabilities)}
    for label, (marker, values) in variants.items():
        if not np.allclose(values, run.probabilities):
            panel.plot(bins, values[repetition], marker, markersize=size, label=label)
    panel.set(xlabel="bin", ylabel="probability")
    panel.legend(frameon=False)


def draw_histories(
    panel: Axes, kls: Float64Array, label: str, color: str | None = None, x_values: Sequence[float] = ()
) -> None:
    """Plot the mean over the rows of `kls`, with a band from the 16% to the 84% quantile."""
    kls = np.maximum(kls, MIN_PROBABILITY)
    x = x_values or range(kls.shape[1])
    (line,) = panel.plot(x, kls.mean(0), label=label, color=color, linewidth=1.2)
    low, high = np.quantile(kls, [0.16, 0.84], axis=0)
    panel.fill_between(x, low, high, color=line.get_color(), alpha=0.18, linewidth=0)
    panel.set(xlabel="epoch", ylabel=KL_LABEL, yscale="log")


def build_page(result: QganResult) -> Page:
    run = result.trained
    figure, (left, right) = create_panels(2)
    draw_distributions(left, run, run.best)
    draw_histories(right, run.kl_history, "mean")
    caption = "The best repetition's distribution, and the mean KL with the middle 68% of repetitions."
    settings = [(name, str(value)) for name, value in run.settings.model_dump(exclude_none=True).items()]
    blocks: list[Block] = [Table(("Quantity", "Value"), result.format_rows()), Plot(figure, caption)]
    sections = [Section("Result", blocks), Section("Settings", [Table(("Setting", "Value"), settings)])]
    introduction = "KL is the divergence of the generator's distribution from the target, in nats."
    return Page("A quantum GAN", introduction, sections)
