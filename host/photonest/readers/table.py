"""CSV and TSV with delays, records of delays, or timestamps with optional channels."""

import math
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import partial
from typing import TypeVar

import numpy as np

from photonest.readers.byte_stream import ByteStream
from photonest.readers.channel_check import ChannelCheck
from photonest.readers.column_names import require_unit_s, resolve_unit_s
from photonest.readers.columns import select_by_name
from photonest.readers.decoding import select_tick
from photonest.readers.options import SYNC, ReadOptions, parse_channel_number
from photonest.readers.records import MAX_CHANNELS, MAX_TICK, PICOSECOND, SUMMARY_ROW, Records, TagRecording
from photonest.readers.source import ChannelNumbers, PhotonBatch, Source
from photonest.readers.statistics import ReadStatistics
from photonest.readers.table_header import split_header
from photonest.readers.table_headerless import MIN_RECORD_LENGTH, find_headerless_layout
from photonest.readers.table_rows import TableBody, TextBlock
from photonest.readers.table_summary import Row
from photonest.readers.text_blocks import iter_text_blocks
from photonest.support.arrays import Float64Array, Int64Array
from photonest.support.errors import BadDataError, PhotonestError, describe_bad_delay

_MAX_EXACT_FLOAT = 2**50
Value = TypeVar("Value")


def read_table(stream: ByteStream, options: ReadOptions) -> Source | TagRecording:
    """Read the header of a text table. A damaged row raises after the rows above it have been yielded."""
    layout, texts = split_header(
        iter_text_blocks(stream, options.encoding),
        partial(select_by_name, options=options),
        _format_missing_column_error(options),
        partial(find_headerless_layout, options=options),
    )
    body, selection = TableBody(layout, texts), layout.selection
    names = {column: layout.names[column] for column in selection.unassigned_columns}
    check = ChannelCheck(names, holds_delays=selection.holds == "delays")
    if selection.holds == "tags":
        tick_s, scale = select_tick(require_unit_s(selection.unit, options.unit_s))
        records = _TimestampParser(body, check, tick_s, scale).iter_records(stream)
        has_channels = selection.channel_column is not None
        return TagRecording("CSV", tick_s, check.filter_blocks(records), has_channels=has_channels)
    record_length = len(selection.value_columns) if len(selection.value_columns) > 1 else None
    blocks = (delays if record_length else delays.ravel() for delays in _iter_delays(body, check))
    batches = check.filter_blocks(PhotonBatch(delays, stream.fraction_read) for delays in blocks)
    unit_s = resolve_unit_s(selection.unit, options.unit_s)
    return Source("delays", batches, unit_s, record_length, "CSV", statistics=ReadStatistics(body.dropped))


def _format_missing_column_error(options: ReadOptions) -> str:
    if options.columns:
        return (
            f"found no header and no row that matches --columns {','.join(options.columns)}. Give one role "
            "for each column, as in channel,timestamp_ps, or names from the header, as in tau=delay_ns"
        )
    return (
        "found no column named delay (in lifetimes), delay_ns or timestamp_ps (in s, ms, us, ns or ps)"
        + (f" that holds {'delays' if options.holds == 'delays' else 'timestamps'}" if options.holds else "")
        + ". Give the columns' roles in order, as in --columns channel,timestamp_ps, or by name, as in "
        "--columns tau=delay_ns. For a single column, a column named time, or a record of "
        f"{MIN_RECORD_LENGTH} or more delays per row, --holds and --unit suffice"
    )


def _parse_rows(
    body: TableBody, block: TextBlock, check: ChannelCheck, parse_row: Callable[[Row], Value]
) -> Iterator[list[Value]]:
    """Yield the values of the rows of `block` up to any damaged row, then raise that row's error."""
    values, row_error = [], None
    checked_cells: dict[int, list[str]] = {column: [] for column in check.columns}
    try:
        for row in body.iter_rows(block):
            values.append(parse_row(row))
            for column, cells in checked_cells.items():
                cells.append(row.cells[column])
    except BadDataError as error:
        row_error = error
    for column, cells in checked_cells.items():
        numbers = {cell: body.notation.parse(cell) for cell in set(cells)}
        parsed_cells = [cell if numbers[cell] is None else numbers[cell] for cell in cells]
        check.add_values(column, np.array(parsed_cells, object))
    if values:
        yield values
    if row_error:
        raise row_error


def _iter_delays(body: TableBody, check: ChannelCheck) -> Iterator[Float64Array]:
    """Yield arrays of rows x value columns."""
    columns = body.layout.selection.value_columns

    def parse_row(row: Row) -> list[float]:
        delays = [body.parse_number(row.line, body.get_value_cell(row, column)) for column in columns]
        for delay in delays:
            if not 0 <= delay < math.inf:
                raise BadDataError(f"line {row.line}: {describe_bad_delay(delay)}")
        return delays

    for block in body.iter_blocks():
        checked_columns = check.columns
        table = body.parse_numeric_block(block, [*columns, *checked_columns])
        if table is not None and (delays := table[:, : len(columns)]).min() >= 0 and delays.max() < math.inf:
            body.commit_numeric_block(block, float(delays[:, 0].sum()), len(delays))
            for column, values in zip(checked_columns, table.T[len(columns) :], strict=True):
                check.add_values(column, values)
            yield delays
        else:
            yield from map(np.array, _parse_rows(body, block, check, parse_row))


