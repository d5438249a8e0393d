"""The layout of a text table, and the splitting of its lines into cells."""

import csv
import re
from dataclasses import dataclass

from photonest.readers.columns import Selection

# A spreadsheet's #N/A or #DIV/0! is a missing value and not a comment.
COMMENT = re.compile(r"\s*(?:```|#(?!N/A|NV\b|[A-Z/0]+[!?]|#+\s*(?:$|[,;])))")
NUMBER_START = re.compile(r"[-+]?[.,]?\d")
ONE_COLUMN = ";"
"""A single column is read with semicolons, which leaves its decimal commas intact."""


@dataclass(frozen=True)
class TableLayout:
    separator: str
    names: tuple[str, ...]
    """One for each cell of a row. A column that the file does not name has an empty name."""
    selection: Selection
    lines_above_data: int


def split_cells(line: str, separator: str) -> list[str]:
    """Return the cells of `line` up to the last non-empty one. An empty `separator` gives one cell."""
    if not separator:
        return [line.strip().strip('"')]
    try:
        raw_cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []
    cells = [cell.strip() for cell in raw_cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def split_names(line: str, separator: str) -> list[str]:
    """Return the names in a header line. Between spaces, a unit in brackets belongs to the name before it."""
    names: list[str] = []
    for cell in split_cells(line.strip(" ").removeprefix("#"), separator):
        if separator == " " and names and cell.startswith(("(", "[")):
            names[-1] += f" {cell}"
        else:
            names.append(cell)
    return names
