"""Plot an inspection: the delays of each channel, and g2."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from photonest.inspection.channels import DELAY_EDGES
from photonest.inspection.report import Inspection
from photonest.readers.options import format_channel_name

_MAX_CURVES = 8
_PAIRS_PER_POINT = 100


def draw_inspection(inspection: Inspection, title: str) -> Figure:
    figure = Figure(figsize=(11, 4), layout="constrained")
    figure.suptitle(title, parse_math=False)
    scale, unit = (inspection.tick * 1e9, "ns") if inspection.in_seconds else (inspection.tick, "lifetimes")
    _draw_delays(figure.add_subplot(1, 2, 1), inspection, scale, unit)
    _draw_g2(figure.add_subplot(1, 2, 2), inspection, scale, unit)
    return figure


def _draw_delays(axes: Axes, inspection: Inspection, scale: float, unit: str) -> None:
    axes.set(xlabel=f"delay ({unit})", ylabel=f"probability density (1/{unit})", title="Delays by channel")
    for number in (inspection.selected_channels or tuple(inspection.channels))[:_MAX_CURVES]:
        channel = inspection.channels[number]
        counts, step = channel.delay_counts, channel.step_ticks
        if not counts.any():
            continue
        # Align the bin edges to the clock step, since a coarse clock would otherwise cause aliasing.
        edges = np.ceil(DELAY_EDGES / step) * step * scale
        nonzero_bins = np.flatnonzero(counts)
        bins = np.flatnonzero(np.diff(edges) > 0)
        bins = bins[(bins >= nonzero_bins[0]) & (bins <= nonzero_bins[-1])]
        density = counts[bins] / np.diff(edges)[bins] / counts.sum()
        axes.stairs(density, edges[[*bins, bins[-1] + 1]], label=f"channel {format_channel_name(number)}")
        axes.set(xscale="log", yscale="log")
        axes.legend(frameon=False)


def _draw_g2(axes: Axes, inspection: Inspection, scale: float, unit: str) -> None:
    if inspection.correlator is None:
        return
    first, second = map(format_channel_name, inspection.pair)
    lags, g2 = inspection.correlator.lag_ticks * scale, inspection.correlator.compute_g2()
    axes.plot(lags, g2, linewidth=0.6, color="C0" if inspection.pulse_period_ticks else "0.8")
    if not inspection.pulse_period_ticks:
        width = int(np.clip(_PAIRS_PER_POINT / max(inspection.correlator.counts.mean(), 1), 1, 21)) | 1
        mean = np.ones(width) / width
        label = f"mean of {width} bins" if width > 1 else None
        axes.plot(np.convolve(lags, mean, "valid"), np.convolve(g2, mean, "valid"), linewidth=1, label=label)
    axes.axhline(1, color="0.3", linewidth=0.6, linestyle="--")
    if inspection.offset_ticks is not None:
        center = -inspection.offset_ticks * scale
        label = f"center, {center:.4g} {unit}"
        axes.axvline(center, color="C1", linewidth=4, alpha=0.35, zorder=0, label=label)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="upper right")
    lag = "lag" if first == second else f"time on channel {second} minus time on channel {first}"
    title = f"Channel {first} with itself" if first == second else f"Channels {first} and {second}"
    axes.set(xlabel=f"{lag} ({unit})", ylabel="$g^{(2)}$", title=title, ylim=(0, 1.25 * max(g2.max(), 1)))
