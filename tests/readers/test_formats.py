import contextlib
import io

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import savemat

from photonest.readers.formats import read_source
from photonest.readers.options import ReadOptions
from photonest.support.errors import PhotonestError
from ptu_files import PICOHARP, encode_t2, pack_hydraharp_file, pack_picoharp_file, write_ptu
from read_files import ShortReadStream, read_all, read_bytes
from tag_files import (
    encode_npy,
    encode_npz,
    encode_photon_hdf5,
    encode_qutag,
    encode_spc,
    encode_swabian,
    pack_spc_file,
)

TAGS = [5, 70, 70, 900, 4000]
STREAMS = [
    "ptu",
    "pt2",
    "ht2",
    "spc",
    "spc-6xx-256",
    "spc-6xx-4096",
    "spc-qc",
    "qutag",
    "swabian",
    "int64",
    "csv",
]


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """The same tags in every format, with the options that each needs."""
    ptu = write_ptu(tmp_path_factory.mktemp("formats") / "a.ptu", encode_t2(TAGS)).read_bytes()
    return {
        "ptu": (ptu, {}),
        "spc": (encode_spc(TAGS), {"format": "spc"}),
        "pt2": (pack_picoharp_file(encode_t2(TAGS, 1, PICOHARP), mode=2), {}),
        "ht2": (pack_hydraharp_file(encode_t2(TAGS), mode=2), {}),
        "spc-6xx-256": (pack_spc_file("spc-6xx-256", TAGS, [1] * 5), {"format": "spc-6xx-256"}),
        "spc-6xx-4096": (pack_spc_file("spc-6xx-4096", TAGS, [1] * 5), {"format": "spc-6xx-4096"}),
        "spc-qc": (pack_spc_file("qc-x04", TAGS, [1] * 5), {"format": "spc-qc"}),
        "qutag": (encode_qutag((2, tag) for tag in TAGS), {}),
        "swabian": (encode_swabian((0, 2, tag) for tag in TAGS), {"format": "swabian"}),
        "int64": (np.array(TAGS, "<i8").tobytes(), {"format": "int64", "unit": "ps"}),
        "csv": (("Channel;Time tag (ps)\r\n" + "".join(f"2;{tag}\r\n" for tag in TAGS)).encode(), {}),
        "hdf5": (encode_photon_hdf5(TAGS, detectors=[1] * 5), {}),
        "npy": (encode_npy(np.array(TAGS, "u4")), {"holds": "timestamps", "unit": "4ps"}),
        "npz": (encode_npz(timestamps_ps=TAGS, channel=[3] * 5, power=[1.5]), {}),
    }


@pytest.mark.parametrize("name", [*STREAMS, "hdf5", "npy", "npz"])
def test_every_format_gives_the_same_tags(samples, name):
    data, options = samples[name]
    source, tags = read_bytes(data, **options)
    assert (source.holds, tags) == ("tags", TAGS)


@pytest.mark.parametrize("step", [1, 3, 50])
@pytest.mark.parametrize("name", STREAMS)
def test_stream_yields_each_tag_without_lookahead(samples, name, step):
    data, options = samples[name]
    stream = ShortReadStream(data, step)
    source = read_source(io.BufferedReader(stream), ReadOptions.parse(**options))
    arrivals = [(tag, stream.position) for batch in source.batches for tag in batch.values.tolist()]
    assert [tag for tag, _ in arrivals] == TAGS
    assert step > 3 or len({position for _, position in arrivals}) == len(TAGS)


@pytest.mark.parametrize("name", STREAMS)
def test_growing_file_may_end_inside_a_record(samples, name):
    data, options = samples[name]
    assert read_bytes(data[:-3], growing=True, **options)[1] == TAGS[:-1]


@pytest.mark.parametrize("step", [None, 7])
@pytest.mark.parametrize("name", STREAMS[:-1])
def test_finished_file_with_a_partial_record_raises(samples, name, step):
    data, options = samples[name]
    with pytest.raises(PhotonestError, match=f"truncated: it ends at byte {len(data) - 3}"):
        read_bytes(data[:-3], step, **options)


