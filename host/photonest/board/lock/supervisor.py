"""Runs the slow monitor and the tracked quantity's filter on a board's telemetry, and makes its rows."""

import numpy as np

from photonest.board.interface import FLAG_GAP
from photonest.board.lock.telemetry import Records
from photonest.model import tracked_input
from photonest.model.bundle import Bundle
from photonest.model.word_format import FLAG_OUT_OF_RANGE, FLAGS_INDEX
from photonest.monitoring.episode import MonitorStatus
from photonest.monitoring.slow_monitor import StatusChange
from photonest.servo.settings import ServoState
from photonest.servo.state import get_lock_state
from photonest.streaming.columns import Column, OutputTable
from photonest.streaming.estimates import Estimates
from photonest.streaming.status import Status, WindowClassifier
from photonest.support.arrays import Float64Array, Int64Array
from photonest.support.jit import HAS_NUMBA
from photonest.tracking.quantity_filter import RESET_PERIOD, QuantityFilter, describe_posteriors

_MAX_INTERPRETED_BLOCKS = 2
"""Without Numba, the filter takes only the newest blocks of a call, so that the monitor keeps up."""
_MIN_STATUSES = {MonitorStatus.ALARM: Status.DRIFT, MonitorStatus.SUSPECT: Status.SUSPECT}
_LOCK_STATES = np.array([get_lock_state(state) for state in ServoState], float)
_NO_TICKS, _NO_TIMES = np.empty(0, np.uint32), np.empty(0)


class Supervisor:
    """The analysis of one attachment to a running loop.

    Args:
        window: The core's window length. The telemetry has about one estimate for each such length.
        has_earlier_alarm: An earlier host left the loop held by its alarm.
    """

    def __init__(
        self, bundle: Bundle, clock_mhz: float, volts_per_code: float, window: int, has_earlier_alarm: bool
    ) -> None:
        assert bundle.monitor and bundle.lifetime_s
        self._bundle, self._clock_s, self._volts_per_code = bundle, 1e-6 / clock_mhz, volts_per_code
        self._classifier = WindowClassifier(bundle, window, window)
        assert self._classifier.slow
        self.monitor = self._classifier.slow
        self._filter = QuantityFilter(bundle, bundle.lifetime_s) if bundle.tracked else None
        self.tracked_fields: int | None = None
        """The filter's latest posterior, as the board takes it."""
        self.table = OutputTable(bundle, bundle.lifetime_s)
        self.table.add_columns(
            Column("actuator_output", 6, "actuator_output"), Column("lock_state", 0, "lock_state")
        )
        # A new monitor knows nothing of the fault, so it gets the time that its slowest table needs.
        self._release_block = int(bundle.monitor.strict_bank.hold_blocks.max()) * has_earlier_alarm

    @property
    def is_alarmed(self) -> bool:
        is_unconfirmed = self.monitor.history.block_count < self._release_block
        return is_unconfirmed or self.monitor.status == MonitorStatus.ALARM

    def dismiss_earlier_alarm(self) -> None:
        self._release_block = 0

    def process(self, records: Records) -> Estimates:
        """Update the monitor and the filter with the histograms, and return a row for each estimate."""
        block_times, first_delay = (
            records.block_clocks.astype(np.float64) * self._clock_s,
            self.monitor.history.delay_count,
        )
        changes = [(0, self.monitor.status, self.monitor.cause)]
        changes += self._classifier.observe_histograms(records.histograms, block_times)
        if self._filter and len(block_times):
            start = 0 if HAS_NUMBA else -_MAX_INTERPRETED_BLOCKS
            word = self._filter.update_histograms(records.histograms[start:], block_times[start:])
            self.tracked_fields = word >> self._bundle.network.code.input_fields[0][0]
            is_check_due = self.monitor.history.delay_count // RESET_PERIOD > first_delay // RESET_PERIOD
            if is_check_due and self.monitor.status == MonitorStatus.ALARM:
                self._filter.reset()
        rows = self._create_rows(records.estimates)
        self._apply_changes(rows, changes, np.append(-np.inf, block_times))
        return rows

    def _create_rows(self, fields: dict[str, Int64Array]) -> Estimates:
        bundle, layout = self._bundle, self._bundle.network.layout
        words = np.zeros((len(fields["index"]), layout.word_count), np.int64)
        for name in ("mean", "variance", "drift"):
            words[:, layout.offsets[name]] = fields[name]
        words[:, FLAGS_INDEX] = fields["flags"] & FLAG_OUT_OF_RANGE
        columns = (
            fields["index"],
            fields["clock_count"].astype(np.float64) * self._clock_s,
            *bundle.decode(words),
        )
        statuses, causes = self._classifier.classify_windows(words, columns, _NO_TICKS, _NO_TIMES, 0, None)
        min_statuses = [
            Status.GAP * (fields["flags"] & FLAG_GAP > 0),
            Status.DRIFT * ((fields["state"] == ServoState.DRIFT) | (fields["held_by_alarm"] > 0)),
        ]
        rows = Estimates(*columns, statuses, causes, self.table)
        if bundle.tracked:
            levels, values = np.divmod(fields["tracked_fields"], 2**tracked_input.VALUE_BITS)
            posteriors = np.column_stack([tracked_input.POSITIONS[values], tracked_input.STDS[levels]])
            rows.quantity_means, rows.quantity_sigmas, is_at_edge = describe_posteriors(bundle, posteriors)
            min_statuses.append(Status.EDGE * is_at_edge[:, 0])
        statuses[:] = np.max([statuses, *min_statuses], axis=0)
        rows.actuator_output = fields["output_code"].astype(np.float64) * self._volts_per_code
        rows.lock_state = _LOCK_STATES[fields["state"]]
        return rows

    @staticmethod
    def _apply_changes(rows: Estimates, changes: list[StatusChange], boundary_times: Float64Array) -> None:
        """The classifier has applied the monitor's latest status. Add the one at each row's time."""
        starts = np.searchsorted(rows.time, [boundary_times[position] for position, _, _ in changes])
        statuses = np.asarray(rows.status)
        for start, stop, (_, status, cause) in zip(starts, starts[1:], changes, strict=False):
            statuses[start:stop] = np.maximum(statuses[start:stop], _MIN_STATUSES.get(status, Status.OK))
            if cause:
                rows.cause = rows.cause.copy()
                rows.cause[start:stop] = cause
