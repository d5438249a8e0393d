"""Reads a small TOML file, and prefixes its path to errors about its content."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import tomllib

from photonest.support.errors import PhotonestError

MAX_FILE_BYTES = 2**20
Parsed = TypeVar("Parsed")


def read_toml(path: Path, kind: str, parse: Callable[[dict[str, Any]], Parsed]) -> Parsed:
    if not path.is_file():
        raise PhotonestError(f"there is no {kind} file {path}")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise PhotonestError(f"{path} is too large: {kind} files hold at most {MAX_FILE_BYTES >> 20} MiB")
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        repr(content)  # Messages quote values, and repr rejects some huge integers that TOML accepts.
    except (ValueError, RecursionError) as error:
        raise PhotonestError(f"{path} is not TOML in UTF-8: {error}") from error
    try:
        return parse(content)
    except PhotonestError as error:
        raise PhotonestError(f"{path}: {error}") from error
