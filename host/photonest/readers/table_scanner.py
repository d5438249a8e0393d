"""A compiled scanner for blocks of bare decimal numbers: exact integers, or correctly rounded floats."""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from photonest.readers.decimal_conversion import (
    MAX_DIGITS,
    POWERS_OF_TEN,
    convert_to_float,
    convert_to_integer,
)
from photonest.support.arrays import Float64Array, Int64Array
from photonest.support.simd import compile_kernel, load_word

_ZERO, _MINUS, _PLUS, _SPACE, _NEWLINE, _LOWERCASE_E = b"0-+ \ne"
_ONE, _WORD_BYTES = np.uint64(1), np.uint64(8)
_EACH_BYTE = np.uint64(0x0101010101010101)


def scan_integers(
    text: str, separator: str, decimal_mark: str, exponents: dict[int, int], width: int, rounded_column: int
) -> Int64Array | None:
    """Parse columns of a block of rows as scaled integers.

    Args:
        text: Complete rows of `width` cells, each ending in a newline.
        separator: The character between cells.
        decimal_mark: "." or ",".
        exponents: For each column index to parse, the power of ten that multiplies its values.
        width: The number of cells in a row.
        rounded_column: The column whose scaled values are rounded half to even, or -1 for none.

    Returns:
        A columns x rows array in the order of `exponents`. None if any cell is not a bare number, or if a
        scaled value is 2^61 or more in magnitude, or has a fraction that may not be rounded.
    """
    rows = _scan_text(text, separator, decimal_mark, exponents, width, rounded_column, is_float=False)
    return None if rows is None else np.ascontiguousarray(rows.T)


def scan_floats(
    text: str, separator: str, decimal_mark: str, columns: Sequence[int], width: int
) -> Float64Array | None:
    """Parse `columns` as `float` does, into a rows x columns array. `scan_integers` has the other arguments.

    Returns None if any cell is not a bare number, or is one that `convert_to_float` refuses.
    """
    rows = _scan_text(text, separator, decimal_mark, dict.fromkeys(columns, 0), width, -1, is_float=True)
    return None if rows is None else rows.view(np.float64)