@pytest.mark.parametrize("name", [*STREAMS, "npy", "npz"])
@settings(derandomize=True, deadline=None, max_examples=120)
@given(st.lists(st.tuples(st.integers(0, 10**4), st.binary(max_size=8)), max_size=3), st.binary(max_size=32))
def test_damage_gives_ordered_tags_or_a_clear_error(samples, name, patches, tail):
    data, options = bytearray(samples[name][0]), samples[name][1]
    for offset, patch in patches:
        data[offset % len(data) : offset % len(data) + len(patch)] = patch
    with contextlib.suppress(PhotonestError):
        tags = [tag for tag in read_bytes(bytes(data + tail), **options)[1] if tag != "gap"]
        assert tags == sorted(tags)


@pytest.mark.parametrize(("version", "name"), [("5", "delays.dat"), ("4", "delays.mat")])
def test_matlab_files_are_detected(tmp_path, version, name):
    savemat(tmp_path / name, {"delay_ns": [[3.0, 1.0, 2.0]]}, appendmat=False, format=version)
    source, delays = read_all(tmp_path / name)
    assert (source.unit_s, delays.tolist()) == (1e-9, [3, 1, 2])


@pytest.mark.parametrize("step", [None, 1])
def test_utf16_text_needs_its_encoding(step):
    data = "delay\n2\n1\n".encode("utf-16")
    assert read_bytes(data, step, encoding="utf-16")[1] == [2, 1]
    with pytest.raises(PhotonestError, match="--encoding utf-16"):
        read_bytes(data, step)


@pytest.mark.parametrize("title", ["MATLAB export", "HydraHarp run 3", "PicoHarp 300 data", "PAR1"])
def test_title_that_resembles_a_signature_is_text(title):
    assert read_bytes(f"{title}\ndelay\n2\n1\n".encode(), 1)[1] == [2, 1]


@pytest.mark.parametrize(
    ("name", "channel", "expected"),
    [("ptu", None, 1), ("qutag", 2, 1), ("csv", None, 1), ("int64", None, None)],
)
def test_channel_count(samples, name, channel, expected):
    data, options = samples[name]
    assert read_bytes(data, channel=channel, **options)[0].channel_count == expected


def test_spc_overflows_markers_invalid_photons_and_gaps(tmp_path):
    words = [7, 0x40000009, 0xC0000003, 0x0123000A, 0x80000011, 0xD0001002, 0x20000004, 0x1005]
    (tmp_path / "a.SPC").write_bytes(encode_spc(words))
    assert read_all(tmp_path / "a.SPC", 0)[0].unit_s == 50e-9
    source, stream = read_bytes(encode_spc(words), format="spc", channel=0)
    assert stream == [7, 4096 + 9, 4 * 4096 + 10, "gap", 5 * 4096 + 4]
    assert +source.statistics.dropped == {"overflow": 1, "marker": 1, "invalid": 1, "other channel": 1}
    assert source.statistics.losses == [("FIFO full (GAP)", 6)]


def test_hdf5_nanotimes_count_only_on_the_lasers_clock():
    fine = {"nanotimes": [100, 3], "nanotimes_specs__tcspc_unit": 16e-12}
    source, tags = read_bytes(
        encode_photon_hdf5([1, 2], measurement_specs__laser_repetition_rate=1e8, **fine)
    )
    assert (source.unit_s, tags) == (1e-12, [11600, 20048])
    source, tags = read_bytes(
        encode_photon_hdf5([1, 2], measurement_specs__laser_repetition_rate=8e7, **fine)
    )
    assert (source.unit_s, tags, len(source.warnings)) == (1e-8, [1, 2], 1)


def test_hdf5_markers_are_not_photons():
    data = encode_photon_hdf5(
        [1, 2, 3], detectors=[0, 9, 0], measurement_specs__detectors_specs__non_photon_id1=[9]
    )
    assert read_bytes(data)[1] == [1, 3]


@pytest.mark.parametrize(
    ("text", "options", "tags"),
    [
        (
            "timestamp_ps\n260182250071847301\n260182250071847302\n",
            {},
            [260182250071847301, 260182250071847302],
        ),
        (
            "timestamp_s\n260182.250071847301\n260182.250071847302\n",
            {},
            [260182250071847301, 260182250071847302],
        ),
        ("timestamp_s\n1800000000.000000001\n1800000000.000000003\n", {}, [0, 2000]),
        ("Timestamp;2026-03-01\nArrival time [ns]\n1\n2,5\n", {}, [1000, 2500]),
        ("time_us\n1.5\n2\n", {"holds": "timestamps"}, [1500000, 2000000]),
        ("# run 4\n15\n20\n", {"holds": "timestamps", "unit": "81ps"}, [15, 20]),
        ("delay,timestamp_ps\n1,2\n", {"holds": "timestamps"}, [2]),
        ("timestamp_ps,ch\n1,sync\n2,1\n3,2.0\n", {"channel": "1,2"}, [2, 3]),
    ],
)
@pytest.mark.parametrize("step", [None, 1])
def test_timestamps_in_text_are_exact(text, options, tags, step):
    assert read_bytes(text.encode(), step, **options)[1] == tags


