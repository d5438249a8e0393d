"""The user's actuator: its limits, its safe value, and its recent outputs."""

import math
from collections import deque
from collections.abc import Callable

from photonest.support.errors import PhotonestError

ActuatorFunction = Callable[[float], object]
"""Sets the actuator to an absolute output, in the actuator's own units."""

GAIN_TOLERANCE = 0.2
"""The relative standard deviation of the stated gain."""
_HISTORY_LENGTH = 2**16


class ActuatorError(PhotonestError):
    """The actuator function failed, or the parameter does not respond to it as the gain states."""


class Actuator:
    """Outputs are in the actuator's units, changes in the model's units, and times in seconds of the stream.

    Args:
        function: Called with each new output.
        gain: The change of the parameter per unit of output.
        delay_s: The time from a command to its effect.
        limits: The lowest and the highest output.
        initial: The first output.
        safe: The output after an error.
    """

    def __init__(
        self,
        function: ActuatorFunction,
        gain: float,
        delay_s: float,
        limits: tuple[float, float],
        initial: float,
        safe: float,
    ) -> None:
        if not callable(function):
            raise PhotonestError(f"the actuator must be a function of the output, got {function!r}")
        if gain == 0:
            raise PhotonestError("gain must not be 0: it is the parameter's change per unit of output")
        if not (len(limits) == 2 and -math.inf < limits[0] < limits[1] < math.inf):
            raise PhotonestError(f"limits must be two finite outputs, the lower one first; got {limits}")
        self.low, self.high = map(float, limits)
        for name, value in (("safe", safe), ("initial", initial)):
            if not self.low <= value <= self.high:
                raise PhotonestError(f"{name}={value:g} is outside the limits {self.low:g} to {self.high:g}")
        self._function, self.gain, self.delay_s = function, gain, delay_s
        self.output, self.safe = float(initial), float(safe)
        self.is_safe = False
        self.settling_time = -math.inf
        """When the latest command takes effect."""
        self._history: deque[tuple[float, float]] = deque(maxlen=_HISTORY_LENGTH)

    def clip_output(self, output: float) -> float:
        return min(max(output, self.low), self.high)

    def write(self, output: float) -> None:
        """Call the user's function."""
        try:
            self._function(output)
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"
            raise ActuatorError(
                f"the actuator function failed for the output {output:g} ({reason})"
            ) from error
        self.output = output

    def write_safe_output(self, cause: BaseException | None) -> None:
        """Write `safe`, and say so in the message of `cause`, the error that ends the lock."""
        try:
            try:
                self.write(self.safe)
            except KeyboardInterrupt:  # A repeated Ctrl-C must not prevent this write.
                self.write(self.safe)
        except ActuatorError as error:
            prefix = f"{cause}. Then " if isinstance(cause, Exception) else ""
            raise ActuatorError(
                f"{prefix}{error}, which is the safe value. THE ACTUATOR MAY NOT BE SAFE: the last output "
                f"that it accepted is {self.output:g}"
            ) from error
        self.is_safe = True
        if isinstance(cause, PhotonestError):
            cause.args = (f"{cause}. The actuator is at its safe value, {self.safe:g}",)

    def command(self, output: float, time: float) -> float:
        """Write `output`, which is within the limits, at `time`. Return the parameter's expected change."""
        previous_output = self.output
        self.write(output)
        change, self.settling_time = self.gain * (output - previous_output), time + self.delay_s
        self._history.append((time, previous_output))
        return change

    def get_output_at(self, time: float) -> float:
        """Return the output at `time`, or the oldest one that is still recorded."""
        output = self.output
        for command_time, previous_output in reversed(self._history):
            if command_time < time:
                break
            output = previous_output
        return output
