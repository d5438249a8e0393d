"""Many copies of the generator at once, each with its own angles and gate error.

A density matrix is kept as its 4^n real coefficients in the basis of Pauli strings. There a whole layer of
CZ gates with their depolarizing errors is one permutation and one product, and RY is a rotation of two
coefficients. Without gate errors the state stays pure, and 2^n real amplitudes go through the same loop.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Protocol

import numpy as np

from photonest.qgan.circuit import Circuit
from photonest.support.arrays import Float64Array, Int64Array

# A qubit's coefficients are in the order I, Z, X, Y: the low bit says "has Z" and the high bit "has X".
# Each matrix multiplies a row from the right, and RY is fixed + cos * along + sin * across.
_PAULI_RY = (
    [[1, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 1]],
    [[0, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 0]],
    [[0, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 0]],
)
_AMPLITUDE_RY = ([[0, 0], [0, 0]], [[1, 0], [0, 1]], [[0, 1], [-1, 0]])
_PAULI_TO_OUTCOME = [[0.5, 0.5], [0.5, -0.5], [0, 0], [0, 0]]


class Device(Protocol):
    """The simulator interface that training uses. Its gradients come from the parameter-shift rule."""

    def compute_probabilities(self, angles: Float64Array) -> Float64Array:
        """From (runs, variants, layers, qubits) to (runs, variants, bins), before readout errors."""


class Simulator:
    """After each CZ, its two qubits are replaced by the fully mixed state with a run's `gate_errors`."""

    def __init__(self, circuit: Circuit, gate_errors: Sequence[float]) -> None:
        self._circuit, self._is_mixed = circuit, any(gate_errors)
        self._levels, self._angle_scale = (4, 1.0) if self._is_mixed else (2, 0.5)
        self._ry = np.array(_PAULI_RY if self._is_mixed else _AMPLITUDE_RY, dtype=np.float64)
        self._last_ry = self._ry @ np.array(_PAULI_TO_OUTCOME) if self._is_mixed else self._ry
        plus_state = np.array([1.0, 0, 1, 0] if self._is_mixed else [0.5**0.5] * 2)
        self._initial_state = reduce(np.kron, [plus_state] * circuit.qubits)
        if self._is_mixed:
            self._images, signs, error_counts = _compute_cz_pauli_map(circuit)
            self._factors = signs * (1.0 - np.array(gate_errors))[:, None, None] ** error_counts
        else:
            bins = np.arange(circuit.bins)
            both_set = np.sum([(bins >> a) & (bins >> b) & 1 for a, b in circuit.pairs], axis=0)
            self._factors = 1.0 - 2 * (both_set % 2)

    def compute_probabilities(self, angles: Float64Array) -> Float64Array:
        state = self._run_gates(self._build_gates(angles, is_derivative=False), None)
        return state if self._is_mixed else state**2

    def differentiate(
        self, angles: Float64Array
    ) -> tuple[Float64Array, Callable[[Float64Array], Float64Array]]:
        """Return `compute_probabilities`, and its adjoint.

        The adjoint takes a cost for each bin to the gradient of the mean cost, in the shape of `angles`.
        """
        gates = self._build_gates(angles, is_derivative=False)
        inputs: list[Float64Array] = []
        final_state = self._run_gates(gates, inputs)

        def compute_gradient(costs: Float64Array) -> Float64Array:
            adjoint = costs if self._is_mixed else 2 * final_state * costs
            states, gradient = reversed(inputs), np.empty(angles.shape)
            derivatives = self._build_gates(angles, is_derivative=True)
            for layer in reversed(range(len(gates))):
                products = np.empty(derivatives[layer].shape)
                for qubit, gate in enumerate(gates[layer]):
                    adjoint = adjoint.reshape(*angles.shape[:2], -1, gate.shape[-1])
                    np.matmul(next(states), adjoint, out=products[qubit])
                    adjoint = gate @ adjoint.swapaxes(2, 3)
                gradient[:, :, layer] = np.einsum("qrvij,qrvij->rvq", products, derivatives[layer])
                if layer:
                    adjoint = adjoint.reshape(*angles.shape[:2], -1)
                    adjoint = (adjoint.take(self._images, 2) if self._is_mixed else adjoint) * self._factors
            return gradient

        return final_state if self._is_mixed else final_state**2, compute_gradient

    def _build_gates(self, angles: Float64Array, *, is_derivative: bool) -> list[Float64Array]:
        """For each layer, qubits x runs x variants of RY matrices, or of their derivatives by the angle."""
        rotations = self._angle_scale * angles.transpose(2, 3, 0, 1)
        weights = np.empty((*rotations.shape, 3))
        if is_derivative:
            weights[..., 0], weights[..., 1], weights[..., 2] = 0, -np.sin(rotations), np.cos(rotations)
            weights *= self._angle_scale
        else:
            weights[..., 0], weights[..., 1], weights[..., 2] = 1, np.cos(rotations), np.sin(rotations)
        bases = [self._ry] * (len(weights) - 1) + [self._last_ry]
        return [
            (rows.reshape(-1, 3) @ basis.reshape(3, -1)).reshape(*rotations.shape[1:], *basis.shape[1:])
            for rows, basis in zip(weights, bases, strict=True)
        ]

    def _run_gates(self, gates: list[Float64Array], inputs: list[Float64Array] | None) -> Float64Array:
        """Return runs x variants of final states. Each gate's input is appended to `inputs`, if given."""
        shape = gates[0].shape[1:3]
        state = np.tile(self._initial_state, (*shape, 1))
        for layer, layer_gates in enumerate(gates):
            if layer:
                state = state.reshape(*shape, -1) * self._factors
                if self._is_mixed:
                    state = state.take(self._images, 2)
            # Each product moves the leading qubit to the end, so after all of them the order is restored.
            for gate in layer_gates[::-1]:
                state = state.reshape(*shape, self._levels, -1)
                if inputs is not None:
                    inputs.append(state)
                state = state.swapaxes(2, 3) @ gate
        return state.reshape(*shape, -1)


def compute_state_size(circuit: Circuit, gate_error: float) -> int:
    return circuit.bins**2 if gate_error else circuit.bins


def _compute_cz_pauli_map(circuit: Circuit) -> tuple[Int64Array, Int64Array, Int64Array]:
    """Return each Pauli string's image under a CZ layer, its sign, and the number of errors that damp it.

    The layer is its own inverse, so a string's image is also its preimage.
    """
    strings = np.arange(circuit.bins**2)
    flips, error_counts = np.zeros_like(strings), np.zeros_like(strings)
    for a, b in circuit.pairs:
        z_a, x_a, z_b, x_b = ((strings >> bit) & 1 for bit in (2 * a, 2 * a + 1, 2 * b, 2 * b + 1))
        flips ^= x_a & x_b & (z_a ^ z_b)
        error_counts += z_a | x_a | z_b | x_b
        strings = strings ^ (x_b << 2 * a) ^ (x_a << 2 * b)
    return strings, 1 - 2 * flips, error_counts
