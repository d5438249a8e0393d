"""Single-pass statistics of a channel's tags, in constant memory."""

from dataclasses import dataclass, field

import numpy as np

from photonest.support.arrays import Int64Array

BINS_PER_OCTAVE = 8
DELAY_EDGES = np.unique(np.ceil(2 ** (np.arange(63 * BINS_PER_OCTAVE + 1) / BINS_PER_OCTAVE)))
"""In ticks. Integers, so that a bin's width is its number of possible delay values."""
_EDGE_DELAYS = 20
_MAX_EDGE_RATIO = 1.25


@dataclass
class ChannelStatistics:
    photons: int = 0
    first_ticks: list[int] = field(default_factory=list)
    last_tick: int = 0
    zero_delays: int = 0
    backward_steps: int = 0
    first_backward_record: int | None = None
    step_ticks: int = 0
    """Every delay is a multiple of this."""
    shortest_ticks: Int64Array = field(default_factory=lambda: np.empty(0, np.int64))
    delay_counts: Int64Array = field(default_factory=lambda: np.zeros(len(DELAY_EDGES) - 1, np.int64))
    _last_segment: int = -1

    def add(self, tags: Int64Array, record_indices: Int64Array, segments: Int64Array) -> None:
        """Add `tags`, with each one's record index in the file and the count of losses before it
        (`segments`).
        """
        is_continuous = np.diff(segments, prepend=self._last_segment) == 0
        delays = np.diff(tags, prepend=self.last_tick)
        is_backward = (delays < 0) & (self.photons + np.arange(len(tags)) > 0)
        if is_backward.any() and not self.backward_steps:
            self.first_backward_record = int(record_indices[is_backward.argmax()])
        self.backward_steps += int(is_backward.sum())
        delays = np.sort(delays[is_continuous & ~is_backward])
        self.zero_delays += int(np.searchsorted(delays, 1))
        self.delay_counts += np.diff(np.searchsorted(delays, DELAY_EDGES))
        self.shortest_ticks = np.sort(np.append(self.shortest_ticks, delays[:_EDGE_DELAYS]))[:_EDGE_DELAYS]
        if self.step_ticks != 1:
            self.step_ticks = int(np.gcd.reduce(delays, initial=self.step_ticks))
        self.first_ticks = [*self.first_ticks, *tags[:3].tolist()][:3]
        self.photons += len(tags)
        self.last_tick, self._last_segment = int(tags[-1]), int(segments[-1])

    @property
    def dead_ticks(self) -> int | None:
        """The shortest delay, if delays have a sharp onset there. Antibunching gives a gradual one."""
        shortest = self.shortest_ticks
        is_edge = len(shortest) == _EDGE_DELAYS and 0 < shortest[-1] <= _MAX_EDGE_RATIO * shortest[0]
        return int(shortest[0]) if is_edge and shortest[0] > self.step_ticks else None
