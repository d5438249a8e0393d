"""The servo's arithmetic. `photonest_servo.v` must equal this after every event, bit for bit.

Each function takes a settings record and a state record, and updates the state. Outputs are in codes
times `2**FRACTION_BITS`. docs/servo.md explains the method.
"""

from dataclasses import astuple
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from photonest.model.word_format import FLAG_OUT_OF_RANGE
from photonest.servo.settings import (
    ALLOWANCES_PER_TIMEOUT,
    FIELDS,
    FRACTION_BITS,
    MAX_VARIANCE,
    SHRINKAGE_BITS,
    TAP_COUNT,
    ServoSettings,
    ServoState,
)
from photonest.support.arrays import Int64Array
from photonest.support.jit import HAS_NUMBA, compile_if_available


class Event(IntEnum):
    """The first column of an event row. Events of one clock apply in this order."""

    HOLD = 0
    """Followed by the new level of the input."""
    STEP = 1
    PHOTON = 2
    """Followed by the modulation's phase."""
    GAP = 3
    RESULT = 4
    """Followed by the result's four words."""
    WAIT = 5
    """Followed by a number of time steps, which may be 0."""


_STATE_NAMES = (
    *("output", "anchor", "average", "variance", "upper_sum", "lower_sum", "is_saturated"),
    *("stale_phases", "missing_count", "is_first", "settling_count", "tap_count", "is_held"),
    *(
        "near_level",
        "is_near",
        "is_paused",
        "dark_level",
        "is_dark",
        "probe_count",
        "probe_origin",
        "probe_step",
    ),
    *("alarm_level", "alarm_skip_count", "is_drifting"),
)
_STATE_DTYPE = np.dtype([*((name, np.int64) for name in _STATE_NAMES), ("taps", np.int64, (TAP_COUNT,))])
_SETTINGS_DTYPE = np.dtype([(name, np.int64) for name in FIELDS])
_HOLD, _STEP, _PHOTON, _GAP, _RESULT, _WAIT = map(int, Event)
_, _ACQUIRING, _LOCKED, _SATURATED, _HELD, _DARK, _DRIFT, _PROBING = map(int, ServoState)
_GAIN_BITS, _MAX_PROBES = 16, 4
_FULL_SCALE = 2 ** (16 + FRACTION_BITS)
_JUMP_SIGMAS, _CUSUM_SIGMAS = 6, 4


class Servo:
    """The servo from the moment at which it is enabled."""

    def __init__(self, settings: ServoSettings) -> None:
        state = np.zeros(1, _STATE_DTYPE)
        state["output"] = state["anchor"] = settings.safe_code << FRACTION_BITS
        state["taps"], state["variance"], state["is_first"] = settings.safe_code, MAX_VARIANCE, 1
        state["stale_phases"], state["missing_count"] = settings.phase_mask, settings.window
        self._state = _to_records(state)
        self.change_settings(settings)

    def change_settings(self, settings: ServoSettings) -> None:
        """Use `settings` from the next event on. The output does not move."""
        self._settings = _to_records(np.array([astuple(settings)], _SETTINGS_DTYPE))

    def apply_events(self, events: ArrayLike, *, stops_at_restart: bool = False) -> Int64Array:
        """Apply `events`, rows of an `Event` and four operands.

        Returns:
            For each event: the output code, the `ServoState`, and 1 if it requests a new window.
            With `stops_at_restart`, the first such event is the last that is applied.
        """
        rows = np.ascontiguousarray(events, np.int64).reshape(-1, 5)
        outputs = np.empty((len(rows), 3), np.int64)
        return outputs[: _apply_events(self._settings, self._state, rows, outputs, stops_at_restart)]


def _to_records(array: Any) -> Any:
    """Numba gives a plain array's fields as attributes, and takes it much faster than a record array."""
    return array if HAS_NUMBA else array.view(np.recarray)


@compile_if_available
def _apply_events(
    settings_array: Any, state_array: Any, events: Int64Array, outputs: Int64Array, stops_at_restart: bool
) -> int:
    settings, state = settings_array[0], state_array[0]
    for index in range(len(events)):
        kind, operand, restarts = events[index, 0], events[index, 1], False
        if kind == _HOLD:
            _apply_hold(settings, state, operand)
        elif kind in (_STEP, _WAIT):
            for _ in range(operand if kind == _WAIT else 1):
                _apply_step(settings, state)
        elif kind == _PHOTON:
            restarts = _apply_photon(settings, state, operand)
        elif kind == _GAP:
            _discard_window(settings, state)
        else:
            _apply_result(settings, state, operand, events[index, 2], events[index, 3], events[index, 4])
        outputs[index, 0], outputs[index, 1] = state.output >> FRACTION_BITS, _get_state(settings, state)
        outputs[index, 2] = restarts
        if restarts and stops_at_restart:
            return index + 1
    return len(events)


