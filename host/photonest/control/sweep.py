"""The outputs that a search for the line visits."""

from collections.abc import Iterator
from itertools import count


def iterate_sweep(center: float, step: float, low: float, high: float) -> Iterator[float]:
    """Yield outputs on alternate sides of `center`, outward in multiples of `step`, up to both limits."""
    for index in count():
        if center + index * step >= high and center - index * step <= low:
            return
        if center + index * step < high:
            yield min(center + (index + 1) * step, high)
        if center - index * step > low:
            yield max(center - (index + 1) * step, low)
