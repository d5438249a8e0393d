"""SOAP as a torch optimizer, for modules that train through autograd."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from photonest.support.arrays import Float32Array
from photonest.training.soap import compute_soap_update, create_soap_state

_MAX_ROWS, _BLOCK_ROWS = 256, 64
"""A matrix of more rows is preconditioned in blocks, since its eigenvectors would cost more than a step."""


class SoapOptimizer(torch.optim.Optimizer):
    """Treats each parameter as a matrix whose columns are its last axis. Weight decay is decoupled.

    Args:
        groups: torch's parameter groups, each with `params`, `lr` and `weight_decay`.
        betas: the decay rates of the first and second moments.
    """

    def __init__(self, groups: list[dict[str, Any]], betas: Sequence[float]) -> None:
        super().__init__(groups, {"betas": tuple(betas)})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in (p for p in group["params"] if p.grad is not None):
                gradient, stored = _to_blocks(parameter.grad.cpu().numpy()), self.state[parameter]
                step = stored.pop("step", 0)
                # The state is stored as tensors, which a checkpoint can hold.
                state = {key: x.cpu().numpy() for key, x in stored.items()} or create_soap_state(gradient)
                update = compute_soap_update(state, gradient, step, group["betas"])
                stored |= {key: torch.from_numpy(x) for key, x in state.items()} | {"step": step + 1}
                change = torch.from_numpy(update.ravel()[: parameter.numel()]).to(parameter)
                parameter -= group["lr"] * (change.view_as(parameter) + group["weight_decay"] * parameter)


def _to_blocks(values: Float32Array) -> Float32Array:
    """Return blocks x rows x columns. The last block is padded with zeros."""
    matrix = values.reshape(-1, values.shape[-1])
    if len(matrix) <= _MAX_ROWS:
        return matrix[None]
    return np.pad(matrix, [(0, -len(matrix) % _BLOCK_ROWS), (0, 0)]).reshape(-1, _BLOCK_ROWS, matrix.shape[1])
