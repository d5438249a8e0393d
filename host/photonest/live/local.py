"""Local sources: standard input, pipes and files."""

import io
import os
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from threading import Event

from photonest.live.source import POLL_S, LiveSource, SourceStoppedError, decode_stream
from photonest.readers.formats import Input, get_input_paths, open_source
from photonest.readers.options import ReadOptions
from photonest.readers.source import PhotonBatch, Source
from photonest.runs.batch import describe_input
from photonest.support.errors import BadDataError
from photonest.support.files import require_file

SAMPLE_BYTES = 4096
"""The size of the first and of the latest data read, which are compared with the file after every read."""
_MUTABLE_HEADER_FORMAT = "PicoQuant"
"""These taggers update the header's record count and flags when the acquisition ends."""


class Pipe(LiveSource):
    """A named pipe or, by default, standard input."""

    def __init__(self, path: Path | None = None) -> None:
        self.name, self.path = str(path or "standard input"), path

    def open(self, options: ReadOptions, stop: Event) -> Source:
        # Unbuffered, because Python cannot exit while a thread waits inside a buffered read.
        pipe = io.FileIO(self.path) if self.path else io.FileIO(sys.stdin.fileno(), closefd=False)
        return decode_stream(pipe.read, options, name=self.name)


class StaticFile(LiveSource):
    """A finished file, or the files of a split recording in time order."""

    def __init__(self, path: Input) -> None:
        self._input = path
        self.name, self.path = describe_input(path), next(iter(get_input_paths(path)), None)
        self._stack = ExitStack()

    def open(self, options: ReadOptions, stop: Event) -> Source:
        return self._stack.enter_context(open_source(self._input, options))

    def close(self) -> None:
        self._stack.close()


class GrowingFile(LiveSource):
    """A file that another program is writing: read from its start, then followed until the run is stopped."""

    def __init__(self, path: str | Path) -> None:
        self.name, self.path = str(path), Path(path)
        require_file(self.path)
        self._file = io.FileIO(path)  # Unbuffered, so that a comparison sees the current contents.
        self._offset = 0
        self._header = self._first_data = self._latest_data = b""
        self._header_reader_options: ReadOptions | None = None
        self._is_opening = True

    def open(self, options: ReadOptions, stop: Event) -> Source:
        options = replace(options, growing=True)
        source = decode_stream(lambda size: self._read(size, stop), options, name=self.name)
        if source.format.startswith(_MUTABLE_HEADER_FORMAT):
            self._header, self._header_reader_options = self._first_data, options
            self._first_data = self._latest_data = b""
        self._first_data, self._is_opening = self._first_data[:SAMPLE_BYTES], False
        return replace(source, batches=_finish_reader_on_close(source.batches))

    def close(self) -> None:
        self._file.close()

    def _read(self, size: int, stop: Event) -> bytes:
        while not stop.is_set():
            data = self._read_range(self._offset, size)
            # Checking after the read also covers a rewrite that began just before it.
            self._check_not_rewritten()
            if data:
                self._offset += len(data)
                self._first_data += data if self._is_opening else data[: SAMPLE_BYTES - len(self._first_data)]
                self._latest_data = (self._latest_data + data[-SAMPLE_BYTES:])[-SAMPLE_BYTES:]
                return data
            path = Path(self.name)
            if not (path.exists() and os.path.samestat(os.fstat(self._file.fileno()), path.stat())):
                raise BadDataError("the file was moved or replaced while it was read; start a new run")
            stop.wait(POLL_S)
        raise SourceStoppedError

    def _read_range(self, offset: int, size: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(size)

    def _check_not_rewritten(self) -> None:
        if os.fstat(self._file.fileno()).st_size < self._offset:
            raise BadDataError("the file was truncated while it was read; start a new run")
        latest_offset = self._offset - len(self._latest_data)
        samples = (len(self._header), self._first_data), (latest_offset, self._latest_data)
        is_unchanged = all(self._read_range(offset, len(sample)) == sample for offset, sample in samples)
        if not (is_unchanged and self._has_compatible_header()):
            raise BadDataError(f"the file was rewritten after reading {self._offset} bytes; start a new run")

    def _has_compatible_header(self) -> bool:
        """Whether a mutable header still gives the same record format, unit and length."""
        options, header = self._header_reader_options, self._read_range(0, len(self._header))
        if options is None or header == self._header:
            return True
        previous_header, self._header = self._header, header
        return _parse_layout(header, options) == _parse_layout(previous_header, options)


def _parse_layout(header: bytes, options: ReadOptions) -> tuple[str, float | None, int] | None:
    """Return the format, the unit and the number of bytes consumed, or None for an invalid header."""
    stream = io.BytesIO(header)
    try:
        source = decode_stream(stream.read, options)
    except BadDataError:
        return None
    return source.format, source.unit_s, stream.tell()


def _finish_reader_on_close(batches: Iterator[PhotonBatch]) -> Iterator[PhotonBatch]:
    """On close, advance the reader to its next read, whose `SourceStoppedError` makes it re-read the loss
    flags."""
    try:
        for batch in batches:  # noqa: UP028  (`yield from` would close only the outermost generator)
            yield batch
    except GeneratorExit:
        with suppress(SourceStoppedError):
            deque(batches, maxlen=0)
        raise