@compile_if_available
def _get_state(settings: Any, state: Any) -> int:
    if state.is_held:
        return _HELD
    if state.is_dark:
        return _DARK
    if state.is_drifting:
        return _DRIFT
    if state.probe_count:
        return _PROBING
    if state.is_saturated:
        return _SATURATED
    return _LOCKED if state.is_near and state.variance <= settings.lock_variance else _ACQUIRING


@compile_if_available
def _discard_window(settings: Any, state: Any) -> None:
    """Ignore results until a whole window of delays has begun after this moment."""
    state.stale_phases, state.missing_count = settings.phase_mask, settings.window
    state.is_first, state.near_level, state.is_paused = 1, 0, 0


@compile_if_available
def _apply_hold(settings: Any, state: Any, is_held: int) -> None:
    if is_held and not state.is_held:
        state.is_near = state.probe_count = 0
        _discard_window(settings, state)
    state.is_held = is_held


@compile_if_available
def _apply_step(settings: Any, state: Any) -> None:
    state.variance = min(state.variance + settings.step_variance, MAX_VARIANCE)
    state.tap_count += 1
    if state.tap_count >= settings.tap_steps:
        for index in range(TAP_COUNT - 1, 0, -1):
            state.taps[index] = state.taps[index - 1]
        state.taps[0], state.tap_count = state.output >> FRACTION_BITS, 0
    dark_timeout = ALLOWANCES_PER_TIMEOUT * settings.dark_allowance
    near_timeout = ALLOWANCES_PER_TIMEOUT * settings.near_allowance
    if state.dark_level < dark_timeout:
        state.dark_level += 1
    if state.settling_count:
        state.settling_count -= 1
    elif (state.is_near or state.is_paused) and state.near_level < near_timeout:
        state.near_level += 1
    if state.dark_level >= dark_timeout and not state.is_dark:
        state.is_dark = 1
        _roll_back(settings, state)
    elif state.near_level >= near_timeout and state.is_near:
        if 0 < state.probe_count < _MAX_PROBES:
            # The second pair of probes goes further, since a window that spans a jump understates it.
            growth = state.probe_step >> 1 if state.probe_count == 2 else 0
            state.probe_step = -(state.probe_step + growth)
            _probe(settings, state, state.probe_origin - state.probe_step, state.probe_count + 1)
        elif state.probe_count:
            state.is_near = state.probe_count = 0
            _jump(settings, state, state.probe_origin)
        else:
            state.is_near, state.is_paused = 0, 1
            state.missing_count = max(state.missing_count, settings.pause_count)


@compile_if_available
def _apply_photon(settings: Any, state: Any, phase: int) -> bool:
    """Return whether the next delay word must start a new window."""
    is_ignored = state.settling_count or state.is_dark or state.is_held
    if not state.settling_count:
        state.near_level = max(state.near_level - settings.near_allowance, 0)
        if state.probe_count and state.near_level == 0:  # This side is bright, so the probe has succeeded.
            state.probe_count = state.is_near = 0
    state.dark_level = max(state.dark_level - settings.dark_allowance, 0)
    if state.dark_level == 0:
        state.is_dark = 0
    if is_ignored:
        return False
    if state.is_paused and state.near_level == 0:
        # The light has returned, so the pause may have been a blocked beam.
        _discard_window(settings, state)
    elif state.stale_phases:
        # The first delay on each phase's clock began before the window was discarded.
        state.stale_phases &= ~(1 << phase)
        return bool(state.stale_phases == 0)
    else:
        state.missing_count = max(state.missing_count - 1, 0)
    return False


@compile_if_available
def _apply_result(settings: Any, state: Any, mean: int, variance: int, drift: int, flags: int) -> None:
    """Take a result's words. `mean` and `drift` must fit 16 signed bits, and `variance` 31 bits."""
    # A window may span the start of a block or, after a pause, its end.
    if state.is_paused:
        is_doubtful = state.near_level <= 2 * settings.near_allowance
    else:
        is_doubtful = state.near_level > settings.near_allowance >> 1
    is_doubtful |= state.dark_level > settings.dark_allowance >> 1
    if state.missing_count or is_doubtful or flags & FLAG_OUT_OF_RANGE:
        return
    mean = min(max(mean << settings.input_shift, -(2**15)), 2**15 - 1) * (1 - 2 * settings.is_inverted)
    variance = min(variance << 2 * settings.input_shift, MAX_VARIANCE) | 1
    applied = (
        state.taps[TAP_COUNT - 1] if settings.tap_steps else state.output >> FRACTION_BITS
    ) << FRACTION_BITS
    noise = variance
    if state.is_first:
        state.average, state.is_first = applied, 0
    else:
        state.average += (applied - state.average) >> settings.average_shift
        noise = min(variance << settings.overlap_shift, MAX_VARIANCE)
    was_drifting = state.is_drifting
    _update_alarm(settings, state, drift)
    if not state.is_drifting:
        _correct(settings, state, mean, variance, noise)
    elif not was_drifting:
        _roll_back(settings, state)


