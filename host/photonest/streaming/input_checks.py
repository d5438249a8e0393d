"""Validation of the arrays that `Estimator` takes."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from photonest.support.errors import BadDataError, describe_bad_delay

_INFINITY_BITS = np.array(np.inf).view(np.uint64)


def convert_to_array(data: ArrayLike, dtype_kinds: str, requirement: str) -> NDArray[Any]:
    """Return `data` as an array of one of `dtype_kinds`. `requirement` starts the error's message."""
    try:
        values = np.asarray(data)
    except ValueError as error:
        raise BadDataError(f"{requirement}, in rows of one length") from error
    if values.size and values.dtype.kind not in dtype_kinds:
        raise BadDataError(f"{requirement}; got dtype {values.dtype}")
    return values


def check_records(shape: tuple[int, ...], window: int, stride: int, pending_count: int) -> None:
    """Require that an array of `shape` holds one window a row, and that no delays are pending."""
    if shape[1:] != (window,):
        raise BadDataError(f"expected one 1-D stream or rows of {window} delays, got shape {shape}")
    if stride != window:
        raise BadDataError("each record is a separate window, so records take no stride")
    if pending_count:
        raise BadDataError("records cannot follow a partial window; call mark_gap() first")


def check_delays(values: NDArray[Any], first_row: int) -> None:
    """Raise `BadDataError` for the first negative or non-finite delay. `values[0]` is row `first_row`."""
    # One pass: as unsigned integers, negative floats and NaN lie above infinity.
    if values.dtype == np.float64 and values.view(np.uint64).max() < _INFINITY_BITS:
        return
    if values.min() >= 0 and values.max() < np.inf:
        return
    index = int(np.argmin((values >= 0) & np.isfinite(values)))
    row, *columns = np.unravel_index(index, values.shape)
    position = f"row {first_row + row}" + "".join(f", column {column}" for column in columns)
    raise BadDataError(f"{position} (counting from 0): {describe_bad_delay(float(values.flat[index]))}")
