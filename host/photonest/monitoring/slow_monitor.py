"""Detects over many windows that the experiment file does not describe the delays, and records alarms."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from photonest.model.delay_code import DelayCode, Ticks
from photonest.model.monitor_model import MonitorModel
from photonest.monitoring.cusum import CusumDetector
from photonest.monitoring.diagnosis import Diagnosis
from photonest.monitoring.episode import Episode, MonitorStatus
from photonest.monitoring.history import MAX_APPENDED_BLOCKS, RETAINED_BLOCKS, BlockHistory
from photonest.monitoring.kernels import TRIGGERED
from photonest.support.arrays import Int64Array

MAX_STORED_ALARMS = 1000
_SCORE_ALARM, _TOLERANT_ALARM = np.uint8(4), np.uint8(8)
"""Flags that are added to the state of the strict bank."""

StatusChange = tuple[int, MonitorStatus, str]
"""A position, and the status and cause from there on."""


@dataclass(frozen=True)
class Alarm:
    """A time during which rows had the status `drift`. Times are in the unit of `Estimates.time`."""

    onset_time: float
    """The estimated start of the fault. Rows from here on may be wrong whatever their status."""
    alarm_time: float
    end_time: float | None
    """None while the alarm lasts."""
    diagnosis: Diagnosis


class SlowMonitor:
    """The slow monitor of one stream. Its results do not depend on how the stream is cut into chunks.

    Args:
        false_alarm_rate: for each delay.
        time_per_unit: converts the times that `update` takes into those of `Alarm`.
    """

    def __init__(
        self, model: MonitorModel, code: DelayCode, false_alarm_rate: float, time_per_unit: float
    ) -> None:
        self.model, self.history = model, BlockHistory(model, code)
        self._time_per_unit = time_per_unit
        self._strict, *self._tolerant_detectors = (
            CusumDetector(bank, self.history, false_alarm_rate * model.block_length)
            for bank in (model.strict_bank, *model.tolerant_banks)
        )
        self._boundary_times = np.zeros(len(self.history.ring))
        self.status, self.cause = MonitorStatus.NOMINAL, ""
        """After the latest complete block."""
        self.alarms: deque[Alarm] = deque(maxlen=MAX_STORED_ALARMS)
        self.alarm_count = self._alarm_onset = self._previous_alarm_end = 0
        self.levels: list[float] | None = None
        """If it is a list, each block's level is appended to it, as a fraction of the alarm's threshold."""
        self._episode: Episode | None = None
        self._tolerant: CusumDetector | None = None

    @property
    def mismatch(self) -> Diagnosis | None:
        """The harmless difference from the experiment file that is being tolerated."""
        return self._episode.mismatch if self._episode else None

    def update(
        self, ticks: Ticks, times: NDArray[Any], alarmed_ranges: Int64Array | None
    ) -> list[StatusChange]:
        """Take the stream's next delays.

        Args:
            times: the time at which each delay ends.
            alarmed_ranges: ascending counts of these delays at which the network's alarm rises and falls in
                turn. None if it stays down.

        Returns:
            Each change of `status` or `cause`, at a count of these delays.
        """
        history, length = self.history, self.model.block_length
        first_delay, changes = history.delay_count, []
        if not first_delay and len(times):
            self._boundary_times[0] = times[0]
        for offset in range(0, len(ticks), MAX_APPENDED_BLOCKS * length):
            start = history.block_count
            history.append(ticks[offset : offset + MAX_APPENDED_BLOCKS * length])
            if (stop := history.block_count) == start:
                break
            first_end, last_end = (start + 1) * length - first_delay, stop * length - first_delay
            end_times, alarm_mask = times[first_end - 1 : last_end : length], None
            if alarmed_ranges is not None:
                ends = np.arange(first_end, last_end + 1, length)
                alarm_mask = np.searchsorted(alarmed_ranges, ends, "right") % 2 == 1
            for block, status, cause in self._process_blocks(start, end_times, alarm_mask):
                changes.append((block * length - first_delay, status, cause))
        return changes

    def update_histograms(
        self, histograms: Int64Array, end_times: NDArray[Any], is_score_alarmed: bool
    ) -> list[StatusChange]:
        """Like `update`, for a stream that arrives as blocks x bins. Blocks may be missing in between.

        Returns:
            Each change of `status` or `cause`, at a count of these blocks.
        """
        first_block, changes = self.history.block_count, []
        if not first_block and len(end_times):
            self._boundary_times[0] = end_times[0]
        for offset in range(0, len(histograms), MAX_APPENDED_BLOCKS):
            part = slice(offset, offset + MAX_APPENDED_BLOCKS)
            self.history.append_histograms(histograms[part])
            alarm_mask = np.full(len(end_times[part]), is_score_alarmed)
            for block, status, cause in self._process_blocks(
                first_block + offset, end_times[part], alarm_mask
            ):
                changes.append((block - first_block, status, cause))
        return changes

    def _process_blocks(
        self, start: int, end_times: NDArray[Any], alarm_mask: NDArray[np.bool_] | None
    ) -> Iterable[StatusChange]:
        """Take the history's newest blocks, from `start` on. `alarm_mask` is the network's alarm at each."""
        stop, ring = start + len(end_times), self._boundary_times
        offset = (start + 1) % len(ring)
        if offset + len(end_times) <= len(ring):  # A slice is several times faster than indices.
            ring[offset : offset + len(end_times)] = end_times
        else:
            ring[np.arange(start + 1, stop + 1) % len(ring)] = end_times
        states = self._strict.advance(start, stop)
        if self.levels is not None:
            self.levels += self._strict.get_relative_levels().tolist()
        if alarm_mask is not None:
            states[alarm_mask] += _SCORE_ALARM
        return self._classify_blocks(start, states) if self._episode or np.count_nonzero(states) else ()

    def _classify_blocks(self, start: int, states: NDArray[np.uint8]) -> Iterator[StatusChange]:
        """Visit only the blocks from `start` on at which `states` changes or a diagnosis is due."""
        stop, block = start + len(states), start
        if self._tolerant:
            states[self._tolerant.advance(start, stop) == TRIGGERED] += _TOLERANT_ALARM
        while block < stop:
            remaining, block = states[block - start :], block + 1
            if self._episode or remaining[0] % _TOLERANT_ALARM:
                previous = self.status, self.cause
                self._advance_episode(block, remaining)
                if (self.status, self.cause) != previous:
                    yield block, self.status, self.cause
            differing = (remaining != remaining[0]).nonzero()[0]
            block = block + int(differing[0]) - 1 if len(differing) else stop
            if self._episode:
                block = min(block, self._episode.next_diagnosis - 1)
        if self.status == MonitorStatus.ALARM:
            self.history.exclude_blocks(self._alarm_onset, stop)

    def _advance_episode(self, block: int, states: NDArray[np.uint8]) -> None:
        """`states` starts with the state after `block`. A change of the tolerant bank updates its flags."""
        strict_state = int(states[0] % _SCORE_ALARM)
        if not (episode := self._episode):
            earliest = max(self._previous_alarm_end, block - RETAINED_BLOCKS)
            onset = self._strict.estimate_onset(earliest, block) if strict_state else block - 1
            episode = Episode(self.history, self._tolerant_detectors, earliest, onset, block)
        episode.update_diagnosis(block)
        if episode.tolerant_detector is not self._tolerant:
            self._tolerant = episode.tolerant_detector
            states &= ~_TOLERANT_ALARM
            if self._tolerant:
                self._tolerant.reset()
                replay_start = max(min(episode.onset, block - 1), block - RETAINED_BLOCKS)
                replayed = self._tolerant.advance(replay_start, block - 1 + len(states))
                states[replayed[-len(states) :] == TRIGGERED] += _TOLERANT_ALARM
        episode.update_status(
            block, strict_state, bool(states[0] & _SCORE_ALARM), bool(states[0] & _TOLERANT_ALARM)
        )
        self._record_alarm(block, episode)
        self._episode, self.status = episode if episode.is_open else None, episode.status
        self.cause = episode.diagnosis.description if episode.status == MonitorStatus.ALARM else ""

    def _record_alarm(self, block: int, episode: Episode) -> None:
        was_alarm, is_alarm = (status == MonitorStatus.ALARM for status in (self.status, episode.status))
        if is_alarm and not was_alarm:
            self._alarm_onset = max(episode.onset, block - RETAINED_BLOCKS)
            onset_time = self._get_time(self._alarm_onset)
            self.alarms.append(Alarm(onset_time, self._get_time(block), None, episode.diagnosis))
            self.alarm_count += 1
        elif was_alarm and episode.diagnosis.evidence >= self.alarms[-1].diagnosis.evidence:
            self.alarms[-1] = replace(self.alarms[-1], diagnosis=episode.diagnosis)
        if was_alarm and not is_alarm:
            self.alarms[-1] = replace(self.alarms[-1], end_time=self._get_time(block))
            self.history.exclude_blocks(self._alarm_onset, block)
            self._previous_alarm_end = block

    def _get_time(self, block: int) -> float:
        return float(self._boundary_times[block % len(self._boundary_times)] * self._time_per_unit)
