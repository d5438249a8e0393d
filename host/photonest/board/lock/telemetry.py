"""The records in the lock's telemetry FIFO, from which both the Verilog and the host's parser are made.

A word is a `Tag` above `PAYLOAD_BITS` of payload. A record starts with a header, whose payload is a bit that
is 1 for a histogram, below the record's index. The words of an estimate may lie between those of a histogram.
"""

from enum import IntEnum
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from photonest.board.interface import Words
from photonest.model.tracked_input import FIELD_BITS
from photonest.model.word_format import OUTPUT_BITS
from photonest.support.arrays import Int64Array

PAYLOAD_BITS = 30
INDEX_BITS = PAYLOAD_BITS - 1
TIME_BITS = 48
"""Clocks since the loop's start. They wrap after 32 days at 100 MHz."""
ESTIMATE_FIELD_BITS = {
    "clock_count": TIME_BITS,
    "mean": 18,
    "variance": 32,
    "drift": OUTPUT_BITS,
    "flags": 2,
    "tracked_fields": sum(FIELD_BITS),
    "output_code": 16,
    "state": 3,
    "locked": 1,
    "held_by_alarm": 1,
}
"""The payloads after an estimate's header, as one bit string from its lowest bit."""
_SIGNED_FIELDS = ("mean", "drift")
SERVO_FIELDS = ("output_code", "state", "locked")
SERVO_WAIT_BITS = 6
"""Those fields are sampled `2**SERVO_WAIT_BITS` clocks after the result, when the servo has acted on it."""
ESTIMATE_WORDS = 1 + -(-sum(ESTIMATE_FIELD_BITS.values()) // PAYLOAD_BITS)
BIN_BITS, COUNT_BITS = 8, 10
"""After its header, a histogram has two words of time, and then three saturating counts in each word."""
MAX_BLOCK_LENGTH = 2**COUNT_BITS
FIFO_ADDRESS_BITS, RESERVED_BITS = 13, 7
"""A record starts only while `2**RESERVED_BITS` words are free, which is more than one of each kind."""

_PAYLOAD_MASK = 2**PAYLOAD_BITS - 1
_HISTOGRAM_PREFIX_WORDS, _COUNTS_PER_WORD = 3, PAYLOAD_BITS // COUNT_BITS


class Tag(IntEnum):
    EMPTY = 0
    """What a read of the empty FIFO returns."""
    HISTOGRAM = 1
    ESTIMATE = 2
    HEADER = 3


class Records(NamedTuple):
    """Complete records, each kind in order of time."""

    estimates: dict[str, Int64Array]
    """`index`, which counts every result of the core, and each of `ESTIMATE_FIELD_BITS`."""
    block_indices: Int64Array
    block_clocks: Int64Array
    """The clock count at the end of each block."""
    histograms: Int64Array
    """Blocks x bins."""


def count_histogram_words(bin_count: int) -> int:
    return _HISTOGRAM_PREFIX_WORDS + -(-bin_count // _COUNTS_PER_WORD)


class TelemetryParser:
    """Turns the FIFO's words, cut anywhere, into records. It skips a record that lacks its start or end."""

    def __init__(self, bin_count: int, block_length: int) -> None:
        self._bin_count, self._block_length = bin_count, block_length
        self._lengths = {Tag.ESTIMATE: ESTIMATE_WORDS, Tag.HISTOGRAM: count_histogram_words(bin_count)}
        self._pending = {kind: np.empty(0, np.int64) for kind in self._lengths}
        self._deferred_estimates = np.empty((0, ESTIMATE_WORDS), np.int64)
        self._latest: dict[str, int] = {}

    def parse(self, words: Words) -> Records:
        """Return the records that `words` complete. No estimate precedes a histogram of an earlier time."""
        values = words.astype(np.int64)
        tags = values >> PAYLOAD_BITS
        kinds = np.where(tags == Tag.HEADER, np.where(values & 1, Tag.HISTOGRAM, Tag.ESTIMATE), tags)
        estimates, blocks = (self._split_records(kind, values[kinds == kind]) for kind in self._lengths)
        estimates = np.vstack([self._deferred_estimates, estimates])
        # While a histogram is incomplete, the estimates that follow its header wait for it.
        deferred_count = 0
        if len(self._pending[Tag.HISTOGRAM]):
            headers = np.flatnonzero((tags == Tag.HEADER) & (kinds == Tag.HISTOGRAM))
            later_words = (kinds[headers[-1] :] == Tag.ESTIMATE).sum() if len(headers) else estimates.size
            deferred_count = min(-(-int(later_words) // ESTIMATE_WORDS), len(estimates))
        estimates, self._deferred_estimates = np.split(estimates, [len(estimates) - deferred_count])
        return Records(self._decode_estimates(estimates), *self._decode_histograms(blocks))

    def _split_records(self, kind: Tag, new_words: Int64Array) -> Int64Array:
        """Return the payloads of the complete records of one kind, records x words."""
        words, length = np.append(self._pending[kind], new_words), self._lengths[kind]
        starts = np.flatnonzero(words >> PAYLOAD_BITS == Tag.HEADER)
        sizes = np.diff(starts, append=len(words))
        self._pending[kind] = words[starts[-1] :] if len(starts) and sizes[-1] < length else words[:0]
        return words[starts[sizes == length, None] + np.arange(length)] & _PAYLOAD_MASK

    def _decode_estimates(self, payloads: Int64Array) -> dict[str, Int64Array]:
        offsets = accumulate(ESTIMATE_FIELD_BITS.values(), initial=PAYLOAD_BITS)
        fields = {"index": self._unwrap("window", payloads[:, 0] >> 1, INDEX_BITS)}
        for (name, bits), offset in zip(ESTIMATE_FIELD_BITS.items(), offsets, strict=False):
            bias = 2 ** (bits - 1) if name in _SIGNED_FIELDS else 0
            fields[name] = (_extract_field(payloads, offset, bits) + bias) % 2**bits - bias
        return fields | {"clock_count": self._unwrap("time", fields["clock_count"], TIME_BITS)}

    def _decode_histograms(self, payloads: Int64Array) -> tuple[Int64Array, Int64Array, Int64Array]:
        shifts = COUNT_BITS * np.arange(_COUNTS_PER_WORD)
        packed = payloads[:, _HISTOGRAM_PREFIX_WORDS:, None] >> shifts & (2**COUNT_BITS - 1)
        counts = packed.reshape(len(payloads), packed.shape[1] * _COUNTS_PER_WORD)[:, : self._bin_count]
        # Only a longest block that lies in one bin saturates.
        if self._block_length == MAX_BLOCK_LENGTH:
            counts += (counts == MAX_BLOCK_LENGTH - 1) & (counts.sum(axis=1) < MAX_BLOCK_LENGTH)[:, None]
        is_valid = counts.sum(axis=1) == self._block_length
        clocks = self._unwrap("time", _extract_field(payloads, PAYLOAD_BITS, TIME_BITS), TIME_BITS)
        indices = self._unwrap("block", payloads[:, 0] >> 1, INDEX_BITS)
        return indices[is_valid], clocks[is_valid], counts[is_valid]

    def _unwrap(self, name: str, values: Int64Array, bits: int) -> Int64Array:
        """Return the values that equal `values` modulo `2**bits`, and lie nearest to the latest."""
        if not len(values):
            return values
        latest, half_range = self._latest.get(name, int(values[0])), 2 ** (bits - 1)
        values = latest + (values - latest + half_range) % 2**bits - half_range
        self._latest[name] = int(values[-1])
        return values


def _extract_field(payloads: Int64Array, offset: int, bits: int) -> Int64Array:
    values = np.zeros(len(payloads), np.int64)
    for index in range(offset // PAYLOAD_BITS, (offset + bits - 1) // PAYLOAD_BITS + 1):
        shift = index * PAYLOAD_BITS - offset
        values |= payloads[:, index] << shift if shift >= 0 else payloads[:, index] >> -shift
    return values & (2**bits - 1)
