"""Interpret the arrays of a NumPy or MATLAB file as delays, records of delays or timestamps."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from photonest.readers.channel_check import ChannelCheck
from photonest.readers.column_names import parse_time_name, parse_unit_suffix, require_unit_s, resolve_unit_s
from photonest.readers.columns import Selection, get_positional_roles, select_by_name, select_by_role
from photonest.readers.decoding import check_records, decode_blocks, select_tick, to_channels, to_ticks
from photonest.readers.options import ReadOptions, parse_channel_number
from photonest.readers.records import MAX_CHANNELS, PICOSECOND, Contents, Records, TagRecording
from photonest.readers.source import BATCH_VALUES, Batches, ChannelNumbers, PhotonBatch, Source
from photonest.support.errors import BadDataError, PhotonestError

_MAX_INCREASING_DELAYS = 32
"""Delays increase this many consecutive times with a probability of 1e-35."""


@dataclass(frozen=True)
class StoredArray:
    """An array that is read from its file in ranges of rows."""

    shape: tuple[int, ...]
    dtype: "np.dtype[Any]"
    read_rows: Callable[[int, int], NDArray[Any]]
    """Takes a start and a stop index. Returns fewer rows only if `truncation_error` is set."""
    truncation_error: str | None = None

    def select_column(self, key: int | str) -> "StoredArray":
        """Return a column of a 2-D array by index, or a field of a structured array by name."""
        dtype = self.dtype[key] if isinstance(key, str) else self.dtype
        shape = self.shape + dtype.shape if isinstance(key, str) else self.shape[:1]
        index: Any = key if isinstance(key, str) else np.s_[:, key]
        read_rows = self.read_rows
        return replace(self, shape=shape, dtype=dtype.base, read_rows=lambda *rows: read_rows(*rows)[index])


ArrayLoader = Callable[[], StoredArray]


def read_arrays(format: str, loaders: Mapping[str, ArrayLoader], options: ReadOptions) -> Contents:
    """Select and read the photons among a file's arrays.

    Args:
        format: The format's display name.
        loaders: For each array name, a function that opens the array. Unused arrays need not be valid.
        options: `columns` refers to array names, or to the fields or columns of a file's only array.

    Returns:
        A source of delays, or a recording of timestamps.
    """
    names, selection = list(loaders), None
    if len(names) == 1:
        array = loaders[names[0]]()
        roles = get_positional_roles(options)
        is_matrix = len(array.shape) == 2 and len(roles) > 1
        if keys := array.dtype.names or range(array.shape[1] if is_matrix else 0):
            # The columns share each range of rows, which is therefore read once.
            array = replace(array, read_rows=lru_cache(1)(array.read_rows))
            loaders = {str(key): partial(array.select_column, key) for key in keys}
            names = list(loaders)
        selection = select_by_name(names, options)
        if selection is None and len(roles) == len(names):
            selection = select_by_role(names, roles, options)
        elif selection is None and len(names) == 1 and not options.columns and not parse_time_name(names[0]):
            selection = Selection((0,), options.holds, parse_unit_suffix(names[0]))
        elif selection is None and roles:
            raise BadDataError(f"--columns lists {len(roles)} roles, but the array has shape {array.shape}")
    selection = selection or select_by_name(names, options)
    if selection is None:
        raise BadDataError(
            f"the file holds {', '.join(names[:20]) or 'no numeric array'}. "
            "Specify which array holds the times, "
            "as in --columns NAME=delay_ns or --columns NAME=timestamp_ps,OTHER=channel"
        )
    if selection.error:
        raise BadDataError(selection.error)
    return _read_selection(format, names, list(loaders.values()), selection, options)


def _read_selection(
    format: str, names: list[str], loaders: list[ArrayLoader], selection: Selection, options: ReadOptions
) -> Contents:
    times = _flatten_column_vector(loaders[selection.value_columns[0]]())
    if times.dtype.kind not in "fiu":
        raise BadDataError(f"times must be real numbers; these are {times.dtype}")
    if len(times.shape) not in (1, 2):
        raise BadDataError(f"the array has the shape {times.shape}. Give one stream, or one record per row")
    if 0 in times.shape:
        raise BadDataError(f"the array is empty: its shape is {times.shape}")
    unassigned = {}
    for column in selection.unassigned_columns:
        try:
            array = _flatten_column_vector(loaders[column]())
        except BadDataError:
            continue  # Metadata, such as a pickled dict, need not be readable.
        if array.shape == times.shape[:1] and array.dtype.kind in "biufSU":
            unassigned[column] = array
    check = ChannelCheck({i: names[i] for i in unassigned}, holds_delays=selection.holds != "tags")

    def iter_batches() -> Iterator[PhotonBatch]:
        row_count, step = times.shape[0], max(1, BATCH_VALUES // math.prod(times.shape[1:]))
        for start in range(0, row_count, step):
            stop = min(start + step, row_count)
            values = times.read_rows(start, stop)
            for column in check.columns:
                check.add_values(column, unassigned[column].read_rows(start, stop))
            if len(values):
                yield PhotonBatch(values, stop / row_count)
            if len(values) < stop - start:
                raise BadDataError(times.truncation_error)

    batches = check.filter_blocks(iter_batches())
    if selection.holds == "tags":
        index = selection.channel_column
        channels = None if index is None else _flatten_column_vector(loaders[index]())
        unit_s = require_unit_s(selection.unit, options.unit_s)
        return _create_recording(format, times, batches, channels, unit_s)
    first_batch = next(batches)
    if selection.holds is None and _is_increasing(first_batch.values[: BATCH_VALUES // 8]):
        raise BadDataError(
            "the values only increase, as timestamps do. Specify --holds timestamps or --holds delays"
            if len(times.shape) == 1
            else "a column only increases, as timestamps do. Name the columns, as in --columns "
            "timestamp_ps,channel, or add --holds delays if each row is a record of delays"
        )
    record_length = times.shape[1] if len(times.shape) == 2 else None
    delay_unit_s = resolve_unit_s(selection.unit, options.unit_s)
    return Source("delays", chain([first_batch], batches), delay_unit_s, record_length, format)


def _flatten_column_vector(array: StoredArray) -> StoredArray:
    return array.select_column(0) if array.shape[1:] == (1,) else array


def _is_increasing(values: NDArray[Any]) -> bool:
    """Return whether a stream, or any column of a 2-D array, is sorted and has many distinct values."""
    is_sorted = (values[1:] >= values[:-1]).all(axis=0)
    return bool((is_sorted & ((values[1:] > values[:-1]).sum(axis=0) >= _MAX_INCREASING_DELAYS)).any())


def _create_recording(
    format: str, times: StoredArray, batches: Batches, channels: StoredArray | None, unit_s: float
) -> TagRecording:
    if len(times.shape) != 1:
        raise BadDataError(
            f"timestamps must have one dimension, not the shape {times.shape}. Name the columns of a table, "
            "as in --columns timestamp_ps,channel"
        )
    if channels and (channels.shape != times.shape or channels.dtype.kind not in "biufSU"):
        raise BadDataError("the channels must be integers or labels, one for each timestamp")
    is_float = times.dtype.kind == "f"
    tick_s, scale = select_tick(unit_s) if is_float else (unit_s, 1)

    def decode_block(start: int, values: NDArray[Any]) -> Records:
        stop = start + len(values)
        ticks = _convert_float_ticks(values, scale, tick_s, start) if is_float else values
        numbers = _read_channels(channels, start, stop) if channels else np.zeros(len(ticks), np.int32)
        return Records(to_ticks(ticks, start), numbers, start, stop / times.shape[0])

    def iter_raw_blocks() -> Iterator[tuple[int, NDArray[Any]]]:
        start = 0
        for batch in batches:
            yield start, batch.values
            start += len(batch.values)

    blocks = decode_blocks(iter_raw_blocks(), decode_block)
    return TagRecording(format, tick_s, blocks, has_channels=channels is not None)


def _read_channels(channels: StoredArray, start: int, stop: int) -> ChannelNumbers:
    values = channels.read_rows(start, stop)
    if len(values) < stop - start:
        raise BadDataError(channels.truncation_error)
    if values.dtype.kind in "SU":
        labels, indices = np.unique(values, return_inverse=True)
        if len(labels) > MAX_CHANNELS:
            raise BadDataError(f"the channel array has over {MAX_CHANNELS} distinct labels")
        try:
            return np.array(list(map(parse_channel_number, labels.astype(str).tolist())), np.int32)[indices]
        except (PhotonestError, UnicodeError) as error:
            raise BadDataError(f"invalid channel label: {error}") from error
    if values.dtype.kind == "f":
        is_fractional = ~np.isfinite(values) | (values != np.rint(values))
        check_records(is_fractional, start, "has the channel {}, which is not an integer", values)
    return to_channels(values, start)


def _convert_float_ticks(values: NDArray[Any], scale: int, tick_s: float, first_index: int) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        exact_ticks = values.astype(np.float64) * scale
        ticks = np.rint(exact_ticks)
        # Floats suffice while their spacing is as fine as a detector's timing resolution.
        is_precise = np.spacing(np.abs(values)).astype(np.float64) * scale <= max(1, 16 * PICOSECOND / tick_s)
    if not is_precise.all():
        reason = f"which {values.dtype} does not hold precisely enough. Save the time tagger's integers"
        reason = reason if np.isfinite(values[is_precise.argmin()]) else "which is not finite"
        check_records(~is_precise, first_index, "has the time {}, " + reason, values)
    if tick_s > PICOSECOND and (ticks != exact_ticks).any():
        raise BadDataError(f"timestamps in ticks of {tick_s:g} s must be integers")
    return ticks
