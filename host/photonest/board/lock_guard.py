"""Keeps the drivers from disturbing a running lock. Every version of the lock has these constants."""

from photonest.board.compact.loading import is_compact_core
from photonest.board.core import Registers
from photonest.support.errors import PhotonestError

FORMAT_OFFSET, STATUS_OFFSET = 0x80, 0x88
MAGIC = 0x4C
"""The top byte of the format register."""
ENABLED_BIT = 16
"""In the status register."""


class LockRunningError(PhotonestError):
    """The operation would disturb a running lock."""


def has_lock(core: Registers) -> bool:
    """Only a design with the compact core is asked, since the others have no such offsets."""
    return is_compact_core(core) and core.read(FORMAT_OFFSET) >> 24 == MAGIC


def check_lock_stopped(core: Registers) -> None:
    """Raise `LockRunningError` if the design has a lock whose loop is running."""
    if has_lock(core) and core.read(STATUS_OFFSET) >> ENABLED_BIT & 1:
        raise LockRunningError(
            "the board is running a lock, which this would disturb. To stop it at its safe output, run "
            "`photonest lock` with --board and --stop"
        )
