import io

import h5py
import numpy as np
import pytest
from scipy.io import savemat

from photonest.readers.matlab import read_matlab
from photonest.readers.options import ReadOptions
from photonest.support.errors import PhotonestError

DELAYS = np.random.default_rng(0).exponential(50, 60)


def create_v5_file(variables):
    savemat(file := io.BytesIO(), variables, do_compression=True)
    return file


def create_v73_file(variables):
    """MATLAB writes a 512-byte header, and each variable transposed, with its class as an attribute."""
    with h5py.File(file := io.BytesIO(), "w", userblock_size=512) as root:
        for name, value in variables.items():
            is_text = isinstance(value, str)
            root[name] = np.atleast_2d(np.frombuffer(value.encode("utf-16-le"), "u2") if is_text else value).T
            root[name].attrs["MATLAB_class"] = np.bytes_("char" if is_text else "double")
    file.seek(0)
    file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return file


@pytest.fixture(params=[create_v5_file, create_v73_file])
def create_file(request):
    return request.param


def read_file(file, **options):
    file.seek(0)
    return read_matlab(file, ReadOptions.parse(**options))


@pytest.mark.parametrize(("shape", "record_length"), [((1, 60), None), ((60, 1), None), ((5, 12), 12)])
def test_only_array_is_read(create_file, shape, record_length):
    source = read_file(create_file({"x": DELAYS.reshape(shape), "power": 1.5, "note": "cold"}), unit="ns")
    assert (source.unit_s, source.record_length) == (1e-9, record_length)
    np.testing.assert_array_equal(np.concatenate([batch.values for batch in source.batches]).ravel(), DELAYS)


def test_columns_selects_among_variables(create_file):
    file = create_file({"t": np.array([5.0, 7, 9]), "apd": np.array([1.0, 2, 1])})
    with pytest.raises(PhotonestError, match=r"holds (t, apd|apd, t)\. .*--columns"):
        read_file(file)
    with pytest.raises(PhotonestError, match="column 'apd'"):
        list(read_file(file, columns="t=timestamp_ns").blocks)
    (records,) = read_file(file, columns="t=timestamp_ns,apd=channel").blocks
    assert (records.ticks.tolist(), records.channels.tolist()) == ([5000, 7000, 9000], [1, 2, 1])


@pytest.mark.parametrize("size", [10, 130, 150, -20])
def test_truncated_file_is_rejected(create_file, size):
    with pytest.raises(PhotonestError, match="truncated or damaged"):
        read_file(io.BytesIO(create_file({"delay": DELAYS}).getvalue()[:size]))
