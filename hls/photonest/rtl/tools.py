"""Finds Verilator and Yosys."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from photonest.support.errors import PhotonestError

CHECKOUT_TOOLS = Path(__file__).parents[3] / ".eda" / "bin"
MIN_VERSIONS = {"verilator": "5.036", "yosys": "0.50"}
"""cocotb 2 requires this Verilator version."""


def locate_program(name: str) -> Path | None:
    """The program `name`, from the PATH or else the checkout, if it meets `MIN_VERSIONS`."""
    for search_path in (os.environ.get("PATH", ""), CHECKOUT_TOOLS):
        path = shutil.which(name, path=search_path)
        if path and (name not in MIN_VERSIONS or _read_version(path) >= _parse_version(MIN_VERSIONS[name])):
            return Path(path).absolute()
    return None


def require_program(name: str) -> Path:
    program = locate_program(name)
    if program is None:
        raise PhotonestError(
            f"this needs {name} {MIN_VERSIONS[name]} or newer, and the PATH has none. "
            f"Run `make eda` in a clone of photonest, or: conda install -c conda-forge {name}"
        )
    return program


def _read_version(program: str) -> tuple[int, ...]:
    return _parse_version(subprocess.run([program, "--version"], capture_output=True, text=True).stdout)


def _parse_version(text: str) -> tuple[int, ...]:
    match = re.search(r"(\d+)\.(\d+)", text)
    return tuple(map(int, match.groups())) if match else ()


if __name__ == "__main__":
    # For the Makefile: the conda-forge packages that are still needed.
    packages = {"verilator": "verilator=5.052", "yosys": "yosys=0.69", "tclsh": "tk"}
    print(*(package for name, package in packages.items() if not locate_program(name)))
