"""Reads the reports of Vitis HLS and Vivado. A missing value is an error."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

from photonest.platforms.catalog import Resources
from photonest.support.errors import PhotonestError

_NUMBER = r"(-?\d+(?:\.\d+)?)"


@dataclass(frozen=True)
class Timing:
    """The worst slacks after routing. A negative slack is a timing violation."""

    setup_ns: float
    hold_ns: float
    pulse_width_ns: float

    @property
    def met(self) -> bool:
        # A violation below the report's precision reads as -0.0.
        slacks = (self.setup_ns, self.hold_ns, self.pulse_width_ns)
        return all(math.copysign(1, slack) > 0 for slack in slacks)

    def __str__(self) -> str:
        return (
            f"worst slack {self.setup_ns:.3f} ns (setup), {self.hold_ns:.3f} ns (hold), "
            f"{self.pulse_width_ns:.3f} ns (pulse width)"
        )


def read_timing(path: Path) -> Timing:
    """From `report_timing_summary`, whose summary has four columns for each kind of slack."""
    row = r"\s+\S+\s+\d+\s+\d+\s+".join([_NUMBER] * 3)
    pattern = rf"Design Timing Summary[-|\s]+WNS\(ns\).*WHS\(ns\).*WPWS\(ns\).*\n[- ]+\n\s*{row}\s"
    return Timing(*map(float, _find_pattern(path, pattern, "timing summary").groups()))


def read_utilization(path: Path) -> Resources:
    """From `report_utilization`. Zynq-7000 says "Slice" where UltraScale+ says "CLB"."""
    rows = ("(?:Slice|CLB) LUTs", "DSPs", "Block RAM Tile")
    matches = (_find_pattern(path, rf"\| {row}\*? +\| +{_NUMBER} ", f"row {row}") for row in rows)
    return Resources(*(float(match[1]) for match in matches))


def read_hls_period_ns(path: Path) -> float:
    return float(_find_pattern(path, rf"<EstimatedClockPeriod>{_NUMBER}<", "clock period")[1])


def check_registers(header: Path, offsets: dict[str, int]) -> None:
    """Require `offsets` in `header`. Vitis HLS only warns when it relocates a register."""
    for name, offset in offsets.items():
        pattern = rf"_CONTROL_ADDR_{name.upper()}_DATA\s+(0x[\da-fA-F]+)\s"
        actual = int(_find_pattern(header, pattern, f"register {name}")[1], 16)
        if actual != offset:
            raise PhotonestError(
                f"Vitis HLS put the register {name} at {actual:#x}, but the driver needs it at {offset:#x} "
                f"({header}); use Vitis HLS 2024.1, or --core rtl"
            )


def _find_pattern(path: Path, pattern: str, description: str) -> re.Match[str]:
    if not path.is_file():
        raise PhotonestError(f"the vendor's tool did not write {path}; see its log, and check its version")
    match = re.search(pattern, path.read_text(encoding="utf-8", errors="replace"))
    if match is None:
        raise PhotonestError(f"{path} has no {description} in a known format; use version 2024.1")
    return match
