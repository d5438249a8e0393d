"""Read entire files through the batch readers."""

import io

import numpy as np
import pytest

from photonest.readers.formats import open_source, read_source
from photonest.readers.options import ReadOptions
from photonest.support.errors import BadDataError


def read_all(path, channel=None, **options):
    with path.open("rb") as file:
        source = read_source(file, ReadOptions.parse(channel=channel, **options))
        return source, np.concatenate([batch.values.copy() for batch in source.batches] or [[]])


class ShortReadStream(io.RawIOBase):
    """A stream that cannot seek and returns at most `step` bytes per read."""

    def __init__(self, data, step):
        self.data, self.step, self.position = data, step, 0

    def readable(self):
        return True

    def readinto(self, buffer):
        part = self.data[self.position : self.position + min(self.step, len(buffer))]
        buffer[: len(part)] = part
        self.position += len(part)
        return len(part)


def open_bytes(data, step=None):
    """A seekable file or, with `step`, a stream that returns that many bytes for each read."""
    return io.BytesIO(data) if step is None else io.BufferedReader(ShortReadStream(data, step))


def iter_values(source):
    for batch in source.batches:
        yield from ["gap"] * batch.gap_before + batch.values.tolist()


def read_bytes(data, step=None, **options):
    """The source, and its values with "gap" wherever data were lost. With `step`, from a stream."""
    source = read_source(open_bytes(data, step), ReadOptions.parse(**options))
    return source, list(iter_values(source))


def read_input(input, **options):
    """As `read_bytes`, for a path or a list of paths."""
    with open_source(input, ReadOptions.parse(**options)) as source:
        return source, list(iter_values(source))


def read_until_error(input, message, **options):
    """The values that precede a BadDataError, which must occur and match `message`."""
    values = []
    with (
        open_source(input, ReadOptions.parse(**options)) as source,
        pytest.raises(BadDataError, match=message),
    ):
        values.extend(iter_values(source))
    return values
