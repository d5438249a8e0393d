"""Decodes the posterior head's knots into a density on a grid, and summarizes that density.

Up to the sums over the grid, everything is an integer. A row's summary therefore depends neither on the other
rows nor on whether Numba is installed.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from photonest.model.word_format import KNOT_WORDS_PER_NAT
from photonest.support.arrays import Float64Array, Int64Array
from photonest.support.jit import HAS_NUMBA, compile_if_available

Knots = NDArray[np.int16]
"""Windows x knots: the unnormalized log density times `KNOT_WORDS_PER_NAT`."""
LogDensities = NDArray[np.int32]
"""Windows x grid points: the log density less its maximum, times `UNITS_PER_NAT`."""

SUBDIVISIONS = 8
"""Grid steps from one knot to the next."""
WEIGHT_ONE = 2 * SUBDIVISIONS**3
"""The common denominator of the interpolation weights."""
UNITS_PER_NAT = KNOT_WORDS_PER_NAT * WEIGHT_ONE
MASS_TABLE_SHIFT = 7
"""The exponential is tabulated in steps of 2**7 units, or 1/256 nat."""
INTERVAL_LEVELS = (68, 95)
"""The central intervals' probabilities, in percent."""
AMBIGUITY_NATS = math.log(3)
"""No log-concave density is ambiguous: none has a local minimum, or a mean over 1 nat below its maximum."""

_QUANTILES = tuple(0.5 + sign * level / 200 for level in INTERVAL_LEVELS for sign in (-1, 1))
_AMBIGUITY_UNITS = round(AMBIGUITY_NATS * UNITS_PER_NAT)
_GAUSSIAN_POINT_COUNT = 1025
_ROWS_PER_PASS = 64
"""The grids of this many rows stay in the processor's cache."""


class Posterior(NamedTuple):
    """The posterior density of one parameter, for each row of estimates."""

    grid: Float64Array
    """Evenly spaced values from the low to the high end of the trained range."""
    density: Float64Array
    """Rows x grid points, per unit of `grid`. The trapezoidal rule integrates each row to 1."""


class PosteriorSummary(NamedTuple):
    """One row per window, in the units of the parameter's range."""

    means: Float64Array
    sigmas: Float64Array
    modes: Float64Array
    intervals: Float64Array
    """Windows x `INTERVAL_LEVELS` x (low, high). Each leaves equal probabilities below and above it."""
    bound_depths: Float64Array
    """Windows x (low, high): the nats by which the density at each end of the range is below its maximum."""
    is_ambiguous: NDArray[np.bool_]
    """The density at the mean is more than `AMBIGUITY_NATS` below the mode's, or the 95% interval contains a
    local minimum that far below the maxima on both sides of it."""


def count_grid_points(knot_count: int) -> int:
    return (knot_count - 1) * SUBDIVISIONS + 1


def get_cubic_weights() -> Float64Array:
    """Return 4 x `SUBDIVISIONS`: Catmull-Rom weights of four consecutive knots, from the second knot on."""
    basis = np.array([[0, -1, 2, -1], [2, 0, -5, 3], [0, 1, 4, -3], [0, 0, -1, 1]]) / 2
    return basis @ (np.arange(SUBDIVISIONS) / SUBDIVISIONS) ** np.arange(4)[:, None]


@cache
def get_interpolation_matrix(knot_count: int) -> Float64Array:
    """Return knots x grid points: `knots @ matrix` is the log density at evenly spaced points.

    The first and last points are the range's ends. A quadratic, and so a Gaussian, is reproduced exactly.
    """
    matrix = np.zeros((knot_count + 2, count_grid_points(knot_count)))
    for index in range(knot_count - 1):
        matrix[index : index + 4, index * SUBDIVISIONS : (index + 1) * SUBDIVISIONS] = get_cubic_weights()
    matrix[-2, -1] = 1
    # The knot beyond each end lies on the parabola through the three nearest.
    matrix[1:4] += np.outer([3, -3, 1], matrix[0])
    matrix[-4:-1] += np.outer([1, -3, 3], matrix[-1])
    return matrix[1:-1]


