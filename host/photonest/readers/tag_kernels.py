"""Compiled loops that select and merge the time tags of channels."""

import numba
import numpy as np

from photonest.readers.records import SHORT_RUN
from photonest.readers.source import ChannelIndices, ChannelNumbers, PhotonBatch
from photonest.support.arrays import Int64Array


@numba.njit(cache=True, nogil=True)
def select_channel(
    ticks: Int64Array, channels: ChannelNumbers | ChannelIndices, channel: int, tags: Int64Array
) -> int:
    """Copy the `ticks` of `channel` to `tags`, which is at least as long, and return their count."""
    count = np.uint64(0)
    for start in range(0, len(ticks), SHORT_RUN):
        run, run_channels = ticks[start : start + SHORT_RUN], channels[start : start + SHORT_RUN]
        is_mixed = False
        for index in range(len(run)):
            tags[count + np.uint64(index)] = run[index]
            is_mixed |= run_channels[index] != channel
        if not is_mixed:
            count += np.uint64(len(run))
            continue
        for index in range(len(run)):
            # Store unconditionally and advance on a match: a branch would be mispredicted.
            tags[count] = run[index]
            count += np.uint64(run_channels[index] == channel)
    return int(np.int64(count))


@numba.njit(cache=True, nogil=True)
def is_sorted(tags: Int64Array, previous_tag: int) -> bool:
    has_backward_step = tags[0] < previous_tag
    for index in range(len(tags) - 1):
        has_backward_step |= tags[index + 1] < tags[index]
    return not has_backward_step


@numba.njit(cache=True, nogil=True)
def select_channels(
    ticks: Int64Array,
    channels: ChannelNumbers,
    selected: ChannelNumbers,
    offsets: Int64Array,
    max_skew: int,
    last_ticks: Int64Array,
    tags: Int64Array,
    slots: ChannelIndices,
) -> tuple[int, int, int]:
    """Copy the `ticks` of the `selected` channels, plus `offsets`, to `tags`, and their indices to `slots`.

    Returns their count, the index of the first backward step or else `len(ticks)`, and the largest lag
    behind another channel.
    """
    count, newest, max_lag = 0, last_ticks.max(), 0
    for index in range(len(ticks)):
        slot, tick = -1, ticks[index]
        for candidate in range(len(selected)):
            slot += (candidate + 1) * (channels[index] == selected[candidate])
        if slot >= 0:
            if tick < last_ticks[slot] or tick < newest - max_skew:
                return count, index, max_lag
            last_ticks[slot], newest = tick, max(newest, tick)
            max_lag = max(max_lag, newest - tick)
            tags[count], slots[count] = tick + offsets[slot], slot
            count += 1
    return count, len(ticks), max_lag


def merge_channels(merged: PhotonBatch, batch: PhotonBatch, channel_count: int) -> PhotonBatch:
    """Merge `batch`, in which each channel is sorted, into `merged`, which is sorted by tag, then channel."""
    assert merged.channels is not None and batch.channels is not None
    tags, channels, buffer = merged.values, merged.channels, np.empty(len(batch.values), np.int64)
    for channel in range(channel_count):
        if count := select_channel(batch.values, batch.channels, channel, buffer):
            tags, channels = _merge_channel(tags, channels, buffer[:count], channel)
    return PhotonBatch(tags, channels=channels)


@numba.njit(cache=True, nogil=True)
def _merge_channel(
    tags: Int64Array, channels: ChannelIndices, new_tags: Int64Array, new_channel: int
) -> tuple[Int64Array, ChannelIndices]:
    merged_tags = np.empty(len(tags) + len(new_tags), np.int64)
    merged_channels = np.full(len(merged_tags), new_channel, np.int16)
    index = new_index = np.uint64(0)
    while index < np.uint64(len(tags)) and new_index < np.uint64(len(new_tags)):
        tag, channel, new_tag = tags[index], channels[index], new_tags[new_index]
        is_new = (new_tag < tag) | ((new_tag == tag) & (new_channel < channel))
        merged_tags[index + new_index] = min(tag, new_tag)
        merged_channels[index + new_index] = channel + is_new * (new_channel - channel)
        index, new_index = index + np.uint64(not is_new), new_index + np.uint64(is_new)
    for position in range(index, len(tags)):
        merged_tags[position + len(new_tags)] = tags[position]
        merged_channels[position + len(new_tags)] = channels[position]
    for position in range(new_index, len(new_tags)):
        merged_tags[position + len(tags)] = new_tags[position]
    return merged_tags, merged_channels
