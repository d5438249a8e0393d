"""The common representation of a time tagger's records, to which every format is decoded."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from photonest.readers.options import MARKER, format_channel_name
from photonest.readers.source import ChannelNumbers, Source
from photonest.readers.statistics import ReadStatistics
from photonest.support.arrays import Int64Array
from photonest.support.errors import BadDataError

OVERFLOW, INVALID, LOSS_FLAG, SUMMARY_ROW = range(MARKER + 1, MARKER + 5)
_TYPE_NAMES = dict(enumerate(("marker", "overflow", "invalid", "loss flag", "summary row"), MARKER))
MAX_CHANNELS = 1024
MAX_TICK = 2**62 - 1
"""The difference of any two ticks of at most this magnitude fits int64."""
PICOSECOND = 1e-12
SHORT_RUN = 64
"""At high rates, most runs of this many records contain only photons and take a vectorized path."""
_MAX_SCANNED_CHANNELS = 12


class Records(NamedTuple):
    """Consecutive records. The next block may reuse their memory."""

    ticks: Int64Array
    channels: ChannelNumbers
    """Above `SYNC` for records that are not photons."""
    first_record: int = 0
    fraction_read: float = 0.0
    losses: Sequence[tuple[int, str]] = ()
    """In order: the index of a record that follows lost data, and the name of the loss."""
    fine_ticks: NDArray[Any] | None = None
    """The time since the sync pulse, where `ticks` count those pulses."""
    file_name: str = ""
    """Set in a split recording, where `first_record` counts from the start of this file."""
    has_shifted_origin: bool = False
    """Whether `ticks` differ from the file's times by a constant."""

    def describe_record(self, index: int) -> str:
        """Return the position of the record at `index` in this block, for an error message."""
        file_suffix = f" of {self.file_name}" if self.file_name else ""
        return f"record {self.first_record + index} (counting from 0){file_suffix}"


@dataclass(frozen=True)
class TagRecording:
    format: str
    tick_s: float
    blocks: Iterator[Records]
    fine_tick_s: float | None = None
    warnings: tuple[str, ...] = ()
    unplaced_losses: list[str] = field(default_factory=list)
    """Losses that the header reports. The list grows if a growing file's header is updated."""
    has_channels: bool = False
    """Whether the file stores a channel for each record. If not, every record is on channel 0."""

    def __post_init__(self) -> None:
        for tick_s in (self.tick_s, self.fine_tick_s):
            if tick_s is not None and not 1e-18 <= tick_s <= 1e6:
                raise BadDataError(f"the header is damaged: it specifies a tick of {tick_s} s")

    @property
    def unit_s(self) -> float:
        """The unit of `compute_record_times`."""
        return self.tick_s if self.fine_tick_s is None else PICOSECOND


Contents = Source | TagRecording
"""A file's contents: delays, or the records of all channels."""


class RecordCounter:
    """Counts records by channel, and adds non-photon records and losses to `statistics`."""

    def __init__(self, statistics: ReadStatistics, control_channels: Iterable[int] = ()) -> None:
        self.photons: Counter[int] = Counter()
        self.control_tags = dict.fromkeys(control_channels, 0)
        self._statistics = statistics
        self._known_channels: list[int] = []

    def add(self, records: Records) -> dict[int, int]:
        """Count `records`, and return their photon count per channel."""
        channels, known_channels = records.channels, self._known_channels[:_MAX_SCANNED_CHANNELS]
        # One comparison pass per known channel is much faster than the sort in `np.unique`.
        counts = {channel: int(np.count_nonzero(channels == channel)) for channel in known_channels}
        if sum(counts.values()) < len(channels):
            numbers, number_counts = np.unique(channels, return_counts=True)
            counts = dict(zip(numbers.tolist(), number_counts.tolist(), strict=True))
            self._known_channels = sorted({*self._known_channels, *counts})
            if len(self._known_channels) > MAX_CHANNELS:
                raise BadDataError(f"over {MAX_CHANNELS} channels: the data are damaged or in another format")
        for channel in self.control_tags:
            self.control_tags[channel] += counts.pop(channel, 0)
        self._statistics.has_shifted_origin |= records.has_shifted_origin
        for record_type in counts.keys() & _TYPE_NAMES.keys():
            self._statistics.dropped[_TYPE_NAMES[record_type]] += counts.pop(record_type)
        for index, name in records.losses:
            file_suffix = f" in {records.file_name}" if records.file_name else ""
            self._statistics.add_loss(name + file_suffix, records.first_record + index)
        photons = {channel: count for channel, count in counts.items() if count}
        self.photons.update(photons)
        return photons

    def describe(self) -> str:
        counts = sorted(self.photons.items())
        entries = [f"channel {format_channel_name(number)} ({count} photons)" for number, count in counts]
        return f"The recording has {', '.join(entries) or 'none on any channel'}"
