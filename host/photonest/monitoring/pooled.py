"""One estimate from a whole recording: the likelihood of all its delays, which the prior does not pull."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from photonest.model.bundle import Parameter
from photonest.model.monitor_model import MonitorModel
from photonest.monitoring.diagnosis import SIGNIFICANT_NATS, UNKNOWN, get_diagnoser, get_likelihood_scale
from photonest.monitoring.goodness_of_fit import Deviance, compute_deviance
from photonest.monitoring.interpolation import (
    interpolate_grid,
    make_interpolation_matrix,
    make_nodes,
)
from photonest.monitoring.segment_likelihood import SegmentLikelihood
from photonest.monitoring.slow_monitor import SlowMonitor
from photonest.support.arrays import Float64Array, Int64Array

_Z_95 = 1.959964
_MAX_POINTS, _MAX_AXIS_POINTS, _MIN_RESOLUTION = 2**17, 768, 16.0
_ZOOM_NATS, _MAX_ZOOMS = 14.0, 12
_SIGNIFICANT_Z_SCORE = 4.0
_MAX_DIAGNOSED_SEGMENTS = 16
_SCORE_STEP = 0.01
"""Of an axis's span: the finite difference that gives the direction of a parameter's change."""

PooledStatus = Literal["ok", "edge", "mismatch", "not_constant", "drift"]


@dataclass(frozen=True)
class PooledEstimate:
    """In the model's units."""

    value: float
    sigma: float
    """The larger distance from `value` to an end of `interval_95`, over 1.96."""
    interval_95: tuple[float, float]
    is_constant: bool
    status: PooledStatus
    """"ok", or the last of these that applies. "edge": the interval reaches the end of the tabulated values.
    "mismatch": the delays differ from the experiment file by more than chance, which may bias the value.
    "not_constant": the value is an average. "drift": an alarm was raised, and its delays are left out."""
    cause: str
    """With the status "mismatch", the likely difference from the experiment file."""
    delay_count: int

    def __repr__(self) -> str:
        return f"<PooledEstimate: {self.value:.6g} +- {self.sigma:.2g} in model units, {self.status}>"


PooledResult = dict[str, PooledEstimate]


def pool_delays(
    monitor: SlowMonitor, parameters: Sequence[Parameter], known_mismatch: str = ""
) -> PooledResult:
    """Maximize the likelihood of the monitor's histogram. A nuisance is an unknown constant in its range.

    A tracked quantity has its own unknown value in each segment of the stream.

    Args:
        parameters: the estimated quantities.
        known_mismatch: a difference from the experiment file that the caller knows of.
    """
    segments, blocks = monitor.history.get_segments()
    # A mark's last bin holds the pauses of a blocked beam, and almost nothing else.
    mark_bins = monitor.model.bin_count // monitor.model.mark_count
    segments[:, mark_bins - 1 :: mark_bins] = blocks[:, mark_bins - 1 :: mark_bins] = 0
    if not segments.any():
        return {}
    fit, result = _PooledFit(monitor.model, segments), {}
    cause = known_mismatch or fit.describe_mismatch()
    for index, parameter in enumerate(parameters):
        value, low, high = fit.estimate_interval(index)
        grid = monitor.model.nominal
        ends = grid.nodes[index][[0, -1]]
        is_constant = not any(fit.is_overdispersed(part, index, value) for part in (segments, blocks))
        conditions: dict[PooledStatus, object] = {
            "drift": monitor.alarm_count,
            "not_constant": not is_constant,
            "mismatch": cause,
            "edge": ((ends == (low, high)) & ~grid.limit_mask[index]).any(),
            "ok": True,
        }
        status = next(name for name, applies in conditions.items() if applies)
        sigma = max(value - low, high - value) / _Z_95
        result[parameter.name] = PooledEstimate(
            value, sigma, (low, high), is_constant, status, cause * (status == "mismatch"), fit.delay_count
        )
    return result


