"""A simulated emitter as a live source, with the estimated parameters swept sinusoidally."""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count
from threading import Event

import numpy as np

from photonest.datasets.simulated_tags import TAG_UNIT_S, TagSimulator
from photonest.experiment.load import ExperimentInput, load_experiment, parse_experiment
from photonest.live.source import LiveSource
from photonest.model.bundle import Bundle
from photonest.physics.apparatus import ParameterValues
from photonest.readers.options import ReadOptions
from photonest.readers.source import PhotonBatch, Source
from photonest.support.errors import PhotonestError
from photonest.support.timebase import Duration, resolve_lifetime_seconds

WINDOWS_PER_STEP = 5
STEPS_PER_SWEEP = 400
_SWEPT_FRACTION = 0.7


class SimulatedEmitter(LiveSource):
    """A rate-limited live source of simulated delays or, with a modulation or two ports, of time tags.

    Args:
        bundle: the model, which sets the window length.
        experiment: the experiment file to simulate; by default the one stored in `bundle`.
        values: quantities to hold fixed.
        windows_per_s: the output rate.
        seed: the random seed, which alone determines the delays.
        lifetime: the unit of time, if time tags are simulated and neither experiment nor model has one.
    """

    name = "a simulated emitter"
    real_time = True

    def __init__(
        self,
        bundle: Bundle,
        *,
        experiment: ExperimentInput | None = None,
        values: Mapping[str, float | str] | None = None,
        windows_per_s: float = 100.0,
        seed: int = 0,
        lifetime: Duration | None = None,
    ) -> None:
        if not windows_per_s > 0:
            raise PhotonestError(f"windows_per_s must be positive, not {windows_per_s}")
        definition = (
            parse_experiment(bundle.experiment) if experiment is None else load_experiment(experiment)
        )
        marking = definition.apparatus.marking
        if marking.mark_count == 1 < bundle.marking.mark_count:
            raise PhotonestError("the model has a modulation or two ports, but the experiment has neither")
        self._lifetime_s = (
            definition.lifetime_s or resolve_lifetime_seconds(lifetime, bundle.lifetime_s) or 0.0
        )
        if marking.mark_count > 1 and not self._lifetime_s:
            raise PhotonestError(
                "a modulation or two ports are simulated as time tags, which need a lifetime. Give any, "
                "such as --lifetime 26ns (in Python, lifetime='26ns' for both the source and the run)"
            )
        self._apparatus, self._base_values = definition.apparatus, definition.make_setting(values or {})
        self._swept_parameters = [p for p in definition.apparatus.estimated if p.name not in (values or {})]
        self._delays_per_step = WINDOWS_PER_STEP * bundle.network.longest_window
        self._step_s, self._seed = WINDOWS_PER_STEP / windows_per_s, seed
        next(self._simulate_batches())  # loads compiled code

    def get_values_at(self, step: int) -> ParameterValues:
        """Return the true values at `step`. The nth parameter has a period of n * `STEPS_PER_SWEEP` steps."""
        values = dict(self._base_values)
        for period_factor, parameter in enumerate(self._swept_parameters, start=1):
            offset = _SWEPT_FRACTION / 2 * math.sin(2 * math.pi * step / (STEPS_PER_SWEEP * period_factor))
            values[parameter.name] += offset * (parameter.high - parameter.low)
        return values

    def open(self, options: ReadOptions, stop: Event) -> Source:
        if replace(options, require_all_channels=False, default_channel_count=1) != ReadOptions():
            raise PhotonestError("a simulated emitter takes no read options such as --unit or --channel")
        if (marking := self._apparatus.marking).mark_count == 1:
            return Source("delays", self._iterate_batches(stop))
        channel_count = 2 if marking.channel_count == 2 else None
        return Source("tags", self._iterate_batches(stop), TAG_UNIT_S, channel_count=channel_count)

    def _iterate_batches(self, stop: Event) -> Iterator[PhotonBatch]:
        start_time = time.monotonic()
        for step, batch in enumerate(self._simulate_batches()):
            if stop.wait(start_time + step * self._step_s - time.monotonic()):
                return
            yield batch

    def _simulate_batches(self) -> Iterator[PhotonBatch]:
        apparatus, rng = self._apparatus, np.random.default_rng(self._seed)
        simulator = TagSimulator(apparatus, self._lifetime_s, rng)
        for values in map(self.get_values_at, count()):
            if apparatus.marking.mark_count == 1:
                yield PhotonBatch(apparatus.simulate(values, 1, self._delays_per_step, rng)[0])
            else:
                tags, channels = simulator.simulate_tags(values, self._delays_per_step)
                yield PhotonBatch(tags, channels=channels if apparatus.marking.channel_count == 2 else None)
