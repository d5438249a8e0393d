"""The simulated plant: an emitter whose parameter is a disturbance plus a delayed actuator output."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from photonest.plant.disturbances import Trajectory
from photonest.plant.hazard_table import HazardTable, draw_segment
from photonest.support.arrays import Float64Array, Int64Array

TAG_UNIT_S = 1e-12


class PlantState(NamedTuple):
    """What compiled code reads and updates. Times are in lifetimes."""

    interval: float
    delay: float
    gain: float
    offsets: Float64Array
    couplings: Float64Array
    outputs: Float64Array
    """For each interval, the output that was last commanded at its start. Before the first, it is 0."""
    values: Float64Array
    """For each interval, the true parameter at its midpoint."""
    clocks: Float64Array
    """For each phase, the `clock` of `draw_segment`."""
    times: Float64Array
    """The arrival times of the latest interval's photons, from its start."""
    marks: NDArray[np.uint8]


class Plant:
    """Simulates one interval at a time. With a modulation, an interval is one of its periods.

    Args:
        table: The delay distributions.
        trajectory: The disturbances, which also set the number of intervals.
        interval: The length of an interval, in lifetimes.
        lifetime_s: The lifetime in seconds.
        rng: The random generator of the photons.
        gain: The true change of the parameter per unit of output, in the model's units.
        delay: The time from a command to its effect, in lifetimes.
    """

    def __init__(
        self,
        table: HazardTable,
        trajectory: Trajectory,
        interval: float,
        lifetime_s: float,
        rng: np.random.Generator,
        *,
        gain: float = 1.0,
        delay: float = 0.0,
    ) -> None:
        self.table, self.rng, self.interval_count = table, rng, len(trajectory.offsets)
        self.output = 0.0
        self.index = 0
        """The number of intervals simulated."""
        phase_count, _, _, _, self._channel_count = table.channel_cdfs.shape
        # Far above any fluctuation of the count, even with bunched light.
        capacity = 1000 + 10 * math.ceil(interval * table.rates.sum(axis=-1).max())
        self.state = PlantState(
            float(interval),
            float(delay),
            float(gain),
            np.asarray(trajectory.offsets, np.float64),
            np.asarray(trajectory.couplings, np.float64),
            np.zeros(self.interval_count),
            np.zeros(self.interval_count),
            np.column_stack([np.zeros(phase_count), rng.standard_exponential(phase_count)]),
            np.empty(capacity),
            np.empty(capacity, np.uint8),
        )
        self._tags_per_lifetime = lifetime_s / TAG_UNIT_S

    @property
    def values(self) -> Float64Array:
        """The true parameter at the midpoint of each simulated interval, in the model's units."""
        return self.state.values[: self.index]

    def set_output(self, output: float) -> None:
        """The actuator function. `output` takes effect one delay after the last simulated interval."""
        self.output = output

    def advance(self) -> tuple[Int64Array, NDArray[np.uint8] | None, int]:
        """Return the next interval's tags in picoseconds, any channels, and the tag of its end."""
        state, index = self.state, self.index
        state.outputs[index] = self.output
        count = simulate_interval(self.table, state, index, self.rng)
        self.index += 1
        start, end = (round(k * state.interval * self._tags_per_lifetime) for k in (index, index + 1))
        tags = start + (state.times[:count] * self._tags_per_lifetime).astype(np.int64)
        channels = state.marks[:count] % self._channel_count if self._channel_count > 1 else None
        return np.minimum(tags, end - 1), channels, end


@njit(cache=True, nogil=True)
def simulate_interval(table: HazardTable, state: PlantState, index: int, rng: np.random.Generator) -> int:
    """Fill `state.times` and `state.marks` for interval `index`, and return the photon count."""
    command_index = index - int(state.delay // state.interval)
    switch_time, phase_length = state.delay % state.interval, state.interval / len(state.clocks)
    before = state.offsets[index] + (
        state.gain * state.outputs[command_index - 1] if command_index > 0 else 0
    )
    after = state.offsets[index] + (state.gain * state.outputs[command_index] if command_index >= 0 else 0)
    state.values[index] = before if switch_time > state.interval / 2 else after
    coupling, count = state.couplings[index], 0
    for phase, clock in enumerate(state.clocks):
        start, end = phase * phase_length, (phase + 1) * phase_length
        middle = min(max(switch_time, start), end)
        for value, low, high in ((before, start, middle), (after, middle, end)):
            if high > low:
                count = draw_segment(
                    table, phase, value, coupling, low, high, clock, rng, state.times, state.marks, count
                )
    return count
