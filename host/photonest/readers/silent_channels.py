"""Drop merged tags while one of the selected channels receives no photons."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from photonest.readers.options import format_channel_name
from photonest.readers.source import Batches, ChannelIndices
from photonest.readers.statistics import ReadStatistics
from photonest.support.jit import compile_if_available

SILENT_RUN_PER_CHANNEL = 16
"""A channel is silent after this many consecutive tags of other channels per selected channel.

Behind a balanced beam splitter, a tag starts such a run with probability 2^-32.
"""


def drop_silent_intervals(batches: Batches, channels: Sequence[int], statistics: ReadStatistics) -> Batches:
    """Replace the tags of each silent interval with a gap. The result does not depend on the batch sizes.

    Args:
        batches: The merged tags.
        channels: The numbers of the merged channels, at least two.
        statistics: Receives the count of dropped tags.
    """
    run_lengths, has_gap = [0] * len(channels), False
    for batch in batches:
        assert batch.channels is not None
        has_gap |= batch.gap_before
        is_dropped = np.zeros(len(batch.values), np.bool_)
        for index, channel in enumerate(channels):
            run_lengths[index], dropped_count = _mark_silent_tags(
                batch.channels, index, run_lengths[index], SILENT_RUN_PER_CHANNEL * len(channels), is_dropped
            )
            if dropped_count:
                statistics.dropped[f"while channel {format_channel_name(channel)} was silent"] += (
                    dropped_count
                )
        boundaries = (np.flatnonzero(is_dropped[1:] != is_dropped[:-1]) + 1).tolist()
        for start, end in pairwise([0, *boundaries, len(is_dropped)]):
            if start == end or is_dropped[start]:
                has_gap |= start < end
                yield batch.select(slice(0))._replace(gap_before=False)
            else:
                yield batch.select(slice(start, end))._replace(gap_before=has_gap)
                has_gap = False


@compile_if_available
def _mark_silent_tags(
    channels: ChannelIndices, channel: int, run_length: int, silent_length: int, mask: NDArray[np.bool_]
) -> tuple[int, int]:
    """Set `mask` where the last `silent_length` photons of `channels` all differ from `channel`.

    Returns the final `run_length` and the count of newly marked photons.
    """
    marked_count = 0
    for index in range(len(channels)):
        is_photon = channels[index] >= 0
        run_length = (run_length + is_photon) * (channels[index] != channel)
        if run_length >= silent_length and not mask[index]:
            mask[index] = True
            marked_count += is_photon
    return run_length, marked_count
