"""Runs Vitis HLS and Vivado. The scripts contain no user input and only relative paths."""

import os
import shutil
import subprocess
from pathlib import Path
from subprocess import DEVNULL, STDOUT

from photonest.board.interface import CLOCK_MHZ, count_beat_words
from photonest.platforms.catalog import Platform
from photonest.platforms.pins import list_lock_pins
from photonest.support.errors import PhotonestError
from photonest.tools.templating import render_template

TEMPLATES = Path(__file__).parent / "templates"
HLS_ARGUMENTS = {"vitis_hls": ["-f"], "vitis-run": ["--mode", "hls", "--tcl"]}
"""The HLS programs, preferred first, with their arguments before the script. 2025.1 has only the last."""
TOOLS = {"hls": (tuple(HLS_ARGUMENTS), ("vivado",)), "rtl": (("vivado",),), "compact": (("vivado",),)}
"""The tools that each core needs, each as its alternative programs."""
SCRIPT_NAME, CONSTRAINTS_NAME = "system.tcl", "pins.xdc"
BOARD_FILES_VARIABLE = "PHOTONEST_BOARD_FILES"
MAX_JOBS = 4
"""Each of Vivado's jobs takes gigabytes."""


def require_tools(core: str) -> None:
    if core not in TOOLS:
        raise PhotonestError(f"there is no core {core!r}; choose {' or '.join(TOOLS)}")
    missing_tools = [" or ".join(names) for names in TOOLS[core] if not any(map(shutil.which, names))]
    if missing_tools:
        hint = " With --core rtl, Vivado alone is enough." if "vivado" not in missing_tools else ""
        raise PhotonestError(
            f"a bitstream needs {', and '.join(missing_tools)}, not found "
            "on the PATH. Install AMD's Vivado and "
            f"Vitis HLS (2024.1 for PYNQ 3.1), and run `source settings64.sh` from their directory.{hint}"
        )


def write_system_script(directory: Path, board: Platform, core: str, word_count: int) -> None:
    """The script expects the core's sources in `directory / "core"`. The compact core's are the lock's."""
    values = {
        "board": board,
        "core": core,
        "clock_mhz": CLOCK_MHZ,
        "result_bits": 32 * count_beat_words(word_count),
        "jobs": min(os.cpu_count() or 1, MAX_JOBS),
        "board_files_variable": BOARD_FILES_VARIABLE,
        "pins": list_lock_pins(board) if core == "compact" else [],
        "constraints_name": CONSTRAINTS_NAME,
    }
    if values["pins"]:
        render_template(TEMPLATES / f"{CONSTRAINTS_NAME}.j2", directory / CONSTRAINTS_NAME, values)
    render_template(TEMPLATES / f"{SCRIPT_NAME}.j2", directory / SCRIPT_NAME, values)


def run_vitis_hls(directory: Path) -> None:
    tool = next(filter(shutil.which, HLS_ARGUMENTS))
    _run_tool(tool, [*HLS_ARGUMENTS[tool], "build_prj.tcl"], directory, {})


def run_vivado(directory: Path, board_files: Path | None) -> None:
    # An environment variable passes the path without Tcl quoting or substitution.
    variables = {BOARD_FILES_VARIABLE: str(board_files.resolve())} if board_files else {}
    _run_tool("vivado", ["-mode", "batch", "-notrace", "-source", SCRIPT_NAME], directory, variables)


def _run_tool(tool: str, arguments: list[str], directory: Path, variables: dict[str, str]) -> None:
    log_path = directory / f"{tool}-output.log"
    with log_path.open("wb") as output:
        command = [str(Path(shutil.which(tool) or tool).absolute()), *arguments]
        process = subprocess.run(
            command, cwd=directory, env=os.environ | variables, stdin=DEVNULL, stdout=output, stderr=STDOUT
        )
    if process.returncode:
        lines = log_path.read_text(encoding="utf-8", errors="replace").splitlines()
        cause = next((line for line in lines if line.startswith("ERROR")), " ".join(lines[-2:]))
        raise PhotonestError(f"{tool} failed with status {process.returncode}: {cause} (see {log_path})")
