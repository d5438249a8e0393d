"""A board on a serial port as a back end."""

from pathlib import Path

from photonest.board.deployment import Deployment
from photonest.board.driver import CROSS_CHECK, RELOADS, TIMEOUT_S, Driver
from photonest.board.lock_guard import check_lock_stopped
from photonest.board.serial_core import SerialCore
from photonest.model.bundle import Bundle
from photonest.model.serialization import load_bundle
from photonest.support.errors import PhotonestError


class SerialBoard(Driver):
    """Loads `model` into the compact core of a ULX3S that `photonest flash` has programmed, and tests it.

    A reload resets the core and loads the model again. It does not program the FPGA.
    While the board runs a lock, it raises `LockRunningError` instead.

    Args:
        model: a bundle, the path of a bundle or build directory, or a shipped model's name.
        device: the serial port, such as "/dev/ttyUSB0".
        timeout_s: the timeout in seconds for one request, including its retransmissions.

    The other options are those of `Driver`.
    """

    _RELOAD_TARGET = "model"
    _MAX_GOLDEN_DELAYS = 2**12
    """The link carries these in 55 ms."""

    def __init__(
        self,
        model: Bundle | str | Path,
        device: str,
        *,
        cross_check: float = CROSS_CHECK,
        timeout_s: float = TIMEOUT_S,
        reloads: int = RELOADS,
    ) -> None:
        self.device = device
        bundle = model if isinstance(model, Bundle) else load_bundle(model)
        super().__init__(
            Deployment.from_bundle(bundle, self._MAX_GOLDEN_DELAYS), cross_check, timeout_s, reloads
        )

    def _open_transport(self) -> SerialCore:
        core = SerialCore(self.device, self._timeout_s)
        try:
            check_lock_stopped(core)
        except BaseException:
            core.close()
            raise
        return core

    def _get_remedy(self, fault: PhotonestError) -> str:
        return (
            f"Check that {self.device} is the board and that its LED D0 is on. Otherwise, or if the fault "
            "persists, run `photonest bitstream` and `photonest flash` with this version of photonest"
        )


def open_serial_board(bundle: Bundle, device: str) -> SerialBoard:
    return SerialBoard(bundle, device)
