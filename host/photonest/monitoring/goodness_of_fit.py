"""Compares a histogram with its expected counts."""

import math
from typing import NamedTuple

import numpy as np

from photonest.support.arrays import Float64Array, Int64Array

_MIN_EXPECTED_COUNT = 5.0


class Deviance(NamedTuple):
    """Twice the log-likelihood ratio of the saturated model, which is chi-squared if the model is right."""

    value: float
    degrees_of_freedom: int

    @property
    def z_score(self) -> float:
        """The equivalent standard normal deviate, by Wilson and Hilferty."""
        variance = 2 / (9 * max(self.degrees_of_freedom, 1))
        ratio = max(self.value, 0) / max(self.degrees_of_freedom, 1)
        return (ratio ** (1 / 3) - 1 + variance) / math.sqrt(variance)

    @property
    def p_value(self) -> float:
        return math.erfc(self.z_score / math.sqrt(2)) / 2


def compute_deviance(
    counts: Int64Array, expected: Float64Array, scale: float = 1.0, fitted_count: int = 0
) -> Deviance:
    """Adjacent bins are merged until each expects a few counts.

    Args:
        scale: multiplies the log-likelihood, to allow for correlations and for errors of the model.
        fitted_count: the number of fitted parameters.
    """
    starts, pending = [0], 0.0
    for index, value in enumerate(expected.tolist()):
        pending += value
        if pending >= _MIN_EXPECTED_COUNT:
            starts.append(index + 1)
            pending = 0.0
    starts = starts[:-1] or [0]
    observed, means = np.add.reduceat(counts, starts), np.add.reduceat(expected, starts)
    terms = observed * np.log(np.maximum(observed, 1) / np.maximum(means, 1e-300)) - observed + means
    return Deviance(2 * scale * float(terms.sum()), len(starts) - 1 - fitted_count)
