import gzip

import numpy as np
import pytest

from photonest.readers import byte_stream
from photonest.support.errors import PhotonestError
from read_files import read_bytes, read_input
from tag_files import encode_spc, pack_spc_file, pack_spc_setup

LAYOUTS = {
    "spc": ("SPC-1xx", 50e-9, 16),
    "spc-6xx-256": ("256-channel", 50e-9, 8),
    "spc-6xx-4096": ("4096-channel", 50e-9, 200),
    "qc-x04": ("SPC-QC", 2.048131e-9, 4),
    "qc-x06": ("SPC-QC", 2.048131e-9, 6),
}
SPARSE_TICKS = [2**17 * index + 300 for index in range(1, 400)]
"""Each photon follows an overflow, so the times rise in both 32-bit layouts."""


@pytest.mark.parametrize("block_length", [3, 2**17])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_is_detected_and_decoded(tmp_path, monkeypatch, layout, block_length):
    monkeypatch.setattr(byte_stream, "BATCH_VALUES", block_length)
    module_name, tick_s, channel_count = LAYOUTS[layout]
    rng = np.random.default_rng(0)
    delays = rng.integers(3, 3000, 600)
    delays[[100, 400]] = (3 * 2**24, 2**24) if "6xx" in layout else (3 * 2**12, 2**17)
    ticks, channels = delays.cumsum(), rng.choice([0, 1, channel_count - 1], 600)
    path = tmp_path / "run.spc"
    path.write_bytes(pack_spc_file(layout, ticks, channels))
    source, tags = read_input(path, channel=channel_count - 1)
    assert module_name in source.format
    assert source.unit_s == pytest.approx(tick_s, rel=1e-12)
    assert tags == ticks[channels == channel_count - 1].tolist()


@pytest.mark.parametrize(("layout", "module_code"), [("spc", 0x28), ("spc-6xx-256", 0x22)])
@pytest.mark.parametrize("name", ["run.spc", "run.spc.gz"])
def test_ambiguous_records_need_a_setup_file_or_the_option(tmp_path, layout, module_code, name):
    data, path = pack_spc_file(layout, SPARSE_TICKS, [0] * len(SPARSE_TICKS)), tmp_path / name
    path.write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    with pytest.raises(PhotonestError, match=r"several .* layouts.*--input-format: spc .*spc-6xx-256"):
        read_input(path)
    assert read_input(path, format=layout)[1] == SPARSE_TICKS
    (tmp_path / "run.set").write_bytes(pack_spc_setup(module_code))
    assert read_input(path)[1] == SPARSE_TICKS


def test_constant_micro_times_do_not_make_a_file_ambiguous(tmp_path):
    ticks = [5, *range(5, 4000, 9)]
    (tmp_path / "run.spc").write_bytes(encode_spc(ticks))
    assert read_input(tmp_path / "run.spc")[1] == ticks


@pytest.mark.parametrize(
    ("layout", "module_code", "options", "message"),
    [
        ("spc", 0x29, {}, "DPC-230"),
        ("spc-6xx-4096", 0x28, {}, "module in the .set file.*--input-format"),
        ("qc-x04", None, {"format": "spc"}, "not a FIFO file.*spc-qc"),
        ("spc", None, {"format": "spc-6xx-4096"}, "not a FIFO file"),
    ],
)
def test_mismatched_layout_is_rejected(tmp_path, layout, module_code, options, message):
    (tmp_path / "run.spc").write_bytes(pack_spc_file(layout, [5, 9], [0, 0]))
    if module_code:
        (tmp_path / "run.SET").write_bytes(pack_spc_setup(module_code))
    with pytest.raises(PhotonestError, match=message):
        read_input(tmp_path / "run.spc", **options)


def test_random_bytes_fit_no_layout(tmp_path):
    (tmp_path / "run.spc").write_bytes(encode_spc([]) + np.random.default_rng(0).bytes(4000))
    with pytest.raises(PhotonestError, match=r"fit no .*--input-format"):
        read_input(tmp_path / "run.spc")


@pytest.mark.parametrize(
    ("format_name", "data", "expected"),
    [
        ("spc-6xx-256", encode_spc([0x0500, 0x80000600, 0x60000700]), [5, "gap", 2**17 + 7]),
        (
            "spc-6xx-4096",
            np.array([0x1000, 500, 0, 1, 0, 5, 0x1000, 0, 6, 0x6000, 1, 7], "<u2").tobytes(),
            [5, "gap", 2**24 + 2**16 + 7],
        ),
        (
            "spc-qc",
            encode_spc([5, 0x40001006, 0xC0000007, 0x80000000, 8], header=0x851F4083),
            [5, "gap", 4096 + 8],
        ),
        (
            "spc-qc",
            encode_spc([5, 0xA0001006, 0xC0000007, 0x80000000, 8], header=0x859F4083),
            [5, "gap", 4096 + 8],
        ),
    ],
    ids=["6xx-256", "6xx-4096", "qc-x04", "qc-x06"],
)
def test_gap_flags_markers_and_invalid_photons(format_name, data, expected):
    source, values = read_bytes(data, format=format_name)
    assert values == expected
    assert source.statistics.loss_counts == {"FIFO full (GAP)": 1}


def test_qc_routing_signal_extends_the_input_number():
    data = encode_spc([0x10002005, 0x10000006], header=0x951F4083)
    assert read_bytes(data, format="spc-qc", channel=2 * 4 + 1)[1] == [5]
