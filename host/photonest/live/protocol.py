"""The TCP protocol: little-endian int64 time tags, whose lowest values are reserved as control words."""

import struct
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import numpy as np

from photonest.readers.source import BATCH_VALUES, CONTROL_NAMES, PhotonBatch
from photonest.readers.statistics import ReadStatistics
from photonest.support.errors import BadDataError

MAGIC = b"photnst1"
UNIT = struct.Struct("<d")
"""Follows the magic: the tick in seconds, or 0 for lifetimes."""
WORD_BYTES = 8

END = -(2**63)
UNPLACED_LOSS = END + 1
GAP = END + 2
"""The number of photons lost, if it is known, is added to this."""
_LOWEST_TAG = END + 2**48
CHANNEL_COUNT = _LOWEST_TAG - 2**16
"""The number of merged channels is added to this. It is valid only after the header or `LAYOUT`."""
BLOCK = CHANNEL_COUNT - 2**20
"""A tag count is added to this. That many tags follow, then an int8 channel for each, padded to a word."""
LAYOUT = BLOCK - 16
"""As the first word after the header, it announces that all tags come in blocks. See `Layout`."""
SHIFTED_ORIGIN = LAYOUT - 1
LOST_BY_SENDER = "lost by the sender"


class Layout(NamedTuple):
    """The meaning of the channels in blocks. Bits 0 to 2 of its notice are the roles -1 to -3."""

    control_roles: tuple[int, ...]
    keeps_channels: bool
    """Bit 3: the sender has not dropped the intervals in which a detector is silent."""

    @classmethod
    def parse(cls, data: bytes) -> "Layout | None":
        """Return the layout in a `LAYOUT` notice, or None if `data` is any other word."""
        flags = int.from_bytes(data, "little", signed=True) - LAYOUT
        if not 0 <= flags < 16:
            return None
        return cls(tuple(role for role in CONTROL_NAMES if flags >> ~role & 1), flags >= 8)

    def encode(self) -> bytes:
        return encode_notice(
            LAYOUT + sum(1 << ~role for role in self.control_roles) + 8 * self.keeps_channels
        )


def encode_blocks(batch: PhotonBatch) -> Iterator[bytes]:
    for start in range(0, len(batch.values), BATCH_VALUES):
        tags, _, _, channels = batch.select(slice(start, start + BATCH_VALUES))
        channel_bytes = bytes(len(tags)) if channels is None else channels.astype(np.int8).tobytes()
        padding = bytes(-len(tags) % WORD_BYTES)
        yield b"".join([encode_notice(BLOCK + len(tags)), tags.astype("<i8").data, channel_bytes, padding])


def encode_notice(word: int) -> bytes:
    return word.to_bytes(WORD_BYTES, "little", signed=True)


def parse_channel_count(data: bytes) -> int | None:
    """Return the count in a `CHANNEL_COUNT` notice, or None if `data` is any other word."""
    word = int.from_bytes(data, "little", signed=True)
    return word - CHANNEL_COUNT if CHANNEL_COUNT < word < _LOWEST_TAG else None


def read_words(
    read: Callable[[int], bytes], start: bytes, statistics: ReadStatistics, *, needs_end: bool
) -> Iterator[PhotonBatch]:
    """Decode `start`, then the bytes from `read(size)`. With `needs_end`, EOF before `END` is an error."""
    data, position = start, 0
    while True:
        words = np.frombuffer(data, "<i8", len(data) // WORD_BYTES)
        offset = 0
        if len(words) and words.min() < _LOWEST_TAG:
            for index in np.flatnonzero(words < _LOWEST_TAG).tolist():
                yield PhotonBatch(words[offset:index])
                word, offset = int(words[index]), index + 1
                if word == END:
                    return
                if _apply_notice(word, position + index, statistics):
                    yield PhotonBatch(words[:0], gap_before=True)
        yield PhotonBatch(words[offset:])
        position, remainder = position + len(words), data[words.nbytes :]
        if not (data := read(WORD_BYTES * BATCH_VALUES)):
            if remainder or needs_end:
                raise BadDataError(f"the connection was lost after {position} records; check the sender")
            return
        data = remainder + data


def read_blocks(
    read: Callable[[int], bytes], statistics: ReadStatistics, channels: Collection[int]
) -> Iterator[PhotonBatch]:
    """As `read_words`, for a stream with a `Layout`, whose tags must be on `channels`."""
    position, is_valid_channel = 0, np.zeros(256, np.bool_)
    is_valid_channel[[channel for channel in channels if channel < 128]] = True

    def read_exactly(size: int) -> bytes:
        if len(data := read_up_to(read, size)) < size:
            raise BadDataError(f"the connection was lost after {position} records; check the sender")
        return data

    while (word := int.from_bytes(read_exactly(WORD_BYTES), "little", signed=True)) != END:
        if 0 < (count := word - BLOCK) <= BATCH_VALUES:
            data = read_exactly(count * (WORD_BYTES + 1) + -count % WORD_BYTES)
            tag_channels = np.frombuffer(data, np.int8, count, count * WORD_BYTES)
            if not is_valid_channel[tag_channels].all():
                raise BadDataError(f"the block at record {position} has a channel that the header lacks")
            yield PhotonBatch(np.frombuffer(data, "<i8", count), channels=tag_channels.astype(np.int16))
            position += count
        elif word >= _LOWEST_TAG:
            raise BadDataError(f"record {position} is a tag outside a block, in a stream with channels")
        elif _apply_notice(word, position, statistics):
            yield PhotonBatch(np.empty(0, np.int64), gap_before=True, channels=np.empty(0, np.int16))
        position += 1


def read_up_to(read: Callable[[int], bytes], size: int) -> bytes:
    """Return `size` bytes, or fewer at EOF."""
    parts = []
    while size and (part := read(size)):
        parts.append(part)
        size -= len(part)
    return b"".join(parts)


def _apply_notice(word: int, record: int, statistics: ReadStatistics) -> bool:
    """Add a notice to `statistics`, and return whether it is a gap."""
    if word > CHANNEL_COUNT:
        raise BadDataError(f"record {record} is a channel count, which must follow the header")
    if word > SHIFTED_ORIGIN:
        raise BadDataError(
            f"record {record} is a misplaced layout, or an invalid block of tags with channels"
        )
    if word == SHIFTED_ORIGIN:
        statistics.has_shifted_origin = True
    elif word == UNPLACED_LOSS:
        statistics.unplaced_losses[:] = ["reported by the sender's recording"]
    else:
        statistics.add_loss("a gap in the sender's stream", record)
        statistics.dropped[LOST_BY_SENDER] += word - GAP
    return GAP <= word < SHIFTED_ORIGIN
