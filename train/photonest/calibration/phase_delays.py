"""Converts time tags to delays on the clocks of a modulation's phases, which also stop outside gates."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from photonest.model.marking import Marking
from photonest.readers.source import PhotonBatch
from photonest.streaming.encoder import TagEncoder
from photonest.streaming.phase_check import PhaseCheck
from photonest.streaming.tag_options import TagOptions
from photonest.support.arrays import Int64Array

_TICK_BITS = 29
_TICKS_PER_SPACING = 2**17
"""The encoder's ticks in the mean spacing of the tags. Delays saturate at 4,096 spacings."""


class PhaseDelayEncoder:
    """Encodes one stream.

    Args:
        marking: the modulation, and the number of detectors to tell apart.
        options: the reference and the gates.
        lifetimes_per_unit: the unit of the tags.
        lifetime_s: the lifetime in seconds, if known.
        mean_spacing: roughly the mean time between two tags, in their unit.
    """

    def __init__(
        self,
        marking: Marking,
        options: TagOptions,
        lifetimes_per_unit: float,
        lifetime_s: float | None,
        mean_spacing: float,
    ) -> None:
        self._marking, self._tick = marking, max(round(mean_spacing / _TICKS_PER_SPACING), 1)
        tick = self._tick * lifetimes_per_unit
        self._encoder = TagEncoder(marking, tick, _TICK_BITS, options, lifetimes_per_unit, lifetime_s)
        self.phase_check = PhaseCheck(1.0)

    def iterate_delays(
        self, batches: Iterable[PhotonBatch]
    ) -> Iterator[tuple[Int64Array, Int64Array, Int64Array, float]]:
        """Yield delays in the tags' unit, the marks of the two photons of each, and the fraction read."""
        last_photons: dict[int, tuple[Int64Array, Int64Array]] = {}
        for batch in batches:
            if batch.gap_before:
                self._encoder.mark_gap()
                last_photons.clear()
            channels = None if batch.channels is None else batch.channels.astype(np.int64)
            encoded = self._encoder.encode(np.ascontiguousarray(batch.values, np.int64), channels)
            self._encoder.commit()
            self.phase_check.update(encoded.blocks, 0)
            marks, ticks = np.divmod(encoded.words.astype(np.int64), 1 << _TICK_BITS)
            delays, previous_marks = ticks * self._tick, np.full(len(marks), -1)
            for phase in range(self._marking.phase_count):
                indices: NDArray[np.intp] = np.flatnonzero(marks // self._marking.channel_count == phase)
                if not indices.size:
                    continue
                last_time, last_mark = last_photons.get(phase, (encoded.times[indices[:1]], np.array([-1])))
                # A word has coarse ticks. Where the clock has not stopped, the tags give the exact delay.
                spacings = np.diff(encoded.times[indices], prepend=last_time)
                is_exact = spacings - delays[indices] < self._tick
                delays[indices[is_exact]] = spacings[is_exact]
                previous_marks[indices] = np.append(last_mark, marks[indices[:-1]])
                last_photons[phase] = encoded.times[indices[-1:]], marks[indices[-1:]]
            is_known = previous_marks >= 0
            yield delays[is_known], previous_marks[is_known], marks[is_known], batch.fraction_read
