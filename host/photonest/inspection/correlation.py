"""The second-order correlation g2 of two channels, and its pulse period and center."""

from typing import Any

import numba
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from photonest.support.arrays import Float64Array, Int64Array

SIDE_BINS = 1000
MAX_PAIRS = 10**8
_MAX_PARTNERS = 2**12
_MAX_BUFFERED = 2**16
_FEATURE_SIGMAS = 6
_LINE_POWER = 30
"""In units of the noise's mean power, which reaches it about once in 10^10 recordings."""
_PULSED_DEPTH = 0.25
_MISSING_PULSE = 0.7
_REPLICATE_COUNT = 30


class Correlator:
    """Histograms the lag (second channel minus first) of all photon pairs, up to `MAX_PAIRS`."""

    def __init__(self, bin_ticks: int, *, one_channel: bool) -> None:
        self.bin_ticks = bin_ticks
        self.counts = np.zeros(2 * SIDE_BINS + 1, dtype=np.int64)
        self._one_channel = one_channel
        self._buffers = [np.empty(0, np.int64)] * 2
        self._photons = [0, 0]
        self._tick_range: list[int] = []

    @property
    def lag_ticks(self) -> Float64Array:
        return np.arange(-SIDE_BINS, SIDE_BINS + 1, dtype=np.float64) * self.bin_ticks

    @property
    def is_full(self) -> bool:
        return int(self.counts.sum()) >= MAX_PAIRS

    def add(self, first: Int64Array, second: Int64Array) -> None:
        if self.is_full or not len(first) + len(second):
            return
        new_tags = [_ensure_sorted(first), _ensure_sorted(second)]
        all_tags = [_ensure_sorted(np.concatenate((self._buffers[i], new_tags[i]))) for i in (0, 1)]
        _count_pairs(new_tags[0], all_tags[1], self.bin_ticks, self.counts)
        _count_pairs(self._buffers[0], new_tags[1], self.bin_ticks, self.counts)
        self.counts[SIDE_BINS] -= len(first) * self._one_channel
        self._buffers = [tags[-_MAX_BUFFERED:] for tags in all_tags]
        self._photons = [count + len(tags) for count, tags in zip(self._photons, new_tags, strict=True)]
        ends = self._tick_range + [int(tags[index]) for tags in new_tags if len(tags) for index in (0, -1)]
        self._tick_range = [min(ends), max(ends)]

    def compute_g2(self) -> Float64Array:
        accidental_count = self._photons[0] * self._photons[1] * self.bin_ticks
        scale = float(np.ptp(self._tick_range)) / accidental_count if accidental_count else 0.0
        return self.counts.astype(np.float64) * scale


def _ensure_sorted(tags: Int64Array) -> Int64Array:
    """Return `tags` in order. Only a recording with backward steps needs the sort."""
    return tags if (tags[:-1] <= tags[1:]).all() else np.sort(tags)


@numba.njit(cache=True)
def _count_pairs(first: Any, second: Any, bin_ticks: int, counts: Any) -> None:
    half_width, start = SIDE_BINS * bin_ticks + bin_ticks // 2, 0
    last_lag, bins_per_tick = len(counts) * bin_ticks - half_width - 1, 1 / bin_ticks
    for tick in first:
        while start < len(second) and second[start] - tick < -half_width:
            start += 1
        for index in range(start, min(start + _MAX_PARTNERS, len(second))):
            lag = second[np.uint64(index)] - tick
            if lag > last_lag:
                break
            # Much faster than a division. Half a tick keeps the product off the bins' edges.
            counts[np.uint64(min(int((lag + half_width + 0.5) * bins_per_tick), len(counts) - 1))] += 1


def find_pulse_period_bins(counts: Int64Array) -> float | None:
    """The period of a comb in the outer lags, where Rabi oscillations and dead time have decayed."""
    length, padded = 3 * SIDE_BINS // 4, 2**15
    sides = np.stack([counts[:length], counts[-length:]]).astype(float)
    total = sides.sum()
    power = (np.abs(np.fft.rfft(sides - sides.mean(axis=1, keepdims=True), padded)) ** 2).sum(axis=0)
    power[: 3 * padded // length] = 0  # fewer than three periods are a trend
    if not power.max() > max(_LINE_POWER * total, (_PULSED_DEPTH * total) ** 2 / 2):
        return None
    # Sharp pulses have harmonics as strong as the fundamental, which is the first strong line.
    start = int(np.argmax(power > power.max() / 2))
    return padded / (start + int(power[start : start + padded // length].argmax()))


def find_center_bins(counts: Int64Array, period_bins: float | None) -> tuple[float, float] | None:
    """The lag of g2's dip or peak, or with pulses of its missing peak, and that lag's standard error.

    None if there is no such feature, or if most Poisson replicates of `counts` lack it.
    """
    replicates = np.random.default_rng(0).poisson(counts, (_REPLICATE_COUNT, len(counts)))
    center, *replicate_centers = (
        _find_symmetry_center(row) if period_bins is None else _find_missing_pulse(row, period_bins)
        for row in (counts, *replicates)
    )
    valid_centers = [value for value in replicate_centers if value is not None]
    is_stable = len(valid_centers) >= _REPLICATE_COUNT / 2
    return (center, max(float(np.std(valid_centers)), 0.5)) if center is not None and is_stable else None


def _find_symmetry_center(counts: Int64Array) -> float | None:
    mean_count = counts.mean()
    excess = counts - mean_count
    # The square root makes counting noise the same size at any count.
    scores = {
        width: 2 * np.abs(np.sqrt(np.convolve(counts, np.ones(width), "valid")) - np.sqrt(width * mean_count))
        for width in (3, 5, 9, 17, 33, 65, 129, 257)
    }
    width = max(scores, key=lambda width: scores[width].max())
    peak_index = int(scores[width].argmax()) + width // 2
    half_width = min(4 * width, peak_index, len(counts) - 1 - peak_index)
    if scores[width].max() < _FEATURE_SIGMAS or half_width < width:
        return None
    start, end = peak_index - half_width, peak_index + half_width + 1
    smoothed = np.convolve(excess, np.hanning(width // 2 | 1), "same")[start:end]
    # A curve's convolution with itself peaks at twice its center of symmetry.
    return start + int(np.convolve(smoothed, smoothed).argmax()) / 2 - SIDE_BINS


def _find_missing_pulse(counts: Int64Array, period_bins: float) -> float | None:
    lags = np.arange(-SIDE_BINS, SIDE_BINS + 1)
    phase_bins = np.angle(counts @ np.exp(2j * np.pi * lags / period_bins)) / (2 * np.pi) * period_bins
    pulses = np.rint((lags - phase_bins) / period_bins).astype(np.int64)
    areas = np.bincount(pulses - pulses[0], counts)[1:-1]
    if len(areas) < 3:
        return None
    # Blinking gives the peaks a broad envelope, so each is compared with its neighbors.
    local_medians = np.median(sliding_window_view(np.pad(areas, 3, mode="reflect"), 7), axis=1)
    min_index = int(np.argmin((areas + 1) / (local_medians + 1)))
    expected_area = local_medians[min_index]
    if areas[min_index] > min(
        _MISSING_PULSE * expected_area, expected_area - _FEATURE_SIGMAS * np.sqrt(expected_area)
    ):
        return None
    return float((pulses[0] + 1 + min_index) * period_bins + phase_bins)
