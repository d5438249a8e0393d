"""The likelihood of a record of delays, for any emitter and detectors.

The density matrix evolves with no click, takes the detected jump at each click, and the traces multiply.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from photonest.likelihood.detector_model import ALL_DEAD, ALL_READY, OTHER_READY, make_detector_model
from photonest.likelihood.distribution import (
    Channels,
    DelayDistribution,
    has_density_form,
    make_click_process,
)
from photonest.likelihood.dynamics import (
    MIN_DENSITY,
    Dynamics,
    LinearModes,
    SplitStepDynamics,
    States,
    SuperoperatorDynamics,
    evolve_traps,
)
from photonest.likelihood.port_filter import clamp_port_delays, filter_port_records
from photonest.physics.apparatus import Apparatus, ParameterValues
from photonest.physics.detector import Detector
from photonest.support.arrays import Float64Array
from photonest.support.errors import PhotonestError

__all__ = ["MIN_DENSITY", "compute_log_likelihood", "has_independent_delays", "split_phases"]

_MIN_DELAY = 1e-3
"""In lifetimes: with jitter, a delay of zero does not exclude an emitter that antibunches."""
_MIN_PORT_DELAY = 0.1
"""The same for two ports, whose table does not resolve the density of shorter antibunched delays."""


class PhaseRecords(NamedTuple):
    """The photons of one phase, moved to the start of each row. `mask` is False after them."""

    setting: ParameterValues
    delays: Float64Array
    channels: Channels
    mask: NDArray[np.bool_]


def has_independent_delays(apparatus: Apparatus) -> bool:
    """Whether `DelayDistribution` is exactly the likelihood, because each click resets the apparatus.

    For a marked apparatus, this is about the pairs of channel and delay within each phase.
    """
    detector = apparatus.get_detector(apparatus.midpoint)
    has_memory = detector.noise_rate or detector.afterpulsing or detector.jitter or detector.cable_offset
    if has_memory or (any(detector.dead_times) and detector.detectors == 2):
        return False
    settings = apparatus.get_phase_values(apparatus.midpoint)
    return has_density_form(apparatus) and all(make_click_process(apparatus, s).resets for s in settings)


def split_phases(
    apparatus: Apparatus, setting: ParameterValues, records: Float64Array, marks: Channels | None
) -> list[PhaseRecords]:
    """Separate `records` into the streams of the phases that occur. See `compute_log_likelihood`."""
    marking = apparatus.marking
    if marks is None:
        if marking.mark_count > 1:
            raise PhotonestError(
                "the likelihood of an experiment with [modulation] or two ports needs `marks`"
            )
        return [
            PhaseRecords(setting, records, np.zeros(records.shape, np.uint8), np.ones(records.shape, bool))
        ]
    if marks.shape != records.shape or ((marks < 0) | (marks >= marking.mark_count)).any():
        raise PhotonestError(
            f"`marks` must have the shape of `records`, {records.shape}, and values from 0 to "
            f"{marking.mark_count - 1}"
        )
    phases, channels = np.divmod(marks, marking.channel_count)
    streams = []
    for phase, phase_setting in enumerate(apparatus.get_phase_values(setting)):
        if length := (mask := phases == phase).sum(axis=1).max(initial=0):
            order = np.argsort(~mask, axis=1, kind="stable")[:, :length]
            selection = np.arange(len(records))[:, None], order
            streams.append(
                PhaseRecords(phase_setting, records[selection], channels[selection], mask[selection])
            )
    return streams


def compute_log_likelihood(
    apparatus: Apparatus, setting: ParameterValues, records: Float64Array, marks: Channels | None = None
) -> Float64Array:
    """The log of the probability density of each record.

    Jitter, the tick and the cable offset are applied to the distribution of each delay, and the filter gives
    the dependence between delays. For an emitter without `has_density_form` they are neglected.

    Args:
        apparatus: the emitter and its detectors.
        setting: the value of every quantity, without the modulation, in the model's units.
        records: delays in lifetimes, one record per row.
        marks: the mark of each delay, as `Marking` defines it. Required if `apparatus` has several marks.
            The density is that of the delays and channels, given the phases.
    """
    streams = split_phases(apparatus, setting, records, marks)
    is_independent = has_independent_delays(apparatus)
    terms = (_compute_phase_log_likelihood(apparatus, stream, is_independent) for stream in streams)
    return sum(terms, np.zeros(len(records)))


def _compute_phase_log_likelihood(
    apparatus: Apparatus, stream: PhaseRecords, is_independent: bool
) -> Float64Array:
    setting, records, channels, mask = stream
    detector = apparatus.get_detector(setting)
    ideal_clock = replace(detector, jitter=0.0, delay_jitter=0.0, tick=0.0, cable_offset=0.0)
    has_ports = detector.ports == 2

    def filter_delays(dynamics: Dynamics, delays: Float64Array) -> Float64Array:
        if has_ports:
            return filter_port_records(dynamics, detector, delays, channels, mask)
        return _filter_records(dynamics, detector, delays, mask)

    def clamp_delays(min_port_delay: float) -> Float64Array:
        if has_ports:
            return clamp_port_delays(np.maximum(records, min_port_delay), channels, detector)
        return _clamp_delays(records, detector)

    if not has_density_form(apparatus):
        return filter_delays(SplitStepDynamics(apparatus, setting), clamp_delays(_MIN_DELAY))
    process = make_click_process(apparatus, setting)

    def sum_log_densities(detector: Detector, delays: Float64Array) -> Float64Array:
        distribution = DelayDistribution(process, detector)
        if has_ports and not is_independent:
            first = distribution.compute_densities(delays[:, :1], channels[:, :1])
            later = distribution.compute_densities(delays[:, 1:], channels[:, 1:], channels[:, :-1])
            densities = np.hstack([first, later])
        else:
            densities = distribution.compute_densities(delays, channels)
        return (np.log(densities + MIN_DENSITY) * mask).sum(axis=1)

    if is_independent:
        return sum_log_densities(detector, records)
    if ideal_clock == detector:
        return filter_delays(SuperoperatorDynamics(process), records)
    clamped = clamp_delays(_MIN_PORT_DELAY)
    filtered = filter_delays(SuperoperatorDynamics(process), clamped)
    return filtered + sum_log_densities(detector, records) - sum_log_densities(ideal_clock, clamped)


def _clamp_delays(records: Float64Array, detector: Detector) -> Float64Array:
    """Lengthen each delay that timing noise has moved into a dead time."""
    delays, dead_time = np.maximum(records, _MIN_DELAY), detector.dead_time * (1 + 1e-9)
    if detector.detectors == 1:
        return np.maximum(delays, dead_time)
    for index in range(1, delays.shape[1]):
        delays[:, index] = np.maximum(delays[:, index], dead_time - delays[:, index - 1])
    return delays


def _filter_records(
    dynamics: Dynamics, detector: Detector, records: Float64Array, mask: NDArray[np.bool_]
) -> Float64Array:
    model, dead_time = make_detector_model(detector), detector.dead_time
    trap_modes = [LinearModes(generator) for generator in model.no_click]
    last_recovery, other_recovery = model.recovery

    def evolve_states(states: States, phase: int, durations: Float64Array) -> States:
        if not durations.any():
            return states
        evolved = dynamics.evolve(states, (model.ready_fractions[phase],), durations)
        return evolve_traps(trap_modes[phase], evolved, durations)

    def select_matrix(mask: NDArray[np.bool_], matrix: Float64Array, default: Float64Array) -> Float64Array:
        return np.where(mask[:, None, None], matrix, default)

    # At the first click, the other detector is ready and no charge is trapped.
    identity = np.eye(len(last_recovery))
    states = np.tile(np.outer(identity[0], dynamics.initial_state), (len(records), 1, 1))
    previous, log_likelihood = np.full(len(records), np.inf), np.zeros(len(records))
    for delays, is_counted in zip(records.T, mask.T, strict=True):
        is_short = delays < dead_time
        all_dead = np.maximum(dead_time - previous, 0) if detector.detectors == 2 else np.zeros(len(delays))
        states = evolve_states(states, ALL_DEAD, all_dead)
        states = select_matrix(all_dead > 0, other_recovery, identity) @ states
        states = evolve_states(states, OTHER_READY, np.maximum(np.minimum(delays, dead_time) - all_dead, 0))
        states = select_matrix(is_short, identity, last_recovery) @ states
        states = evolve_states(states, ALL_READY, np.maximum(delays - dead_time, 0))
        photon = select_matrix(is_short, model.photon_click[1], np.add(*model.photon_click))
        noise = select_matrix(is_short, model.noise_click[1], np.add(*model.noise_click))
        states = photon @ dynamics.apply_jump(states) + noise @ states
        densities = dynamics.compute_trace(states) * (delays >= all_dead)
        log_likelihood += np.log(np.maximum(densities, MIN_DENSITY)) * is_counted
        is_possible = densities > MIN_DENSITY
        states /= np.where(is_possible, densities, 1)[:, None, None]
        states[~is_possible] = np.outer(identity[0], dynamics.initial_state)
        previous = delays
    return log_likelihood
