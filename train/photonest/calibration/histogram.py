"""Histograms of consecutive delays, by time segment and detector pair, in constant memory."""

import numpy as np
from numpy.typing import NDArray

from photonest.likelihood.distribution import make_click_process
from photonest.physics.apparatus import Apparatus
from photonest.support.arrays import Float64Array, Int64Array

_MAX_SEGMENT_COUNT = 256
_MIN_SEGMENT_LENGTH = 64
_MAX_DELAY = 1e13
_TICK_SAMPLE_SIZE = 20_000


class SegmentedHistogram:
    """Segments hold equal numbers of delays. Neighbors merge whenever `_MAX_SEGMENT_COUNT` are full.

    Args:
        edges: the lower edge of each bin, in lifetimes. The last bin has no upper edge.
        pair_count: for each phase, 1 or the rows of `DelayDistribution.compute_pair_probabilities`.
    """

    def __init__(self, edges: Float64Array, pair_count: int) -> None:
        self.edges, self.delay_count = edges, 0
        self._counts = np.zeros((_MAX_SEGMENT_COUNT, pair_count, len(edges)), np.int64)
        self._segment_length = _MIN_SEGMENT_LENGTH

    @property
    def counts(self) -> Int64Array:
        """Segments x detector pairs x bins."""
        return self._counts[: -(-self.delay_count // self._segment_length)]

    def add_delays(self, delays: Float64Array, pairs: NDArray[np.integer] | None = None) -> None:
        """Append `delays` in lifetimes, each with the row index of its detector pair."""
        bin_indices = np.searchsorted(self.edges, delays, side="right") - 1
        if pairs is not None:
            bin_indices += len(self.edges) * pairs
        while len(bin_indices):
            if self.delay_count == _MAX_SEGMENT_COUNT * self._segment_length:
                merged = self._counts[::2] + self._counts[1::2]
                self._counts = np.concatenate([merged, np.zeros_like(merged)])
                self._segment_length *= 2
            index, used_length = divmod(self.delay_count, self._segment_length)
            batch, bin_indices = np.split(bin_indices, [self._segment_length - used_length])
            segment = self._counts[index]
            segment += np.bincount(batch, minlength=segment.size).reshape(segment.shape)
            self.delay_count += len(batch)


def make_edges(apparatus: Apparatus, tick: float) -> Float64Array:
    """Lower bin edges in lifetimes: fine where the emitter oscillates, and between multiples of `tick`."""
    upper_values = apparatus.get_values_at(np.full(len(apparatus.varied), 0.9))
    min_width = float(np.clip(0.4 / make_click_process(apparatus, upper_values).fastest_rate, 0.004, 0.05))
    edges = [0.0]
    while edges[-1] < _MAX_DELAY:
        relative_width = 0.015 if edges[-1] < 10 else 0.04 if edges[-1] < 1e3 else 0.08
        edges.append(edges[-1] + max(min_width, relative_width * edges[-1]))
    return np.maximum(np.unique(np.rint(np.array(edges) / tick)) - 0.5, 0) * tick if tick else np.array(edges)


def detect_tick(delays: Float64Array, declared_tick: float) -> float:
    """The spacing of the grid on which the shortest `delays` lie, or 0. `declared_tick` is a candidate."""
    values = np.unique(np.sort(delays)[:_TICK_SAMPLE_SIZE])
    steps = np.diff(values)
    steps = steps[steps > 1e-6 * values[-1]]
    if not len(steps):
        return 0.0
    step = float(np.quantile(steps, 0.1))
    refined = float(values[-1] / round(values[-1] / step))
    candidates = [declared_tick, refined] if declared_tick > 0.9 * step else [refined, declared_tick]
    return next((tick for tick in candidates if tick and np.cos(2 * np.pi * values / tick).mean() > 0.7), 0.0)
