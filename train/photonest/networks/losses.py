"""The losses on the heads' outputs. Targets span [-1/2, 1/2]."""

import torch
from torch import Tensor, nn

from photonest.experiment.experiment import Experiment
from photonest.model.word_format import DRIFT_SCORE_PER_WORD, OUTPUT_ONE
from photonest.networks.ensemble import Ensemble


def compute_gaussian_terms(means: Tensor, log_variances: Tensor, targets: Tensor) -> Tensor:
    """Twice the negative log likelihood, less a constant."""
    return log_variances + (means - targets).square() * torch.exp(-log_variances)


def compute_gaussian_loss(ensemble: Ensemble, outputs: Tensor, targets: Tensor) -> Tensor:
    """The negative log likelihood of each member on its own, averaged."""
    means, variance_codes = outputs.chunk(2, dim=-1)
    log_variances = ensemble.decode_log_variance(variance_codes)
    terms = compute_gaussian_terms(means, log_variances, targets)
    # Training only: the weighted loss has the same optimum, but its value is not a proper score.
    if ensemble.variance_weighting and outputs.requires_grad:
        weights = (ensemble.variance_weighting * log_variances.detach()).exp()
        terms = terms * weights / weights.mean(dim=(0, 1))
    return 0.5 * terms.mean()


def compute_member_loss(
    experiment: Experiment, ensemble: Ensemble, outputs: Tensor, targets: Tensor
) -> Tensor:
    """`training.loss`, averaged over the members."""
    means = outputs.chunk(2, dim=-1)[0]
    match experiment.file.training.loss:
        case "rmse":
            return (means - targets).square().mean(dim=(1, 2)).sqrt().mean()
        case "msle":
            low, high = torch.tensor([(p.low, p.high) for p in experiment.apparatus.estimated]).to(means).T
            estimate, truth = (_compute_log1p(low + (x + 0.5) * (high - low)) for x in (means, targets))
            return (estimate - truth).square().mean()
    return compute_gaussian_loss(ensemble, outputs, targets)


def _compute_log1p(values: Tensor) -> Tensor:
    """log1p, extended linearly below zero, where an untrained network may predict."""
    return torch.where(values > 0, values.relu().log1p(), values)


def compute_distillation_loss(
    ensemble: Ensemble, outputs: Tensor, expected: Tensor, *, of_mixture: bool = False
) -> Tensor:
    """The mean Kullback-Leibler divergence from `expected` of each member's Gaussian, or of the mixture's."""

    def compute_moments(values: Tensor) -> tuple[Tensor, Tensor]:
        means, scales = ensemble.compute_mixture(values) if of_mixture else values.chunk(2, dim=-1)
        return means, scales.log() if of_mixture else ensemble.decode_log_variance(scales)

    (means, logs), (target_means, target_logs) = compute_moments(outputs), compute_moments(expected)
    terms = compute_gaussian_terms(means, logs, target_means)
    return 0.5 * (terms + torch.exp(target_logs - logs) - target_logs - 1).mean()


def compute_drift_loss(outputs: Tensor, is_fault: Tensor) -> Tensor:
    """The logistic loss with both classes weighted alike. It makes the score a log likelihood ratio."""
    scores = outputs * (OUTPUT_ONE * DRIFT_SCORE_PER_WORD)
    faults = is_fault.to(scores)
    weights = faults / faults.sum().clamp(min=1) + (1 - faults) / (1 - faults).sum()
    return (weights * nn.functional.softplus(scores * (1 - 2 * faults))).sum() / 2


def compute_drift_distillation_loss(outputs: Tensor, expected: Tensor) -> Tensor:
    scale = OUTPUT_ONE * DRIFT_SCORE_PER_WORD
    return nn.functional.binary_cross_entropy_with_logits(scale * outputs, torch.sigmoid(scale * expected))
