import struct

import numpy as np
import ptufile
import pytest

from photonest.readers import byte_stream
from photonest.readers.formats import read_contents
from photonest.readers.options import SYNC, ReadOptions
from photonest.support.errors import PhotonestError
from ptu_files import (
    HYDRAHARP_V1,
    HYDRAHARP_V2,
    MARKER_KIND,
    MULTIHARP,
    PICOHARP,
    SYNC_KIND,
    draw_random_tags,
    encode_t2,
    write_ptu,
)
from read_files import read_all


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.timeres"


@pytest.mark.parametrize("block_length", [1, 7, 1000])
@pytest.mark.parametrize("record_type", [HYDRAHARP_V1, HYDRAHARP_V2, MULTIHARP, PICOHARP])
def test_overflows_carry_across_batches(path, monkeypatch, record_type, block_length):
    monkeypatch.setattr(byte_stream, "BATCH_VALUES", block_length)
    tags = draw_random_tags(0, 200, mean_ticks=8e7)
    channels = np.random.default_rng(1).integers(0, 3, len(tags))
    write_ptu(path, encode_t2(tags, channels, record_type), record_type)
    source, actual = read_all(path, channel=1)
    assert (source.holds, source.unit_s, actual.dtype) == ("tags", 1e-12, np.int64)
    assert actual.tolist() == tags[channels == 1].tolist()


@pytest.mark.parametrize("block_length", [1, 2, 3, 100])
def test_long_delays_span_many_overflows(path, monkeypatch, block_length):
    monkeypatch.setattr(byte_stream, "BATCH_VALUES", block_length)
    tags = np.cumsum([overflows * 2**25 + 9 for overflows in (0, 127, 128, 129, 1, 256, 10**6, 2)])
    assert read_all(write_ptu(path, encode_t2(tags)))[1].tolist() == tags.tolist()


def test_times_beyond_float_precision_stay_exact(path):
    overflows = np.full(300, 0xFFFFFFFF)
    write_ptu(path, [*overflows, 1, 2, 5])
    start = 300 * (2**25 - 1) * 2**25
    assert read_all(path)[1].tolist() == [start + 1, start + 2, start + 5]


def test_markers_are_dropped_and_a_single_channel_is_auto_selected(path):
    write_ptu(path, encode_t2([5, 10, 20, 30], [MARKER_KIND, 3, MARKER_KIND, 3]))
    assert read_all(path)[1].tolist() == [10, 30]


def test_sync_pulses_are_not_photons_of_channel_0(path):
    write_ptu(path, encode_t2([5, 10, 20, 30, 40], [SYNC_KIND, 0, SYNC_KIND, 0, SYNC_KIND]))
    assert read_all(path, 0)[1].tolist() == [10, 30]
    assert read_all(path, "sync")[1].tolist() == [5, 20, 40]
    with pytest.raises(PhotonestError, match=r"channel 0 \(2 photons\), channel sync \(3 photons\)"):
        read_all(path)


def test_second_channel_is_detected_in_a_late_block(path, monkeypatch):
    monkeypatch.setattr(byte_stream, "BATCH_VALUES", 16)
    write_ptu(path, encode_t2(range(100), [0] * 90 + [2] + [0] * 9))
    with pytest.raises(PhotonestError, match=r"--channel.*0 \(99 photons\), channel 2 \(1 photons\)"):
        read_all(path)


@pytest.mark.parametrize(
    ("channel", "message"),
    [
        (1, r"holds no photons.*channel 0 \(3 photons\)"),
        (1.5, "a channel is an integer"),
        ("two", "channel two holds no photons"),
    ],
)
def test_invalid_channel_raises(path, channel, message):
    with pytest.raises(PhotonestError, match=message):
        read_all(write_ptu(path, [1, 2, 3]), channel)


@pytest.mark.parametrize("block_length", [2, 3, 100])
def test_backward_step_error_has_the_record_index(path, monkeypatch, block_length):
    monkeypatch.setattr(byte_stream, "BATCH_VALUES", block_length)
    write_ptu(path, encode_t2([10, 15, 30, 20, 40], [0, MARKER_KIND, 0, 0, 0]))
    with pytest.raises(PhotonestError, match=r"backwards at record 3 .* from tick 30 to 20"):
        read_all(path)


