"""Select the time and channel columns of a table or an array file, by name or by `--columns`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from photonest.readers import column_names
from photonest.readers.column_names import ColumnRole, Content, is_role, parse_time_name, parse_unit_suffix
from photonest.readers.options import ReadOptions

ENCODING_HINT = "The text is not valid in its encoding (UTF-8 by default); name it, as in --encoding cp1252"


@dataclass(frozen=True)
class Selection:
    """The roles of a file's columns, by index."""

    value_columns: tuple[int, ...]
    holds: Content | None
    unit: str | None = None
    channel_column: int | None = None
    unassigned_columns: tuple[int, ...] = ()
    """Columns without a role, whose values must be checked for interleaved channels."""
    error: str | None = None
    """Why the selection is invalid. It is raised only if these names prove to be the header, not a title."""


def select_by_name(names: Sequence[str], options: ReadOptions) -> Selection | None:
    """Select columns by their names and by the names in `options.columns`.

    Returns:
        None if no column holds times, or if `options.columns` refers to a name that is not in `names`.
    """
    indices = {name.lower(): index for index, name in enumerate(names)} if options.columns else {}
    roles = {}
    for entry in options.columns:
        name, role = entry.rsplit("=", 1) if "=" in entry else (entry, entry if is_role(entry) else "time")
        if (index := indices.get(name.strip().lower())) is None:
            return None
        roles[index] = role.strip()
    return select_by_role(names, roles, options)


def get_positional_roles(options: ReadOptions) -> dict[int, str]:
    """Return the role of each column index if `options.columns` is a list of roles, else an empty dict."""
    return dict(enumerate(options.columns)) if all(map(is_role, options.columns)) else {}


def select_by_role(names: Sequence[str], roles: Mapping[int, str], options: ReadOptions) -> Selection | None:
    """Select columns by `roles`, which override `names`. Returns None if no column holds times."""
    free_names = {index: name for index, name in enumerate(names) if index not in roles}
    times = _parse_time_names(roles) or _filter_by_content(_parse_time_names(free_names), options)
    if not times:
        return None
    column, (holds, unit) = next(iter(times.items()))
    name, error = names[column], None
    if column in roles:
        name_unit = parse_unit_suffix(name)
        holds = holds or (parse_time_name(name) or ColumnRole(None, None)).holds
        if unit and name_unit and unit != name_unit:
            error = f"the column {name!r} is in {name_unit}, but --columns gives {unit}"
        elif not unit and options.unit_s is None and column_names.has_unknown_unit(name):
            hint = ENCODING_HINT if "\ufffd" in name else "Give the unit with --unit"
            error = f"the unit of the column {name!r} is unknown. {hint}"
        elif holds and options.holds not in (None, holds):
            error = f"--columns and --holds disagree about the column {name!r}; give one of them"
        unit = unit or name_unit
    holds = holds or options.holds
    if holds is None:
        error = f"the column {name!r} could hold delays or timestamps; add --holds, or --columns {name}=ROLE"
    channels = _find_channel_columns(roles) or _find_channel_columns(free_names)
    if len(times) > 1:
        error = format_duplicate_error("times", [names[index] for index in times])
    elif holds == "tags" and len(channels) > 1:
        error = format_duplicate_error("channels", [names[index] for index in channels])
    if error and (len(times) > 1 or len(channels) > 1):
        error += ", or select one with --columns NAME=ROLE"
    ignored = {index for index, role in roles.items() if role.lower() in column_names.IGNORE_ROLES}
    unassigned = sorted(set(range(len(names))) - ignored - {column})
    if holds != "tags":
        # Tables of delays commonly have category columns, so only those named like a detector are checked.
        unassigned = [i for i in unassigned if i in channels or column_names.has_detector_word(names[i])]
    elif channels:
        return Selection((column,), holds, unit, channels[0], (), error)
    return Selection((column,), holds, unit, None, tuple(unassigned), error)


def format_duplicate_error(content: str, names: Sequence[str]) -> str:
    return f"several columns hold {content}, {list(names)}; keep one"


def _parse_time_names(names: Mapping[int, str]) -> dict[int, ColumnRole]:
    return {index: role for index, name in names.items() if (role := parse_time_name(name))}


def _filter_by_content(times: dict[int, ColumnRole], options: ReadOptions) -> dict[int, ColumnRole]:
    """Prefer delays to timestamps, unless `options.holds` is set."""
    for holds in (options.holds, None) if options.holds else ("delays", "tags"):
        if matches := {index: role for index, role in times.items() if role.holds == holds}:
            return matches
    return {}


def _find_channel_columns(names: Mapping[int, str]) -> list[int]:
    return [index for index, name in names.items() if column_names.is_channel_name(name)]
