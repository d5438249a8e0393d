"""The base class of live sources."""

import io
from collections.abc import Callable
from pathlib import Path
from threading import Event
from typing import Any, BinaryIO, cast

from photonest.readers.options import ReadOptions
from photonest.readers.source import Source

POLL_S = 0.002
"""The polling interval of a source without new data."""


class SourceStoppedError(Exception):
    """The run was stopped. Unlike EOF, this can occur in the middle of a record."""


class LiveSource:
    """A photon source. `open` and the iteration of its batches run on a reader thread, and may block."""

    name = "the source"
    real_time = False
    """Whether it cannot tolerate backpressure, so that a full queue drops photons."""
    path: Path | None = None

    def open(self, options: ReadOptions, stop: Event) -> Source:
        raise NotImplementedError

    def get_warnings(self) -> tuple[str, ...]:
        """Return warnings for the run's summary. Called after `close`."""
        return ()

    def abort(self) -> None:
        """Called before `close` if the run did not process all the data that were read."""

    def close(self) -> None:
        """Release the source's resources."""


class _CallbackReader(io.RawIOBase):
    def __init__(self, read: Callable[[int], bytes], prefix: bytes, name: str) -> None:
        self._read, self._buffer, self.name = read, memoryview(prefix), name

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        if target and not self._buffer:
            self._buffer = memoryview(self._read(len(target)))
        size = min(len(target), len(self._buffer))
        target[:size], self._buffer = self._buffer[:size], self._buffer[size:]
        return size


def decode_stream(
    read: Callable[[int], bytes], options: ReadOptions, prefix: bytes = b"", name: str = ""
) -> Source:
    """Decode any format from `prefix`, then from `read(size)`, which blocks and returns no bytes at EOF."""
    from photonest.readers.formats import read_source

    return read_source(cast(BinaryIO, _CallbackReader(read, prefix, name)), options)
