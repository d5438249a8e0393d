"""An emitter and its detectors, with each quantity fixed, estimated or a nuisance."""

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from photonest.model.bundle import Parameter
from photonest.model.marking import Marking
from photonest.physics.cutoffs import CutoffError
from photonest.physics.detector import SETTLING_CLICKS, Clicks, Detector, jitter_delays, record_clicks
from photonest.physics.emitters import (
    DarkEmitterError,
    Emitter,
    EmitterFunction,
    Start,
    create_two_level_emitter,
)
from photonest.physics.modulation import count_phase_photons, interleave_phases
from photonest.physics.sampler import Process, create_click_process
from photonest.support.arrays import Float64Array
from photonest.support.errors import PhotonestError

ParameterValues = dict[str, float]
"""A value for every quantity of the emitter and the detector, in the model's units."""
DelaySource = Callable[[int, int], Float64Array]
"""Takes `(stream_count, length)` and returns delays of that shape, in lifetimes."""
ClickSource = Callable[[int, int], Clicks]
"""A `DelaySource` that also returns the ports."""

DETECTOR_QUANTITIES = frozenset(field.name for field in fields(Detector))
MAX_PHOTONS_PER_CLICK = 1000


class MarkedDelays(NamedTuple):
    """Streams x photons. `Marking` defines the delays and marks. Times are in lifetimes."""

    delays: Float64Array
    marks: NDArray[np.uint8]
    times: Float64Array
    """The arrival times, from the start of a modulation period."""


