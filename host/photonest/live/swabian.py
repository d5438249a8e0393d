"""Swabian's `TimeTagStream`. Checked against the library's documentation, and never run on a device."""

from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from threading import Event
from typing import Any

import numpy as np

from photonest.live.source import LiveSource, SourceStoppedError, decode_stream
from photonest.readers.options import ReadOptions
from photonest.readers.plain_tags import SWABIAN_RECORD
from photonest.readers.source import Source
from photonest.support.errors import PhotonestError

BUFFER_EVENTS = 2**23
POLL_INTERVAL_S = 0.01
"""The minimum time between calls of `getData`, each of which allocates a new buffer."""
_OVERFLOW_BEGIN, _OVERFLOW_END = 2, 3


class SwabianStream(LiveSource):
    """A live source that reads a Swabian time tagger.

    Args:
        tagger: A configured `TimeTagger`, which is left open. By default, one is opened and closed here.
        serial: The serial number of the tagger to open. By default, the first one.
        buffer_events: The size of the library's buffer, in events. A full buffer is reported as a gap.
    """

    name = "the Swabian time tagger"
    real_time = True

    def __init__(self, tagger: Any = None, *, serial: str = "", buffer_events: int = BUFFER_EVENTS) -> None:
        self._library, self._buffer_events = _import_library(), buffer_events
        self._stream: Any = None
        self._owns_tagger = tagger is None
        try:
            self._tagger = self._library.createTimeTagger(serial) if tagger is None else tagger
        except RuntimeError as error:
            raise PhotonestError(f"cannot open {self.name}: {error}") from error

    def open(self, options: ReadOptions, stop: Event) -> Source:
        if not options.channels:
            raise PhotonestError(f"select the inputs of {self.name}, as in --channel 1 or --channel 1,2")
        try:
            stream = self._library.TimeTagStream(
                self._tagger, self._buffer_events, list(options.used_channels)
            )
        except (RuntimeError, ValueError) as error:
            raise PhotonestError(f"{self.name} rejected these channels: {error}") from error
        self._stream = stream

        def read_buffer(size: int) -> bytes:
            while not stop.wait(POLL_INTERVAL_S):
                if stream.getCounts() and (buffer := stream.getData()).size:
                    return self._encode_dump(buffer)
            raise SourceStoppedError

        return decode_stream(read_buffer, replace(options, format="swabian"))

    def close(self) -> None:
        if self._stream is not None:
            self._stream.stop()
        if self._owns_tagger:
            self._library.freeTimeTagger(self._tagger)
        self._stream, self._owns_tagger = None, False

    def _encode_dump(self, buffer: Any) -> bytes:
        """Encode `buffer` as dump file records, whose reader merges channels and handles loss flags."""
        records = np.zeros(buffer.size, SWABIAN_RECORD)
        records["type"], records["missed"] = buffer.getEventTypes(), buffer.getMissedEvents()
        records["channel"], records["time"] = buffer.getChannels(), buffer.getTimestamps()
        if buffer.size < self._buffer_events:
            return records.tobytes()
        # A full buffer has probably discarded events, and the library sets no flag for that.
        overflow = records[[-1, -1]]
        overflow["type"], overflow["missed"] = (_OVERFLOW_BEGIN, _OVERFLOW_END), 0
        return records.tobytes() + overflow.tobytes()


def _import_library() -> Any:
    for name in ("Swabian.TimeTagger", "TimeTagger"):  # from pip, and from the vendor's installer
        with suppress(ModuleNotFoundError):
            return import_module(name)
    raise PhotonestError("this source needs the vendor's library; run: pip install Swabian-TimeTagger")
