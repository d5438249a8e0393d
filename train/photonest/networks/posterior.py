"""The posterior head, whose outputs are a log density at evenly spaced knots, and its losses.

The density is interpolated as `photonest.model.posterior` does it, on the prior scaled to [-1/2, 1/2].
"""

import math

import torch
from torch import Tensor

from photonest.experiment.experiment import Experiment
from photonest.model.posterior import get_interpolation_matrix
from photonest.model.word_format import KNOT_WORDS_PER_NAT, OUTPUT_ONE
from photonest.networks.heads import BatchedHeads

NATS_PER_OUTPUT = OUTPUT_ONE / KNOT_WORDS_PER_NAT
_INITIAL_WEIGHT_SCALE = 0.5
_MIN_LOG_MASS = -50.0
"""Smaller masses would give subnormal gradients, which are slow."""
_OFFSET_PENALTY = 1e-4
"""Times the squared largest knot, in nats. The density ignores that offset, but the output words saturate."""


def create_posterior_head(
    experiment: Experiment, input_count: int, generator: torch.Generator
) -> BatchedHeads | None:
    """Return the head of `network.knots` outputs, or None if that is 0."""
    network = experiment.file.network
    if not network.knots:
        return None
    widths = [input_count, *network.posterior_hidden, network.knots]
    head = BatchedHeads(1, widths, 1 / NATS_PER_OUTPUT, generator)
    head.weights[-1].data *= _INITIAL_WEIGHT_SCALE
    return head


def compute_log_masses(outputs: Tensor) -> Tensor:
    """Return windows x grid points of log probabilities by the trapezoidal rule, from windows x knots."""
    matrix = torch.as_tensor(NATS_PER_OUTPUT * get_interpolation_matrix(outputs.shape[1])).to(outputs)
    log_weights = outputs.new_zeros(matrix.shape[1])
    log_weights[[0, -1]] = -math.log(2)
    values = torch.addmm(log_weights, outputs, matrix)
    values = values - values.detach().amax(dim=1, keepdim=True)
    # Only the value is bounded: a true value far out in a tail keeps its gradient.
    return (values + (_MIN_LOG_MASS - values.detach()).relu()).log_softmax(dim=1)


def compute_posterior_moments(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """Return the means and the variances, each windows x 1."""
    masses = compute_log_masses(outputs).exp()
    grid = torch.linspace(-0.5, 0.5, masses.shape[1]).to(masses)
    means = masses @ grid[:, None]
    return means, (masses * (grid - means).square()).sum(dim=1, keepdim=True)


def compute_cross_entropy(outputs: Tensor, targets: Tensor) -> Tensor:
    """Return the mean negative log density at the grid points nearest to `targets` (windows x 1)."""
    log_masses = compute_log_masses(outputs)
    step_count = log_masses.shape[1] - 1
    indices = ((targets + 0.5) * step_count).round().long().clamp(0, step_count)
    return -log_masses.gather(1, indices).mean() - math.log(step_count)


def compute_posterior_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    offsets = NATS_PER_OUTPUT * outputs.amax(dim=1)
    return compute_cross_entropy(outputs, targets) + _OFFSET_PENALTY * offsets.square().mean()


def compute_posterior_distillation_loss(outputs: Tensor, expected: Tensor) -> Tensor:
    """Return the mean Kullback-Leibler divergence of the posterior of `outputs` from that of `expected`."""
    expected_logs = compute_log_masses(expected)
    return (expected_logs.exp() * (expected_logs - compute_log_masses(outputs))).sum(dim=1).mean()
