"""Polynomial interpolation on a tensor grid."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from photonest.support.arrays import Float64Array

_STENCIL_SIZE = 6


def make_interpolation_matrix(nodes: Float64Array, points: Float64Array) -> Float64Array:
    """Points x nodes: the Lagrange weights of the nodes nearest to each point."""
    size = min(_STENCIL_SIZE, len(nodes))
    stencils, denominators = _list_stencils(tuple(nodes.tolist()))
    starts = np.minimum(np.maximum(np.searchsorted(nodes, points) - size // 2, 0), len(nodes) - size)
    differences = points - stencils.take(starts, axis=1)
    # The product of all differences but one, without a division by a difference that can be zero.
    before, after = np.ones((2, size, len(points)))
    for index in range(1, size):
        before[index] = before[index - 1] * differences[index - 1]
        after[-1 - index] = after[-index] * differences[-index]
    matrix = np.zeros((len(points), len(nodes)))
    offsets = np.arange(0, matrix.size, len(nodes)) + starts + np.arange(size)[:, None]
    matrix.put(offsets, before * after / denominators.take(starts, axis=1))
    return matrix


@lru_cache(maxsize=32)
def _list_stencils(nodes: tuple[float, ...]) -> tuple[Float64Array, Float64Array]:
    """Return each run of consecutive `nodes` as a column, and the denominators of its Lagrange weights."""
    size = min(_STENCIL_SIZE, len(nodes))
    stencils = np.array([nodes[start : start + size] for start in range(len(nodes) - size + 1)]).T
    return stencils, (stencils[:, None] - stencils + np.eye(size)[..., None]).prod(axis=1)


def interpolate_grid(values: Float64Array, matrices: Sequence[Float64Array]) -> Float64Array:
    """Apply each matrix to one of the first axes of `values`. Any further axes come first in the result."""
    for matrix in matrices:
        values = np.tensordot(values, matrix, (0, 1))
    return values


def interpolate_point(
    values: Float64Array, nodes: Sequence[Float64Array], point: Float64Array
) -> Float64Array:
    """The last axis of `values` at one point of the grid."""
    matrices = [make_interpolation_matrix(axis, point[[index]]) for index, axis in enumerate(nodes)]
    return interpolate_grid(values, matrices).ravel()


def make_nodes(low: float, high: float, count: int) -> Float64Array:
    """Chebyshev nodes, which crowd at the ends, where a distribution can be nearly singular."""
    return np.append(low + (high - low) * np.sin(np.linspace(0, np.pi / 2, count)[:-1]) ** 2, high)
