"""Reaches the lock of a ULX3S or of a PYNQ board, without disturbing its loop."""

import math
import os
from functools import partial
from pathlib import Path
from typing import Protocol

from photonest.board.dma import DmaCore
from photonest.board.driver import Board, open_board
from photonest.board.interface import CLOCK_MHZ
from photonest.board.lock.port import LockRegisters
from photonest.board.mmio import find_loaded_lock
from photonest.board.overlay import CLOCK_TOLERANCE, import_pynq
from photonest.board.serial_board import SerialBoard
from photonest.board.serial_core import SerialCore
from photonest.model.bundle import Bundle
from photonest.support.errors import PhotonestError

PYNQ = "pynq"


class Connection(Protocol):
    name: str

    def open_registers(self) -> LockRegisters | None:
        """Return the lock's registers, or None if the FPGA has yet to be programmed."""

    def claim_telemetry(self) -> None:
        """Raise `PhotonestError` if another process reads the telemetry."""

    def load_model(self, bundle: Bundle, bundle_path: Path | None) -> LockRegisters:
        """Load `bundle` into the core of a stopped lock, and run the driver's self-test."""

    def close(self) -> None: ...


def create_connection(board: str, timeout_s: float) -> Connection:
    """`board` is "pynq", or a serial port with or without the prefix "serial:" of a back end."""
    if board.lower() == PYNQ:
        return _PynqConnection(timeout_s)
    return _SerialConnection(board.removeprefix("serial:"), timeout_s)


class _SerialConnection:
    def __init__(self, device: str, timeout_s: float) -> None:
        self.name, self._timeout_s = device, timeout_s
        self._core: SerialCore | None = None

    def open_registers(self) -> LockRegisters:
        self._core = self._core or SerialCore(self.name, self._timeout_s, resets=False)
        return self._core

    def claim_telemetry(self) -> None:
        """The open port is exclusive already."""

    def load_model(self, bundle: Bundle, bundle_path: Path | None) -> LockRegisters:
        self.close()
        SerialBoard(bundle, self.name, timeout_s=self._timeout_s).close()
        return self.open_registers()

    def close(self) -> None:
        core, self._core = self._core, None
        if core:
            core.close()


class _PynqConnection:
    name = PYNQ

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s, self._pynq = timeout_s, import_pynq()
        self._descriptor: int | None = None

    def open_registers(self) -> LockRegisters | None:
        return find_loaded_lock(self._pynq)

    def claim_telemetry(self) -> None:
        import fcntl

        # A board has one installation of pynq, so its directory can stand for the FPGA.
        self._descriptor = os.open(Path(self._pynq.__file__).parent, os.O_RDONLY)
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise PhotonestError("another process is attached to this board's lock; end it first") from None

    def load_model(self, bundle: Bundle, bundle_path: Path | None) -> LockRegisters:
        open_board(bundle, bundle_path, partial(_ReusingBoard, timeout_s=self._timeout_s)).close()
        if (core := self.open_registers()) is None:
            raise PhotonestError("the bitstream has no lock; run `photonest bitstream` with --core compact")
        # PYNQ sets only the dividers, and a slower clock would stretch every delay.
        if not math.isclose(actual_mhz := self._pynq.Clocks.fclk0_mhz, CLOCK_MHZ, rel_tol=CLOCK_TOLERANCE):
            raise PhotonestError(
                f"the FPGA clock is {actual_mhz:g} MHz, but the lock's timestamper needs {CLOCK_MHZ} MHz; "
                "build the bitstream with the board files that match this board's PYNQ image"
            )
        return core

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)


class _ReusingBoard(Board):
    """Keeps a bitstream that is loaded already, since programming sets the output to 0 V."""

    def _open_transport(self) -> DmaCore:
        return DmaCore(self.directory.bitstream, self._timeout_s, reuses=not self.faults)
