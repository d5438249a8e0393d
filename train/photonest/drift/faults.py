"""Simulated faults: one set to train the drift score, and a held-out set to test it.

Each fault takes a `FaultContext`, draws a random magnitude, and returns a source of recorded delays.
Under a modulation, that is the stream of one phase. A fault must draw its magnitude before it returns.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from photonest.drift.clicks import ChannelClicks, ChannelSource, draw_clicks, merge_clicks
from photonest.physics.apparatus import (
    DETECTOR_QUANTITIES,
    Apparatus,
    DelaySource,
    ParameterValues,
    detect_clicks,
)
from photonest.physics.detector import Clicks, Detector, jitter_delays
from photonest.support.arrays import Float64Array


@dataclass(frozen=True)
class FaultContext:
    """The nominal apparatus and parameter values into which a fault is injected."""

    apparatus: Apparatus
    setting: ParameterValues
    rng: np.random.Generator
    phase: int = field(default=0, kw_only=True)

    @property
    def channel_count(self) -> int:
        return self.apparatus.marking.channel_count

    @property
    def detector(self) -> Detector:
        return self.apparatus.get_detector(self.setting)

    @property
    def rate(self) -> float:
        """The rate of the emitter's photons at the detectors, per lifetime, averaged over the phases."""
        phase_values = self.apparatus.get_phase_values(self.setting)
        return sum(self.apparatus.get_process(values).rate for values in phase_values) / len(phase_values)

    def get_base_value(self, name: str, *, increases: bool) -> float:
        """Return the value that a fault changes. A tracked quantity may move to either end of its range."""
        for parameter in self.apparatus.tracked:
            if parameter.name == name:
                return parameter.high if increases else parameter.low
        return self.setting[name] if name in self.setting else getattr(self.detector, name)

    def scale_value(self, name: str, factor: float) -> float:
        return self.get_base_value(name, increases=factor > 1) * factor

    def draw_log_uniform(self, low: float, high: float) -> float:
        return math.exp(self.rng.uniform(math.log(low), math.log(high)))

    def draw_factor(self, low: float, high: float) -> float:
        """Return a factor in [low, high] or its reciprocal. The magnitude of its logarithm is log-uniform."""
        return math.exp(self.rng.choice([-1, 1]) * self.draw_log_uniform(math.log(low), math.log(high)))

    def make_changed_source(self, **values: float) -> DelaySource:
        phase_values = self.apparatus.get_phase_values(self.setting | values)[self.phase]
        return ChannelSource(partial(self.apparatus.simulate_clicks, phase_values, rng=self.rng))

    def draw_nominal_clicks(self, stream_count: int, length: int) -> ChannelClicks:
        return draw_clicks(self.make_changed_source(), (stream_count, length), self.channel_count, self.rng)

    def make_recorded_source(self, source: DelaySource, rate: float) -> DelaySource:
        def draw_photons(stream_count: int, length: int) -> Clicks:
            return source(stream_count, length), None

        return ChannelSource(lambda *shape: detect_clicks(draw_photons, rate, self.detector, shape, self.rng))

    def make_edited_source(self, edit: Callable[[Float64Array], Float64Array]) -> DelaySource:
        def draw_edited_clicks(stream_count: int, length: int) -> ChannelClicks:
            delays, channels = self.draw_nominal_clicks(stream_count, length)
            return edit(delays), channels

        return ChannelSource(draw_edited_clicks)

    def make_poisson_source(self, rate: float) -> DelaySource:
        return self.make_recorded_source(lambda *shape: self.rng.exponential(1 / rate, shape), rate)


Fault = Callable[[FaultContext], DelaySource]


def list_fixed_quantities(apparatus: Apparatus) -> list[str]:
    """Return the names of the emitter's nonzero fixed parameters and nuisance parameters."""
    names = [name for name, value in apparatus.fixed.items() if value] + [p.name for p in apparatus.nuisances]
    # Scaling a small dephasing rate has a negligible effect, and the lifetime has a separate fault.
    excluded_names = DETECTOR_QUANTITIES | apparatus.integer_parameters | {"dephasing_rate", "t2", "lifetime"}
    return [name for name in names if name not in excluded_names]


