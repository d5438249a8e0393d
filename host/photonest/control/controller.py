"""The public controller: photons in, corrections out, and a safe output however it ends."""

import threading
from contextlib import ExitStack
from pathlib import Path
from types import TracebackType
from typing import Any

from numpy.typing import ArrayLike

from photonest.control.actuator import Actuator, ActuatorFunction
from photonest.control.fixed_loop import FixedLoop
from photonest.control.loop import ControlLoop, LockRun
from photonest.control.state import LockResult, LockSummary
from photonest.live.session import LiveRun
from photonest.live.source import LiveSource
from photonest.model.serialization import Model
from photonest.runs.run import RunResult
from photonest.servo.design import design_servo
from photonest.servo.lock_model import Quantity, open_lock_model
from photonest.servo.state import LockState
from photonest.streaming.columns import OutputTable
from photonest.streaming.estimates import Callback, Estimates
from photonest.streaming.estimator import Estimator
from photonest.support.errors import PhotonestError
from photonest.support.signals import handle_stop_signals
from photonest.support.timebase import Duration, parse_seconds
from photonest.writers.output import Output

_SERVO_OPTIONS = {"bayes": ("interval", "search_timeout"), "fixed": ("expected_diffusion",)}


def _check_servo_options(servo: str, **options: object) -> None:
    if servo not in _SERVO_OPTIONS:
        raise PhotonestError(f"servo must be one of {', '.join(_SERVO_OPTIONS)}; got {servo!r}")
    for name, value in options.items():
        if value is not None and name not in _SERVO_OPTIONS[servo]:
            raise PhotonestError(f"{name} cannot be used with the servo {servo!r}")


