"""SOAP: Adam in the eigenbasis of each layer's gradient covariance (Vyas et al., arXiv:2409.11321).

It is in NumPy, because torch's overhead per operation exceeds the arithmetic of layers this small.
"""

from collections.abc import Sequence

import numpy as np

from photonest.support.arrays import Float32Array

_COVARIANCE_DECAY = 0.98
_STEPS_PER_BASIS = 25
_EPSILON = 1e-8

SoapState = dict[str, Float32Array]


def create_soap_state(weights: Float32Array) -> SoapState:
    """Return the initial optimizer state of `weights` (heads x outputs x inputs)."""
    state = {"momentum": np.zeros_like(weights), "power": np.zeros_like(weights)}
    for side, size in (("left", weights.shape[1]), ("right", weights.shape[2])):
        state[side] = np.tile(np.eye(size, dtype=np.float32), (len(weights), 1, 1))
        state[f"{side}_covariance"] = np.zeros_like(state[side])
    return state


def compute_soap_update(
    state: SoapState, gradient: Float32Array, step: int, betas: Sequence[float]
) -> Float32Array:
    """Advance `state`, and return the change to subtract from the weights at a learning rate of 1.

    Args:
        state: the result of `create_soap_state`. It is modified.
        gradient: of the loss, in the shape of the weights.
        step: the number of earlier updates.
        betas: the decay rates of the first and second moments.
    """
    transposed = gradient.swapaxes(1, 2).copy()
    for side, product in (("left", gradient @ transposed), ("right", transposed @ gradient)):
        state[f"{side}_covariance"] = _COVARIANCE_DECAY * state[f"{side}_covariance"] + product
    if step % _STEPS_PER_BASIS == 0 or step < _STEPS_PER_BASIS // 4:
        _update_bases(state)
    left, right = state["left"], state["right"]
    rotated = left.swapaxes(1, 2) @ gradient @ right
    state["momentum"] += (1 - betas[0]) * (rotated - state["momentum"])
    state["power"] += (1 - betas[1]) * (rotated * rotated - state["power"])
    correction = (1 - betas[1] ** (step + 1)) ** 0.5 / (1 - betas[0] ** (step + 1))
    update = correction * state["momentum"] / (np.sqrt(state["power"]) + _EPSILON)
    return left @ update @ right.swapaxes(1, 2)


def _update_bases(state: SoapState) -> None:
    """Recompute the eigenvectors, and express both moments in them."""
    rotations = []
    for side in ("left", "right"):
        vectors = np.linalg.eigh(state[f"{side}_covariance"])[1]
        rotations.append(state[side].swapaxes(1, 2) @ vectors)
        state[side] = vectors
    left, right = rotations[0].swapaxes(1, 2), rotations[1]
    state["momentum"] = left @ state["momentum"] @ right
    # The floor prevents subnormal moments, which are slow, in neurons without gradient.
    state["power"] = left**2 @ state["power"] @ right**2 + _EPSILON**2
    state["momentum"][np.abs(state["momentum"]) < _EPSILON**2] = 0
