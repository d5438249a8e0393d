"""Points and weights that integrate a posterior over the uniform prior."""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.special import logsumexp, roots_legendre
from scipy.stats import qmc

from photonest.physics.apparatus import Apparatus, ParameterValues
from photonest.support.arrays import Float64Array, Int64Array

_POINTS_PER_SIGMA = 1.5
_MIN_AXIS_POINTS = 2
_MAX_GRID_DIMENSIONS = 3
MIN_TRACKED_POINTS = 6
"""The log likelihood is interpolated along the tracked axis, which needs more points than integration."""
_MEASUREMENT_SIGMAS, _MEASUREMENT_POINTS = 4.0, 10


class TrackedMeasurement(NamedTuple):
    """A Gaussian likelihood of the tracked quantity for each record, in fractions of its range."""

    means: Float64Array
    std: float

    def select(self, rows: slice | Int64Array) -> "TrackedMeasurement":
        return TrackedMeasurement(self.means[rows], self.std)


@dataclass(frozen=True, eq=False)
class Quadrature:
    settings: list[ParameterValues]
    values: Float64Array
    """Points x estimated parameters."""
    log_weights: Float64Array
    is_resolved: bool
    """False if the limit on the point count leaves less than one point per posterior standard deviation."""
    tracked_point_count: int = 1
    """Each run of this many points differs only in the tracked quantity, at its Gauss-Legendre nodes."""

    def compute_moments(
        self, log_likelihoods: Float64Array, measurement: TrackedMeasurement | None = None
    ) -> Float64Array:
        """From records x points to posterior means and standard deviations (2 x records x parameters).

        Without `measurement`, a tracked quantity is uniform on its range, like any nuisance.
        """
        if measurement is None:
            values, weights = self.values, self.compute_posterior(log_likelihoods)
        else:
            values = self.values[:: self.tracked_point_count]
            weights = self._compute_measured_posterior(log_likelihoods, measurement)
        # Uncentered squares would cancel on a range that is narrow against its distance from 0.
        center = values.mean(axis=0)
        offsets = weights @ (values - center)
        variances = weights @ (values - center) ** 2 - offsets**2
        return np.array([center + offsets, np.sqrt(np.maximum(variances, 0))])

    def compute_posterior(self, log_likelihoods: Float64Array) -> Float64Array:
        """The posterior probability of each point (records x points)."""
        log_posterior = log_likelihoods + self.log_weights
        weights = np.exp(log_posterior - log_posterior.max(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True)

    def _compute_measured_posterior(
        self, log_likelihoods: Float64Array, measurement: TrackedMeasurement
    ) -> Float64Array:
        """The posterior probability of each run of points (records x runs).

        A measurement is usually narrower than the spacing of the tracked axis. So the log likelihood, which
        is smooth, is interpolated to nodes around each record's measurement.
        """
        count, half_width = self.tracked_point_count, _MEASUREMENT_SIGMAS * measurement.std
        nodes, node_weights = roots_legendre(_MEASUREMENT_POINTS + int(min(2 * half_width, 1) * count))
        centers = measurement.means.clip(0, 1)[:, None]
        low, high = np.maximum(centers - half_width, 0), np.minimum(centers + half_width, 1)
        fractions = low + (high - low) * (nodes + 1) / 2
        deviations = (fractions - measurement.means[:, None]) / measurement.std
        runs = log_likelihoods.reshape(len(log_likelihoods), -1, count)
        log_posterior = compute_interpolation(count, fractions) @ runs.transpose(0, 2, 1)
        log_posterior += (np.log(node_weights) - deviations**2 / 2)[:, :, None]
        log_posterior += logsumexp(self.log_weights.reshape(-1, count), axis=1)
        weights = np.exp(log_posterior - log_posterior.max(axis=(1, 2), keepdims=True)).sum(axis=1)
        return weights / weights.sum(axis=1, keepdims=True)


def make_quadrature(
    apparatus: Apparatus, information: Float64Array, min_count: int, max_count: int
) -> Quadrature:
    """A Gauss-Legendre grid, or Sobol points if a grid in more than three dimensions is too large.

    Args:
        apparatus: its varied quantities are the axes.
        information: for each axis, the largest Fisher information of a record on the fraction of its range.
        min_count: the grid is refined to about this many points.
        max_count: the limit on the number of points.
    """
    sigma_counts = np.sqrt(np.maximum(information, 1e-6))
    is_tracked = np.array([parameter in apparatus.tracked for parameter in apparatus.varied])

    def count_points(density: float) -> Float64Array:
        counts = np.ceil(density * sigma_counts) + _MIN_AXIS_POINTS - 1
        return np.maximum(counts, MIN_TRACKED_POINTS * is_tracked)

    density = _POINTS_PER_SIGMA
    if len(information) > _MAX_GRID_DIMENSIONS and count_points(density).prod() > max_count:
        tracked_counts = np.full(apparatus.tracked_count, MIN_TRACKED_POINTS)
        exponent = int(np.log2(max_count / tracked_counts.prod()))
        fractions = qmc.Sobol(np.count_nonzero(~is_tracked), rng=0).random_base2(exponent)
        log_weights = np.zeros(len(fractions))
    else:
        while count_points(density).prod() < min_count:
            density *= 1.05
        while count_points(density).prod() > max_count:
            density /= 1.05
        tracked_counts = count_points(density)[is_tracked]
        fractions, log_weights = _make_grid(count_points(density)[~is_tracked])
    tracked_fractions, tracked_log_weights = _make_grid(tracked_counts)
    points = np.empty((len(fractions), len(tracked_fractions), len(information)))
    points[:, :, ~is_tracked], points[:, :, is_tracked] = fractions[:, None], tracked_fractions
    log_weights = np.add.outer(log_weights, tracked_log_weights).ravel()
    settings = [apparatus.get_values_at(row) for row in points.reshape(-1, len(information))]
    is_resolved = bool(np.maximum(sigma_counts, 1).prod() <= len(settings))
    return Quadrature(
        settings, apparatus.get_labels(settings), log_weights, is_resolved, len(tracked_fractions)
    )


def get_nodes(count: int) -> Float64Array:
    """Return the `count` Gauss-Legendre nodes of an axis, as fractions of its range."""
    return (roots_legendre(count)[0] + 1) / 2


def compute_interpolation(count: int, fractions: Float64Array) -> Float64Array:
    """Return the weights (`fractions.shape` x `count`) of polynomial interpolation from `get_nodes`."""
    to_coefficients = np.linalg.inv(legvander(roots_legendre(count)[0], count - 1))
    return legvander(2 * fractions - 1, count - 1) @ to_coefficients


def _make_grid(counts: Float64Array | Int64Array) -> tuple[Float64Array, Float64Array]:
    """Gauss-Legendre points (points x axes, as fractions) and their log weights. No axis gives one point."""
    rules = [roots_legendre(int(count)) for count in counts]
    nodes, weights = (np.array(list(product(*(rule[part] for rule in rules)))) for part in (0, 1))
    return (nodes + 1) / 2, np.log(weights).sum(axis=1)
