"""Stamp files, which record that the outputs of a build stage or a study step are complete and current."""

from collections.abc import Callable
from pathlib import Path

from photonest.support.files import write_text


def run_if_stale(stamp_path: Path, describe: Callable[[], str], run: Callable[[], None]) -> tuple[str, bool]:
    """Call `run` unless the stamp matches the outputs. An interrupted `run` leaves no stamp.

    Args:
        stamp_path: the file that stores the description after `run` succeeds.
        describe: returns a text that covers the key of the inputs and the digests of the outputs.
        run: writes the outputs.

    Returns:
        The description of the current outputs, and whether `run` was called.
    """
    if stamp_path.is_file() and stamp_path.read_bytes() == (description := describe()).encode():
        return description, False
    stamp_path.unlink(missing_ok=True)
    run()
    write_text(stamp_path, description := describe())
    return description, True
