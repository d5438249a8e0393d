"""Find the layout of a text table whose header is missing or does not name its columns' roles."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from photonest.readers import table_layout
from photonest.readers.column_names import has_unknown_unit, parse_time_name
from photonest.readers.columns import get_positional_roles, select_by_role
from photonest.readers.options import ReadOptions
from photonest.readers.table_layout import NUMBER_START, ONE_COLUMN, TableLayout, split_cells, split_names
from photonest.readers.table_numbers import is_number
from photonest.support.errors import BadDataError

MIN_RECORD_LENGTH = 8
"""A row with fewer cells is more likely an index, a time and a channel than a record of delays."""
_DAMAGED_NUMBER = re.compile(r"^[-+.,]*\d|\d[.,]\d+$")
_MISSING_VALUE = re.compile(r"#\S+|na|n/a|null|none", re.IGNORECASE)


def find_headerless_layout(lines: list[str], options: ReadOptions) -> TableLayout | None:
    """Return the layout that `options.columns` or `options.holds` gives to the first row of numbers.

    Returns:
        None if the options give no roles by position, or if `lines` has no row of numbers yet.
    """
    roles = get_positional_roles(options) if options.columns else {0: "time"} if options.holds else {}
    times = {index: time_role for index, role in roles.items() if (time_role := parse_time_name(role))}
    if not times:
        return None
    column, time_role = next(iter(times.items()))
    allows_records = len(roles) == 1 and (time_role.holds or options.holds) == "delays"
    for line_index, line in enumerate(lines):
        if is_blank_line(line):
            continue
        if allows_records and (layout := _find_record_layout(lines, line_index, roles, options)):
            return layout
        for separator, cells in iter_splits(line, len(roles)):
            # Unless --columns says that there is one column, 1,5 could as well be two.
            if is_number(cells[column]) and (options.columns or not {",", " "} & set(cells[column])):
                _check_line_above(lines[:line_index], separator, len(roles), [column])
                names = _get_names(lines[:line_index], separator, len(roles), column)
                selection = select_by_role(names, roles, options)
                return None if selection is None else TableLayout(separator, names, selection, line_index)
        if _is_data_row(line) and not _is_column_numbering(line):
            raise BadDataError(
                f"line {line_index + 1}: found no column named delay or timestamp, and {line[:80]!r} does "
                f"not match the expected {len(roles)} column(s) with a number in column {column + 1}. Give "
                "each column's role, as in --columns timestamp_ps,channel or --columns ignore,delay_ns"
            )
    return None


def is_blank_line(line: str) -> bool:
    return not line.strip(' \t,;"') or table_layout.COMMENT.match(line) is not None


def iter_splits(line: str, cell_count: int | None = None) -> Iterator[tuple[str, list[str]]]:
    """Yield each separator that splits `line` into `cell_count` cells (or any number), with those cells.

    Commas come last, because beside any other separator they are decimal marks.
    """
    for separator in ONE_COLUMN if cell_count == 1 else "\t; ,":
        cells = split_cells(line.strip(" "), separator)
        is_comma_list = separator == " " and any(cell.endswith(",") for cell in cells)
        if cells and cell_count in (None, len(cells)) and not is_comma_list:
            yield separator, cells


def _is_data_row(line: str) -> bool:
    """Return whether `line` is data, damaged or not, that must not be skipped as a title."""
    return any(
        all(map(NUMBER_START.match, cells)) and any(map(is_number, cells))
        if separator == " "
        else is_number(cells[0]) or _MISSING_VALUE.fullmatch(cells[0])
        for separator, cells in iter_splits(line)
    )


def _check_line_above(lines_above: Sequence[str], separator: str, width: int, columns: Sequence[int]) -> None:
    """Reject a line above the first row of numbers that is a damaged row rather than a title or a header."""
    indices = [index for index, line in enumerate(lines_above) if not is_blank_line(line)]
    if not indices or _is_column_numbering(line := lines_above[indices[-1]]):
        return
    cells = split_cells(line.strip(" "), separator)
    if len(cells) <= width and any(
        _DAMAGED_NUMBER.search(cells[column]) for column in columns if column < len(cells)
    ):
        problem = f"line {indices[-1] + 1}: {line[:80]!r} is not a valid row"
        raise BadDataError(f"{problem}. If it is a title, start it with #")


def _get_header_line(lines_above: Sequence[str]) -> str:
    return next((line.strip(" ") for line in reversed(lines_above) if line.strip(' \t,;"`')), "")


def _get_names(lines_above: Sequence[str], separator: str, width: int, time_column: int) -> tuple[str, ...]:
    """Return the names in the line above the data, which may state the unit of the times."""
    line = _get_header_line(lines_above)
    text = line.removeprefix("#").strip(" ")
    names = split_names(line, separator)
    if len(names) != width:
        names = [text if index == time_column else "" for index in range(width)]
    if line.startswith("#") and "\ufffd" not in line and has_unknown_unit(names[time_column]):
        names[time_column] = ""
    return tuple(names)


def _is_column_numbering(line: str) -> bool:
    """Return whether `line` is a header such as 0,1,2,..., which pandas writes above unnamed columns."""
    cells = re.findall(r'[^\s,;"]+', line)
    numbers = list(map(str, range(len(cells) + 1)))
    return len(cells) >= MIN_RECORD_LENGTH and cells in (numbers[:-1], numbers[1:])


def _find_record_layout(
    lines: list[str], line_index: int, roles: dict[int, str], options: ReadOptions
) -> TableLayout | None:
    """Return the layout of one record of delays per row, if `lines[line_index]` is such a row."""
    if _is_column_numbering(lines[line_index]):
        return None
    for separator, cells in iter_splits(lines[line_index]):
        if len(cells) < MIN_RECORD_LENGTH or not all(map(is_number, cells[1:])):
            continue
        _check_line_above(lines[:line_index], separator, len(cells), range(len(cells)))
        names = split_names(_get_header_line(lines[:line_index]), separator)
        first_column = 0
        if len(names) == len(cells):
            # Names of delays differ only in their numbers. A different first name belongs to an index.
            stems = [re.sub(r"\d+", "0", name) for name in names]
            if len(set(stems[1:])) > 1:
                return None
            first_column, name = int(stems[0] != stems[1]), re.sub(r"_?\d+", "", names[1])
        else:
            (name,) = _get_names(lines[:line_index], ONE_COLUMN, 1, 0)
        if is_number(cells[first_column]) and (selection := select_by_role([name], roles, options)):
            selection = replace(selection, value_columns=tuple(range(first_column, len(cells))))
            return TableLayout(separator, ("",) * len(cells), selection, line_index)
    return None
