"""Small PicoQuant T2 files, encoded here from the record layouts and not by the library that reads them."""

import os
import struct
from pathlib import Path

import numpy as np
import pytest

HYDRAHARP_V1, HYDRAHARP_V2, PICOHARP, MULTIHARP = 0x00010204, 0x01010204, 0x00010203, 0x00010207
SYNC_KIND, MARKER_KIND = 64, 66
_WRAP = {HYDRAHARP_V1: 33_552_000, PICOHARP: 210_698_240}


def encode_t2(ticks, kinds=0, record_type=HYDRAHARP_V2):
    """Records for events at `ticks`, with overflow records between them. `kinds` are their top bits."""
    wraps, remainders = np.divmod(np.asarray(ticks, np.int64), _WRAP.get(record_type, 2**25))
    shift, overflow = (28, 0xF0000000) if record_type == PICOHARP else (25, 0xFE000000)
    events = np.asarray(kinds, np.int64) << shift | remainders
    overflow_counts = np.diff(wraps, prepend=0)
    if record_type in _WRAP:
        return np.insert(
            events, np.repeat(np.arange(len(overflow_counts)), overflow_counts), overflow
        ).astype("<u4")
    indices = np.flatnonzero(overflow_counts)
    return np.insert(events, indices, overflow | overflow_counts[indices]).astype("<u4")


def write_ptu(path, records, record_type=HYDRAHARP_V2, **tags):
    tags = {
        "Measurement_Mode": 2,
        "TTResultFormat_TTTRRecType": record_type,
        "TTResultFormat_BitsPerRecord": 32,
        "MeasDesc_Resolution": 8e-12,
        "MeasDesc_GlobalResolution": 1e-12,
        "TTResult_NumberOfRecords": len(records),
    } | tags
    header = b"PQTTTR\0\x001.0.00\0\0"
    for name, value in tags.items():
        value_format, code = ("d", 0x20000008) if isinstance(value, float) else ("q", 0x10000008)
        header += struct.pack(f"<32siI{value_format}", name.encode(), -1, code, value)
    header += struct.pack("<32siIq", b"Header_End", -1, 0xFFFF0008, 0)
    path.write_bytes(header + np.asarray(records, "<u4").tobytes())
    return path


def pack_picoharp_file(records, mode, sync_rate_hz=0, resolution_ns=0.004, image_words=0, stop_reason=0):
    """A PT2 or PT3 file, with the fields in the order of PicoQuant's header structure."""
    text_header = struct.pack("16s6s18s12s18s2s256s", b"PicoHarp 300", b"2.0", b"", b"", b"", b"\r\n", b"")
    settings = struct.pack("<18i", 0, 32, 4, 1, 0, mode, *[7] * 12)
    display_and_repeat = b"\7" * (8 * 8 + 3 * 12 + 4 * 4 + 20)
    board = struct.pack("<16s8s6if2i24i", b"PicoHarp 300", b"2.0", *[7] * 6, resolution_ns, *[7] * 26)
    results = struct.pack("<9i", 0, 0, 0, sync_rate_hz, 7, 7, stop_reason, len(records), image_words)
    header = text_header + settings + display_and_repeat + board + results + b"\7" * 4 * image_words
    return header + np.asarray(records, "<u4").tobytes()


def pack_hydraharp_file(records, mode, version="2.0", sync_rate_hz=0, input_count=4, image_words=0):
    """An HT2 or HT3 file with a resolution of 16 ps."""
    text_header = struct.pack("16s6s18s12s18s2s256s", b"HydraHarp", version.encode(), b"", b"", b"", b"", b"")
    settings = struct.pack("<6id10i", 0, 32, 0, mode, 0, 4, 16.0, *[7] * 10)
    display_and_repeat = b"\7" * (8 * 8 + 3 * 12 + 4 * 4 + 20)
    hardware = struct.pack("<16s8s22idq8i", b"HydraHarp 400", b"", *[7] * 22, 1.0, 15, input_count, *[7] * 7)
    inputs = b"\7" * (4 * 4 + 4) * input_count
    results = struct.pack("<4iq", sync_rate_hz, 7, 0, image_words, len(records))
    header = text_header + settings + display_and_repeat + hardware + inputs + results
    return header + b"\7" * 4 * image_words + np.asarray(records, "<u4").tobytes()


def draw_random_tags(seed, count, mean_ticks=100_000):
    return np.random.default_rng(seed).exponential(mean_ticks, count).astype(np.int64).cumsum()


def get_recording_path(name):
    if not os.environ.get("PHOTONEST_RECORDINGS"):
        pytest.skip("set PHOTONEST_RECORDINGS to the directory of real recordings to run this test")
    return Path(os.environ["PHOTONEST_RECORDINGS"]) / name
