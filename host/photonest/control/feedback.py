"""The lock's state machine, which turns the tracker's posterior into commands to the actuator."""

import math
from collections.abc import Iterator

import numpy as np

from photonest.control.actuator import GAIN_TOLERANCE, Actuator
from photonest.control.gain_check import GainCheck
from photonest.control.light_level import DeficitDetector, LightDetector
from photonest.control.posterior import summarize_posterior
from photonest.control.state import LockSummary
from photonest.control.sweep import iterate_sweep
from photonest.servo.lock_model import LockModel
from photonest.servo.state import LockState
from photonest.streaming.estimator import Estimator
from photonest.streaming.status import Status

_LOCKED, _CHECKING, _HOLDING, _SATURATED, _SEARCHING, _ = LockState
_DRIFT, _GAP, _SILENT = map(int, (Status.DRIFT, Status.GAP, Status.SILENT))
_MAX_OPPOSITE_PROBABILITY = 0.1
"""Above this probability of a large error with the other sign, the sign is ambiguous."""
_AMBIGUOUS_PHOTONS, _AMBIGUOUS_DARK_MULTIPLE = 2, 8
"""Far from the line, a photon says little about the sign, whereas a step to one side decides it at once. That
step waits for this many further photons, plus this multiple of the expected dark counts."""
_DELAY_MARGIN = 1.25
"""A large step is assessed only after this multiple of the stated delay."""
_LARGE_STEP_DEFICIT_NATS = 1.5
"""A beam that is blocked early in an interval resembles a jump, but for the silence that follows."""
_DWELL_PHOTONS = 100
"""Each point of a sweep lasts as long as this many photons take, if it is the nearest one to the line."""


