"""Quantization steps and shifts."""

import math

import numpy as np

from photonest.model.word_format import get_signed_range
from photonest.support.arrays import Float64Array, Int64Array

GAIN_BITS = 12
UNCLIPPED_FRACTION = 0.9999
_DAMPING = 1e-3


def to_words(values: Float64Array, bits: int) -> Int64Array:
    return np.clip(np.rint(values), *get_signed_range(bits)).astype(np.int64)


def round_with_feedback(values: Float64Array, curvature: Float64Array, bits: int) -> Int64Array:
    """Round the columns of `values` in turn, and let the later columns compensate each rounding error.

    This is GPTQ (Frantar et al., arXiv:2210.17323). Zeros, such as pruned weights, stay zero.

    Args:
        values: rows x columns, in units of the lowest bit.
        curvature: columns x columns. An error e in a row costs `e @ curvature @ e`.
        bits: the signed width of the result.
    """
    order = np.argsort(-np.diag(curvature), kind="stable")
    factor = np.linalg.cholesky(np.linalg.inv(add_damping(curvature)[np.ix_(order, order)]))
    remaining, words = values[:, order], np.zeros(values.shape, np.int64)
    for position, column in enumerate(order):
        words[:, column] = to_words(remaining[:, position], bits) * (values[:, column] != 0)
        errors = (remaining[:, position] - words[:, column]) / factor[position, position]
        remaining -= np.outer(errors, factor[:, position])
    return words


def add_damping(covariance: Float64Array) -> Float64Array:
    """Return `covariance` with a diagonal that is large enough for a stable inverse."""
    return covariance + (_DAMPING * np.diag(covariance).mean() + 1e-30) * np.eye(len(covariance))


def find_best_shift(
    values: Float64Array, importance: Float64Array, bits: int, shifts: range = range(49)
) -> int:
    """Return the shift that minimizes the `importance`-weighted squared error of quantizing `values` to
    `bits`.
    """

    def compute_error(shift: int) -> float:
        return float((importance * (to_words(values * 2.0**shift, bits) / 2.0**shift - values) ** 2).sum())

    return min(shifts, key=compute_error)


def choose_hidden_steps(
    weights: Float64Array, outputs: Float64Array, bits: int, weight_bits: int
) -> tuple[Float64Array, int]:
    """Each neuron's output step, and the layer's shift.

    A ReLU commutes with scaling, so each neuron may take the finest step at which both its outputs and its
    weights fit. The next layer's weights absorb it.
    """
    output_steps = np.quantile(outputs, UNCLIPPED_FRACTION, axis=1) / (2**bits - 1)
    weight_steps = np.abs(weights).max(axis=1) / (2 ** (weight_bits - 1) - 1)
    is_active = (output_steps > 0) & (weight_steps > 0)
    ratio = np.quantile(output_steps[is_active] / weight_steps[is_active], 0.75) if is_active.any() else 1.0
    shift = int(np.clip(round(math.log2(ratio)), 0, 24))
    return np.maximum(output_steps, weight_steps * 2.0**shift) + 1e-30, shift