@pytest.mark.parametrize(
    ("records", "tags", "message"),
    [
        ([1, 2, 3], {"TTResult_NumberOfRecords": 5}, "truncated.*after 3 of its 5 records"),
        ([1, 2, 3], {"TTResult_NumberOfRecords": 2}, "counts 2 records, but more data follow from byte 360"),
        ([1, 2, 3], {"MeasDesc_GlobalResolution": 0.0}, "tick of 0.0 s"),
        ([1, 2, 3], {"Measurement_Mode": 3}, "mode does not fit"),
        ([1, 2, 3], {"TTResultFormat_TTTRRecType": 7}, "header is truncated or damaged"),
        ([1, 100 << 25, 3], {}, "record 1 .* unknown record type"),
        ([0xFE000001], {}, "no photons"),
        ([], {}, "no photons"),
    ],
)
def test_invalid_file_raises(path, records, tags, message):
    with pytest.raises(PhotonestError, match=message):
        read_all(write_ptu(path, records, **tags))


def test_truncation_at_any_byte_raises(path):
    data = write_ptu(path, [1, 2, 3]).read_bytes()
    for length in range(6, len(data)):
        path.write_bytes(data[:length])
        with pytest.raises(PhotonestError, match="truncated"):
            read_all(path)


def test_header_loss_flags_are_reported(path):
    write_ptu(path, [1, 2], TTResult_MDescWarningFlags=0x80, TTResult_StopReason=-2)
    source = read_all(path)[0]
    assert "EVENTS_DROPPED" in source.statistics.unplaced_losses[0]
    assert "unknown position" in source.statistics.format_summary()[0]
    assert "FIFO_OVERRUN" in source.warnings[0]


@pytest.mark.parametrize("record_type", list(ptufile.PtuRecordType))
def test_every_record_type_agrees_with_ptufile(path, monkeypatch, record_type):
    monkeypatch.setattr(byte_stream, "BATCH_VALUES", 37)
    rng, is_t3 = np.random.default_rng(0), record_type.name.endswith("T3")
    if record_type.name.startswith("PicoHarp"):
        photons = rng.integers(1 << 28, 5 << 28, 500)
        special_records = [0xF0000000, 0xF0020002]
    else:
        photons = rng.integers(0, 8 << 25, 500)
        special_records = [0xFE000000, 0xFE000001, 0xFE000005, MARKER_KIND << 25 | 7]
    raw = np.where(rng.random(500) < 0.7, photons, rng.choice(special_records, 500))
    write_ptu(path, raw, int(record_type), Measurement_Mode=3 if is_t3 else 2)
    with path.open("rb") as file:
        expected = ptufile.PtuFile(file).decode_records()
        blocks = read_contents(file, ReadOptions()).blocks
        actual = [np.stack([b.channels, b.ticks, b.fine_ticks if is_t3 else b.ticks]) for b in blocks]
    channels, ticks, fine = np.concatenate(actual, axis=1)
    is_photon = expected["channel"] >= 0
    assert (channels < SYNC).tolist() == is_photon.tolist()
    for values, name in ((channels, "channel"), (ticks, "time"), (fine, "dtime" if is_t3 else "time")):
        assert values[is_photon].tolist() == expected[name][is_photon].tolist()


def test_t3_time_is_the_sync_time_plus_dtime_even_after_most_of_an_hour(path):
    period_s, overflows = 1.2495520355952392e-08, 2 * 10**5
    raw = [*[0xFE0003FF] * overflows, 1 << 25 | 600 << 10 | 5, 100 << 10 | 5, 3 << 10 | 6]
    write_ptu(path, raw, 0x01010304, Measurement_Mode=3, MeasDesc_GlobalResolution=period_s)
    source, tags = read_all(path, "0,1")
    assert source.unit_s == 1e-12
    assert np.diff(tags) == pytest.approx([500 * 8, 12495.52 - 597 * 8], abs=1)
    assert tags[0] * 1e-12 == pytest.approx((overflows * 1023 * 1024 + 5) * period_s, abs=1e-9)


def test_header_past_the_limit_is_rejected_without_reading_it(path):
    path.write_bytes(b"PQTTTR\0\x001.0.00\0\0" + struct.pack("<32siIq", b"Note", -1, 0x4001FFFF, 2**40))
    with pytest.raises(PhotonestError, match="longer than 16777216 bytes"):
        read_all(path)