class _PooledFit:
    """The log-likelihood of the segments' histograms around its maximum."""

    def __init__(self, model: MonitorModel, segments: Int64Array) -> None:
        self._model, self._likelihood = model, SegmentLikelihood(model, segments)
        self._nodes, self._counts = self._likelihood.nodes, segments.sum(axis=0)
        self.delay_count = int(self._counts.sum())
        self._scale = get_likelihood_scale(model, self.delay_count)
        self._points, self._surface = _zoom_to_maximum(self._likelihood, self._scale)
        peak = np.unravel_index(self._surface.argmax(), self._surface.shape)
        self._best = np.array([axis[index] for axis, index in zip(self._points, peak, strict=True)])

    def _move_point(self, index: int, value: float) -> Float64Array:
        """The best fit, with the quantity `index` moved to `value`."""
        point = self._best.copy()
        point[index] = min(max(value, self._nodes[index][0]), self._nodes[index][-1])
        return point

    def estimate_interval(self, index: int) -> tuple[float, float, float]:
        """The value of the quantity `index` and its 95% interval, with the others integrated out."""
        values, surface = self._points[index], np.moveaxis(self._surface, index, 0)
        marginal = np.log(np.exp(surface - surface.max()).reshape(len(values), -1).sum(axis=1) + 1e-300)
        statistic, critical = 2 * (marginal.max() - marginal), np.full(len(values), _Z_95**2)
        is_at_limit = (values[[0, -1]] == self._nodes[index][[0, -1]]) & self._model.nominal.limit_mask[index]
        for end in np.flatnonzero(is_at_limit):
            knots = values[np.linspace(0, len(values) - 1, 25).astype(int)]
            rows = [self._likelihood.fit_rows(self._move_point(index, v), self._counts[None]) for v in knots]
            roots = np.sqrt([self._model.compute_expected_counts(self._counts, row[0]) for row in rows])
            distances = 2 * np.sqrt(self._scale * ((roots - roots[-end]) ** 2).sum(axis=1))
            knot_criticals = list(map(_compute_critical_value, distances))
            critical = np.minimum(critical, np.interp(values, knots, knot_criticals))
        return _select_value(values, statistic), *_find_interval(values, critical - statistic)

    def describe_mismatch(self) -> str:
        """The likely difference between the delays and every nominal distribution. Empty if there is none."""
        model, segments = self._model, self._likelihood.histograms
        parts = np.array_split(segments, min(len(segments), _MAX_DIAGNOSED_SEGMENTS))
        histograms = np.array([part.sum(axis=0) for part in parts])
        diagnosis = get_diagnoser(model).diagnose(histograms)
        fitted = self._likelihood.fit_rows(self._best, histograms)
        expected = model.compute_expected_counts(histograms, fitted).sum(axis=0)
        fitted_count = len(model.fault_nodes) + model.phase_count - 1
        deviance = compute_deviance(self._counts, expected, self._scale, fitted_count)
        gain = diagnosis.log_likelihood - self._scale * (histograms * fitted).sum()
        # The diagnosis frees the estimated quantities in each histogram, which gains without any fault.
        min_evidence = SIGNIFICANT_NATS * (len(histograms) > 1)
        if diagnosis.evidence > min_evidence and gain >= SIGNIFICANT_NATS:
            return diagnosis.description
        return UNKNOWN * (deviance.z_score >= _SIGNIFICANT_Z_SCORE)

    def is_overdispersed(self, histograms: Int64Array, index: int, value: float) -> bool:
        """Whether the quantity `index`, which is near `value`, differs between `histograms` beyond chance."""
        histograms = histograms[histograms.any(axis=1)]
        if len(histograms) < 2:
            return False
        step = _SCORE_STEP * np.ptp(self._nodes[index])
        point, *neighbors = (self._move_point(index, value + offset) for offset in (0, -step, step))
        scores, frequencies = self._likelihood.compute_scores(point, neighbors, histograms)
        sizes, variances = histograms.sum(axis=1), np.maximum((frequencies * scores**2).sum(axis=1), 1e-150)
        squares = (histograms * scores).sum(axis=1) ** 2 / (sizes * variances)
        # Heavy tails widen the statistic's distribution, as fewer degrees of freedom would.
        excess_kurtoses = np.maximum((frequencies * scores**4).sum(axis=1) / variances**2 - 3, 0)
        degrees_of_freedom = max(round((len(sizes) - 1) / (1 + np.mean(0.5 * excess_kurtoses / sizes))), 1)
        mean_square = float(squares.sum()) / self._model.variance_inflation / (len(sizes) - 1)
        return Deviance(mean_square * degrees_of_freedom, degrees_of_freedom).z_score > _SIGNIFICANT_Z_SCORE