@cache
def get_mass_table() -> NDArray[np.int32]:
    """Return `2**29 * exp(-depth)` at the tabulated depths below the maximum. The last entry is 0."""
    depths = np.arange(0, 21 * UNITS_PER_NAT, 2**MASS_TABLE_SHIFT) / UNITS_PER_NAT
    return np.rint(2**29 * np.exp(-depths)).astype(np.int32)


def interpolate_knots(knots: Knots) -> LogDensities:
    # float64 holds these sums exactly, and has a fast matrix product.
    values = (knots @ get_interpolation_matrix(knots.shape[1]) * WEIGHT_ONE).astype(np.int32)
    return values - values.max(axis=1, keepdims=True)


def integrate_knots(knots: Knots) -> tuple[LogDensities, Int64Array, Int64Array]:
    """Apply the trapezoidal rule to each row's density. With Numba, `_integrate_rows` replaces this.

    Returns:
        The log densities, the cumulative masses of the grid points, and windows x 2 sums of the mass times
        the point's index and times its square.
    """
    log_densities = interpolate_knots(knots)
    depths = (2 ** (MASS_TABLE_SHIFT - 1) - log_densities) >> MASS_TABLE_SHIFT
    masses = get_mass_table().take(depths, mode="clip").astype(np.int64)
    masses[:, 1:-1] *= 2
    indices = np.arange(masses.shape[1], dtype=np.int64)
    return log_densities, masses.cumsum(axis=1), masses @ np.column_stack([indices, indices**2])


def _integrate_rows(
    knots: Knots, weights: NDArray[np.int32], mass_table: NDArray[np.int32]
) -> tuple[LogDensities, Int64Array, Int64Array]:
    """`integrate_knots` as scalar loops, with the same integers. `weights` are scaled by `WEIGHT_ONE`."""
    row_count, knot_count = knots.shape
    last = (knot_count - 1) * SUBDIVISIONS
    log_densities = np.empty((row_count, last + 1), np.int32)
    cumulative, moments = np.empty((row_count, last + 1), np.int64), np.empty((row_count, 2), np.int64)
    padded = np.empty(knot_count + 2, np.int32)
    for row in range(row_count):
        logs, masses = log_densities[row], cumulative[row]
        for index in range(knot_count):
            padded[index + 1] = knots[row, index]
        padded[0] = 3 * (padded[1] - padded[2]) + padded[3]
        padded[-1] = 3 * (padded[-2] - padded[-3]) + padded[-4]
        for index in range(knot_count - 1):
            a, b, c, d = padded[index], padded[index + 1], padded[index + 2], padded[index + 3]
            for step in range(SUBDIVISIONS):
                value = (
                    a * weights[0, step] + b * weights[1, step] + c * weights[2, step] + d * weights[3, step]
                )
                logs[index * SUBDIVISIONS + step] = value
        maximum = logs[last] = np.int32(padded[-2] * WEIGHT_ONE)
        for index in range(last):
            maximum = max(maximum, logs[index])
        total = first_moment = second_moment = 0
        for index in range(last + 1):
            logs[index] -= maximum
            depth = min((2 ** (MASS_TABLE_SHIFT - 1) - logs[index]) >> MASS_TABLE_SHIFT, len(mass_table) - 1)
            mass = mass_table[np.uint64(depth)] * (2 if 0 < index < last else 1)
            masses[index] = total = total + mass
            first_moment += mass * index
            second_moment += mass * index * index
        moments[row, 0], moments[row, 1] = first_moment, second_moment
    return log_densities, cumulative, moments


