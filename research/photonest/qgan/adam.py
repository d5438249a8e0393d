"""Adam for a batch of independent runs, each with its own learning rate."""

import numpy as np

from photonest.support.arrays import Float64Array

# Adversarial gradients change direction often, so a high momentum overshoots.
MOMENTUM, SQUARE_DECAY, _EPSILON = 0.5, 0.99, 1e-8


class Adam:
    """Changes `values` (runs x parameters) in place."""

    def __init__(self, values: Float64Array, momentum: float = MOMENTUM) -> None:
        self._values, self._momentum, self._steps = values, momentum, 0
        self._mean, self._square = np.zeros_like(values), np.zeros_like(values)

    def step(self, gradient: Float64Array, rates: Float64Array) -> None:
        """`rates` is a column, with one rate for each run."""
        self._steps += 1
        self._mean += (1 - self._momentum) * (gradient - self._mean)
        self._square *= SQUARE_DECAY
        self._square += (1 - SQUARE_DECAY) * gradient * gradient
        bias_correction = (1 - SQUARE_DECAY**self._steps) ** 0.5
        direction = self._mean / (np.sqrt(self._square) + _EPSILON * bias_correction)
        self._values -= direction * (rates * (bias_correction / (1 - self._momentum**self._steps)))
