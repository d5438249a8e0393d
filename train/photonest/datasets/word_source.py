"""Packs simulated photons into delay words."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from photonest.datasets.tracked_fields import draw_tracked_fields
from photonest.model.delay_code import DelayCode, Ticks, to_ticks
from photonest.physics.apparatus import Apparatus, MarkedDelays, ParameterValues
from photonest.support.arrays import Float64Array


def get_word_layout(apparatus: Apparatus) -> DelayCode:
    """Return a code that packs and unpacks the words of any model of `apparatus`. It cannot encode them."""
    return DelayCode(0, 0, 0, apparatus.marking.mark_bits, apparatus.tracked_count)


@dataclass(frozen=True, eq=False)
class WordSource:
    """Photons of `apparatus` at `values`, with or without a fault. Calling it returns their delays alone."""

    apparatus: Apparatus
    values: ParameterValues
    draw_photons: Callable[[int, int], MarkedDelays | Float64Array]
    """Takes the stream count and the length. It may return plain delays if the apparatus has no marks."""

    @classmethod
    def create_nominal(
        cls, apparatus: Apparatus, values: ParameterValues, rng: np.random.Generator
    ) -> "WordSource":
        if not apparatus.marking.mark_bits:
            return cls(apparatus, values, apparatus.create_source(values, rng))
        return cls(apparatus, values, partial(apparatus.simulate_marked, values, rng=rng))

    def __call__(self, stream_count: int, length: int) -> Float64Array:
        photons = self.draw_photons(stream_count, length)
        return photons.delays if isinstance(photons, MarkedDelays) else photons

    @property
    def tracked_positions(self) -> Float64Array:
        """The true position of each tracked quantity, in range widths from the center of its range."""
        return np.array(
            [(self.values[p.name] - p.low) / (p.high - p.low) - 0.5 for p in self.apparatus.tracked]
        )

    def draw_streams(self, stream_count: int, length: int, tick: float) -> Ticks:
        """Return `stream_count` x `length` words whose input fields are zero. `tick` is in lifetimes."""
        photons, layout = self.draw_photons(stream_count, length), get_word_layout(self.apparatus)
        if isinstance(photons, MarkedDelays):
            return layout.pack(to_ticks(photons.delays, 1 / tick), photons.marks)
        ticks = to_ticks(photons, 1 / tick)
        return layout.pack(ticks) if layout.tracked_count else ticks

    def draw_records(
        self,
        count: int,
        window: int,
        tick: float,
        rng: np.random.Generator,
        tracked_std: float | None = None,
        lag_stds: float = 0.0,
    ) -> Ticks:
        """Return `count` x `window` words, with input fields from `draw_tracked_fields` for each record."""
        words, layout = self.draw_streams(count, window, tick), get_word_layout(self.apparatus)
        if layout.tracked_count:
            positions = np.tile(self.tracked_positions, (count, 1))
            fields = draw_tracked_fields(positions, rng, tracked_std, lag_stds)
            words |= layout.pack(np.zeros(count), 0, fields)[:, None]
        return words
