import numpy as np
import pytest

from photonest.support.errors import PhotonestError
from ptu_files import (
    HYDRAHARP_V1,
    HYDRAHARP_V2,
    PICOHARP,
    draw_random_tags,
    encode_t2,
    pack_hydraharp_file,
    pack_picoharp_file,
)
from read_files import read_bytes

TAGS = draw_random_tags(0, 200, mean_ticks=8e7)
CHANNELS = np.random.default_rng(1).integers(0, 2, len(TAGS))


@pytest.mark.parametrize("step", [None, 5])
@pytest.mark.parametrize(
    ("data", "container", "tick_s"),
    [
        (pack_picoharp_file(encode_t2(TAGS, CHANNELS, PICOHARP), 2, image_words=3), "PT2", 4e-12),
        (pack_hydraharp_file(encode_t2(TAGS, CHANNELS, HYDRAHARP_V1), 2, "1.0", input_count=2), "HT2", 5e-13),
        (pack_hydraharp_file(encode_t2(TAGS, CHANNELS, HYDRAHARP_V2), 2, image_words=8), "HT2", 1e-12),
    ],
    ids=["pt2", "ht2-1.0", "ht2-2.0"],
)
def test_t2_ticks(data, container, tick_s, step):
    source, tags = read_bytes(data, step, channel=1)
    assert container in source.format
    assert (source.unit_s, tags) == (tick_s, TAGS[CHANNELS == 1].tolist())


def test_pt3_time_is_sync_time_plus_dtime():
    records = [1 << 28 | 100 << 16 | 3, 0xF0000000, 0xF0020004, 1 << 28 | 7 << 16 | 5]
    source, tags = read_bytes(pack_picoharp_file(records, 3, sync_rate_hz=10**7, resolution_ns=0.032))
    assert (source.unit_s, tags) == (1e-12, [3 * 10**5 + 3200, (2**16 + 5) * 10**5 + 224])


@pytest.mark.parametrize(("version", "overflow_count"), [("1.0", 1), ("2.0", 3)])
def test_ht3_overflow_records_are_counted_only_in_version_2(version, overflow_count):
    data = pack_hydraharp_file([100 << 10 | 3, 0xFE000003, 7 << 10 | 5], 3, version, sync_rate_hz=10**7)
    assert read_bytes(data)[1] == [3 * 10**5 + 1600, (overflow_count * 1024 + 5) * 10**5 + 112]


def test_early_stop_is_reported():
    assert "OVERFLOW" in read_bytes(pack_picoharp_file([1, 2], 2, stop_reason=2))[0].warnings[0]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pack_picoharp_file([1], 0), "PicoHarp 300 histogram"),
        (pack_hydraharp_file([1], 0), "HydraHarp histogram"),
        (pack_hydraharp_file([1], 2, "3.0"), "version '3.0'"),
        (pack_hydraharp_file([1], 3), "sync rate"),
        (pack_hydraharp_file([1], 2, input_count=-1), "header is damaged"),
        (pack_hydraharp_file([1], 2)[:500], "ends at byte 500, in its HydraHarp header"),
        (b"TimeHarp 200".ljust(400, b"\0"), "TimeHarp 200"),
        (b"PQHISTO".ljust(400, b"\0"), "PHU histogram"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_file_is_rejected_by_name(data, message):
    with pytest.raises(PhotonestError, match=message):
        read_bytes(data)
