"""Arrays in memory, which are read like the equivalent .npy or .npz file."""

import os
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from photonest.readers.arrays import StoredArray, read_arrays
from photonest.readers.options import ReadOptions
from photonest.readers.records import Contents
from photonest.support.errors import BadDataError, PhotonestError


def is_array_input(input: object) -> bool:
    """Return whether `input` is an array, a list of numbers, or a dict or data frame of named arrays."""
    if isinstance(input, Sequence) and not isinstance(input, str):
        return len(input) > 0 and not isinstance(input[0], str | os.PathLike)
    return isinstance(input, Mapping) or hasattr(input, "__array__")


def read_memory(input: Any, options: ReadOptions) -> Contents:
    """Read an input for which `is_array_input` is true. NumPy arrays are neither copied nor modified."""
    if options.format or options.encoding:
        raise PhotonestError("input_format and encoding apply to files, but the input is an array")
    if isinstance(input, tuple) and np.ndim(input[0]):
        raise PhotonestError(
            'a tuple of arrays is ambiguous; name them, as in {"timestamp_ps": times, "channel": channels}, '
            "or stack records into a 2-D array"
        )
    arrays = input if isinstance(input, Mapping) or hasattr(input, "columns") else {"array": input}
    loaders = {str(key): cache(partial(_open_array, arrays, key)) for key in arrays}
    return read_arrays("array", loaders, options)


def _open_array(arrays: Any, key: object) -> StoredArray:
    try:
        array = np.asanyarray(arrays[key])
    except ValueError as error:
        raise BadDataError(f"cannot convert {key!r} to a numeric array with rows of one length") from error
    if np.ma.is_masked(array):
        raise BadDataError(f"{key!r} has masked values; pass a plain array")
    view = array.view(np.ndarray)
    view.flags.writeable = False
    return StoredArray(view.shape, view.dtype, lambda start, stop: view[start:stop])
