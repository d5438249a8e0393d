"""The protocol of all inference back ends."""

from typing import Protocol

from photonest.model.delay_code import Ticks
from photonest.support.arrays import Int64Array


class Backend(Protocol):
    def run(self, ticks: Ticks, window: int, stride: int) -> Int64Array:
        """Evaluate each complete window `ticks[i * stride : i * stride + window]`. No state persists.

        Args:
            ticks: consecutive delay words without a gap, each at most `MAX_TICKS`. See `DelayCode`.
            window: the window length, in delays.
            stride: the offset between consecutive windows, in delays.

        Returns:
            The result words, windows x `word_count`.
        """
