"""The tracker's compiled steps. The posterior is points x motion models, with the models in vector lanes."""

from typing import Any

import numpy as np
from numba import njit

from photonest.model.tracked_input import STD_BITS, VALUE_BITS
from photonest.monitoring.compiled_kernels import count_delays
from photonest.support.simd import (
    fill_vector,
    load_vector,
    reduce_maximum,
    reduce_sum,
    select_maximum,
    store_vector,
)
from photonest.tracking.motion_models import LOCAL_JUMP_STD, MODEL_COUNT

OFFSET, FIELDS, TIME, IS_SILENT, PREVIOUS_OPEN_DELAYS = range(5)
"""The entries of the state: the grid's displacement in cells, and values from the previous step."""
NO_TIME = -1e300
MIN_LOG_LIKELIHOOD = -30.0
MIN_LOG_SURVIVAL = -14.0
"""A silence that is less probable than this at every point is no evidence on the parameter."""
_TINY = np.float32(1e-25)
"""Keeps products out of the subnormal range, in which some processors are a hundred times slower."""
_MAX_DIFFUSION_STD = 0.2
_MAX_SWITCHING = 1e-3
"""A switch keeps the parameter's value, so it must stay improbable in a long step too."""
_MAX_SWITCH_COUNT = 1e3
"""Limits the duration of a step, after which everything is forgotten anyway."""

_LANES = 16
"""Divides the number of points."""

compile_step = njit(
    no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, fastmath=True, error_model="numpy"
)


@compile_step
def _add_row(out: Any, weight: float, table: Any, row: int) -> None:
    """Add `weight` times a row of `table`, whose leading axes count as one."""
    if weight != 0:
        factor, offset = np.float32(weight), row * len(out)
        for point in range(0, len(out), _LANES):
            addend = load_vector(table, offset + point, _LANES) * factor
            store_vector(out, point, load_vector(out, point, _LANES) + addend)


@compile_step
def _add_interpolated_row(out: Any, weight: float, table: Any, slice_index: float, row: int) -> None:
    lower, rows_per_slice = int(slice_index), table.size // (len(table) * len(out))
    _add_row(out, weight * (lower + 1 - slice_index), table, lower * rows_per_slice + row)
    _add_row(out, weight * (slice_index - lower), table, (lower + 1) * rows_per_slice + row)


@compile_step
def _find_maximum(values: Any) -> Any:
    maxima = load_vector(values, 0, _LANES)
    for point in range(_LANES, len(values), _LANES):
        maxima = select_maximum(maxima, load_vector(values, point, _LANES))
    return reduce_maximum(maxima)


@compile_step
def _add_silence(log_likelihoods: Any, grid: Any, slice_index: float, open_delays: Any, sign: float) -> None:
    edges = grid.edges
    for phase in range(len(open_delays)):
        delay = min(open_delays[phase], edges[-1])
        edge = min(np.searchsorted(edges, delay, side="right"), len(edges) - 1)
        weight = (delay - edges[edge - 1]) / (edges[edge] - edges[edge - 1])
        row = phase * len(edges) + edge
        _add_interpolated_row(log_likelihoods, sign * (1 - weight), grid.log_survivals, slice_index, row - 1)
        _add_interpolated_row(log_likelihoods, sign * weight, grid.log_survivals, slice_index, row)


@compile_step
def _compute_log_likelihoods(grid: Any, counts: Any, open_delays: Any, state: Any, out: Any) -> bool:
    """Fill `out` for one step, and return whether its silence is implausible. Then `out` is flat."""
    slice_index = grid.slice_of_field[int(state[FIELDS]) & (2**VALUE_BITS - 1)]
    is_silent = False
    out[:] = 0
    if len(open_delays):
        open_delays = open_delays[: len(state) - PREVIOUS_OPEN_DELAYS]
        # The delay that ends in this step began in an earlier one, which has counted that part.
        _add_silence(out, grid, slice_index, open_delays, 1.0)
        is_silent = _find_maximum(out) < MIN_LOG_SURVIVAL or open_delays.max() >= grid.edges[-1]
        previous_delays = state[PREVIOUS_OPEN_DELAYS:]
        _add_silence(out, grid, slice_index, previous_delays, -1.0)
        for phase in range(len(open_delays)):
            previous_delays[phase] = open_delays[phase]
    for index in range(len(counts)):
        if counts[index]:
            _add_interpolated_row(out, counts[index], grid.log_probabilities, slice_index, index)
            counts[index] = 0
    was_silent, state[IS_SILENT] = state[IS_SILENT], is_silent
    if is_silent or was_silent:
        out[:] = 0
        return True
    return False


