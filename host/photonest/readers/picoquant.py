"""PicoQuant's T2 and T3 records, which PTU files share with the older PT2, PT3, HT2 and HT3.

ptufile's record decoder restarts the clock in each call, counts overflows in 32 bits and takes sync pulses
for photons of channel 0. tttrlib and phconvert load an entire file. So the records are decoded here.
"""

import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray
from ptufile import PtuRecordType, PtuStopReason

from photonest.readers.byte_stream import ByteStream
from photonest.readers.decoding import check_range, check_types, decode_blocks
from photonest.readers.options import MARKER, SYNC
from photonest.readers.records import MAX_TICK, OVERFLOW, SHORT_RUN, Records, TagRecording
from photonest.support.errors import BadDataError

_UNDEFINED = -1
_PICOHARP = (PtuRecordType.PicoHarpT2, PtuRecordType.PicoHarpT3)
_SINGLE_OVERFLOW_TYPES = (PtuRecordType.HydraHarpT2, PtuRecordType.HydraHarpT3)
_NORMAL_STOPS = (PtuStopReason.TIME_OVER, PtuStopReason.MANUAL, PtuStopReason.UNKNOWN)


class Header(NamedTuple):
    """The header fields that decoding needs. The last three are final only when the acquisition ends."""

    container: str
    record_type: PtuRecordType
    tick_s: float
    fine_tick_s: float | None
    """None in T2 mode."""
    record_count: int
    stop_reason: PtuStopReason
    events_dropped: bool = False

    def describe_early_stop(self) -> list[str]:
        is_early = self.stop_reason not in _NORMAL_STOPS
        return [f"the time tagger stopped early, with {self.stop_reason.name}"] if is_early else []

    def describe_losses(self) -> list[str]:
        return ["the time tagger dropped events (EVENTS_DROPPED)"] if self.events_dropped else []


HeaderReader = Callable[[ByteStream], Header]


def read_picoquant(stream: ByteStream, read_header: HeaderReader) -> TagRecording:
    """Read a PicoQuant recording.

    Args:
        stream: The file, at its first byte.
        read_header: Consumes and parses the header of the file's container format.

    Returns:
        The recording. For a growing file, its `unplaced_losses` follow the updates of the header.
    """
    header = read_header(stream)
    if header.record_count < 0:
        raise BadDataError(f"the {header.container} header is damaged: record count {header.record_count}")
    losses, warnings = header.describe_losses(), header.describe_early_stop()
    blocks = _decode_records(stream, header)
    if stream.growing and stream.path.is_file():
        blocks = _monitor_header(blocks, stream, read_header, warnings, losses)
    name = f"PicoQuant {header.container}, {header.record_type.name}"
    return TagRecording(name, header.tick_s, blocks, header.fine_tick_s, tuple(warnings), losses, True)


def _monitor_header(
    blocks: Iterator[Records], stream: ByteStream, parse: HeaderReader, warnings: list[str], losses: list[str]
) -> Iterator[Records]:
    """Yield `blocks`. Before each and after the last, add the header's new flags to `losses`."""
    parsed_bytes, size = b"", stream.position  # The unstarted `blocks` have consumed no record.

    def update_losses() -> None:
        nonlocal parsed_bytes
        # A header that is being rewritten may not parse; the next call reads it again.
        with suppress(OSError, BadDataError), stream.path.open("rb") as file:
            if (header_bytes := file.read(size)) != parsed_bytes:
                header, parsed_bytes = parse(ByteStream(io.BytesIO(header_bytes))), header_bytes
                flags = header.describe_losses() + header.describe_early_stop()
                losses.extend([flag for flag in flags if flag not in losses + warnings])

    try:
        for records in blocks:
            update_losses()
            yield records
    finally:
        update_losses()


