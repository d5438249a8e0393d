"""The delay word, and the log-linear code that maps it to a table row."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from photonest.model import tracked_input
from photonest.support.arrays import Int64Array
from photonest.support.errors import PhotonestError

TICK_BITS = 31
"""A delay is an unsigned count of ticks. The 32nd bit of a hardware word is reserved for the gap flag."""
MAX_TICKS = 2**TICK_BITS - 1

Ticks = NDArray[np.uint32]


@dataclass(frozen=True)
class DelayCode:
    """A small floating-point format.

    A delay counts steps of `2**shift` ticks. The first `2**(mantissa_bits + 1)` steps have a code each. Each
    of the `octaves` doublings after them has `2**mantissa_bits` codes. Longer delays take the last code,
    which therefore means "out of range".

    From its lowest bit, a delay word holds `tick_bits` of ticks, `mark_bits` of the photon's mark, and the
    fields of `tracked_count` tracked quantities. The mark selects a bank of `size` table rows.
    """

    shift: int
    mantissa_bits: int
    octaves: int
    mark_bits: int = 0
    tracked_count: int = 0

    @property
    def size(self) -> int:
        return (self.octaves + 2) << self.mantissa_bits

    @property
    def row_count(self) -> int:
        return self.size << self.mark_bits

    @property
    def tick_bits(self) -> int:
        return TICK_BITS - self.mark_bits - self.tracked_count * sum(tracked_input.FIELD_BITS)

    @property
    def max_ticks(self) -> int:
        return (1 << self.tick_bits) - 1

    @property
    def input_fields(self) -> list[tuple[int, int]]:
        """The lowest bit and the width of each field that the heads read from a window's last word."""
        widths = tracked_input.FIELD_BITS * self.tracked_count
        return [(TICK_BITS - sum(widths[index:]), bits) for index, bits in enumerate(widths)]

    @property
    def step_bits(self) -> int:
        """Steps from `2**step_bits` on saturate."""
        return self.mantissa_bits + 1 + self.octaves

    @property
    def is_valid(self) -> bool:
        counts = astuple(self)
        are_integers = all(isinstance(count, int | np.integer) and count >= 0 for count in counts)
        return are_integers and self.shift + self.step_bits <= self.tick_bits

    def pack(self, ticks: ArrayLike, marks: ArrayLike = 0, inputs: Sequence[ArrayLike] = ()) -> Ticks:
        """Return delay words. `ticks` saturate, and `inputs` has the values of the first `input_fields`."""
        words = np.minimum(ticks, self.max_ticks).astype(np.uint32)
        offsets = [self.tick_bits, *(offset for offset, _ in self.input_fields)]
        for values, offset in zip([marks, *inputs], offsets, strict=False):
            words |= np.asarray(values).astype(np.uint32) << np.uint32(offset)
        return words

    def unpack(self, words: NDArray[np.integer]) -> tuple[Int64Array, Int64Array, list[Int64Array]]:
        """Return the ticks, marks and input fields. A word above `MAX_TICKS` counts as that value."""
        values = np.minimum(words.astype(np.int64), MAX_TICKS)
        inputs = [(values >> offset) & (2**bits - 1) for offset, bits in self.input_fields]
        return values & self.max_ticks, (values >> self.tick_bits) & (2**self.mark_bits - 1), inputs

    def encode(self, words: NDArray[np.integer]) -> Int64Array:
        """Return the table row of each delay word: `mark * size + code`."""
        if self.tick_bits == TICK_BITS:
            return self._encode_ticks(words.astype(np.int64))
        ticks, marks, _ = self.unpack(words)
        return marks * self.size + self._encode_ticks(ticks)

    def _encode_ticks(self, ticks: Int64Array) -> Int64Array:
        steps = np.minimum(ticks >> self.shift, 2**self.step_bits - 1)
        bit_length = np.frexp(steps)[1].astype(np.int64)
        octave = np.maximum(bit_length - self.mantissa_bits - 1, 0)
        return (octave << self.mantissa_bits) + (steps >> octave)

    def compute_first_ticks(self) -> Int64Array:
        """Return the minimum delay of each code, in ticks."""
        codes = np.arange(self.size, dtype=np.int64)
        octave = np.maximum((codes >> self.mantissa_bits) - 1, 0)
        return (codes - (octave << self.mantissa_bits)) << (octave + self.shift)

    def compute_last_ticks(self) -> Int64Array:
        """Return the maximum delay of each code, in ticks."""
        return np.append(self.compute_first_ticks()[1:] - 1, self.max_ticks)

    def compute_boundary_ticks(self) -> Int64Array:
        """Return the minimum and maximum delay of every code, which expose encoding errors."""
        return np.concatenate([self.compute_first_ticks(), self.compute_last_ticks()])

    def compute_last_words(self) -> Ticks:
        """Return the word with the maximum delay of each table row."""
        return self.pack_every_mark(self.compute_last_ticks())

    def pack_every_mark(self, ticks: Int64Array) -> Ticks:
        """Return the words of the vector `ticks` with mark 0, then with each further mark."""
        marks = np.arange(2**self.mark_bits)
        return self.pack(np.tile(ticks, len(marks)), marks.repeat(len(ticks)))

    def randomize_inputs(self, words: NDArray[np.integer], rng: np.random.Generator) -> Ticks:
        """Return a copy of `words` with uniformly distributed input fields."""
        ticks, marks, _ = self.unpack(words)
        return self.pack(
            ticks, marks, [rng.integers(2**bits, size=words.shape) for _, bits in self.input_fields]
        )

    def draw_boundary_words(self, rng: np.random.Generator) -> Ticks:
        """Return the boundary delays with every mark, in random order and with random input fields."""
        return self.randomize_inputs(
            rng.permutation(self.pack_every_mark(self.compute_boundary_ticks())), rng
        )

    def draw_random_ticks(self, count: int, rng: np.random.Generator) -> Ticks:
        """Return `count` delay words whose codes, marks and input fields are uniformly distributed."""
        codes = rng.integers(self.size, size=count)
        low, high = self.compute_first_ticks()[codes], self.compute_last_ticks()[codes]
        ticks = rng.integers(low, high + 1)
        if upper_bits := TICK_BITS - self.tick_bits:
            ticks |= rng.integers(2**upper_bits, size=count) << self.tick_bits
        return ticks.astype(np.uint32)

    def refine(self) -> "DelayCode":
        """Return a code of the same range with 8 times the resolution, limited to one tick."""
        bits = min(3, self.shift)
        return replace(self, shift=self.shift - bits, mantissa_bits=self.mantissa_bits + bits)


