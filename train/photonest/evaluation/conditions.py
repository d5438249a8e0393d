"""The two conditions under which a model with a tracked quantity is evaluated.

Known: the input fields hold a noisy measurement at the smallest std field, as in a long stream. Unknown: they
hold the prior, as at the start of a stream. Both use the same photons.
"""

import math

import numpy as np

from photonest.baselines.quadrature import TrackedMeasurement
from photonest.model.delay_code import DelayCode, Ticks
from photonest.model.tracked_input import POSITIONS, PRIOR_STD, STDS, encode_tracked_fields
from photonest.support.arrays import Int64Array

KNOWN_STD = float(STDS[-1])
"""In widths of the range."""
UNKNOWN_PREFIX = "unknown_"
"""Of the names of estimators and metrics in the unknown condition."""


def create_measurement(value_fields: Int64Array, std: float) -> TrackedMeasurement:
    """Return the likelihood that value fields give, with their rounding and without the filter's prior.

    Args:
        value_fields: one for each record.
        std: the filter's standard deviation in widths of the range, below `PRIOR_STD`.
    """
    gain = 1 - (std / PRIOR_STD) ** 2
    field_std = math.sqrt(std**2 * gain + (POSITIONS[1] - POSITIONS[0]) ** 2 / 12)
    return TrackedMeasurement(POSITIONS[value_fields] / gain + 0.5, field_std / gain)


MEASUREMENT_STD = create_measurement(np.zeros(0, np.int64), KNOWN_STD).std
"""Of the likelihood that a known value field gives."""


def read_measurement(code: DelayCode, records: Ticks) -> TrackedMeasurement | None:
    """Return what the input fields of known `records` state, or None if `code` tracks nothing."""
    if not code.tracked_count:
        return None
    _, _, (value_fields, _) = code.unpack(records[:, -1])
    return create_measurement(value_fields, KNOWN_STD)


def reset_tracked_fields(code: DelayCode, records: Ticks) -> Ticks:
    """Return a copy of `records` in the unknown condition."""
    photon_mask = np.uint32(2 ** (code.tick_bits + code.mark_bits) - 1)
    return (records & photon_mask) | code.pack([0], 0, encode_tracked_fields(0.0, PRIOR_STD))
