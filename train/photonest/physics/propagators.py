"""Matrix exponentials over 1, 2, 4, ... time steps, for the samplers and the likelihood tables."""

import numpy as np
from numba import njit

from photonest.support.arrays import Float64Array

MAX_DOUBLINGS = 60
_SERIES_ORDER = 9


@njit(cache=True, nogil=True)
def compute_increments(generator: Float64Array, trace: Float64Array, min_survival: float) -> Float64Array:
    """Return exp(generator * 2**k) - 1 for k = 0, 1, ... Squaring this form preserves the slowest rates.

    It has scalar loops and `np.dot` only, because array expressions compile slowly.

    Args:
        generator: a no-click generator times one step, with a norm of at most 1/16.
        trace: the row that gives a state's survival probability.
        min_survival: the last matrix is the first that leaves less than this of every basis state.

    Returns:
        At most `MAX_DOUBLINGS` matrices.
    """
    size = len(generator)
    increments, product = np.empty((MAX_DOUBLINGS, size, size)), np.zeros((size, size))
    for order in range(_SERIES_ORDER, 0, -1):
        for row in range(size):
            for column in range(size):
                increments[0, row, column] = (generator[row, column] + product[row, column]) / order
        np.dot(generator, increments[0], product)
    for level in range(1, MAX_DOUBLINGS):
        previous, max_survival = increments[level - 1], 0.0
        for column in range(size):
            survival = trace[column]
            for row in range(size):
                survival += trace[row] * previous[row, column]
            max_survival = max(max_survival, abs(survival))
        if max_survival < min_survival:
            return increments[:level]
        np.dot(previous, previous, product)
        for row in range(size):
            for column in range(size):
                increments[level, row, column] = 2 * previous[row, column] + product[row, column]
    return increments