@compile_step
def _exponentiate(log_likelihoods: Any, scale: float, offset: float, out: Any) -> None:
    """Fill `out` with the likelihood, `offset` cells from each point, relative to its maximum."""
    count, weight = len(out), np.float32(abs(offset))
    for point in range(count):
        out[point] = log_likelihoods[point]
    if offset != 0:
        for point in range(count):
            neighbor = min(max(point + (1 if offset > 0 else -1), 0), count - 1)
            out[point] += weight * (log_likelihoods[neighbor] - log_likelihoods[point])
    maximum, factor, one = _find_maximum(out), np.float32(scale / 64), np.float32(1)
    for point in range(count):
        # exp(x) as the 64th power of a polynomial in x / 64, which vectorizes, unlike a call of exp.
        x = max((out[point] - maximum) * factor, np.float32(MIN_LOG_LIKELIHOOD / 64))
        value = one + x * (one + x * (np.float32(1 / 2) + x * (np.float32(1 / 6) + x * np.float32(1 / 24))))
        for _ in range(6):
            value *= value
        out[point] = value


@compile_step
def _compute_decay(variance: float) -> float:
    """Return the ratio r of the two-sided geometric kernel r**|cells| with `variance`, in squared cells."""
    return variance / (variance + 1 + np.sqrt(2 * variance + 1))


