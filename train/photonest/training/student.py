"""The members as a function of cached sufficient statistics, with a gradient that is written out in NumPy.

A step is several times faster than in torch, whose overhead per operation dominates at these sizes.
Windows are on the last axis of every array, and each layer's bias is the last column of its weights.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from photonest.experiment.experiment import Experiment
from photonest.networks.heads import LOG_VARIANCE_PER_CODE
from photonest.networks.table import FEATURE_RANGE
from photonest.support.arrays import Float32Array

OUTPUT_SCALE = 0.1
"""As `BatchedHeads.output_scale`."""
_INITIAL_BIAS = 0.2
_DISAGREEMENT_WEIGHT = 0.1
"""Members may specialize, since only their mean is fitted. This keeps each one close to that mean."""
_VARIANCE_WEIGHT = 0.25
_MAX_VARIANCE_RATIO = 10.0
"""Clips the gradient of a window whose predicted variance is far too small."""


class Batch(NamedTuple):
    """The inputs and targets of some windows, with each parameter's range scaled to [-1/2, 1/2]."""

    statistics: Float32Array
    """Whitened."""
    window_inputs: Float32Array
    """The length input and the tracked inputs, if any."""
    means: Float32Array
    variances: Float32Array
    error_scales: Float32Array
    """The mean posterior variance of comparable windows, which divides the squared error."""


class Mixture(NamedTuple):
    """The result of a forward pass. The last two have the members on their first axis."""

    means: Float32Array
    variances: Float32Array
    deviations: Float32Array
    member_variances: Float32Array


class Student:
    """A projection from whitened statistics to features, and the members of `experiment` that read these.

    Args:
        experiment: its members must have one shape.
        sample: gives the input sizes and the initial variances.

    Attributes:
        weights: the projection (1 x columns x statistics), then each layer (members x outputs x inputs + 1).
    """

    def __init__(self, experiment: Experiment, sample: Batch) -> None:
        rng, network = experiment.create_rng("initial weights"), experiment.file.network
        shape = network.columns, len(sample.statistics)
        widths = [network.columns + len(sample.window_inputs), *experiment.member_layers[0]]
        weights = [(np.eye(*shape) + 1e-3 * rng.standard_normal(shape))[None]]
        for inputs, outputs in pairwise([*widths, 2 * len(sample.means)]):
            weights.append(rng.normal(0, inputs**-0.5, (network.members, outputs, inputs + 1)))
            weights[-1][:, :, -1] = _INITIAL_BIAS
        variance_codes = 1 + np.log(sample.error_scales).mean(axis=1) / LOG_VARIANCE_PER_CODE
        weights[-1][:, len(sample.means) :, -1] = variance_codes / OUTPUT_SCALE
        self.weights: list[Float32Array] = [array.astype(np.float32) for array in weights]
        self._activations: list[Float32Array] = []
        self.normalize_projection()

    def normalize_projection(self) -> None:
        """Give each feature a variance of 1."""
        self.weights[0] /= np.sqrt((self.weights[0] ** 2).sum(axis=2, keepdims=True))

    def compute_mixture(self, batch: Batch, feature_noise: Float32Array | float = 0.0) -> Mixture:
        """Run the forward pass, with `feature_noise` added to the features."""
        projection, *layers = self.weights
        count, column_count = batch.means.shape[1], projection.shape[1]
        if not self._activations or self._activations[0].shape[-1] != count:
            shapes = [(layers[0].shape[2],), *((len(layer), layer.shape[2]) for layer in layers[1:])]
            self._activations = [np.ones((*shape, count), np.float32) for shape in shapes]
        activations, zeros = self._activations, np.zeros(count, np.float32)  # an array is faster than a 0
        features = projection[0] @ batch.statistics + feature_noise
        features.clip(-FEATURE_RANGE, FEATURE_RANGE, out=activations[0][:column_count])
        activations[0][column_count:-1] = batch.window_inputs
        for layer, (inputs, outputs) in zip(layers, pairwise(activations), strict=False):
            np.maximum(layer @ inputs, zeros, out=outputs[:, :-1])
        outputs = OUTPUT_SCALE * (layers[-1] @ activations[-1])
        member_means, codes = outputs[:, : len(batch.means)], outputs[:, len(batch.means) :]
        means = member_means.sum(axis=0) / len(outputs)
        deviations, variances = member_means - means, np.exp(LOG_VARIANCE_PER_CODE * (codes.clip(-1, 1) - 1))
        return Mixture(means, (variances + deviations**2).sum(axis=0) / len(outputs), deviations, variances)

    def compute_gradients(self, batch: Batch, feature_noise: Float32Array | float) -> list[Float32Array]:
        """Return the gradient of the loss for each of `weights`, times members / `OUTPUT_SCALE`.

        With the mixture's error e and variance v, and the members' variance d about their mean, the loss is
        the sum over windows and parameters of

            (e^2 + 0.1 d) / error_scale + 0.25 (log v + (posterior variance + e^2) / v).

        Only the variance outputs descend the second term. Its minimum includes e^2 in the error bar.
        """
        mixture, (projection, *layers) = self.compute_mixture(batch, feature_noise), self.weights
        errors, activations = mixture.means - batch.means, self._activations
        ratios = np.minimum((batch.variances + errors**2) / mixture.variances, _MAX_VARIANCE_RATIO)
        variance_slopes = (_VARIANCE_WEIGHT * LOG_VARIANCE_PER_CODE) * (1 - ratios) / mixture.variances
        mean_slopes = (errors + _DISAGREEMENT_WEIGHT * mixture.deviations) * (2 / batch.error_scales)
        slopes = np.concatenate([mean_slopes, variance_slopes * mixture.member_variances], axis=1)
        gradients = []
        for layer, inputs in zip(layers[:0:-1], activations[:0:-1], strict=True):
            gradients.append(slopes @ inputs.swapaxes(1, 2))
            slopes = layer[:, :, :-1].swapaxes(1, 2) @ slopes
            slopes *= inputs[:, :-1] > 0
        gradients.append(slopes @ activations[0].T)
        column_count = projection.shape[1]
        slopes = np.concatenate(layers[0])[:, :column_count].T @ slopes.reshape(-1, slopes.shape[2])
        slopes *= np.abs(activations[0][:column_count]) < FEATURE_RANGE
        gradient = slopes @ batch.statistics.T
        gradients.append(gradient - (gradient * projection).sum(axis=2, keepdims=True) * projection)
        return gradients[::-1]
