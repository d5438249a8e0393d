"""Read a file or a live stream in complete records, without waiting for more than is needed."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import DTypeLike, NDArray

from photonest.readers.source import BATCH_VALUES
from photonest.support.errors import BadDataError

MIN_ZERO_FILL_BYTES = 512
"""A disk sector. A zero run of this length is space that was allocated but never written."""
_TRUNCATED = "the file is truncated: it ends at byte"


class ByteStream:
    def __init__(self, file: BinaryIO, *, growing: bool = False) -> None:
        self.growing = growing
        self.path = Path(str(getattr(file, "name", "")))
        """The name of the file object. For a pipe or socket, no such file need exist."""
        self.size: int | None = None
        """None unless this is a finished file."""
        if file.seekable() and not growing:
            self.size = file.seek(0, os.SEEK_END)
            file.seek(0)
        self.position = 0
        self._read = getattr(file, "read1", None) or file.read
        self._buffer = b""

    @property
    def fraction_read(self) -> float:
        return min(self.position / self.size, 1.0) if self.size else 0.0

    def peek(self, min_size: int, max_size: int = 0) -> bytes:
        """Wait for `min_size` bytes or EOF, and return up to `max_size` bytes without consuming them."""
        max_size = max(min_size, max_size)
        parts, count = [self._buffer], len(self._buffer)
        while count < min_size and (data := self._read(max_size - count)):
            parts.append(data)
            count += len(data)
        self._buffer = b"".join(part for part in parts if part)
        return self._buffer[:max_size]

    def take(self, min_size: int, max_size: int = 0, *, step: int = 1) -> bytes:
        """As `peek`, but consume the bytes, in a multiple of `step`."""
        data = self.peek(min_size, max_size)
        count = len(data) - len(data) % step
        self._buffer = self._buffer[count:]
        self.position += count
        return data[:count]

    def take_header(self, byte_count: int, format_name: str) -> bytes:
        """Consume and return exactly `byte_count` bytes of the header of a `format_name` file."""
        if len(data := self.take(byte_count)) < byte_count:
            raise BadDataError(f"{_TRUNCATED} {self.position}, in its {format_name} header")
        return data

    def read_records(
        self, dtype: DTypeLike, expected_count: int | None = None
    ) -> Iterator[tuple[int, NDArray[Any]]]:
        """Yield every intact record that remains, then raise `BadDataError` if the data end abnormally.

        Args:
            dtype: The layout of one record.
            expected_count: The record count in the header, which is 0 until the acquisition has finished.
                None for a format without one. It is ignored for a growing file.

        Yields:
            The index of a block's first record, and the block.
        """
        record_size, record_count = np.dtype(dtype).itemsize, 0
        expected_count = None if self.growing else expected_count
        block_bytes = BATCH_VALUES * record_size
        while data := self.take(
            max(record_size, self._limit_to_remaining(block_bytes)), block_bytes, step=record_size
        ):
            block_count = len(data) // record_size
            intact_count = -(-self._find_zero_fill(data) // record_size)
            valid_count = min(intact_count, expected_count - record_count) if expected_count else intact_count
            if valid_count:
                yield record_count, np.frombuffer(data, dtype, valid_count)
                record_count += valid_count
            if valid_count < block_count:
                offset = self.position - (block_count - valid_count) * record_size
                raise BadDataError(
                    f"the file is damaged: its header counts {record_count} records, but more data follow "
                    f"from byte {offset}"
                    if expected_count and expected_count == record_count
                    else f"the file is damaged: it is filled with zeros from byte {offset}, at record "
                    f"{record_count} (counting from 0)"
                )
        if not self.growing:
            self._check_end(record_count, expected_count)

    def _limit_to_remaining(self, byte_count: int) -> int:
        """Return how many of `byte_count` bytes can be read without blocking: none for a stream."""
        return 0 if self.size is None else max(min(byte_count, self.size - self.position), 0)

    def _find_zero_fill(self, data: bytes) -> int:
        """Return the offset of the first zero fill in `data`, the bytes just consumed, or else its length."""
        length = len(data)
        if not any(data[-4:]):
            data += self.peek(self._limit_to_remaining(MIN_ZERO_FILL_BYTES))
        # Every zero fill contains one of these words, so a strided test avoids nearly all searches.
        words = np.frombuffer(data, np.uint64, len(data) // 8)[:: MIN_ZERO_FILL_BYTES // 16]
        offset = -1 if words.all() else data.find(bytes(MIN_ZERO_FILL_BYTES))
        return offset if 0 <= offset < length else length

    def _check_end(self, record_count: int, expected_count: int | None) -> None:
        end = self.position + len(self._buffer)
        if self.size is not None and end < self.size:
            raise BadDataError(f"the file was truncated at byte {end} while it was being read")
        prefix = f"{_TRUNCATED} {end}"
        if expected_count and record_count < expected_count:
            raise BadDataError(f"{prefix}, after {record_count} of its {expected_count} records")
        if self._buffer:
            raise BadDataError(f"{prefix}, inside record {record_count}")
        # A sender cannot update a header that it has already sent.
        if expected_count == 0 and record_count and self.size is not None:
            raise BadDataError(
                f"{prefix}, after {record_count} records, and the record count in its header is still 0. "
                "The acquisition crashed or is still running"
            )
