"""Converts the quantities of an experiment file to the model's units, in which the lifetime is 1."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

from photonest.experiment.messages import suggest_nearest
from photonest.support.errors import PhotonestError
from photonest.support.units import Dimension, parse_quantity

Role = Literal["fixed", "estimate", "nuisance", "tracked"]
_RANGE_ROLES = ["estimate", "nuisance", "tracked"]
MAX_VALUE = 1e12
MIN_RELATIVE_WIDTH = 1e-5
"""An estimated range's width over its larger end. Far below it, rounding cancels a posterior's variance."""


@dataclass(frozen=True)
class Rule:
    """A quantity's dimension (None: inferred from its unit) and its valid range."""

    dimension: Dimension | None = None
    min_value: float = -MAX_VALUE
    max_value: float = MAX_VALUE
    min_value_reason: str = ""
    max_value_reason: str = ""


class Range(NamedTuple):
    role: Role
    low: float
    high: float
    dimension: Dimension


def read_range(key: str, raw_value: Any, rule: Rule, lifetime_s: float | None) -> Range:
    if isinstance(raw_value, list):
        choices = f"{{ estimate = {raw_value!r} }} or {{ nuisance = {raw_value!r} }}"
        raise PhotonestError(f"{key} = {raw_value!r} has no role; write {choices}")
    if not isinstance(raw_value, dict):
        value, dimension = read_value(key, raw_value, rule, lifetime_s)
        return Range("fixed", value, value, dimension)
    for role in raw_value.keys() - _RANGE_ROLES:
        raise PhotonestError(f"unknown key {key}.{role}; {suggest_nearest(role, _RANGE_ROLES)}")
    if len(raw_value) != 1:
        raise PhotonestError(f"{key} takes one range: {{ estimate = [low, high] }} or {{ nuisance = ... }}")
    [(role, ends)] = raw_value.items()
    if not (isinstance(ends, list) and len(ends) == 2):
        raise PhotonestError(f"{key}.{role} = {ends!r} is not valid; it takes a range, [low, high]")
    if len({isinstance(end, str) for end in ends if end != 0}) > 1:
        raise PhotonestError(f"{key}.{role} = {ends!r} has a unit on one end only; give both ends a unit")
    (low, _), (high, _) = parsed_ends = [read_value(key, end, rule, lifetime_s) for end in ends]
    if low >= high:
        advice = f"write {ends[::-1]!r}" if low > high else f"for a constant, write only {ends[0]!r}"
        raise PhotonestError(f"{key}.{role} = {ends!r} is not a range from low to high; {advice}")
    min_width = max(MIN_RELATIVE_WIDTH * max(abs(low), abs(high)), 1 / MAX_VALUE)
    if role != "nuisance" and high - low < min_width:
        raise PhotonestError(
            f"{key}.{role} = {ends!r} is too narrow: its width must be at least {MIN_RELATIVE_WIDTH:g} of "
            f"its larger end, and {1 / MAX_VALUE:g} in the model's units. Widen it, or give one fixed value"
        )
    return Range(role, low, high, parsed_ends[ends[1] != 0][1])


def read_value(key: str, raw_value: Any, rule: Rule, lifetime_s: float | None) -> tuple[float, Dimension]:
    if isinstance(raw_value, str):
        value, dimension = _parse_with_unit(key, raw_value, rule.dimension, lifetime_s)
    elif isinstance(raw_value, int | float) and not isinstance(raw_value, bool) and abs(raw_value) < 1e308:
        value, dimension = float(raw_value), rule.dimension or "number"
        # Beside "26 ns", a bare dead_time = 50 far more likely means nanoseconds than lifetimes.
        if lifetime_s is not None and value and dimension in ("time", "rate"):
            raise PhotonestError(f"{key} = {raw_value!r} needs a unit, since system.lifetime has one")
    else:
        raise PhotonestError(f"{key} = {raw_value!r} must be a finite number or a string with a unit")
    low, high = rule.min_value, rule.max_value
    if not low <= value <= high:
        limit = f"{low:g}{rule.min_value_reason}" if value < low else f"{high:g}{rule.max_value_reason}"
        raise PhotonestError(f"{key} = {raw_value!r} is not valid; the nearest valid value is {limit}")
    return value, dimension


def read_lifetime(raw_value: Any) -> float | None:
    """Return the model's unit of time in seconds: `system.lifetime`, or the midpoint of its range."""
    if raw_value is None:
        return None
    if isinstance(raw_value, dict | list):
        bounds = read_range("system.lifetime", raw_value, Rule("time", 0), 1e-9)
        return 1e-9 * (bounds.low + bounds.high) / 2
    seconds, _ = _parse_with_unit("system.lifetime", str(raw_value), "time", 1.0)
    if seconds <= 0:
        raise PhotonestError(f"system.lifetime = {raw_value!r} is not valid; it must be positive")
    return seconds


def _parse_with_unit(
    key: str, text: str, expected: Dimension | None, lifetime_s: float | None
) -> tuple[float, Dimension]:
    errors = []
    for dimension in [expected] if expected else get_args(Dimension):
        try:
            value = parse_quantity(text, dimension)
        except PhotonestError as error:
            errors.append(error)
            continue
        if dimension == "number":
            return value, dimension
        if lifetime_s is None:
            raise PhotonestError(f'{key} = {text!r} has a unit, so set system.lifetime, such as "26 ns"')
        return (value / lifetime_s if dimension == "time" else value * lifetime_s), dimension
    raise PhotonestError(f"{key}: {errors[0 if expected else 1]}")
