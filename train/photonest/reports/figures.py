"""Matplotlib figures in one style, created without pyplot and its global state."""

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

DOTS_PER_INCH = 130
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
"""The Okabe-Ito palette, which is safe for color-blind readers."""


def create_panels(columns: int = 1, rows: int = 1) -> tuple[Figure, list[Axes]]:
    """Return a figure of page width (narrower for one column), and its axes in row-major order."""
    figure = Figure(figsize=(6 if columns == 1 else 10, 3.6 * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).ravel())
    for panel in axes:
        panel.set_prop_cycle(color=COLORS)
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    return figure, axes


def add_legend(figure: Figure, ncols: int = 5) -> Figure:
    """Add one legend above `figure` with each distinct label of its axes, and return `figure`."""
    lines: dict[str, Artist] = {}
    for panel in figure.axes:
        lines |= {label: line for line, label in zip(*panel.get_legend_handles_labels(), strict=True)}
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=ncols, frameon=False, fontsize=9)
    return figure
