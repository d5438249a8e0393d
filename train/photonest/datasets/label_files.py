"""Read the true parameter values of a recording's records, from a .npy array or a text table."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tokenize import TokenError

import numpy as np

from photonest.readers.byte_stream import ByteStream
from photonest.readers.columns import Selection, format_duplicate_error
from photonest.readers.table_header import split_header
from photonest.readers.table_headerless import is_blank_line, iter_splits
from photonest.readers.table_layout import TableLayout
from photonest.readers.table_numbers import is_number, split_unit
from photonest.readers.table_rows import TableBody
from photonest.readers.text_blocks import iter_text_blocks
from photonest.support.errors import PhotonestError

LabelRow = tuple[tuple[float, str], ...]
"""For each parameter, a number and the unit written after it, which may be empty."""


def iter_label_rows(path: Path, names: list[str], encoding: str | None) -> Iterator[LabelRow]:
    """Yield one row for each record, with its values in the order of the parameter `names`."""
    try:
        is_array = path.suffix.lower() == ".npy"
        yield from _iter_array_rows(path) if is_array else _iter_text_rows(path, names, encoding)
    except PhotonestError as error:
        raise PhotonestError(f"{path.name}: {error}") from error


def _iter_array_rows(path: Path) -> Iterator[LabelRow]:
    try:
        # A memory map rejects a header that declares more data than the file has; np.load would allocate it.
        values = np.asarray(np.lib.format.open_memmap(path, mode="r"), dtype=float)
        values = values.reshape(len(values), -1)
    except (ValueError, TypeError, EOFError, OverflowError, SyntaxError, TokenError) as error:
        raise PhotonestError(f"it is not an array of numbers, one row per record ({error})") from error
    return (tuple((value, "") for value in row.tolist()) for row in values)


def _iter_text_rows(path: Path, names: list[str], encoding: str | None) -> Iterator[LabelRow]:
    with path.open("rb") as file:
        layout, texts = split_header(
            iter_text_blocks(ByteStream(file), encoding),
            partial(_select_parameters, names),
            f"expected a header with the columns {', '.join(names)}, or else a first row with only "
            "their values. Give their unit with labels_unit",
            partial(_find_headerless_layout, len(names)),
        )
        body = TableBody(layout, texts)
        for block in body.iter_blocks():
            for row in body.iter_rows(block):
                cells = [split_unit(row.cells[column]) for column in layout.selection.value_columns]
                yield tuple((body.parse_number(row.line, number), unit) for number, unit in cells)


def _select_parameters(names: list[str], header: list[str]) -> Selection | None:
    lowercase_header = [cell.lower() for cell in header]
    if not all(name.lower() in lowercase_header for name in names):
        return None
    duplicates = [name for name in names if lowercase_header.count(name.lower()) > 1]
    columns = tuple(lowercase_header.index(name.lower()) for name in names)
    error = format_duplicate_error("labels", duplicates) if duplicates else None
    return Selection(columns, "labels", error=error)


def _find_headerless_layout(width: int, lines: list[str]) -> TableLayout | None:
    """The first row must be data: an unknown header could state another order or unit."""
    for index, line in [(index, line) for index, line in enumerate(lines) if not is_blank_line(line)][:1]:
        for separator, cells in iter_splits(line, width):
            if all(is_number(split_unit(cell)[0]) for cell in cells):
                return TableLayout(separator, ("",) * width, Selection(tuple(range(width)), "labels"), index)
    return None
