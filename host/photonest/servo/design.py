"""Derives the servo's integer settings from a model and the actuator's physical properties."""

import math
from dataclasses import dataclass

import numpy as np

from photonest.model.word_format import DRIFT_SCORE_PER_WORD, OUTPUT_ONE
from photonest.servo import settings as constants
from photonest.servo.lock_model import LockModel
from photonest.servo.settings import MAX_CODE, ServoSettings
from photonest.streaming.status import compute_alarm_constants
from photonest.support.errors import PhotonestError

_MAX_RESULT_RATE = 130e3
"""Per second. It loads the compact core by half."""
_MAX_OVERLAP = 8
_BURST_STRIDE = 48
"""At this stride the core keeps up with 10 million pulses a second, far above any model's own rate."""
_MIN_STEP_S, _STEPS_PER_ALLOWANCE = 1e-6, 8
_RATE_MARGIN = 2.5
"""A count rate test expects at least the lowest modeled rate over this factor."""
_MIN_DARK_RATIO, _DARK_RATIO = 3, 8
"""The lowest and the preferred ratio of the rate that counts as light to that of a blocked beam."""
_WING_RATIO = 10
"""Light is expected down to the rate at the end of the trained range over this factor."""
_PROBE_RATE_RATIO = 3.5
"""A step to one side is informative if the line is this many times brighter than the present position."""
_PROBE_SIGMAS = 5
"""In error bars of a window at the setpoint."""
_DIFFUSION_PER_STEP_SIZE = 1 / 30
_DELAY_MARGIN = 1.25


@dataclass(frozen=True)
class ServoDesign:
    """The servo's settings, and what the core and the time base must be set to."""

    settings: ServoSettings
    stride: int
    """The core's stride. Its window is `settings.window`."""
    step_s: float
    """The time between two strobes of `step`."""
    output_range: tuple[float, float]
    """The outputs at the codes 0 and `MAX_CODE`."""

    @property
    def window(self) -> int:
        return self.settings.window

    def to_output(self, code: float) -> float:
        """Return the output at `code`, in the actuator's unit."""
        low, high = self.output_range
        return low + (high - low) * code / MAX_CODE