class _TimestampParser:
    """Converts timestamps to integer ticks without loss, however many digits they have."""

    def __init__(self, body: TableBody, check: ChannelCheck, tick_s: float, scale: int) -> None:
        self._body, self._check, self._scale = body, check, scale
        self._time_column = body.layout.selection.value_columns[0]
        self._channel_column = body.layout.selection.channel_column
        self._may_round = tick_s <= PICOSECOND
        self._origin: int | None = None
        self._channel_numbers: dict[str, int] = {}
        self._has_channel_labels: bool | None = None

    def iter_records(self, stream: ByteStream) -> Iterator[Records]:
        first_record = 0
        for block in self._body.iter_blocks():
            for ticks, channels in self._parse_block(block):
                yield Records(
                    ticks, channels, first_record, stream.fraction_read, has_shifted_origin=bool(self._origin)
                )
                first_record += len(ticks)
        if count := self._body.dropped.total():
            yield Records(np.zeros(count, np.int64), np.full(count, SUMMARY_ROW, np.int32), first_record, 1.0)

    def _parse_block(self, block: TextBlock) -> Iterator[tuple[Int64Array, ChannelNumbers]]:
        if scanned := self._scan_block(block):
            yield scanned
            return
        for pairs in _parse_rows(self._body, block, self._check, self._parse_row):
            ticks, channels = zip(*pairs, strict=True)
            yield np.array(ticks, np.int64), np.array(channels, np.int32)

    def _scan_block(self, block: TextBlock) -> tuple[Int64Array, ChannelNumbers] | None:
        """The fast path, for rows of bare numbers. Returns None for any other block."""
        from photonest.readers.table_scanner import scan_integers

        body, channel_column = self._body, self._channel_column
        if self._origin or self._has_channel_labels or not body.accepts_numeric_block:
            return None
        other_columns = self._check.columns if channel_column is None else [channel_column]
        exponents = {self._time_column: round(math.log10(self._scale))} | dict.fromkeys(other_columns, 0)
        marks, width = (body.layout.separator, body.notation.decimal_mark), len(body.layout.names)
        rounded_column = self._time_column if self._may_round else -1
        table = scan_integers(block.text, *marks, exponents, width, rounded_column)
        if table is None:
            return None
        ticks = table[0]
        if channel_column is None:
            channels = np.zeros(len(ticks), np.int32)
            for column, values in zip(other_columns, table[1:], strict=True):
                self._check.add_values(column, values)
        elif np.abs(table[1]).max() < SYNC:
            channels, self._has_channel_labels = table[1].astype(np.int32), False
        else:
            return None
        self._origin = 0
        body.commit_numeric_block(block, float(ticks.sum(dtype=float)) / self._scale, len(ticks))
        return ticks, channels

    def _parse_row(self, row: Row) -> tuple[int, int]:
        tick = self._parse_tick(row.line, self._body.get_value_cell(row, self._time_column))
        if self._channel_column is None:
            return tick, 0
        cell = row.cells[self._channel_column]
        if cell not in self._channel_numbers:
            self._channel_numbers[cell] = self._parse_channel(row.line, cell)
        return tick, self._channel_numbers[cell]

    def _parse_tick(self, line: int, cell: str) -> int:
        value = self._body.parse_number(line, cell)
        if not math.isfinite(value):
            raise self._body.create_number_error(line, cell)
        ticks: float | Decimal = value * self._scale
        # Near a tie, floating-point error could round differently from the scanner.
        if abs(value * self._scale) >= _MAX_EXACT_FLOAT or abs(value * self._scale % 1 - 0.5) < 0.25:
            ticks = Decimal(self._body.notation.normalize(cell)) * self._scale
        rounded_ticks = round(ticks)
        if rounded_ticks != ticks and not self._may_round:
            raise BadDataError(f"line {line}: a timestamp in ticks must be an integer, got {cell[:40]!r}")
        if self._origin is None:
            # Calendar time in picoseconds does not fit 64 bits, so such a clock starts at its first tag.
            self._origin = rounded_ticks if abs(rounded_ticks) > MAX_TICK // 2 else 0
        if abs(rounded_ticks - self._origin) > MAX_TICK:
            raise BadDataError(f"line {line}: the timestamp {cell[:40]!r} is too far from the first one")
        return rounded_ticks - self._origin

    def _parse_channel(self, line: int, cell: str) -> int:
        if len(self._channel_numbers) > MAX_CHANNELS:
            raise BadDataError(f"line {line}: the channel column has over {MAX_CHANNELS} distinct values")
        value = self._body.notation.parse(cell)
        if value is not None and not (abs(value) < SYNC and value.is_integer()):
            raise BadDataError(f"line {line}: a channel number must be an integer, got {cell[:40]!r}")
        try:
            number = parse_channel_number(cell[:40]) if value is None else int(value)
        except PhotonestError as error:
            raise BadDataError(f"line {line}: {error}") from error
        if number < SYNC:
            # Otherwise a damaged cell, or a title read as data, would become a channel of its own.
            if self._has_channel_labels not in (None, value is None):
                raise BadDataError(f"line {line}: a channel column mixes numbers and labels: {cell[:40]!r}")
            self._has_channel_labels = value is None
        return number