def _compile_smoothing(lanes: int) -> Any:
    def smooth_axis(values: Any, shape: Any, axis: int, decays: Any) -> None:
        """Convolve each lane with its two-sided geometric kernel, which reflects at both ends of `axis`."""
        size, stride = shape[axis], lanes * (shape[-1] if axis < len(shape) - 1 else 1)
        decay = load_vector(decays, 0, lanes)
        gain = fill_vector(lanes, np.float32(1)) - decay
        for line in range(values.size // (lanes * size)):
            start = line * lanes * (size if stride == lanes else 1)
            total = fill_vector(lanes, np.float32(0))
            for offset in range(start, start + size * stride, stride):
                total = total * decay + load_vector(values, offset, lanes) * gain
                store_vector(values, offset, total)
            for offset in range(start + (size - 1) * stride, start - 1, -stride):
                total = total * decay + load_vector(values, offset, lanes) * gain
                store_vector(values, offset, total)
            for offset in range(start, start + size * stride, stride):
                total = total * decay + _TINY
                store_vector(values, offset, load_vector(values, offset, lanes) + total)

    return compile_step(smooth_axis)


_smooth_models, _smooth_mixture = _compile_smoothing(MODEL_COUNT), _compile_smoothing(1)


def _compile_shift(lanes: int) -> Any:
    def shift_points(values: Any, count: int) -> None:
        """Move `values` (points x lanes) by `count` points. What leaves the grid stays at its end."""
        size = len(values)
        distance = min(abs(count), size - 1)
        end, stride = ((size - 1) * lanes, -lanes) if count > 0 else (0, lanes)
        total = load_vector(values, end, lanes)
        for index in range(1, distance + 1):
            total = total + load_vector(values, end + index * stride, lanes)
        store_vector(values, end, total)
        for index in range(1, size - distance):
            store_vector(
                values, end + index * stride, load_vector(values, end + (index + distance) * stride, lanes)
            )
        for index in range(size - distance, size):
            store_vector(values, end + index * stride, fill_vector(lanes, _TINY))

    return compile_step(shift_points)


_shift_models, _shift_mixture = _compile_shift(MODEL_COUNT), _compile_shift(1)


@compile_step
def _update_posterior(
    grid: Any,
    rates: Any,
    duration: float,
    shift_variance: float,
    likelihoods: Any,
    filter_state: Any,
    work: Any,
) -> None:
    """Predict over `duration`, multiply by `likelihoods`, and update the marginal distributions."""
    posterior, mixture, weights = filter_state
    jumped, factors = work
    shape = grid.shape
    for point in range(len(jumped)):
        jumped[point] = mixture[point, 0]
    for axis in range(len(shape)):
        max_variance = (_MAX_DIFFUSION_STD * shape[axis]) ** 2
        for model in range(MODEL_COUNT):
            variance = rates[0, model] * duration * shape[axis] ** 2 + shift_variance
            factors[0, model] = _compute_decay(min(variance, max_variance))
        _smooth_models(posterior, shape, axis, factors[0])
        factors[0, 0] = _compute_decay((LOCAL_JUMP_STD * shape[axis]) ** 2)
        _smooth_mixture(jumped, shape, axis, factors[0])
    # A jump or a switch starts from the mixture of all models, which saves a convolution for each.
    total, switching = weights.sum(), min(rates[3, 0] * duration, _MAX_SWITCHING)
    for model in range(MODEL_COUNT):
        uniform, local = rates[1, model] * duration, rates[2, model] * duration
        normalization = 1 / (total * (1 + uniform + local) * (1 + switching))
        factors[0, model] = normalization
        factors[1, model] = normalization * weights[model] * uniform / len(posterior) + _TINY
        factors[2, model] = normalization * weights[model] * local / total
    stay, uniform_jump = load_vector(factors[0], 0, MODEL_COUNT), load_vector(factors[1], 0, MODEL_COUNT)
    local_jump = load_vector(factors[2], 0, MODEL_COUNT)
    switch = np.float32(switching / (1 + switching) / (total * MODEL_COUNT))
    sums = fill_vector(MODEL_COUNT, np.float32(0))
    for point in range(len(posterior)):
        prior = load_vector(posterior, point * MODEL_COUNT, MODEL_COUNT) * stay + uniform_jump
        values = (prior + local_jump * jumped[point] + switch * mixture[point, 0]) * likelihoods[
            point
        ] + _TINY
        store_vector(posterior, point * MODEL_COUNT, values)
        sums, mixture[point, 0] = sums + values, reduce_sum(values)
    store_vector(weights, 0, sums)


@compile_step
def _compute_mean(values: Any, weights: Any) -> Any:
    weighted_sum = total = np.float32(0)
    for index in range(len(weights)):
        weighted_sum += values[index] * weights[index]
        total += weights[index]
    return weighted_sum / total


@compile_step
def _write_moments(grid: Any, weights: Any, state: Any, diffusion: float, out: Any) -> None:
    """Fill `out` (mean and std x parameters) for the unnormalized distribution `weights`.

    `diffusion` is a further variance, in squared widths of the grid.
    """
    fields, total = int(state[FIELDS]), weights.sum()
    slice_fraction = grid.slice_of_field[fields & (2**VALUE_BITS - 1)] / max(len(grid.log_survivals) - 1, 1)
    coarse_slice = round(slice_fraction * (len(grid.systematic_variances) - 1))
    for axis in range(len(grid.shape)):
        indices = grid.indices[axis]
        variances = grid.systematic_variances[coarse_slice, (fields >> VALUE_BITS) & (2**STD_BITS - 1), axis]
        mean, variance = _compute_mean(indices, weights), np.float32(0)
        for point in range(len(weights)):
            deviation = indices[point] - mean
            variance += weights[point] * (deviation * deviation + variances[point])
        out[0, axis] = grid.origins[axis] + (mean + state[OFFSET]) * grid.cell_widths[axis]
        out[1, axis] = np.sqrt(variance / total + diffusion * grid.shape[axis] ** 2) * grid.cell_widths[axis]


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def run_steps(
    grid: Any,
    binning: Any,
    rates: Any,
    words: Any,
    ends: Any,
    times: Any,
    open_delays: Any,
    shifts: Any,
    counts: Any,
    state: Any,
    filter_state: Any,
) -> Any:
    """Do `Tracker.update`, and return its result and the number of `shifts` that are applied.

    Args:
        rates: `MOTION_RATES` and a row of the switching rate, per unit of time.
        shifts: Rows of a time, a change of the first parameter and its variance, in cells.
    """
    code_format, bin_of_code, field_offset = binning
    posterior, mixture, weights = filter_state
    results = np.empty((len(times), 4, len(grid.shape)))
    log_likelihoods, likelihoods = np.empty(len(posterior), np.float32), np.empty(len(posterior), np.float32)
    work = np.empty(len(posterior), np.float32), np.empty((3, MODEL_COUNT), np.float32)
    no_history, no_delays = np.empty((0, 0), np.uint32), np.empty(0, np.int64)
    start = shift_count = 0
    for step in range(len(times) + 1):
        end = ends[step] if step < len(times) else len(words)
        if end > start:
            count_delays(words[start:end], code_format, bin_of_code, end - start + 1, 0, counts, no_history)
            state[FIELDS], start = words[end - 1] >> field_offset, end
        if step == len(times):
            break
        duration, shift_variance = max(times[step] - state[TIME], 0.0) * (state[TIME] > NO_TIME), 0.0
        state[TIME] = times[step]
        while shift_count < len(shifts) and shifts[shift_count, 0] <= times[step] - duration / 2:
            state[OFFSET] += shifts[shift_count, 1]
            shift_variance += shifts[shift_count, 2]
            shift_count += 1
        cell_count = round(state[OFFSET])
        if cell_count != 0:
            _shift_models(posterior, cell_count)
            _shift_mixture(mixture, cell_count)
            state[OFFSET] -= cell_count
        delays = open_delays[step] if len(open_delays) else no_delays
        is_silent = _compute_log_likelihoods(grid, counts, delays, state, log_likelihoods)
        _exponentiate(log_likelihoods, grid.likelihood_scale, state[OFFSET], likelihoods)
        duration = min(duration, _MAX_SWITCH_COUNT / rates[3, 0])
        _update_posterior(grid, rates, duration, shift_variance, likelihoods, filter_state, work)
        # The photons measure the mean over the step, which is a third of its diffusion from its end.
        diffusion = _compute_mean(rates[0], weights) * duration / 3
        _write_moments(grid, mixture.reshape(-1), state, min(diffusion, 1 / 12), results[step, :2])
        if len(delays):
            _write_moments(grid, likelihoods, state, 0.0, results[step, 2:])
        if is_silent:
            results[step] = np.nan
    return results, shift_count
