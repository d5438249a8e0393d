"""The header of PicoQuant's PTU container, parsed by ptufile."""

import io
import logging
import struct

import ptufile

from photonest.readers.byte_stream import ByteStream
from photonest.readers.picoquant import Header
from photonest.support.errors import BadDataError

MAX_HEADER_BYTES = 2**24
_PREAMBLE_BYTES = 16
_HEADER_TAG = struct.Struct("<32siIq")
_HAS_PAYLOAD = 0xFFFF

# ptufile logs header errors and continues. The relevant ones are raised here, so its log is redundant.
logging.getLogger("ptufile").addHandler(logging.NullHandler())


def read_ptu_header(stream: ByteStream) -> Header:
    """Consume the header at the start of `stream`, and return its fields."""
    header_bytes = _take_header_bytes(stream)
    try:
        ptu = ptufile.PtuFile(io.BytesIO(header_bytes))
        flags = int(ptu.tags.get("TTResult_MDescWarningFlags", 0))
        header = Header(
            "PTU",
            ptu.record_type,
            tick_s=float(ptu.tags["MeasDesc_GlobalResolution"]),
            fine_tick_s=float(ptu.tags["MeasDesc_Resolution"]) if ptu.is_t3 else None,
            record_count=int(ptu.tags.get("TTResult_NumberOfRecords", 0)),
            stop_reason=ptufile.PtuStopReason(ptu.tags.get("TTResult_StopReason", 0)),
            events_dropped=bool(flags & ptufile.PtuMeasurementWarnings.EVENTS_DROPPED),
        )
    except Exception as error:  # ptufile propagates any exception from a damaged header.
        raise BadDataError(f"the PTU header is truncated or damaged ({error})") from error
    if ptu.record_offset != len(header_bytes):
        raise BadDataError(f"the PTU header is damaged before byte {ptu.record_offset}")
    if (header.fine_tick_s is not None) != (type_name := header.record_type.name).endswith("T3"):
        raise BadDataError(f"the PTU header is damaged: its mode does not fit {type_name} records")
    return header


def _take_header_bytes(stream: ByteStream) -> bytes:
    def take_bytes(count: int) -> bytes:
        if not 0 <= count <= MAX_HEADER_BYTES - stream.position:
            raise BadDataError(f"the PTU header is damaged, or longer than {MAX_HEADER_BYTES} bytes")
        return stream.take_header(count, "PTU")

    parts, name = [take_bytes(_PREAMBLE_BYTES)], b""
    while name.rstrip(b"\0") != b"Header_End":
        parts.append(take_bytes(_HEADER_TAG.size))
        name, _, type_code, value = _HEADER_TAG.unpack(parts[-1])
        if type_code & _HAS_PAYLOAD == _HAS_PAYLOAD:
            parts.append(take_bytes(value))
    return b"".join(parts)
