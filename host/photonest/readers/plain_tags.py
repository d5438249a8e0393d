"""Formats whose records hold absolute 64-bit times: quTAG binary, Swabian's dump and bare integers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from photonest.readers.byte_stream import ByteStream
from photonest.readers.decoding import check_records, check_types, decode_blocks, to_channels, to_ticks
from photonest.readers.records import LOSS_FLAG, MAX_CHANNELS, PICOSECOND, Records, TagRecording

QUTAG_RECORD = np.dtype([("time", "<i8"), ("channel", "<u2")])
SWABIAN_RECORD = np.dtype(
    [("type", "u1"), ("padding", "u1"), ("missed", "<u2"), ("channel", "<i4"), ("time", "<i8")]
)
_QUTAG_HEADER_BYTES = 40
_QUTAG_ERROR = "has the channel {}: it is damaged, or in quTAG's compressed format. Record as binary"
_SWABIAN_TYPES = ("TimeTag", "Error", "OverflowBegin", "OverflowEnd", "MissedEvents")


def read_qutag(stream: ByteStream) -> TagRecording:
    stream.take_header(_QUTAG_HEADER_BYTES, "quTAG")

    def decode_records(first_record: int, raw: NDArray[Any]) -> Records:
        channels = raw["channel"].astype(np.int32)
        check_records(channels >= MAX_CHANNELS, first_record, _QUTAG_ERROR, channels)
        return Records(to_ticks(raw["time"], first_record), channels, first_record, stream.fraction_read)

    blocks = decode_blocks(stream.read_records(QUTAG_RECORD), decode_records)
    return TagRecording("quTAG binary", PICOSECOND, blocks, has_channels=True)


def read_swabian(stream: ByteStream) -> TagRecording:
    """Read the output of a `Dump` measurement. Every record type but `TimeTag` marks lost data."""

    def decode_records(first_record: int, raw: NDArray[Any]) -> Records:
        types, channels, times_ps = raw["type"], raw["channel"], raw["time"]
        flag_indices = np.flatnonzero(types != 0)
        if len(flag_indices):
            check_types(types >= len(_SWABIAN_TYPES), first_record)
            # A flag's channel and time are undefined.
            channels, times_ps = np.where(types == 0, channels, 0), np.where(types == 0, times_ps, 0)
        losses = [(index, _SWABIAN_TYPES[types[index]]) for index in flag_indices.tolist()]
        channels = to_channels(np.ascontiguousarray(channels), first_record)
        channels[flag_indices] = LOSS_FLAG
        ticks = to_ticks(np.ascontiguousarray(times_ps), first_record)
        return Records(ticks, channels, first_record, stream.fraction_read, losses)

    blocks = decode_blocks(stream.read_records(SWABIAN_RECORD), decode_records)
    return TagRecording("Swabian dump", PICOSECOND, blocks, has_channels=True)


def read_int64(stream: ByteStream, tick_s: float) -> TagRecording:
    def decode_records(first_record: int, raw: NDArray[Any]) -> Records:
        channels = np.zeros(len(raw), np.int32)
        return Records(to_ticks(raw, first_record), channels, first_record, stream.fraction_read)

    return TagRecording("64-bit tags", tick_s, decode_blocks(stream.read_records("<i8"), decode_records))
