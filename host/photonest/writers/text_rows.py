"""Estimates as CSV or JSON Lines. Needs only NumPy, and uses Numba if it is installed."""

import math

import numpy as np

from photonest.streaming.columns import OutputTable
from photonest.streaming.estimates import Estimates
from photonest.streaming.status import Status
from photonest.support.jit import HAS_NUMBA


class TextRows:
    """A row is a label before each number, then an ending that holds the status, the model and the cause."""

    has_row_count = False

    def __init__(self, table: OutputTable, header: str, labels: list[str], ending: str, missing: str) -> None:
        self._table, self._header, self._labels, self._missing = table, header.encode(), labels, missing
        self._decimals, self._ending = [column.decimals for column in table.columns], ending
        self._compiled_rows = None
        if HAS_NUMBA:
            from photonest.writers.compiled_rows import CompiledRows

            self._compiled_rows = CompiledRows(labels, self._decimals)

    def encode_header(self, row_count: int) -> bytes:
        return self._header

    def encode(self, estimates: Estimates) -> bytes | memoryview:
        numbers = np.array([estimates.get_values(column) for column in self._table.columns], np.float64)
        if (statuses := np.asarray(estimates.status)).max() >= len(Status):
            raise ValueError("estimates must have a known status")
        causes, cause_indices = estimates.factorize_causes()
        endings = tuple(self._ending % (s.label, self._table.model, c) for c in causes for s in Status)
        ending_indices = statuses + len(Status) * cause_indices
        if self._compiled_rows and np.isfinite(numbers).all():
            return self._compiled_rows.encode(numbers, endings, ending_indices)
        columns = [
            [label + self._format_number(value, decimals) for value in values]
            for label, decimals, values in zip(self._labels, self._decimals, numbers.tolist(), strict=True)
        ]
        row_endings = [endings[index] for index in ending_indices.tolist()]
        return "".join(map("".join, zip(*columns, row_endings, strict=True))).encode()

    def _format_number(self, value: float, decimals: int) -> str:
        """Rounds as the compiled code does, so that a board and a PC write the same bytes."""
        if not math.isfinite(value):
            return self._missing
        integer_part, scale = int(abs(value)), 10**decimals
        scaled = integer_part * scale + int((abs(value) - integer_part) * scale + 0.5)
        sign = "-" * (value < 0 < scaled)
        return f"{sign}{scaled // scale}.{scaled % scale:0{decimals}d}" if decimals else f"{sign}{scaled}"


def create_csv_rows(table: OutputTable) -> TextRows:
    labels = ["", *[","] * (len(table.columns) - 1)]
    return TextRows(table, ",".join(table.names) + "\n", labels, ",%s,%s,%s\n", "nan")


def create_json_rows(table: OutputTable) -> TextRows:
    # `OutputTable` admits only identifiers as names, and those need no escapes.
    labels = [f'{"," if index else "{"}"{name}":' for index, name in enumerate(table.names[:-3])]
    return TextRows(table, "", labels, ',"status":"%s","model":"%s","cause":"%s"}\n', "null")