def inject_parameter_shift(context: FaultContext) -> DelaySource:
    """Scale one fixed parameter, such as the drive, or the lifetime if no parameter is fixed."""
    if not (names := list_fixed_quantities(context.apparatus)):
        return inject_wrong_lifetime(context)
    name = names[context.rng.integers(len(names))]
    return context.make_changed_source(**{name: context.scale_value(name, context.draw_factor(1.15, 2.5))})


def inject_wrong_lifetime(context: FaultContext) -> DelaySource:
    factor = context.draw_factor(1.15, 8) if context.rng.random() < 0.8 else context.draw_factor(8, 1e4)
    return context.make_edited_source(lambda delays: delays * factor)


def inject_changed_coupling(context: FaultContext) -> DelaySource:
    efficiency = context.detector.efficiency
    scaled = context.scale_value("efficiency", context.draw_factor(1.3, 10))
    return context.make_changed_source(efficiency=scaled if scaled <= 1 else efficiency**2 / scaled)


def inject_stray_light(context: FaultContext) -> DelaySource:
    extra_rate = context.rate * context.draw_log_uniform(0.1, 3)
    background = context.get_base_value("background", increases=True)
    return context.make_changed_source(background=background + extra_rate)


def inject_timing_jitter(context: FaultContext) -> DelaySource:
    std = context.draw_log_uniform(0.2, 2)
    if context.rng.random() < 0.5:
        return context.make_changed_source(jitter=math.hypot(context.detector.jitter, std / math.sqrt(2)))
    return context.make_edited_source(lambda delays: jitter_delays(delays, std, context.rng))


def inject_longer_dead_time(context: FaultContext) -> DelaySource:
    extra_time = context.draw_log_uniform(0.3, 2) / context.rate
    return context.make_changed_source(dead_time=context.detector.dead_time + extra_time)


def inject_afterpulses(context: FaultContext) -> DelaySource:
    probability = min(context.detector.afterpulsing + context.draw_log_uniform(0.04, 0.4), 0.7)
    afterpulse_time = context.draw_log_uniform(0.01, max(0.02, 0.2 / context.rate))
    return context.make_changed_source(afterpulsing=probability, afterpulse_time=afterpulse_time)


def inject_laser_light(context: FaultContext) -> DelaySource:
    factor = context.draw_factor(1.01, 2) if context.rng.random() < 0.7 else context.draw_factor(2, 30)
    return context.make_poisson_source(context.rate * factor)


def inject_blocked_beam(context: FaultContext) -> DelaySource:
    residual_rate = context.rate * context.draw_log_uniform(1e-3, 0.1)
    return context.make_poisson_source(context.detector.noise_rate + residual_rate)


def inject_other_source(context: FaultContext) -> DelaySource:
    """Draw from a mixture of 1 to 3 log-normal distributions, so that the drift score generalizes."""
    rng, component_count = context.rng, context.rng.integers(1, 4)
    centers = np.exp(rng.normal(-0.3, 1.3, component_count)) / context.rate
    widths = np.array([context.draw_log_uniform(0.01, 2) for _ in range(component_count)])
    weights = rng.dirichlet(np.ones(component_count))

    def draw_delays(stream_count: int, length: int) -> Float64Array:
        components = rng.choice(component_count, (stream_count, length), p=weights)
        return centers[components] * np.exp(widths[components] * rng.standard_normal(components.shape))

    return draw_delays


TRAINED: dict[Fault, float] = {
    inject_parameter_shift: 0.38,
    inject_wrong_lifetime: 0.12,
    inject_changed_coupling: 0.06,
    inject_stray_light: 0.06,
    inject_timing_jitter: 0.08,
    inject_longer_dead_time: 0.04,
    inject_afterpulses: 0.04,
    inject_laser_light: 0.12,
    inject_blocked_beam: 0.02,
    inject_other_source: 0.08,
}
"""Maps each fault to its fraction of the anomalous training data."""


