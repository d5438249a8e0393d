"""Programs a ULX3S through openFPGALoader."""

import shutil
import subprocess
from pathlib import Path
from subprocess import DEVNULL

from photonest.board.deployment import BITSTREAM_NAME, TIMING_NAME, find_deployment_directory
from photonest.support.errors import PhotonestError

PROGRAM = "openFPGALoader"
_ECP5_PART = b"LFE5U-85F"
"""ecppack names the part in a comment at the start of the file."""
_HEADER_BYTES = 128


def flash_board(directory: str | Path, *, persistent: bool = False, device: str | None = None) -> Path:
    """Program the FPGA with the output of `photonest bitstream`. openFPGALoader prints its own progress.

    Args:
        directory: the build directory, or its subdirectory `board`.
        persistent: write the board's flash memory, so that the bitstream survives a power cycle.
        device: the board's serial port, such as "/dev/ttyUSB0", if several boards are connected.

    Returns:
        The bitstream's path.
    """
    path = find_deployment_directory(Path(directory)).absolute() / BITSTREAM_NAME
    if not (path.is_file() and path.with_name(TIMING_NAME).is_file() and _has_ecp5_header(path)):
        raise PhotonestError(
            f"{directory} holds no bitstream for the ULX3S; run `photonest build` with --board ULX3S-85F, "
            "and then `photonest bitstream`. A PYNQ board programs itself"
        )
    program = shutil.which(PROGRAM)
    if program is None:
        raise PhotonestError(
            f"programming needs {PROGRAM}, not found on the PATH. On Debian or Ubuntu: "
            "sudo apt install openfpgaloader"
        )
    command = [program, "--board=ulx3s", "--write-flash" if persistent else "--write-sram"]
    command += [f"--device={device}"] if device else []
    if status := subprocess.run([*command, path], stdin=DEVNULL).returncode:
        raise PhotonestError(
            f"{PROGRAM} failed with status {status}. Connect the board's port US1, close programs that use "
            "its serial port, and check that your account may access the USB device"
        )
    return path


def _has_ecp5_header(path: Path) -> bool:
    with path.open("rb") as file:
        return _ECP5_PART in file.read(_HEADER_BYTES)
