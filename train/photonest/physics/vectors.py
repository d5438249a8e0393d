"""Single-precision state vectors, and the SIMD arithmetic that one quantum trajectory needs.

A state of n levels (n padded to a multiple of 32) is 4 n floats: a margin, the real parts, the imaginary
parts and a margin. The margins let an operator's off-diagonals read past both ends.
"""

import math
from collections.abc import Sequence

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from photonest.physics.emitters import MAX_LEVELS, Operator
from photonest.support.arrays import Float32Array, Float64Array, Int64Array
from photonest.support.simd import (
    compile_kernel,
    convert_vector,
    fill_vector,
    find_greater,
    load_vector,
    reduce_sum,
    round_to_integer,
    select_maximum,
    store_vector,
)

Diagonals = tuple[Int64Array, Int64Array, Float32Array]
"""Sparse operators: each operator's first diagonal index, the diagonal offsets, and the elements."""

BLOCK_SIZE = 32
MIN_POPULATION = 1e-8
"""Levels with less than this fraction of the population are skipped in a matrix product."""
_UNIT_WEIGHTS = np.ones(MAX_LEVELS, dtype=np.float32)
_SINE = tuple(np.float32((-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1)) for k in range(6))
_COSINE = tuple(np.float32((-1) ** k * math.pi ** (2 * k) / math.factorial(2 * k)) for k in range(7))
_EXP = tuple(np.float32(1 / (32**k * math.factorial(k))) for k in range(7))


