"""Find the header, the separator and the unit in the first lines of a text table."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain

from photonest.readers.column_names import parse_unit
from photonest.readers.columns import ENCODING_HINT, Selection
from photonest.readers.options import is_channel_label
from photonest.readers.table_layout import NUMBER_START, ONE_COLUMN, TableLayout, split_cells, split_names
from photonest.support.errors import BadDataError

MAX_HEADER_LINES = 1000

Selector = Callable[[list[str]], Selection | None]
"""Selects columns from the cells of a line, or returns None if the line is not a header."""


def split_header(
    blocks: Iterator[str],
    select_columns: Selector,
    missing_column_error: str,
    find_fallback_layout: Callable[[list[str]], TableLayout | None] = lambda lines: None,
) -> tuple[TableLayout, Iterator[str]]:
    """Read blocks of text until the layout is known.

    Args:
        blocks: The text, from `iter_text_blocks`.
        select_columns: Recognizes the header.
        missing_column_error: The message of the `BadDataError` for a table without a layout.
        find_fallback_layout: Finds a layout in the first lines if none of them is a header.

    Returns:
        The layout, and the blocks of text below the header.
    """
    text = ""
    while True:
        text += (block := next(blocks, ""))
        lines = text.split("\n", MAX_HEADER_LINES)
        is_final = not block or len(lines) > MAX_HEADER_LINES
        lines = (lines[:-1] if text.endswith("\n") else lines)[:MAX_HEADER_LINES]
        layout, has_data = _find_header(lines, select_columns)
        if layout is None:
            layout, has_data = find_fallback_layout(lines), True
        if layout is not None and (has_data or is_final):
            break
        if is_final:
            first_line = next((line.strip() for line in lines if line.strip()), None)
            if first_line is None:
                raise BadDataError("the file is empty")
            if "\ufffd" in "".join(lines):
                missing_column_error = f"{ENCODING_HINT}. As decoded, {missing_column_error}"
            raise BadDataError(f"{missing_column_error}. The file begins with {first_line[:80]!r}")
    if layout.selection.error:
        raise BadDataError(f"line {max(layout.lines_above_data, 1)}: {layout.selection.error}")
    return layout, chain(text.split("\n", layout.lines_above_data)[layout.lines_above_data :], blocks)


def _find_header(lines: list[str], select_columns: Selector) -> tuple[TableLayout | None, bool]:
    """Return the layout of the last header above the numbers, and whether a row of numbers follows it.

    A title may name a column too, so an earlier match is replaced by a later one.
    """
    layout = None
    for line_number, line in enumerate(lines, start=1):
        if layout is not None:
            selection = layout.selection
            cell = "".join(split_cells(line, layout.separator)[selection.value_columns[0] :][:1])
            if NUMBER_START.match(cell) and not line.startswith("#"):
                return _add_unnamed_channel_column(layout, line), True
            is_dash = cell.strip("()[] ") == "-"
            unit = selection.unit if is_dash else parse_unit(cell)
            is_below_header = line_number == layout.lines_above_data + 1
            if (unit or is_dash) and selection.unit in (None, unit) and is_below_header:
                selection = replace(selection, unit=unit)
                layout = replace(layout, selection=selection, lines_above_data=line_number)
                continue
        for separator in ("", "\t", ";", ",", " "):
            # Any sentence about delays splits at spaces, so that match never replaces another.
            if separator == " " and layout is not None and layout.separator != " ":
                continue
            cells = split_names(line, separator)
            if (match := select_columns(cells)) is None:
                continue
            # "Timestamp, 2026-03-01 12:00" above a table says when the file was saved.
            if not (match.holds == "tags" and any(NUMBER_START.match(cell) for cell in cells)):
                layout = TableLayout(separator or ONE_COLUMN, tuple(cells), match, line_number)
                break
    return layout, False


def _add_unnamed_channel_column(layout: TableLayout, first_row: str) -> TableLayout:
    """Treat the label in a row such as "0.25 chA" as a channel if the header names only timestamps."""
    if layout.selection.holds == "tags" and len(layout.names) == 1:
        for separator in "\t; ,":
            cells = split_cells(first_row, separator)
            has_label = len(cells) == 2 and is_channel_label(cells[1]) and not parse_unit(cells[1])
            if has_label and cells[0][-1:].isdigit():
                selection = replace(layout.selection, channel_column=1)
                return TableLayout(separator, (*layout.names, ""), selection, layout.lines_above_data)
    return layout
