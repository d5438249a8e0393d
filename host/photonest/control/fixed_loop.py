"""Drives the user's actuator with a board's fixed-point servo, in place of the tracker's posterior."""

from collections.abc import Callable

from photonest.control.actuator import Actuator
from photonest.control.loop import ControlLoop
from photonest.model.backend import Backend
from photonest.model.delay_code import Ticks
from photonest.servo.design import ServoDesign
from photonest.servo.lock_model import LockModel
from photonest.servo.loop import ServoLoop
from photonest.servo.reference import Event
from photonest.servo.settings import ALLOWANCES_PER_TIMEOUT
from photonest.servo.state import LockState, get_lock_state
from photonest.streaming.estimator import Estimator
from photonest.support.arrays import Float64Array
from photonest.support.errors import PhotonestError


class FixedLoop(ControlLoop):
    """The estimator's `WordListener`. Each batch of photons gives at most one call of the actuator."""

    def __init__(
        self, model: LockModel, actuator: Actuator, design: ServoDesign, backend: str | Backend
    ) -> None:
        self._servo_loop = ServoLoop(model, design, backend=backend)
        self._time_s: float | None = None
        self._written_code, self._is_held = self._servo_loop.code, False
        super().__init__(model, actuator)
        self._servo_loop.apply_event(Event.WAIT)  # Load the compiled code before photons are queued.

    @property
    def state(self) -> LockState:
        if self.is_stopped:
            return LockState.STOPPED
        return get_lock_state(self._servo_loop.state)

    def attach_estimator(self, estimator: Estimator, is_unreliable: Callable[[], bool] | None = None) -> None:
        if estimator.tag_options.has_gates:
            raise PhotonestError(
                "the servo 'fixed' takes no gates on a PC; use the servo 'bayes', or a board"
            )
        self.add_columns(estimator.table)
        estimator.word_listener, self._is_unreliable = self, is_unreliable

    def feed_words(self, words: Ticks, times_s: Float64Array, until_s: float | None) -> None:
        if self.is_stopped:
            return
        loop, state = self._servo_loop, self.state
        if self._is_unreliable and self._is_unreliable() != self._is_held:
            self._is_held = not self._is_held
            loop.apply_event(Event.HOLD, self._is_held)
        if len(times := loop.feed_words(words, times_s, until_s).times):
            start_s, self._time_s = times.item(0) if self._time_s is None else self._time_s, times.item(-1)
            self._state_seconds[state] += times.item(-1) - start_s
        self._write_output()

    def mark_gap(self) -> None:
        self._servo_loop.mark_gap()
        self._time_s = None

    def report_silence(self, time: float) -> None:
        if not self.is_stopped:
            loop = self._servo_loop
            loop.apply_event(Event.WAIT, ALLOWANCES_PER_TIMEOUT * loop.design.settings.dark_allowance)
            self._write_output()

    def _write_output(self) -> None:
        loop, summary = self._servo_loop, self._summary
        if loop.code != self._written_code:
            self._written_code = loop.code
            self.actuator.write(self.actuator.clip_output(loop.design.to_output(loop.code)))
            if self.state == LockState.HOLDING:
                summary.rollback_count += 1
            else:
                summary.correction_count += 1