class Feedback:
    """Times are in seconds of the stream, values in the model's units, and outputs in the actuator's.

    Args:
        estimator: With `interval`. Its tracker is told of every command.
        dark_rate: Counts per second without any light.
        search_timeout_s: The time without the line after which a sweep starts.
    """

    def __init__(
        self,
        model: LockModel,
        estimator: Estimator,
        actuator: Actuator,
        summary: LockSummary,
        *,
        setpoint: float,
        dark_rate: float,
        search_timeout_s: float,
    ) -> None:
        assert estimator.tracker
        self._estimator, self._tracker, self._actuator = estimator, estimator.tracker, actuator
        self._summary, self._setpoint, self._step_size = summary, setpoint, model.step_size
        low, high = model.parameter.low, model.parameter.high
        self._constants = np.array([low, high, model.step_size])
        self._rates = model.compute_min_rates(self._tracker.get_posterior()[0])
        self._sweep_step = (high - low) / 3 / abs(actuator.gain)
        sweep_values = (low + high) / 2 + (high - low) / 6 * np.array([-1.0, 1.0])
        self._dwell_s = _DWELL_PHOTONS / float(model.compute_min_rates(sweep_values).min())
        blocked_rate = max(dark_rate + model.get_detector_rate("background"), float(self._rates.min()) / 8)
        self._gain_check, self._deficit = GainCheck(actuator, model.step_size), DeficitDetector(blocked_rate)
        self._light = LightDetector(dark_rate, search_timeout_s)
        self._initial_timeout_s = self._timeout_s = search_timeout_s
        self.state = _CHECKING
        self._hold_output = actuator.output
        """The latest output at which the lock was acquired, before the correction that followed."""
        self._line_time = math.nan
        """When the line was last seen, or the last sweep ended."""
        self._wait_time = -math.inf
        """Until then, a large step may not have taken effect."""
        self._is_drifting, self._dark_rate = False, dark_rate
        self._missing_photons: float | None = None
        """While the sign is ambiguous, how many more must arrive before one side is tried."""
        self._dwell_exposure_s = 0.0
        self._sweep: Iterator[float] | None = None

    def update(self, time: float, status: int, sigma: float, count: int, exposure_s: float) -> None:
        """Act on the latest interval. `count` photons came in `exposure_s` since the previous call."""
        deficit = self._deficit
        target = self._setpoint - self._tracker.get_pending_shift()
        weights, first_value, cell_width, open_delay_s = self._tracker.get_snapshot()
        median, opposite_probability, range_probability, rate = summarize_posterior(
            weights, first_value, cell_width, self._rates, target, self._constants
        )
        deficit.update(count, rate, exposure_s, min(open_delay_s, exposure_s))
        is_missing = status == _SILENT or deficit.is_missing
        has_line = range_probability > 0.5 and not is_missing
        if self._sweep:
            is_found = has_line and not deficit.is_doubtful and sigma < 2 * self._step_size
            self._continue_search(time, exposure_s, is_found, self._light.update(count, time))
        elif not has_line and self._handle_lost_line(time, count, is_missing):
            pass
        elif status == _DRIFT and has_line:
            self._line_time = time
            self._hold_for_drift(time)
        else:
            if has_line:
                self._line_time, self._timeout_s = time, self._initial_timeout_s
            self._is_drifting = status == _DRIFT or (self._is_drifting and status == _GAP)
            if status in (_GAP, _DRIFT) or deficit.is_doubtful:
                self.state = _HOLDING
            elif not self._gain_check.is_confirmed:
                self._check_gain(time, median - target, sigma, count)
            elif time > self._wait_time:
                is_large = abs(target - median) > self._step_size
                if self._wait_for_sign(opposite_probability, count, exposure_s) or (
                    is_large and deficit.nats > _LARGE_STEP_DEFICIT_NATS
                ):
                    self.state = _HOLDING
                else:
                    self._correct(time, target - median, has_line and sigma < self._step_size / 2)

    def _hold_at_last_lock(self, time: float) -> None:
        """Return to the output from before an anomaly, and stay there."""
        self.state, self._sweep = _HOLDING, None
        self._gain_check.discard_step()
        if self._actuator.output != self._hold_output:
            self._summary.rollback_count += 1
            self._move(self._hold_output, time)

    def _wait_for_sign(self, opposite_probability: float, count: int, exposure_s: float) -> bool:
        """Return whether to keep holding. A blocked beam looks ambiguous too, but gives only dark counts."""
        if opposite_probability <= _MAX_OPPOSITE_PROBABILITY:
            self._missing_photons = None
            return False
        if self._missing_photons is None:
            self._missing_photons = _AMBIGUOUS_PHOTONS
            return True
        self._missing_photons += _AMBIGUOUS_DARK_MULTIPLE * self._dark_rate * exposure_s - count
        return self._missing_photons > 0

    def _move(self, output: float, time: float) -> float:
        actuator = self._actuator
        change = actuator.command(output, time)
        self._tracker.schedule_shift(actuator.settling_time, change, GAIN_TOLERANCE * abs(change))
        if abs(change) > self._step_size:
            self._wait_time, self._missing_photons = time + _DELAY_MARGIN * actuator.delay_s, None
        return change

    def _correct(self, time: float, change: float, is_certain: bool) -> None:
        """The only integrator is the output itself, which is clipped, so nothing can wind up."""
        actuator = self._actuator
        previous_output = actuator.output
        # This factor minimizes the mean squared error over the gain's uncertainty.
        desired_output = previous_output + change / (actuator.gain * (1 + GAIN_TOLERANCE**2))
        output = actuator.clip_output(desired_output)
        self.state = _LOCKED if output == desired_output else _SATURATED
        applied_change = 0.0
        if output != previous_output:
            applied_change = self._move(output, time)
            self._summary.correction_count += 1
        if is_certain and abs(applied_change) < self._step_size / 4:
            self._hold_output, self._deficit.dismissal_count = previous_output, 0

    def _hold_for_drift(self, time: float) -> None:
        if not self._is_drifting and self._gain_check.is_confirmed:
            alarms = self._estimator.alarms
            if alarms and alarms[-1].end_time is None:
                output = self._actuator.get_output_at(alarms[-1].onset_time)
                # A far jump can raise the alarm after its correction. Undoing that would lose the line.
                if abs(output - self._hold_output) <= self._sweep_step:
                    self._hold_output = output
        self._is_drifting = True
        self._hold_at_last_lock(time)

    def _check_gain(self, time: float, error: float, sigma: float, count: int) -> None:
        self.state = _CHECKING
        if (
            time > self._wait_time
            and (output := self._gain_check.choose_output(error, sigma, count)) is not None
        ):
            change = self._actuator.command(output, time)
            self._wait_time = time + _DELAY_MARGIN * self._actuator.delay_s
            self._tracker.schedule_shift(self._wait_time, 0.0, 2 * max(abs(change), self._step_size))

    def _handle_lost_line(self, time: float, count: int, is_missing: bool) -> bool:
        """Hold or start a sweep. Return False if the line is merely beyond the trained range for now."""
        if math.isnan(self._line_time):
            self._line_time = time
        has_light, has_timed_out = self._light.update(count, time), time - self._line_time >= self._timeout_s
        if has_timed_out and has_light:
            actuator = self._actuator
            self._sweep = iterate_sweep(self._hold_output, self._sweep_step, actuator.low, actuator.high)
            self.state = _SEARCHING
            self._summary.search_count += 1
            self._advance_sweep(time)
        elif is_missing or has_timed_out:
            self._hold_at_last_lock(time)
        return is_missing or has_timed_out

    def _continue_search(self, time: float, exposure_s: float, is_found: bool, has_light: bool) -> None:
        if not has_light:
            self._line_time = time
            self._hold_at_last_lock(time)
        elif time <= self._wait_time or self._dwell_exposure_s < 0:
            # The photons so far are from the previous point.
            self._tracker.reset()
            self._deficit.reset()
            self._dwell_exposure_s = 0.0
        else:
            self._dwell_exposure_s += exposure_s
            if self._dwell_exposure_s >= self._dwell_s and is_found:
                # An alarm that the lost line raised must not send the output back there.
                self._hold_output, self._line_time, self._is_drifting = self._actuator.output, time, True
                self._hold_at_last_lock(time)
            elif self._dwell_exposure_s >= self._dwell_s:
                self._advance_sweep(time)

    def _advance_sweep(self, time: float) -> None:
        assert self._sweep
        if (output := next(self._sweep, None)) is None:
            self._summary.failed_search_count += 1
            self._line_time, self._timeout_s = time, 2 * self._timeout_s
            self._hold_at_last_lock(time)
            return
        self._actuator.command(output, time)
        self._wait_time, self._dwell_exposure_s = time + _DELAY_MARGIN * self._actuator.delay_s, -1.0
