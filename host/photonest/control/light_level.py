"""Tests on the count rate: whether the emitter's light is missing, and whether any light remains."""

import math
from collections import deque

_RATE_RATIO = 4.0
"""The hypothesis of missing light is a count rate this many times below the expected one."""
_DOUBTFUL_NATS, _MISSING_NATS = 3.0, 14.0
_SURPLUS_PHOTONS, _MAX_DISMISSALS = 8, 6
"""A blocked beam exceeds twice its expected count by this many photons with a probability of 4e-5."""
_LIGHT_PHOTON_COUNT, _MAX_DARK_COUNT = 32, 8
"""The probability of the first count is 1e-10 in a time in which the second is expected."""


class DeficitDetector:
    """A Poisson CUSUM of the evidence that fewer photons arrive than the posterior predicts.

    The tracker's own test uses the time since the last photon, which every background count resets.
    A line beyond the tracker's grid also leaves a deficit, but its wing still shows the sign. So a deficit is
    dismissed if clearly more than `blocked_rate` counts per second follow, up to `_MAX_DISMISSALS` times.
    """

    def __init__(self, blocked_rate: float) -> None:
        self._blocked_rate, self.nats, self._surplus = blocked_rate, 0.0, 0.0
        self.dismissal_count = 0
        """Since the lock was last acquired."""
        self.is_doubtful = False
        """There is too much evidence to act on the posterior."""
        self.is_missing = False
        """The evidence has reached its threshold, and has not returned to 0 since."""

    def reset(self) -> None:
        self.nats, self.is_doubtful, self.is_missing = 0.0, False, False

    def update(self, count: int, rate: float, exposure_s: float, silence_s: float) -> None:
        """Take `count` photons in `exposure_s`, none in its last `silence_s`. `rate` is the expected one."""
        self._surplus = (
            self._surplus + count - 2 * self._blocked_rate * exposure_s if self.is_doubtful else 0.0
        )
        if self._surplus >= _SURPLUS_PHOTONS and self.dismissal_count < _MAX_DISMISSALS:
            self.dismissal_count += 1
            self.reset()
            return
        slope = rate * (1 - 1 / _RATE_RATIO)
        nats = max(self.nats + slope * exposure_s - count * math.log(_RATE_RATIO), slope * silence_s)
        self.nats = min(nats, _MISSING_NATS)
        self.is_doubtful = nats > _DOUBTFUL_NATS
        self.is_missing = nats >= _MISSING_NATS or (self.is_missing and self.is_doubtful)


class LightDetector:
    """Tells light from dark counts by the latest photons.

    Args:
        dark_rate: The dark counts per second, summed over the detectors.
        timeout_s: The longest time in which the photons may have arrived.
    """

    def __init__(self, dark_rate: float, timeout_s: float) -> None:
        self._max_span_s = min(timeout_s, _MAX_DARK_COUNT / dark_rate) if dark_rate else timeout_s
        self._times: deque[float] = deque(maxlen=_LIGHT_PHOTON_COUNT)

    def update(self, count: int, time: float) -> bool:
        """Take `count` photons up to `time`, in seconds, and return whether there is light now."""
        times = self._times
        times.extend([time] * min(count, _LIGHT_PHOTON_COUNT))
        if len(times) < _LIGHT_PHOTON_COUNT:
            return False
        span_s = time - times[0]
        return span_s <= self._max_span_s and time - times[-1] <= span_s / 2