@dataclass(frozen=True)
class Apparatus:
    emitter: EmitterFunction
    fixed: ParameterValues
    estimated: tuple[Parameter, ...]
    nuisances: tuple[Parameter, ...] = ()
    start: Start = "steady"
    check_cutoffs: bool = True
    marking: Marking = Marking()  # noqa: RUF009  (frozen)
    tracked_count: int = 0
    """The number of leading `nuisances` that are tracked. Only the network's inputs distinguish them."""

    @property
    def tracked(self) -> tuple[Parameter, ...]:
        return self.nuisances[: self.tracked_count]

    @cached_property
    def integer_parameters(self) -> frozenset[str]:
        return find_integer_parameters(self.emitter)

    @property
    def varied(self) -> tuple[Parameter, ...]:
        return self.estimated + self.nuisances

    @property
    def midpoint(self) -> ParameterValues:
        return self.get_values_at(np.full(len(self.varied), 0.5))

    def get_values_at(self, fractions: Float64Array) -> ParameterValues:
        """Return the values with each varied quantity at its entry of `fractions` (0 is low, 1 is high)."""
        pairs = zip(self.varied, fractions, strict=True)
        return self.fixed | {p.name: float(p.low + fraction * (p.high - p.low)) for p, fraction in pairs}

    def draw_values(self, count: int, rng: np.random.Generator) -> list[ParameterValues]:
        """Draw `count` value sets, uniform over all ranges, from a scrambled Halton sequence."""
        from scipy.stats import qmc  # deferred: slow to import, and `simulate` does not need it

        return [self.get_values_at(row) for row in qmc.Halton(len(self.varied), rng=rng).random(count)]

    def get_labels(self, value_sets: list[ParameterValues]) -> Float64Array:
        return np.array([[values[parameter.name] for parameter in self.estimated] for values in value_sets])

    def get_detector(self, values: ParameterValues) -> Detector:
        arguments = {name: value for name, value in values.items() if name in DETECTOR_QUANTITIES}
        ports = self.marking.channel_count
        return Detector(detectors=max(int(arguments.pop("detectors", 1)), ports), ports=ports, **arguments)

    def create_emitter_at(self, values: ParameterValues) -> Emitter:
        return self.emitter(**self._get_arguments(values))

    def get_process(self, values: ParameterValues) -> Process:
        arguments = tuple(self._get_arguments(values).items())
        efficiencies = self.get_detector(values).efficiencies
        with self._add_error_context(values):
            return _create_process(self.emitter, arguments, efficiencies, self.start, self.check_cutoffs)

    def simulate(
        self, values: ParameterValues, stream_count: int, length: int, rng: np.random.Generator
    ) -> Float64Array:
        """Simulate independent streams of recorded delays.

        Args:
            values: every quantity of the emitter and the detector.
            stream_count: the number of streams.
            length: the delays in each stream.
            rng: the random generator.

        Returns:
            `stream_count` x `length` delays, in lifetimes.
        """
        return self.simulate_clicks(values, stream_count, length, rng)[0]

    def simulate_clicks(
        self, values: ParameterValues, stream_count: int, length: int, rng: np.random.Generator
    ) -> Clicks:
        """As `simulate`, with the channel of the click that ends each delay if there are two ports."""
        process, detector = self.get_process(values), self.get_detector(values)
        with self._add_error_context(values):
            if detector.only_loses_photons:
                return process.sample_clicks(stream_count, length, rng)
            photon_source = partial(process.sample_clicks, rng=rng)
            return detect_clicks(photon_source, process.rate, detector, (stream_count, length), rng)

    def get_phase_values(self, values: ParameterValues) -> list[ParameterValues]:
        """Return the values in each phase of the modulation, or only `values` if there is none."""
        if not (modulation := self.marking.modulation):
            return [values]
        name = modulation.parameter
        return [values | {name: values[name] + sign * modulation.amplitude} for sign in (1, -1)]

    def simulate_marked(
        self, values: ParameterValues, stream_count: int, length: int, rng: np.random.Generator
    ) -> MarkedDelays:
        """As `simulate`, with the modulation and the marks. Each stream starts at a random phase."""
        phase_values = self.get_phase_values(values)
        sources = [partial(self.simulate_clicks, phase, rng=rng) for phase in phase_values]
        rates = None
        if self.marking.modulation:
            rates = [self.get_process(v).rate + self.get_detector(v).noise_rate for v in phase_values]
        return merge_phases(sources, (stream_count, length), self.marking, rng, rates)

    def create_source(self, values: ParameterValues, rng: np.random.Generator) -> DelaySource:
        return lambda stream_count, length: self.simulate(values, stream_count, length, rng)

    def _get_arguments(self, values: ParameterValues) -> ParameterValues:
        has_ports = self.marking.channel_count == 2 and self.emitter is create_two_level_emitter
        return ({"ports": 2} if has_ports else {}) | {
            name: round(value) if name in self.integer_parameters else value
            for name, value in values.items()
            if name not in DETECTOR_QUANTITIES
        }

    @contextmanager
    def _add_error_context(self, values: ParameterValues) -> Iterator[None]:
        try:
            yield
        except (DarkEmitterError, CutoffError) as error:
            context = ", ".join(f"{name} = {value:g}" for name, value in self._get_arguments(values).items())
            error.args = (f"{error} (at {context})",)
            raise


def find_integer_parameters(emitter: EmitterFunction) -> frozenset[str]:
    """Return the parameters annotated `int`, such as cut-offs. No estimate or fault varies them."""
    parameters = inspect.signature(emitter).parameters.values()
    return frozenset(parameter.name for parameter in parameters if parameter.annotation in (int, "int"))


@lru_cache(maxsize=2)
def _create_process(
    emitter: EmitterFunction,
    arguments: tuple[tuple[str, float], ...],
    efficiencies: tuple[float, ...],
    start: Start,
    check_cutoffs: bool,
) -> Process:
    """Cached, because a fault reads the nominal rate before sampling and often changes only the detector."""
    return create_click_process(emitter(**dict(arguments)), efficiencies, start, check_cutoffs=check_cutoffs)


