"""Connects an estimator, fed directly or by a live run, to the feedback, and adds the lock's columns."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from photonest.control.actuator import Actuator
from photonest.control.feedback import Feedback
from photonest.control.state import LockSummary
from photonest.live.session import LiveRun
from photonest.readers.source import Source
from photonest.servo.lock_model import LockModel
from photonest.servo.state import LockState
from photonest.streaming.columns import Column, OutputTable
from photonest.streaming.estimates import Callback, Estimates
from photonest.streaming.estimator import Estimator
from photonest.streaming.status import Status

_MAX_LAG_S = 0.02
"""While queued photons are older than this plus the delay, the posterior is too stale to act on."""
_OUTPUT_DIGITS = 7
_GAP, _SILENT = int(Status.GAP), int(Status.SILENT)


class ControlLoop:
    """The loop of one photon stream. `settings` are the keywords of `Feedback`."""

    def __init__(self, model: LockModel, actuator: Actuator, **settings: float) -> None:
        self._model, self.actuator, self._settings = model, actuator, settings
        self._summary, self._state_seconds = LockSummary(actuator.output), [0.0] * len(LockState)
        self._feedback: Feedback | None = None
        self._is_unreliable: Callable[[], bool] | None = None
        self.is_stopped = False
        self._delay_count, self._exposure_s = 0, 0.0
        self._latest_columns = actuator.output, self.state

    @property
    def state(self) -> LockState:
        if self.is_stopped:
            return LockState.STOPPED
        return self._feedback.state if self._feedback else LockState.CHECKING

    def get_summary(self) -> LockSummary:
        times = zip(LockState, self._state_seconds, strict=True)
        seconds = {state.label: time for state, time in times if time}
        actuator = self.actuator
        return replace(
            self._summary, output=actuator.output, is_safe=actuator.is_safe, seconds_by_state=seconds
        )

    def attach_estimator(self, estimator: Estimator, is_unreliable: Callable[[], bool] | None = None) -> None:
        """Act on the intervals of `estimator`, except while `is_unreliable` returns True."""
        self.add_columns(estimator.table)
        estimator.set_posterior_callback(self._handle_interval)
        self._feedback = Feedback(self._model, estimator, self.actuator, self._summary, **self._settings)
        self._is_unreliable = is_unreliable

    def add_columns(self, table: OutputTable) -> None:
        decimals = _OUTPUT_DIGITS - math.ceil(math.log10(self.actuator.high - self.actuator.low))
        table.add_columns(
            Column("actuator_output", min(max(decimals, 1), 16), "actuator_output"),
            Column("lock_state", 0, "lock_state"),
        )

    def fill_columns(self, rows: Estimates) -> None:
        """Only the last of `rows` has caused a command."""
        columns = np.empty((2, len(rows.time)))
        if len(rows.time):
            columns[0], columns[1] = self._latest_columns
            columns[:, -1] = self._latest_columns = self.actuator.output, self.state
        rows.actuator_output, rows.lock_state = columns[0], columns[1]

    def report_silence(self, time: float) -> None:
        """Act on a source that has delivered nothing since `time`."""
        self._handle_interval(time, _SILENT, math.nan, math.nan, self._delay_count, self._exposure_s)

    def _handle_interval(
        self, time: float, status: int, mean: float, sigma: float, delay_count: int, exposure_s: float
    ) -> None:
        """The estimator's `PosteriorCallback`."""
        count, duration_s = delay_count - self._delay_count, exposure_s - self._exposure_s
        if math.isnan(mean):
            status = _SILENT
        elif duration_s <= 0 or (self._is_unreliable and self._is_unreliable()):
            status = _GAP
        if self._feedback and not self.is_stopped:
            self._state_seconds[self._feedback.state] += duration_s
            self._feedback.update(time, status, sigma, count, duration_s)
        self._delay_count, self._exposure_s = delay_count, exposure_s


class LockRun(LiveRun):
    """A live run that drives `loop` before its callback and its output."""

    def __init__(self, loop: ControlLoop, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._loop = loop
        loop.add_columns(self._run.table)

    def _is_unreliable(self) -> bool:
        """Whether the photons being processed are stale, or may span a loss."""
        is_stale = self.lag_s > _MAX_LAG_S + self._loop.actuator.delay_s
        return is_stale or bool(self._run.source.statistics.unplaced_losses)

    def _start(self, source: Source) -> None:
        super()._start(source)
        self._loop.attach_estimator(self._run.estimator, self._is_unreliable)

    def _deliver(self, estimates: Estimates, write: Callback | None) -> None:
        # Only the row of a timeout, which has not passed through the tracker, has no drift score.
        if math.isnan(estimates.drift_score.item(-1)):
            self._loop.report_silence(estimates.time.item(-1))
        self._loop.fill_columns(estimates)
        super()._deliver(estimates, write)
