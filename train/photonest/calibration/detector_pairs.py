"""Locate and compensate the cable offset between two detectors."""

from collections.abc import Iterable, Iterator

import numpy as np

from photonest.inspection.correlation import SIDE_BINS, Correlator, find_center_bins
from photonest.readers.source import GATE_CLOSE, PhotonBatch
from photonest.readers.tag_kernels import merge_channels
from photonest.readers.tags import EMPTY_BATCH
from photonest.support.arrays import Int64Array

_BINS_PER_LIFETIME = 50


def locate_offset(
    first: Int64Array, second: Int64Array, low: float, high: float, lifetime: float
) -> float | None:
    """The center of symmetry of the cross-correlation near `low` to `high`, or None if it has no feature.

    All times are in the unit of the tags `first` and `second`.
    """
    center, result = (low + high) / 2, None
    step = int(np.gcd.reduce(np.diff(first))) or 1
    fine_width = lifetime / _BINS_PER_LIFETIME
    for width in (fine_width + (high - low) / 2 / SIDE_BINS, fine_width):
        correlator = Correlator(step * int(np.ceil(width / step)), one_channel=False)
        shift = step * round(center / step)
        correlator.add(first, second - shift)
        if feature := find_center_bins(correlator.counts, None):
            center = result = shift + feature[0] * correlator.bin_ticks
    return result


def compensate_offset(batches: Iterable[PhotonBatch], offset: int) -> Iterator[PhotonBatch]:
    """Subtract `offset` from the second detector's times, and keep the intervals that both cover."""
    pending, start, has_gap = EMPTY_BATCH, None, False
    for batch in batches:
        if not len(tags := batch.values):
            continue
        if batch.gap_before or start is None:
            pending, start, has_gap = EMPTY_BATCH, tags[0] + max(-offset, 0), True
        shifted = batch._replace(values=tags - offset * (batch.channels == 1))
        # The merge counts channels from 0, and control tags have negative ones.
        assert batch.channels is not None
        merged = merge_channels(
            pending, shifted._replace(channels=batch.channels - GATE_CLOSE), 2 - GATE_CLOSE
        )
        first, end = merged.values.searchsorted([start, tags[-1] - max(offset, 0)])
        pending = merged.select(slice(max(first, end), None))
        if first < end:
            covered = merged.select(slice(first, end))
            assert covered.channels is not None
            yield PhotonBatch(covered.values, batch.fraction_read, has_gap, covered.channels + GATE_CLOSE)
            has_gap = False