def merge_phases(
    sources: Sequence[ClickSource],
    shape: tuple[int, int],
    marking: Marking,
    rng: np.random.Generator,
    rates: Sequence[float] | None = None,
) -> MarkedDelays:
    """Return marked streams of `shape`, from a source for each phase.

    With the phases' approximate click `rates`, per lifetime, each source draws little more than its fraction
    of the photons. A stream that exhausts those continues with an independent draw.
    """
    stream_count, length = shape
    if not (modulation := marking.modulation):
        delays, ports = sources[0](*shape)
        return MarkedDelays(
            delays, np.zeros(shape, np.uint8) if ports is None else ports, delays.cumsum(axis=1)
        )
    delays, channels = np.zeros((2, *shape)), np.zeros((2, *shape), np.uint8)
    start_times, drawn_counts = modulation.period * rng.random(stream_count), [0, 0]
    counts = count_phase_photons(rates, modulation.period, length) if rates else [length, length]
    while True:
        for phase, (start, stop) in enumerate(zip(drawn_counts, counts, strict=True)):
            if stop > start:
                delays[phase, :, start:stop], ports = sources[phase](stream_count, stop - start)
                if ports is not None:
                    channels[phase, :, start:stop] = ports
        phases, indices, times = interleave_phases(delays, modulation.period, start_times)
        second_counts = phases.sum(axis=1, dtype=np.int64)
        if length - second_counts.min() <= counts[0] and second_counts.max() <= counts[1]:
            break
        drawn_counts, counts = counts, [length, length]
    indices += length * (stream_count * phases.astype(np.int64) + np.arange(stream_count)[:, None])
    marks = phases if marking.channel_count == 1 else 2 * phases + channels.take(indices)
    return MarkedDelays(delays.take(indices), marks, times)


def detect_clicks(
    source: ClickSource, rate: float, detector: Detector, shape: tuple[int, int], rng: np.random.Generator
) -> Clicks:
    """Apply the effects of `detector` to a photon stream.

    Args:
        source: draws the incident photons. Without ports, they are divided in proportion to the efficiencies.
        rate: the approximate rate of `source`, in photons per lifetime.
        detector: the detector model.
        shape: the stream count and the delays per stream.
        rng: the random generator.

    Returns:
        The recorded delays, in lifetimes, and their channels if `detector` has two ports.
    """
    if detector.delay_jitter:
        unjittered, ports = detect_clicks(source, rate, replace(detector, delay_jitter=0.0), shape, rng)
        return jitter_delays(unjittered, detector.delay_jitter, rng), ports
    stream_count, length = shape

    def draw_photons(photon_count: int) -> Clicks:
        delays, ports = source(stream_count, photon_count)
        if ports is None and detector.ports == 2:
            ports = (rng.random(delays.shape) * sum(detector.efficiencies) >= detector.efficiency).view(
                np.uint8
            )
        return delays, ports

    if detector.only_loses_photons:
        return draw_photons(length)
    dead_time = sum(detector.dead_times) / detector.detectors
    photons_per_click = rate / (rate + detector.noise_rate) + rate * dead_time / detector.detectors
    expected_count = (length + 2 * SETTLING_CLICKS) * photons_per_click
    photon_count = int(1.02 * expected_count + 4 * math.sqrt(expected_count)) + 8
    # Redraw all streams: redrawing only the exhausted ones would bias toward long photon delays.
    while max(expected_count, photon_count) <= MAX_PHOTONS_PER_CLICK * (length + 2 * SETTLING_CLICKS):
        photon_delays, ports = draw_photons(photon_count)
        if clicks := record_clicks(photon_delays, detector, length + 1, rng, ports):
            return np.diff(clicks[0]), clicks[1][:, 1:] if detector.ports == 2 else None
        photon_count *= 2
    raise PhotonestError(
        f"the detector is saturated: more than {MAX_PHOTONS_PER_CLICK} photons arrive per dead time; "
        "check the units of detector.dead_time and detector.efficiency"
    )
