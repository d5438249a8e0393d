"""The statuses of simulated delay words, which have no time tags."""

import math
from collections.abc import Iterable

import numpy as np

from photonest.engine.software import Engine
from photonest.model.bundle import Bundle
from photonest.model.delay_code import Ticks
from photonest.streaming.columns import OutputTable
from photonest.streaming.estimates import Estimates
from photonest.streaming.status import Status, get_severities
from photonest.streaming.tracking_stage import TrackingStage
from photonest.streaming.windowing import WindowStream


class WordEstimator:
    """The stages of `Estimator` that follow its encoder, on windows that do not overlap.

    The phase check reads each photon's position in the modulation's period, which independent records do not
    have. A continuous modulated stream must go through `Estimator.feed_tags` instead.
    """

    def __init__(self, bundle: Bundle, window: int) -> None:
        self._code, self._tick, self._clock = bundle.network.code, bundle.tick, 0.0
        table, units = OutputTable(bundle, bundle.lifetime_s), (bundle.lifetime_s or 1.0, bundle.lifetime_s)
        self._windows = WindowStream(bundle, Engine(bundle.network), window, window, table, *units)
        self._tracking = None
        if bundle.tracked:
            self._tracking = TrackingStage(bundle, self._windows, table, *units, None, has_intervals=False)

    def feed_words(self, words: Ticks) -> Estimates:
        """As `Estimator.feed`, for delay words of any shape in C order, without validation.

        Their input fields are discarded, so the estimator follows a tracked quantity by itself.
        """
        delays, marks, _ = self._code.unpack(words.ravel())
        times = self._clock + np.cumsum(delays) * self._tick
        ticks, self._clock = (
            np.concatenate([self._windows.pending, self._code.pack(delays, marks)]),
            times[-1],
        )
        return (
            self._tracking.process(ticks, times, None)
            if self._tracking
            else self._windows.advance(ticks, times)
        )


def count_windows_to_alarm(parts: Iterable[Estimates]) -> float:
    """Consume `parts` until a row is flagged. Return the number of rows up to that one, or infinity."""
    row_count = 0
    for rows in parts:
        if (is_flagged := get_severities(rows.status) >= Status.DRIFT).any():
            return float(row_count + is_flagged.argmax() + 1)
        row_count += len(rows)
    return math.inf