class Controller:
    """Holds a model's parameter at a setpoint, by calling an actuator function.

    Call `run` with a live source, or `feed_tags` inside `with controller:`. However either ends, the actuator
    is set to `safe`: normally, on an error, on Ctrl-C and on SIGTERM. A controller cannot start again.

    Args:
        model: A model of one signed parameter: a bundle, its path, or a build directory.
        actuator: Called with each new absolute output, in the actuator's units.
        gain: The parameter's change per unit of output, with its sign, as "2 MHz" or in the model's units.
        limits: The lowest and the highest output.
        safe: The output at the end.
        initial: The output at the start. By default `safe`.
        delay: The time from a photon's arrival to the effect of the correction that it causes.
        setpoint: The parameter's target, within the trained range, as "1 MHz" or in the model's units.
        interval: The time between corrections. By default, the modulation's period.
        search_timeout: The time with light but no line after which a sweep starts. By default 1 s.
        dark_rate: The count rate without light, as "200 cps". By default, from the experiment file.
        servo: "bayes" follows the tracker's posterior. "fixed" is a board's fixed-point servo, which acts on
            the network's windows, and has no `interval` or `search_timeout`.
        expected_diffusion: For the servo "fixed", the line's rms change in a period of the modulation.
        hold_at_end: After a normal end, keep the last output instead of writing `safe`.
        lifetime: The emitter's lifetime, if the model has none.
        options: Passed to `Estimator` by `feed_tags`, or to `LiveRun` by `run`, such as `unit`.
    """

    def __init__(
        self,
        model: Model,
        actuator: ActuatorFunction,
        *,
        gain: Quantity,
        limits: tuple[float, float],
        safe: float,
        initial: float | None = None,
        delay: Duration = 0.0,
        setpoint: Quantity = 0.0,
        interval: Duration | None = None,
        search_timeout: Duration | None = None,
        dark_rate: Quantity | None = None,
        servo: str = "bayes",
        expected_diffusion: Quantity | None = None,
        hold_at_end: bool = False,
        lifetime: Duration | None = None,
        **options: Any,
    ) -> None:
        self._model = lock_model = open_lock_model(model, lifetime)
        gain, delay_s = lock_model.parse_value(gain, "gain"), lock_model.parse_delay(delay)
        self._actuator = Actuator(actuator, gain, delay_s, limits, safe if initial is None else initial, safe)
        setpoint, dark_rate = lock_model.parse_setpoint(setpoint), lock_model.parse_dark_rate(dark_rate)
        _check_servo_options(
            servo, interval=interval, search_timeout=search_timeout, expected_diffusion=expected_diffusion
        )
        self._options: dict[str, Any] = options | {"lifetime": lock_model.lifetime_s}
        self._loop: ControlLoop
        if servo == "fixed":
            design = design_servo(
                lock_model,
                gain=gain,
                limits=limits,
                safe=self._actuator.output,
                setpoint=setpoint,
                delay_s=delay_s,
                dark_rate=dark_rate,
                diffusion=lock_model.parse_diffusion(expected_diffusion),
                window=options.get("window"),
                stride=options.get("stride"),
            )
            # Every back end gives the same words, and a device that is named can be opened only once.
            backend = "software" if isinstance(options.get("backend", ""), str) else options["backend"]
            self._loop = FixedLoop(lock_model, self._actuator, design, backend)
        else:
            timeout_s = 1.0 if search_timeout is None else parse_seconds(search_timeout, "search timeout")
            self._loop = ControlLoop(
                lock_model, self._actuator, setpoint=setpoint, dark_rate=dark_rate, search_timeout_s=timeout_s
            )
            interval = lock_model.get_default_interval_s() if interval is None else interval
            self._options |= {"interval": interval, "track_beyond_range": True}
        self._hold_at_end, self._exit_stack = hold_at_end, ExitStack()
        self._estimator: Estimator | None = None
        self._live_run: LiveRun | None = None
        self._is_started = self._is_closed = False

    @property
    def output(self) -> float:
        """The last value that the actuator function accepted."""
        return self._actuator.output

    @property
    def state(self) -> LockState:
        """The current state of the lock."""
        return self._loop.state

    @property
    def summary(self) -> LockSummary:
        """The counts and times so far."""
        return self._loop.get_summary()

    def __enter__(self) -> "Controller":
        """Write the initial output, and make SIGTERM and SIGHUP raise `KeyboardInterrupt`."""
        if self._is_started:
            raise PhotonestError("this controller has already started; create a new Controller")
        if threading.current_thread() is threading.main_thread():
            self._exit_stack.enter_context(handle_stop_signals())
        try:
            self._start()
        except BaseException as error:
            self.close(error)
            raise
        return self

    def __exit__(self, _: type | None, error: BaseException | None, __: TracebackType | None) -> None:
        self.close(error)

    def feed_tags(
        self, tags: ArrayLike, channels: ArrayLike | None = None, until: int | None = None
    ) -> Estimates:
        """Take the stream's next photons, and make at most one correction, from the last completed interval.

        Args:
            tags: As for `Estimator.feed_tags`.
            channels: As for `Estimator.feed_tags`.
            until: A time up to which there are no further tags. It ends an interval without waiting for the
                next photon, and reveals a silence.

        Returns:
            One row per completed interval, or per window with the servo "fixed". Their columns include
            `actuator_output` and `lock_state`.
        """
        try:
            if self._loop.is_stopped:
                raise PhotonestError("this controller has stopped; create a new Controller")
            estimator = self._estimator or self._create_estimator()
            rows = estimator.feed_tags(tags, channels, until)
            self._loop.fill_columns(rows)
            return rows
        except BaseException as error:
            self.close(error)
            raise

    def mark_gap(self) -> None:
        """Record that photons were lost. The output holds until the estimates are valid again."""
        if self._estimator:
            self._estimator.mark_gap()

    def open_run(
        self, source: str | Path | LiveSource, output: Output | None = None, **options: Any
    ) -> LiveRun:
        """Return the `LiveRun` that `run` would use. Call its `run` inside `with controller:`."""
        if self._estimator or self._live_run:
            raise PhotonestError("this controller already has a photon stream; create a new Controller")
        model = self._model.path or self._model.bundle
        self._live_run = LockRun(self._loop, model, source, output, **self._options | options)
        return self._live_run

    def run(
        self,
        source: str | Path | LiveSource,
        output: Output | None = None,
        *,
        duration: Duration | None = None,
        callback: Callback | None = None,
        **options: Any,
    ) -> LockResult:
        """Lock on a live source until it ends, `duration` has passed or `stop` is called.

        Args:
            source: As for `LiveRun`.
            output: A .csv, .jsonl or .h5 file for the rows.
            duration: The time limit, as "60 s" or in seconds.
            callback: Receives new rows after their correction.
            options: The other options of `LiveRun`.

        Returns:
            The counts and warnings of the photon stream and, as `lock`, the controller's `summary`.
        """
        with self:
            result = self.open_run(source, output, callback=callback, **options).run(duration)
        return self.extend_result(result)

    def extend_result(self, result: RunResult) -> LockResult:
        """Return `result` with the controller's `summary`."""
        return LockResult(**vars(result), lock=self.summary)

    def stop(self) -> None:
        """End `run` from a callback or any thread. It then writes `safe`, even with `hold_at_end`."""
        self._loop.is_stopped = True
        if self._live_run:
            self._live_run.stop()

    def close(self, error: BaseException | None = None) -> None:
        """Write `safe`, unless `hold_at_end` applies and there is no `error`. Later calls do nothing.

        Raises:
            ActuatorError: The actuator function failed for the safe value.
        """
        if self._is_closed:
            return
        needs_safe_output = error is not None or self._loop.is_stopped or not self._hold_at_end
        self._is_closed = self._loop.is_stopped = True
        with self._exit_stack:
            if needs_safe_output:
                self._actuator.write_safe_output(error)

    def add_columns(self, table: OutputTable) -> None:
        """Add `actuator_output` and `lock_state` to `table`."""
        self._loop.add_columns(table)

    def _start(self) -> None:
        self._is_started = True
        self._actuator.write(self._actuator.output)

    def _create_estimator(self) -> Estimator:
        if not self._is_started:
            self._start()
        self._estimator = Estimator(self._model.path or self._model.bundle, **self._options)
        self._loop.attach_estimator(self._estimator)
        return self._estimator