def compute_padded_size(levels: int) -> int:
    return -(-levels // BLOCK_SIZE) * BLOCK_SIZE


def pad_vector(values: Float64Array) -> Float64Array:
    return np.append(values, np.zeros(compute_padded_size(len(values)) - len(values)))


def pack_state(amplitudes: Operator) -> Float32Array:
    state = np.zeros((4, compute_padded_size(len(amplitudes))), dtype=np.float32)
    state[1:3, : len(amplitudes)] = amplitudes.real, amplitudes.imag
    return state.ravel()


def pack_matrix(matrix: Operator) -> Float32Array:
    """Blocks of rows x columns x real and imaginary x rows, the order in which `multiply_columns` reads."""
    levels, size = len(matrix), compute_padded_size(len(matrix))
    components = np.zeros((2, size, size), dtype=np.float32)
    components[:, :levels, :levels] = matrix.real, matrix.imag
    components[np.abs(components) < 1e-12] = 0  # Their products would be subnormal, which is slow.
    return components.reshape(2, -1, BLOCK_SIZE, size).transpose(1, 3, 0, 2).ravel()


def pack_matrices(matrices: Sequence[Operator]) -> Float32Array:
    """Concatenate the packed `matrices` from the start of a cache line, so that no load spans two lines."""
    packed = np.concatenate([pack_matrix(matrix) for matrix in matrices])
    buffer = np.empty(len(packed) + 16, dtype=np.float32)
    aligned = buffer[-buffer.ctypes.data % 64 // 4 :][: len(packed)]
    aligned[:] = packed
    return aligned


def pack_diagonals(operators: Operator) -> Diagonals:
    """Store `operators` by diagonals, of which ladder operators and their products have few."""
    operator_index, rows, columns = np.nonzero(operators)
    levels = operators.shape[1]
    keys, diagonal = np.unique(2 * levels * operator_index + levels + columns - rows, return_inverse=True)
    elements = np.zeros((len(keys), 2, compute_padded_size(levels)), dtype=np.float32)
    values = operators[operator_index, rows, columns]
    elements[diagonal, 0, rows], elements[diagonal, 1, rows] = values.real, values.imag
    starts = np.searchsorted(keys, 2 * levels * np.arange(len(operators) + 1))
    return starts, keys % (2 * levels) - levels, elements.ravel()


@compile_kernel
def compute_overlap(left: Float32Array, right: Float32Array) -> float:
    """The real part of <left|right>."""
    size, total = len(left) // 4, fill_vector(BLOCK_SIZE, np.float32(0))
    for offset in range(size, 3 * size, BLOCK_SIZE):
        total = total + load_vector(left, offset, BLOCK_SIZE) * load_vector(right, offset, BLOCK_SIZE)
    return float(reduce_sum(total))


@compile_kernel
def weigh_populations(state: Float32Array, weights: Float32Array, out: Float32Array) -> float:
    """Write each level's population times its weight to `out`, and return their sum."""
    size, total = len(state) // 4, fill_vector(16, np.float32(0))
    for offset in range(0, size, 16):
        re, im = load_vector(state, size + offset, 16), load_vector(state, 2 * size + offset, 16)
        populations = load_vector(weights, offset, 16) * (re * re + im * im)
        store_vector(out, offset, populations)
        total = total + populations
    return float(reduce_sum(total))


@compile_kernel
def rescale_state(state: Float32Array, factor: float, out: Float32Array) -> None:
    size = len(state) // 4
    for offset in range(size, 3 * size, BLOCK_SIZE):
        store_vector(out, offset, load_vector(state, offset, BLOCK_SIZE) * np.float32(factor))


@compile_kernel
def multiply_columns(
    matrices: Float32Array,
    operator_index: int,
    is_triangular: bool,
    state: Float32Array,
    populations: Float32Array,
    threshold: float,
    out: Float32Array,
) -> float:
    """Write the product of `matrices[operator_index]` and `state` to `out`.

    Levels whose `populations` do not exceed `threshold` are skipped, and with `is_triangular` also the blocks
    below the diagonal.

    Returns:
        The sum of `populations` over the levels that were included.
    """
    size, included = len(state) // 4, np.float32(0)
    for row in range(0, size, BLOCK_SIZE):
        real = imaginary = fill_vector(BLOCK_SIZE, np.float32(0))
        for first_column in range(row if is_triangular else 0, size, BLOCK_SIZE):
            mask = find_greater(load_vector(populations, first_column, BLOCK_SIZE), threshold)
            while mask:
                column = first_column + np.int64(trailing_zeros(mask))
                mask &= mask - np.uint64(1)
                if not row:
                    included += populations[np.uint64(column)]
                re, im = state[np.uint64(size + column)], state[np.uint64(2 * size + column)]
                offset = 2 * ((operator_index * size + row) * size + column * BLOCK_SIZE)
                elements = load_vector(matrices, offset, BLOCK_SIZE)
                real, imaginary = real + elements * re, imaginary + elements * im
                elements = load_vector(matrices, offset + BLOCK_SIZE, BLOCK_SIZE)
                real, imaginary = real - elements * im, imaginary + elements * re
        store_vector(out, size + row, real)
        store_vector(out, 2 * size + row, imaginary)
    return float(included)


@compile_kernel
def multiply_matrix(
    matrices: Float32Array, operator_index: int, state: Float32Array, out: Float32Array, buffer: Float32Array
) -> None:
    """Write `matrices[operator_index] @ state` to `out`. `buffer` is overwritten."""
    threshold = MIN_POPULATION * weigh_populations(state, _UNIT_WEIGHTS, buffer)
    multiply_columns(matrices, operator_index, False, state, buffer, threshold, out)


@compile_kernel
def apply_diagonals(operators: Diagonals, index: int, state: Float32Array, out: Float32Array) -> None:
    starts, offsets, elements = operators
    size = len(state) // 4
    for row in range(0, size, 8):
        real = imaginary = fill_vector(8, np.float32(0))
        for diagonal in range(starts[index], starts[index + 1]):
            offset, source = 2 * diagonal * size + row, size + row + offsets[diagonal]
            a, b = load_vector(elements, offset, 8), load_vector(elements, offset + size, 8)
            re, im = load_vector(state, source, 8), load_vector(state, source + size, 8)
            real, imaginary = real + a * re - b * im, imaginary + a * im + b * re
        store_vector(out, size + row, real)
        store_vector(out, 2 * size + row, imaginary)


@compile_kernel
def evolve_modes(
    state: Float32Array, rates: Float64Array, cycles: Float64Array, time: float, out: Float32Array
) -> None:
    """Multiply each amplitude by exp((2 pi i cycles - rate / 2) time), by Taylor series and squaring."""
    size = len(state) // 4
    for offset in range(0, size, 16):
        # Reduce the phase in double precision: a long delay accumulates a million radians.
        turns = load_vector(cycles, offset, 16) * time
        angle = convert_vector(turns - round_to_integer(turns), np.float32)
        angle_squared = angle * angle
        sine = cosine = factor = fill_vector(16, np.float32(0))
        for order in range(5, -1, -1):
            sine = sine * angle_squared + _SINE[order]
        for order in range(6, -1, -1):
            cosine = cosine * angle_squared + _COSINE[order]
        exponent = convert_vector(load_vector(rates, offset, 16) * (-0.5 * time), np.float32)
        exponent = select_maximum(exponent, -24.0)
        for order in range(6, -1, -1):
            factor = factor * exponent + _EXP[order]
        for _ in range(5):
            factor = factor * factor
        sine = sine * angle
        a, b = (cosine * cosine - sine * sine) * factor, sine * cosine * factor * 2.0
        re, im = load_vector(state, size + offset, 16), load_vector(state, 2 * size + offset, 16)
        store_vector(out, size + offset, a * re - b * im)
        store_vector(out, 2 * size + offset, a * im + b * re)
