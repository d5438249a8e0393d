"""The emitter's part of the quantum filter: evolution with no click, and the jump at a click.

States are arrays of records x trap states x coordinates of the density matrix.
"""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from photonest.physics.apparatus import Apparatus, ParameterValues
from photonest.physics.clicks import ClickProcess
from photonest.physics.emitters import Operator
from photonest.physics.trajectories import Trajectories
from photonest.support.arrays import Float64Array

States = NDArray[Any]
MIN_DENSITY = 1e-300
_RELAXATION_TIMES = 6
_MAX_JUMP_PROBABILITY = 0.1
"""The probability of an undetected jump in one step of the operator splitting, from any basis state."""


class Dynamics(Protocol):
    @property
    def initial_state(self) -> States:
        """The coordinates of the density matrix at the start of a record."""

    @property
    def steady_state(self) -> States:
        """The coordinates of the steady state, before a click."""

    def evolve(self, states: States, ready_fractions: tuple[float, ...], durations: Float64Array) -> States:
        """Evolve each record for its duration, in which `ready_fractions` of each port see no photon."""

    def apply_jump(self, states: States, port: int = 0) -> States:
        """Apply the jump that `port` detects, weighted by its rate."""

    def compute_trace(self, states: States) -> Float64Array:
        """The trace for each record, summed over the trap states."""


class LinearModes:
    """exp(generator * t) through the generator's eigenmodes, for many times t at once."""

    def __init__(self, generator: Float64Array) -> None:
        self._rates, self._vectors = np.linalg.eig(generator)
        self._inverse = np.linalg.inv(self._vectors)

    def evolve(self, states: States, durations: Float64Array) -> States:
        """The generator acts on the last axis of `states`, whose first axis matches `durations`."""
        size = states.shape[-1]
        amplitudes = (states.reshape(-1, size) @ self._inverse.T).reshape(states.shape)
        amplitudes = amplitudes * np.exp(durations[:, None, None] * self._rates)
        return (amplitudes.reshape(-1, size) @ self._vectors.T).real.reshape(states.shape)


def evolve_traps(modes: LinearModes, states: States, durations: Float64Array) -> States:
    """Evolve the trap states of each record for its duration."""
    traps = np.broadcast_to(np.eye(states.shape[1]), (len(states), states.shape[1], states.shape[1]))
    return modes.evolve(traps, durations).swapaxes(1, 2) @ states


class SuperoperatorDynamics:
    """For few levels: exact, with matrices that act on the density matrix."""

    def __init__(self, process: ClickProcess) -> None:
        self._process, self.initial_state = process, process.start
        self._clicks = process.split_click([1.0])
        self._modes: dict[tuple[float, ...], LinearModes] = {}

    @property
    def steady_state(self) -> States:
        liouvillian = self._process.no_click + self._process.click
        return np.append(1.0, np.linalg.solve(liouvillian[1:, 1:], -liouvillian[1:, 0]))

    def evolve(self, states: States, ready_fractions: tuple[float, ...], durations: Float64Array) -> States:
        if ready_fractions not in self._modes:
            missed = (np.subtract(1.0, ready_fractions)[:, None, None] * self._clicks).sum(axis=0)
            self._modes[ready_fractions] = LinearModes(self._process.no_click + missed)
        return self._modes[ready_fractions].evolve(states, durations)

    def apply_jump(self, states: States, port: int = 0) -> States:
        return states @ self._clicks[port].T

    def compute_trace(self, states: States) -> Float64Array:
        return states[..., 0].sum(axis=1)


def compute_step_rate(collapse: Operator, weights: Float64Array) -> float:
    """Steps per lifetime of the operator splitting, if each jump is undetected with its weight."""
    return float((weights @ (np.abs(collapse) ** 2).sum(axis=1)).max() / _MAX_JUMP_PROBABILITY)


class SplitStepDynamics:
    """For many levels: Strang splitting into the effective Hamiltonian and undetected jumps (complex64)."""

    def __init__(self, apparatus: Apparatus, setting: ParameterValues) -> None:
        emitter = apparatus.create_emitter_at(setting)
        hamiltonian, self._collapse = emitter.get_matrices()
        self._level_count = len(hamiltonian)
        efficiencies = apparatus.get_detector(setting).efficiencies
        self._click_probabilities = np.atleast_2d(emitter.get_click_probabilities(*efficiencies))
        decays = self._collapse.conj().swapaxes(1, 2) @ self._collapse
        self._exponents, self._vectors = np.linalg.eig(-1j * hamiltonian - decays.sum(axis=0) / 2)
        self._inverse = np.linalg.inv(self._vectors)
        operators = map(sparse.csr_array, self._collapse)
        self._superoperators = [sparse.kron(operator, operator.conj(), "csr") for operator in operators]
        self._clicks = [self._sum_jumps(probabilities) for probabilities in self._click_probabilities]
        self.initial_state = np.eye(1, self._level_count**2, dtype=complex)[0]
        self.steady_state = self.initial_state
        if apparatus.start == "steady":
            trajectories = Trajectories(hamiltonian, self._collapse, self._click_probabilities)
            duration = np.array([_RELAXATION_TIMES * trajectories.relaxation_time])
            steady_state = self.evolve(self.initial_state[None, None], (0.0,) * len(efficiencies), duration)
            jumped_state = np.sum(
                [self.apply_jump(steady_state, port) for port in range(len(efficiencies))], 0
            )
            self.initial_state = jumped_state[0, 0] / self.compute_trace(jumped_state)[0]
            self.steady_state = steady_state[0, 0]

    def evolve(self, states: States, ready_fractions: tuple[float, ...], durations: Float64Array) -> States:
        weights = 1 - np.array(ready_fractions, float) @ self._click_probabilities
        jumps = self._sum_jumps(weights).astype(np.complex64)
        shape = (-1, self._level_count, self._level_count)
        steps_per_lifetime = compute_step_rate(self._collapse, weights)
        result = states.copy()
        for index in np.flatnonzero(durations):
            step_count = int(durations[index] * steps_per_lifetime) + 1
            step = float(durations[index] / step_count)
            density = states[index].reshape(shape).astype(np.complex64)
            half = ((self._vectors * np.exp(self._exponents * step / 2)) @ self._inverse).astype(np.complex64)
            full = half @ half
            left, right, full_adjoint = half, half.conj().T, full.conj().T
            for _ in range(step_count):
                flat = (left @ density @ right).reshape(len(density), -1).T
                flat = flat + step * (jumps @ (flat + step / 2 * (jumps @ flat)))
                density, left, right = flat.T.reshape(shape), full, full_adjoint
            result[index] = (half @ density @ half.conj().T).reshape(len(density), -1)
        return result

    def apply_jump(self, states: States, port: int = 0) -> States:
        return (self._clicks[port] @ states.reshape(-1, states.shape[-1]).T).T.reshape(states.shape)

    def compute_trace(self, states: States) -> Float64Array:
        return states[..., :: self._level_count + 1].real.sum(axis=(1, 2))

    def _sum_jumps(self, weights: Float64Array) -> Any:
        return sum(weight * matrix for weight, matrix in zip(weights, self._superoperators, strict=True))
