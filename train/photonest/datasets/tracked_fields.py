"""Draws the input fields of a tracked quantity as the host's Kalman filter would deliver them."""

import numpy as np

from photonest.model.tracked_input import PRIOR_STD, STDS, encode_tracked_fields
from photonest.support.arrays import Float64Array, Int64Array

_LEVEL_PROBABILITIES = (0.2, 0.06, 0.07, 0.09, 0.11, 0.13, 0.14, 0.2)
"""For each of `STDS`. A stream starts at the first, and spends most of its time at the last few."""


def draw_tracked_fields(
    positions: Float64Array,
    rng: np.random.Generator,
    std: float | None = None,
    lag_stds: float | Float64Array = 0.0,
) -> list[Int64Array]:
    """Draw the posterior that one noisy measurement of each true position gives, and encode it.

    Args:
        positions: windows x tracked quantities, in range widths from the center of the range.
        rng: the random generator. It is not used if nothing is tracked.
        std: the posterior standard deviation, in range widths. 0 gives the true position with the smallest
            std field, and `PRIOR_STD` gives no information. None draws one for each window, as in training.
        lag_stds: a further error of the posterior mean, in posterior standard deviations.

    Returns:
        The values of each of `DelayCode.input_fields`, one per window.
    """
    fields: list[Int64Array] = []
    for true_positions in positions.T:
        count = len(true_positions)
        stds = draw_tracked_stds(count, rng) if std is None else np.full(count, min(std, PRIOR_STD))
        gains = 1 - (stds / PRIOR_STD) ** 2
        errors = stds * np.sqrt(gains) * (rng.standard_normal(count) + lag_stds)
        fields += encode_tracked_fields(gains * true_positions + errors, np.maximum(stds, STDS[-1]))
    return fields


def draw_tracked_stds(count: int, rng: np.random.Generator) -> Float64Array:
    """Log-uniform among the stds that round to each level. Half of the first level is the prior itself."""
    levels = rng.choice(len(STDS), count, p=_LEVEL_PROBABILITIES) + rng.uniform(-0.5, 0.5, count)
    return PRIOR_STD * (STDS[1] / STDS[0]) ** np.maximum(levels, 0)