def _summarize_rows(
    log_densities: LogDensities, cumulative: Int64Array, moments: Int64Array, summary: Float64Array
) -> None:
    """Fill `summary` with the mean, sigma, mode and `_QUANTILES` in grid steps, 1 if ambiguous, and the
    depths at both ends in nats."""
    last = log_densities.shape[1] - 1
    for row in range(len(summary)):
        logs, masses, total = log_densities[row], cumulative[row], cumulative[row, last]
        mean = summary[row, 0] = moments[row, 0] / total
        # No peak is narrower than one grid step.
        summary[row, 1] = np.sqrt(max(moments[row, 1] / total - mean * mean, 1 / 12))
        peak = logs.argmax()
        summary[row, 2] = peak
        if 0 < peak < last:  # The vertex of a parabola. `peak` is the first maximum, so `before` is negative.
            before, after = float(logs[peak - 1]), float(logs[peak + 1])
            summary[row, 2] += (before - after) / (2 * (before + after))
        for column, probability in enumerate(_QUANTILES):
            index = np.searchsorted(masses, probability * total)
            below = masses[index - 1] if index else 0
            start, stop = max(index - 0.5, 0.0), min(index + 0.5, last)
            fraction = (probability * total - below) / (masses[index] - below)
            summary[row, 3 + column] = start + (stop - start) * fraction

        index = min(int(mean), last - 1)
        is_ambiguous = logs[index] + (mean - index) * (logs[index + 1] - logs[index]) < -_AMBIGUITY_UNITS
        low, high = int(summary[row, 5] + 0.5), int(summary[row, 6] + 0.5)
        for step, end in ((-1, low), (1, high)):
            # From each end of the interval towards the peak, with the maximum of everything further out.
            highest = logs[end:].max() if step > 0 else logs[: end + 1].max()
            for index in range(end, peak, -step):
                highest = max(highest, logs[index])
                is_ambiguous |= low <= index <= high and logs[index] < highest - _AMBIGUITY_UNITS
        summary[row, 7] = is_ambiguous
        summary[row, 8], summary[row, 9] = -logs[0] / UNITS_PER_NAT, -logs[last] / UNITS_PER_NAT


@cache
def _get_kernels() -> tuple[Callable[..., tuple[LogDensities, Int64Array, Int64Array]], Callable[..., None]]:
    """Deferred, so that only a model with the head imports Numba for this."""
    if not HAS_NUMBA:
        return integrate_knots, _summarize_rows
    integrate_rows, table = compile_if_available(_integrate_rows), get_mass_table()
    weights = (get_cubic_weights() * WEIGHT_ONE).astype(np.int32)
    return lambda knots: integrate_rows(knots, weights, table), compile_if_available(_summarize_rows)


def summarize_knots(knots: Knots, low: float, high: float) -> PosteriorSummary:
    """Summarize the posterior of each row of `knots`, which span the range from `low` to `high`."""
    integrate, summarize = _get_kernels()
    knots = np.ascontiguousarray(knots, np.int16)
    values = np.empty((len(knots), 10))
    for start in range(0, len(knots), _ROWS_PER_PASS):
        rows = slice(start, start + _ROWS_PER_PASS)
        summarize(*integrate(knots[rows]), values[rows])
    step = (high - low) / (count_grid_points(knots.shape[1]) - 1)
    intervals = low + step * values[:, 3:7].reshape(-1, len(INTERVAL_LEVELS), 2)
    means, sigmas, modes = low + step * values[:, 0], step * values[:, 1], low + step * values[:, 2]
    return PosteriorSummary(means, sigmas, modes, intervals, values[:, 8:], values[:, 7] > 0)


def compute_densities(knots: Knots, low: float, high: float) -> Posterior:
    """Return the posterior of each row of `knots`, which span the range from `low` to `high`."""
    grid = np.linspace(low, high, count_grid_points(knots.shape[1]))
    return _normalize_densities(grid, interpolate_knots(knots) / UNITS_PER_NAT)


def compute_gaussian_densities(
    means: Float64Array, sigmas: Float64Array, low: float, high: float
) -> Posterior:
    """Return a Gaussian for each of `means` and `sigmas`, truncated to the range from `low` to `high`."""
    grid = np.linspace(low, high, _GAUSSIAN_POINT_COUNT)
    return _normalize_densities(grid, -0.5 * ((grid - means[:, None]) / sigmas[:, None]) ** 2)


def _normalize_densities(grid: Float64Array, log_densities: Float64Array) -> Posterior:
    densities: Float64Array = np.exp(log_densities - log_densities.max(axis=1, keepdims=True))
    totals = densities.sum(axis=1) - (densities[:, 0] + densities[:, -1]) / 2
    densities /= totals[:, None] * (grid[1] - grid[0])
    return Posterior(grid, densities)
