"""The quantum filter for two ports. Each click's channel is known, and so is each detector's dead time."""

import numpy as np
from numpy.typing import NDArray

from photonest.likelihood.detector_model import make_port_model
from photonest.likelihood.distribution import Channels
from photonest.likelihood.dynamics import MIN_DENSITY, Dynamics, LinearModes, States, evolve_traps
from photonest.physics.detector import Detector
from photonest.support.arrays import Float64Array


def clamp_port_delays(records: Float64Array, channels: Channels, detector: Detector) -> Float64Array:
    """Lengthen each delay that timing noise has moved into the dead time of its own detector."""
    delays, dead_times = records.copy(), np.array(detector.dead_times) * (1 + 1e-9)
    rows, remaining = np.arange(len(records)), np.zeros((len(records), 2))
    # A first delay within its own detector's dead time must have started on the other detector.
    first_ports = channels[:, 0]
    remaining[rows, 1 - first_ports] = dead_times[1 - first_ports] * (delays[:, 0] < dead_times[first_ports])
    for index, ports in enumerate(channels.T):
        delays[:, index] = np.maximum(delays[:, index], remaining[rows, ports])
        remaining -= delays[:, index, None]
        remaining[rows, ports] = dead_times[ports]
    return delays


def filter_port_records(
    dynamics: Dynamics, detector: Detector, records: Float64Array, channels: Channels, mask: NDArray[np.bool_]
) -> Float64Array:
    """The log of the joint density of each record's delays and `channels`, up to the end of its `mask`.

    A record starts at a click whose channel is unknown, with the other detector ready and no trapped charge.
    Both channels are followed, as rows of their own, until they imply the same remaining dead times.
    """
    model, dead_times, count = make_port_model(detector), np.array(detector.dead_times), len(records)
    trap_modes = {flags: LinearModes(generator) for flags, generator in model.no_click.items()}
    reset_state = np.outer(np.eye(len(model.recovery[0]))[0], dynamics.initial_state)

    def evolve_rows(states: States, remaining: Float64Array, delays: Float64Array) -> None:
        first, second = np.minimum(remaining, delays[:, None]).T
        has_recovered = (remaining > 0) & (remaining <= delays[:, None])
        is_first_earlier = first <= second
        schedule = [
            ((False, False), np.minimum(first, second), [is_first_earlier, ~is_first_earlier]),
            ((True, False), second - first, [False, is_first_earlier]),
            ((False, True), first - second, [~is_first_earlier, False]),
            ((True, True), delays - np.maximum(first, second), [False, False]),
        ]
        for flags, durations, is_due in schedule:
            if (rows := np.flatnonzero(durations > 0)).size:
                evolved = dynamics.evolve(states[rows], flags, durations[rows])
                states[rows] = evolve_traps(trap_modes[flags], evolved, durations[rows])
            for port in range(2 if detector.afterpulsing else 0):
                rows = np.flatnonzero(is_due[port] & has_recovered[:, port])
                states[rows] = model.recovery[port] @ states[rows]

    def apply_clicks(states: States, ports: Channels) -> None:
        for port in range(2):
            if (rows := np.flatnonzero(ports == port)).size:
                states[rows] = (
                    dynamics.apply_jump(states[rows], port) + model.noise_click[port] @ states[rows]
                )

    def mark_dead(remaining: Float64Array, ports: Channels) -> None:
        # A dead time of zero must still count as a recovery.
        remaining[np.arange(len(ports)), ports] = np.maximum(dead_times[ports], MIN_DENSITY)

    ports = np.repeat([0, 1], count)
    states = np.zeros((2 * count, *reset_state.shape), reset_state.dtype)
    states[:, 0] = dynamics.steady_state
    apply_clicks(states, ports)
    states /= dynamics.compute_trace(states[[0, count]]).sum()
    remaining, log_likelihood = np.zeros((2 * count, 2)), np.zeros(count)
    mark_dead(remaining, ports)
    for index in range(records.shape[1]):
        copy_count = len(states) // count
        delays, ports = np.tile(records[:, index], copy_count), np.tile(channels[:, index], copy_count)
        evolve_rows(states, remaining, delays)
        apply_clicks(states, ports)
        states[remaining[np.arange(len(ports)), ports] > delays + MIN_DENSITY] = 0
        remaining = np.maximum(remaining - delays[:, None], 0)
        mark_dead(remaining, ports)
        if copy_count == 2 and np.array_equal(remaining[:count], remaining[count:]):
            states, remaining, copy_count = states[:count] + states[count:], remaining[:count], 1
        densities = dynamics.compute_trace(states).reshape(copy_count, count).sum(axis=0)
        log_likelihood += np.log(np.maximum(densities, MIN_DENSITY)) * mask[:, index]
        is_possible = densities > MIN_DENSITY
        states /= np.tile(np.where(is_possible, densities, 1), copy_count)[:, None, None]
        states[np.tile(~is_possible, copy_count)] = reset_state / copy_count
    return log_likelihood
