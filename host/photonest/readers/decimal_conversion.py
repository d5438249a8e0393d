"""Compiled conversions of the decimal number (mantissa + excess) * 10**exponent.

The mantissa is a non-negative int64. The excess, in [0, 1], is the value of the digits that do not fit.
"""

import numpy as np

from photonest.support.simd import compile_kernel, fuse_multiply_add

MAX_DIGITS = 18
POWERS_OF_TEN = 10 ** np.arange(MAX_DIGITS + 1, dtype=np.int64)
_LIMITS = (2**61 - 1) // POWERS_OF_TEN
_MAX_EXACT_EXPONENT, _MAX_EXPONENT = 22, 64
_PRODUCT_TOLERANCE = 2.0**-90
"""Far above the relative error of a product of two pairs of floats, which is about 2**-103."""


def _split_power_of_ten(exponent: int) -> tuple[float, float]:
    """Return the float nearest to 10**exponent, and the float nearest to the remainder."""
    numerator, denominator = 10 ** max(exponent, 0), 10 ** max(-exponent, 0)
    high = numerator / denominator
    high_numerator, high_denominator = high.as_integer_ratio()
    remainder = numerator * high_denominator - high_numerator * denominator
    return high, remainder / (denominator * high_denominator)


_FLOAT_POWERS = np.array([_split_power_of_ten(n) for n in range(-_MAX_EXPONENT, _MAX_EXPONENT + 1)])


@compile_kernel
def convert_to_integer(mantissa: int, excess: float, exponent: int, may_round: bool) -> int:
    """Return the number, rounded half to even, or -1 from 2**61 on and for a fraction unless `may_round`."""
    if abs(exponent) > MAX_DIGITS:
        return -1
    if exponent >= 0:
        return -1 if excess or mantissa > _LIMITS[exponent] else mantissa * POWERS_OF_TEN[exponent]
    divisor = POWERS_OF_TEN[-exponent]
    quotient, remainder = divmod(mantissa, divisor)
    if (remainder or excess) and not may_round:
        return -1
    return int(quotient + (2 * remainder + (quotient & 1 or excess > 0) > divisor))


@compile_kernel
def convert_to_float(mantissa: int, excess: float, exponent: int) -> float:
    """Return the nearest float, or -1 for a tie between two floats or an `exponent` beyond 64."""
    if abs(exponent) > _MAX_EXPONENT:
        return -1.0
    high = float(mantissa)
    if mantissa < 2**53 and -_MAX_EXACT_EXPONENT <= exponent <= 0:
        return float(high / _FLOAT_POWERS[_MAX_EXPONENT - exponent, 0])  # Both operands are exact.
    low = float(mantissa - int(high)) + excess
    power_high, power_low = _FLOAT_POWERS[_MAX_EXPONENT + exponent]
    product = high * power_high
    correction = fuse_multiply_add(high, power_high, -product) + (high * power_low + low * power_high)
    margin = _PRODUCT_TOLERANCE * product
    nearest = product + (correction - margin)
    return float(nearest) if nearest == product + (correction + margin) else -1.0
