"""Histograms of a stream's delays in constant memory: recent blocks singly, and older ones in segments."""

from dataclasses import astuple
from functools import cache
from types import ModuleType

import numpy as np

from photonest.model.delay_code import DelayCode, Ticks
from photonest.model.monitor_model import MonitorModel
from photonest.support.arrays import Int64Array
from photonest.support.jit import HAS_NUMBA

RETAINED_BLOCKS = 4096
"""A diagnosis can look back this far from any block of the latest `append`."""
MAX_APPENDED_BLOCKS = 1024
_ARCHIVED_BLOCKS = 1024
_CAPACITY = RETAINED_BLOCKS + MAX_APPENDED_BLOCKS + _ARCHIVED_BLOCKS + 2
_MAX_SEGMENTS = 64


@cache
def load_kernels() -> ModuleType:
    """The compiled kernels, or on a board without Numba the NumPy ones."""
    if not HAS_NUMBA:
        from photonest.monitoring import kernels

        return kernels
    from photonest.monitoring import compiled_kernels

    return compiled_kernels


def get_code_format(code: DelayCode) -> Int64Array:
    """Return `code` as the kernel `count_delays` takes it."""
    return np.array([*astuple(code), code.tick_bits], np.int64)


class BlockHistory:
    def __init__(self, model: MonitorModel, code: DelayCode) -> None:
        self.model, self._code_format = model, get_code_format(code)
        self._count_delays = load_kernels().count_delays
        self._totals = np.zeros(model.bin_count, np.uint32)
        self.ring = np.zeros((_CAPACITY, model.bin_count), np.uint32)
        """Row `block % len(ring)` holds the totals before that block."""
        self.delay_count = 0
        self._excluded_ranges: list[tuple[int, int]] = []
        self._archived_block_count = 0
        self._segments: list[Int64Array] = []
        self._blocks_per_segment = _ARCHIVED_BLOCKS

    @property
    def block_count(self) -> int:
        return self.delay_count // self.model.block_length

    def append(self, ticks: Ticks) -> None:
        """Count at most `MAX_APPENDED_BLOCKS` blocks of delays."""
        model = self.model
        self._release_old_blocks()
        self._count_delays(
            ticks,
            self._code_format,
            model.bin_of_code,
            model.block_length,
            self.delay_count,
            self._totals,
            self.ring,
        )
        self.delay_count += len(ticks)

    def append_histograms(self, histograms: Int64Array) -> None:
        """Like `append`, for complete blocks x bins that a board has counted. No block may be open."""
        self._release_old_blocks()
        totals = self._totals + histograms.cumsum(axis=0).astype(np.uint32)
        self.ring[(self.block_count + 1 + np.arange(len(totals))) % _CAPACITY] = totals
        self.delay_count += len(totals) * self.model.block_length
        self._totals[:] = self.ring[self.block_count % _CAPACITY]

    def get_counts(self, boundaries: Int64Array) -> Int64Array:
        """The histogram of the blocks between each of `boundaries` and the next."""
        return np.diff(self.ring[boundaries % _CAPACITY], axis=0).astype(np.int64)

    def exclude_blocks(self, start: int, stop: int) -> None:
        """Leave these blocks out of `get_segments`. `stop` never decreases between calls."""
        while self._excluded_ranges and self._excluded_ranges[-1][1] >= start:
            start = min(start, self._excluded_ranges.pop()[0])
        self._excluded_ranges.append((start, stop))

    def get_segments(self) -> tuple[Int64Array, Int64Array]:
        """Histograms of the delays that are not excluded.

        Returns:
            Consecutive segments that cover the whole stream, and the most recent blocks one by one.
        """
        stop = self.block_count
        blocks = self._get_included_blocks(self._archived_block_count, stop)
        recent = [part.sum(axis=0) for part in np.array_split(blocks, _MAX_SEGMENTS // 2)]
        if not (self._excluded_ranges and self._excluded_ranges[-1][1] == stop):
            recent[-1] += self._totals - self.ring[stop % _CAPACITY]
        return np.array([*self._segments, *recent]), blocks[-RETAINED_BLOCKS:]

    def _get_included_blocks(self, start: int, stop: int) -> Int64Array:
        counts = self.get_counts(np.arange(start, stop + 1))
        for first, last in self._excluded_ranges:
            counts[max(first - start, 0) : max(last - start, 0)] = 0
        return counts

    def _release_old_blocks(self) -> None:
        while self.block_count - self._archived_block_count >= RETAINED_BLOCKS + _ARCHIVED_BLOCKS:
            self._archive_blocks()

    def _archive_blocks(self) -> None:
        start = self._archived_block_count
        self._archived_block_count = stop = start + _ARCHIVED_BLOCKS
        self._excluded_ranges = [blocks for blocks in self._excluded_ranges if blocks[1] > start]
        if self._excluded_ranges:
            counts = self._get_included_blocks(start, stop).sum(axis=0)
        else:
            counts = self.get_counts(np.array([start, stop]))[0]
        if start % self._blocks_per_segment:
            self._segments[-1] += counts
            return
        if len(self._segments) == _MAX_SEGMENTS:
            self._segments = [a + b for a, b in zip(self._segments[::2], self._segments[1::2], strict=True)]
            self._blocks_per_segment *= 2
        self._segments.append(counts)