@pytest.mark.parametrize("step", [None, 1])
def test_text_stream_is_buffered_until_its_notation_is_unambiguous(step):
    assert read_bytes(b"delay\n3\n1,250\n0,125\n", step)[1] == [3, 1.25, 0.125]
    for text in (b"delay\n26.000\n812\n", b"delay\n812\n26.000\n"):
        with pytest.raises(PhotonestError, match="could mark decimals"):
            read_bytes(text, step)


def test_array_content_is_selected_by_name_or_option():
    source, delays = read_bytes(encode_npz(delay_ns=np.ones((2, 3), order="F"), power=[1]))
    assert (source.unit_s, source.record_length, delays) == (1e-9, 3, [[1] * 3] * 2)
    assert read_bytes(encode_npz(arr_0=[2.5]))[1] == [2.5]
    assert read_bytes(encode_npy(np.arange(99)), holds="delays")[1] == list(range(99))
    assert read_bytes(encode_npy([1.5e-9, 2.0]), holds="timestamps", unit="s")[1] == [1500, 2 * 10**12]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (b"time_ns\n1\n2\n", {}, "--holds"),
        (b"timestamp\n1\n2\n", {}, "no unit of time"),
        (b"timestamp_ns\n1\n", {"unit": "ps"}, "its own unit, 1e-09 s"),
        (b"delay_lifetimes\n1\n", {"unit": "ps"}, "its own unit, lifetimes"),
        (b"timestamp\n1.5\n", {"unit": "4ps"}, "line 2.*must be an integer"),
        (b"timestamp_s\n1\n1e30\n", {}, "line 3.*too far"),
        (b"timestamp_ps,channel\n1,0\n2,\n", {}, "line 3: a channel"),
        (b"timestamp_ps,channel,detector\n1,0,0\n", {}, "several columns hold channels"),
        (b"15,1\n20,2\n", {"holds": "timestamps", "unit": "ps"}, "no column named"),
        (encode_npy(np.arange(99)), {}, "only increase"),
        (encode_npy(np.ones(3, "f4")), {"holds": "timestamps", "unit": "s"}, "float32 does not hold"),
        (encode_npy(np.ones((3, 2), int)), {"holds": "timestamps", "unit": "s"}, "one dimension"),
        (encode_npy(np.ones(3)), {"step": 9}, "only from a finished file"),
        (encode_npz(a=[1], b=[2]), {}, "holds a, b"),
        (encode_npz(delay=np.array([None])), {}, "pickled"),
        (encode_npz(timestamp_ps=[1, 2], channel=[1]), {}, "one for each timestamp"),
        (encode_npz(delay=[1])[:-9], {}, "truncated or damaged"),
        (encode_photon_hdf5([1, 2])[:-9], {}, "truncated or damaged"),
        (encode_photon_hdf5([1.5]), {}, "must be integers"),
        (encode_photon_hdf5([1], unit_s="ns"), {}, "not Photon-HDF5"),
        (encode_photon_hdf5([1, 2], detectors=[0]), {}, "differ in length"),
        (encode_photon_hdf5([1], detectors=h5py.ExternalLink("other.h5", "/a")), {}, "is a link"),
        (encode_qutag([(1, 5)]), {"holds": "delays"}, "holds timestamps"),
        (encode_qutag([(1, 5)]), {"unit": "ns"}, "its own unit"),
        (encode_qutag([(40000, 5)]), {}, "compressed format"),
        (encode_qutag([(1, 2**63 - 1)]), {}, "record 0 .* 2\\^62"),
        (encode_swabian([(0, 1, 5)]), {}, "--input-format"),
        (encode_swabian([(9, 1, 5)]), {"format": "swabian"}, "unknown record type"),
        (encode_swabian((0, n, 5) for n in range(2000)), {"format": "swabian"}, "over 1024 channels"),
        (encode_spc([1], header=500), {"format": "spc"}, "not a FIFO file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_input_raises_a_specific_error(data, options, message):
    with pytest.raises(PhotonestError, match=message):
        read_bytes(data, **options)