def _decode_records(stream: ByteStream, header: Header) -> Iterator[Records]:
    is_t3, is_picoharp = header.fine_tick_s is not None, header.record_type in _PICOHARP
    counts_overflows = header.record_type not in _SINGLE_OVERFLOW_TYPES
    wrap = 2**10 if is_t3 else 2**25 if counts_overflows else 33_552_000
    origin, ticks, channels = 0, np.empty(0, np.int64), np.empty(0, np.int32)

    def decode_block(first_record: int, raw: NDArray[Any]) -> Records:
        nonlocal origin, ticks, channels
        if len(ticks) != len(raw):
            ticks, channels = np.empty(len(raw), np.int64), np.empty(len(raw), np.int32)
        if is_picoharp:
            next_origin = _decode_picoharp(raw, is_t3, origin, ticks, channels)
        else:
            next_origin = _decode_times(raw, 10 if is_t3 else 25, wrap, counts_overflows, origin, ticks)
            _decode_channels(raw, _UNDEFINED if is_t3 else SYNC, channels)
        if channels.min() == _UNDEFINED:
            check_types(channels == _UNDEFINED, first_record)
        # A large block can advance the origin by 2^64 and more, so a sample of the ticks is tested too.
        if not 0 <= next_origin < MAX_TICK - wrap or ticks[::1024].view(np.uint64).max() > MAX_TICK:
            check_range(ticks, first_record)
        origin = next_origin
        fine_ticks = None if not is_t3 else (raw >> 16) & 0xFFF if is_picoharp else (raw >> 10) & 0x7FFF
        return Records(ticks, channels, first_record, stream.fraction_read, fine_ticks=fine_ticks)

    return decode_blocks(stream.read_records("<u4", header.record_count), decode_block)


@numba.njit(cache=True, nogil=True)
def _decode_times(raw: Any, time_bits: int, wrap: int, has_count: bool, origin: int, ticks: Any) -> int:
    """A record's top 7 bits are its type code, and code 127 is an overflow count."""
    mask = (1 << time_bits) - 1
    count_mask = mask * has_count
    for start in range(0, len(raw), SHORT_RUN):
        run, run_ticks = raw[start : start + SHORT_RUN], ticks[start : start + SHORT_RUN]
        max_record = np.uint32(0)
        for index in range(len(run)):
            run_ticks[index] = origin + (run[index] & mask)
            max_record = max(max_record, run[index])
        if max_record >> 25 < 127:
            continue
        for index in range(len(run)):
            record = int(np.int64(run[index]))
            is_overflow = -(((record >> 25) + 1) >> 7)  # all ones or all zeros, to avoid a branch
            run_ticks[index] = origin + (record & mask)
            origin += (max(record & count_mask, 1) * wrap) & is_overflow
    return origin


@numba.njit(cache=True, nogil=True)
def _decode_channels(raw: Any, sync: int, channels: Any) -> None:
    for index in range(len(raw)):
        code = np.int32(raw[index] >> 25)
        special_channel = np.int32(OVERFLOW if code == 127 else _UNDEFINED)
        special_channel = np.int32(MARKER if code < 80 else special_channel)
        special_channel = np.int32(sync if code == 64 else special_channel)
        channels[index] = code if code < 64 else special_channel


@numba.njit(cache=True, nogil=True)
def _decode_picoharp(raw: Any, is_t3: bool, origin: int, ticks: Any, channels: Any) -> int:
    """The PicoHarp 300 has 4 bits of channel. Channel 15 is a marker or, with no marker bit, an overflow."""
    for index in range(len(raw)):
        record = int(np.int64(raw[index]))
        channel = record >> 28
        ticks[index] = origin + (record & (0xFFFF if is_t3 else 0xFFFFFFF))
        if channel != 15:
            # T3 counts its routing channels from 1.
            channels[index] = channel - is_t3 if channel <= 4 else _UNDEFINED
        elif record & (0xFFF0000 if is_t3 else 0xF):
            channels[index] = MARKER
        else:
            channels[index] = OVERFLOW
            origin += 2**16 if is_t3 else 210_698_240
    return origin
