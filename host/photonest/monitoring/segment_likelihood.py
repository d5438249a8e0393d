"""The likelihood of a stream's segments, in each of which a tracked quantity has its own unknown value."""

from collections.abc import Sequence

import numpy as np

from photonest.model.monitor_model import MonitorModel, normalize_phases
from photonest.monitoring.interpolation import (
    interpolate_grid,
    interpolate_point,
    make_interpolation_matrix,
    make_nodes,
)
from photonest.support.arrays import Float64Array, Int64Array

_TRACKED_KNOTS, _TRACKED_POINTS = 17, 257


class SegmentLikelihood:
    """Conditional on the photon count of each phase, and maximized over each segment's tracked value.

    Attributes:
        nodes: the axes of the nominal grid except the tracked one. Points and knots refer to these.
        histograms: the segments that hold delays or, if nothing is tracked, only their sum.
    """

    def __init__(self, model: MonitorModel, segments: Int64Array) -> None:
        self._model, self.nodes = model, list(model.nominal.nodes)
        self._table = model.nominal.log_probabilities.astype(np.float64)
        self.histograms = segments.sum(axis=0, keepdims=True)
        if model.tracked_count:
            self.histograms, axis = segments[segments.any(axis=1)], len(model.nominal.limit_mask)
            nodes = self.nodes.pop(axis)
            knots = make_nodes(nodes[0], nodes[-1], max(len(nodes), _TRACKED_KNOTS))
            self._table = make_interpolation_matrix(nodes, knots) @ np.moveaxis(self._table, axis, -2)
            self._matrix = make_interpolation_matrix(knots, np.linspace(nodes[0], nodes[-1], _TRACKED_POINTS))

    def evaluate(self, knots: Sequence[Float64Array]) -> Float64Array:
        """Return the log-likelihood on the grid of `knots`."""
        values = interpolate_grid(self._table, list(map(make_interpolation_matrix, self.nodes, knots)))
        # A histogram of n delays multiplies an error of the normalization by n.
        values = np.moveaxis(values, range(-len(knots), 0), range(len(knots)))
        values = normalize_phases(values, self._model.phase_count)
        if not self._model.tracked_count:
            return values @ self.histograms[0]
        return np.sum([_find_peaks(values @ counts @ self._matrix.T) for counts in self.histograms], axis=0)

    def fit_rows(self, point: Float64Array, histograms: Int64Array) -> Float64Array:
        """Return the log probabilities at `point`, for each of `histograms` at its best tracked value."""
        rows = self._interpolate(point)
        return rows[self._select_rows(rows, histograms)]

    def compute_scores(
        self, point: Float64Array, neighbors: Sequence[Float64Array], histograms: Int64Array
    ) -> tuple[Float64Array, Float64Array]:
        """Return the centered scores of a change between two `neighbors` of `point`, and the bin frequencies.

        Both are histograms x bins. The scores exclude what a change of the tracked quantity explains.
        """
        model, rows = self._model, self._interpolate(point)
        indices = self._select_rows(rows, histograms)
        scores = (self._interpolate(neighbors[1]) - self._interpolate(neighbors[0]))[indices]
        expected = np.broadcast_to(histograms.sum(axis=0), histograms.shape).astype(np.float64)
        if model.tracked_count:
            expected = model.compute_expected_counts(histograms, rows[indices])
        frequencies = expected / expected.sum(axis=1, keepdims=True)

        def center_scores(values: Float64Array) -> Float64Array:
            phases, weights = model.split_phases(values), model.split_phases(frequencies)
            means = (phases * weights).sum(axis=2) / np.maximum(weights.sum(axis=2), 1e-300)
            return (phases - means[..., None]).reshape(values.shape)

        scores = center_scores(scores)
        if model.tracked_count:
            tracked = center_scores(np.gradient(rows, axis=0)[indices])
            weighted = frequencies * tracked
            slopes = (weighted * scores).sum(axis=1) / np.maximum((weighted * tracked).sum(axis=1), 1e-300)
            scores -= slopes[:, None] * tracked
        return scores, frequencies

    def _interpolate(self, point: Float64Array) -> Float64Array:
        """Values of the tracked quantity, or one row if there is none, x bins of log probabilities."""
        rows = interpolate_point(self._table, self.nodes, point).reshape(-1, self._model.bin_count)
        rows = self._matrix @ rows if self._model.tracked_count else rows
        return normalize_phases(rows, self._model.phase_count)

    @staticmethod
    def _select_rows(rows: Float64Array, histograms: Int64Array) -> Int64Array:
        return (histograms @ rows.T).argmax(axis=1)


def _find_peaks(curves: Float64Array) -> Float64Array:
    """The maximum along the last axis, from the parabola through the three points nearest to it."""
    centers = curves.argmax(axis=-1).clip(1, curves.shape[-1] - 2)[..., None]
    before, center, after = np.moveaxis(np.take_along_axis(curves, centers + np.arange(-1, 2), -1), -1, 0)
    slopes, curvatures = (after - before) / 2, 2 * center - before - after
    offsets = np.clip(slopes / np.maximum(curvatures, 1e-100), -1, 1)
    return center + offsets * (slopes - offsets * curvatures / 2)
