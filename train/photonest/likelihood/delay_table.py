"""Tabulates the stationary distribution of one delay before jitter, from the filter's matrices."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit
from scipy.linalg import expm

from photonest.likelihood.detector_model import (
    ALL_DEAD,
    ALL_READY,
    OTHER_READY,
    compute_kron,
    make_detector_model,
)
from photonest.physics.clicks import ClickProcess
from photonest.physics.detector import Detector
from photonest.physics.propagators import compute_increments
from photonest.support.arrays import Float64Array

_STEPS_PER_FASTEST_TIME = 16
_MIN_STEPS_PER_OCTAVE, _MAX_STEPS_PER_OCTAVE = 64, 1024
_MIN_SURVIVAL = 1e-16
_DEAD_TIME_CELLS_PER_FASTEST_TIME = 2
_MIN_DEAD_TIME_CELLS, _MAX_DEAD_TIME_CELLS = 16, 1024
MAX_SHORT_DELAY_RUN = 20_000


class DelayTable(NamedTuple):
    """Knots for cubic Hermite interpolation. Row 0: next click on the same detector. Row 1: it is not."""

    times: Float64Array
    """Ascending, in lifetimes. The dead time occurs twice, because the density is discontinuous there."""
    survivals: Float64Array
    """The probability that the next click is of this row's kind and later than the time."""
    densities: Float64Array


def tabulate_delays(process: ClickProcess, detector: Detector) -> DelayTable:
    """The distribution of the delay after a typical click of the steady state.

    Args:
        process: the emitter, at the efficiency of `detector`.
        detector: its jitter, tick and cable offset are not applied here.
    """
    model = make_detector_model(detector)
    emitter_identity, trap_identity = np.eye(len(process.click)), np.eye(len(model.no_click[0]))
    generators = [
        compute_kron(trap_identity, process.no_click + (1 - fraction) * process.click)
        + compute_kron(traps, emitter_identity)
        for fraction, traps in zip(model.ready_fractions, model.no_click, strict=True)
    ]
    photon_clicks = [compute_kron(matrix, process.click) for matrix in model.photon_click]
    clicks = np.add(photon_clicks, [compute_kron(matrix, emitter_identity) for matrix in model.noise_click])
    last_recovery, other_recovery = (compute_kron(matrix, emitter_identity) for matrix in model.recovery)
    trace = np.tile(emitter_identity[0], len(trap_identity))

    # Each column of `states` follows one basis state from a click that is not within a dead time of the last.
    if detector.dead_time and detector.detectors == 2:
        cell_count = count_dead_time_cells(detector.dead_time, generators[ALL_READY])
        half_cell = detector.dead_time / cell_count / 2
        dead_propagator = expm(generators[ALL_DEAD] * half_cell)
        propagators = dead_propagator, *integrate_propagator(generators[OTHER_READY], half_cell)
        states, short_clicks = _sum_short_runs(*propagators, other_recovery, clicks[1], trace, cell_count)
    else:
        states = np.array([np.eye(len(trace)), expm(generators[ALL_DEAD] * detector.dead_time)])
        short_clicks = np.zeros((1, len(trace)))
    integral = -np.linalg.inv(generators[ALL_READY])
    transition = clicks.sum(axis=0) @ integral @ last_recovery @ states[-1]
    stationary = np.linalg.solve(transition - np.eye(len(trace)) + np.outer(trace, trace), trace)
    dead_states = states @ stationary
    ready_state = last_recovery @ dead_states[-1]

    density_rows = trace @ clicks
    readout = np.vstack([density_rows @ integral, density_rows])
    times, values = tabulate_ready_state(generators[ALL_READY], ready_state, readout)

    # While `last` is dead, the survival falls only by clicks of `other`.
    dead_times = np.linspace(0, detector.dead_time, len(states))
    dead_values = np.zeros((4, len(states)))
    dead_values[:2], dead_values[3] = values[:2, :1], dead_states @ density_rows[1]
    dead_values[1, :-1] += np.cumsum((short_clicks @ stationary)[::-1])[::-1]
    values = np.hstack([dead_values, values]) / dead_values[:2, 0].sum()
    return DelayTable(np.append(dead_times, detector.dead_time + times), values[:2], values[2:])


