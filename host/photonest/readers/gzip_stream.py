"""Decompresses gzip input as it is read, keeping the data before a truncation."""

import gzip
import io
import zlib
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import BinaryIO, cast

from photonest.readers.byte_stream import ByteStream
from photonest.support.errors import BadDataError

_READ_BYTES = 2**20


class _TruncatedError(BadDataError):
    """The compressed stream ends before its trailer."""


class _Decompressor(io.RawIOBase):
    def __init__(self, compressed: ByteStream) -> None:
        self.name = str(compressed.path)
        self._compressed = compressed
        # `gzip` needs only `read`, which returns the available bytes instead of waiting for the full size.
        file = SimpleNamespace(read=partial(compressed.take, 1))
        self._gzip_file = gzip.GzipFile(fileobj=cast(BinaryIO, file), mode="rb")
        self._is_truncated = False

    def read(self, size: int = -1) -> bytes:
        """Return up to `size` bytes: as many as exist from a finished file, and else those available."""
        data = bytearray()
        try:
            while len(data) < size and not self._is_truncated:
                data += (part := self._gzip_file.read1(size - len(data)))
                if not part or self._compressed.size is None:
                    break
        except EOFError:
            self._is_truncated = True
        except (gzip.BadGzipFile, zlib.error) as error:
            raise BadDataError(
                f"the gzip stream is corrupt before byte {self._compressed.position} ({error}), "
                "so none of its data can be trusted"
            ) from error
        if self._is_truncated and not data and not self._compressed.growing:
            position = self._compressed.position
            raise _TruncatedError(f"the gzip stream is truncated: it ends at byte {position}")
        return bytes(data)


def open_gzip(file: BinaryIO, compressed: ByteStream) -> ByteStream:
    """Return the decompressed content of `compressed`, an unconsumed stream over `file`.

    A finished file is verified first. Corruption shows only in the checksum at its end, when the corrupt
    records would already have produced estimates.
    """
    size = None
    if compressed.size is not None:
        size = _verify_content(ByteStream(file))
        compressed = ByteStream(file)
    stream = ByteStream(cast(BinaryIO, _Decompressor(compressed)), growing=compressed.growing)
    stream.size = size
    return stream


def copy_content(stream: ByteStream, destination: BinaryIO) -> None:
    """Write the rest of `stream`, from `open_gzip`, to `destination`, up to any truncation."""
    while stream.position < (stream.size or 0) and (data := stream.take(1, _READ_BYTES)):
        destination.write(data)


def _verify_content(compressed: ByteStream) -> int:
    """Return the decompressed size in bytes, up to any truncation."""
    decompressor, size = _Decompressor(compressed), 0
    with suppress(_TruncatedError):
        while data := decompressor.read(_READ_BYTES):
            size += len(data)
    return size
