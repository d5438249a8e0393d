"""Merges record streams that share a clock, such as the spots of a Photon-HDF5 file, in time order."""

from collections.abc import Iterator, Sequence

import numpy as np

from photonest.readers.records import Records


def interleave_blocks(streams: Sequence[Iterator[Records]]) -> Iterator[Records]:
    """Merge `streams` while buffering one block of each.

    Args:
        streams: Non-empty blocks without losses, whose memory is not reused.

    Returns:
        Blocks in time order, numbered consecutively. Each stream keeps its own order, so a backward step in
        it remains detectable.
    """
    buffers: dict[int, Records] = {}
    record_count = 0
    while True:
        for index, stream in enumerate(streams):
            if index not in buffers and (records := next(stream, None)) is not None:
                buffers[index] = records
        if not buffers:
            return
        sort_keys = {index: np.maximum.accumulate(records.ticks) for index, records in buffers.items()}
        limit = min(keys[-1] for keys in sort_keys.values())
        fraction_read = min(records.fraction_read for records in buffers.values())
        ready_blocks, ready_keys = [], []
        for index, keys in sort_keys.items():
            count, records = int(np.searchsorted(keys, limit, side="right")), buffers.pop(index)
            ready_blocks.append(_slice_records(records, slice(count)))
            ready_keys.append(keys[:count])
            if count < len(keys):
                buffers[index] = _slice_records(records, slice(count, None))
        order = np.argsort(np.concatenate(ready_keys), kind="stable")
        fine_ticks = [block.fine_ticks for block in ready_blocks if block.fine_ticks is not None]
        ticks = np.concatenate([block.ticks for block in ready_blocks])[order]
        channels = np.concatenate([block.channels for block in ready_blocks])[order]
        sorted_fine_ticks = np.concatenate(fine_ticks)[order] if fine_ticks else None
        yield Records(ticks, channels, record_count, fraction_read, fine_ticks=sorted_fine_ticks)
        record_count += len(order)


def _slice_records(records: Records, index: slice) -> Records:
    fine_ticks = None if records.fine_ticks is None else records.fine_ticks[index]
    ticks, channels = records.ticks[index], records.channels[index]
    return records._replace(ticks=ticks, channels=channels, fine_ticks=fine_ticks)