def _zoom_to_maximum(likelihood: SegmentLikelihood, scale: float) -> tuple[list[Float64Array], Float64Array]:
    """An even grid that just holds every plausible setting, and on it `scale` times the log-likelihood."""
    nodes = likelihood.nodes
    bounds, resolutions = [(axis[0], axis[-1]) for axis in nodes], np.ones(len(nodes))
    min_knots = 6 if len(nodes) <= 4 else 2
    for zoom in range(_MAX_ZOOMS):
        # Each axis gets points in proportion to its extent in conditional standard deviations.
        ideal = resolutions * (_MAX_POINTS / resolutions.prod()) ** (1 / len(nodes))
        counts = np.clip(ideal, 3, _MAX_AXIS_POINTS).astype(int).tolist()
        points = [np.linspace(*ends, count) for ends, count in zip(bounds, counts, strict=True)]
        knots = [
            make_nodes(*ends, max(len(axis), min_knots)) for ends, axis in zip(bounds, nodes, strict=True)
        ]
        at_knots = scale * likelihood.evaluate(knots)
        surface = interpolate_grid(
            at_knots - at_knots.max(), list(map(make_interpolation_matrix, knots, points))
        )
        # A narrow ridge passes between points, where it is higher by up to an eighth of the second
        # difference.
        peak_bound, is_plausible = surface, surface >= surface.max() - _ZOOM_NATS
        for axis, count in enumerate(counts):
            curvatures = np.abs(np.diff(surface, 2, axis)).take(
                np.clip(np.arange(count) - 1, 0, count - 3), axis
            )
            peak_bound = peak_bound + curvatures / 8
            resolutions[axis] = _MIN_RESOLUTION + count * np.sqrt(curvatures[is_plausible].mean())
        indices = np.nonzero(peak_bound >= surface.max() - _ZOOM_NATS)
        spans = np.array(
            [(max(i.min() - 1, 0), min(i.max() + 1, n - 1)) for i, n in zip(indices, counts, strict=True)]
        )
        fractions = np.diff(spans)[:, 0] / (np.array(counts) - 1)
        if fractions.min() >= 0.7 and (zoom or len(nodes) == 1):
            break
        bounds = [tuple(axis[span]) for axis, span in zip(points, spans, strict=True)]
        resolutions = np.maximum(resolutions * fractions, _MIN_RESOLUTION)
    return points, surface


def _compute_critical_value(distance: float) -> float:
    """The likelihood-ratio statistic's 95% point, `distance` sigmas from a limit (Feldman and Cousins)."""
    low, high = 2.0, _Z_95**2
    for _ in range(16):
        critical = (low + high) / 2
        root = math.sqrt(critical)
        lower = (critical + distance**2) / (2 * max(distance, 1e-9)) if distance < root else root
        is_enough = math.erfc(root / math.sqrt(2)) + math.erfc(lower / math.sqrt(2)) <= 0.1
        low, high = (low, critical) if is_enough else (critical, high)
    return high


def _find_interval(values: Float64Array, margins: Float64Array) -> tuple[float, float]:
    """The outermost values at which `margins` crosses zero, or the ends of `values`."""
    first, last = np.flatnonzero(margins >= 0)[[0, -1]]

    def interpolate_crossing(outer: int, inner: int) -> float:
        if not 0 <= outer < len(values):
            return float(values[inner])
        return float(np.interp(0, margins[[outer, inner]], values[[outer, inner]]))

    return interpolate_crossing(first - 1, first), interpolate_crossing(last + 1, last)


def _select_value(values: Float64Array, statistic: Float64Array) -> float:
    """The maximum, as the center of its one-sigma interval: a nuisance's range can make the peak flat."""
    peak, outside = int(statistic.argmin()), np.flatnonzero(statistic > 1)
    below, above = outside[outside < peak], outside[outside > peak]
    if not (len(below) and len(above)):
        return float(values[peak])
    around = slice(below[-1], above[0] + 1)
    return sum(_find_interval(values[around], 1 - statistic[around])) / 2
