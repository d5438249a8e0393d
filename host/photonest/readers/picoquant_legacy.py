"""The fixed headers of PicoQuant's formats before PTU: PicoHarp PT2 and PT3, and HydraHarp HT2 and HT3.

The field offsets agree with libpicoquant's structures and with phconvert.
"""

import struct

from ptufile import PtuRecordType, PtuStopReason

from photonest.readers.byte_stream import ByteStream
from photonest.readers.picoquant import Header
from photonest.readers.ptu import MAX_HEADER_BYTES
from photonest.support.errors import BadDataError

_IDENTIFICATION = struct.Struct("<16s6s306x")
_PICOHARP_SETTINGS = struct.Struct("<12xi4xi232xf104x")
"""Board count, mode, and resolution in ns."""
_PICOHARP_RESULTS = struct.Struct("<12xi8xiIi")
"""Sync rate in Hz, stop reason, record count, and image header length in words."""
_HYDRAHARP_SETTINGS = struct.Struct("<12xi8xd304xi28x")
"""Mode, resolution in ps, and input count."""
_HYDRAHARP_BYTES_PER_INPUT = 20
_HYDRAHARP_RESULTS = struct.Struct("<i4xiiq")
"""Sync rate in Hz, stop reason, image header length in words, and record count."""
_T2_MODE, _T3_MODE = 2, 3
_RECORD_TYPES = {
    ("PicoHarp 300", "2.0"): (PtuRecordType.PicoHarpT2, PtuRecordType.PicoHarpT3, 4e-12),
    ("HydraHarp", "1.0"): (PtuRecordType.HydraHarpT2, PtuRecordType.HydraHarpT3, 0.5e-12),
    ("HydraHarp", "2.0"): (PtuRecordType.HydraHarp2T2, PtuRecordType.HydraHarp2T3, 1e-12),
}
"""The T2 record type, the T3 record type and the T2 tick in seconds, by device and format version."""


def read_legacy_header(stream: ByteStream) -> Header:
    """Consume the PT2, PT3, HT2 or HT3 header at the start of `stream`, and return its fields."""
    fields = _IDENTIFICATION.unpack(stream.take_header(_IDENTIFICATION.size, "PicoQuant"))
    device, version = (field.partition(b"\0")[0].decode("latin-1") for field in fields)
    if (device, version) not in _RECORD_TYPES:
        supported = ", ".join(" version ".join(key) for key in _RECORD_TYPES)
        raise BadDataError(f"unsupported PicoQuant file {device!r} version {version!r}; expected {supported}")

    def take_bytes(count: int) -> bytes:
        if not 0 <= count <= MAX_HEADER_BYTES:
            raise BadDataError(f"the {device} header is damaged: it gives a section of {count} bytes")
        return stream.take_header(count, device)

    if device == "HydraHarp":
        mode, resolution_ps, input_count = _HYDRAHARP_SETTINGS.unpack(take_bytes(_HYDRAHARP_SETTINGS.size))
        _check_mode(device, mode)
        take_bytes(input_count * _HYDRAHARP_BYTES_PER_INPUT)
        results = _HYDRAHARP_RESULTS.unpack(take_bytes(_HYDRAHARP_RESULTS.size))
        sync_rate_hz, stop_reason, image_words, record_count = results
    else:
        board_count, mode, resolution_ns = _PICOHARP_SETTINGS.unpack(take_bytes(_PICOHARP_SETTINGS.size))
        _check_mode(device, mode)
        if board_count != 1:
            raise BadDataError(f"the {device} header is damaged: expected 1 board, got {board_count}")
        results = _PICOHARP_RESULTS.unpack(take_bytes(_PICOHARP_RESULTS.size))
        sync_rate_hz, stop_reason, record_count, image_words = results
        resolution_ps = round(resolution_ns * 1e3, 3)  # The field is a float32.
    take_bytes(4 * image_words)
    is_t3 = mode == _T3_MODE
    if is_t3 and sync_rate_hz <= 0:
        raise BadDataError(f"T3 times need the sync rate, but the {device} header gives {sync_rate_hz} Hz")
    t2_type, t3_type, t2_tick_s = _RECORD_TYPES[device, version]
    record_type, tick_s = (t3_type, 1 / sync_rate_hz) if is_t3 else (t2_type, t2_tick_s)
    fine_tick_s, container = resolution_ps * 1e-12 if is_t3 else None, f"{device[0]}T{mode}"
    return Header(container, record_type, tick_s, fine_tick_s, record_count, PtuStopReason(stop_reason))


def _check_mode(device: str, mode: int) -> None:
    if mode not in (_T2_MODE, _T3_MODE):
        raise BadDataError(
            f"this is a {device} histogram file (measurement mode {mode}), which holds no time tags; "
            "record in T2 or T3 mode"
        )
