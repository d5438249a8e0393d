"""Reduces the tracker's posterior to what one decision needs, in one compiled call."""

from typing import Any

from numba import njit


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def summarize_posterior(
    weights: Any, first_value: float, cell_width: float, rates: Any, target: float, constants: Any
) -> tuple[float, float, float, float]:
    """Summarize a distribution on a uniform grid. Values are in the model's units.

    Args:
        weights: The unnormalized probability of each cell.
        first_value: The center of the first cell.
        rates: A count rate for each cell.
        target: The value from which errors are measured.
        constants: The two ends of the trained range, and the smallest error that counts as large.

    Returns:
        The median without the large errors of the less probable sign, the probability of those errors, the
        probability of the trained range, and the mean of `rates`.
    """
    low, high, margin = constants[0], constants[1], constants[2]
    total = rate = below = above = inside = 0.0
    for index in range(len(weights)):
        weight, value = weights[index], first_value + index * cell_width
        total += weight
        rate += weight * rates[index]
        below += weight * (value < target - margin)
        above += weight * (value > target + margin)
        inside += weight * ((low <= value) & (value <= high))
    opposite = min(below, above)
    index, remainder = 0, (total + (opposite if below < above else -opposite)) / 2
    while index < len(weights) - 1 and remainder > weights[index]:
        remainder -= weights[index]
        index += 1
    median = first_value + (index - 0.5 + remainder / weights[index]) * cell_width
    return median, opposite / total, inside / total, rate / total