def tabulate_ready_state(
    generator: Float64Array, state: Float64Array, readout: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """Times t in lifetimes, and `readout @ exp(generator * t) @ state` until its first two rows vanish."""
    fastest_rate = float(np.abs(generator).sum(axis=1).max())
    steps_per_octave = int(min(max(8 * fastest_rate, _MIN_STEPS_PER_OCTAVE), _MAX_STEPS_PER_OCTAVE))
    step = 1 / (_STEPS_PER_FASTEST_TIME * fastest_rate)
    trace = readout[:2].sum(axis=0)
    increments = compute_increments(np.ascontiguousarray(generator * step), trace, _MIN_SURVIVAL**0.25)
    times = np.zeros((len(increments) + 1) * steps_per_octave)
    states = np.empty((len(times), len(state)))
    states[0] = state
    count = _propagate_state(increments, np.ascontiguousarray(readout), steps_per_octave, times, states)
    return step * times[:count], readout @ states[:count].T


def count_dead_time_cells(duration: float, generator: Float64Array) -> int:
    """The number of cells that resolve the evolution under `generator` during `duration` lifetimes."""
    fastest_rate = float(np.abs(generator).sum(axis=1).max())
    cell_count = math.ceil(duration * fastest_rate * _DEAD_TIME_CELLS_PER_FASTEST_TIME)
    return min(max(cell_count, _MIN_DEAD_TIME_CELLS), _MAX_DEAD_TIME_CELLS)


def integrate_propagator(generator: Float64Array, duration: float) -> tuple[Float64Array, Float64Array]:
    """exp(generator * duration), and its integral from 0 to `duration`."""
    size = len(generator)
    augmented = np.zeros((2 * size, 2 * size))
    augmented[:size] = np.hstack([generator, np.eye(size)]) * duration
    result = expm(augmented)
    return result[:size, :size].copy(), result[:size, size:].copy()


def _sum_short_runs(
    dead_propagator: Float64Array,
    ready_propagator: Float64Array,
    ready_integral: Float64Array,
    recovery: Float64Array,
    click: Float64Array,
    trace: Float64Array,
    cell_count: int,
) -> tuple[Float64Array, Float64Array]:
    """Follow each basis state through a run of delays that are shorter than the dead time.

    A click at a time t within the dead time leaves the previous detector dead for the remainder. Clicks are
    placed at the centers of the cells. The propagators and the integral span half a cell.

    Returns:
        Summed over the run: the state with `other` ready at each cell boundary, and the probability of a
        click in each cell.
    """
    size = len(trace)
    cell_propagator, half_click = ready_propagator @ ready_propagator, click @ ready_integral
    cell_click = half_click + half_click @ ready_propagator
    matrices = np.array([cell_click, half_click, cell_propagator, ready_propagator])
    recovered, power = (recovery @ dead_propagator)[None], dead_propagator @ dead_propagator
    while len(recovered) < cell_count:
        recovered, power = np.concatenate([recovered, recovered @ power]), power @ power

    total_states, total_clicks = np.zeros((cell_count + 1, size, size)), np.zeros((cell_count, size))
    inflows = np.zeros((cell_count, size, size))
    for run_length in range(MAX_SHORT_DELAY_RUN):
        states, clicks = np.zeros(total_states.shape), np.zeros(inflows.shape)
        if not run_length:
            states[0] = np.eye(size)
        sweep_cells(matrices, inflows, states, clicks)
        probabilities = trace @ clicks
        total_states += states
        total_clicks += probabilities
        if np.abs(probabilities.sum(axis=0)).max() < 1e-7:
            break
        inflows = recovered[:cell_count] @ clicks[::-1]
    return total_states, total_clicks


@njit(cache=True, nogil=True)
def sweep_cells(
    matrices: Float64Array, inflows: Float64Array, states: Float64Array, clicks: Float64Array
) -> None:
    """Fill `clicks` and `states[1:]`. It has scalar loops only, because array expressions compile slowly."""
    size = matrices.shape[1]
    for cell in range(len(clicks)):
        for row in range(size):
            for inner in range(size):
                cell_click, half_click = matrices[0, row, inner], matrices[1, row, inner]
                cell_step, half_step = matrices[2, row, inner], matrices[3, row, inner]
                if cell_click or half_click or cell_step or half_step:
                    for column in range(states.shape[2]):
                        state, inflow = states[cell, inner, column], inflows[cell, inner, column]
                        clicks[cell, row, column] += cell_click * state + half_click * inflow
                        states[cell + 1, row, column] += cell_step * state + half_step * inflow


@njit(cache=True, nogil=True, fastmath=True)
def _propagate_state(
    increments: Float64Array,
    readout: Float64Array,
    steps_per_octave: int,
    times: Float64Array,
    states: Float64Array,
) -> int:
    """Fill `times` and `states` from their first row. The step starts at 1 and doubles in each octave.

    Returns:
        The number of rows after which the first two rows of `readout` vanish.
    """
    size, level = states.shape[1], 0
    for count in range(1, len(times)):
        times[count] = times[count - 1] + (1 << level)
        for row in range(size):
            total = 0.0
            for column in range(size):
                total += increments[level, row, column] * states[count - 1, column]
            states[count, row] = states[count - 1, row] + total
        if count + 1 == (level + 2) * steps_per_octave:
            first = second = 0.0
            for column in range(size):
                first += readout[0, column] * states[count, column]
                second += readout[1, column] * states[count, column]
            if abs(first) + abs(second) < _MIN_SURVIVAL:
                return count + 1
            level += 1
    return len(times)
