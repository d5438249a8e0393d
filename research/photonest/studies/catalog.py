"""Finds a study by its name."""

from importlib import import_module
from pathlib import Path
from typing import Any

from photonest.jobs.directory_lock import lock_directory
from photonest.support.errors import PhotonestError
from photonest.support.extras import require_extra
from photonest.support.progress import Progress, ignore_progress

NAMES = ("tls", "optomech", "qgan")
"""Each is `photonest.studies.NAME`, with `run(directory, quick, progress)`."""


def study(
    name: str, output: str | Path, *, quick: bool = False, progress: Progress = ignore_progress
) -> dict[str, Any]:
    """Repeat a paper's experiments, and write figures, results.json and a page.

    Args:
        name: "tls", "optomech" or "qgan".
        output: the output directory. An interrupted study in it is resumed.
        quick: use small sizes, which test every step but decide no claim.
        progress: receives each step's name and completed fraction.

    Returns:
        The content of results.json.
    """
    if name not in NAMES:
        raise PhotonestError(f"there is no study {name!r}; choose from: {', '.join(NAMES)}")
    with lock_directory(Path(output)), require_extra("toolchain"):
        return import_module(f"photonest.studies.{name}").run(Path(output), quick, progress)
