"""The registers of a core on a PYNQ board, and how another process finds those of a loaded lock."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from photonest.board.interface import Words

RECORD_PATH = Path("/run/photonest-lock.json")
"""A reboot empties /run. That matters, because a read of an address that no design serves hangs the board."""


class MmioCore:
    """The AXI-Lite port at the physical `address`."""

    def __init__(self, pynq: Any, address: int, size: int) -> None:
        self.address, self.size, self._core = address, size, pynq.MMIO(address, size)

    def write(self, offset: int, value: int) -> None:
        self._core.write(int(offset), int(value))  # PYNQ refuses NumPy's integers.

    def write_burst(self, offset: int, values: Words) -> None:
        for value in values.tolist():
            self.write(offset, value)

    def read(self, offset: int) -> int:
        return self._core.read(int(offset))

    def read_burst(self, offset: int, count: int) -> Words:
        """Read one register `count` times. `MMIO.read` would check its arguments for each."""
        array, index = self._core.array, offset // 4
        return np.array([array[index] for _ in range(count)], np.uint32)


def record_loaded_lock(core: MmioCore, bitstream: Path) -> None:
    """Record that `bitstream`, which PYNQ has just loaded, has a lock at the address of `core`."""
    record = {"download": _identify_download(), "sha256": _compute_digest(bitstream)}
    RECORD_PATH.write_text(json.dumps(record | {"address": core.address, "size": core.size}), "utf-8")


def find_loaded_lock(pynq: Any, bitstream: Path | None = None) -> MmioCore | None:
    """Return the registers of the recorded lock, unless PYNQ has programmed the FPGA since.

    With `bitstream`, the lock must also have been loaded from a file with that content.
    """
    try:
        record = json.loads(RECORD_PATH.read_text("utf-8"))
    except (FileNotFoundError, ValueError):
        return None
    is_current = record["download"] is not None and record["download"] == _identify_download()
    if not is_current or (bitstream and record["sha256"] != _compute_digest(bitstream)):
        return None
    return MmioCore(pynq, record["address"], record["size"])


def _identify_download() -> str | None:
    """Return the name and time of the latest download by any process, from PYNQ's state file."""
    from pynq.pl_server import global_state

    if not global_state.global_state_file_exists():
        return None
    state = global_state.load_global_state()
    return f"{state.bitfile_name} {state.timestamp}"


def _compute_digest(bitstream: Path) -> str:
    return hashlib.sha256(bitstream.read_bytes()).hexdigest()
