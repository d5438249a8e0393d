"""Recorded windows at discrete parameter values, and interpolation between them.

An interpolated window concatenates a segment from each neighboring sweep point, with lengths proportional to
the barycentric weights. The network depends only on a window's histogram, which this interpolates with its
noise, so it learns a continuous estimate instead of classifying the sweep points.
"""

from typing import TypeVar

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy.spatial import Delaunay, KDTree

from photonest.datasets.windows import Windows, draw_lengths, encode_ticks
from photonest.model.delay_code import DelayCode, Ticks
from photonest.support.arrays import Float64Array, Int64Array

Value = TypeVar("Value", np.uint16, np.uint32)


class Sweep:
    """`positions` are each window's labels as fractions of the estimated ranges."""

    def __init__(self, ticks: Ticks, positions: Float64Array) -> None:
        self.ticks, self.positions = ticks, positions
        self.points, inverse = np.unique(positions, axis=0, return_inverse=True)
        self.counts = np.bincount(inverse.ravel())
        self.by_point = np.argsort(inverse.ravel(), kind="stable")
        self._offsets = np.cumsum(self.counts) - self.counts
        self._mesh = Delaunay(self.points) if positions.shape[1] > 1 else None
        self._tree = KDTree(self.points)

    def find_neighbors(self, positions: Float64Array) -> tuple[Int64Array, Float64Array]:
        """Return the points around each position and their weights. Outside the hull, the nearest has weight
        1.
        """
        if self._mesh is None:
            index = np.interp(positions[:, 0], self.points[:, 0], np.arange(len(self.points)))
            lower = np.minimum(index.astype(np.int64), len(self.points) - 2)
            return np.column_stack([lower, lower + 1]), np.column_stack([lower + 1 - index, index - lower])
        simplices = self._mesh.find_simplex(positions)
        affine = self._mesh.transform[simplices]
        weights = np.einsum("wij,wj->wi", affine[:, :-1], positions - affine[:, -1])
        weights = np.column_stack([weights, 1 - weights.sum(axis=1)]).clip(0, 1)
        points, is_outside = self._mesh.simplices[simplices].astype(np.int64), simplices < 0
        points[is_outside] = self._tree.query(positions[is_outside])[1][:, None]
        weights[is_outside] = np.eye(weights.shape[1])[0]
        return points, weights

    def draw_rows_at(self, points: Int64Array, rng: np.random.Generator) -> Int64Array:
        return self.by_point[self._offsets[points] + rng.integers(self.counts[points])]

    def draw_even_points(self, count: int, rng: np.random.Generator) -> Int64Array:
        """Draw `count` point indices, each with probability equal to the fraction of the ranges it
        represents.
        """
        points, weights = self.find_neighbors(rng.random((count, self.points.shape[1])))
        vertices = (weights.cumsum(axis=1)[:, :-1] < rng.random((count, 1))).sum(axis=1)
        return points[np.arange(count), vertices]

    def draw_segments(
        self, points: Int64Array, weights: Float64Array, lengths: Int64Array, rng: np.random.Generator
    ) -> tuple[Int64Array, Int64Array]:
        """Return the offsets in the flat ticks, and the sizes, of segments that form windows of `lengths`."""
        # Stochastic rounding keeps each point's mean weight exact.
        ends = (weights.cumsum(axis=1) * lengths[:, None] + rng.random((len(lengths), 1))).astype(np.int64)
        ends[:, -1] = lengths
        sizes = np.diff(np.minimum(ends, lengths[:, None]), axis=1, prepend=0)
        width = self.ticks.shape[1]
        starts = self.draw_rows_at(points, rng) * width + rng.integers(width - sizes + 1)
        return starts.ravel(), sizes.ravel()

    def blend(self, points: Int64Array, weights: Float64Array, rng: np.random.Generator) -> Ticks:
        """Return one interpolated window of the full length for each row of `points` and `weights`."""
        lengths = np.full(len(points), self.ticks.shape[1])
        joined = _join_segments(self.ticks.ravel(), *self.draw_segments(points, weights, lengths, rng))
        return joined.reshape(len(points), -1)


class SweepSampler:
    """Draws interpolated windows uniformly over the estimated ranges."""

    def __init__(self, sweep: Sweep, code: DelayCode, min_length: int, max_length: int) -> None:
        self._sweep, self._window_range = sweep, (min_length, max_length)
        self._codes = encode_ticks(code, sweep.ticks.ravel())

    def draw(self, count: int, rng: np.random.Generator) -> Windows:
        positions = rng.random((count, self._sweep.points.shape[1]))
        lengths = draw_lengths(*self._window_range, count, rng)
        segments = self._sweep.draw_segments(*self._sweep.find_neighbors(positions), lengths, rng)
        codes = _join_segments(self._codes, *segments)
        return Windows(codes, np.cumsum(lengths) - lengths, lengths, np.arange(count), positions)


@njit(cache=True, nogil=True)
def _join_segments(values: NDArray[Value], starts: Int64Array, sizes: Int64Array) -> NDArray[Value]:
    joined, offset = np.empty(sizes.sum(), dtype=values.dtype), 0
    for index, size in enumerate(sizes):
        joined[offset : offset + size] = values[starts[index] : starts[index] + size]
        offset += size
    return joined
