"""A damaged recording yields every tag before the damage, then an error with its position."""

import gzip

import numpy as np
import pytest

from photonest.readers import byte_stream
from photonest.support.errors import ChannelSelectionError
from ptu_files import draw_random_tags, encode_t2, pack_hydraharp_file, write_ptu
from read_files import open_bytes, read_bytes, read_until_error
from tag_files import encode_qutag, encode_swabian, pack_spc_file

TAGS = (draw_random_tags(0, 300, mean_ticks=900) + np.arange(1, 301)).tolist()
FORMATS = ["ptu", "ht2", "spc", "spc-6xx-256", "spc-6xx-4096", "spc-qc", "qutag", "swabian", "int64"]
each_format = pytest.mark.parametrize("format_name", FORMATS)
file_and_pipe = pytest.mark.parametrize("step", [None, 1001], ids=["file", "pipe"])


@pytest.fixture
def pack_tags(tmp_path):
    def pack_recording(format_name, tags):
        """Returns the bytes of a recording with one channel, and the options that read it."""
        options = {"format": format_name}
        match format_name:
            case "ptu":
                return write_ptu(tmp_path / "run.ptu", encode_t2(tags)).read_bytes(), options
            case "ht2":
                return pack_hydraharp_file(encode_t2(tags), mode=2), options
            case "qutag":
                return encode_qutag((1, tag) for tag in tags), options
            case "swabian":
                return encode_swabian((0, 1, tag) for tag in tags), options
            case "int64":
                return np.array(tags, "<i8").tobytes(), options | {"unit": "ps"}
        layout = format_name.replace("spc-qc", "qc-x04")
        return pack_spc_file(layout, tags, [1] * len(tags)), options

    return pack_recording


@each_format
@file_and_pipe
def test_partial_last_record(pack_tags, format_name, step):
    data, options = pack_tags(format_name, TAGS)
    message = f"truncated: it ends at byte {len(data) - 3}"
    assert read_until_error(open_bytes(data[:-3], step), message, **options) == TAGS[:-1]


@file_and_pipe
@pytest.mark.parametrize(
    ("header_count", "tag_count", "message"),
    [
        (999, 300, "after 300 of its 999 records"),
        (200, 200, "counts 200 records, but more data follow from byte 1152"),
    ],
)
def test_mismatched_record_count_in_header(tmp_path, step, header_count, tag_count, message):
    data = write_ptu(
        tmp_path / "run.ptu", encode_t2(TAGS), TTResult_NumberOfRecords=header_count
    ).read_bytes()
    assert read_until_error(open_bytes(data, step), message) == TAGS[:tag_count]
    assert read_bytes(data, step, growing=True)[1] == TAGS


@pytest.mark.parametrize("encode", [bytes, gzip.compress])
def test_record_count_of_zero_is_damage_in_a_file_but_not_in_a_stream(tmp_path, encode):
    data = encode(write_ptu(tmp_path / "run.ptu", encode_t2(TAGS), TTResult_NumberOfRecords=0).read_bytes())
    assert read_until_error(open_bytes(data), "the record count in its header is still 0") == TAGS
    assert read_bytes(data, 100)[1] == read_bytes(data, growing=True)[1] == TAGS


@each_format
@file_and_pipe
def test_backward_step(pack_tags, format_name, step):
    data, options = pack_tags(format_name, [*TAGS[:250], TAGS[249] - 1, *TAGS[250:]])
    message = rf"backwards at record \d+ .* from tick {TAGS[249]} to"
    assert read_until_error(open_bytes(data, step), message, **options) == TAGS[:250]


@file_and_pipe
@pytest.mark.parametrize(
    ("format_name", "invalid_record", "message"),
    [
        ("ptu", b"\0\0\0\xc8", "unknown record type"),
        ("spc-6xx-256", b"\0\0\0\x10", "unknown record type"),
        ("spc-6xx-4096", b"\xff" * 6, "unknown record type"),
        ("spc-qc", b"\1\0\0\x80", "unknown record type"),
        ("qutag", b"\1" * 8 + b"\xff" * 2, "the channel 65535"),
        ("swabian", b"\x09" * 16, "unknown record type"),
        ("int64", b"\x7f" * 8, r"2\^62"),
    ],
)
def test_invalid_record(pack_tags, format_name, invalid_record, message, step):
    data, options = pack_tags(format_name, TAGS)
    offset = len(pack_tags(format_name, TAGS[:250])[0])
    data = data[:offset] + invalid_record + data[offset + len(invalid_record) :]
    assert read_until_error(open_bytes(data, step), rf"record \d+ .*{message}", **options) == TAGS[:250]


def test_clock_overflow_keeps_the_earlier_tags(tmp_path):
    path = write_ptu(tmp_path / "run.ptu", [*encode_t2(TAGS), *[0xFFFFFFFF] * 17000, 5])
    assert read_until_error(path, r"record \d+ .*2\^62") == TAGS


@each_format
@pytest.mark.parametrize("block_length", [1, 7, 2**17])
def test_zero_filled_tail(pack_tags, monkeypatch, format_name, block_length):
    monkeypatch.setattr(byte_stream, "BATCH_VALUES", block_length)
    data, options = pack_tags(format_name, TAGS)
    offset = len(pack_tags(format_name, TAGS[:100])[0])
    data = data[:offset].ljust(len(data), b"\0")
    assert read_until_error(open_bytes(data), f"zeros from byte {offset},", **options) == TAGS[:100]


@pytest.mark.parametrize("step", [None, 16])
@pytest.mark.parametrize(
    ("records", "offset", "expected"),
    [
        ([(1, 10), (2, 20), (1, 30), (1, 40)], {}, [10, 20, 30, 40]),
        # Channel 2 has been observed only up to 40 - 15.
        ([(1, 10), (2, 20), (1, 24), (1, 30), (1, 40)], {2: -15e-12}, [5, 10, 24]),
        # Channel 2 has lagged by 20, so its tags after 100 - 20 may have been lost.
        ([(1, 30), (2, 10), (1, 70), (1, 100)], {}, [10, 30, 70]),
    ],
)
def test_buffered_tags_are_kept_where_every_channel_is_complete(records, offset, expected, step):
    data = encode_swabian((0, channel, time) for channel, time in records) + b"\0"
    options = {"format": "swabian", "channel": "1,2", "offset": offset}
    assert read_until_error(open_bytes(data, step), "truncated", **options) == expected


def test_several_channels_and_damage_are_both_reported():
    data = encode_swabian((0, 1 + tag % 2, tag) for tag in TAGS)[:-1]
    with pytest.raises(ChannelSelectionError, match=r"--channel.*inside record 299"):
        read_bytes(data, format="swabian")
