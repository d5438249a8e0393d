"""A batch of generators, with readout errors, shot noise and mitigation."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from photonest.qgan import readout
from photonest.qgan.circuit import Circuit
from photonest.qgan.readout import build_qubit_matrices, compute_tensor_product, find_nearest_distribution
from photonest.qgan.settings import Settings
from photonest.qgan.simulator import Device, Simulator, compute_state_size
from photonest.support.arrays import Float64Array

_MAX_SHIFTED_VALUES = 2**23
"""How many coefficients of shifted circuits are simulated together."""


class GeneratorOutput(NamedTuple):
    exact: Float64Array
    """The mitigated distribution without shot noise, for monitoring."""
    observed: Float64Array
    """Mitigated frequencies, which may be negative."""
    gradient: Callable[[Float64Array], Float64Array]
    """From a cost for each bin to the gradient of the mean cost with respect to the angles."""


class Generators:
    """Angles are runs x `circuit.angle_count`. The runs share their number of shots."""

    def __init__(
        self,
        circuit: Circuit,
        device: Device,
        settings: Sequence[Settings],
        rngs: Sequence[np.random.Generator],
    ) -> None:
        self._circuit, self._device, self._randoms, self._shots = circuit, device, rngs, settings[0].shots
        readouts = [compute_tensor_product(build_qubit_matrices(run, circuit.qubits)) for run in settings]
        pairs = zip(settings, rngs, strict=True)
        corrections = [readout.compute_correction(run, circuit.qubits, rng) for run, rng in pairs]
        self._readout = np.stack(readouts).swapaxes(1, 2)
        self._correction = np.stack(corrections).swapaxes(1, 2)
        shift = np.eye(circuit.angle_count) * (math.pi / 2)
        self._shifts = np.concatenate([np.zeros_like(shift[:1]), shift, -shift])
        size = len(settings) * compute_state_size(circuit, max(run.gate_error for run in settings))
        self._shift_batch_size = max(1, _MAX_SHIFTED_VALUES // size)

    def compute_raw_probabilities(self, angles: Float64Array) -> Float64Array:
        """From (runs, variants, angles) to the exact probabilities of what is read."""
        return self._device.compute_probabilities(self._split_layers(angles)) @ self._readout

    def differentiate(
        self, angles: Float64Array
    ) -> tuple[Float64Array, Callable[[Float64Array], Float64Array]]:
        """Return `compute_raw_probabilities` and its adjoint, as `Simulator.differentiate` does."""
        assert isinstance(self._device, Simulator)
        probabilities, compute_gradient = self._device.differentiate(self._split_layers(angles))
        readout = self._readout
        return probabilities @ readout, lambda costs: compute_gradient(
            costs @ readout.swapaxes(1, 2)
        ).reshape(angles.shape)

    def mitigate(self, raw: Float64Array) -> Float64Array:
        return find_nearest_distribution(self._compute_quasi_probabilities(raw))

    def run(self, angles: Float64Array) -> GeneratorOutput:
        """Evaluate the generators. Both losses are linear in the frequencies, so quasi-probabilities add no
        bias.

        Projecting them onto a distribution first would overestimate rare bins, and training would then empty
        those.
        """
        if self._shots is None and isinstance(self._device, Simulator):
            return self._run_by_adjoint(angles)
        return self._run_by_parameter_shift(angles)

    def _split_layers(self, angles: Float64Array) -> Float64Array:
        return angles.reshape(*angles.shape[:2], *self._circuit.angle_shape)

    def _run_by_adjoint(self, angles: Float64Array) -> GeneratorOutput:
        raw, compute_raw_gradient = self.differentiate(angles[:, None])

        def compute_gradient(costs: Float64Array) -> Float64Array:
            return compute_raw_gradient(self._compute_raw_costs(costs).swapaxes(1, 2))[:, 0]

        quasi = self._compute_quasi_probabilities(raw)
        return GeneratorOutput(find_nearest_distribution(quasi), quasi, compute_gradient)

    def _run_by_parameter_shift(self, angles: Float64Array) -> GeneratorOutput:
        shifted, size = angles[:, None] + self._shifts, self._shift_batch_size
        batches = (shifted[:, start : start + size] for start in range(0, len(self._shifts), size))
        raw = np.concatenate(list(map(self.compute_raw_probabilities, batches)), axis=1)
        frequencies = raw if self._shots is None else self._sample_frequencies(raw, self._shots)
        forward, backward = np.split(frequencies[:, 1:], 2, axis=1)

        def compute_gradient(costs: Float64Array) -> Float64Array:
            return ((forward - backward) @ self._compute_raw_costs(costs))[..., 0] / 2

        quasi = self._compute_quasi_probabilities(frequencies)
        return GeneratorOutput(self.mitigate(raw), quasi, compute_gradient)

    def _compute_quasi_probabilities(self, raw: Float64Array) -> Float64Array:
        return (raw[:, :1] @ self._correction)[:, 0]

    def _compute_raw_costs(self, costs: Float64Array) -> Float64Array:
        return self._correction @ costs[..., None]

    def _sample_frequencies(self, raw: Float64Array, shots: int) -> Float64Array:
        # Each run draws from its own stream, so that its result does not depend on the rest of the batch.
        probabilities = raw.clip(0, 1)
        counts = [rng.multinomial(shots, row) for rng, row in zip(self._randoms, probabilities, strict=True)]
        return np.stack(counts) / shots
