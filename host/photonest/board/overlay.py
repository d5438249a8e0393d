"""Programs the FPGA through PYNQ 3.0.1 or 3.1, and checks its clock."""

import logging
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from photonest.board.interface import CLOCK_MHZ
from photonest.support.errors import PhotonestError

DMA_NAME, CORE_NAME = "dma", "photonest_0"
CLOCK_TOLERANCE = 1e-3
"""Vivado and PYNQ round the reference clock differently, such as 33.333 and 33.3333 MHz."""
_log = logging.getLogger(__name__)


def import_pynq() -> Any:
    try:
        import pynq
    except ImportError as error:
        raise PhotonestError(
            f"the pynq backend runs on a PYNQ board, in its own Python environment ({error}). "
            "On a PC, choose the backend software, csim or rtl"
        ) from error
    return pynq


def load_overlay(pynq: Any, bitstream: Path, *, downloads: bool = True) -> Any:
    try:
        if downloads:
            _shut_down_previous_overlay(pynq)
            pynq.PL.reset()  # Or PYNQ may reuse the description that it cached from an earlier .hwh file.
        return pynq.Overlay(str(bitstream), download=downloads)
    except Exception as error:  # PYNQ's parsers and the kernel raise errors of many kinds.
        raise PhotonestError(
            f"PYNQ cannot load {bitstream}: {error}. This needs a PYNQ board, root, a login shell (sudo -i), "
            "and a bitstream that was built for that board"
        ) from error


def _shut_down_previous_overlay(pynq: Any) -> None:
    """Stop its AXI traffic, using the state file that `PL.reset` deletes."""
    try:
        pynq.Device.active_device.shutdown()
    except FileNotFoundError as error:  # PYNQ 3.0.1 hashes the previous .bit file, which may be gone.
        _log.warning("PYNQ cannot shut down the previous overlay: %s", error)


def check_clock(pynq: Any, bitstream: Path) -> None:
    """Refuse a clock above the timed one. PYNQ sets only the dividers, after PLLs that were set at boot."""
    port = f".//MODULE[@INSTANCE='{CORE_NAME}']/PORTS/PORT[@NAME='ap_clk'][@CLKFREQUENCY]"
    clock = ElementTree.parse(bitstream.with_suffix(".hwh")).find(port)
    timed_mhz = CLOCK_MHZ if clock is None else float(clock.attrib["CLKFREQUENCY"]) / 1e6
    actual_mhz = pynq.Clocks.fclk0_mhz
    if actual_mhz > timed_mhz * (1 + CLOCK_TOLERANCE):
        raise PhotonestError(
            f"the FPGA clock is {actual_mhz:g} MHz, but {bitstream} was timed at {timed_mhz:g} MHz, so its "
            "results could be incorrect; build it with the board files that match this board's PYNQ image"
        )
