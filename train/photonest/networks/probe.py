"""The gradient of a loss with respect to the delays, which a table lookup hides from autograd."""

from dataclasses import dataclass, field

import numpy as np
from numba import njit

from photonest.datasets.windows import Segments, Windows
from photonest.support.arrays import Float32Array


@dataclass(frozen=True, eq=False)
class Probe(Windows):
    """Packed windows that accumulate the loss gradient for each delay during a backward pass."""

    slopes: Float32Array = field(kw_only=True)
    """For each delay, loss(code + 1) - loss(code - 1), to first order."""

    @classmethod
    def from_windows(cls, windows: Windows) -> "Probe":
        packed = windows.pack_codes()
        return cls(**vars(packed), slopes=np.zeros(len(packed.codes), dtype=np.float32))

    def record_gradient(self, table: Float32Array, gradient: Float32Array) -> None:
        """`gradient` is that of the loss with respect to `self.sum_rows(table)`."""
        _add_slopes(self.segments, table, gradient, self.slopes)


@njit(cache=True, nogil=True, fastmath=True)
def _add_slopes(
    segments: Segments, table: Float32Array, gradient: Float32Array, slopes: Float32Array
) -> None:
    codes, starts, lengths = segments
    for window, start in enumerate(starts):
        for index in range(start, start + lengths[window]):
            lower, upper = max(int(codes[index]) - 1, 0), min(int(codes[index]) + 1, len(table) - 1)
            slope = np.float32(0)
            for column in range(table.shape[1]):
                slope += (table[upper, column] - table[lower, column]) * gradient[window, column]
            slopes[index] += slope
