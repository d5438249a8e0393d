"""Convert a time tagger's records to one sorted stream of the selected channels' photons."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from photonest.readers.channel_selection import select_detectors
from photonest.readers.options import SYNC, ReadOptions, format_channel_name
from photonest.readers.records import MAX_TICK, RecordCounter, Records, TagRecording
from photonest.readers.silent_channels import drop_silent_intervals
from photonest.readers.source import CONTROL_NAMES, PhotonBatch, Source
from photonest.readers.statistics import ReadStatistics
from photonest.readers.tag_kernels import is_sorted, merge_channels, select_channel, select_channels
from photonest.readers.times import compute_record_times
from photonest.support.errors import BadDataError, ChannelSelectionError

MAX_SKEW_S = 1e-3
"""Taggers keep each channel in order, but may write one channel's tag this much later than another's."""
EMPTY_BATCH = PhotonBatch(np.empty(0, np.int64), channels=np.empty(0, np.int16))
_BEFORE_FIRST_TICK = -MAX_TICK - 1
_NO_CHANNEL = 2**31 - 1


def create_tag_source(recording: TagRecording, options: ReadOptions, *, finite: bool = False) -> Source:
    """Select and merge the channels of `recording`.

    Args:
        recording: The decoded records of all channels.
        options: The channels and their offsets.
        finite: Whether the recording ends, so that a channel selection error can count all of its photons.

    Returns:
        A source of sorted time tags in `recording.unit_s`.
    """
    statistics = ReadStatistics(unplaced_losses=recording.unplaced_losses)
    is_automatic = not options.channels
    if is_automatic and options.default_channel_count > 1:
        blocks, options = select_detectors(recording.blocks, options)
        recording, names = replace(recording, blocks=blocks), ", ".join(map(str, options.channels))
        statistics.notes.append(f"Channels of the model's detectors, in order: {names}.")
    merger = ChannelMerger(options, recording.unit_s, statistics, is_automatic=is_automatic)

    def iter_merged_batches() -> Iterator[PhotonBatch]:
        try:
            for records in recording.blocks:
                yield from merger.feed(records._replace(ticks=compute_record_times(recording, records)))
        except ChannelSelectionError as error:
            if len(merger.counter.photons) < 2:  # The error concerns a column, not the channels.
                raise
            suffix = _count_remaining_records(recording, merger.counter) if finite else ""
            raise ChannelSelectionError(f"{error}. {merger.counter.describe()}{suffix}") from None
        except BadDataError:
            yield from merger.flush_complete_tags(1.0)
            raise
        yield from merger.finish()

    batches = iter_merged_batches()
    if options.require_all_channels and len(options.channels) > 1:
        batches = drop_silent_intervals(batches, options.channels, statistics)
    channel_count = len(options.channels) or (1 if recording.has_channels else None)
    source = Source("tags", batches, recording.unit_s, format=recording.format, warnings=recording.warnings)
    control_roles = tuple(options.control_channels)
    return replace(source, statistics=statistics, channel_count=channel_count, control_roles=control_roles)


def _count_remaining_records(recording: TagRecording, counter: RecordCounter) -> str:
    """Add the unread records to `counter`. Returns a clause on the error that ends them, if any."""
    while True:
        try:
            records = next(recording.blocks)
        except StopIteration:
            return ""
        except BadDataError as error:
            return f", up to an error: {error}"
        counter.add(records)


class ChannelMerger:
    """Merges blocks of records. The tags, channels and gaps do not depend on the block sizes.

    Equal tags are ordered by their channel's index in `options.channels`, after any control tags. With
    `is_automatic`, photons on a further channel are an error.
    """

    def __init__(
        self, options: ReadOptions, tick_s: float, statistics: ReadStatistics, *, is_automatic: bool
    ) -> None:
        self._control_channels = controls = dict(sorted(options.control_channels.items()))
        self.counter = RecordCounter(statistics, controls.values())
        self._statistics, self._is_automatic = statistics, is_automatic
        detectors = options.channels or (_NO_CHANNEL,)  # The first photon selects its channel.
        channels, self._detector_count = [*controls.values(), *detectors], len(detectors)
        self._channels = np.array(channels, dtype=np.int32)
        self._roles = np.array([*controls, *range(len(detectors))], dtype=np.int16)
        offsets = [round(options.offsets_s.get(channel, 0) / tick_s) for channel in channels]
        self._offsets = np.array(offsets, dtype=np.int64)
        self._min_offset, self._max_offset = min(offsets), max(offsets)
        self._max_skew = max(round(MAX_SKEW_S / tick_s), 1)
        self._last_ticks = np.full(len(offsets), _BEFORE_FIRST_TICK, dtype=np.int64)
        self._max_lag = 0
        """The maximum lag of a record behind an earlier record of another channel, in ticks."""
        self._buffer, self._pending = EMPTY_BATCH.values, EMPTY_BATCH
        self._has_gap = False
        self._resume_tick: int | None = _BEFORE_FIRST_TICK
        """The first time after a loss that every channel covers. None until the next photon sets it."""

    def feed(self, records: Records) -> Iterator[PhotonBatch]:
        photon_counts = self.counter.add(records)
        if self._is_automatic and len(self.counter.photons) > self._detector_count:
            raise ChannelSelectionError("several channels hold photons; choose one or more with --channel")
        if photon_counts and self._channels[-1] == _NO_CHANNEL:
            (self._channels[-1],) = photon_counts
        for channel in photon_counts.keys() - self._channels.tolist():
            self._statistics.dropped["sync" if channel == SYNC else "other channel"] += photon_counts[channel]
        start = 0
        for end, _ in records.losses:
            if start < end:
                yield from self._merge_segment(records, start, end)
            yield from self.flush_complete_tags(records.fraction_read)
            self._has_gap, start = True, end
            self._resume_tick = None if self._min_offset < self._max_offset else _BEFORE_FIRST_TICK
        yield from self._merge_segment(records, start, len(records.ticks))

    def flush_complete_tags(self, fraction_read: float) -> Iterator[PhotonBatch]:
        """At a loss or an error, yield the pending tags of the interval that every channel covers.

        Later tags are dropped: with offsets or lagging channels, the channels end at different times.
        """
        end_tick = int(self._last_ticks.max()) - self._max_lag + self._min_offset
        if len((batch := self._pop_pending(end_tick, len(self._channels))).values):
            yield self._finalize_batch(batch, fraction_read)
        self._statistics.dropped["beside a loss"] += self._count_photons(self._pending)
        self._pending = EMPTY_BATCH

    def finish(self) -> Iterator[PhotonBatch]:
        """Check that every selected channel had photons, and yield the pending tags."""
        if not self.counter.photons:
            raise BadDataError("the recording holds no photons")
        for role, channel in self._control_channels.items():
            if not self.counter.control_tags[channel]:
                name = f"the {CONTROL_NAMES[role]} channel, {format_channel_name(channel)},"
                raise BadDataError(f"{name} holds no tags. {self.counter.describe()}")
        for channel in self._channels[-self._detector_count :].tolist():
            if not self.counter.photons[channel]:
                name = format_channel_name(channel)
                raise ChannelSelectionError(f"channel {name} holds no photons. {self.counter.describe()}")
        if len(self._pending.values):
            yield self._finalize_batch(self._pending, 1.0)

    def _finalize_batch(self, batch: PhotonBatch, fraction_read: float) -> PhotonBatch:
        gap_before = self._has_gap and len(batch.values) > 0
        self._has_gap &= not gap_before
        channels = batch.channels if len(self._channels) > 1 else None
        if channels is not None and self._control_channels:
            channels = self._roles[channels]
        return PhotonBatch(batch.values, fraction_read, gap_before, channels)

    def _count_photons(self, batch: PhotonBatch) -> int:
        assert batch.channels is not None
        return int(np.count_nonzero(batch.channels >= len(self._control_channels)))

    def _merge_segment(self, records: Records, start: int, end: int) -> Iterator[PhotonBatch]:
        batch, stop = self._sort_tags(records, start, end)
        yield self._finalize_batch(batch, records.fraction_read)
        if stop < end:
            tick, channel = int(records.ticks[stop]), int(records.channels[stop])
            last_tick = self._last_ticks[self._channels == channel][0]
            raise BadDataError(
                f"time steps backwards at {records.describe_record(stop)}, on channel "
                f"{format_channel_name(channel)}, "
                f"from tick {last_tick if tick < last_tick else self._last_ticks.max()} to {tick}. "
                "The recording is damaged, joins several runs or is in another format"
            )

    def _sort_tags(self, records: Records, start: int, end: int) -> tuple[PhotonBatch, int]:
        """Return the tags whose order is final, and the index of the first backward step or else `end`."""
        ticks, channels, last_ticks = records.ticks[start:end], records.channels[start:end], self._last_ticks
        if len(self._buffer) < len(ticks):
            self._buffer = np.empty(len(ticks), np.int64)
        if len(self._channels) == 1:
            tags = self._buffer[: select_channel(ticks, channels, self._channels[0], self._buffer)]
            if not len(tags):
                return EMPTY_BATCH, end
            if is_sorted(tags, last_ticks[0]):
                last_ticks[0] = tags[-1]
                return PhotonBatch(tags + self._min_offset if self._min_offset else tags), end
        slots = np.empty(len(ticks), np.int16)
        count, stop, max_lag = select_channels(
            ticks, channels, self._channels, self._offsets, self._max_skew, last_ticks, self._buffer, slots
        )
        self._max_lag = max(self._max_lag, max_lag)
        batch = PhotonBatch(self._buffer[:count], channels=slots[:count])
        if self._resume_tick is None and count:
            self._resume_tick = int(ticks[np.isin(channels, self._channels)][0]) + self._max_offset
        if self._resume_tick not in (None, _BEFORE_FIRST_TICK):
            photon_count, batch = self._count_photons(batch), batch.select(batch.values >= self._resume_tick)
            self._statistics.dropped["beside a loss"] += photon_count - self._count_photons(batch)
        self._pending = merge_channels(self._pending, batch, len(self._channels))
        # No later record can sort before either of these (tag, channel index) bounds.
        end_ticks = last_ticks + self._offsets
        order_bound = int(end_ticks.min()), int(end_ticks.argmin())
        skew_bound = int(last_ticks.max()) - self._max_skew + self._min_offset, 0
        return self._pop_pending(*max(order_bound, skew_bound)), start + stop

    def _pop_pending(self, max_tag: int, max_channel: int) -> PhotonBatch:
        """Remove and return the pending photons up to (`max_tag`, `max_channel`), inclusive."""
        pending = self._pending
        assert pending.channels is not None
        start, end = pending.values.searchsorted(max_tag), pending.values.searchsorted(max_tag, "right")
        count = start + np.count_nonzero(pending.channels[start:end] <= max_channel)
        self._pending = pending.select(slice(count, None))
        return pending.select(slice(count))
