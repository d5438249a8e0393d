"""Checks the phase and the period of a modulation, whose errors the delay distributions do not reveal.

Under the right phase, the count rate is the same in both quarters of a half period. A phase error moves
counts between the quarters, in proportion to the difference between the two phases' rates. Under a
wrong period that signal keeps changing its sign, but it stays correlated between the two half periods.
"""

import math
from typing import Any

import numpy as np

from photonest.streaming.status import (
    UNEQUAL_GATES_CAUSE,
    WRONG_PERIOD_CAUSE,
    WRONG_PHASE_CAUSE,
    Causes,
    Status,
    Statuses,
)
from photonest.support.arrays import Int64Array
from photonest.support.jit import compile_if_available

HARMLESS_ERROR = 0.015
"""In periods. It shrinks the estimates by four times this fraction."""
MOTION_ALLOWANCE = 0.01
"""The fraction of one period's photons that a steady change of the rates may move between the quarters."""
SUSPECT_NATS, ALARM_NATS = 10.0, 25.0
MAX_IMBALANCE = 0.03
"""The largest difference between the phases' times inside gates, as a fraction of their sum."""
_SHIFTS = (0.75, -0.75, 0.25, -0.25, 0.08, -0.08)
"""Each CUSUM is tuned to one of these means of a block's quadrature signal, in standard deviations."""
_CORRELATIONS = (0.5, 0.15)
"""Each further CUSUM is tuned to this correlation between the signals of the two half periods."""
_IMBALANCE_DECAY = 1 - 1 / 64
_NOMINAL, _SUSPECT, _UNEQUAL_GATES, _WRONG_PERIOD, _WRONG_PHASE = range(5)
_STATUSES = (Status.OK, Status.SUSPECT, Status.DRIFT, Status.DRIFT, Status.DRIFT)
_CAUSES = ("", "", UNEQUAL_GATES_CAUSE, WRONG_PERIOD_CAUSE, WRONG_PHASE_CAUSE)


