"""The sum over a window of a rectified convolution of table rows, and its gradient.

A table and the convolution after it fold into one table for each tap. A position then costs `kernel`
lookups and no product, and nothing is stored for the backward pass.
"""

import numpy as np
from numba import njit

from photonest.datasets.windows import LANES, Segments, Windows, pad_to_lanes
from photonest.support.arrays import Float32Array, Int64Array
from photonest.support.simd import (
    fill_vector,
    load_vector,
    round_to_integer,
    select_maximum,
    select_minimum,
    store_vector,
)


def sum_convolved(windows: Windows, taps: Float32Array, opening: int, max_value: int = 0) -> Float32Array:
    """Windows x channels, from kernel x codes x channels with the oldest tap first.

    The first `opening` channels take a window's first position alone. With `max_value`, each position is
    rounded and clipped to it, as in the integer model.
    """
    parts = []
    for channels, segments in _split_channels(windows, taps, opening):
        sums = _compute_sums(segments, _to_blocks(taps[..., channels]), _make_offsets(taps), max_value)
        parts.append(_from_blocks(sums, channels))
    return np.concatenate(parts, axis=-1)


def scatter_convolved_gradient(
    windows: Windows, taps: Float32Array, opening: int, sum_gradient: Float32Array
) -> Float32Array:
    """The gradient with respect to `taps`, from that with respect to `sum_convolved`."""
    parts = []
    for channels, segments in _split_channels(windows, taps, opening):
        blocks, gradients = _to_blocks(taps[..., channels]), _to_blocks(sum_gradient[:, channels])
        block_gradients = _scatter_gradient(segments, blocks, _make_offsets(taps), gradients)
        parts.append(_from_blocks(block_gradients, channels))
    return np.concatenate(parts, axis=-1)


def count_summed_positions(lengths: Int64Array, kernel: int, channels: int, opening: int) -> Int64Array:
    """Return the number of positions in each sum, as windows x channels."""
    return np.where(np.arange(channels) < opening, 1, lengths[:, None] - kernel + 1)


def _split_channels(windows: Windows, taps: Float32Array, opening: int) -> list[tuple[slice, Segments]]:
    """Return each group of channels with the code segments that it sums over."""
    kernel, _, channels = taps.shape
    first_positions = (windows.codes, windows.starts, np.full_like(windows.lengths, kernel))
    groups = [(slice(0, opening), first_positions), (slice(opening, channels), windows.segments)]
    return [(span, segments) for span, segments in groups if span.start < span.stop]


def _make_offsets(taps: Float32Array) -> tuple[int, ...]:
    """A tuple's length is part of its type, so Numba unrolls the loops over it."""
    return tuple(tap * taps.shape[1] for tap in range(len(taps)))


def _to_blocks(values: Float32Array) -> Float32Array:
    """The channels in blocks, which come first so that one block's tables stay in the cache."""
    blocks = pad_to_lanes(values).reshape(*values.shape[:-1], -1, LANES)
    return np.ascontiguousarray(np.moveaxis(blocks, -2, 0))


def _from_blocks(blocks: Float32Array, channels: slice) -> Float32Array:
    return np.moveaxis(blocks, 0, -2).reshape(*blocks.shape[1:-1], -1)[..., : channels.stop - channels.start]


@njit(cache=True, nogil=True)
def _compute_sums(
    segments: Segments, blocks: Float32Array, offsets: tuple[int, ...], max_value: int
) -> Float32Array:
    codes, starts, lengths = segments
    sums = np.empty((len(blocks), len(starts), LANES), dtype=np.float32)
    for block, taps in enumerate(blocks):
        for window, start in enumerate(starts):
            total = fill_vector(LANES, np.float32(0))
            for position in range(start, start + lengths[window] - len(offsets) + 1):
                value = fill_vector(LANES, np.float32(0))
                for tap in range(len(offsets)):
                    row = (offsets[tap] + codes[np.uint64(position + tap)]) * LANES
                    value = value + load_vector(taps, row, LANES)
                value = select_maximum(value, 0)
                total = total + (select_minimum(round_to_integer(value), max_value) if max_value else value)
            store_vector(sums, (block * len(starts) + window) * LANES, total)
    return sums


@njit(cache=True, nogil=True)
def _scatter_gradient(
    segments: Segments, blocks: Float32Array, offsets: tuple[int, ...], sum_gradient: Float32Array
) -> Float32Array:
    codes, starts, lengths = segments
    block_gradients = np.zeros_like(blocks)
    for block, taps in enumerate(blocks):
        tap_gradient = block_gradients[block]
        for window, start in enumerate(starts):
            gradient = load_vector(sum_gradient, (block * len(starts) + window) * LANES, LANES)
            for position in range(start, start + lengths[window] - len(offsets) + 1):
                value = fill_vector(LANES, np.float32(0))
                for tap in range(len(offsets)):
                    row = (offsets[tap] + codes[np.uint64(position + tap)]) * LANES
                    value = value + load_vector(taps, row, LANES)
                # The ReLU derivative: 1 where `value` is positive, else 0.
                masked = gradient * select_minimum(select_maximum(value, 0) * 1e30, 1)
                for tap in range(len(offsets)):
                    row = (offsets[tap] + codes[np.uint64(position + tap)]) * LANES
                    store_vector(tap_gradient, row, load_vector(tap_gradient, row, LANES) + masked)
    return block_gradients
