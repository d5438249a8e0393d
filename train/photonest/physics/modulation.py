"""Merges the streams of a square modulation's two phases into the order in which their photons arrive."""

import math
from collections.abc import Sequence

import numpy as np
from numba import njit
from numpy.typing import NDArray

from photonest.support.arrays import Float64Array

_MARGIN_SIGMAS = 5.0


def count_phase_photons(rates: Sequence[float], period: float, length: int) -> list[int]:
    """Return for each phase a photon count that `length` consecutive photons rarely exceed.

    Args:
        rates: of each phase, per lifetime.
        period: in lifetimes.
        length: the photons of both phases.
    """
    counts = []
    for rate in rates:
        fraction = rate / sum(rates)
        # The streams can start and end with a half period of the same phase.
        mean = fraction * length + (1 - fraction) * rate * period / 2
        counts.append(min(math.ceil(mean + _MARGIN_SIGMAS * (math.sqrt(mean * (1 - fraction)) + 1)), length))
    return counts


@njit(cache=True, nogil=True)
def interleave_phases(
    delays: Float64Array, period: float, start_times: Float64Array
) -> tuple[NDArray[np.uint8], NDArray[np.int64], Float64Array]:
    """Order the first photons of two streams, each of which runs for half of every period.

    Args:
        delays: phases x streams x length, each on its phase's clock, in lifetimes.
        period: in lifetimes.
        start_times: for each stream, a time within the first period.

    Returns:
        Streams x length of each photon's phase, its index among the delays of that phase, and its time.
    """
    half_period, shape = period / 2, delays.shape[1:]
    phases, indices, times = np.empty(shape, np.uint8), np.empty(shape, np.int64), np.empty(shape)
    clocks, next_times, counts = np.empty(2), np.empty(2), np.zeros(2, np.int64)
    for stream, start_time in enumerate(start_times):
        clocks[0], clocks[1] = min(start_time, half_period), max(start_time - half_period, 0.0)
        for phase in range(2):
            clocks[phase] += delays[phase, stream, 0]
            next_times[phase] = clocks[phase] + (clocks[phase] // half_period + phase) * half_period
            counts[phase] = 0
        for index in range(shape[1]):
            phase = int(next_times[1] < next_times[0])
            phases[stream, index], indices[stream, index] = phase, counts[phase]
            times[stream, index] = next_times[phase]
            counts[phase] += 1
            clocks[phase] += delays[phase, stream, min(counts[phase], shape[1] - 1)]
            next_times[phase] = clocks[phase] + (np.floor(clocks[phase] / half_period) + phase) * half_period
    return phases, indices, times
