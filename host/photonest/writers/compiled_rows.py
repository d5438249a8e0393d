"""Row formatting compiled with Numba. Python's formatting would take far longer than the estimation."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numba
import numpy as np

from photonest.support.arrays import Float64Array, Int64Array

_MINUS, _POINT, _ZERO, _EXPONENT = b"-.0e"
_CELL_BYTES = 48
"""Capacity for a sign, 16 digits, a point, 16 decimals, an exponent and spare bytes."""
_MAX_INTEGER = 1e15
_POWERS_OF_TEN = 10 ** np.arange(19, dtype=np.uint64)
_FOUR_DIGITS = (np.indices((10,) * 4).reshape(4, -1).T + _ZERO).astype("u1", order="C").view("<u4").ravel()
"""The text of 0000 to 9999, each as one word."""
# Unsigned throughout: Numba then neither checks for negative indices nor corrects the sign of a quotient.
_ONE, _THREE, _EIGHT, _HALF_WORD, _TEN_POW_4, _TEN_POW_8 = map(np.uint64, (1, 3, 8, 32, 10**4, 10**8))


class CompiledRows:
    """Writes `labels[column]` before each number, which must be finite, and an ending after the last."""

    def __init__(self, labels: Sequence[str], decimals: Sequence[int]) -> None:
        self._layout = np.array(decimals, dtype=np.uint64), *_encode_words(tuple(labels))
        self._number_bytes = sum(len(label.encode()) + _CELL_BYTES for label in [*labels, ""])
        self._text = np.empty(0, dtype=np.uint8)

    def encode(self, numbers: Float64Array, endings: tuple[str, ...], indices: Int64Array) -> memoryview:
        """Format `numbers` (columns x rows). `indices` selects each row's ending."""
        words, lengths = _encode_words(endings)
        if len(self._text) < (size := len(indices) * (self._number_bytes + words[0].nbytes)):
            self._text = np.empty(size, dtype=np.uint8)
        return self._text[: _write_rows(self._text, numbers, indices, (*self._layout, words, lengths))].data


@lru_cache(maxsize=16)
def _encode_words(texts: tuple[str, ...]) -> tuple[Any, Any]:
    encoded = np.array([text.encode() for text in texts])
    padded = encoded.astype(f"S{(encoded.itemsize + 7) // 8 * 8}")
    return padded.view("<u8").reshape(len(texts), -1), np.char.str_len(encoded).astype(np.uint64)


@numba.njit(inline="always")
def _write_word(text: Any, offset: Any, word: Any) -> None:
    for index in range(8):  # compiles to one store
        text[offset + np.uint64(index)] = word >> np.uint64(8 * index)


@numba.njit(inline="always")
def _write_8_digits(text: Any, offset: Any, value: Any, digit_count: Any) -> Any:
    """Write up to 8 digits. Always stores 8 bytes; the next write overwrites the unused ones."""
    high, low = np.uint64(_FOUR_DIGITS[value // _TEN_POW_4]), np.uint64(_FOUR_DIGITS[value % _TEN_POW_4])
    _write_word(text, offset, (high | low << _HALF_WORD) >> _EIGHT * (_EIGHT - digit_count))
    return offset + digit_count


@numba.njit(inline="always")
def _write_digits(text: Any, offset: Any, value: Any, digit_count: Any) -> Any:
    """Write up to 16 digits, with leading zeros."""
    if digit_count > _EIGHT:
        offset = _write_8_digits(text, offset, value // _TEN_POW_8, digit_count - _EIGHT)
        value, digit_count = value % _TEN_POW_8, _EIGHT
    return _write_8_digits(text, offset, value, digit_count)


@numba.njit(inline="always")
def _write_text(text: Any, offset: Any, words: Any, lengths: Any, text_index: Any) -> Any:
    _write_word(text, offset, words[text_index, 0])
    for index in range(1, words.shape[1]):
        _write_word(text, offset + np.uint64(8 * index), words[text_index, index])
    return offset + lengths[text_index]


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _write_rows(text: Any, numbers: Any, ending_indices: Any, layout: Any) -> Any:
    decimals, labels, label_lengths, endings, ending_lengths = layout
    offset = np.uint64(0)
    for row in range(numbers.shape[1]):
        for column in range(numbers.shape[0]):
            offset = _write_text(text, offset, labels, label_lengths, column)
            value, decimal_count, exponent = abs(numbers[column, row]), decimals[column], 0
            while value >= _MAX_INTEGER:
                value, exponent = value / 10, exponent + 1
            integer_part, scale = np.int64(value), np.int64(_POWERS_OF_TEN[decimal_count])
            fraction = np.int64((value - integer_part) * scale + 0.5)
            if fraction >= scale:
                integer_part, fraction = integer_part + 1, fraction - scale
            text[offset] = _MINUS
            offset += np.uint64((numbers[column, row] < 0) & (integer_part + fraction > 0))
            digit_count = _ONE
            while np.uint64(integer_part) >= _POWERS_OF_TEN[digit_count]:
                digit_count += _ONE
            offset = _write_digits(text, offset, np.uint64(integer_part), digit_count)
            if decimal_count:
                text[offset] = _POINT
                offset = _write_digits(text, offset + _ONE, np.uint64(fraction), decimal_count)
            if exponent:
                text[offset] = _EXPONENT
                offset = _write_digits(text, offset + _ONE, np.uint64(exponent), _THREE)
        offset = _write_text(text, offset, endings, ending_lengths, ending_indices[row])
    return offset
