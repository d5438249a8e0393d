"""Random windows of delay codes from labeled streams."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from numba import njit
from numpy.typing import NDArray

from photonest.datasets.streams import Streams
from photonest.datasets.tracked_fields import draw_tracked_fields
from photonest.model.delay_code import DelayCode, Ticks
from photonest.support.arrays import Float32Array, Float64Array, Int64Array
from photonest.support.simd import load_vector, store_vector

Codes = NDArray[np.uint16]
Segments = tuple[Codes, Int64Array, Int64Array]
"""Flat codes, and the start and length of each segment of them."""
_ENCODE_CHUNK_SIZE = 2**16
LANES = 16


@dataclass(frozen=True, eq=False)
class Windows:
    codes: Codes
    """The codes of all streams, concatenated. A window is a segment of them."""
    starts: Int64Array
    lengths: Int64Array
    streams: Int64Array
    positions: Float64Array | None = None
    """Each window's labels. Those of nominal training data are fractions of the estimated ranges."""
    input_fields: Sequence[Int64Array] = ()
    """For each of `DelayCode.input_fields`, its value in each window."""

    def __getitem__(self, index: slice) -> "Windows":
        positions = None if self.positions is None else self.positions[index]
        starts, lengths, streams = self.starts[index], self.lengths[index], self.streams[index]
        return Windows(self.codes, starts, lengths, streams, positions, [x[index] for x in self.input_fields])

    @property
    def segments(self) -> Segments:
        return self.codes, self.starts, self.lengths

    def pack_codes(self) -> "Windows":
        """Return a copy whose `codes` hold only these windows, concatenated."""
        starts = np.cumsum(self.lengths) - self.lengths
        indices = np.arange(self.lengths.sum()) + np.repeat(self.starts - starts, self.lengths)
        return Windows(
            self.codes[indices], starts, self.lengths, self.streams, self.positions, self.input_fields
        )

    def sum_rows(self, table: Float32Array) -> Float32Array:
        """Return, for each window, the sum of the rows of `table` that its codes index."""
        return _sum_rows(self.segments, pad_to_lanes(table))[:, : table.shape[1]]

    def scatter_rows(self, values: Float32Array, row_count: int) -> Float32Array:
        """The transpose of `sum_rows`: add each window's `values` to every row that it indexes."""
        return _scatter_rows(self.segments, pad_to_lanes(values), row_count)[:, : values.shape[1]]


class Sampler(Protocol):
    def draw(self, count: int, rng: np.random.Generator) -> Windows: ...


def draw_lengths(min_length: int, max_length: int, count: int, rng: np.random.Generator) -> Int64Array:
    log_lengths = rng.uniform(math.log(min_length - 0.49), math.log(max_length + 0.49), size=count)
    return np.rint(np.exp(log_lengths)).astype(np.int64)


def encode_ticks(code: DelayCode, ticks: Ticks) -> Codes:
    """Return the codes of the flat array `ticks`, in passes that bound the temporary memory."""
    codes = np.empty(len(ticks), dtype=np.uint16)
    for start in range(0, len(ticks), _ENCODE_CHUNK_SIZE):
        codes[start : start + _ENCODE_CHUNK_SIZE] = code.encode(ticks[start : start + _ENCODE_CHUNK_SIZE])
    return codes


class WindowSampler:
    def __init__(self, streams: Streams, min_length: int, max_length: int) -> None:
        self.labels, self.tracked_positions = streams.labels, streams.tracked_positions
        self._lengths, self._starts = streams.lengths, streams.starts
        self._window_range = (min_length, max_length)
        self._codes = encode_ticks(streams.code, streams.ticks)
        self.delay_count = len(self._codes)

    def draw(self, count: int, rng: np.random.Generator) -> Windows:
        """Draw `count` windows, uniform over streams and log-uniform in length."""
        return self.draw_from(rng.integers(len(self._lengths), size=count), rng)

    def draw_from(self, streams: Int64Array, rng: np.random.Generator) -> Windows:
        """Draw one window from each stream index in `streams`."""
        lengths = draw_lengths(*self._window_range, len(streams), rng)
        starts = self._starts[streams] + rng.integers(self._lengths[streams] - lengths + 1)
        return self.draw_inputs(Windows(self._codes, starts, lengths, streams, self.labels[streams]), rng)

    def draw_inputs(self, windows: Windows, rng: np.random.Generator, max_lag_stds: float = 0.0) -> Windows:
        """Return `windows` with new tracked input fields, each with a uniform lag up to `max_lag_stds`."""
        if self.tracked_positions is None:
            return windows
        lag_stds = max_lag_stds and rng.uniform(-max_lag_stds, max_lag_stds, len(windows.streams))
        fields = draw_tracked_fields(self.tracked_positions[windows.streams], rng, lag_stds=lag_stds)
        return replace(windows, input_fields=fields)


class RecordSampler(WindowSampler):
    """Samples streams that are single records from the ground state. A window starts with its record.

    A fraction `offset_fraction` starts at a random offset and continues into the next record, if that has the
    same label. Otherwise a network with opening channels is overconfident on windows of a continuous stream.
    """

    def __init__(self, streams: Streams, min_length: int, max_length: int, offset_fraction: float) -> None:
        super().__init__(streams, min_length, max_length)
        has_same_next_label = np.append((self.labels[1:] == self.labels[:-1]).all(axis=1), False)
        self._offset_probabilities = offset_fraction * has_same_next_label

    def draw_from(self, streams: Int64Array, rng: np.random.Generator) -> Windows:
        lengths = draw_lengths(*self._window_range, len(streams), rng)
        offsets = rng.integers(1, self._lengths[streams])
        offsets *= rng.random(len(streams)) < self._offset_probabilities[streams]
        return Windows(self._codes, self._starts[streams] + offsets, lengths, streams, self.labels[streams])


def pad_to_lanes(values: Float32Array) -> Float32Array:
    """Return `values` with its last axis padded with zeros to a multiple of the SIMD width."""
    padded = np.zeros((*values.shape[:-1], -(-values.shape[-1] // LANES) * LANES), dtype=np.float32)
    padded[..., : values.shape[-1]] = values
    return padded


@njit(cache=True, nogil=True)
def _sum_rows(segments: Segments, table: Float32Array) -> Float32Array:
    (codes, starts, lengths), width = segments, table.shape[1]
    sums = np.zeros((len(starts), width), dtype=np.float32)
    for window, start in enumerate(starts):
        for column in range(0, width, LANES):
            total = load_vector(sums, window * width + column, LANES)
            for code in codes[start : start + lengths[window]]:
                total = total + load_vector(table, code * width + column, LANES)
            store_vector(sums, window * width + column, total)
    return sums


@njit(cache=True, nogil=True)
def _scatter_rows(segments: Segments, values: Float32Array, row_count: int) -> Float32Array:
    (codes, starts, lengths), width = segments, values.shape[1]
    table = np.zeros((row_count, width), dtype=np.float32)
    for window, start in enumerate(starts):
        for column in range(0, width, LANES):
            addend = load_vector(values, window * width + column, LANES)
            for code in codes[start : start + lengths[window]]:
                offset = code * width + column
                store_vector(table, offset, load_vector(table, offset, LANES) + addend)
    return table
