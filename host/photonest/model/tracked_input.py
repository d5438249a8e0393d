"""The two input fields that give the network a tracked quantity's estimate and its uncertainty.

A position is a value's offset from the center of its range, in widths of the range.
"""

import numpy as np
from numpy.typing import ArrayLike

from photonest.support.arrays import Float64Array, Int64Array

FIELD_BITS = VALUE_BITS, STD_BITS = 7, 3
PRIOR_STD = 0.35
"""The standard deviation of the position before the first photon. Its mean is 0."""
POSITIONS: Float64Array = (np.arange(2**VALUE_BITS) - 2 ** (VALUE_BITS - 1)) * (1.5 / 2**VALUE_BITS)
"""The position that each value field represents."""
_OCTAVES_PER_LEVEL = 0.75
STDS: Float64Array = PRIOR_STD * 2.0 ** (-_OCTAVES_PER_LEVEL * np.arange(2**STD_BITS))
"""The standard deviation that each std field represents."""


def encode_tracked_fields(positions: ArrayLike, stds: ArrayLike) -> tuple[Int64Array, Int64Array]:
    """Return the nearest value fields and std fields for Gaussian posteriors of the position."""
    values = np.rint((np.asarray(positions) - POSITIONS[0]) / (POSITIONS[1] - POSITIONS[0]))
    levels = np.rint(np.log2(PRIOR_STD / np.asarray(stds)) / _OCTAVES_PER_LEVEL)
    return values.clip(0, len(POSITIONS) - 1).astype(np.int64), levels.clip(0, len(STDS) - 1).astype(np.int64)
