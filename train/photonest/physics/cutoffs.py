"""Detects the oscillator modes of an emitter and checks their Fock-space truncation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from photonest.physics.emitters import Operator
from photonest.support.arrays import Float64Array, Int64Array
from photonest.support.errors import PhotonestError

MAX_TOP_JUMP_FRACTION = 0.01
"""The largest fraction of all jumps that may start in an oscillator's top levels."""
_TOP_FRACTION = 0.1
_STANDARD_ERRORS = 6
"""The statistical margin. A build makes thousands of runs, and top-level jumps come in bursts."""


class CutoffError(PhotonestError):
    """An oscillator has too few levels."""


@dataclass(frozen=True)
class FockMode:
    """An oscillator of `levels` levels, whose number changes every `stride` basis states."""

    levels: int
    stride: int

    def get_numbers(self, size: int) -> Int64Array:
        return np.arange(size) // self.stride % self.levels


def find_fock_modes(hamiltonian: Operator, collapse: Operator) -> list[FockMode]:
    """Return the tensor factors of three or more levels that either argument lowers as an oscillator.

    The elements 1, sqrt(2), ... distinguish an oscillator from an atom or a spin, whose top level is no
    truncation.
    """
    modes, size = _find_damped_modes(collapse), len(hamiltonian)
    divisors = [divisor for divisor in range(1, size + 1) if size % divisor == 0]
    # Groups of an oscillator's levels also scale as sqrt(n), so the smallest stride must come first.
    for stride, levels in product(divisors, reversed(divisors)):
        if levels < 3 or size % (stride * levels):
            continue
        overlaps = any(stride < m.stride * m.levels and m.stride < stride * levels for m in modes)
        if not overlaps and _has_linear_coupling(hamiltonian, candidate := FockMode(levels, stride)):
            modes.append(candidate)
    return modes


def _has_linear_coupling(hamiltonian: Operator, mode: FockMode) -> bool:
    """Return whether the block of `hamiltonian` from level n to n - 1 is sqrt(n) times a non-zero block."""
    shape = (len(hamiltonian) // (mode.levels * mode.stride), mode.levels, mode.stride)
    blocks = hamiltonian.reshape(2 * shape)
    first_block = blocks[:, 0, :, :, 1]
    tolerance = 1e-9 * np.abs(first_block).max()
    return bool(tolerance) and all(
        np.abs(blocks[:, level - 1, :, :, level] - math.sqrt(level) * first_block).max() <= tolerance
        for level in range(2, mode.levels)
    )


def _find_damped_modes(collapse: Operator) -> list[FockMode]:
    size, modes = collapse.shape[1], []
    for operator in collapse if size > 2 else ():
        stride = int(np.abs(operator[0]).argmax())
        if not stride:
            continue
        squares = np.abs(np.diagonal(operator, stride) / operator[0, stride]) ** 2
        mode = FockMode(int(np.rint(squares.max())) + 1, stride)
        is_factor = mode.levels > 2 and size % (mode.levels * stride) == 0
        if is_factor and np.allclose(squares, mode.get_numbers(size)[stride:]) and mode not in modes:
            modes.append(mode)
    return modes


def check_cutoffs(modes: Sequence[FockMode], departures: Float64Array, jump_count: float = math.inf) -> None:
    """Raise `CutoffError` if too many jumps start in the top levels of one of `modes`.

    Args:
        modes: the oscillator modes.
        departures: the fraction of jumps that start in each basis state (population times decay rate).
        jump_count: the sample size behind `departures`, which sets the statistical margin.
    """
    for mode in modes:
        top_count = math.ceil(_TOP_FRACTION * mode.levels)
        fraction = departures[mode.get_numbers(len(departures)) >= mode.levels - top_count].sum()
        if fraction > MAX_TOP_JUMP_FRACTION + _STANDARD_ERRORS * math.sqrt(
            MAX_TOP_JUMP_FRACTION / jump_count
        ):
            location = f"top {top_count} levels" if top_count > 1 else "top level"
            raise CutoffError(
                f"the oscillator that is cut off at {mode.levels} levels needs more: {fraction:.1%} of all "
                f"jumps leave from its {location}, and {MAX_TOP_JUMP_FRACTION:.0%} is the limit; raise that "
                "cut-off, or set system.check_cutoffs = false to simulate the truncated model"
            )
