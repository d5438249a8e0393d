"""The last stage of the equivalence check: the board against the reference, on every window."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from photonest.board.checks import find_first_difference
from photonest.board.driver import TIMEOUT_S, Board
from photonest.board.faults import FAULTS
from photonest.board.serial_board import SerialBoard
from photonest.model.bundle import Bundle
from photonest.model.delay_code import Ticks
from photonest.model.reference import Reference

_DELAYS_PER_CASE = 2**20

SelfTestCase = tuple[str, Ticks, int, int]
"""A name, a run of delays, the window and the stride."""


@dataclass
class BoardReport:
    rows: int = 0
    """Windows compared, the deployment vectors included."""
    mismatches: int = 0
    failure: str | None = None
    """The first mismatch or fault, or None if the board passed."""


def verify_board(
    folder: str | Path,
    windows: int = 10_000,
    seed: int = 0,
    *,
    timeout_s: float = TIMEOUT_S,
    device: str | None = None,
) -> BoardReport:
    """Compare the board with the reference. There are no reloads, so a transient fault fails too.

    Args:
        folder: the deployment directory from `photonest bitstream`, or with `device` any model.
        windows: the minimum number of windows to compare.
        seed: the seed of the test inputs.
        timeout_s: the transport's timeout, in seconds.
        device: the serial port of a ULX3S, or None for the PYNQ board that runs this program.

    Returns:
        The window and mismatch counts, and the first failure, if any.
    """
    report = BoardReport()
    open_driver = partial(Board, folder) if device is None else partial(SerialBoard, folder, device)
    try:
        with open_driver(cross_check=0, timeout_s=timeout_s, reloads=0) as board:
            report.rows = len(board.deployment.words)
            reference = Reference(board.bundle.network)
            for name, ticks, window, stride in _generate_cases(board.bundle, windows, seed):
                actual, expected = board.run(ticks, window, stride), reference.run(ticks, window, stride)
                report.rows += len(actual)
                report.mismatches += int((actual != expected).any(axis=1).sum())
                difference = find_first_difference(reference.network, actual, expected)
                if difference and not report.failure:
                    inputs = f"{name} delays (window {window}, stride {stride})"
                    report.failure = f"the board differs from the model on {inputs}: {difference}"
    except FAULTS as fault:
        report.failure = report.failure or str(fault)
    return report


def _generate_cases(bundle: Bundle, windows: int, seed: int) -> Iterator[SelfTestCase]:
    network, rng = bundle.network, np.random.default_rng(seed)
    min_window, max_window = network.shortest_window, network.longest_window
    last_words = network.code.compute_last_words()

    def draw_typical_ticks(count: int) -> Ticks:
        """Random delays saturate the features, whereas these stay in the heads' trained range."""
        return network.code.randomize_inputs(rng.choice(bundle.golden_ticks.ravel(), count), rng)

    def draw_random_ticks(count: int) -> Ticks:
        return network.code.draw_random_ticks(count, rng)

    boundaries = network.code.draw_boundary_words(rng)
    length = -(-len(boundaries) // min_window) * min_window
    yield "every code's", np.resize(boundaries, length), min_window, min_window
    extremes = last_words[np.concatenate([network.table.argmax(axis=0), network.table.argmin(axis=0)])]
    yield "saturating", np.repeat(extremes, max_window), max_window, max_window

    rows = max(1, min(-(-windows // 12), _DELAYS_PER_CASE // max_window))
    for _ in range(-(-windows // (6 * rows))):
        length = int(rng.integers(min_window, max_window + 1))
        random_stride = int(rng.integers(length)) + 1
        for window, stride in ((max_window, max_window), (min_window, 1), (length, random_stride)):
            for kind, draw_ticks in (("typical", draw_typical_ticks), ("random", draw_random_ticks)):
                # The delays after the last complete window must produce no row.
                yield kind, draw_ticks(window + rows * stride - 1), window, stride
