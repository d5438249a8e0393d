"""Simulates one endless stream of time tags for a marked apparatus, whose delays alone lose the marks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from photonest.model.marking import Marking
from photonest.physics.apparatus import Apparatus, ParameterValues
from photonest.support.arrays import Float64Array
from photonest.support.errors import PhotonestError

NOMINAL_LIFETIME_S = 1e-6
"""The lifetime with which the tags of an experiment that has none are written."""
TAG_UNIT_S = 1e-12
_MAX_TAG = 2**61


class TagMerger:
    """Turns the delays of each modulation phase into one stream of tags. Time 0 is the start of a period.

    Args:
        marking: the modulation, if any.
        lifetime_s: the lifetime in seconds.
    """

    def __init__(self, marking: Marking, lifetime_s: float) -> None:
        self._marking, self._tags_per_lifetime = marking, lifetime_s / TAG_UNIT_S
        self._next_clicks: list[tuple[int, int]] = []
        """For each phase, the time on its clock and the channel of the first click not yet returned."""

    def merge_clicks(
        self, delays: Float64Array, ports: NDArray[Any]
    ) -> tuple[NDArray[Any], NDArray[np.int16]]:
        """Return the stream's next tags in units of `TAG_UNIT_S`, and their channels.

        Args:
            delays: phases x one more than the number of tags, on each phase's clock, in lifetimes.
            ports: the channel of the click that ends each delay.
        """
        steps, channels, count = delays * self._tags_per_lifetime, ports.astype(np.int16), delays.shape[1] - 1
        starts = np.zeros(len(steps), np.int64)
        for phase, click in enumerate(self._next_clicks):
            steps[phase, 0], (starts[phase], channels[phase, 0]) = 0, click
        if (starts + steps.sum(axis=1)).max() * len(steps) > _MAX_TAG:
            raise PhotonestError(f"the simulated stream outlasts {_MAX_TAG * TAG_UNIT_S:.3g} s of tags")
        tags = clocks = starts[:, None] + np.rint(steps.cumsum(axis=1)).astype(np.int64)
        if modulation := self._marking.modulation:
            half_period = modulation.period * self._tags_per_lifetime / 2
            tags = clocks + np.rint((clocks // half_period + [[0], [1]]) * half_period).astype(np.int64)
        order = tags.argsort(axis=None, kind="stable")[:count]
        used_counts = np.bincount(order // (count + 1), minlength=len(clocks))
        self._next_clicks = [(clocks[phase, i], channels[phase, i]) for phase, i in enumerate(used_counts)]
        return tags.ravel()[order], channels.ravel()[order]


class TagSimulator:
    """Time 0 is the start of a modulation period.

    Args:
        apparatus: the emitter, its detectors and its marking.
        lifetime_s: the lifetime in seconds.
        rng: the random generator.
    """

    def __init__(self, apparatus: Apparatus, lifetime_s: float, rng: np.random.Generator) -> None:
        self._apparatus, self._merger, self._rng = apparatus, TagMerger(apparatus.marking, lifetime_s), rng

    def simulate_tags(self, values: ParameterValues, count: int) -> tuple[NDArray[Any], NDArray[np.int16]]:
        """Return the stream's next `count` tags in units of `TAG_UNIT_S`, and their channels."""
        phases = self._apparatus.get_phase_values(values)
        clicks = [self._apparatus.simulate_clicks(phase, 1, count + 1, self._rng) for phase in phases]
        ports = [np.zeros(delays.shape) if ports is None else ports for delays, ports in clicks]
        return self._merger.merge_clicks(np.vstack([delays for delays, _ in clicks]), np.vstack(ports))
