"""Conversions between the delay unit, the emitter's lifetime and seconds."""

import math

from photonest.support.errors import PhotonestError
from photonest.support.units import SECONDS, parse_quantity

LIFETIME_TOLERANCE = 1e-3
"""Relative tolerance within which a lifetime counts as a rounded value of the model's lifetime."""

Duration = str | float
"""Text with a unit, such as "26 ns", or a number of seconds."""


def parse_seconds(duration: Duration, label: str) -> float:
    """Return `duration` in seconds. `label` names it in error messages."""
    value = _convert_to_seconds(duration, label)
    if not 1e-18 <= value <= 1e6:
        raise PhotonestError(f"the {label} must be a positive time, from 1e-18 to 1e6 s, not {duration}")
    return value


def parse_signed_seconds(duration: Duration, label: str) -> float:
    """As `parse_seconds`, for an offset, which may also be zero or negative."""
    value = _convert_to_seconds(duration, label)
    if not abs(value) <= 1e6:
        raise PhotonestError(f"the {label} must be a time from -1e6 to 1e6 s, not {duration}")
    return value


def parse_unit_seconds(unit: Duration) -> float:
    """Return the length in seconds of a unit name ("ns") or a duration ("4 ps")."""
    if isinstance(unit, str) and unit.strip().lower() in SECONDS:
        return SECONDS[unit.strip().lower()]
    return parse_seconds(unit, "unit")


def resolve_lifetime_seconds(lifetime: Duration | None, trained_s: float | None) -> float | None:
    """Return the lifetime in seconds, or None if unknown.

    Args:
        lifetime: the user's value, if any. It must equal `trained_s` within `LIFETIME_TOLERANCE`.
        trained_s: the model's value in seconds, if any. It takes precedence.
    """
    if lifetime is None:
        return trained_s
    lifetime_s = parse_seconds(lifetime, "lifetime")
    if trained_s is None:
        return lifetime_s
    if not math.isclose(lifetime_s, trained_s, rel_tol=LIFETIME_TOLERANCE):
        raise PhotonestError(
            f"this model was built for a lifetime of {trained_s * 1e9:g} ns, not {lifetime_s * 1e9:g} ns. "
            "Leave out the lifetime, or build a model for this emitter"
        )
    return trained_s


def compute_lifetimes_per_unit(unit_s: float | None, lifetime_s: float | None) -> float:
    """Return `unit_s / lifetime_s`, or 1 if `unit_s` is None (the data are in lifetimes)."""
    if unit_s is None:
        return 1.0
    if lifetime_s is None:
        raise PhotonestError(
            f"the data count time in units of {unit_s:g} s and the model counts it in lifetimes. "
            "Give the emitter's lifetime, such as --lifetime 26ns (in Python, lifetime='26ns')"
        )
    return unit_s / lifetime_s


def _convert_to_seconds(duration: Duration, label: str) -> float:
    try:
        return parse_quantity(duration, "time") if isinstance(duration, str) else float(duration)
    except PhotonestError as error:
        raise PhotonestError(f"the {label} {error}") from error
