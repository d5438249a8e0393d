"""One small network per run, which estimates the probability that a sample is real."""

from collections.abc import Sequence

import numpy as np

from photonest.support.arrays import Float64Array

NEGATIVE_SLOPE = 0.2


class Discriminators:
    """A sample's bin, one-hot, goes through a layer of leaky ReLUs to a logit.

    Samples take only 2^n values, so the loss over any number of them is a sum over bins with their
    frequencies as weights, and costs the same.
    """

    def __init__(self, bins: int, width: int, rngs: Sequence[np.random.Generator]) -> None:
        stds = np.repeat([0.3, width**-0.5, 0], [width * bins, width, 1])
        self.values = np.stack([rng.normal(0, stds) for rng in rngs])
        # These are views, so they follow the optimizer's updates.
        hidden_weights, output_weights, self._bias = np.split(self.values, [width * bins, -1], axis=1)
        self._hidden_weights = hidden_weights.reshape(-1, width, bins)
        self._output_weights = output_weights[:, :, None]

    def compute_logits(self) -> Float64Array:
        return self._forward()[2]

    def compute_gradient(self, real: Float64Array, fake: Float64Array) -> Float64Array:
        """Return the gradient of -sum(real log D + fake log(1 - D))."""
        slopes, hidden, logits = self._forward()
        errors = (0.5 + 0.5 * np.tanh(0.5 * logits)) * (real + fake) - real
        slopes *= self._output_weights @ errors[:, None]
        parts = slopes.reshape(len(slopes), -1), (hidden @ errors[..., None])[..., 0], errors.sum(1)[:, None]
        return np.concatenate(parts, axis=1)

    def _forward(self) -> tuple[Float64Array, Float64Array, Float64Array]:
        """Return the activations' slopes and values, and the logits."""
        slopes = (self._hidden_weights > 0) * (1 - NEGATIVE_SLOPE) + NEGATIVE_SLOPE
        hidden = slopes * self._hidden_weights
        return slopes, hidden, (self._output_weights.swapaxes(1, 2) @ hidden)[:, 0] + self._bias