def to_ticks(delays: ArrayLike, ticks_per_unit: float) -> Ticks:
    """Round delays to the nearest tick, saturating at `MAX_TICKS`.

    Args:
        delays: non-negative delays in any unit, of any shape. Infinity saturates.
        ticks_per_unit: ticks in that unit, such as `1 / bundle.tick` for delays in lifetimes.

    Returns:
        The tick counts, with the shape of `delays`.

    Raises:
        PhotonestError: if a delay is negative or NaN, or `ticks_per_unit` is not positive and finite.
    """
    if not 0 < ticks_per_unit < np.inf:
        raise PhotonestError(f"ticks_per_unit must be positive and finite, got {ticks_per_unit}")
    values = validate_delays(delays)
    return to_ticks_unchecked(np.atleast_1d(values), ticks_per_unit).reshape(values.shape)


def to_ticks_unchecked(delays: NDArray[np.floating] | NDArray[np.integer], ticks_per_unit: float) -> Ticks:
    """`to_ticks` for an array that the caller has validated. A negative or NaN delay gives a wrong count."""
    scaled = np.multiply(delays, ticks_per_unit, dtype=np.float64)
    return np.rint(np.minimum(scaled, MAX_TICKS, out=scaled), out=scaled).astype(np.uint32)


def validate_delays(delays: ArrayLike) -> NDArray[Any]:
    """Return `delays` as an array, or raise `PhotonestError` if any is negative or NaN."""
    values = np.asarray(delays)
    if values.dtype.kind not in "fiu":
        raise PhotonestError(f"delays must be real numbers, got dtype {values.dtype}")
    # NaN fails every comparison, so valid input costs one pass and no mask.
    if values.size and not values.min() >= 0:
        invalid_value = _describe_first(values, ~(values >= 0))
        raise PhotonestError(f"delays must be non-negative numbers, got {invalid_value}")
    return values


def validate_ticks(ticks: ArrayLike) -> Ticks:
    """Return `ticks` as uint32, or raise `PhotonestError` unless all are integers that uint32 holds.

    A uint32 array is returned without a pass over it. Floats are refused: they are usually unscaled delays.
    """
    values = np.asarray(ticks)
    if values.dtype != np.uint32 and values.size:
        if values.dtype.kind not in "iu":
            raise PhotonestError(
                f"ticks must be integers, got dtype {values.dtype}; convert delays with to_ticks"
            )
        if values.min() < 0 or int(values.max()) >= 2**32:
            is_invalid = values != values.astype(np.uint32)
            raise PhotonestError(f"ticks must be in 0..2**32 - 1, got {_describe_first(values, is_invalid)}")
    return values.astype(np.uint32, copy=False)


def _describe_first(values: NDArray[Any], mask: NDArray[np.bool_]) -> str:
    index = np.argwhere(np.atleast_1d(mask))[0].tolist()
    return f"{np.atleast_1d(values)[tuple(index)]} at index {index}"
