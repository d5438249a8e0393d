"""Follows a tracked quantity, such as the efficiency, from the photons themselves.

Each block of delays gives one Gaussian measurement of it: the score, less its projection on the scores of
all other unknowns. That is unbiased wherever the estimated parameter is and however it moves, whereas
integrating the parameter out of each block would let its prior outweigh the weak evidence of short delays.
A bank of Kalman filters, for different rates of drift, combines the measurements.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from photonest.model import tracked_input
from photonest.model.bundle import Bundle
from photonest.model.delay_code import Ticks
from photonest.model.tracked_input import PRIOR_STD
from photonest.monitoring.history import MAX_APPENDED_BLOCKS, BlockHistory
from photonest.support.arrays import Float64Array, Int64Array
from photonest.tracking.distributions import get_tracked_values
from photonest.tracking.quantity_kernels import create_prior_state, run_filters
from photonest.tracking.quantity_tables import make_quantity_tables

RESET_PERIOD = 2**15
"""Delays between two checks for an alarm. A fixed period keeps the results independent of the chunking."""
_EDGE_SIGMAS = 2.0
_PRIOR = np.array([[0.0, PRIOR_STD]])


class QuantityRows(NamedTuple):
    """The posteriors that applied to a run of delays, in the model's units."""

    means: Float64Array
    sigmas: Float64Array
    is_out_of_range: NDArray[np.bool_]


def describe_posteriors(bundle: Bundle, posteriors: Float64Array) -> QuantityRows:
    """Convert rows of a position and its std, in widths of the range. Each result is rows x 1."""
    (positions, stds), quantity = posteriors.T[:, :, None], bundle.tracked[0]
    is_out_of_range = np.abs(positions) - 0.5 > _EDGE_SIGMAS * stds
    sigmas = stds * (quantity.high - quantity.low)
    return QuantityRows(get_tracked_values(bundle, positions), sigmas, is_out_of_range)


class QuantityPrior:
    """Gives every delay word the prior. A model that failed its quality check has no tables for more."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle, self._first_phase, self._block_length = bundle, 0, 2**62
        self._set_posteriors(_PRIOR)

    def reset(self) -> None:
        """Return to the prior, as after a fault that may have misled the filter."""
        self._set_posteriors(_PRIOR)

    def update(self, words: Ticks, times: NDArray[Any]) -> None:
        words |= self._fields[0]

    def get_rows(self, indices: Int64Array) -> QuantityRows:
        """Return the posteriors at `indices` of the latest `update`'s words. Each is rows x 1."""
        blocks = (indices + self._first_phase) // self._block_length
        means, sigmas, is_out_of_range = self._rows
        return QuantityRows(means[blocks], sigmas[blocks], is_out_of_range[blocks])

    def _set_posteriors(self, posteriors: Float64Array) -> None:
        self._posteriors, self._rows = posteriors, describe_posteriors(self._bundle, posteriors)
        fields = tracked_input.encode_tracked_fields(posteriors[:, 0], posteriors[:, 1])
        self._fields = self._bundle.network.code.pack(np.zeros(len(posteriors), np.uint32), 0, fields)


class QuantityFilter(QuantityPrior):
    """Fills the input fields of one stream's delay words. Results do not depend on the chunking.

    Args:
        bundle: A model with a tracked quantity.
        time_per_lifetime: The lifetime in the unit of the times that `update` takes.
    """

    def __init__(self, bundle: Bundle, time_per_lifetime: float) -> None:
        super().__init__(bundle)
        self._tables = make_quantity_tables(bundle)
        assert bundle.monitor
        self._history, self._block_length = (
            BlockHistory(bundle.monitor, bundle.network.code),
            bundle.monitor.block_length,
        )
        self._block_duration = (
            self._block_length * self._tables.mean_delay_ticks * bundle.tick * time_per_lifetime
        )
        self._time = math.nan
        self.reset()
        # Load the compiled code now, and not while a live stream waits.
        self._filter_blocks(np.empty((0, bundle.monitor.bin_count), np.int64), np.empty(0))

    def reset(self) -> None:
        super().reset()
        self._state = create_prior_state()

    def update(self, words: Ticks, times: NDArray[Any]) -> None:
        """Count the next `words`, which end at `times`, and give each the posterior before its block."""
        history, length = self._history, self._block_length
        self._first_phase = history.delay_count % length
        if math.isnan(self._time) and len(times):
            self._time = float(times[0])
        if self._first_phase + len(words) < length:
            history.append(words)
            if len(self._posteriors) > 1:
                self._set_posteriors(self._posteriors[-1:])
            words |= self._fields[0]
            return
        end_times = times[length - self._first_phase - 1 :: length]
        durations, posteriors = (
            np.diff(end_times, prepend=self._time) / self._block_duration,
            [self._posteriors[-1:]],
        )
        self._time, first_block = float(end_times[-1]), history.block_count
        for offset in range(0, len(words), MAX_APPENDED_BLOCKS * length):
            start = history.block_count
            history.append(words[offset : offset + MAX_APPENDED_BLOCKS * length])
            counts = history.get_counts(np.arange(start, history.block_count + 1))
            posteriors.append(self._filter_blocks(counts, durations[start - first_block :]))
        self._set_posteriors(np.concatenate(posteriors))
        words |= self._fields.repeat(length)[self._first_phase : self._first_phase + len(words)]

    def update_histograms(self, histograms: Int64Array, end_times: Float64Array) -> int:
        """Like `update`, for one or more blocks x bins. Blocks may be missing in between.

        Returns:
            A delay word of 0 ticks whose input fields hold the posterior after the last block.
        """
        start_time = end_times[0] - self._block_duration if math.isnan(self._time) else self._time
        durations, self._time = (
            np.diff(end_times, prepend=start_time) / self._block_duration,
            end_times.item(-1),
        )
        self._set_posteriors(self._filter_blocks(histograms, durations)[-1:])
        return self._fields.item()

    def _filter_blocks(self, histograms: Int64Array, durations: Float64Array) -> Float64Array:
        tables, counts = self._tables, histograms.astype(np.float32)
        fits = (counts @ tables.log_probabilities).reshape(len(counts), *tables.scores.shape[:2])
        return run_filters(tables, counts, fits.max(axis=2), fits.argmax(axis=2), durations, self._state)
