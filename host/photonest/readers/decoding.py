"""Validation and conversion that the decoders of all formats share."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from photonest.readers.options import SYNC
from photonest.readers.records import MAX_TICK, PICOSECOND, Records
from photonest.readers.source import ChannelNumbers
from photonest.support.arrays import Int64Array
from photonest.support.errors import BadDataError

Raw = TypeVar("Raw", NDArray[Any], range)
"""Undecoded records, or their indices in a random-access file."""
_INVALID_DATA = "The data are damaged or in another format"


class RecordError(BadDataError):
    """One record is invalid. `record_index` counts from the start of the file."""

    def __init__(self, record_index: int, problem: str) -> None:
        super().__init__(record_index, problem)
        self.record_index, self._problem = record_index, problem

    def __str__(self) -> str:
        return f"record {self.record_index} (counting from 0) {self._problem}"


def check_records(is_invalid: NDArray[np.bool_], first_record: int, problem: str, values: Any = None) -> None:
    """Raise `RecordError` for the first record in the mask. "{}" in `problem` is its entry in `values`."""
    if is_invalid.any():
        index = int(is_invalid.argmax())
        raise RecordError(first_record + index, problem.format(None if values is None else values[index]))


def decode_blocks(
    raw_blocks: Iterable[tuple[int, Raw]], decode: Callable[[int, Raw], Records]
) -> Iterator[Records]:
    """Yield `decode(first_record, raw)` for each block, up to the first invalid record.

    If `decode` raises `RecordError`, it must leave its state unchanged: it is called again for the records
    before the invalid one, and the error is raised after those.
    """
    for first_record, raw in raw_blocks:
        try:
            records = decode(first_record, raw)
        except RecordError as error:
            if valid_count := error.record_index - first_record:
                yield from decode_blocks([(first_record, raw[:valid_count])], decode)
            raise
        yield records


def check_types(is_unknown: NDArray[np.bool_], first_record: int) -> None:
    check_records(is_unknown, first_record, f"has an unknown record type. {_INVALID_DATA}")


def check_range(ticks: NDArray[Any], first_record: int) -> None:
    if len(ticks) and not (ticks.min() >= -MAX_TICK and ticks.max() <= MAX_TICK):
        problem = f"has the time {{}}, which is not within 2^62 ticks of zero. {_INVALID_DATA}"
        check_records(~((ticks >= -MAX_TICK) & (ticks <= MAX_TICK)), first_record, problem, ticks)


def to_ticks(values: NDArray[Any], first_record: int) -> Int64Array:
    check_range(values, first_record)
    return np.ascontiguousarray(values, dtype=np.int64)


def to_channels(values: NDArray[Any], first_record: int) -> ChannelNumbers:
    if len(values) and not -SYNC < int(values.min()) <= int(values.max()) < SYNC:
        check_records(np.abs(values.astype(float)) >= SYNC, first_record, "has the channel {}", values)
    return values.astype(np.int32)


def select_tick(unit_s: float) -> tuple[float, int]:
    """Return the tick in seconds that stores fractional times in `unit_s`, and the ticks per unit."""
    scale = round(unit_s / PICOSECOND)
    return (PICOSECOND, scale) if scale in (10**3, 10**6, 10**9, 10**12) else (unit_s, 1)


@contextmanager
def translate_errors(file_type: str, *error_types: type[Exception]) -> Iterator[None]:
    """Raise a library's I/O and parsing errors, and `error_types`, as `BadDataError`."""
    caught_types: tuple[type[Exception], ...] = (OSError, ValueError, TypeError, LookupError, RuntimeError)
    caught_types += error_types
    try:
        yield
    except caught_types as error:
        raise BadDataError(f"the {file_type} is truncated or damaged ({error})") from error
