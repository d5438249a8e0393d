"""Delay sampling for an emitter represented as a density matrix.

A click occurs when the survival probability falls to a uniform random number. That time is found by bisection
with precomputed propagators over 1, 2, 4, ... base steps, vectorized over trajectories, with no integration
error. Within one base step, 1/256 of the fastest time scale, the survival probability is interpolated
linearly.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from photonest.physics.emitters import DarkEmitterError
from photonest.physics.propagators import compute_increments
from photonest.physics.survival_table import look_up_steps, should_use_table
from photonest.support.arrays import Float64Array

_STEPS_PER_FASTEST_TIME = 256
_MAX_DOUBLINGS = 52
_MIN_SURVIVAL = 1e-7
_LANES = 128


def sample_delays(
    no_click: Float64Array, click: Float64Array, start: Float64Array, uniforms: Float64Array
) -> Float64Array:
    """Convert `uniforms` (clicks x trajectories) to delays in place. `ClickProcess` defines the matrices."""
    step, propagators = _create_propagators(no_click)
    if len(uniforms) == 1 and should_use_table(propagators, uniforms.size):
        look_up_steps(propagators, start, uniforms[0])
    else:
        _bisect_steps(propagators, click[None], start, uniforms, uniforms[:0])
    uniforms *= step
    return uniforms


def sample_port_delays(
    no_click: Float64Array, port_clicks: Float64Array, start: Float64Array, uniforms: Float64Array
) -> tuple[Float64Array, NDArray[np.uint8]]:
    """Convert `uniforms[0]` to delays as `sample_delays` does, and `uniforms[1]` to each click's port."""
    step, propagators = _create_propagators(no_click)
    _bisect_steps(propagators, port_clicks, start, uniforms[0], uniforms[1])
    return uniforms[0] * step, uniforms[1].astype(np.uint8)


def _create_propagators(no_click: Float64Array) -> tuple[float, Float64Array]:
    """Return the base step in lifetimes, and the propagators over 1, 2, 4, ... steps."""
    step = 1 / (_STEPS_PER_FASTEST_TIME * np.abs(no_click).sum(axis=1).max())
    identity = np.eye(len(no_click))
    propagators = compute_increments(np.ascontiguousarray(no_click * step), identity[0], _MIN_SURVIVAL)
    if len(propagators) >= _MAX_DOUBLINGS:
        raise DarkEmitterError
    propagators += identity
    return step, propagators


def _bisect_steps(
    propagators: Float64Array,
    clicks: Float64Array,
    start: Float64Array,
    uniforms: Float64Array,
    port_uniforms: Float64Array,
) -> None:
    """Replace each of `uniforms` (clicks x trajectories) by its delay, in finest steps.

    If `clicks` has the maps of two ports, replace each of `port_uniforms` by the click's port.
    """
    level_count, dimension = propagators.shape[:2]
    size, lane_count = -(-dimension // 4) * 4, min(_LANES, uniforms.shape[1])
    maps = np.zeros((level_count + len(clicks), size, size))
    maps[:level_count, :dimension, :dimension], maps[level_count:, :dimension, :dimension] = (
        propagators,
        clicks,
    )
    buffers, threshold = np.zeros((3, size, lane_count)), np.full(lane_count, 0.5)
    _run_lanes(maps, level_count, start, uniforms, port_uniforms, *buffers, threshold, np.zeros(lane_count))


@njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, fastmath=True)
def _apply_propagator(matrix: Float64Array, states: Float64Array, result: Float64Array) -> None:
    size, lane_count = states.shape
    for row in range(size):
        out = result[row]
        for lane in range(lane_count):
            out[lane] = 0.0
        # Unrolling by four keeps the sum in registers. The caller pads `size` to a multiple of four.
        for column in range(0, size, 4):
            a, b = matrix[row, column], matrix[row, column + 1]
            c, d = matrix[row, column + 2], matrix[row, column + 3]
            w, x, y, z = states[column], states[column + 1], states[column + 2], states[column + 3]
            for lane in range(lane_count):
                out[lane] += a * w[lane] + b * x[lane] + c * y[lane] + d * z[lane]


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _run_lanes(
    maps: Float64Array,
    level_count: int,
    start: Float64Array,
    uniforms: Float64Array,
    port_uniforms: Float64Array,
    states: Float64Array,
    propagated: Float64Array,
    second_port: Float64Array,
    threshold: Float64Array,
    steps: Float64Array,
) -> None:
    """The kernel of `_bisect_steps`. It has no slice assignment, which takes seconds to compile."""
    has_ports, dimension, lane_count = len(maps) - level_count == 2, len(start), len(steps)
    for first_lane in range(0, uniforms.shape[1], lane_count):
        count = min(lane_count, uniforms.shape[1] - first_lane)
        for row in range(dimension):
            for lane in range(lane_count):
                states[row, lane] = start[row]
        for index in range(len(uniforms)):
            for lane in range(count):
                threshold[lane], steps[lane] = 1.0 - uniforms[index, first_lane + lane], 0.0
            for level in range(level_count - 1, -1, -1):
                _apply_propagator(maps[level], states, propagated)
                survival, span = propagated[0], 2.0**level
                for lane in range(lane_count):
                    steps[lane] += span if survival[lane] > threshold[lane] else 0.0
                for row in range(dimension):
                    old, new = states[row], propagated[row]
                    for lane in range(lane_count):
                        old_value, new_value = old[lane], new[lane]
                        old[lane] = new_value if survival[lane] > threshold[lane] else old_value
            _apply_propagator(maps[0], states, propagated)
            for lane in range(lane_count):
                decrease = max(states[0, lane] - propagated[0, lane], 1e-300)
                threshold[lane] = min(max((states[0, lane] - threshold[lane]) / decrease, 1e-6), 1.0)
            for lane in range(count):
                uniforms[index, first_lane + lane] = steps[lane] + threshold[lane]
            if has_ports or index + 1 < len(uniforms):
                for row in range(dimension):
                    for lane in range(lane_count):
                        states[row, lane] += threshold[lane] * (propagated[row, lane] - states[row, lane])
                _apply_propagator(maps[level_count], states, propagated)
                if has_ports:
                    _apply_propagator(maps[level_count + 1], states, second_port)
                    for lane in range(count):
                        total_rate = propagated[0, lane] + second_port[0, lane]
                        is_second = (
                            port_uniforms[index, first_lane + lane] * total_rate < second_port[0, lane]
                        )
                        port_uniforms[index, first_lane + lane] = is_second
                        for row in range(dimension if is_second else 0):
                            propagated[row, lane] = second_port[row, lane]
                for row in range(dimension):
                    for lane in range(lane_count):
                        states[row, lane] = propagated[row, lane] / propagated[0, lane]
