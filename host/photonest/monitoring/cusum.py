"""A bank of CUSUM detectors on one stream."""

import math

import numpy as np
from numpy.typing import NDArray

from photonest.model.monitor_model import EVIDENCE_BITS, PHASE_SWING_NATS, CusumBank
from photonest.monitoring.history import RETAINED_BLOCKS, BlockHistory, load_kernels
from photonest.monitoring.kernels import CLEAR
from photonest.support.arrays import Float64Array

_ELEVATED_NATS = 7.0
"""Above the logarithm of the table count: at most one nominal block in a thousand reaches this level."""


class CusumDetector:
    """If exp(evidence) has a mean of at most 1, each table needs exp(threshold) blocks on average to alarm.

    Args:
        false_alarm_rate: of the whole bank, for each block.
    """

    def __init__(self, bank: CusumBank, history: BlockHistory, false_alarm_rate: float) -> None:
        self._bank, self._history, self._kernels = bank, history, load_kernels()
        log_table_count = math.log(max(len(bank.shifts), 1))
        alarm = log_table_count - math.log(min(false_alarm_rate, 0.1))
        alarm += PHASE_SWING_NATS * (history.model.phase_count > 1)
        nats = (max(alarm / 2, log_table_count + 3), log_table_count + _ELEVATED_NATS, alarm, 1.5 * alarm)
        self._thresholds = np.array(
            [round(value * 2**10) << (EVIDENCE_BITS - 10) for value in nats], np.int64
        )
        self._levels, self._hold = np.zeros(len(bank.shifts), np.int64), np.zeros(1, np.int64)

    def reset(self) -> None:
        self._levels[:], self._hold[:] = 0, 0

    def advance(self, start: int, stop: int) -> NDArray[np.uint8]:
        """Take the blocks from `start` up to `stop`, and return the state after each."""
        bank, kernels = self._bank, self._kernels
        if not len(bank.shifts):
            self._evidence = np.zeros((stop - start, 1), np.int64)
            return np.full(stop - start, CLEAR, np.uint8)
        evidence = kernels.compute_evidence(
            self._history.ring, start, stop, bank.weights, bank.shifts, bank.offsets
        )
        self._evidence = evidence
        return kernels.update_levels(evidence, bank.hold_blocks, self._thresholds, self._levels, self._hold)

    def get_relative_levels(self) -> Float64Array:
        """Return the highest level after each block of the last `advance`, over the alarm's threshold."""
        return self._evidence[:, 0] / self._thresholds.item(2)

    def estimate_onset(self, earliest: int, stop: int) -> int:
        """The most likely first block of a fault that lasts up to the block `stop`."""
        bank, start = self._bank, max(earliest, stop - RETAINED_BLOCKS)
        if not len(bank.shifts):
            return stop - 1
        kernel = self._kernels.compute_evidence
        evidence = kernel(self._history.ring, start, stop, bank.weights, bank.shifts, bank.offsets)
        return stop - 1 - int(evidence[::-1].cumsum(axis=0).max(axis=1).argmax())
