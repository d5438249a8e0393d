"""Replacement of a directory of generated sources, and detection of an interrupted one."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from photonest.support.errors import PhotonestError
from photonest.support.files import replace_entries_atomically

_MARKER_NAME = ".incomplete"
"""Entries are renamed in sorted order, so the marker arrives before any source file."""


@contextmanager
def replace_sources(directory: Path, obsolete_patterns: Iterable[str]) -> Iterator[Path]:
    """Like `replace_entries_atomically`, but `directory` holds a marker while it may mix old and new
    files."""
    with replace_entries_atomically(directory, obsolete_patterns) as staging_directory:
        yield staging_directory
        (staging_directory / _MARKER_NAME).touch()
    (directory / _MARKER_NAME).unlink()


def check_complete(directory: Path) -> None:
    """Raise `PhotonestError` if `replace_sources` was interrupted on `directory`."""
    if (directory / _MARKER_NAME).exists():
        raise PhotonestError(
            f"{directory} may mix the sources of two models, because a build was interrupted while it "
            "replaced them; run `photonest build` again"
        )