def _scan_text(
    text: str,
    separator: str,
    decimal_mark: str,
    exponents: dict[int, int],
    width: int,
    rounded_column: int,
    *,
    is_float: bool,
) -> Int64Array | None:
    if not text.endswith("\n") or not text.isascii():
        return None
    data = np.frombuffer(text.encode(), np.uint8)
    output_columns, scales = np.full(width, -1), np.zeros(width, np.int64)
    output_columns[list(exponents)], scales[list(exponents)] = range(len(exponents)), list(exponents.values())
    # Each cell takes at least its separator, and each parsed cell also a digit.
    values = np.empty((len(data) // (width + len(exponents)) + 1, len(exponents)), np.int64)
    layout = ord(separator), ord(decimal_mark), output_columns, scales
    row_count = _scan_rows(data, *layout, rounded_column, is_float, values)
    return None if row_count < 0 else values[:row_count]


@compile_kernel
def _is_digit(data: Any, position: Any) -> bool:
    return bool(np.uint8(data[position] - _ZERO) < 10)


@compile_kernel
def _combine_digits(digits: Any) -> int:
    """Return the number whose eight decimal digits are the bytes of `digits`, the most significant first."""
    pairs = (digits * np.uint64(10 << 8 | 1) >> np.uint64(8)) & np.uint64(0x00FF00FF00FF00FF)
    quadruples = (pairs * np.uint64(100 << 16 | 1) >> np.uint64(16)) & np.uint64(0x0000FFFF0000FFFF)
    return int(np.int64(quadruples * np.uint64(10_000 << 32 | 1) >> np.uint64(32)))


@compile_kernel
def _scan_digits(data: Any, position: Any, mantissa: int) -> tuple[Any, int]:
    """Append the digits at `position` to `mantissa`, which may wrap. Return their end and the mantissa."""
    while position + _WORD_BYTES <= len(data):
        digits = load_word(data, position) ^ _EACH_BYTE * np.uint64(_ZERO)
        non_digits = (digits + _EACH_BYTE * np.uint64(0x80 - 10)) & _EACH_BYTE * np.uint64(0x80)
        if not non_digits:
            mantissa, position = mantissa * 10**8 + _combine_digits(digits), position + _WORD_BYTES
            continue
        count = np.uint64(trailing_zeros(non_digits)) // _WORD_BYTES
        leading_digits = digits << np.uint64(56) - _WORD_BYTES * count << _WORD_BYTES
        return position + count, mantissa * POWERS_OF_TEN[count] + _combine_digits(leading_digits)
    while _is_digit(data, position):
        mantissa, position = mantissa * 10 + (int(np.int64(data[position])) - _ZERO), position + _ONE
    return position, mantissa


@compile_kernel
def _scan_long_fraction(data: Any, position: Any, mantissa: int) -> tuple[int, int, float]:
    """Append digits while `mantissa` can hold them.

    Returns:
        The mantissa, the count of appended digits, and the excess: the other digits' value in [0, 1].
    """
    count, excess, weight = 0, 0.0, 0.1
    while _is_digit(data, position):
        digit, position = int(np.int64(data[position])) - _ZERO, position + _ONE
        if mantissa < 10 ** (MAX_DIGITS - 1):
            mantissa, count = mantissa * 10 + digit, count + 1
        else:
            excess, weight = excess + digit * weight, max(weight * 0.1, 1e-300)
    return mantissa, count, excess


@numba.njit(cache=True, nogil=True)
def _scan_rows(
    data: Any,
    separator: int,
    mark: int,
    output_columns: Any,
    scales: Any,
    rounded_column: int,
    is_float: bool,
    values: Any,
) -> int:
    """Return the row count, or -1. With `is_float`, `values` receives the bits of floats.

    No loop passes a newline, and `data` ends in one, so `position` stays in bounds.
    """
    position, row, width = np.uint64(0), np.uint64(0), np.uint64(len(output_columns))
    while position < len(data):
        for column in range(width):
            terminator = _NEWLINE if column + _ONE == width else separator
            if not is_float and output_columns[column] >= 0 and not scales[column]:
                # A plain integer, the usual timestamp, needs none of the checks below.
                end, mantissa = _scan_digits(data, position, 0)
                if data[end] == terminator and position < end <= position + np.uint64(MAX_DIGITS):
                    values[row, np.uint64(output_columns[column])], position = mantissa, end + _ONE
                    continue
            while data[position] == _SPACE:
                position += _ONE
            is_negative = data[position] == _MINUS
            position += np.uint64(is_negative or data[position] == _PLUS)
            start, exponent, excess = position, scales[column], 0.0
            position, mantissa = _scan_digits(data, position, 0)
            digit_count, is_output = np.int64(position - start), output_columns[column] >= 0
            # Any integer of MAX_DIGITS digits fits int64, and so does one more digit if the first is below 9.
            if (
                digit_count > MAX_DIGITS
                and is_output
                and digit_count > MAX_DIGITS + (data[start] < _ZERO + 9)
            ):
                return -1
            if data[position] == mark:
                start, integer_part = position + _ONE, mantissa
                position, mantissa = _scan_digits(data, start, mantissa)
                decimal_count = np.int64(position - start)
                digit_count += decimal_count
                if digit_count > MAX_DIGITS:  # np.savetxt writes 19 digits.
                    mantissa, decimal_count, excess = _scan_long_fraction(data, start, integer_part)
                exponent -= decimal_count
            if digit_count == 0 and (is_output or separator == _SPACE):
                return -1
            if data[position] | 0x20 == _LOWERCASE_E:
                sign = -1 if data[position + _ONE] == _MINUS else 1
                start = position + _ONE + np.uint64(sign < 0 or data[position + _ONE] == _PLUS)
                position, text_exponent = _scan_digits(data, start, 0)
                if not start < position <= start + _WORD_BYTES:
                    return -1
                exponent += sign * text_exponent
            if data[position] != terminator:
                return -1
            position += _ONE
            if not is_output:
                continue
            if is_float:
                value = convert_to_float(mantissa, excess, exponent)
                if value < 0:
                    return -1
                bits = np.float64(-value if is_negative else value).view(np.int64)
            else:
                bits = convert_to_integer(mantissa, excess, exponent, column == rounded_column)
                if bits < 0:
                    return -1
                bits = -bits if is_negative else bits
            values[row, np.uint64(output_columns[column])] = bits
        row += _ONE
    return int(np.int64(row))
