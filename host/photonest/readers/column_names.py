"""Parse the content type and the unit from the name of a column or an array."""

import math
import re
from typing import Literal, NamedTuple

from photonest.readers.source import Holds
from photonest.support.errors import BadDataError
from photonest.support.units import SECONDS

LIFETIMES = "lifetimes"
_PREFIXES = {"": "", "milli": "m", "micro": "u", "nano": "n", "pico": "p", "femto": "f"}
_UNITS = {f"{name}{suffix}": name for name in SECONDS for suffix in ("", "ec")}
_UNITS |= {f"{prefix}seconds": f"{symbol}s" for prefix, symbol in _PREFIXES.items()}
_UNITS |= dict.fromkeys((LIFETIMES, "lifetime", "1/gamma", "1/kappa", "1/\u03b3"), LIFETIMES)
_NAME = re.compile(
    r"(?:(?P<delays>delay|(?:waiting|inter[ _-]?arrival)[ _-]?time)"
    r"|(?P<tags>time[ _-]?(?:stamp|tag)|arrival[ _-]?time)|time)s??"
    r"(?:$|(?:, (?=\w)|[ _./-]+|(?=[(\[])|(?=[munpf]s$))(?:in[ _])?(?P<unit>.*))"
)
_CHANNEL = re.compile(r"(ch|chan|channel|det|detector|input)s?([ _-]?(id|index|n[or]\.?|num|number|#))?")
_DETECTOR_WORD = re.compile(r"(?<![a-z])(?:ch|chan|channel|det|detector|input|port|apd|spad|pmt)s?(?![a-z])")
_UNIT_SUFFIX = re.compile(r"(?:.*[^\d\s][ _]|.*/ ?|.*(?=[(\[]))?([(\[]?[^ _(\[]+)")
_MAX_NAME_LENGTH = 64
IGNORE_ROLES = ("ignore", "-")


Content = Holds | Literal["probabilities", "samples", "labels", "estimates"]
"""What a table's column holds: photons, a quantum GAN's target, training labels, or a run's estimates."""


class ColumnRole(NamedTuple):
    holds: Content | None
    """None for a name such as `time`, which could be either."""
    unit: str | None
    """A key of `SECONDS`, or `LIFETIMES`."""


def parse_time_name(name: str) -> ColumnRole | None:
    """Return the content and unit of a name such as `delay_ns`. None if it does not name times."""
    match = _NAME.fullmatch(name.lower()) if len(name) <= _MAX_NAME_LENGTH else None
    if match is None or (match["unit"] and parse_unit(match["unit"]) is None):
        return None
    holds: Holds | None = "delays" if match["delays"] else "tags" if match["tags"] else None
    return ColumnRole(holds, parse_unit(match["unit"] or ""))


def is_channel_name(name: str) -> bool:
    return _CHANNEL.fullmatch(name.lower()) is not None


def has_detector_word(name: str) -> bool:
    return _DETECTOR_WORD.search(name.lower()) is not None


def is_role(text: str) -> bool:
    """Return whether `text` is a valid role in `--columns`."""
    return text.lower() in IGNORE_ROLES or is_channel_name(text) or parse_time_name(text) is not None


def parse_unit(text: str) -> str | None:
    return _UNITS.get(text.strip("()[] ").lower())


def parse_unit_suffix(name: str) -> str | None:
    """Return the unit that ends any column name, as in `tau_ns` or `gap (us)`."""
    if time_name := parse_time_name(name):
        return time_name.unit
    match = _UNIT_SUFFIX.fullmatch(name) if len(name) <= _MAX_NAME_LENGTH else None
    return parse_unit(match[1]) if match else None


def has_unknown_unit(name: str) -> bool:
    """Return whether `name` appears to state a unit that is not supported, as `delay_min` does."""
    match = _NAME.fullmatch(name[:_MAX_NAME_LENGTH].lower())
    has_suffix = bool(match and match["unit"]) or name.endswith((")", "]")) or "\ufffd" in name
    return has_suffix and parse_unit_suffix(name) is None


def resolve_unit_s(file_unit: str | float | None, option_unit_s: float | None) -> float | None:
    """Return the unit in seconds from `file_unit` (a name or seconds) or `option_unit_s`. They must agree."""
    file_unit_s = SECONDS.get(file_unit) if isinstance(file_unit, str) else file_unit
    if (
        file_unit is not None
        and option_unit_s is not None
        and not math.isclose(file_unit_s or 0, option_unit_s)
    ):
        name = f"{file_unit_s:g} s" if file_unit_s else file_unit
        raise BadDataError(f"the file gives its own unit, {name}, not {option_unit_s:g} s; omit --unit")
    return file_unit_s or option_unit_s


def require_unit_s(file_unit: str | None, option_unit_s: float | None) -> float:
    if (unit_s := resolve_unit_s(file_unit, option_unit_s)) is None:
        raise BadDataError("these timestamps have no unit of time; give it, as in --unit ps or --unit 4ps")
    return unit_s
