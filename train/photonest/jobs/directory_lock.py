"""Exclusive access to an output directory."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from photonest.support.errors import PhotonestError

LOCK_NAME = ".photonest.lock"


@contextmanager
def lock_directory(directory: Path, lock_name: str = LOCK_NAME) -> Iterator[None]:
    """Create `directory` and hold an exclusive lock on it for the duration of the block.

    The kernel releases the lock when the process exits, so a killed process leaves no stale lock.
    The empty lock file stays: deleting it would let two processes lock different inodes.

    Args:
        directory: the output directory.
        lock_name: the lock file in `directory`. Locks with different names are independent.

    Raises:
        PhotonestError: if `directory` is a file or is already locked.
    """
    if directory.exists() and not directory.is_dir():
        raise PhotonestError(f"{directory} is a file; the output must be a directory")
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / lock_name).open("ab") as lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise PhotonestError(
                f"{directory} is locked by another running photonest command; "
                "wait until it finishes, or choose another output directory"
            ) from None
        yield
