"""The widths and meanings of the words that every back end shares."""

from collections.abc import Iterable
from itertools import accumulate
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from photonest.support.arrays import Int64Array

Field = TypeVar("Field")

OUTPUT_BITS = 12
"""Every head ends in signed words of this width, which represent [-1, 1)."""
OUTPUT_ONE = 2 ** (OUTPUT_BITS - 1)
LOG_VARIANCE_CODE_SHIFT = 4
"""A log-variance code, shifted right by this many bits, indexes the variance table."""
DRIFT_SCORE_PER_WORD = 1 / 64
KNOT_WORDS_PER_NAT = 32
HALF_WORD_BITS = 16
"""A direct head's outputs are packed in pairs, the first in the low half. An unpaired one fills its word."""
EXACT_FLOAT_BITS = 24
"""Brevitas, QONNX and the engine add in float32, which holds integers only up to 2**24."""

FLAGS_INDEX = -1
"""The flags word is last in every `ResultLayout`, so the transport needs only the word count."""
FLAG_OUT_OF_RANGE = 1
"""Bit of the flags word: the window contains a delay with the last (out-of-range) code."""


class ResultLayout:
    """The fields of one result row, each a run of signed 32-bit words.

    Args:
        parameter_count: the number of estimated parameters.
        knot_count: the outputs of the posterior head, or 0 without one.

    Attributes:
        direct_outputs: the output count of each direct head, whose outputs are a field of their own, by name.
        widths: each field's word count, by name, in row order.
        offsets: the index of each field's first word, by name.
        means, variances, drift: the column indices of those fields.
        member_output_count: the outputs of one member: all means, then all log-variance codes.
    """

    def __init__(self, parameter_count: int, knot_count: int = 0) -> None:
        self.direct_outputs = {"drift": 1} | ({"posterior": knot_count} if knot_count else {})
        direct_widths = {name: -(-count // 2) for name, count in self.direct_outputs.items()}
        self.widths = {"mean": parameter_count, "variance": parameter_count, **direct_widths, "flags": 1}
        *offsets, self.word_count = accumulate(self.widths.values(), initial=0)
        self.offsets = dict(zip(self.widths, offsets, strict=True))
        self.means, self.variances = (
            slice(self.offsets[name], self.offsets[name] + parameter_count) for name in ("mean", "variance")
        )
        self.drift = self.offsets["drift"]
        self.member_output_count = 2 * parameter_count

    @staticmethod
    def order_fields(*, mean: Field, variance: Field, direct: Field, flags: Field) -> list[Field]:
        """Return the arguments in row order. `direct` holds the words of all direct heads."""
        return [mean, variance, direct, flags]

    @property
    def direct_words(self) -> list[tuple[int, int]]:
        """For each word from `drift` up to the flags: the indices of its low and high half in the direct
        heads' concatenated outputs. The high index is -1 where the low output is unpaired."""
        counts = self.direct_outputs.values()
        return [
            (index, index + 1 if index + 1 < stop else -1)
            for count, stop in zip(counts, accumulate(counts), strict=True)
            for index in range(stop - count, stop, 2)
        ]

    def pack_outputs(self, outputs: Int64Array) -> Int64Array:
        """Return the words of `direct_words`, from windows x the direct heads' concatenated outputs."""
        low, high = np.transpose(self.direct_words)
        pairs = outputs[:, low] % 2**HALF_WORD_BITS + outputs[:, high] * 2**HALF_WORD_BITS
        return np.where(high < 0, outputs[:, low], pairs)

    def unpack_outputs(self, words: Int64Array, name: str) -> NDArray[np.int16]:
        """Return windows x outputs of the direct head `name`, from result rows."""
        field = words[:, self.offsets[name] : self.offsets[name] + self.widths[name]]
        halves = field.astype("<i4", order="C").view("<i2")
        return np.ascontiguousarray(halves[:, : self.direct_outputs[name]])

    def get_word_names(self, parameter_names: Iterable[str]) -> list[str]:
        """Return a name for each word of a row, given one for each parameter."""
        names = [
            f"{name} word" + f" {index}" * (name in self.direct_outputs and width > 1)
            for name, width in self.widths.items()
            for index in range(width)
        ]
        for index, parameter_name in enumerate(parameter_names):
            for field in (self.means, self.variances):
                names[field.start + index] += f" of {parameter_name}"
        return names


def get_signed_range(bits: int) -> tuple[int, int]:
    return -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
