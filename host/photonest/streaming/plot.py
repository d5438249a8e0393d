"""The figure of a run: each parameter and its track, the count rate, the alarm and the statuses over time."""

import io
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from photonest.model.posterior import INTERVAL_LEVELS
from photonest.streaming.columns import OPTIONAL_PANELS, POSTERIOR_COLUMNS, UNIT_NAMES
from photonest.streaming.overview import Overview
from photonest.streaming.status import Status
from photonest.support.arrays import Float64Array

_STATUS_COLORS = ("#009e73", "#e6b800", "#e69f00", "#d55e00", "#882255", "#cc79a7", "#000000", "#56b4e9")
_BLUE, _ORANGE = "#0072b2", "#d55e00"
_INTERVAL_ALPHAS = {68: 0.3, 95: 0.12}


class NotebookFigure(Figure):
    """Jupyter displays a plain `Figure` only after pyplot has been activated."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()


def draw_overview(run: Overview, title: str) -> Figure:
    panels = _list_panels(list(run.mean))
    time_name = "time_s" if "time_s" in run.mean else "time"
    statuses = [status for status in Status if run.statuses[status].any()]
    curves = {name: label for name, label in OPTIONAL_PANELS.items() if name in run.mean}
    curves |= {"drift_score": "drift score"}
    heights = [*[3.0] * len(panels), *[1.5] * len(curves), 0.3 + 0.25 * len(statuses)]
    figure = NotebookFigure((10, 1 + sum(heights)), layout="constrained")
    *axes, status_axis = figure.subplots(len(heights), sharex=True, height_ratios=heights)
    for axis, (name, suffix) in zip(axes, panels.items(), strict=False):
        if all(name + infix + suffix in run.mean for infix in POSTERIOR_COLUMNS):
            _draw_posterior(axis, run, time_name, name, suffix)
        else:
            _draw_curve(axis, run, time_name, name + suffix, f"{name}_sigma{suffix}")
        if f"{name}_tracked_sigma{suffix}" in run.mean:
            track = f"{name}_tracked{suffix}", f"{name}_tracked_sigma{suffix}"
            _draw_curve(axis, run, time_name, *track, is_track=True)
        axis.set_ylabel(f"{name} ({UNIT_NAMES.get(suffix, 'model units')})", parse_math=False)
    for axis, (name, label) in zip(axes[len(panels) :], curves.items(), strict=True):
        _draw_curve(axis, run, time_name, name, None)
        axis.set_ylabel(label)
        if name == "alarm_level":
            axis.axhline(1, color=_STATUS_COLORS[Status.DRIFT], linestyle="--", linewidth=0.8)
            axis.set_ylim(0, 1.1)
    axes[0].legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=5, frameon=False)
    for row, status in enumerate(statuses):
        times = run.mean[time_name][run.statuses[status] > 0]
        status_axis.plot(times, np.full(len(times), row), "|", color=_STATUS_COLORS[status], markersize=10)
    status_labels = [f"{status.label} ({run.statuses[status].sum():,.0f})" for status in statuses]
    status_axis.set_yticks(range(len(statuses)), status_labels)
    time_unit = "s" if time_name == "time_s" else "lifetimes"
    status_axis.set(ylim=(-0.6, len(statuses) - 0.4), xlabel=f"time ({time_unit})")
    figure.suptitle(f"{title}: {run.row_count:,} rows, model {run.model}", parse_math=False)
    return figure


def _list_panels(names: list[str]) -> dict[str, str]:
    """Return each parameter's name with the suffix of its columns in physical units, if there are any."""
    estimate_names = [name for name in names if f"{name}_sigma" in names]
    return {
        name: next((s for s in UNIT_NAMES if {name + s, f"{name}_sigma{s}"} <= set(names)), "")
        for name in estimate_names
        if name not in (f"{other}_tracked" for other in estimate_names)
    }


def _insert_gaps(run: Overview, values: Float64Array) -> Float64Array:
    """Interrupt a curve after each `silent` row."""
    return np.insert(values, np.flatnonzero(run.statuses[Status.SILENT]) + 1, np.nan)


def _draw_posterior(axis: Any, run: Overview, time_name: str, name: str, suffix: str) -> None:
    """Draw the mean, with the two intervals in place of the sigma band, and the modes as points."""
    _draw_curve(axis, run, time_name, name + suffix, None)
    times = _insert_gaps(run, run.mean[time_name])
    for level in INTERVAL_LEVELS:
        low, high = (_insert_gaps(run, run.mean[f"{name}_{end}{level}{suffix}"]) for end in ("low", "high"))
        style = {"color": _BLUE, "alpha": _INTERVAL_ALPHAS[level], "label": f"{level}% interval of one row"}
        if run.row_count == 1:
            axis.vlines(times, low, high, linewidth=6, **style)
        else:
            axis.fill_between(times, low, high, linewidth=0, **style)
    if run.rows_per_bin == 1:  # An average of modes would lie between the peaks.
        modes = run.mean[f"{name}_mode{suffix}"]
        axis.plot(run.mean[time_name], modes, ".", color="black", markersize=3, label="mode")


def _draw_curve(
    axis: Any, run: Overview, time_name: str, name: str, sigma: str | None, *, is_track: bool = False
) -> None:
    insert_gaps = partial(_insert_gaps, run)
    times, mean = insert_gaps(run.mean[time_name]), insert_gaps(run.mean[name])
    is_binned, color = run.rows_per_bin > 1, _ORANGE if is_track else _BLUE
    if is_binned and not is_track:
        low, high = insert_gaps(run.low[name]), insert_gaps(run.high[name])
        axis.fill_between(times, low, high, color="0.87", linewidth=0, label="lowest to highest")
    if sigma:
        std = insert_gaps(run.mean[sigma])
        label = "± 1 sigma of the track" if is_track else "± 1 sigma of one row"
        axis.fill_between(times, mean - std, mean + std, color=color, alpha=0.3, linewidth=0, label=label)
        if run.row_count == 1:
            axis.errorbar(times, mean, std, color=color)
    label = "track" if is_track else f"mean of {run.rows_per_bin:,} rows" if is_binned else "estimate"
    axis.plot(times, mean, color=color, linewidth=0.8, marker="." if run.row_count < 200 else "", label=label)
    axis.grid(alpha=0.3)
