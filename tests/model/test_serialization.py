import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from edge_case_models import make_bundle, make_edge_case_convolutions
from photonest.model import serialization
from photonest.model.delay_code import DelayCode
from photonest.model.marking import Marking, Modulation
from photonest.model.serialization import BUNDLE_NAME, find_bundle, load_bundle, save_bundle
from photonest.support.errors import PhotonestError
from random_models import make_random_bundle

BUNDLE = replace(
    make_random_bundle(
        lifetime_s=26e-9, windows=(4, 9), parameters=2, members=2, hidden=(3,), code=DelayCode(9, 2, 3)
    ),
    experiment={"system": {"name": "two-level, Ω = γ"}},  # noqa: RUF001
    quality={"rmse": 0.1 + 0.2},
)


@pytest.fixture
def path(tmp_path):
    save_bundle(BUNDLE, tmp_path / BUNDLE_NAME)
    return tmp_path / BUNDLE_NAME


def assert_is_the_bundle(loaded):
    assert loaded.network.design_id == BUNDLE.network.design_id
    for name in ("parameters", "tick", "lifetime_s", "alarm", "experiment", "quality"):
        assert getattr(loaded, name) == getattr(BUNDLE, name)
    np.testing.assert_array_equal(loaded.golden_ticks, BUNDLE.golden_ticks, strict=True)
    np.testing.assert_array_equal(loaded.golden_words, BUNDLE.golden_words, strict=True)


def rewrite_bundle(path, manifest_changes=None, **array_changes):
    with np.load(path) as archive:
        arrays = dict(archive) | array_changes
    manifest = json.loads(arrays["manifest"].tobytes()) | (manifest_changes or {})
    arrays["manifest"] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    with path.open("wb") as file:
        np.savez(file, **arrays)


def test_round_trip(path):
    assert_is_the_bundle(load_bundle(path))
    rewrite_bundle(path)
    assert_is_the_bundle(load_bundle(path))


def make_marked_bundle():
    marking = Marking(Modulation("delta", 0.25, 300.0), channel_count=2)
    return make_random_bundle(members=1, code=DelayCode(9, 2, 3), marking=marking, tracked_count=1)


def test_round_trip_with_marks_and_a_tracked_quantity(path):
    bundle = make_marked_bundle()
    save_bundle(bundle, path)
    loaded = load_bundle(path)
    assert (loaded.marking, loaded.tracked) == (bundle.marking, bundle.tracked)
    assert loaded.network.code == DelayCode(9, 2, 3, mark_bits=2, tracked_count=1)
    assert loaded.network.design_id == bundle.network.design_id


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"marking": Marking()}, "marking must have 1 or 2 channels and mark_bits=2"),
        ({"marking": Marking(channel_count=4)}, "marking must have 1 or 2 channels"),
        ({"marking": Marking(Modulation("delta", 0.25, 0.0), 2)}, "marking.modulation.period"),
        ({"tracked": ()}, "must equal tracked_count=1"),
    ],
)
def test_metadata_that_contradicts_the_delay_word_is_rejected(path, changes, message):
    with pytest.raises(PhotonestError, match=message):
        save_bundle(replace(make_marked_bundle(), **changes), path)
        load_bundle(path)


def test_a_model_is_a_file_a_directory_or_a_shipped_name(path, monkeypatch):
    monkeypatch.setattr(serialization, "SHIPPED", path.parent)
    assert find_bundle(str(path)) == find_bundle(path.parent) == find_bundle("model") == path
    with pytest.raises(PhotonestError, match=r"no model 'modle'.*one of: model"):
        find_bundle("modle")


def test_an_unfinished_build_directory_is_reported(tmp_path):
    with pytest.raises(PhotonestError, match="finish it with `photonest build`"):
        load_bundle(tmp_path)


@pytest.mark.parametrize("length_fraction", [0, 0.001, 0.5, 0.999])
def test_a_truncated_file_is_rejected(path, length_fraction):
    contents = path.read_bytes()
    path.write_bytes(contents[: int(length_fraction * len(contents))])
    with pytest.raises(PhotonestError, match="is damaged or is not a photonest bundle"):
        load_bundle(path)


def test_a_flipped_bit_is_rejected_or_changes_nothing(path):
    """An archive has bits that mean nothing here, such as its dates."""
    contents, rejected_count = path.read_bytes(), 0
    for bit in np.random.default_rng(0).integers(0, 8 * len(contents), 150):
        corrupted = bytearray(contents)
        corrupted[bit // 8] ^= 1 << int(bit % 8)
        path.write_bytes(corrupted)
        try:
            assert_is_the_bundle(load_bundle(path))
        except PhotonestError:
            rejected_count += 1
    assert rejected_count > 75


def test_another_archive_is_rejected(tmp_path):
    np.savez(tmp_path / "delays.npz", delays=np.ones(3))
    with pytest.raises(PhotonestError, match="not a photonest bundle"):
        load_bundle(tmp_path / "delays.npz")


@pytest.mark.parametrize(
    "changes", [{"manifest_changes": {"tick": 1.0}}, {"network.table": -BUNDLE.network.table}]
)
def test_an_edit_breaks_the_checksum(path, changes):
    rewrite_bundle(path, **changes)
    with pytest.raises(PhotonestError, match=r"do not match manifest\.checksum"):
        load_bundle(path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"golden_words": BUNDLE.golden_words + 1}, r"golden_words must equal .* got 48 mismatched words"),
        ({"parameters": BUNDLE.parameters[:1]}, r"len\(parameters\) must equal parameter_count=2, got 1"),
        ({"alarm": replace(BUNDLE.alarm, false_alarm_rate=3.0)}, r"alarm.false_alarm_rate .* 1\], got 3.0"),
        ({"tick": 0.0}, "tick must be in .* got 0.0"),
    ],
)
def test_an_inconsistent_bundle_is_rejected(path, changes, message):
    save_bundle(replace(BUNDLE, **changes), path)
    with pytest.raises(PhotonestError, match=message):
        load_bundle(path)


def test_a_newer_format_is_rejected_by_name(path):
    rewrite_bundle(path, {"format_version": 99})
    with pytest.raises(PhotonestError, match=r"format version 99.*upgrade photonest"):
        load_bundle(path)


class TouchesWhenUnpickled:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return Path.touch, (self.marker,)


def test_pickled_arrays_are_rejected_unread(path):
    marker = path.with_name("unpickled")
    rewrite_bundle(path, golden_words=np.array([TouchesWhenUnpickled(marker)]))
    with pytest.raises(PhotonestError, match="damaged"):
        load_bundle(path)
    assert not marker.exists()


def test_a_small_file_that_unpacks_past_the_limit_is_rejected(path, monkeypatch):
    monkeypatch.setattr(serialization, "MAX_UNPACKED_BYTES", 2**20)
    save_bundle(replace(BUNDLE, golden_ticks=np.zeros((2**16, 9), np.uint32)), path)
    assert path.stat().st_size < 2**16
    with pytest.raises(PhotonestError, match="at most 1 MiB"):
        load_bundle(path)


def test_convolutions_biases_and_ranges_round_trip(tmp_path):
    network = make_edge_case_convolutions()
    save_bundle(make_bundle(network), tmp_path / "model.photonest")
    loaded = load_bundle(tmp_path / "model.photonest").network
    assert (loaded.design_id, loaded.feature_ranges) == (network.design_id, network.feature_ranges)
