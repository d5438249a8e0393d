"""NumPy's .npy and .npz containers."""

import io
import math
import zipfile
import zlib
from functools import cache, partial
from tokenize import TokenError
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from photonest.readers.arrays import StoredArray, read_arrays
from photonest.readers.decoding import translate_errors
from photonest.readers.options import ReadOptions
from photonest.readers.records import Contents
from photonest.support.errors import BadDataError

MAX_PACKED_COLUMNS_BYTES = 2**27
"""An archive member cannot be read out of order, so an array in Fortran order is decompressed at once."""
_translate_errors = partial(translate_errors, "file", zipfile.BadZipFile, zlib.error, EOFError)


def read_npy(file: BinaryIO, size: int, options: ReadOptions) -> Contents:
    """Read a .npy file of `size` bytes. A truncated file yields its complete rows before it raises."""
    return read_arrays("NumPy .npy", {"array": cache(partial(_open_array, file, size))}, options)


def read_npz(file: BinaryIO, options: ReadOptions) -> Contents:
    """Read a .npz archive, whose arrays are selected by name."""
    with _translate_errors():
        archive = zipfile.ZipFile(file)
    names = [name for name in archive.namelist() if name.endswith(".npy")]
    loaders = {name.removesuffix(".npy"): cache(partial(_open_member, archive, name)) for name in names}
    if not loaders:
        raise BadDataError("this is a zip archive, such as .xlsx, with no NumPy array. Save it as CSV")
    return read_arrays("NumPy .npz", loaders, options)


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, "np.dtype[Any]"]:
    """Return the shape, whether the array is a matrix stored by columns, and the dtype."""
    try:
        is_version_1 = npy_format.read_magic(file) < (2, 0)
        read_header = npy_format.read_array_header_1_0 if is_version_1 else npy_format.read_array_header_2_0
        shape, is_fortran_order, dtype = read_header(file)
    except (ValueError, TypeError, SyntaxError, TokenError) as error:
        raise BadDataError(f"the .npy header is damaged ({error})") from error
    if dtype.hasobject:
        raise BadDataError(
            "the array holds pickled Python objects, which could run code when loaded. "
            "Save plain numbers, in rows of one length: np.save(path, np.array(delays, dtype=float))"
        )
    if min(shape, default=0) < 0 or not dtype.itemsize or dtype.shape:
        raise BadDataError(f"the .npy header is damaged: it gives the shape {shape} and the dtype {dtype}")
    return shape, is_fortran_order and len(shape) == 2, dtype


def _open_array(file: IO[bytes], size: int) -> StoredArray:
    shape, is_column_major, dtype = _read_header(file)
    data_offset, value_count, width = file.tell(), math.prod(shape), math.prod(shape[1:])
    if (extra_bytes := size - data_offset - value_count * dtype.itemsize) > 0:
        raise BadDataError(
            f"{extra_bytes} bytes follow the array, as when np.save writes to one file several "
            "times. Save one array that holds all the values"
        )
    stored_count = (size - data_offset) // dtype.itemsize

    def read_values(first_index: int, count: int) -> NDArray[Any]:
        # Not a memory map, whose pages would count toward the process's memory as it grows.
        with _translate_errors():
            file.seek(data_offset + first_index * dtype.itemsize)
            data = file.read(count * dtype.itemsize)
        if len(data) < count * dtype.itemsize:
            raise BadDataError("the file was truncated while it was being read")
        return np.frombuffer(data, dtype)

    def read_rows(start: int, stop: int) -> NDArray[Any]:
        complete_rows = stored_count - (width - 1) * shape[0] if is_column_major else stored_count // width
        if (count := min(stop, complete_rows) - start) <= 0:
            raise BadDataError(truncation_error)
        if is_column_major:
            return np.stack([read_values(i * shape[0] + start, count) for i in range(width)], axis=1)
        return read_values(start * width, count * width).reshape(count, *shape[1:])

    truncation_error = f"the file is truncated: it ends after {stored_count} of {value_count} values"
    return StoredArray(shape, dtype, read_rows, truncation_error if extra_bytes else None)


def _open_member(archive: zipfile.ZipFile, name: str) -> StoredArray:
    with _translate_errors():
        file, size = archive.open(name), archive.getinfo(name).file_size
        _, is_column_major, _ = _read_header(file)
        file.seek(0)
        if is_column_major and size > MAX_PACKED_COLUMNS_BYTES:
            raise BadDataError("the archive's array is large and in Fortran order; save it with np.save")
        return _open_array(io.BytesIO(file.read()) if is_column_major else file, size)
