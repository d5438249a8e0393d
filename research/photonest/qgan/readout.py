"""Readout errors and their mitigation. A readout matrix maps true probabilities to measured ones."""

import math
from collections.abc import Iterable
from functools import reduce

import numpy as np

from photonest.qgan.settings import Settings
from photonest.support.arrays import Float64Array
from photonest.support.errors import PhotonestError

_MIN_SINGULAR_VALUE = 1e-9


def build_qubit_matrices(settings: Settings, qubits: int) -> Float64Array:
    """Return one 2 x 2 readout matrix per qubit. `p01` is the probability of reading 0 as 1."""
    probabilities = []
    for name, values in (("p01", settings.p01), ("p10", settings.p10)):
        if values is not None and len(values) not in (1, qubits):
            raise PhotonestError(f"{name} has {len(values)} values; expected 1 or {qubits} (one per qubit)")
        probabilities.append(np.broadcast_to(values or settings.readout_error, qubits))
    p01, p10 = probabilities
    return np.array([[1 - p01, p10], [p01, 1 - p10]], dtype=float).transpose(2, 0, 1)


def compute_tensor_product(matrices: Iterable[Float64Array]) -> Float64Array:
    """The first matrix acts on the lowest bit."""
    return reduce(lambda lower, higher: np.kron(higher, lower).astype(float, copy=False), matrices)


def compute_correction(settings: Settings, qubits: int, rng: np.random.Generator) -> Float64Array:
    """The matrix that a mitigation applies to what was read."""
    if settings.mitigation == "none":
        return np.eye(1 << qubits)
    matrices = build_qubit_matrices(settings, qubits)
    min_singular_values = np.linalg.svd(matrices, compute_uv=False)[:, -1]
    if min_singular_values.prod() < _MIN_SINGULAR_VALUE:
        qubit = int(min_singular_values.argmin())
        raise PhotonestError(
            f"the calibration matrix is singular: with p01 = {matrices[qubit, 1, 0]:g} and p10 = "
            f"{matrices[qubit, 0, 1]:g}, qubit {qubit} reads the same whatever its state, so no mitigation "
            "can undo it. Give errors whose sum is further from 1, or mitigation none"
        )
    if settings.mitigation == "ibf":
        return compute_tensor_product(np.linalg.inv(matrices))
    shots = settings.calibration_shots
    # Each basis state is prepared and read `shots` times, which gives one column.
    measured = rng.multinomial(shots, compute_tensor_product(matrices).T).T / shots
    # Below the shot noise a matrix is invertible only through sampling error, and its inverse is noise.
    min_shots = math.ceil(min_singular_values.prod() ** -2 - 1e-9)
    if shots < min_shots or np.linalg.cond(measured) > 1 / _MIN_SINGULAR_VALUE:
        raise PhotonestError(
            f"the calibration matrix is singular within the noise of {shots} shots; "
            f"give calibration_shots well above {max(min_shots, shots):,}, or mitigation ibf"
        )
    return np.linalg.inv(measured).astype(float, copy=False)


def find_nearest_distribution(quasi: Float64Array) -> Float64Array:
    """Return the Euclidean projection of `quasi`, which sums to 1, onto the probability simplex.

    One offset is subtracted from every bin, and negative results are clamped to 0.
    """
    if quasi.min() >= 0:
        return quasi
    descending = -np.sort(-quasi)
    excess = (descending.cumsum(-1) - 1) / np.arange(1, quasi.shape[-1] + 1)
    offset = excess.max(-1, keepdims=True) * (descending[..., -1:] < 0)
    return np.maximum(quasi - offset, 0)