class PhaseCheck:
    """Sets the status of rows from the encoder's blocks. An alarm of the phase lasts to the end of the run:
    a phase that drifts on to half a period of error would pass the check again, with the wrong sign.

    Args:
        period: The modulation's period, in any unit.
    """

    def __init__(self, period: float) -> None:
        self.period = period
        self._levels = np.zeros(len(_SHIFTS) + len(_CORRELATIONS))
        self._moments = np.zeros(3)
        """The sums of the squares and the product of the in-phase and quadrature signals."""
        self._exposures = np.zeros(2)
        """Leaky sums of each phase's time inside gates."""
        self._changes = [(0, _NOMINAL)]
        """From each delay count on, the result. Only the first can precede the latest row."""
        self.has_unequal_gates = False
        """Whether any row had this cause."""

    @property
    def has_wrong_phase(self) -> bool:
        return self._changes[-1][1] == _WRONG_PHASE

    @property
    def has_wrong_period(self) -> bool:
        return self._changes[-1][1] == _WRONG_PERIOD

    @property
    def cause(self) -> str:
        """The cause of the most serious alarm so far, or an empty string."""
        return _CAUSES[max(self._changes[-1][1], _UNEQUAL_GATES * self.has_unequal_gates)]

    def estimate_error(self) -> float:
        """Return how much later the true periods start, in the unit of `period`, modulo half a period."""
        in_phase_square, quadrature_square, product = self._moments.tolist()
        angle = math.atan2(2 * product, in_phase_square - quadrature_square) / 2
        return self.period / 4 * math.sin(angle) / (abs(math.sin(angle)) + math.cos(angle))

    def update(self, blocks: Int64Array, delay_count: int) -> None:
        """Add `blocks`, whose first column counts the delays after the stream's first `delay_count`."""
        results = np.empty(len(blocks) + 1, np.int64)
        results[0] = self._changes[-1][1]
        if _check_blocks(blocks, self._levels, self._moments, self._exposures, results):
            for index in np.flatnonzero(np.diff(results)).tolist():
                self._changes.append((delay_count + blocks.item(index, 0), results.item(index + 1)))
            self.has_unequal_gates |= _UNEQUAL_GATES in results

    def apply(self, statuses: Statuses, causes: Causes, first_end: int, stride: int) -> Causes:
        """Raise `statuses` in place, and return the causes. Row 0 ends after `first_end` of all delays."""
        if self._changes == [(self._changes[0][0], _NOMINAL)]:
            return causes
        starts = [max(-((first_end - delay_count) // stride), 0) for delay_count, _ in self._changes]
        causes = causes.copy()
        for start, stop, (_, result) in zip(starts, [*starts[1:], None], self._changes, strict=True):
            np.maximum(statuses[start:stop], int(_STATUSES[result]), out=statuses[start:stop])
            if _CAUSES[result]:
                causes[start:stop] = _CAUSES[result]
        del self._changes[: max(sum(start <= len(statuses) for start in starts) - 1, 0)]
        return causes


@compile_if_available
def _compute_excess(early_count: int, late_count: int, early_time: int, time: int) -> tuple[float, float]:
    """Return the photons of a half period's first quarter beyond the expected count, and their variance."""
    count, fraction = early_count + late_count, early_time / max(time, 1)
    return early_count - count * fraction, count * fraction * (1 - fraction)


@compile_if_available
def _standardize(excess: float, allowance: float, variance: float) -> float:
    """Return the part of `excess` whose magnitude is beyond `allowance`, in standard deviations."""
    return math.copysign(max(abs(excess) - allowance, 0.0), excess) / math.sqrt(max(variance, 0.25))


@compile_if_available
def _compute_evidence(score: float) -> float:
    """Return a lower bound of `score - log(cosh(score))`, a log-likelihood ratio for any symmetric noise.

    No burst or jump can therefore add more than log 2.
    """
    if abs(score) < 1:
        return score - score**2 / 2
    return math.log(2 / (1 + math.exp(min(-2 * score, 100.0))))


@compile_if_available
def _check_blocks(blocks: Any, levels: Any, moments: Any, exposures: Any, results: Any) -> bool:
    """Fill `results[1:]`, and return whether any differs from the one before."""
    has_changed = False
    for index in range(len(blocks)):
        _, count_0, count_1, count_2, count_3, time_1, time_2, time_3, time_4, quarter = blocks[index]
        excess_0, variance_0 = _compute_excess(count_0, count_1, time_1, time_2)
        excess_1, variance_1 = _compute_excess(count_2, count_3, time_3 - time_2, time_4 - time_2)
        count = count_0 + count_1 + count_2 + count_3
        # For an error of x periods, their means are in the ratio 1 - 4|x| to 4x. Both have variance `count`.
        in_phase = 2 * _compute_excess(count_0 + count_1, count_2 + count_3, time_2, time_4)[0]
        quadrature = 2 * (excess_1 - excess_0)
        allowance = 4 * HARMLESS_ERROR / (1 - 4 * HARMLESS_ERROR) * abs(in_phase)
        allowance += 2 * MOTION_ALLOWANCE * count * (4 * quarter / time_4)
        inverse_std, level = 0.5 / math.sqrt(max(variance_0 + variance_1, 1.0)), 0.0
        for side, shift in enumerate(_SHIFTS):
            score = (shift * quadrature - abs(shift) * allowance) * inverse_std
            levels[side] = max(levels[side] + _compute_evidence(score), 0.0)
            level = max(level, levels[side])
        signals = (
            _standardize(-excess_0, allowance / 4, variance_0),
            _standardize(excess_1, allowance / 4, variance_1),
        )
        period_level = 0.0
        for side, correlation in enumerate(_CORRELATIONS, len(_SHIFTS)):
            levels[side] = max(levels[side] + _compute_evidence(correlation * signals[0] * signals[1]), 0.0)
            period_level = max(period_level, levels[side])
        is_latched = results[index] == _WRONG_PHASE
        retention = 1.0 if level > 0 or is_latched else 0.0
        moments[0] = retention * (moments[0] + in_phase**2)
        moments[1] = retention * (moments[1] + quadrature**2)
        moments[2] = retention * (moments[2] + in_phase * quadrature)
        exposures[0] = _IMBALANCE_DECAY * exposures[0] + time_2
        exposures[1] = _IMBALANCE_DECAY * exposures[1] + (time_4 - time_2)
        result = _SUSPECT if max(level, period_level) >= SUSPECT_NATS else _NOMINAL
        if is_latched or level >= ALARM_NATS:
            result = _WRONG_PHASE
        elif results[index] == _WRONG_PERIOD or period_level >= ALARM_NATS:
            result = _WRONG_PERIOD
        elif abs(exposures[0] - exposures[1]) > MAX_IMBALANCE * (exposures[0] + exposures[1]) + 4 * quarter:
            result = _UNEQUAL_GATES
        results[index + 1] = result
        has_changed |= result != results[index]
    return has_changed
