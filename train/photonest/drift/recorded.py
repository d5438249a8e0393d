"""Injection of the trained faults into recorded delays."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from photonest.datasets.recordings import to_positions
from photonest.datasets.sweep import Sweep
from photonest.datasets.word_source import WordSource
from photonest.drift.data import create_fault_sources
from photonest.drift.faults import Fault, FaultContext
from photonest.physics.apparatus import Apparatus, DelaySource
from photonest.support.arrays import Float64Array

_QUANTILES = (np.arange(48) + 0.5) / 48
_SIMULATION_SHAPE = (16, 256)


@dataclass(frozen=True)
class RecordedFaultContext(FaultContext):
    """A fault context whose nominal delays come from the recordings in `sweep`."""

    sweep: Sweep
    tick: float

    @cached_property
    def rate(self) -> float:
        return float(1 / self._draw_nominal_delays(1, 1024).mean())

    def make_changed_source(self, **values: float) -> DelaySource:
        """Map each recorded delay from the simulated quantiles at `setting` to those with `values` applied.

        The simulation supplies only the difference, so unmodeled effects remain in the anomalous delays.
        """
        if not values:
            return self._draw_nominal_delays
        old_quantiles, new_quantiles = (
            np.quantile(self.apparatus.simulate(setting, *_SIMULATION_SHAPE, self.rng), _QUANTILES)
            for setting in (self.setting, self.setting | values)
        )

        def map_delays(delays: Float64Array) -> Float64Array:
            mapped = np.interp(delays, [0, *old_quantiles], [0, *new_quantiles])
            mapped *= np.maximum(delays / old_quantiles[-1], 1)
            # Round to the time tagger's resolution, or the network would detect the fault from that artifact.
            step = self.detector.tick
            return step * np.rint(mapped / step) if step else mapped

        return self.make_edited_source(map_delays)

    def _draw_nominal_delays(self, stream_count: int, length: int) -> Float64Array:
        position = to_positions(self.apparatus.estimated, self.apparatus.get_labels([self.setting]))
        window_count = stream_count * -(-length // self.sweep.ticks.shape[1])
        ticks = self.sweep.blend(*self.sweep.find_neighbors(position.repeat(window_count, axis=0)), self.rng)
        return ticks.reshape(stream_count, -1)[:, :length].astype(np.float64) * self.tick


def create_recorded_fault_sources(
    apparatus: Apparatus, sweep: Sweep, tick: float, faults: Sequence[Fault], rng: np.random.Generator
) -> list[WordSource]:
    """Return `create_fault_sources` with nominal delays from `sweep`. `tick` is in lifetimes."""

    def adapt_to_recordings(fault: Fault) -> Fault:
        return lambda base: fault(RecordedFaultContext(base.apparatus, base.setting, rng, sweep, tick))

    return create_fault_sources(apparatus, [adapt_to_recordings(fault) for fault in faults], rng)