@compile_if_available
def _update_alarm(settings: Any, state: Any, drift: int) -> None:
    if state.alarm_skip_count:
        state.alarm_skip_count -= 1
        return
    evidence = min(drift * settings.alarm_slope, settings.alarm_cap) - settings.alarm_offset
    state.alarm_level = min(max(state.alarm_level + evidence, 0), settings.alarm_threshold)
    state.alarm_skip_count = settings.alarm_spacing
    if state.alarm_level == settings.alarm_threshold:
        state.is_drifting = 1
    elif state.alarm_level == 0:
        state.is_drifting = 0


@compile_if_available
def _correct(settings: Any, state: Any, mean: int, variance: int, noise: int) -> None:
    sigma = int(np.sqrt(variance >> 6)) << 3 | 4
    rms_error = max(abs(mean), sigma) + (min(abs(mean), sigma) >> 1)
    # A posterior mean lies nearer to the prior's center than the likelihood's peak does.
    expansion = min((variance >> 14) * settings.shrinkage >> (SHRINKAGE_BITS - 30), 2**15 - 1)
    error = mean + (mean * expansion >> 16) - settings.setpoint
    innovation = _scale(settings, error) + state.output - state.average
    error_bar = _scale(settings, sigma)
    if rms_error > settings.probe_error and not state.is_near:
        step = _scale(settings, rms_error)
        state.probe_origin, state.probe_step = state.output, -step if mean < 0 else step
        state.variance = variance
        _probe(settings, state, state.output - state.probe_step, 1)
    elif abs(innovation) > _JUMP_SIGMAS * error_bar:
        state.variance, state.is_near, state.probe_count = variance, 0, 0
        _jump(settings, state, state.output - innovation)
    else:
        prior_variance = state.variance
        gain = (prior_variance << _GAIN_BITS) // (prior_variance + noise)
        for index in range(1, _GAIN_BITS + 1):
            state.variance -= (prior_variance >> index) * (gain >> (_GAIN_BITS - index) & 1)
        state.upper_sum = max(state.upper_sum + innovation - (error_bar >> 1), 0)
        state.lower_sum = max(state.lower_sum - innovation - (error_bar >> 1), 0)
        if max(state.upper_sum, state.lower_sum) > _CUSUM_SIGMAS * error_bar << min(
            settings.overlap_shift, 4
        ):
            state.variance, state.upper_sum, state.lower_sum = variance, 0, 0
        state.is_near, state.probe_count = 1 - state.is_paused, 0
        _move(settings, state, state.output - (gain * innovation >> _GAIN_BITS))
        if state.is_near and state.variance <= settings.lock_variance:
            state.anchor = state.output


@compile_if_available
def _scale(settings: Any, error: int) -> int:
    """From error units to the output's."""
    return int(
        min(max(error * settings.scale_mantissa >> settings.scale_shift, -_FULL_SCALE), _FULL_SCALE - 1)
    )


@compile_if_available
def _move(settings: Any, state: Any, target: int) -> None:
    """The output is the only integrator, so clamping it prevents wind-up."""
    low, high = settings.low_code << FRACTION_BITS, settings.high_code << FRACTION_BITS
    state.output = low if target < low else min(target, high)
    state.is_saturated = target < low or target > high


@compile_if_available
def _jump(settings: Any, state: Any, target: int) -> None:
    _move(settings, state, target)
    state.settling_count, state.upper_sum, state.lower_sum = settings.settling_steps, 0, 0
    _discard_window(settings, state)


@compile_if_available
def _probe(settings: Any, state: Any, target: int, probe_count: int) -> None:
    """Jump, and start the count rate test halfway between success and failure."""
    _jump(settings, state, target)
    state.is_near, state.probe_count, state.near_level = 1, probe_count, 2 * settings.near_allowance


@compile_if_available
def _roll_back(settings: Any, state: Any) -> None:
    """Return to the latest output in lock, which precedes whatever the fault has caused."""
    state.is_near = state.probe_count = 0
    if not state.is_held:
        _jump(settings, state, state.anchor)
