"""Damaged bundles, data sets and vendor reports are read correctly or raise `PhotonestError`."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from mutations import configure_fuzzing, edit_tree, generate_values, scalars, splice_bytes
from photonest.datasets.shards import load_data_set
from photonest.model import serialization
from photonest.model.delay_code import DelayCode
from photonest.model.reference import Reference
from photonest.platforms import reports
from photonest.streaming.estimator import Estimator
from photonest.support.errors import PhotonestError
from random_models import make_random_bundle
from vendor_mocks import make_timing_report, make_utilization_report

DATA_SET = Path(__file__).parents[1] / "datasets/version_1"
MANIFEST = json.loads((DATA_SET / "manifest.json").read_text())
json_values = generate_values(scalars | st.none())


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@pytest.fixture(scope="module")
def stored_bundle(directory):
    bundle = make_random_bundle(
        lifetime_s=26e-9, windows=(4, 9), members=1, hidden=(3,), code=DelayCode(9, 2, 3)
    )
    serialization.save_bundle(bundle, directory / "intact.photonest")
    with np.load(directory / "intact.photonest") as stored:
        arrays = dict(stored)
    manifest = json.loads(arrays.pop("manifest").tobytes())
    del manifest["checksum"]
    return manifest, arrays


@configure_fuzzing(250)
@given(st.data())
def test_bundle_with_any_manifest_estimates_or_is_rejected(directory, stored_bundle, data):
    manifest, arrays = stored_bundle
    manifest = data.draw(edit_tree(manifest, json_values))
    manifest["checksum"] = serialization._compute_checksum(
        manifest, arrays
    )  # as another program that writes bundles would
    np.savez(
        directory / "edited.npz", manifest=np.frombuffer(json.dumps(manifest).encode(), np.uint8), **arrays
    )
    with suppress(PhotonestError):
        bundle = serialization.load_bundle(directory / "edited.npz")
        estimates = Estimator(bundle, backend=Reference(bundle.network)).feed(np.ones(18))
        assert np.isfinite(estimates.means).all()
        assert (estimates.sigmas > 0).all()


def assert_unchanged_or_refused(directory, name, content):
    copy = shutil.copytree(DATA_SET, directory / "data", dirs_exist_ok=True)
    (copy / name).write_bytes(content)
    with suppress(PhotonestError):
        actual, expected = load_data_set(copy), load_data_set(DATA_SET)
        for array in ("ticks", "lengths", "labels", "tick"):
            np.testing.assert_array_equal(getattr(actual, array), getattr(expected, array))
        assert 0 <= actual.code.encode(actual.ticks).max() < actual.code.size


@configure_fuzzing(200)
@given(edit_tree(MANIFEST | {"libraries": {}}, json_values).map(json.dumps))
@example("[" * 5000)
@example(json.dumps(MANIFEST | {"shards": 2.0}))
@example(json.dumps(MANIFEST | {"code": None}))
@example(json.dumps(MANIFEST | {"code": MANIFEST["code"] | {"mantissa_bits": -1}}))
def test_data_set_with_any_manifest_is_unchanged_or_rejected(directory, text):
    assert_unchanged_or_refused(directory, "manifest.json", text.encode())


@configure_fuzzing(200)
@given(st.data())
def test_damaged_shard_is_unchanged_or_rejected(directory, data):
    shard = bytearray((DATA_SET / "shard-00001.npz").read_bytes())
    shard[data.draw(st.integers(0, len(shard) - 1))] ^= data.draw(st.integers(1, 255))
    assert_unchanged_or_refused(directory, "shard-00001.npz", shard)


REPORTS = [
    (reports.read_timing, make_timing_report()),
    (reports.read_utilization, make_utilization_report()),
    (reports.read_hls_period_ns, "<EstimatedClockPeriod>7.3</EstimatedClockPeriod>"),
    (lambda path: reports.check_registers(path, {"window": 24}), "#define X_CONTROL_ADDR_WINDOW_DATA 0x18\n"),
]


@pytest.mark.parametrize(("read", "text"), REPORTS, ids=["timing", "utilization", "period", "registers"])
@configure_fuzzing(60)
@given(st.data())
def test_damaged_report_is_read_or_rejected(directory, read, text, data):
    (directory / "report").write_bytes(
        data.draw(splice_bytes(text.encode(), [b"-", b".", b"z", b"\n", b"|"]))
    )
    with suppress(PhotonestError):
        assert "nan" not in repr(read(directory / "report"))


def test_truncated_report_never_passes_failed_timing(directory):
    text = make_timing_report(pulse="-0.001")
    for length in range(text.index("-0.001"), text.index("-0.001") + 8):
        (directory / "report").write_text(text[:length])
        with suppress(PhotonestError):
            assert not reports.read_timing(directory / "report").met
