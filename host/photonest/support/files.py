"""File existence checks, hashing and atomic writes."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from photonest.support.errors import PhotonestError


def require_file(path: Path) -> None:
    if not path.is_file():
        raise PhotonestError(f"{path} is not a regular file" if path.exists() else f"there is no file {path}")


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path in the directory of `path`, renamed to `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # The suffix is preserved because NumPy and ONNX select the format by it.
    temporary_path = path.with_name(f".{path.stem}.{os.getpid()}.partial{path.suffix}")
    try:
        with _add_path_to_errors(path):
            yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def replace_entries_atomically(directory: Path, obsolete: Iterable[str] = ()) -> Iterator[Path]:
    """Yield a staging directory whose entries are moved into `directory` only if the block succeeds.

    Nothing is written or deleted between the first rename and the last, so a full disk cannot leave a mix of
    old and new files.

    Args:
        directory: the destination. Entries with the name of a staged entry are replaced.
        obsolete: glob patterns of further entries to delete. All other entries are preserved.
    """
    directory = directory.resolve()
    directory.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=directory.parent) as temporary:
        staging, backup = Path(temporary, "staging"), Path(temporary, "backup")
        staging.mkdir()
        backup.mkdir()
        with _add_path_to_errors(directory):
            yield staging
        if not directory.exists():
            staging.rename(directory)
            return
        entries = sorted(staging.iterdir())
        for stale_path in {path for pattern in obsolete for path in directory.glob(pattern)}:
            if not (staging / stale_path.name).exists():
                stale_path.rename(backup / stale_path.name)
        for entry in entries:
            if entry.is_dir() and (directory / entry.name).exists():
                (directory / entry.name).rename(backup / entry.name)
            entry.replace(directory / entry.name)


@contextmanager
def _add_path_to_errors(path: Path) -> Iterator[None]:
    """Set `filename` on an `OSError` that lacks it, such as ENOSPC."""
    try:
        yield
    except OSError as error:
        if error.errno is not None and error.filename is None:
            error.filename = str(path)
        raise


@contextmanager
def buffer_writes(path: Path) -> Iterator[BytesIO]:
    """Yield a buffer, then write it to `path` atomically. `torch.save` would mask an `OSError`."""
    buffer = BytesIO()
    yield buffer
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(buffer.getbuffer())


def write_text(path: Path, text: str) -> None:
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def hash_json(value: object, **options: Any) -> str:
    """Return the SHA-256 digest of `json.dumps(value, **options)`, in hexadecimal."""
    return hashlib.sha256(json.dumps(value, **options).encode()).hexdigest()


def hash_file(path: Path) -> str:
    """Return the SHA-256 digest of the file at `path`, in hexadecimal."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()