def design_servo(
    model: LockModel,
    *,
    gain: float,
    limits: tuple[float, float],
    safe: float,
    setpoint: float = 0.0,
    delay_s: float = 0.0,
    dark_rate: float | None = None,
    diffusion: float | None = None,
    output_range: tuple[float, float] | None = None,
    window: int | None = None,
    stride: int | None = None,
    step_s: float | None = None,
    clock_hz: float | None = None,
) -> ServoDesign:
    """Return the servo for `model`, whose `parse_*` methods convert text to the numbers here.

    Args:
        gain: The parameter's change per unit of output, with its sign, in the model's units.
        limits: The lowest and the highest output.
        safe: The output at the start, and while the servo is disabled.
        setpoint: In the model's units.
        delay_s: The time from a new code to its effect.
        dark_rate: Counts per second without any light. By default, from the experiment file.
        diffusion: The line's expected rms change in `model.get_default_interval_s()`, in the model's units.
        output_range: The outputs at the codes 0 and `MAX_CODE`, such as (0, 2.5) volts. By default `limits`.
        window: By default, the model's shortest.
        stride: By default an eighth of the window, or more if the compact core could not keep up
            with the model's highest rate or, from a window of 96 on, with 10 million pulses a second.
        step_s: The time step, if a running loop has fixed it.
        clock_hz: If given, `step_s` is a whole number of its periods.

    Raises:
        PhotonestError: An option is invalid, or a blocked beam gives too many counts to be recognized.
    """
    if reason := model.bundle.rejection_reason:
        raise PhotonestError(f"the servo acts on the network, which failed its quality check ({reason})")
    network, interval_s = model.bundle.network, model.get_default_interval_s()
    output_range = output_range or limits
    codes = _compute_codes(limits, safe, output_range)
    window = network.shortest_window if window is None else window
    near_rate, dark_threshold, peak_rate = _compute_rate_thresholds(model, setpoint, dark_rate)
    if stride is None:
        min_stride = _BURST_STRIDE if window >= 2 * _BURST_STRIDE else 1
        stride = min(math.ceil(max(window / _MAX_OVERLAP, peak_rate / _MAX_RESULT_RATE, min_stride)), window)
    network.check_windows(window, stride)
    step_s = step_s or max(1 / (near_rate * _STEPS_PER_ALLOWANCE), _MIN_STEP_S, delay_s / 2**19)
    if clock_hz:
        step_s = math.ceil(step_s * clock_hz) / clock_hz

    parameter, member_count = model.parameter, len(network.members)
    input_shift = min((16 // member_count).bit_length() - 1, 3)
    width = member_count * OUTPUT_ONE << input_shift
    unit, center = (parameter.high - parameter.low) / width, (parameter.high + parameter.low) / 2
    gain_per_code = gain * (output_range[1] - output_range[0]) / MAX_CODE
    if diffusion is None:
        diffusion = model.step_size * _DIFFUSION_PER_STEP_SIZE
    overlap_shift, tap_steps = (
        round(math.log2(window / stride)),
        delay_s / step_s / (constants.TAP_COUNT - 0.5),
    )
    probe_error = _find_probe_error(model, setpoint, window)
    settings = ServoSettings(
        **codes,
        **_compute_scale(model, unit, gain_per_code),
        **_compute_alarm(model, window, stride),
        setpoint=round((setpoint - center) / math.copysign(unit, gain_per_code)),
        input_shift=input_shift,
        shrinkage=min(12 * 2**constants.SHRINKAGE_BITS // width**2, 2**17 - 1),
        step_variance=math.ceil((diffusion / unit) ** 2 * step_s / interval_s),
        lock_variance=round((model.step_size / 2 / unit) ** 2),
        probe_error=round(probe_error / unit) if probe_error else constants.NO_PROBES,
        window=window,
        pause_count=max(window // 2, constants.ALLOWANCES_PER_TIMEOUT),
        overlap_shift=min(overlap_shift, 5),
        average_shift=min(max(overlap_shift - 1, int(overlap_shift > 0)), 7),
        phase_mask=2**model.bundle.marking.phase_count - 1,
        near_allowance=max(round(1 / (near_rate * step_s)), 4),
        dark_allowance=min(max(round(1 / (dark_threshold * step_s)), 4), 2**18 - 1),
        settling_steps=max(
            math.ceil(_DELAY_MARGIN * delay_s / step_s), constants.TAP_COUNT * round(tap_steps)
        ),
        tap_steps=round(tap_steps),
    )
    return ServoDesign(settings, stride, step_s, output_range)


def _compute_codes(
    limits: tuple[float, float], safe: float, output_range: tuple[float, float]
) -> dict[str, int]:
    """The limits are rounded inward."""
    (low, high), (first, last) = limits, output_range
    if not -math.inf < low < high < math.inf:
        raise PhotonestError(f"limits must be two finite outputs, the lower one first; got {limits}")
    if not min(first, last) <= low < high <= max(first, last):
        raise PhotonestError(
            f"the limits {low:g} to {high:g} exceed the output's range, {first:g} to {last:g}"
        )
    if not low <= safe <= high:
        raise PhotonestError(f"safe={safe:g} is outside the limits {low:g} to {high:g}")
    *ends, safe_code = (round((value - first) / (last - first) * MAX_CODE, 6) for value in (low, high, safe))
    low_code, high_code = math.ceil(min(ends)), math.floor(max(ends))
    if low_code >= high_code:
        raise PhotonestError(f"the limits {low:g} to {high:g} span less than one step of the output")
    safe_code = min(max(round(safe_code), low_code), high_code)
    return {"safe_code": safe_code, "low_code": low_code, "high_code": high_code}


def _compute_scale(model: LockModel, unit: float, gain_per_code: float) -> dict[str, int]:
    step = abs(gain_per_code)
    if not step <= model.step_size / 4:
        raise PhotonestError(
            f"one step of the 16-bit output is {model.format_value(step)}, but a lock needs at most "
            f"{model.format_value(model.step_size / 4)}. Reduce the output's range or the actuator's gain"
        )
    if step * 256 < unit:
        raise PhotonestError(
            f"the gain is too small: the whole output range is only {model.format_value(step * MAX_CODE)}"
        )
    scale = unit / step * 2**constants.FRACTION_BITS
    shift = 17 - math.frexp(scale)[1]
    return {
        "scale_mantissa": int(scale * 2**shift),
        "scale_shift": shift,
        "is_inverted": int(gain_per_code < 0),
    }


def _compute_alarm(model: LockModel, window: int, stride: int) -> dict[str, int]:
    alarm, (_, offset, threshold) = model.bundle.alarm, compute_alarm_constants(model.bundle)
    nats = {
        "slope": alarm.slope * DRIFT_SCORE_PER_WORD,
        "cap": alarm.cap,
        "offset": offset,
        "threshold": threshold,
    }
    values = {f"alarm_{name}": round(value * constants.EVIDENCE_PER_NAT) for name, value in nats.items()}
    return values | {"alarm_spacing": -(-window // stride) - 1}


def _compute_rate_thresholds(
    model: LockModel, setpoint: float, dark_rate: float | None
) -> tuple[float, float, float]:
    """Return the lowest rate near the setpoint, the lowest that counts as light, and the highest rate."""
    values = np.linspace(model.parameter.low, model.parameter.high, 33)
    rates = model.compute_min_rates(np.append(values, setpoint))
    blocked_rate = model.parse_dark_rate(dark_rate) + model.get_detector_rate("background")
    near_rate = float(rates[-1]) / _RATE_MARGIN
    dark_threshold = max(float(rates.min()) / _WING_RATIO, min(_DARK_RATIO * blocked_rate, near_rate))
    if dark_threshold < _MIN_DARK_RATIO * blocked_rate:
        raise PhotonestError(
            f"the fixed-point servo cannot tell a blocked beam ({blocked_rate:.3g} counts per second of "
            f"background and dark counts) from the emitter at the setpoint ({rates[-1]:.3g} per second)"
        )
    return near_rate, dark_threshold, float(model.compute_phase_rates(values).max())


def _find_probe_error(model: LockModel, setpoint: float, window: int) -> float | None:
    """Return the rms error that starts a probe. None unless the line is centered on the setpoint."""
    low, high = model.parameter.low, model.parameter.high
    if max(abs(setpoint), abs(low + high) / 2) > model.step_size / 2:
        return None
    distances = np.linspace(0, min(-low, high), 65)
    above, below = (model.compute_phase_rates(sign * distances).mean(axis=(1, 2)) for sign in (1, -1))
    indices = np.flatnonzero(_PROBE_RATE_RATIO * np.maximum(above, below) < above[0])
    if len(indices):
        return float(distances[indices[0]])
    if not model.bundle.marking.modulation:
        return None
    # The line is dim only beyond the trained range, where a wide error bar is the network's only sign of it.
    rates = model.compute_phase_rates(distances[:2]).mean(axis=1)
    information = np.average((np.log(rates[1] / rates[0]) / distances[1]) ** 2, weights=rates[0])
    error = max(distances[-1] / 3, _PROBE_SIGMAS / np.sqrt(window * information))
    return float(error) if error < distances[-1] / 2 else None
