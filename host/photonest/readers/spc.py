"""Becker & Hickl FIFO records. The SPC-1xx and SPC-6xx layouts follow the vendor's SPC_data_file_structure.h,
and the SPC-QC layouts agree with tttrlib and phconvert.

Those two libraries load an entire file, and misplace the overflows of the SPC-6xx in 256-channel mode.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from photonest.readers.byte_stream import ByteStream
from photonest.readers.decoding import check_range, check_types, decode_blocks
from photonest.readers.options import MARKER
from photonest.readers.records import INVALID, LOSS_FLAG, OVERFLOW, Records, TagRecording
from photonest.readers.source import ChannelNumbers
from photonest.support.errors import BadDataError

MODULE_NAMES = {
    "spc": "SPC-1xx or SPC-8xx",
    "spc-6xx-256": "SPC-6xx in 256-channel mode",
    "spc-6xx-4096": "SPC-6xx in 4096-channel mode",
    "spc-qc": "SPC-QC",
}
_INVALID, _WRAPPED, _GAP, _MARK = (1 << bit for bit in (31, 30, 29, 28))
_HEADER_RAW, _HEADER_FEMTOSECONDS, _HEADER_SIX_INPUTS = (1 << bit for bit in (26, 24, 23))
_MIN_QC_CLOCK_FS = 100_000
_RECORD_48_BIT = np.dtype([("flags", "<u2"), ("time_high", "u1"), ("routing", "u1"), ("time_low", "<u2")])


class _Fields(NamedTuple):
    """A block of records, before the overflows are accumulated."""

    macro_times: NDArray[Any]
    overflow_counts: NDArray[Any]
    channels: ChannelNumbers
    follows_gap: NDArray[np.bool_]


class SpcLayout(NamedTuple):
    """How to decode one file. The header has the size of a record."""

    dtype: "np.dtype[Any]"
    tick_s: float
    time_bits: int
    unpack_fields: Callable[[int, NDArray[Any]], _Fields]


def read_spc(stream: ByteStream, format_name: str) -> TagRecording:
    """Read a FIFO file in the layout `format_name`, a key of `MODULE_NAMES`."""
    header = stream.take_header(6 if format_name == "spc-6xx-4096" else 4, "SPC")
    if (layout := parse_header(header, format_name)) is None:
        raise BadDataError(
            f"this is not a FIFO file of a Becker & Hickl {MODULE_NAMES[format_name]}: its header is "
            f"{header.hex(' ')}. The SPC layouts for --input-format are {', '.join(MODULE_NAMES)}"
        )
    name = f"Becker & Hickl {MODULE_NAMES[format_name]}"
    blocks = decode_blocks(stream.read_records(layout.dtype), create_decoder(layout, stream))
    warning = f"SPC micro times are not used, so delays are known to {layout.tick_s * 1e9:g} ns"
    return TagRecording(name, layout.tick_s, blocks, warnings=(warning,), has_channels=True)


def parse_header(header: bytes, format_name: str) -> SpcLayout | None:
    """Return the layout, or None if a file that starts with `header` cannot have that format."""
    word = int.from_bytes(header[:4], "little")
    if format_name == "spc-6xx-4096":
        is_valid = word & 0xF000 == 0x1000 and header[4:6] == b"\0\0"
        return SpcLayout(_RECORD_48_BIT, (word >> 16) / 1e10, 24, _unpack_6xx_4096) if is_valid else None
    if not word & _INVALID:
        return None
    dtype, qc_clock = np.dtype("<u4"), word & 0x3FFFFF
    if format_name == "spc-qc":
        if not word & (_HEADER_RAW | _HEADER_FEMTOSECONDS):
            return None
        tick_s = qc_clock / (1e15 if word & _HEADER_FEMTOSECONDS else 1e10)
        return SpcLayout(dtype, tick_s, 12, partial(_unpack_qc, 3 if word & _HEADER_SIX_INPUTS else 2))
    # The femtosecond flag is a reserved bit in the other layouts, so it counts only with a plausible clock.
    if word & _HEADER_FEMTOSECONDS and qc_clock >= _MIN_QC_CLOCK_FS:
        return None
    tick_s = (word & 0xFFFFFF) / 1e10
    if format_name == "spc-6xx-256":
        return SpcLayout(dtype, tick_s, 17, _unpack_6xx_256)
    return SpcLayout(dtype, tick_s, 12, partial(_unpack_1xx, not word & _HEADER_RAW))


def create_decoder(layout: SpcLayout, stream: ByteStream) -> Callable[[int, NDArray[Any]], Records]:
    """Return a function for `decode_blocks`, which accumulates the overflows from one block to the next."""
    overflow_total = 0

    def decode_records(first_record: int, raw: NDArray[Any]) -> Records:
        nonlocal overflow_total
        fields = layout.unpack_fields(first_record, raw)
        overflows = fields.overflow_counts.cumsum(dtype=np.int64) + overflow_total
        ticks = (overflows << layout.time_bits) + fields.macro_times
        check_range(ticks, first_record)
        overflow_total = int(overflows[-1])
        losses = [(index, "FIFO full (GAP)") for index in np.flatnonzero(fields.follows_gap).tolist()]
        return Records(ticks, fields.channels, first_record, stream.fraction_read, losses)

    return decode_records


def _unpack_1xx(counts_overflows: bool, first_record: int, raw: NDArray[Any]) -> _Fields:
    fields = _unpack_flags(raw, raw & 0xFFF, (raw >> 12) & 0xF, counts_overflows)
    fields.channels[raw & _MARK != 0] = MARKER
    return fields


def _unpack_6xx_256(first_record: int, raw: NDArray[Any]) -> _Fields:
    check_types(raw & _MARK != 0, first_record)
    # An SPC-630 file counts its overflows even if its header has the raw flag.
    return _unpack_flags(raw, (raw >> 8) & 0x1FFFF, (raw >> 25) & 0x7, counts_overflows=True)


def _unpack_flags(raw: NDArray[Any], macro_times: Any, routing: Any, counts_overflows: bool) -> _Fields:
    """Apply the top four bits, which the SPC-1xx and the 32-bit SPC-6xx records share."""
    is_overflow = raw & (_INVALID | _WRAPPED | _MARK) == _INVALID | _WRAPPED
    overflow_counts = np.where(is_overflow & counts_overflows, raw & (_MARK - 1), (raw >> 30) & 1)
    channels = routing.astype(np.int32)
    channels[raw >= _INVALID] = INVALID
    channels[is_overflow] = OVERFLOW
    return _Fields(macro_times, overflow_counts, channels, raw & _GAP != 0)


def _unpack_6xx_4096(first_record: int, raw: NDArray[Any]) -> _Fields:
    flags = raw["flags"] >> 12  # From the lowest bit: invalid, overflow, gap, always 0.
    check_types(flags >= 8, first_record)
    channels = raw["routing"].astype(np.int32)
    channels[flags & 1 != 0] = INVALID
    channels[flags & 3 == 3] = OVERFLOW
    macro_times = raw["time_high"].astype(np.int64) << 16 | raw["time_low"]
    return _Fields(macro_times, (flags >> 1) & 1, channels, flags & 4 != 0)


def _unpack_qc(input_bits: int, first_record: int, raw: NDArray[Any]) -> _Fields:
    """The top four bits are the input for a photon, and otherwise the record type."""
    record_types = raw >> 28
    is_photon, is_overflow, is_gap = record_types < 1 << input_bits, raw == _INVALID, record_types >= 0b1100
    is_marker = record_types == 0b1010 if input_bits == 3 else record_types >> 2 == 0b01
    check_types(~(is_photon | is_overflow | is_gap | is_marker), first_record)
    channels = (((raw >> 12) & 0xF) << input_bits | record_types).astype(np.int32)
    channels[is_overflow] = OVERFLOW
    channels[is_marker] = MARKER
    # The libraries disagree on which side of a gap record the loss lies, so its own photon is dropped.
    channels[is_gap] = LOSS_FLAG
    return _Fields(raw & 0xFFF, is_overflow, channels, is_gap)
