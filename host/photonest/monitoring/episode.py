"""The slow monitor's decisions from a trigger until the delays are nominal again.

The blocks since the estimated onset are diagnosed, and again as their number grows. A harmful fault raises
the alarm. A harmless mismatch is tolerated, and a bank that is insensitive to it then detects harmful faults.
"""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from photonest.monitoring.cusum import CusumDetector
from photonest.monitoring.diagnosis import (
    NO_FAULT,
    SIGNIFICANT_NATS,
    UNKNOWN_FAULT,
    Diagnosis,
    get_diagnoser,
    group_blocks,
)
from photonest.monitoring.history import RETAINED_BLOCKS, BlockHistory
from photonest.monitoring.kernels import ELEVATED, TRIGGERED

_HARMLESS_NATS, _DECISIVE_NATS = 3.0, 8.0
"""The lead of a harmless explanation at which it is accepted, and at which it is checked less often."""
_MIN_NAMED_NATS = 6.0
_MAX_DELAYS_BETWEEN_DIAGNOSES = 2**23


class MonitorStatus(IntEnum):
    NOMINAL = 0
    SUSPECT = 1
    ALARM = 2
    TOLERATED = 3
    """A harmless mismatch explains the network's alarm, so its drift score is ignored."""


class Episode:
    """Arguments that are blocks count the complete blocks of the stream.

    Args:
        tolerant_detectors: the banks of `MonitorModel.tolerant_banks`.
        earliest: the first block that may be diagnosed.
        onset: the estimated first block of what caused the trigger.
        block: the block of the trigger.
    """

    def __init__(
        self,
        history: BlockHistory,
        tolerant_detectors: Sequence[CusumDetector],
        earliest: int,
        onset: int,
        block: int,
    ) -> None:
        self._history, self._tolerant_detectors = history, tolerant_detectors
        self.onset, self.status, self.is_open = onset, MonitorStatus.NOMINAL, True
        self.mismatch: Diagnosis | None = None
        """An established harmless difference from the experiment file."""
        self._diagnosis = NO_FAULT
        self._is_harm_confirmed = self._is_tolerant_alarmed = self._ignores_score = False
        # The blocks that caused a trigger overstate a lasting small mismatch, but those before them do not.
        if onset - earliest >= block - onset:
            self._diagnose(earliest, onset)
        self._first_block = earliest if self.mismatch else onset
        self.next_diagnosis = 2 * block - earliest if self.mismatch else block

    @property
    def tolerant_detector(self) -> CusumDetector | None:
        return self._tolerant_detectors[self.mismatch.hides_antibunching] if self.mismatch else None

    @property
    def diagnosis(self) -> Diagnosis:
        """The latest diagnosis, or `UNKNOWN_FAULT` if it cannot be the cause of an alarm."""
        diagnosis = self._diagnosis
        is_combined = self._is_harm_confirmed and diagnosis.harm_evidence <= -_DECISIVE_NATS
        return UNKNOWN_FAULT if diagnosis.evidence < _MIN_NAMED_NATS or is_combined else diagnosis

    def update_diagnosis(self, block: int) -> None:
        if block >= self.next_diagnosis:
            self._diagnose(self._first_block, block)

    def update_status(
        self, block: int, strict_state: int, is_score_alarmed: bool, is_tolerant_alarmed: bool
    ) -> None:
        """Set `status` and `is_open` from the three detectors' states after `block`."""
        self._is_tolerant_alarmed = is_tolerant_alarmed
        if detector := self.tolerant_detector:
            is_confirmed = is_tolerant_alarmed or (is_score_alarmed and not self._ignores_score)
            if is_confirmed != self._is_harm_confirmed:
                self._restart(
                    detector.estimate_onset(self._first_block, block) if is_confirmed else None, block
                )
            tolerated = MonitorStatus.TOLERATED if self._ignores_score else MonitorStatus.NOMINAL
            self.status = MonitorStatus.ALARM if is_confirmed else tolerated
            return
        self._ignores_score |= is_score_alarmed
        self.is_open = is_score_alarmed or strict_state >= ELEVATED
        harm_evidence = self._diagnosis.harm_evidence
        is_harmful = harm_evidence > 0 or self._diagnosis.name == UNKNOWN_FAULT.name or self._sustains_alarm()
        if is_score_alarmed or (strict_state == TRIGGERED and is_harmful):
            self.status = MonitorStatus.ALARM
        elif self.is_open and harm_evidence > (-_HARMLESS_NATS if strict_state == TRIGGERED else 0):
            self.status = MonitorStatus.SUSPECT
        else:
            self.status = MonitorStatus.NOMINAL

    def _restart(self, fault_onset: int | None, block: int) -> None:
        """A harmful fault beside the mismatch starts at `fault_onset` or, with None, has ended."""
        self._is_harm_confirmed = fault_onset is not None
        self.onset = self._first_block = block if fault_onset is None else fault_onset
        self.next_diagnosis = block + RETAINED_BLOCKS * (fault_onset is None)
        self.update_diagnosis(block)

    def _sustains_alarm(self) -> bool:
        """Ending an alarm takes more evidence of harmlessness than preventing one."""
        return self.status == MonitorStatus.ALARM and self._diagnosis.harm_evidence > -2 * _HARMLESS_NATS

    def _diagnose(self, start: int, stop: int) -> None:
        model = self._history.model
        blocks = self._history.get_counts(np.arange(max(start, stop - RETAINED_BLOCKS), stop + 1))
        diagnosis = get_diagnoser(model).diagnose(
            group_blocks(blocks, model), harmful_only=self._is_tolerant_alarmed
        )
        is_undecided = abs(diagnosis.harm_evidence) < _DECISIVE_NATS and len(blocks) < RETAINED_BLOCKS
        growth = 1 / 3 if is_undecided else 1 if diagnosis.alternatives else 3
        interval = min(int(growth * (stop - start)), _MAX_DELAYS_BETWEEN_DIAGNOSES // model.block_length)
        self._diagnosis, self.next_diagnosis = diagnosis, stop + 1 + interval
        if self._is_tolerant_alarmed or diagnosis.name == UNKNOWN_FAULT.name:
            return
        is_mismatch = diagnosis.evidence >= SIGNIFICANT_NATS and diagnosis.harm_evidence <= 0
        if is_mismatch and diagnosis.harm_evidence <= -_HARMLESS_NATS and not self._sustains_alarm():
            self.mismatch = diagnosis
            # An alarm that only the drift score has confirmed is due to this mismatch.
            self._ignores_score |= self._is_harm_confirmed
        elif not (is_mismatch or self._is_harm_confirmed):
            self.mismatch = None
