"""Compiled kernels that advance one pure-state trajectory from jump to jump.

The waiting time is sampled in one of two ways, neither with an integration error.

- By rejection, in the eigenmodes of the effective Hamiltonian. Each mode decays exponentially, and a weighted
sum of their populations bounds each channel's jump rate. An attempt costs a triangular matrix product, and
the jump a full one, both over the occupied modes alone. The state stays in the eigenbasis between jumps.
- By bisection with precomputed propagators, at about 20 matrix products. This handles states whose modes
nearly cancel, as near an exceptional point.
"""

import math

import numpy as np
from numba import njit

from photonest.physics.vectors import (
    MIN_POPULATION,
    Diagonals,
    apply_diagonals,
    compute_overlap,
    evolve_modes,
    multiply_columns,
    multiply_matrix,
    rescale_state,
    weigh_populations,
)
from photonest.support.arrays import Float32Array, Float64Array, Int64Array
from photonest.support.simd import compile_kernel

Modes = tuple[Float32Array, Float64Array, Float64Array, Float32Array, Float32Array]
"""The matrices; each mode's decay rate and its frequency in cycles; and, by channel and mode, the weights
in the jump rate's bound and those weights over the decay rate. Empty matrices disable rejection sampling.

The matrices lead into and out of the eigenbasis. Then each channel has two: the triangular factor that gives
the norm after its jump, and its collapse operator in the eigenbasis.
"""
Propagators = tuple[Float32Array, float]
"""Propagators over 1, 2, 4, ... steps, and the step. They are empty until first needed."""

DONE, NEEDS_PROPAGATORS, DARK = range(3)
MAX_JUMPS_PER_CLICK = 2_000_000
_MAX_TRIES = 100.0
_ALWAYS_RECORDED_JUMPS, _RECORDING_STRIDE = 2048, 8
"""Recording a departure costs half as much as the jump, so long runs record a subsample."""
_COARSE_POPULATION = 1e-3
"""Modes with more than this fraction of the bound decide most attempts."""
_TO_MODES, _TO_LEVELS, _CHANNEL_MATRICES = range(3)


@compile_kernel
def _draw_index(weights: Float32Array, remainder: float) -> int:
    """Return the index at which the cumulative weight exceeds `remainder`, or -1."""
    for index in range(np.uint64(len(weights))):
        remainder -= weights[index]
        if remainder < 0:
            return int(np.int64(index))
    return -1


@compile_kernel
def _jump_by_rejection(
    modes: Modes,
    amplitudes: Float32Array,
    evolved: Float32Array,
    buffers: tuple[Float32Array, Float32Array, Float32Array, Float32Array],
    rng: np.random.Generator,
) -> tuple[float, int]:
    """Advance `amplitudes` through their next jump, and return its time and channel.

    The state's norm is about 1 before and after. `evolved` receives the amplitudes before the jump. If too
    many attempts are expected, the channel is -1 and `amplitudes` is unchanged.
    """
    matrices, rates, cycles, rate_bounds, mass_weights = modes
    jumped, populations, channel_masses, mode_masses = buffers
    expected_tries = 0.0
    for channel in range(len(channel_masses)):
        channel_masses[channel] = weigh_populations(amplitudes, mass_weights[channel], mode_masses[channel])
        expected_tries += channel_masses[channel]
    if not expected_tries < _MAX_TRIES:
        return 0.0, -1
    while True:
        channel = _draw_index(channel_masses, expected_tries * rng.random())
        mode = _draw_index(mode_masses[channel], channel_masses[channel] * rng.random())
        if channel < 0 or mode < 0:  # Only by rounding.
            continue
        waiting_time = rng.standard_exponential() / rates[mode]
        evolve_modes(amplitudes, rates, cycles, waiting_time, evolved)
        bound = weigh_populations(evolved, rate_bounds[channel], populations)
        min_norm, index, norm = math.sqrt(bound * rng.random()), _CHANNEL_MATRICES + 2 * channel, 0.0
        for fraction in (_COARSE_POPULATION, MIN_POPULATION):
            included = multiply_columns(matrices, index, True, evolved, populations, fraction * bound, jumped)
            norm = math.sqrt(compute_overlap(jumped, jumped))
            # Triangle inequality: the skipped modes change the norm by at most the root of their bound.
            if (norm - min_norm) ** 2 > bound - included:
                break
        if norm > min_norm:
            threshold = MIN_POPULATION * norm**2
            multiply_columns(matrices, index + 1, False, evolved, populations, threshold, jumped)
            rescale_state(jumped, 1 / norm, amplitudes)
            return waiting_time, channel


