"""The fitted model over the measured g2 and delay histogram, with residuals."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.signal import lfilter

from photonest.calibration.result import Calibration
from photonest.support.arrays import Float64Array
from photonest.support.units import select_display_unit

_G2_SPAN = 10.0
"""In lifetimes."""
_COUNTS_PER_G2_POINT = 400
_PAIR_LABELS = {
    1: ("measured",),
    3: ("same detector", "first to second", "second to first"),
    4: ("first to first", "first to second", "second to first", "second to second"),
}
_PHASE_LABELS = {1: ("",), 2: (", positive half", ", negative half")}


def draw_calibration(calibration: Calibration) -> Figure:
    """Return a figure with g2 on the left and the delay histogram on the right."""
    figure = Figure(figsize=(11, 5.5), layout="constrained")
    axes = figure.subplots(2, 2, sharex="col", height_ratios=(3, 1))
    lifetime_s = calibration.lifetime_s
    fits = [f"{name} = {fit.format_value(lifetime_s)}" for name, fit in calibration.parameters.items()]
    title = ("" if calibration.is_valid else "FAILED FIT: ") + ",  ".join(fits)
    figure.suptitle(title, fontsize=10, wrap=True, parse_math=False)
    unit = select_display_unit("time", _G2_SPAN, lifetime_s)
    _draw_g2(axes[0, 0], axes[1, 0], calibration, unit.per_model_unit)
    _draw_histogram(axes[0, 1], axes[1, 1], calibration, unit.per_model_unit)
    axes[0, 1].set_ylabel(f"count density (1/{unit.name})")
    for residual_axes, label in zip(axes[1], ("lag", "delay"), strict=True):
        residual_axes.axhspan(-2, 2, color="0.9", zorder=0)
        residual_axes.set(xlabel=f"{label} ({unit.name})", ylabel="residual (sigma)")
    return figure


def _draw_g2(axes: Axes, residual_axes: Axes, calibration: Calibration, scale: float) -> None:
    """Both curves follow from their delay histogram by the renewal equation."""
    edges, total = calibration.edges, calibration.delay_count
    counts, expected = calibration.counts.sum(axis=0), calibration.expected_counts.sum(axis=0)
    mean_delay = np.average((edges + np.append(edges[1:], edges[-1])) / 2, weights=counts)
    span = min(_G2_SPAN + edges[np.argmax(counts > 0)], edges[-1])
    point_count = int(np.clip(total * span / mean_delay / _COUNTS_PER_G2_POINT, 25, 200))
    grid = np.linspace(0, span, point_count + 1)

    def rebin_histogram(values: Float64Array) -> Float64Array:
        return np.diff(np.interp(grid, edges, np.append(0, values.cumsum()[:-1])))

    def compute_g2(values: Float64Array) -> Float64Array:
        probabilities = rebin_histogram(values) / total
        # The sum of two delays falls in either of two adjacent bins.
        kernel = np.convolve(probabilities, [0.5, 0.5])[:-1]
        return lfilter([1], np.eye(1, point_count)[0] - kernel, probabilities) * mean_delay / grid[1]

    lags = (grid[:-1] + grid[1] / 2) * scale
    axes.plot(lags, compute_g2(counts), ".", label="measured")
    axes.plot(lags, compute_g2(expected), color="black", linewidth=1, label="model")
    axes.set(title="g2 of all clicks, including the effect of dead time", ylabel="g2", ylim=(0, None))
    axes.legend()
    residual_axes.plot(lags, _compute_residuals(rebin_histogram(counts), rebin_histogram(expected)), ".")


def _draw_histogram(axes: Axes, residual_axes: Axes, calibration: Calibration, scale: float) -> None:
    edges = calibration.edges * scale
    centers, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
    pair_labels = _PAIR_LABELS[len(calibration.counts) // calibration.phase_count]
    labels = [pair + phase for phase in _PHASE_LABELS[calibration.phase_count] for pair in pair_labels]
    observed_rows, expected_rows = calibration.counts[:, :-1], calibration.expected_counts[:, :-1]
    for counts, expected, label in zip(observed_rows, expected_rows, labels, strict=True):
        axes.plot(centers, np.where(counts > 0, counts, np.nan) / widths, ".", markersize=3, label=label)
        axes.plot(centers, np.where(expected > 0.1, expected, np.nan) / widths, color="black", linewidth=0.8)
        residual_axes.plot(centers, _compute_residuals(counts, expected), ".", markersize=3)
    axes.set(title=f"Delay histogram (p = {calibration.p_value:.2g})", xscale="log", yscale="log")
    axes.legend()


def _compute_residuals(counts: Float64Array, expected: Float64Array) -> Float64Array:
    return 2 * (np.sqrt(counts + 3 / 8) - np.sqrt(expected + 3 / 8))
