"""Error reporting for imports that depend on an optional extra."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from photonest.support.errors import PhotonestError


@contextmanager
def require_extra(extra: Literal["toolchain", "peers", "tracking", "cluster", "ulx3s"]) -> Iterator[None]:
    """Convert a missing package in the block to a `PhotonestError` with the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        # A board's wheel also lacks the toolchain's subpackages of photonest, so keep their full names.
        name = str(error.name)
        package = name if name.startswith("photonest.") else name.partition(".")[0]
        raise PhotonestError(
            f"this needs the package {package!r}, which comes with the extra {extra!r}. "
            f'In a clone of photonest, run: pip install -c constraints.txt ".[{extra}]"'
        ) from error
