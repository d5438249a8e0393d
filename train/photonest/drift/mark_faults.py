"""Faults of the modulation and of the detector ports, which only a model with marks can detect."""

from dataclasses import replace

import numpy as np

from photonest.drift.clicks import ChannelClicks, ChannelSource, merge_clicks
from photonest.drift.faults import TRAINED, Fault, FaultContext
from photonest.model.marking import Marking
from photonest.physics.apparatus import DelaySource


def inject_wrong_modulation_amplitude(context: FaultContext) -> DelaySource:
    """Scale the amplitude, or switch the modulation off."""
    factor = context.draw_factor(1.3, 3) if context.rng.random() < 0.7 else 0.0
    modulation = context.apparatus.marking.modulation
    assert modulation
    name, excess = modulation.parameter, (factor - 1) * modulation.amplitude
    return context.make_changed_source(**{name: context.setting[name] + (-1) ** context.phase * excess})


def inject_modulation_phase_error(context: FaultContext) -> DelaySource:
    """Delay the modulation, so that each half period begins with the values of the other phase.

    The delay is at most a quarter period. Half a period would only reverse the sign of the amplitude.
    """
    modulation = context.apparatus.marking.modulation
    assert modulation
    lag = context.rng.uniform(0.15, 0.5) * modulation.period / 2
    remainder = modulation.period / 2 - lag

    def draw_mixed_clicks(stream_count: int, length: int) -> ChannelClicks:
        parts = (context, replace(context, phase=1 - context.phase))
        delays, channels = zip(
            *(part.draw_nominal_clicks(stream_count, length) for part in parts), strict=True
        )
        own_times, other_times = (part.cumsum(axis=1) for part in delays)
        own_times += (own_times // remainder + 1) * lag
        other_times += other_times // lag * remainder
        return merge_clicks([own_times, other_times], list(channels), length)

    return ChannelSource(draw_mixed_clicks)


def inject_blocked_port(context: FaultContext) -> DelaySource:
    """Lose 40 to 97% of the clicks of one channel."""
    rng = context.rng
    channel, transmission = rng.integers(context.channel_count), context.draw_log_uniform(0.03, 0.6)

    def draw_remaining_clicks(stream_count: int, length: int) -> ChannelClicks:
        click_count = 2 * length
        while True:
            delays, channels = context.draw_nominal_clicks(stream_count, click_count)
            is_kept = (channels != channel) | (rng.random(delays.shape) < transmission)
            if is_kept.sum(axis=1).min() >= length:
                return merge_clicks([np.where(is_kept, delays.cumsum(axis=1), np.inf)], [channels], length)
            click_count *= 2

    return ChannelSource(draw_remaining_clicks)


def inject_exchanged_ports(context: FaultContext) -> DelaySource:
    def draw_exchanged_clicks(stream_count: int, length: int) -> ChannelClicks:
        delays, channels = context.draw_nominal_clicks(stream_count, length)
        return delays, np.subtract(context.channel_count - 1, channels, dtype=np.uint8)

    return ChannelSource(draw_exchanged_clicks)


def get_trained_faults(marking: Marking) -> dict[Fault, float]:
    """Map each fault that applies to `marking` to its fraction of the anomalous training data."""
    faults: dict[Fault, float] = {}
    if marking.modulation:
        faults |= {inject_wrong_modulation_amplitude: 0.09, inject_modulation_phase_error: 0.05}
    if marking.channel_count > 1:
        faults |= {inject_blocked_port: 0.08, inject_exchanged_ports: 0.04}
    remainder = 1 - sum(faults.values())
    return {fault: remainder * fraction for fault, fraction in TRAINED.items()} | faults
