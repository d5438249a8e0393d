"""The optional host of a board that locks by itself."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import RLock

import numpy as np

from photonest.board.driver import TIMEOUT_S
from photonest.board.faults import FAULTS
from photonest.board.interface import CLOCK_MHZ, Register
from photonest.board.lock import configuration
from photonest.board.lock.configuration import Configuration, Gains, Wiring
from photonest.board.lock.connection import create_connection
from photonest.board.lock.port import BoardStatus, LockPort
from photonest.board.lock.registers import Command
from photonest.board.lock.result import BoardLockResult
from photonest.board.lock.session import Session
from photonest.board.lock.timing import check_model_tick
from photonest.board.lock_guard import LockRunningError
from photonest.model.serialization import Model
from photonest.servo.lock_model import open_lock_model
from photonest.streaming.estimates import Callback, Estimates
from photonest.support.errors import PhotonestError
from photonest.support.timebase import Duration, parse_seconds
from photonest.writers.output import Output, open_output

_IDLE_S = 0.01
"""Between two polls that empty the FIFO."""


class BoardLock:
    """Starts, adjusts and supervises the loop in a board's fabric. The loop does not depend on it.

    Opening and closing it, and losing it, change neither the loop's state nor its output.

    Args:
        model: A model from `photonest build --board`. On a PYNQ board, its bitstream must lie beside it.
        board: The serial port of a ULX3S, such as "/dev/ttyUSB0", or "pynq" for the board that runs this.
        hold_on_alarm: Hold the loop while the slow monitor's alarm lasts.
        callback: Called with the rows of each `poll` that has any.
        timeout_s: The timeout of each request to the board, in seconds.

    Raises:
        PhotonestError: The model cannot lock, was trained for another tick, or differs from that of a
            running loop.
    """

    def __init__(
        self,
        model: Model,
        board: str,
        *,
        hold_on_alarm: bool = True,
        callback: Callback | None = None,
        timeout_s: float = TIMEOUT_S,
    ) -> None:
        self._model, self._hold_on_alarm, self.callback = open_lock_model(model), hold_on_alarm, callback
        self.bundle, self.lifetime_s = self._model.bundle, self._model.lifetime_s
        self.source = create_connection(board, parse_seconds(timeout_s, "timeout_s"))
        self._mutex, self._is_detaching = RLock(), False
        self._session: Session | None = None
        try:
            self.source.claim_telemetry()
            core = self.source.open_registers()
            self._port = LockPort(core) if core else None
            self._clock_mhz = self._port.clock_mhz if self._port else float(CLOCK_MHZ)
            check_model_tick(self.bundle, self._clock_mhz)
            configuration.check_lock_capacity(self.bundle)
            if self.is_running:
                self._attach()
        except BaseException:
            self.close()
            raise

    @property
    def is_running(self) -> bool:
        """Whether the board's loop runs, held or not."""
        return self._port is not None and self.get_status().is_running

    def get_status(self) -> BoardStatus:
        """Read the board's state.

        Returns:
            The servo's state, the output and the holds.
        """
        with self._use_port() as port:
            return port.read_status()

    def start(self, gains: Gains, wiring: Wiring | None = None, *, held: bool = False) -> None:
        """Load and test the model, set the output to `gains.safe`, and close the loop.

        Args:
            gains: The actuator and the loop.
            wiring: The pins. By default a Pmod DA3, and no gate.
            held: Keep the output until `resume`.
        """
        settings = configuration.configure_start(self._model, self._clock_mhz, wiring or Wiring(), gains)
        self._start(settings, held=held)

    def start_open_loop(self, output: float, wiring: Wiring | None = None) -> None:
        """Like `start`, but only dither and estimate, as for a measurement of the gain.

        Args:
            output: The constant output, in volts. It remains after `stop`.
            wiring: The pins. By default a Pmod DA3, and no gate.
        """
        settings = configuration.configure_open_loop(self._model, self._clock_mhz, wiring or Wiring(), output)
        self._start(settings, held=True)

    def update(self, gains: Gains, wiring: Wiring | None = None) -> None:
        """Change all gains and limits of the running loop in one clock.

        Args:
            gains: The new values. New limits apply from the next correction on.
            wiring: If given, it must equal the loop's, apart from `dac_clock_mhz`.
        """
        with self._use_port() as port:
            self._check_design(port)
            current = Configuration(port.settings, *map(port.core.read, (Register.WINDOW, Register.STRIDE)))
            port.write_settings(
                configuration.configure_update(self._model, self._clock_mhz, current, wiring, gains)
            )

    def hold(self) -> None:
        """Keep the output constant until `resume` or `stop`, even after this host has gone."""
        with self._use_port() as port:
            port.send_command(Command.HOLD)

    def resume(self) -> None:
        """End a hold, also that of an earlier host's alarm. A present alarm holds the loop again."""
        with self._use_port() as port:
            port.send_command(Command.RESUME | Command.CLEAR_ALARM)
            if self._session:
                self._session.dismiss_alarm()

    def stop(self) -> None:
        """Open the loop, stop the dither, and set the safe output."""
        with self._use_port() as port:
            if self._session:
                self._session.finish()
            port.send_command(Command.STOP)
            self._is_detaching = True

    def poll(self) -> Estimates:
        """Read the telemetry once, run the slow monitor and the filter, and send their results to the board.

        Returns:
            The new rows, with the columns `actuator_output` and `lock_state`. There may be none.
        """
        with self._use_port():
            rows = self._require_session().poll()
        if self.callback and len(rows):
            self.callback(rows)
        return rows

    def run(
        self, duration: Duration | None = None, output: Output | None = None, *, overwrite: bool = False
    ) -> BoardLockResult:
        """Poll until `duration` has passed, or until `detach` or `stop`. The loop continues afterwards.

        Args:
            duration: On the board's clock, such as "60 s". By default, no limit.
            output: A .csv, .jsonl or .h5 file for the rows, or a binary stream for CSV.
            overwrite: Allow `output` to exist.

        Returns:
            The result of `summarize`.
        """
        session = self._require_session()
        duration_s = np.inf if duration is None else parse_seconds(duration, "duration")
        with ExitStack() as stack:
            inputs, write_rows = list(filter(None, [self._model.path])), None
            if output is not None:
                context = open_output(output, session.table, inputs, overwrite, repeatable=False)
                write_rows = stack.enter_context(context)
            with self._use_port():
                end_time_s = session.read_time() + duration_s
            while not self._is_detaching and session.time_s < end_time_s:
                rows = self.poll()
                if write_rows and len(rows):
                    write_rows(rows)
                if session.is_drained:
                    time.sleep(_IDLE_S)
        self._is_detaching = False
        return self.summarize()

    def detach(self) -> None:
        """Make `run` return, and leave the loop as it is. A signal handler or another thread may call it."""
        self._is_detaching = True

    def summarize(self) -> BoardLockResult:
        """Read the board's counters.

        Returns:
            The rows, counters and alarms since this host started the loop or attached to it.
        """
        with self._use_port():
            return self._require_session().summarize()

    def close(self) -> None:
        """Release the board, and leave the loop as it is."""
        self._port = None
        self.source.close()

    def __enter__(self) -> "BoardLock":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def session(self) -> Session:
        """The running totals, which the terminal view shows."""
        return self._require_session()

    def _start(self, config: Configuration, *, held: bool) -> None:
        with self._mutex:
            if self.is_running:
                raise LockRunningError("the board's loop is running already; update or stop it")
            self._port = None
            port = LockPort(self.source.load_model(self.bundle, self._model.path))
            check_model_tick(self.bundle, port.clock_mhz)
            assert self.bundle.monitor
            port.core.write(Register.WINDOW, config.window)
            port.core.write(Register.STRIDE, config.stride)
            port.write_bin_table(self.bundle.monitor.bin_of_code.astype(np.uint32))
            port.write_settings(config.settings)
            # The analysis is loaded first, so that it is ready for the first records.
            session = Session(self._model, port, hold_on_alarm=self._hold_on_alarm)
            port.send_command(
                Command.START | Command.CLEAR_ALARM | (Command.HOLD if held else Command.RESUME)
            )
            self._port, self._session, self._is_detaching = port, session, False

    def _attach(self) -> None:
        with self._use_port() as port:
            self._check_design(port)
            self._session = Session(self._model, port, hold_on_alarm=self._hold_on_alarm)

    def _check_design(self, port: LockPort) -> None:
        if not port.read_status().is_running:
            raise PhotonestError("the board's loop is stopped; start it first")
        actual, expected = port.core.read(Register.DESIGN_ID), self.bundle.network.design_id
        histogram_settings = configuration.compute_histogram_settings(self.bundle)
        if actual != expected or not histogram_settings.items() <= port.settings.items():
            raise PhotonestError(
                f"the board's lock runs design {actual:08x}, but the model is {expected:08x}. Give the model "
                "that it was started with, or stop it with --stop"
            )

    def _require_session(self) -> Session:
        if self._session is None:
            raise PhotonestError("the board's loop is stopped; start it first")
        return self._session

    @contextmanager
    def _use_port(self) -> Iterator[LockPort]:
        with self._mutex:
            if self._port is None:
                raise PhotonestError("the board is closed, or its FPGA holds no lock; start one first")
            try:
                yield self._port
            except FAULTS as fault:
                raise type(fault)(
                    f"{fault}. While the board has power, its loop continues as it was; attach again"
                ) from fault
