"""Damaged input keeps every window before the damage."""

import io
import pickle

import numpy as np
import pytest

from photonest.runs.batch import estimate_file
from photonest.support.errors import PhotonestError
from photonest.writers.read_back import read_blocks
from ptu_files import draw_random_tags
from random_models import make_random_bundle

BUNDLE = make_random_bundle(lifetime_s=26e-9)
DELAYS = np.random.default_rng(0).exponential(3, 20 * 48)
TAG_OPTIONS = {"input_format": "int64", "unit": "ps"}


class UnseekableStream(io.BytesIO):
    def seekable(self):
        return False


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "h5"])
def test_a_truncated_pipe_keeps_its_rows_in_every_format(tmp_path, suffix):
    data = draw_random_tags(0, 500).tobytes()
    expected_path, actual_path = tmp_path / f"expected.{suffix}", tmp_path / f"actual.{suffix}"
    estimate_file(BUNDLE, UnseekableStream(data), expected_path, **TAG_OPTIONS)
    with pytest.raises(PhotonestError, match=r"inside record 500.*keeps its 10 rows"):
        estimate_file(BUNDLE, UnseekableStream(data + b"abc"), actual_path, **TAG_OPTIONS)
    assert actual_path.read_bytes() == expected_path.read_bytes()


@pytest.mark.parametrize("shape", [(-1,), (-1, 48)])
@pytest.mark.parametrize("invalid_index", [48, 95, 96, 500, 959])
def test_the_error_carries_every_window_before_an_invalid_delay(tmp_path, shape, invalid_index):
    np.save(path := tmp_path / "a.npy", DELAYS.reshape(shape))
    expected_means = estimate_file(BUNDLE, path).estimates.means[: invalid_index // 48]
    np.save(path, np.where(np.arange(len(DELAYS)) == invalid_index, np.nan, DELAYS).reshape(shape))
    with pytest.raises(PhotonestError, match=r"a\.npy: .*NaN") as error:
        estimate_file(BUNDLE, path)
    result = pickle.loads(pickle.dumps(error.value)).result
    np.testing.assert_array_equal(result.estimates.means, expected_means)
    assert result.windows == sum(result.windows_by_status.values()) == len(expected_means)


def test_damaged_input_does_not_replace_the_earlier_result(tmp_path):
    np.save(tmp_path / "a.npy", np.append(DELAYS, -1))
    (output := tmp_path / "run.csv").write_text("old")
    with pytest.raises(PhotonestError, match=r"row 960 .*run\.partial-1\.csv keeps the 20 new rows"):
        estimate_file(BUNDLE, tmp_path / "a.npy", output, overwrite=True)
    assert output.read_text() == "old"
    assert sum(len(block["window"]) for block in read_blocks(tmp_path / "run.partial-1.csv")) == 20


def test_an_unknown_keyword_is_refused():
    with pytest.raises(TypeError, match="'chanel'"):
        estimate_file(BUNDLE, UnseekableStream(), chanel=1)
