"""Window statuses and their classifier."""

import math
from collections.abc import Callable
from enum import IntEnum
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from photonest.model.bundle import Bundle
from photonest.model.delay_code import Ticks
from photonest.model.posterior import PosteriorSummary
from photonest.model.word_format import FLAG_OUT_OF_RANGE, FLAGS_INDEX
from photonest.monitoring.episode import MonitorStatus
from photonest.monitoring.slow_monitor import SlowMonitor, StatusChange
from photonest.streaming.conversion import Rows
from photonest.support.arrays import Float64Array, Int64Array
from photonest.support.errors import PhotonestError
from photonest.support.jit import compile_if_available

Statuses = NDArray[np.uint8]
Causes = NDArray[np.object_]
"""One string per row."""


@lru_cache(maxsize=4)
def repeat_cause(cause: str) -> Causes:
    """Return a read-only, zero-stride array of `cause` that is longer than any batch of rows."""
    return np.broadcast_to(np.array(cause, object), 2**31 // 8 - 1)


NO_CAUSES = repeat_cause("")
REJECTED_CAUSE = "model failed its quality check"
WRONG_PHASE_CAUSE = "wrong modulation phase"
WRONG_PERIOD_CAUSE = "wrong modulation period"
UNEQUAL_GATES_CAUSE = "gates cover the modulation's phases unequally"
_ALARM_FROM_START = np.zeros(1, np.int64)
_NO_LEVELS: Float64Array = np.empty(0)
_NO_FLAGS = np.empty(0, np.bool_)

EDGE_SIGMAS = 1.4
"""A posterior that peaks at a bound of the prior has its mean within about this many sigmas of it."""
EDGE_NATS = 0.5
"""With a posterior head: the log density at a bound is within this of its maximum, as at one sigma."""
EDGE_AVERAGE_WINDOWS = 6
"""Time constant of the moving average of edge windows. While it exceeds 0.5, every window is `edge`."""
_WEAK_EVIDENCE_NATS, _INITIAL_WINDOWS = 0.5, 16
INITIAL_CUSUM_LEVEL = 1.0
"""In nats. A nominal photon stream reduces it to zero within one or two windows."""


class Status(IntEnum):
    """The status of a row, numbered consecutively from 0. Of several, a row gets the highest `severity`."""

    OK = 0
    """No other status applies."""
    EDGE = 1
    """The true value may lie outside the range that the model was trained on."""
    SUSPECT = 2
    """The stream is not yet confirmed nominal, or is anomalous with too little evidence for the alarm."""
    DRIFT = 3
    """The alarm: the delay distribution differs from the training distribution."""
    OUT_OF_RANGE = 4
    """A delay of the window exceeds the maximum delay of the model's table."""
    GAP = 5
    """The first window after lost data."""
    SILENT = 6
    """A live source has timed out. The row represents no window, and its estimates are NaN."""
    AMBIGUOUS = 7
    """The window is otherwise `ok`, but its posterior has separate peaks, so the mean and sigma mislead."""

    @property
    def severity(self) -> float:
        """The status's code, except that `AMBIGUOUS` lies between `OK` and `EDGE`."""
        return 0.5 if self is Status.AMBIGUOUS else float(self)

    @property
    def label(self) -> str:
        """The text of the column `status`, such as "ok"."""
        return self.name.lower()

    def __eq__(self, other: object) -> bool:
        """Also accepts a label such as "ok", and raises `PhotonestError` for an unknown one."""
        return int.__eq__(self, parse_status(other) if isinstance(other, str) else other)

    def __ne__(self, other: object) -> bool:
        return int.__ne__(self, parse_status(other) if isinstance(other, str) else other)

    __hash__ = int.__hash__


def parse_status(label: str) -> Status:
    if (status := Status.__members__.get(label.upper())) is None:
        labels = ", ".join(member.label for member in Status)
        raise PhotonestError(f"unknown status {label!r}; expected one of: {labels}")
    return status


_SEVERITIES = np.array([status.severity for status in Status])


def get_severities(statuses: Statuses) -> Float64Array:
    """Return `Status.severity` for each of `statuses`. It compares with any status but `AMBIGUOUS`."""
    return _SEVERITIES[np.asarray(statuses)]


_OK, _EDGE, _SUSPECT, _DRIFT, _OUT_OF_RANGE = map(int, list(Status)[:5])


def get_edge_bounds(bundle: Bundle) -> Float64Array:
    """Return parameters x (low, high): the ends of the trained ranges beyond which a true value can lie."""
    return np.array([(-np.inf if p.low_is_natural else p.low, p.high) for p in bundle.parameters], float)


def _get_alarm_rate(bundle: Bundle) -> float:
    """The fast alarm and the slow monitor share the stated rate."""
    return bundle.alarm.false_alarm_rate / (2 if bundle.monitor else 1)


def compute_alarm_constants(bundle: Bundle) -> tuple[float, float, float]:
    """In nats: the fast alarm's offset for the first windows, its later one and its threshold."""
    offset, monitor = bundle.alarm.offset, bundle.monitor
    # Weak evidence is left to a slow monitor that sees all of it, and can tell whether it is harmful.
    is_exact = monitor and monitor.variance_inflation == 1 and monitor.reference_count > 1e7
    return offset, offset + _WEAK_EVIDENCE_NATS * bool(is_exact), -math.log(_get_alarm_rate(bundle))


class WindowClassifier:
    """Assigns statuses to one stream's windows, from the network's drift score and the slow monitor.

    The score's alarm is a CUSUM: evidence for a fault accumulates in a non-negative level. The alarm
    is raised when the level reaches its threshold, and cleared when it returns to zero. Overlapping
    windows share their evidence, so only windows that do not overlap count.

    Args:
        time_per_unit: The factor from the `times` of `classify_windows` to the rows' time unit.
    """

    def __init__(self, bundle: Bundle, window: int, stride: int, time_per_unit: float = 1.0) -> None:
        alarm, monitor, self._stride = bundle.alarm, bundle.monitor, stride
        self.slow: SlowMonitor | None = None
        if monitor:
            self.slow = SlowMonitor(
                monitor, bundle.network.code, _get_alarm_rate(bundle) / window, time_per_unit
            )
        self._is_rejected, self._was_alarmed = bundle.rejection_reason is not None, False
        (*offsets, threshold), spacing = compute_alarm_constants(bundle), -(-window // stride)
        self._constants = np.array(
            [alarm.slope, alarm.cap, *offsets, alarm.suspect_score, threshold, spacing]
        )
        self._bounds = get_edge_bounds(bundle)
        self.levels: Float64Array | None = None
        """After `record_levels`, the alarm's level at each of the latest windows, from 0 to 1."""
        # CUSUM level, status, moving average of edge windows, windows to skip before the next update, and
        # updates.
        self._state = np.array([INITIAL_CUSUM_LEVEL, _SUSPECT, 0, 0, 0])
        self._classify = _get_compiled_classifier()

    def record_levels(self) -> None:
        self.levels = _NO_LEVELS
        if self.slow:
            self.slow.levels = [0.0]

    def observe_delays(self, ticks: Ticks, times: NDArray[Any]) -> None:
        """Update the slow monitor with delays that end at `times` and complete no window."""
        if self.slow:
            self.slow.update(ticks, times, _ALARM_FROM_START if self._was_alarmed else None)

    def observe_histograms(self, histograms: Int64Array, end_times: Float64Array) -> list[StatusChange]:
        """Like `observe_delays`, for blocks x bins. Returns the monitor's changes, at counts of blocks."""
        return self.slow.update_histograms(histograms, end_times, self._was_alarmed) if self.slow else []

    def classify_windows(
        self,
        words: Int64Array,
        rows: Rows,
        ticks: Ticks,
        times: NDArray[Any],
        first_end: int,
        summary: PosteriorSummary | None,
    ) -> tuple[Statuses, Causes]:
        """Return the statuses and causes of the windows that new delays complete.

        Args:
            words: The windows' result words.
            rows: The decoded result words.
            ticks: The new delays, which end at `times`.
            first_end: The number of new delays that completes the first window.
            summary: The posterior head's results, which replace the means and sigmas of `rows`.
        """
        edge_flags: Any = _NO_FLAGS
        if summary:
            edge_flags = ((summary.bound_depths < EDGE_NATS) & np.isfinite(self._bounds)).any(axis=1)
        statuses, base_statuses = np.empty(len(words), np.uint8), np.empty(len(words), np.uint8)
        levels = _NO_LEVELS
        if self.levels is not None:
            levels = self.levels = np.empty(len(words))
        alarm_count = self._classify(
            words,
            *rows[2:],
            edge_flags,
            self._constants,
            self._bounds,
            self._state,
            statuses,
            base_statuses,
            levels,
        )
        causes = NO_CAUSES[: len(words)]
        if self._is_rejected:
            causes = repeat_cause(REJECTED_CAUSE)[: len(words)]
            np.maximum(statuses, _SUSPECT, out=statuses)
        if not (slow := self.slow) or self._is_rejected:
            return statuses, causes
        alarmed_ranges = None
        if alarm_count or self._was_alarmed:
            is_alarmed = np.concatenate([[False, self._was_alarmed], statuses == _DRIFT])
            alarmed_ranges = first_end + (np.flatnonzero(np.diff(is_alarmed)) - 1) * self._stride
            alarmed_ranges[: int(self._was_alarmed)] = 0
            self._was_alarmed = bool(is_alarmed[-1])
        changes = [(0, slow.status, slow.cause), *slow.update(ticks, times, alarmed_ranges)]
        if slow.levels:
            # The list ends with the latest block, so it is indexed from its end.
            ends = slow.history.delay_count - len(ticks) + first_end + self._stride * np.arange(len(words))
            slow_levels = np.array(slow.levels)[
                ends // slow.model.block_length - slow.history.block_count - 1
            ]
            np.minimum(np.maximum(levels, slow_levels), 1, out=levels)
            del slow.levels[:-1]
        if len(changes) == 1 and slow.status == MonitorStatus.NOMINAL:
            return statuses, causes
        starts = [max(-(-(delay_count - first_end) // self._stride), 0) for delay_count, _, _ in changes]
        for start, stop, (_, status, cause) in zip(starts, [*starts[1:], len(words)], changes, strict=True):
            if status == MonitorStatus.TOLERATED:
                statuses[start:stop], levels[start:stop] = base_statuses[start:stop], 0
            elif status != MonitorStatus.NOMINAL:
                min_status = _DRIFT if status == MonitorStatus.ALARM else _SUSPECT
                np.maximum(statuses[start:stop], min_status, out=statuses[start:stop])
            if cause and start == 0 and stop >= len(words):
                causes = repeat_cause(cause)[: len(words)]
            elif cause:
                causes = causes if causes.flags.writeable else causes.copy()
                causes[start:stop] = cause
        return statuses, causes


def _classify_windows(
    words: Int64Array,
    means: Float64Array,
    sigmas: Float64Array,
    scores: Float64Array,
    edge_flags: NDArray[np.bool_],
    constants: Float64Array,
    bounds: Float64Array,
    state: Float64Array,
    statuses: Statuses,
    base_statuses: Statuses,
    levels: Float64Array,
) -> int:
    """Fill `statuses`, `base_statuses`, which ignore the drift score, and `levels`, unless it is empty.

    `edge_flags`, unless it is empty, replaces the comparison of `means` and `sigmas` with `bounds`.

    Returns:
        The number of alarmed rows.
    """
    alarm_count = 0
    slope, cap, initial_offset, later_offset, suspect_score, threshold, spacing = constants
    level, status, edge_fraction, skip_count = state[0], int(state[1]), state[2], state[3]
    for row in range(len(scores)):
        is_at_edge = False
        for index in range(len(bounds)):
            margin = min(means[row, index] - bounds[index, 0], bounds[index, 1] - means[row, index])
            is_at_edge |= margin < EDGE_SIGMAS * sigmas[row, index]
        if len(edge_flags):
            is_at_edge = edge_flags[row]
        if scores[row] > suspect_score:
            status = max(status, _SUSPECT)
        if skip_count == 0:
            skip_count = spacing
            edge_fraction += (is_at_edge - edge_fraction) / EDGE_AVERAGE_WINDOWS
            # The first `ok` of a stream needs evidence at the calibrated offset.
            state[4] += 1
            offset = initial_offset if state[4] <= _INITIAL_WINDOWS else later_offset
            level = min(max(level + min(slope * scores[row], cap) - offset, 0.0), threshold)
            if level == threshold:
                status = _DRIFT
            elif level == 0 and scores[row] <= suspect_score:
                status = _OK
        skip_count -= 1
        is_out_of_range = words[row, FLAGS_INDEX] & FLAG_OUT_OF_RANGE
        base_statuses[row] = _OUT_OF_RANGE if is_out_of_range else _EDGE * (is_at_edge or edge_fraction > 0.5)
        statuses[row] = max(status, base_statuses[row])
        alarm_count += status == _DRIFT
        if len(levels):
            levels[row] = level / threshold
    state[0], state[1], state[2], state[3] = level, status, edge_fraction, skip_count
    return alarm_count


@cache
def _get_compiled_classifier() -> Callable[..., int]:
    """Deferred, so that importing `Status` does not import Numba."""
    return compile_if_available(_classify_windows)