def inject_out_of_range(context: FaultContext) -> DelaySource:
    """Move an estimated parameter out of its range by up to half the range's width. This is not drift."""
    parameter = context.apparatus.estimated[context.rng.integers(len(context.apparatus.estimated))]
    excess = context.rng.uniform(0, 0.5) * (parameter.high - parameter.low)
    if parameter.low_is_natural or context.rng.random() < 0.5:
        value = parameter.high + excess
    else:
        # Most quantities cannot cross zero.
        value = parameter.low - (min(excess, parameter.low / 2) if parameter.low >= 0 else excess)
    value = min(value, 1) if parameter.name == "efficiency" else value
    return context.make_changed_source(**{parameter.name: value})


def inject_second_emitter(context: FaultContext) -> DelaySource:
    def draw_merged_clicks(stream_count: int, length: int) -> ChannelClicks:
        parts = [context.draw_nominal_clicks(stream_count, length) for _ in range(2)]
        return merge_clicks([part[0].cumsum(axis=1) for part in parts], [part[1] for part in parts], length)

    if context.channel_count > 1:
        return ChannelSource(draw_merged_clicks)
    values = context.apparatus.get_phase_values(context.setting)[context.phase]
    setting = {name: value for name, value in values.items() if name not in DETECTOR_QUANTITIES}
    setting["efficiency"] = context.detector.efficiency

    def draw_photons(stream_count: int, length: int) -> Float64Array:
        ideal_source = context.apparatus.create_source(setting, context.rng)
        times = np.hstack([ideal_source(stream_count, length + 8).cumsum(axis=1) for _ in range(2)])
        return np.diff(np.sort(times)[:, 7 : length + 8])

    return context.make_recorded_source(draw_photons, 2 * context.rate)


def inject_blinking(context: FaultContext) -> DelaySource:
    """Insert a dark period, of ten mean delays on average, after 10% of the photons."""
    rng, dark_time = context.rng, 10 / context.rate
    return context.make_edited_source(
        lambda delays: delays + (rng.random(delays.shape) < 0.1) * rng.exponential(dark_time, delays.shape)
    )


def inject_pulsed_laser(context: FaultContext) -> DelaySource:
    probability = context.draw_log_uniform(0.05, 0.9)
    period = probability / context.rate
    return context.make_recorded_source(
        lambda *shape: period * context.rng.geometric(probability, shape).astype(float), context.rate
    )


def inject_cable_echo(context: FaultContext) -> DelaySource:
    """Repeat 20% of the clicks after a fixed lag."""
    lag = context.draw_log_uniform(0.02, 0.3) / context.rate

    def draw_echoed_clicks(stream_count: int, length: int) -> ChannelClicks:
        delays, channels = context.draw_nominal_clicks(stream_count, length)
        times = delays.cumsum(axis=1)
        echoes = np.where(context.rng.random(times.shape) < 0.2, times + lag, np.inf)
        return merge_clicks([times, echoes], [channels, channels], length)

    return ChannelSource(draw_echoed_clicks)


def inject_coarse_clock(context: FaultContext) -> DelaySource:
    return context.make_changed_source(tick=context.draw_log_uniform(0.5, 1) / context.rate)


def inject_bunched_light(context: FaultContext) -> DelaySource:
    """Draw a Poisson process with an exponentially distributed intensity, as in thermal light."""
    rng, rate = context.rng, context.rate
    return context.make_recorded_source(
        lambda *shape: rng.exponential(1 / rate, shape) / rng.gamma(2, 1, shape), rate
    )


HELD_OUT: tuple[Fault, ...] = (
    inject_second_emitter,
    inject_blinking,
    inject_pulsed_laser,
    inject_cable_echo,
    inject_coarse_clock,
    inject_bunched_light,
)
