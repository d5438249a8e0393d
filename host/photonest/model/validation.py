"""Field checks whose errors name the field, the rule and the offending value."""

import numpy as np
from numpy.typing import ArrayLike

from photonest.model.word_format import get_signed_range
from photonest.support.errors import PhotonestError


def check_field(field: str, is_valid: bool, rule: str, value: object) -> None:
    """Raise `PhotonestError` unless `is_valid`. `rule` completes the phrase "`field` must"."""
    if not is_valid:
        raise PhotonestError(f"invalid bundle: {field} must {rule}, got {value}")


def check_range(field: str, values: ArrayLike, low: int, high: int, hint: str = "") -> None:
    """Require a scalar or non-empty array in `low`..`high`. `hint` follows the range in the message."""
    array = np.asarray(values)
    check_field(field, array.size > 0, "not be empty", f"shape {array.shape}")
    actual = f"{array.min()}..{array.max()}" if array.ndim else array
    check_field(field, low <= array.min() and array.max() <= high, f"be in {low}..{high}{hint}", actual)


def check_signed_bits(field: str, values: ArrayLike, bits: int) -> None:
    """Require values that fit a signed integer of `bits` bits."""
    check_range(field, values, *get_signed_range(bits), f" ({bits} signed bits)")


def check_shape(field: str, values: ArrayLike, *shape: int) -> None:
    check_field(field, np.shape(values) == shape, f"have shape {shape}", np.shape(values))
