"""Inputs of the equivalence check: typical delays, and edge cases of fixed-point arithmetic."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from photonest.model.bundle import Bundle
from photonest.model.delay_code import Ticks
from photonest.support.arrays import Int64Array
from photonest.verification.ties import find_sliding_ties

SimulateFunction = Callable[[Bundle, int, int], Ticks]
"""Maps (bundle, record count, seed) to records of the maximum window length."""

_Cases = Iterator["VerificationCase"]
TIE_CANDIDATES = 4096
SIMULATED_DELAYS_PER_DRAW = 2**22


@dataclass(frozen=True, eq=False)
class VerificationCase:
    """A sequence of delay words without a gap, with its window length and stride."""

    kind: str
    ticks: Ticks
    window: int
    stride: int
    expected: Int64Array | None = None
    """The bundle's golden words, if these are its golden windows."""
    feature_ties: int = 0
    layer_ties: int = 0

    @property
    def windows(self) -> Ticks:
        return sliding_window_view(self.ticks, self.window)[:: self.stride]

    @property
    def rows(self) -> int:
        return len(self.windows)


class CaseGenerator:
    """Yields at least `windows` windows, in cases of at most `case_rows`, deterministically for `seed`."""

    def __init__(
        self, bundle: Bundle, windows: int, case_rows: int, seed: int, simulate: SimulateFunction
    ) -> None:
        self.bundle, self.network = bundle, bundle.network
        self.windows, self.case_rows = windows, case_rows
        self.rng = np.random.default_rng(seed)
        self.simulate = simulate
        self.tick_buffer: Ticks = np.empty(0, dtype=np.uint32)
        self.code = self.network.code
        self.last_words = self.code.compute_last_words()
        self.lengths = self._choose_lengths()

    def __iter__(self) -> _Cases:
        row_count = 0
        for case in self._generate_edge_cases():
            row_count += case.rows
            yield case
        yield from self._distribute_rows(self._generate_simulated_cases, self.windows - row_count)

    def _generate_edge_cases(self) -> _Cases:
        yield from self._generate_golden_cases()
        yield from self._generate_every_code_cases()
        if self.code.mark_bits:
            yield from self._generate_every_bank_cases()
        if self.code.input_fields:
            yield from self._generate_input_bit_cases()
        yield from self._generate_extreme_sums_cases()
        yield from self._generate_extreme_convolutions_cases()
        yield from self._distribute_rows(self._generate_random_cases, self.windows // 6)
        yield from self._distribute_rows(self._generate_saturating_cases, self.windows // 10)
        yield from self._distribute_rows(self._generate_tie_cases, self.windows // 20)
        yield from self._distribute_rows(self._generate_sliding_cases, self.windows // 5)

    def _choose_lengths(self) -> list[int]:
        """Return the minimum, the maximum, a random length, and the one whose gain gives the most ties."""
        gains = self.network.length_gains
        tie_index = np.argmin(gains // (gains & -gains))
        offsets = {0, len(gains) - 1, int(self.rng.integers(len(gains))), int(tie_index)}
        return [self.network.shortest_window + offset for offset in sorted(offsets)]

    def _distribute_rows(self, generate: Callable[[int, int], _Cases], rows: int) -> _Cases:
        """Distribute `rows` over the window lengths, with at least 6 for each."""
        for index, window in enumerate(self.lengths):
            row_count = max((rows + index) // len(self.lengths), 6)
            for start in range(0, row_count, self.case_rows):
                yield from generate(min(self.case_rows, row_count - start), window)

    def _generate_golden_cases(self) -> _Cases:
        window = self.bundle.golden_ticks.shape[1]
        for start in range(0, len(self.bundle.golden_ticks), self.case_rows):
            rows = slice(start, start + self.case_rows)
            ticks = self.bundle.golden_ticks[rows].ravel()
            yield VerificationCase("golden", ticks, window, window, self.bundle.golden_words[rows])

    def _generate_every_code_cases(self) -> _Cases:
        """The first and last tick of every code, and both sides of every power of two, with every mark."""
        powers = 1 << np.arange(self.code.tick_bits)
        delays = np.concatenate([self.code.compute_boundary_ticks(), powers, powers - 1])
        boundaries = self.rng.permutation(self.code.pack_every_mark(delays))
        # Short windows expose an encoding error best, but must use at most a fifth of the rows.
        min_length = 5 * len(boundaries) // self.windows + 1
        window = min(max(min_length, self.network.shortest_window), self.network.longest_window)
        ticks = np.resize(boundaries, (-(-len(boundaries) // window), window))
        yield from self._split_into_cases("every-code", ticks)

    def _generate_every_bank_cases(self) -> _Cases:
        """For each mark, one out-of-range delay that enters and leaves a sliding window of that mark."""
        window = self.network.shortest_window
        stride, row_count = -(-window // 3), 5
        max_in_range = self.code.compute_first_ticks()[-1] - 1
        for mark in range(2**self.code.mark_bits):
            ticks, _, inputs = self.code.unpack(self._simulate_ticks(window + (row_count - 1) * stride))
            ticks = np.minimum(ticks, max_in_range)
            ticks[window] = max_in_range + 1
            words = self.code.pack(ticks, mark, inputs)
            for row in range(0, row_count, self.case_rows):
                end = window + (row + self.case_rows - 1) * stride
                yield VerificationCase("every-bank", words[row * stride : end], window, stride)

    def _generate_input_bit_cases(self) -> _Cases:
        """Windows whose last word has one input bit set, or one clear. Other words have the complement."""
        first_bit, bit_count = self.code.input_fields[0][0], sum(bits for _, bits in self.code.input_fields)
        mask, single_bits = (2**bit_count - 1) << first_bit, 1 << (first_bit + np.arange(bit_count))
        patterns = np.concatenate([single_bits, mask ^ single_bits])
        for window in self.lengths:
            words = self._simulate_ticks(len(patterns) * window).astype(np.int64).reshape(-1, window)
            words = words & ~mask | patterns[:, None]
            words[:, :-1] ^= mask
            yield from self._split_into_cases("input-bit", words, keep_inputs=True)

    def _generate_random_cases(self, rows: int, window: int) -> _Cases:
        ticks = self._draw_random_ticks(rows * window)
        yield from self._split_into_cases("random", ticks.reshape(rows, window))

    def _generate_extreme_sums_cases(self) -> _Cases:
        """Each column's largest and smallest sum, and the shortest and longest delay throughout."""
        table = self.network.table
        codes = np.unique([0, len(table) - 1, *table.argmax(axis=0), *table.argmin(axis=0)])
        for window in self.lengths:
            ticks = np.repeat(self.last_words[codes, None], window, axis=1)
            yield from self._split_into_cases("saturating", ticks)

    def _generate_extreme_convolutions_cases(self) -> _Cases:
        """Repeats of the delays that give each channel of the first convolution its extreme sums."""
        network = self.network
        for layer in network.convolutions[:1]:
            contributions = layer.weights.reshape(len(layer.bias), network.kernels[0], -1) @ network.table.T
            ticks = self.last_words[np.vstack([contributions.argmax(axis=2), contributions.argmin(axis=2)])]
            repeats = np.arange(network.shortest_window) % network.kernels[0]
            yield from self._split_into_cases("saturating", ticks[:, repeats])

    def _generate_saturating_cases(self, rows: int, window: int) -> _Cases:
        """Windows of just two codes, whose sums are far larger than those of real delays."""
        ticks = self.rng.choice(self.last_words, size=(rows, 2))
        is_prefix = np.arange(window) < self.rng.integers(window + 1, size=(rows, 1))
        yield from self._split_into_cases("saturating", np.where(is_prefix, ticks[:, :1], ticks[:, 1:]))

    def _generate_tie_cases(self, rows: int, window: int) -> _Cases:
        half_length = (max(TIE_CANDIDATES, 2 * rows) + window) // 2
        stream = np.concatenate([self._simulate_ticks(half_length), self._draw_random_ticks(half_length)])
        ties = find_sliding_ties(self.network, stream, window)
        # Round-robin over the rounding sites, so that sites with few ties are represented.
        rank = np.where(ties, ties.cumsum(axis=0), len(ties) + 1).min(axis=1)
        indices = np.argsort(rank, kind="stable")[: min(rows, int(ties.any(axis=1).sum()))]
        if len(indices):
            ticks = sliding_window_view(stream, window)[indices].ravel()
            feature_ties, layer_ties = int(ties[indices, 0].sum()), int(ties[indices, 1:].any(axis=1).sum())
            yield VerificationCase("rounding-tie", ticks, window, window, None, feature_ties, layer_ties)

    def _generate_sliding_cases(self, rows: int, window: int) -> _Cases:
        strides = [1, int(self.rng.integers(1, window + 1)), max(window - 1, 1)]
        for index, stride in enumerate(strides):
            if row_count := (rows + index) // len(strides):
                # The delays after the last complete window must produce no row.
                ticks = self._simulate_ticks(window + row_count * stride - 1)
                # Toggles the out-of-range flag.
                ticks[self.rng.random(len(ticks)) < 0.3 / window] |= np.uint32(self.code.max_ticks)
                yield VerificationCase("sliding", ticks, window, stride)

    def _generate_simulated_cases(self, rows: int, window: int) -> _Cases:
        yield VerificationCase("simulated", self._simulate_ticks(rows * window), window, window)

    def _draw_random_ticks(self, count: int) -> Ticks:
        return self.code.draw_random_ticks(count, self.rng)

    def _simulate_ticks(self, count: int) -> Ticks:
        max_window = self.network.longest_window
        if len(self.tick_buffer) < count:
            delays = max(count, min(self.windows * max_window * 2 // 3, SIMULATED_DELAYS_PER_DRAW))
            seed = int(self.rng.integers(2**31))
            self.tick_buffer = self.simulate(self.bundle, -(-delays // max_window), seed).ravel()
        ticks = self.code.randomize_inputs(self.tick_buffer[:count], self.rng)
        self.tick_buffer = self.tick_buffer[-(-count // max_window) * max_window :]
        return ticks

    def _split_into_cases(
        self, kind: str, windows: Int64Array | Ticks, *, keep_inputs: bool = False
    ) -> _Cases:
        window = windows.shape[1]
        if not keep_inputs:
            windows = self.code.randomize_inputs(windows, self.rng)
        for start in range(0, len(windows), self.case_rows):
            ticks = windows[start : start + self.case_rows].astype(np.uint32).ravel()
            yield VerificationCase(kind, ticks, window, window)
