"""Read the data rows below a table's header, and detect the notation of their numbers."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from photonest.readers.column_names import parse_unit
from photonest.readers.columns import ENCODING_HINT
from photonest.readers.table_layout import COMMENT, TableLayout, split_cells
from photonest.readers.table_numbers import UNGROUPED_POINT, find_notation, is_ambiguous, split_unit
from photonest.readers.table_summary import Row, SummaryFilter, find_summary_label
from photonest.support.arrays import Float64Array
from photonest.support.errors import BadDataError

MAX_AMBIGUOUS_LINES = 1000
_FRACTION = re.compile(r"\d([.,]\d*(?:[eE][-+]?\d*)?)?$")
_LINE = re.compile(r"^.*", re.MULTILINE)
_TAIL_CHARACTERS = 2**13
_MIN_REFERENCE_NUMBERS = 32
_VALUE_NOUNS = {"delays": "delay", "tags": "timestamp", "probabilities": "probability"}


class TextBlock(NamedTuple):
    text: str
    """Empty for the block that marks the end of the table."""
    lines_above: int


class TableBody:
    """Reads the rows of one table. Each block goes to `parse_numeric_block` or else to `iter_rows`."""

    def __init__(self, layout: TableLayout, texts: Iterator[str]) -> None:
        self.layout = layout
        self.notation = UNGROUPED_POINT
        self.dropped: Counter[str] = Counter()
        """Counts the summary rows, once the table has ended."""
        self._texts = texts
        self._is_notation_final = False
        self._integer_cells: list[str] = []
        self._numeric_row_count = 0
        """Saves counting the lines of a block that was read without `iter_rows`."""
        self._summary = SummaryFilter(layout)

    def iter_blocks(self) -> Iterator[TextBlock]:
        """Yield the text, buffered while its numbers could be read in two notations."""
        text, lines_above, buffered_line_count, read_error = "", self.layout.lines_above_data, 0, None
        texts = self._iter_complete_texts()
        while True:
            try:
                next_text = next(texts, None)
            except BadDataError as error:
                next_text, read_error = None, error
            text += next_text or ""
            block = TextBlock(text, lines_above)
            if text and not self._update_notation(block, is_forced=next_text is None):
                buffered_line_count += count_lines(next_text or "")
                if buffered_line_count < MAX_AMBIGUOUS_LINES:
                    continue
                self._update_notation(block, is_forced=True)
            if text:
                self._numeric_row_count = 0
                yield block
                lines_above += self._numeric_row_count or count_lines(text)
                text, buffered_line_count = "", 0
            if read_error:
                raise read_error
            if next_text is None:
                yield TextBlock("", lines_above)
                return

    def _iter_complete_texts(self) -> Iterator[str]:
        """Yield the text, and raise in place of an unterminated last line that ends inside a number."""
        tail = ""
        for text in self._texts:
            end = text.rfind("\n") + 1
            tail = (tail + text[max(end - _TAIL_CHARACTERS, 0) : end])[-_TAIL_CHARACTERS:]
            if end < len(text) and self._is_truncated(text[end:], tail.split("\n")[1:-1]):
                yield text[:end]
                raise BadDataError(
                    f"the file is truncated: its last line, {text[end:][-80:]!r}, has no newline and fewer "
                    "digits than the lines above. If that line is complete, add a newline"
                )
            yield text

    def _is_truncated(self, last_line: str, lines_above: list[str]) -> bool:
        def get_fraction_lengths(lines: list[str]) -> list[int]:
            rows = filter(None, (split_cells(line, self.layout.separator) for line in lines))
            cells = [cell for row in rows if not find_summary_label(row) for cell in row[first_column:]]
            return [len(match[1] or "") for cell in cells if (match := _FRACTION.search(cell.rstrip(".,")))]

        value_columns, width = self.layout.selection.value_columns, len(self.layout.names)
        if width - 1 not in value_columns or COMMENT.match(last_line):
            return False
        first_column = value_columns[0] if self.layout.selection.holds == "delays" else width - 1
        reference, last = get_fraction_lengths(lines_above), get_fraction_lengths([last_line])[-1:]
        if len(reference) < _MIN_REFERENCE_NUMBERS or not last:
            return False
        # Writers that omit trailing zeros vary the length, so they get a margin.
        return last[0] < min(reference) - (0 if min(reference) == max(reference) else 3)

    def _update_notation(self, block: TextBlock, *, is_forced: bool) -> bool:
        """Return whether `block` can be parsed now. With `is_forced`, no later number may decide."""
        if self._is_notation_final:
            return True
        marks = '."' if self.layout.separator == "," else ".,"
        if not any(mark in block.text for mark in marks):
            self._integer_cells = self._integer_cells or re.findall(r"\d", block.text[:1000])[:1]
            return True
        ambiguous_cells = []

        def iter_cells() -> Iterator[str]:
            yield from list(self._integer_cells)
            # `iter_rows` reports invalid CSV, after the rows that precede it.
            with suppress(BadDataError):
                for row in self._split_rows(block):
                    if len(row.cells) < len(self.layout.names):
                        continue
                    for column in self.layout.selection.value_columns:
                        cell, _ = split_unit(row.cells[column])
                        if cell.isdecimal():
                            self._integer_cells = [cell]
                        elif is_ambiguous(cell):
                            ambiguous_cells.append((row.line, cell))
                        yield cell

        notation = find_notation(iter_cells(), self.layout.separator)
        if notation in (None, UNGROUPED_POINT) and not (ambiguous_cells and is_forced):
            return not ambiguous_cells
        if notation is None:
            raise self.create_number_error(*ambiguous_cells[0])
        self.notation, self._is_notation_final = notation, True
        return True

    @property
    def accepts_numeric_block(self) -> bool:
        """Whether the next block may bypass `iter_rows`."""
        return self.notation.decimal_mark != self.layout.separator and not self._summary.pending_rows

    def commit_numeric_block(self, block: TextBlock, value_sum: float, row_count: int) -> None:
        """Record that `block` was read without `iter_rows`. `value_sum` is in the file's unit."""
        self._numeric_row_count = row_count
        last_line = block.text[block.text.rfind("\n", 0, -1) + 1 : -1]
        self._summary.add_numeric_block(split_cells(last_line, self.layout.separator), value_sum, row_count)

    def parse_numeric_block(self, block: TextBlock, columns: Sequence[int]) -> Float64Array | None:
        """Return `columns` as a rows x columns array, or None unless all rows are bare numbers."""
        if not self.accepts_numeric_block or not block.text:
            return None
        from photonest.readers.table_scanner import scan_floats

        marks = self.layout.separator, self.notation.decimal_mark
        return scan_floats(block.text, *marks, columns, len(self.layout.names))

    def iter_rows(self, block: TextBlock) -> Iterator[Row]:
        """Yield the data rows of `block`, each with at least one cell for each column."""
        if not block.text:
            yield from map(self._check_width, self._summary.finish(self.notation))
            if summary_count := len(self._summary.pending_rows):
                self.dropped["summary row"] += summary_count
        for row in self._split_rows(block):
            for data_row in self._summary.filter_row(row, self.notation):
                yield self._check_width(data_row)

    def _split_rows(self, block: TextBlock) -> Iterator[Row]:
        last_line = ""

        def iter_lines() -> Iterator[str]:  # Lazy, since the notation is usually clear from the first row.
            nonlocal last_line
            for match in _LINE.finditer(block.text):
                last_line = "" if COMMENT.match(match[0]) else match[0].strip(" ")
                yield last_line

        reader = csv.reader(iter_lines(), delimiter=self.layout.separator, skipinitialspace=True, strict=True)
        try:
            for raw_cells in reader:
                cells = [cell.strip() for cell in raw_cells]
                # In a single column, pandas writes a missing value as a pair of quotes.
                if any(cells) or last_line == '""':
                    yield Row(block.lines_above + reader.line_num, cells)
        except csv.Error as error:
            line = block.lines_above + reader.line_num
            raise BadDataError(f"line {line} is not valid CSV ({error})") from error

    def _check_width(self, row: Row) -> Row:
        width = len(self.layout.names)
        if len(row.cells) < width or any(row.cells[width:]):
            hint = "Name every column, in the header or with --columns, and quote decimal commas"
            hint = "The row is incomplete" if len(row.cells) < width else hint
            raise BadDataError(
                f"line {row.line} has {len(row.cells)} cells and the table has {width}: "
                f"{self.layout.separator.join(row.cells)[:80]!r}. {hint}"
            )
        return row

    def get_value_cell(self, row: Row, column: int) -> str:
        """Return a cell of `row` without a suffix that repeats the column's unit."""
        return row.cells[column].removesuffix(self.layout.selection.unit or "").rstrip()

    def parse_number(self, line: int, cell: str) -> float:
        """Return the value of `cell`, which may be NaN or infinite, or raise an error that names `line`."""
        if (value := self.notation.parse(cell)) is None:
            raise self.create_number_error(line, cell)
        return value

    def create_number_error(self, line: int, cell: str) -> BadDataError:
        holds = self.layout.selection.holds or ""
        noun = _VALUE_NOUNS.get(holds, holds.removesuffix("s"))
        if not cell:
            return BadDataError(f"line {line}: the {noun} is missing")
        if is_ambiguous(cell):
            return BadDataError(
                f"line {line}: the {cell[-4]!r} in {cell!r} could mark decimals or group thousands. "
                "Save the numbers without grouping, and with another number of decimals than three"
            )
        example = f"12{self.notation.decimal_mark}5"
        message = f"line {line}: the {noun} {cell[:40]!r} is not a number such as {example}"
        if "\ufffd" in cell:
            message += f". {ENCODING_HINT}"
        elif holds in ("delays", "tags") and parse_unit(split_unit(cell)[1] or cell):
            message += f". A unit belongs in the column's name, as in {noun}_ns"
        elif holds in ("delays", "tags") and re.match(r"\S*\d[\s,]", cell):
            message += ". If the rows have several columns, give their roles with --columns"
        return BadDataError(message)


def count_lines(text: str) -> int:
    """Count newlines with NumPy, which is several times faster than `str.count` for short lines."""
    return int(np.count_nonzero(np.frombuffer(text.encode(errors="replace"), np.uint8) == ord("\n")))
