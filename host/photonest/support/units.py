"""Parsing and display of quantities with units: "26 ns", "5 MHz", "200 cps", "0.3 %"."""

import math
import re
from typing import Literal, NamedTuple

from photonest.support.errors import PhotonestError

Dimension = Literal["time", "frequency", "rate", "number"]
"""A `frequency` enters a Hamiltonian, so "5 MHz" means 2 pi x 5e6 rad/s. A `rate` counts events: no 2 pi."""

SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ns": 1e-9, "ps": 1e-12, "fs": 1e-15}
_HERTZ = {"Hz": 1.0, "kHz": 1e3, "MHz": 1e6, "GHz": 1e9}
_INVERSE_TIMES = {f"/{name}": 1 / seconds for name, seconds in SECONDS.items()}
UNITS: dict[Dimension, dict[str, float]] = {
    "time": SECONDS,
    "frequency": {name: 2 * math.pi * hertz for name, hertz in _HERTZ.items()}
    | {f"rad{name}": scale for name, scale in _INVERSE_TIMES.items()},
    "rate": _HERTZ | {"cps": 1.0, "kcps": 1e3, "Mcps": 1e6} | _INVERSE_TIMES,
    "number": {"%": 0.01},
}
_DISPLAY_UNITS = {
    "time": ("s", "ms", "us", "ns", "ps"),
    "frequency": ("GHz", "MHz", "kHz", "Hz"),
    "rate": ("Mcps", "kcps", "cps"),
}
_EXAMPLES = {"time": "26 ns", "frequency": "5 MHz", "rate": "200 cps", "number": "10 %"}
_QUANTITY = re.compile(r"([-+]?(?:\d+[.,]?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(.*)", re.DOTALL)
_COMMA_MAY_GROUP_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def parse_quantity(text: str, dimension: Dimension) -> float:
    """Return `text`, a quantity of `dimension`, in SI units: s, rad/s, 1/s or dimensionless."""
    units = {name.casefold(): scale for name, scale in UNITS[dimension].items()}
    match = _QUANTITY.fullmatch(text.strip())
    # Units are case-insensitive, except where case distinguishes milli from mega.
    if match is None or match[2].casefold() not in units or match[2] in ("mHz", "Ms"):
        names = ", ".join(name for name in UNITS[dimension] if name.isascii())
        raise PhotonestError(
            f"{text!r} is not a {dimension} with a unit, such as {_EXAMPLES[dimension]!r} (units: {names})"
        )
    if _COMMA_MAY_GROUP_THOUSANDS.fullmatch(match[1]):
        raise PhotonestError(f"the comma in {text!r} could be a decimal point or group thousands; omit it")
    value = float(match[1].replace(",", ".")) * units[match[2].casefold()]
    if not math.isfinite(value):
        raise PhotonestError(f"{text!r} is too large")
    return value


class DisplayUnit(NamedTuple):
    name: str
    per_model_unit: float
    """The factor from the model's units to this one. Hertz are ordinary, without the 2 pi."""

    def append_to(self, text: str) -> str:
        """`text`, such as "1.2 +- 0.1", followed by this unit."""
        name = self.name.removeprefix("1")
        return text + (name if name[:1] in ("", "%", "/") else f" {name}")


def select_display_unit(dimension: Dimension, magnitude: float, lifetime_s: float | None) -> DisplayUnit:
    """Return the largest laboratory unit not above `magnitude`.

    Args:
        dimension: the physical dimension of the quantity.
        magnitude: a typical absolute value, in model units (powers of the lifetime).
        lifetime_s: the lifetime in seconds. If None, the model unit is returned.
    """
    if dimension == "number":
        return DisplayUnit("", 1.0)
    if lifetime_s is None:
        return DisplayUnit("lifetimes" if dimension == "time" else "1/lifetime", 1.0)
    si_factor, names = lifetime_s if dimension == "time" else 1 / lifetime_s, _DISPLAY_UNITS[dimension]
    name = next((name for name in names if UNITS[dimension][name] <= magnitude * si_factor), names[-1])
    return DisplayUnit(name, si_factor / UNITS[dimension][name])
