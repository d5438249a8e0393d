"""Select the detectors of a model that distinguishes several, if the options name none."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from itertools import chain

import numpy as np

from photonest.readers.options import SYNC, ReadOptions, format_channel_name
from photonest.readers.records import Records
from photonest.support.errors import ChannelSelectionError

MAX_LOOKAHEAD_RECORDS = 2**20


def select_detectors(
    blocks: Iterator[Records], options: ReadOptions
) -> tuple[Iterator[Records], ReadOptions]:
    """Read until `options.default_channel_count` channels have had a photon.

    Returns:
        All blocks, including those read here, and `options` with these channels in ascending order.
    """
    buffered_blocks: list[Records] = []
    channels: set[int] = set()
    expected_count, record_count = options.default_channel_count, 0
    while len(channels) < expected_count and record_count < MAX_LOOKAHEAD_RECORDS:
        if (records := next(blocks, None)) is None:
            break
        buffered_blocks.append(deepcopy(records))  # The next block may reuse the arrays.
        channels |= set(np.unique(records.channels[records.channels <= SYNC]).tolist())
        channels -= set(options.control_channels.values())
        record_count += len(records.ticks)
    # Labels are numbered in order of appearance, and sync is no detector.
    if len(channels) != expected_count or not all(-SYNC < channel < SYNC for channel in channels):
        names = ", ".join(map(format_channel_name, sorted(channels))) or "none"
        raise ChannelSelectionError(
            f"the model distinguishes {expected_count} detectors, but photons are on channels: {names}. "
            "List the detectors with --channel, in the order of the experiment file"
        )
    return chain(buffered_blocks, blocks), replace(options, channels=tuple(sorted(channels)))
