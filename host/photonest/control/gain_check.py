"""Verifies the actuator's gain from test steps, before the loop closes.

With the wrong sign, every correction doubles the error, and the tracker explains that as fast motion. So the
steps are announced to it without a sign, and the estimates before and after each are compared.
"""

import math

from photonest.control.actuator import GAIN_TOLERANCE, Actuator, ActuatorError

_MAX_STEP_NATS = 4.0
"""The limit on one step's evidence, since a jump of the line may coincide with it."""
_CONFIRMED_NATS, _REFUTED_NATS = 7.0, -15.0
_MAX_STEP_COUNT = 40
_MIN_RESPONSE, _MAX_RESPONSE = 0.4, 2.0
"""The range of the measured gain over the stated one in which the loop is stable and useful."""
_APPROACH_PHOTONS, _MAX_MEASUREMENT_PHOTONS = 20, 500
"""The photons after which a step follows: far from the line, and near it if the error bar remains large."""
_APPROACH_FRACTION = 0.6


class GainCheck:
    """Chooses test steps, and accumulates the evidence that the parameter follows the stated gain.

    Args:
        step_size: The expected change of the parameter in a test step, in the model's units.
    """

    def __init__(self, actuator: Actuator, step_size: float) -> None:
        self._actuator, self._step_size, self.is_confirmed = actuator, step_size, False
        self._responses: list[float] = []
        self._sign_nats, self._photon_count, self._approach_count = 0.0, 0, 0
        self._direction = self._previous_distance = 0.0
        self._test_step: tuple[float, float, float] | None = None
        """The expected change, and the error and sigma before it."""

    def discard_step(self) -> None:
        """Forget the step that is being measured."""
        self._test_step, self._photon_count = None, 0

    def choose_output(self, error: float, sigma: float, count: int) -> float | None:
        """Take the estimate after `count` more photons. Once it has settled, return the next output.

        Raises:
            ActuatorError: The sign is wrong, or `_MAX_STEP_COUNT` steps have not confirmed the gain.
        """
        self._photon_count += count
        is_far = abs(error) > 2.5 * self._step_size
        if is_far and self._photon_count >= _APPROACH_PHOTONS:
            self.discard_step()
            return self._approach_line(error)
        if is_far or (sigma > self._step_size / 4 and self._photon_count < _MAX_MEASUREMENT_PHOTONS):
            return None
        if self._test_step:
            change, previous_error, previous_sigma = self._test_step
            self._add_response((error - previous_error) / change, (sigma**2 + previous_sigma**2) / change**2)
            if self.is_confirmed:
                return None
        actuator, step = self._actuator, self._step_size / self._actuator.gain
        # Steps go towards the line, by the sign that the evidence favors, and alternate once they are on it.
        self._direction = math.copysign(1, -error * (self._sign_nats or 1))
        if (
            abs(actuator.clip_output(actuator.output + self._direction * step) - actuator.output)
            < abs(step) / 2
        ):
            self._direction = math.copysign(1, ((actuator.low + actuator.high) / 2 - actuator.output) * step)
        output = actuator.clip_output(actuator.output + self._direction * step)
        self._test_step = actuator.gain * (output - actuator.output), error, sigma
        self._photon_count, self._previous_distance = 0, 0.0
        return output

    def _approach_line(self, error: float) -> float:
        """Far from the line, a test step is too small to measure. This descent relies on neither sign."""
        self._approach_count += 1
        if self._approach_count > _MAX_STEP_COUNT:
            raise ActuatorError(
                f"{_MAX_STEP_COUNT} steps have not brought the parameter near the setpoint. Check the gain, "
                "the limits, and that the actuator acts on this photon stream"
            )
        if not self._previous_distance:
            self._direction = math.copysign(1, -error * (self._sign_nats or 1))
        elif abs(error) > self._previous_distance:
            self._direction = -self._direction
        actuator, self._previous_distance = self._actuator, abs(error)
        step = self._direction * _APPROACH_FRACTION * abs(error) / actuator.gain
        if actuator.clip_output(actuator.output + step) == actuator.output:
            self._direction, step = -self._direction, -step
        return actuator.clip_output(actuator.output + step)

    def _add_response(self, response: float, variance: float) -> None:
        """`response` is the measured change over the expected one."""
        self._responses.append(response)
        nats = 2 * response / (variance + GAIN_TOLERANCE**2)
        self._sign_nats += min(max(nats, -_MAX_STEP_NATS), _MAX_STEP_NATS)
        step_count = len(self._responses)
        median = sorted(self._responses)[step_count // 2]
        if self._sign_nats < _REFUTED_NATS and median < -_MIN_RESPONSE:
            raise ActuatorError(
                f"the gain has the wrong sign: in {step_count} test steps the parameter changed by "
                f"{median:.2g} times the expected amount. Reverse the sign of the gain"
            )
        self.is_confirmed = self._sign_nats > _CONFIRMED_NATS and _MIN_RESPONSE < median < _MAX_RESPONSE
        if step_count >= _MAX_STEP_COUNT and not self.is_confirmed:
            raise ActuatorError(
                f"in {step_count} test steps the parameter changed by {median:.2g} times the amount that the "
                "gain predicts. Check the gain, the delay, and that the actuator acts on this photon stream"
            )
