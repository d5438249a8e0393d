import gzip
import pickle

import numpy as np
import pytest

from photonest.readers import arrays
from photonest.support.errors import PhotonestError
from read_files import read_all


@pytest.fixture
def path(tmp_path):
    return tmp_path / "delays.npy"


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f8", ">f4", "f2", "u2", "i8"])
@pytest.mark.parametrize("shape", [(101,), (21, 5)])
def test_every_layout_round_trips(path, monkeypatch, shape, dtype, order):
    monkeypatch.setattr(arrays, "BATCH_VALUES", 12)
    expected = np.random.default_rng(0).exponential(50, shape).astype(dtype, order=order)
    np.save(path, expected)
    source, actual = read_all(path)
    assert source.record_length == (5 if len(shape) == 2 else None)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([[1.0], [1.0, 2.0]], dtype=object), "pickled"),
        (np.array(["1"]), "real numbers"),
        (np.ones(3, complex), "real numbers"),
        (np.ones((2, 2, 2)), r"shape \(2, 2, 2\)"),
        (np.array(1.0), r"shape \(\)"),
        (np.ones((0, 48)), "empty"),
    ],
)
def test_arrays_that_are_not_delays(path, array, message):
    np.save(path, array)
    with pytest.raises(PhotonestError, match=message):
        read_all(path)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda data: data[:-12], "truncated: it ends after 8 of 10 values"),
        (lambda data: data[:30], "header is damaged"),
        (lambda data: data.replace(b"}", b"("), "header is damaged"),
        (lambda data: data + data, "several times"),
        (lambda data: b"", "empty"),
        (lambda data: data[6:], "unknown format"),
        (lambda data: gzip.compress(data)[:30], "gzip stream is truncated|header is damaged"),
        (pickle.dumps, "pickle"),
    ],
)
def test_damaged_files(path, corrupt, message):
    np.save(path, np.ones(10))
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(PhotonestError, match=message):
        read_all(path)


def test_delays_have_no_channels(path):
    np.save(path, np.ones(10))
    with pytest.raises(PhotonestError, match="no channels"):
        read_all(path, channel=0)


def test_column_vector_is_one_stream(path):
    np.save(path, np.array([[2.5], [1.5]]))
    source, delays = read_all(path)
    assert (source.record_length, delays.tolist()) == (None, [2.5, 1.5])