@compile_kernel
def _sample_by_bisection(
    bisection: Propagators,
    state: Float32Array,
    buffer: Float32Array,
    populations: Float32Array,
    rng: np.random.Generator,
) -> float:
    """Evolve `state` to its next jump and return the time, or -1 if no jump occurs."""
    propagators, step = bisection
    levels = len(propagators) // (len(state) ** 2 // 8)
    threshold, steps = (1.0 - rng.random()) * compute_overlap(state, state), 0.0
    for level in range(levels - 1, -1, -1):
        multiply_matrix(propagators, level, state, buffer, populations)
        if compute_overlap(buffer, buffer) > threshold:
            if level == levels - 1:
                return -1.0
            rescale_state(buffer, 1.0, state)
            steps += 2.0**level
    multiply_matrix(propagators, 0, state, buffer, populations)
    norm_before, norm_after = compute_overlap(state, state), compute_overlap(buffer, buffer)
    fraction = min(max((norm_before - threshold) / max(norm_before - norm_after, 1e-30), 1e-3), 1.0)
    for index in range(len(state)):
        state[index] += fraction * (buffer[index] - state[index])
    return (steps + fraction) * step


@compile_kernel
def _apply_jump(
    operators: Diagonals, remainder: float, state: Float32Array, buffer: Float32Array, jumped: Float32Array
) -> int:
    """Apply the jump at which the cumulative rate exceeds `remainder`. Return its channel, or -1."""
    channel = -1
    for index in range(len(operators[0]) - 2):
        apply_diagonals(operators, 1 + index, state, buffer)
        rate = compute_overlap(buffer, buffer)
        # If rounding leaves a remainder, the last channel with a non-zero rate is used.
        if rate > 0:
            channel = index
            rescale_state(buffer, 1 / math.sqrt(rate), jumped)
        remainder -= rate
        if remainder < 0:
            break
    rescale_state(jumped, 1.0, state)
    return channel


@compile_kernel
def _record_departure(
    operators: Diagonals, state: Float32Array, decayed: Float32Array, departures: Float64Array
) -> float:
    """Add each level's fraction of the total jump rate of `state` to `departures`, and return that rate."""
    apply_diagonals(operators, 0, state, decayed)
    size, total = len(state) // 4, compute_overlap(state, decayed)
    for level in range(len(departures) if total > 0 else 0):
        re, im = np.uint64(size + level), np.uint64(2 * size + level)
        departures[level] += (state[re] * decayed[re] + state[im] * decayed[im]) / total
    return total


@njit(cache=True, nogil=True, error_model="numpy")
def run_trajectory(
    modes: Modes,
    bisection: Propagators,
    operators: Diagonals,
    click_probabilities: Float64Array,
    state: Float32Array,
    rng: np.random.Generator,
    delays: Float64Array,
    sources: Int64Array,
    departures: Float64Array,
) -> tuple[int, int]:
    """Add the time to each click to `delays`. Return the status and the number of complete delays.

    `operators` holds the total decay operator, then the collapse operators, whose jumps are detected with
    `click_probabilities`. `sources` receives the index of each click's collapse operator. `departures`
    accumulates the number of jumps that start in each level, in a sample of the jumps. It may be empty.
    """
    matrices, size, channel_count = modes[0], len(state) // 4, len(click_probabilities)
    amplitudes, evolved = np.zeros_like(state), np.zeros_like(state)
    jumped, decayed = np.zeros_like(state), np.zeros_like(state)
    populations, mode_masses = np.zeros(size, np.float32), np.zeros((channel_count, size), np.float32)
    buffers = (jumped, populations, np.zeros(channel_count, np.float32), mode_masses)
    click_count = undetected_count = jump_count = 0
    is_in_eigenbasis = False
    while click_count < len(delays):
        waiting_time, channel = 0.0, -1
        if len(matrices):
            if not is_in_eigenbasis:
                multiply_matrix(matrices, _TO_MODES, state, amplitudes, populations)
            waiting_time, channel = _jump_by_rejection(modes, amplitudes, evolved, buffers, rng)
        if channel >= 0:
            is_in_eigenbasis = True
            if len(departures) and (
                jump_count < _ALWAYS_RECORDED_JUMPS or jump_count % _RECORDING_STRIDE == 0
            ):
                multiply_matrix(matrices, _TO_LEVELS, evolved, jumped, populations)
                _record_departure(operators, jumped, decayed, departures)
        else:
            if is_in_eigenbasis:
                multiply_matrix(matrices, _TO_LEVELS, amplitudes, state, populations)
                is_in_eigenbasis = False
            if not len(bisection[0]):
                return NEEDS_PROPAGATORS, click_count
            waiting_time = _sample_by_bisection(bisection, state, jumped, populations, rng)
            total = _record_departure(operators, state, decayed, departures)
            if waiting_time >= 0 and total > 0:
                channel = _apply_jump(operators, total * rng.random(), state, decayed, jumped)
        jump_count, undetected_count = jump_count + 1, undetected_count + 1
        if channel < 0 or undetected_count > MAX_JUMPS_PER_CLICK:
            return DARK, click_count
        delays[click_count] += waiting_time
        if click_probabilities[channel] > 0 and rng.random() < click_probabilities[channel]:
            sources[click_count] = channel
            click_count, undetected_count = click_count + 1, 0
    if is_in_eigenbasis:
        multiply_matrix(matrices, _TO_LEVELS, amplitudes, state, populations)
    return DONE, click_count
