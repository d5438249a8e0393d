"""MATLAB .mat files: versions 5 to 7 through SciPy, and version 7.3 through h5py."""

import math
import zlib
from functools import cache, partial
from typing import Any, BinaryIO

import h5py
from scipy.io import loadmat, matlab, whosmat

from photonest.readers.arrays import ArrayLoader, StoredArray, read_arrays
from photonest.readers.decoding import translate_errors
from photonest.readers.options import ReadOptions
from photonest.readers.records import Contents
from photonest.support.errors import BadDataError

MAX_VARIABLE_VALUES = 2**28
"""SciPy loads a variable at once. This many doubles are 2 GiB, MATLAB's own limit before version 7.3."""
_HDF5_MAJOR_VERSION = 2
_INTEGER_CLASSES = {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
_NUMERIC_CLASSES = {"double", "single", "logical", *_INTEGER_CLASSES}
_translate_errors = partial(translate_errors, ".mat file", matlab.MatReadError, zlib.error)


def read_matlab(file: BinaryIO, options: ReadOptions) -> Contents:
    """Read a .mat file, whose numeric variables are selected like the arrays of a .npz archive.

    Args:
        file: A seekable binary file.
        options: `columns` selects the variable if the names do not. Scalar variables are ignored.

    Returns:
        A source of delays, or a recording of timestamps. A row or column vector is one stream.
    """
    with _translate_errors():
        is_hdf5 = matlab.matfile_version(file)[0] == _HDF5_MAJOR_VERSION
        loaders = _list_hdf5_variables(file) if is_hdf5 else _list_v5_variables(file)
    return read_arrays("MATLAB .mat", loaders, options)


def _list_v5_variables(file: BinaryIO) -> dict[str, ArrayLoader]:
    return {
        name: cache(partial(_load_v5_variable, file, name, math.prod(shape)))
        for name, shape, matlab_class in whosmat(file)
        if matlab_class in _NUMERIC_CLASSES and math.prod(shape) > 1
    }


def _load_v5_variable(file: BinaryIO, name: str, value_count: int) -> StoredArray:
    if value_count > MAX_VARIABLE_VALUES:
        limit = f"the limit is {MAX_VARIABLE_VALUES:,}; save it with -v7.3"
        raise BadDataError(f"the variable {name} has {value_count:,} values, and {limit}")
    with _translate_errors():
        values = loadmat(file, variable_names=[name])[name]
        values = values[0] if values.shape[:-1] == (1,) else values
    return StoredArray(values.shape, values.dtype, lambda start, stop: values[start:stop])


def _list_hdf5_variables(file: BinaryIO) -> dict[str, ArrayLoader]:
    root, loaders = h5py.File(file, "r"), {}
    for name in root:
        # Links and external storage would read other files.
        if not isinstance(root.get(name, getlink=True), h5py.HardLink):
            continue
        dataset = root[name]
        if not isinstance(dataset, h5py.Dataset) or dataset.external or dataset.is_virtual:
            continue
        matlab_class = dataset.attrs.get("MATLAB_class", b"")
        matlab_class = matlab_class.decode() if isinstance(matlab_class, bytes) else matlab_class
        if matlab_class in _NUMERIC_CLASSES and dataset.size > 1 and "MATLAB_empty" not in dataset.attrs:
            loaders[name] = cache(partial(_open_hdf5_variable, dataset))
    return dict(loaders)


def _open_hdf5_variable(dataset: h5py.Dataset) -> StoredArray:
    """MATLAB stores arrays in column-major order, so the HDF5 dataset is the variable's transpose."""
    is_row_vector = dataset.shape[1:] == (1,)

    @_translate_errors()
    def read_rows(start: int, stop: int) -> Any:
        return dataset[start:stop, 0] if is_row_vector else dataset[..., start:stop].T

    return StoredArray(dataset.shape[:1] if is_row_vector else dataset.shape[::-1], dataset.dtype, read_rows)
