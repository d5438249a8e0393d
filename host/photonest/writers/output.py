"""Incremental output of rows, so that an interrupted run keeps those already computed."""

import io
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Protocol

from photonest.streaming.columns import OutputTable
from photonest.streaming.estimates import Callback, Estimates
from photonest.streaming.status import Status
from photonest.support.errors import ChannelSelectionError, PhotonestError
from photonest.writers.destination import check_output, find_partial_path, translate_write_errors
from photonest.writers.text_rows import create_csv_rows, create_json_rows

Output = str | Path | BinaryIO
"""A file's name, whose suffix gives the format, or an open stream, which gets CSV."""

_SUFFIXES = {"csv": (".csv", ".txt", ".dat", ""), "jsonl": (".jsonl", ".ndjson"), "hdf5": (".h5", ".hdf5")}
_FORMATS = {suffix: name for name, suffixes in _SUFFIXES.items() for suffix in suffixes}
_BLOCK_ROWS = 2**14
"""Encoded at a time, so that their bytes stay in the processor's cache."""


class RowFormat(Protocol):
    has_row_count: bool
    """Whether the header changes as rows are added. Its length never does."""

    def encode_header(self, row_count: int) -> bytes: ...

    def encode(self, estimates: Estimates) -> bytes | memoryview: ...


def get_output_format(path: Path) -> str:
    if path.suffix.lower() not in _FORMATS:
        raise PhotonestError(f"{path}: a table of estimates ends in .csv, .jsonl or .h5, not {path.suffix}")
    return _FORMATS[path.suffix.lower()]


@contextmanager
def open_output(
    output: Output, table: OutputTable, inputs: Sequence[Path], overwrite: bool, *, repeatable: bool
) -> Iterator[Callback]:
    """Open `output` for rows. A file is created with the first row.

    An existing file is replaced only when the block ends without an exception; until then, rows go to
    `find_partial_path(output)`. After an exception the rows are kept, and its message says where.

    Args:
        output: The file or stream.
        table: The columns.
        inputs: Files that must never be replaced.
        overwrite: Allow `output` to exist.
        repeatable: The input can be read again, so rows that a `ChannelSelectionError` invalidates are
            deleted.

    Returns:
        A context manager for the function that writes rows.
    """
    if not isinstance(output, str | Path):
        yield _StreamWriter(output, _create_row_format("csv", table)).write
        return
    file = _RowFile(Path(output), table, inputs, overwrite)
    try:
        yield file.write
        file.commit()
    except BaseException as error:
        if not file.has_windows or (repeatable and isinstance(error, ChannelSelectionError)):
            file.discard()
            raise
        file.close()
        if isinstance(error, OSError):
            raise PhotonestError(f"{error}. {file.describe_retained_rows()}") from error
        if isinstance(error, PhotonestError):
            error.args = (f"{error}. {file.describe_retained_rows()}",)
        elif isinstance(error, KeyboardInterrupt):
            error.args = (file.describe_retained_rows(),)
        raise


def _create_row_format(name: str, table: OutputTable) -> RowFormat:
    if name == "hdf5":
        from photonest.writers.hdf5_rows import Hdf5Rows

        return Hdf5Rows(table)
    row_format = create_csv_rows(table) if name == "csv" else create_json_rows(table)
    row_format.encode(Estimates.create_filled(table, 1))  # Loads the compiled code before photons are queued.
    return row_format


class _StreamWriter:
    def __init__(self, stream: BinaryIO, row_format: RowFormat) -> None:
        self._stream, self._format, self._header = stream, row_format, row_format.encode_header(0)

    def write(self, estimates: Estimates) -> None:
        for block in estimates.iterate_blocks(_BLOCK_ROWS):
            self._stream.write(self._header)
            self._stream.write(self._format.encode(block))
            self._stream.flush()
            self._header = b""


class _RowFile:
    def __init__(self, path: Path, table: OutputTable, inputs: Sequence[Path], overwrite: bool) -> None:
        check_output(path, inputs, overwrite)
        self._format = _create_row_format(get_output_format(path), table)
        self._name, self._path, self._inputs, self._overwrite = path, path.resolve(), inputs, overwrite
        with translate_write_errors(path):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self._path.parent).close()
        self._file: io.FileIO | None = None
        self._committed_bytes = self._row_count = 0
        self.has_windows = False
        self._partial_path: Path | None = None
        """Holds the rows while `path` still holds an earlier result."""

    def write(self, estimates: Estimates) -> None:
        for block in estimates.iterate_blocks(_BLOCK_ROWS):
            self._append(block)

    def _append(self, estimates: Estimates) -> None:
        row_count, data = self._row_count + len(estimates), self._format.encode(estimates)
        try:
            if self._file is None:
                data = self._format.encode_header(row_count) + data
                self._file = self._create()
            _write_all(self._file, data)
            if self._row_count and self._format.has_row_count:
                header = self._format.encode_header(row_count)
                self._file.seek(0)
                _write_all(self._file, header)
                self._file.seek(0, os.SEEK_END)
        except OSError as error:
            raise PhotonestError(f"cannot write {self._name}: {error.strerror}") from error
        self._committed_bytes, self._row_count = self._committed_bytes + len(data), row_count
        self.has_windows = self.has_windows or estimates.status[0] != Status.SILENT

    def close(self) -> None:
        """Close the file, and truncate the bytes of an incomplete write."""
        if self._file is not None and not self._file.closed:
            with self._file as file:
                # A header with a row count hides trailing bytes, and may already count the last write.
                if not self._format.has_row_count:
                    file.truncate(self._committed_bytes)

    def commit(self) -> None:
        """End a complete run. A run without a window replaces nothing."""
        if self._file is None or (self._partial_path and not self.has_windows):
            self.discard()
            return
        if self._partial_path:
            os.fsync(self._file.fileno())
        self.close()
        if self._partial_path:
            self._partial_path.replace(self._path)
            self._partial_path = None

    def discard(self) -> None:
        if self._file is not None:
            self._file.close()
            (self._partial_path or self._path).unlink(missing_ok=True)

    def describe_retained_rows(self) -> str:
        if self._partial_path:
            return f"{self._name} is unchanged, and {self._partial_path} keeps the {self._row_count} new rows"
        return f"{self._name} keeps its {self._row_count} rows"

    def _create(self) -> io.FileIO:
        check_output(self._name, self._inputs, self._overwrite)  # Another run may have written there by now.
        if self._overwrite and self._path.exists():
            self._partial_path = find_partial_path(self._path)
        return io.FileIO(self._partial_path or self._path, "x")


def _write_all(file: io.FileIO, data: bytes | memoryview) -> None:
    remaining = memoryview(data)
    while remaining:
        remaining = remaining[file.write(remaining) :]
