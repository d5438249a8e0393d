"""Bounds the evidence of a table over both phases of a modulation, which have equal exposure times.

The photon counts of the phases are not random marks: they follow from the delays. If phase m has
E[exp(table - growth_m * delay)] <= 1, then exp(sum of table - sum of growth_m * exposure_m) is a
supermartingale. With growth_0 = -growth_1 the exposures cancel over each period, and within one they differ
by at most half a period. A growth of 0 bounds each phase by itself, which is the limit of a long period.
"""

import math

import numpy as np

from photonest.drift.bin_distributions import Binning
from photonest.model.monitor_model import PHASE_SWING_NATS
from photonest.support.arrays import Float64Array

_SERIES_ORDER, _NEWTON_STEPS = 5, 3
_VARIANCE_MARGIN = 0.02
"""It covers the variance of the delays within a bin, and the error of the centroids."""
_MAX_GROWTH_PER_DELAY = 0.2
"""In nats. It keeps the series in the growth accurate, and the term of an unfinished delay small."""


class ExposureBound:
    """Computes the offsets that make tables supermartingales.

    Args:
        rows: settings x bins of nominal probabilities.
        relative_error: the standard error of a mean under a row, over the std of its terms.
    """

    def __init__(self, binning: Binning, rows: Float64Array, relative_error: float) -> None:
        modulation = binning.marking.modulation
        assert modulation
        self._max_growth, self._relative_error = 2 * PHASE_SWING_NATS / modulation.period, relative_error
        self._probabilities = binning.split_phases(rows).swapaxes(0, 1).copy()
        centroids = binning.compute_centroids(rows).swapaxes(0, 1)
        self._first_moments = self._probabilities * centroids
        orders = np.arange(_SERIES_ORDER + 1)
        self._terms = centroids.mean(axis=(0, 1))[:, None] ** orders / list(map(math.factorial, orders))
        self._terms[:, 2] *= 1 + _VARIANCE_MARGIN

    def compute_offset(self, table: Float64Array) -> float:
        """Return the minimum offset per photon, in nats, for which `table` gains nothing under any row."""
        first, second = map(self._expand, (0, 1), np.exp(table).reshape(2, -1))
        first[1::2] *= -1
        delays = np.sqrt(np.maximum(first[2] / first[0], second[2] / second[0]))
        limits = np.minimum(_MAX_GROWTH_PER_DELAY / delays, self._max_growth)
        difference, growths = first - second, np.zeros(len(limits))
        derivative = difference[1:] * np.arange(1, len(difference))[:, None]
        for _ in range(_NEWTON_STEPS):
            step = _evaluate(difference, growths) / _evaluate(derivative, growths)
            growths = np.clip(growths - step, -limits, limits)
        return math.log(max(_evaluate(series, growths).max() for series in (first, second)))

    def _expand(self, phase: int, ratios: Float64Array) -> Float64Array:
        """Return orders x rows: the power series of E[ratio * exp(growth * delay)] in the growth."""
        columns = np.vstack([self._terms.T * ratios, ratios**2])
        *series, squares = columns @ self._probabilities[phase].T
        series[0] += self._relative_error * np.sqrt(np.maximum(squares - series[0] ** 2, 0))
        series[1] = self._first_moments[phase] @ ratios
        return np.array(series)


def _evaluate(series: Float64Array, points: Float64Array) -> Float64Array:
    values = series[-1]
    for coefficients in series[-2::-1]:
        values = values * points + coefficients
    return values
