"""Distinguish a spreadsheet's summary rows from data rows that contain a word such as "mean"."""

import math
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from photonest.readers.table_layout import TableLayout
from photonest.readers.table_numbers import Notation, is_number
from photonest.support.errors import BadDataError

_LABELS = {"total", "totals", "grand total", "sum", "mean", "average"}
_RELATIVE_TOLERANCE = 1e-4
"""A spreadsheet computes its statistics before it rounds the values that it saves."""


class Row(NamedTuple):
    line: int
    cells: list[str]


def find_summary_label(cells: list[str]) -> tuple[int, str] | None:
    """Return the column and the text of a label such as "Total" in the first or last cell."""
    for column in (0, len(cells) - 1):
        if (label := cells[column].lower().rstrip(":")) in _LABELS:
            return column, label
    return None


class SummaryFilter:
    """Removes the summary rows at the end of a table.

    A labeled row is a summary if it cannot be data: it has no value, or its label is outside the columns
    that hold text. In a text column, it is a summary only if it ends the table, no data row has the same
    label, and its value is the sum, mean or count of the values above it.
    """

    def __init__(self, layout: TableLayout) -> None:
        self.pending_rows: dict[str, Row] = {}
        """The labeled rows since the last data row, by label."""
        self._layout = layout
        self._data_labels: set[str] = set()
        self._last_data_cells: list[str] = []
        self._sum, self._count = 0.0, 0

    def add_numeric_block(self, last_cells: list[str], value_sum: float, row_count: int) -> None:
        """Account for data rows that do not pass through `filter_row`."""
        self._last_data_cells = last_cells
        self._sum += value_sum
        self._count += row_count

    def filter_row(self, row: Row, notation: Notation) -> Iterator[Row]:
        """Yield the rows that are known to be data once `row` has been read."""
        _, label = find_summary_label(row.cells) or (0, "")
        is_candidate = bool(label) and label not in self._data_labels
        if self.pending_rows and (not is_candidate or label in self.pending_rows):
            for pending_label, pending_row in self.pending_rows.items():
                if self._is_non_data(pending_row):
                    raise BadDataError(f"line {pending_row.line}: a total is between data rows; remove it")
                self._data_labels.add(pending_label)
                yield self._add_data_row(pending_row, notation)
            self.pending_rows, is_candidate = {}, False
        if is_candidate or (label and self._is_non_data(row)):
            self.pending_rows[label] = row
        else:
            yield self._add_data_row(row, notation)

    def finish(self, notation: Notation) -> Iterator[Row]:
        """Yield the pending rows that are data, and leave the summary rows in `pending_rows`."""
        for label, row in list(self.pending_rows.items()):
            if not (self._is_non_data(row) or self._is_statistic(row, notation)):
                yield self._add_data_row(self.pending_rows.pop(label), notation)

    def _get_value_cell(self, row: Row) -> str:
        cell = "".join(row.cells[self._layout.selection.value_columns[0] :][:1])
        return cell.removesuffix(self._layout.selection.unit or "").rstrip()

    def _add_data_row(self, row: Row, notation: Notation) -> Row:
        # A single column cannot hold both a label and a value, so it needs no statistics.
        value = notation.parse(self._get_value_cell(row)) if len(self._layout.names) > 1 else None
        self.add_numeric_block(row.cells, value or 0.0, 1)
        return row

    def _is_non_data(self, row: Row) -> bool:
        column, _ = find_summary_label(row.cells) or (0, "")
        return (
            column >= len(self._layout.names)
            or not is_number(self._get_value_cell(row))
            or is_number("".join(self._last_data_cells[column:][:1]))
        )

    def _is_statistic(self, row: Row, notation: Notation) -> bool:
        cell = self._get_value_cell(row)
        value = notation.parse(cell)
        if value is None or not math.isfinite(value) or not self._count:
            return False
        last_digit_exponent = min(int(Decimal(notation.normalize(cell)).as_tuple().exponent), 0)
        return value == self._count or any(
            math.isclose(value, statistic, rel_tol=_RELATIVE_TOLERANCE, abs_tol=10.0**last_digit_exponent / 2)
            for statistic in (self._sum, self._sum / self._count)
        )
