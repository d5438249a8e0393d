"""Parse numbers with a decimal point or comma and optional thousands separators."""

import re
from collections.abc import Iterable

_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_NOT_FINITE = re.compile(r"[-+]?(?:nan|inf|infinity)", re.IGNORECASE | re.ASCII)
_NUMBER_WITH_UNIT = re.compile(r"(.*\d)\s*([^\d\s.,]{1,16})")


class Notation:
    def __init__(self, decimal_mark: str, group_marks: str) -> None:
        self.decimal_mark = decimal_mark
        mark = re.escape(decimal_mark)
        integer = rf"\d+|[1-9]\d{{0,2}}(?:[{group_marks}]\d{{3}})+"
        self._number = re.compile(rf"[-+]?(?:(?:{integer})(?:{mark}\d*)?|{mark}\d+)(?:[eE][-+]?\d+)?")
        self._to_python = str.maketrans(decimal_mark, ".", group_marks)

    def parse(self, cell: str) -> float | None:
        if self._number.fullmatch(cell):
            return float(self.normalize(cell))
        return float(cell) if _NOT_FINITE.fullmatch(cell) else None

    def normalize(self, number: str) -> str:
        return number.translate(self._to_python)


POINT = Notation(".", "," + _SPACES)
COMMA = Notation(",", "." + _SPACES)
UNGROUPED_POINT = Notation(".", _SPACES)
"""For a file whose commas are still ambiguous: a number with a comma is rejected."""


def find_notation(cells: Iterable[str], separator: str) -> Notation | None:
    """Return the notation of the first unambiguous number. None if points may group thousands."""
    has_integer = has_ambiguous_point = False
    for cell in cells:
        point_value, comma_value = POINT.parse(cell), COMMA.parse(cell)
        if (point_value is None) != (comma_value is None):
            return POINT if comma_value is None else COMMA
        has_integer |= cell.isdecimal()
        has_ambiguous_point |= is_ambiguous(cell) and "." in cell
    # 812 beside 26.000, and never 0.812 or 26.5, suggests integers with points as thousands separators.
    return None if has_integer and has_ambiguous_point and separator != "," else UNGROUPED_POINT


def is_ambiguous(cell: str) -> bool:
    return _AMBIGUOUS.fullmatch(cell) is not None


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number in either notation."""
    return POINT.parse(cell) is not None or COMMA.parse(cell) is not None


def split_unit(cell: str) -> tuple[str, str]:
    """Split a cell such as "1,5 MHz" into its number and its unit, which may be empty."""
    match = _NUMBER_WITH_UNIT.fullmatch(cell)
    return (match[1], match[2]) if match else (cell, "")
