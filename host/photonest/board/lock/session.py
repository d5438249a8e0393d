"""One host's attachment to a running loop: it reads the telemetry, and writes back what it concludes."""

import time

import numpy as np

from photonest.board.interface import Register
from photonest.board.lock.port import LockPort
from photonest.board.lock.registers import COUNTERS, Command
from photonest.board.lock.result import BoardLockResult
from photonest.board.lock.supervisor import Supervisor
from photonest.board.lock.telemetry import TelemetryParser
from photonest.board.serial_protocol import MAX_RESPONSE_WORDS
from photonest.servo.lock_model import LockModel
from photonest.servo.state import get_lock_state
from photonest.streaming.estimates import Estimates
from photonest.streaming.status import Status
from photonest.support.errors import PhotonestError

TRACKED_TIMEOUT_S = 2.0
"""After this long without a new value, the board gives the network the tracked quantity's prior."""
SILENCE_S = 1.0
STATUS_INTERVAL_S = 0.25
"""The status and the counters take ten requests, so they are not read at every poll."""


class Session:
    """Starts from the present: what the FIFO holds is discarded. The loop may also be about to start."""

    def __init__(self, model: LockModel, port: LockPort, *, hold_on_alarm: bool) -> None:
        bundle, self.status = model.bundle, port.read_status()
        assert bundle.monitor
        self._model, self._port, self._hold_on_alarm = model, port, hold_on_alarm
        self._is_holding = self.status.is_running and self.status.is_held_by_alarm
        window = port.core.read(Register.WINDOW)
        self._supervisor = Supervisor(bundle, port.clock_mhz, port.volts_per_code, window, self._is_holding)
        self._parser = TelemetryParser(bundle.monitor.bin_count, bundle.monitor.block_length)
        self.table = self._supervisor.table
        self._supervisor.process(self._parser.parse(np.empty(0, np.uint32)))  # Loads the compiled code.
        port.send_command(Command.FLUSH)

        self.counters = dict.fromkeys(COUNTERS, 0)
        """The increase of each, as of the latest status."""
        self._raw_counters = port.read_counters() if self.status.is_running else self.counters.copy()
        self._timer = port.read_timer()
        self._start_time_s = self._row_time_s = self._record_time_s = self.time_s
        self._status_deadline, self._is_finished = 0.0, False
        self.counts = np.zeros(len(Status), np.int64)
        """Rows by status."""
        self._next_window, self._ok_sum = 0, 0.0
        self.is_drained, self.lag_s = True, 0.0

    @property
    def time_s(self) -> float:
        """The latest reading of the board's clock, which counts from the loop's start."""
        return self._timer * self._port.timer_unit_s

    def read_time(self) -> float:
        self._timer += (self._port.read_timer() - self._timer) % 2**32
        return self.time_s

    def poll(self) -> Estimates:
        if self._is_finished:
            return Estimates.create_filled(self.table, 0)
        if time.monotonic() >= self._status_deadline:
            self._read_status()
        words = self._port.read_telemetry(MAX_RESPONSE_WORDS)
        self.is_drained = len(words) < MAX_RESPONSE_WORDS
        records = self._parser.parse(words)
        rows = self._supervisor.process(records)
        is_holding = self._supervisor.is_alarmed and (self._hold_on_alarm or self._is_holding)
        if is_holding != self._is_holding:
            self._port.send_command(Command.RAISE_ALARM if is_holding else Command.CLEAR_ALARM)
            self._is_holding = is_holding
        if len(records.block_clocks):
            # Old records, as after a suspension of this process, give no present value.
            age_s = self.time_s - int(records.block_clocks[-1]) * 1e-6 / self._port.clock_mhz
            fields = self._supervisor.tracked_fields
            if fields is not None and age_s < TRACKED_TIMEOUT_S:
                self._port.write_tracked_fields(fields, TRACKED_TIMEOUT_S)
        if len(rows):
            self._next_window, self._row_time_s = int(rows.window[-1]) + 1, float(rows.time[-1])
            self._ok_sum += float(rows.means[rows.status == Status.OK].sum())
        elif not len(words) and self.time_s - self._row_time_s >= SILENCE_S:
            rows, self._row_time_s = self._create_silent_row(), self.time_s
        self.lag_s = 0.0 if self.is_drained else max(self.time_s - self._row_time_s, 0.0)
        self.counts += np.bincount(rows.status, minlength=len(Status))
        return rows

    def dismiss_alarm(self) -> None:
        """Record that the board's alarm hold has been cleared."""
        self._is_holding = False
        self._supervisor.dismiss_earlier_alarm()

    def finish(self) -> None:
        """Take the last reading of the board's clock, which a stop clears."""
        if not self._is_finished and self._port.read_status().is_running:
            self._read_status()
        self._is_finished = True

    def summarize(self) -> BoardLockResult:
        if not self._is_finished:
            self._read_status()
        ok_count = int(self.counts[Status.OK])
        mean = self._ok_sum / ok_count if ok_count else None
        return BoardLockResult(
            status=self._port.read_status(),
            duration_s=self.time_s - self._start_time_s,
            counters=self.counters.copy(),
            rows_by_status={
                status.label: int(self.counts[status]) for status in Status if self.counts[status]
            },
            mean_estimate=mean,
            mean_estimate_text="" if mean is None else self._model.format_value(mean),
            alarm_causes=[alarm.diagnosis.description for alarm in self._supervisor.monitor.alarms],
        )

    def _read_status(self) -> None:
        port, self.status = self._port, self._port.read_status()
        if not self.status.is_running:
            raise PhotonestError("the board's loop has stopped: it was stopped by another command, or reset")
        if self._is_holding and not self.status.is_held_by_alarm:  # Another process has resumed the loop.
            self.dismiss_alarm()
        self.read_time()
        raw_counters = port.read_counters()
        for name, count in raw_counters.items():
            self.counters[name] += (count - self._raw_counters[name]) % 2**32
        self._raw_counters, self._status_deadline = raw_counters, time.monotonic() + STATUS_INTERVAL_S

    def _create_silent_row(self) -> Estimates:
        row = Estimates.create_silence(self.table, self._next_window, self.time_s)
        row.actuator_output = np.array([self.status.output])
        row.lock_state = np.array([get_lock_state(self.status.state)], float)
        return row
