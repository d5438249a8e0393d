"""Validation of result rows that passed the transport checks."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from photonest.board.faults import WrongResultError
from photonest.model.delay_code import Ticks
from photonest.model.network import IntegerNetwork
from photonest.model.reference import Reference
from photonest.model.word_format import FLAG_OUT_OF_RANGE, FLAGS_INDEX
from photonest.support.arrays import Int64Array

MIN_WINDOWS = 16
"""The minimum sample per call. It costs about as much as one window, and fully covers a slow stream."""
_DELAYS_PER_PASS = 2**18


def find_first_difference(
    network: IntegerNetwork, actual: Int64Array, expected: Int64Array, indices: Int64Array | None = None
) -> str | None:
    """Describe the first mismatched word, or return None. `indices` maps rows to window indices."""
    if np.array_equal(actual, expected):
        return None
    row, word = np.argwhere(actual != expected)[0]
    names = network.layout.get_word_names(f"parameter {index}" for index in range(network.parameter_count))
    return (
        f"in window {row if indices is None else indices[row]}, the {names[word]} is {actual[row, word]}, "
        f"but should be {expected[row, word]}"
    )


def check_possible(rows: Int64Array, network: IntegerNetwork) -> None:
    """Raise `WrongResultError` for a non-positive variance or an unknown flag, which no input produces."""
    variances = rows[:, network.layout.variances]
    if len(rows) and (variances.min() <= 0 or (rows[:, FLAGS_INDEX] & ~FLAG_OUT_OF_RANGE).any()):
        raise WrongResultError("the core returned a variance of zero or less, or an unknown flag")


class CrossCheck:
    """Recomputes a random sample of each call's windows with the reference."""

    def __init__(self, network: IntegerNetwork) -> None:
        self._reference = Reference(network)
        self._rng = np.random.default_rng(0)
        self.window_count = 0

    def __call__(self, rows: Int64Array, ticks: Ticks, window: int, stride: int, fraction: float) -> None:
        if not fraction:
            return
        count = min(len(rows), max(MIN_WINDOWS, math.ceil(fraction * len(rows))))
        # The last window is always sampled, because an error in a running sum persists.
        sample = np.append(np.sort(self._rng.choice(len(rows) - 1, count - 1, replace=False)), len(rows) - 1)
        windows = sliding_window_view(ticks, window)[::stride]
        for indices in np.array_split(sample, math.ceil(count * window / _DELAYS_PER_PASS)):
            expected = self._reference.run(windows[indices].ravel(), window, window)
            if difference := find_first_difference(self._reference.network, rows[indices], expected, indices):
                raise WrongResultError(f"the core fails the cross-check: {difference}")
        self.window_count += count
