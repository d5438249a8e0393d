"""The monitor's work on each delay and each block, in NumPy. With Numba, `compiled_kernels` replaces it."""

import numpy as np
from numpy.typing import NDArray

from photonest.model.delay_code import DelayCode, Ticks
from photonest.support.arrays import Int64Array

Counts = NDArray[np.uint32]
"""Running totals, which may wrap: only differences are used."""

CLEAR, ELEVATED, TRIGGERED = range(3)
"""The state of a bank after a block."""


def count_delays(
    ticks: Ticks,
    code_format: Int64Array,
    bin_of_code: NDArray[np.int32],
    block_length: int,
    delay_count: int,
    totals: Counts,
    history: Counts,
) -> None:
    """Add the delay words `ticks` to `totals`, and copy those into the ring `history` after each block.

    Args:
        code_format: the fields of the `DelayCode`, then its `tick_bits`.
        delay_count: the number of delays before `ticks`.
    """
    bins = bin_of_code[DelayCode(*code_format[:-1].tolist()).encode(ticks)]
    first_block, phase = divmod(delay_count, block_length)
    row_count = (phase + len(ticks)) // block_length + 1
    cells = (np.arange(len(ticks)) + phase) // block_length * len(totals) + bins
    rows = np.bincount(cells, minlength=row_count * len(totals)).reshape(row_count, -1)
    cumulative = totals + rows.cumsum(axis=0).astype(np.uint32)
    history[(first_block + np.arange(1, row_count)) % len(history)] = cumulative[:-1]
    totals[:] = cumulative[-1]


def compute_evidence(
    history: Counts,
    start: int,
    stop: int,
    weights: NDArray[np.int16],
    shifts: Int64Array,
    offsets: Int64Array,
) -> Int64Array:
    """Blocks x tables: the evidence of the blocks from `start` up to `stop`."""
    counts = np.diff(history[np.arange(start, stop + 1) % len(history)], axis=0)
    matrix = weights.transpose(0, 2, 1).reshape(2 * len(weights), -1)[: counts.shape[1]]
    # float64 holds these sums exactly, and has a fast matrix product.
    return ((counts.astype(np.float64) @ matrix.astype(np.float64)).astype(np.int64) << shifts) - offsets


def update_levels(
    evidence: Int64Array,
    hold_blocks: Int64Array,
    thresholds: Int64Array,
    levels: Int64Array,
    hold: Int64Array,
) -> NDArray[np.uint8]:
    """Run each table's CUSUM over the blocks, and return the bank's state after each.

    The first column of `evidence` is overwritten with each block's highest level.

    Whatever the highest level exceeds the ceiling by is subtracted from every level. A table for a small
    fault therefore does not saturate during a large one, which would delay the recovery.

    Args:
        thresholds: the level that sustains an alarm, that is elevated, that raises an alarm, and the ceiling.
        levels: each table's level, updated in place.
        hold: one element, the blocks for which the alarm still holds, updated in place.
    """
    sustain, elevated, alarm, ceiling = thresholds
    states = np.zeros(len(evidence), np.uint8)
    for block in range(len(evidence)):
        np.add(levels, evidence[block], levels)
        highest = evidence[block, 0] = levels.max()
        if highest > ceiling:
            np.subtract(levels, highest - ceiling, levels)
        np.fmax(levels, 0, levels)
        if highest >= (sustain if hold[0] else alarm):
            hold[0] = hold_blocks[levels.argmax()] + 1
        elif hold[0]:
            hold[0] -= 1
        states[block] = TRIGGERED if hold[0] else ELEVATED if highest >= elevated else CLEAR
    return states
