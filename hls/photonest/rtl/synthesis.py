"""Resource and timing estimates of the Verilog core, by Yosys."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from photonest.board.interface import CLOCK_MHZ
from photonest.platforms.catalog import Platform, Resources
from photonest.rtl import tools
from photonest.rtl.generate import COMPACT_SOURCE_NAMES, SOURCE_NAMES, TEMPLATES, write_compact_rtl
from photonest.rtl.sources import check_sources
from photonest.support.errors import PhotonestError
from photonest.tools.compiler import run_program

# Distributed RAM and shift registers are made of LUTs. An inverter is counted as one LUT.
_LUTS = {
    **dict.fromkeys(("LUT1", "LUT2", "LUT3", "LUT4", "LUT5", "LUT6", "INV", "SRL16E", "SRLC32E"), 1),
    **{"RAM32X1S": 1, "RAM64X1S": 1, "RAM128X1S": 2, "RAM32X1D": 2, "RAM64X1D": 2},
    **dict.fromkeys(("RAM256X1S", "RAM128X1D", "RAM32M", "RAM64M"), 4),
}
_FLIP_FLOPS = dict.fromkeys(("FDRE", "FDSE", "FDCE", "FDPE"), 1)
_DSPS = {"DSP48E1": 1}
_BRAMS = {"RAMB36E1": 1, "RAMB18E1": 0.5}
_UNCOUNTED_CELLS = ("CARRY4", "MUXF7", "MUXF8", "$scopeinfo")


@dataclass(frozen=True)
class Synthesis:
    resources: Resources
    flip_flops: int
    longest_path_ns: float
    """The sum of 7-series cell delays, excluding routing."""

    def list_shortfalls(self, board: Platform) -> list[str]:
        exceeded = [resource for resource, used, available in self._list_rows(board) if used > available]
        return exceeded + ["speed"] * (self.longest_path_ns > 1000 / CLOCK_MHZ)

    def describe(self, board: Platform) -> str:
        lines = [f"{'':7}{'used':>9}{board.name:>11}{'share':>8}"]
        for resource, used, available in self._list_rows(board):
            lines.append(f"{resource:7}{used:>9,.8g}{available:>11,.0f}{used / available:>8.1%}")
        lines.append(
            f"\nLongest path: {self.longest_path_ns:.2f} ns ({1000 / self.longest_path_ns:.0f} MHz), "
            f"against a clock of {1000 / CLOCK_MHZ:g} ns ({CLOCK_MHZ} MHz).\n"
            "This is Yosys's estimate in 7-series cells. It excludes routing, the DMA and the buses."
        )
        return "\n".join(lines)

    def _list_rows(self, board: Platform) -> list[tuple[str, float, float]]:
        used, capacity = self.resources, board.resources
        return [
            ("LUT", used.luts, capacity.luts),
            ("FF", self.flip_flops, 2 * capacity.luts),  # every Zynq has two for each LUT
            ("DSP", used.dsps, capacity.dsps),
            ("BRAM36", used.brams, capacity.brams),
        ]


def synthesize_core(directory: Path, names: tuple[str, ...] = SOURCE_NAMES) -> Synthesis:
    """Run Yosys on the files `names` in `directory`."""
    directory = Path(directory).absolute()
    check_sources(directory, names)
    yosys = tools.require_program("yosys")
    with TemporaryDirectory() as name:
        work_path = Path(name)
        # Yosys reads file names as part of its script, so symlinks avoid special characters.
        (work_path / "rtl").symlink_to(directory)
        (work_path / "synthesis.ys").symlink_to(TEMPLATES / "synthesis.ys")
        command = [str(yosys), "-q", "-s", "synthesis.ys", *(f"rtl/{source}" for source in names)]
        run_program(command, work_path, f"Yosys cannot synthesize the Verilog in {directory}")
        return read_reports((work_path / "cells.json").read_text(), (work_path / "timing.txt").read_text())


def synthesize_compact_core() -> Synthesis:
    with TemporaryDirectory() as name:
        write_compact_rtl(Path(name))
        return synthesize_core(Path(name), COMPACT_SOURCE_NAMES)


def read_reports(statistics: str, timing: str) -> Synthesis:
    cells: dict[str, int] = json.loads(statistics)["design"]["num_cells_by_type"]
    if unknown_cells := set(cells) - {*_LUTS, *_FLIP_FLOPS, *_DSPS, *_BRAMS, *_UNCOUNTED_CELLS}:
        raise PhotonestError(f"Yosys used cells whose size photonest does not know: {sorted(unknown_cells)}")
    arrival = re.search(r"Latest arrival time in '\w+' is (\d+)", timing)
    if not arrival:
        raise PhotonestError("Yosys's timing report names no path; try the Yosys that `make eda` installs")
    luts, flip_flops, dsps, brams = (
        sum(size * cells.get(cell, 0) for cell, size in sizes.items())
        for sizes in (_LUTS, _FLIP_FLOPS, _DSPS, _BRAMS)
    )
    return Synthesis(Resources(luts, dsps, brams), int(flip_flops), int(arrival[1]) / 1000)
