"""Quantization-aware training of the heads, on the integer table's own features."""

import copy
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from photonest.datasets.windows import Windows
from photonest.jobs.threads import limit_to_one_thread
from photonest.model.network import IntegerNetwork
from photonest.model.reference import compute_head_inputs, compute_tracked_inputs
from photonest.networks import losses
from photonest.networks.posterior import compute_posterior_distillation_loss
from photonest.quantization.calibrate import round_ensemble
from photonest.quantization.convolution import make_sum_function
from photonest.quantization.extract import extract_network
from photonest.quantization.layers import QuantizedNetwork
from photonest.support.progress import Progress, ignore_progress
from photonest.training.data import TrainingData
from photonest.training.fit import FloatModel
from photonest.training.loop import choose_device, get_checkpoint_path, optimize_module
from photonest.training.objective import Objective

_STEPS_PER_UPDATE = 0.03
"""The peak learning rate, in units of a weight's lowest bit."""
_VALIDATION_WINDOWS = 8192


def integer_network(
    model: FloatModel,
    data: TrainingData,
    checkpoints: str | Path | None = None,
    progress: Progress = ignore_progress,
) -> IntegerNetwork:
    """Quantize a float model.

    Args:
        model: the result of `fit`.
        data: the data for calibration and fine-tuning.
        checkpoints: a directory to resume from and save to.
        progress: receives a task name and the completed fraction.

    Returns:
        The integer network that every back end computes.
    """
    return extract_network(quantize_model(model, data, checkpoints, progress))


def quantize_model(
    model: FloatModel,
    data: TrainingData,
    checkpoints: str | Path | None = None,
    progress: Progress = ignore_progress,
) -> QuantizedNetwork:
    """Round `model` and fine-tune it in Brevitas. Without faults in `data`, its drift score is zero.

    With a posterior head, and after training on the exact posterior, early stopping, dropout, adversarial
    training or a point loss, the targets are the float model's outputs (distillation), because the labels
    would undo their effect.
    """
    with limit_to_one_thread():
        network = round_ensemble(model, data)
    experiment, ensemble, training = model.experiment, model.ensemble, model.experiment.file.training
    is_adversarial = experiment.get_duration("training.adversarial")
    adversary = Objective(experiment, ensemble, data) if is_adversarial else None
    distills = adversary or training.fixed_set or training.loss != "nll" or experiment.file.network.dropout
    is_mixture_fitted = model.bayes_gap is not None
    distills = distills or is_mixture_fitted or bool(network.posterior)
    device = choose_device(training.device)
    # Zeros are pruned weights and inputs that a head does not read.
    masks = [[layer.weights != 0 for layer in head] for head in network.heads]
    module = QuantizedNetwork(network, masks).to(device)
    compute_sums = make_sum_function(network)

    def compute_inputs(windows: Windows) -> Tensor:
        inputs = compute_head_inputs(network, compute_sums(windows), windows.lengths)
        if windows.input_fields:
            last_words = network.code.pack(np.zeros(len(inputs)), 0, windows.input_fields)
            inputs = np.column_stack([inputs, *compute_tracked_inputs(network, last_words)])
        return torch.tensor(inputs, dtype=torch.float32, device=device)

    def compute_losses(rng: np.random.Generator, count: int, is_perturbed: bool = False) -> Tensor:
        """Return the members' loss and each direct head's, on `count` nominal windows."""
        nominal, anomalous = data.draw_both(count, count // 4, rng)
        if adversary and is_perturbed:
            nominal = nominal.pack_codes()
            directions = rng.standard_normal(len(nominal.codes), dtype=np.float32)
            nominal = adversary.perturb_delays(nominal, directions)
        inputs = torch.cat([compute_inputs(nominal), compute_inputs(anomalous)])
        members, direct = module.run_heads(inputs)
        member_windows, members, drift = nominal, members[:, : len(nominal.starts)], direct["drift"][:, 0]
        if network.code.tracked_count:
            # The members' error bars must not include the lag that the drift head learns to tolerate.
            member_windows = data.nominal.draw(count, rng)
            members, direct = module.run_heads(compute_inputs(member_windows))
        if not distills:
            loss = losses.compute_gaussian_loss(
                ensemble, members, data.get_targets(member_windows).to(device)
            )
            drift_loss = losses.compute_drift_loss(drift, data.get_fault_labels(nominal, anomalous))
        else:
            with torch.no_grad():
                targets = ensemble.compute_member_outputs(member_windows).to(device)
                drift_targets = ensemble.drift_head(ensemble.compute_drift_inputs(nominal, anomalous))[
                    0, :, 0
                ]
            loss = losses.compute_distillation_loss(ensemble, members, targets, of_mixture=is_mixture_fitted)
            drift_loss = losses.compute_drift_distillation_loss(drift, drift_targets.to(device))
        head_losses = [loss, drift_loss if data.anomalous else loss.new_zeros(())]
        if network.posterior:
            with torch.no_grad():
                knots = ensemble.compute_posterior_outputs(member_windows).to(device)
            head_losses.append(compute_posterior_distillation_loss(direct["posterior"][: len(knots)], knots))
        return torch.stack(head_losses)

    def compute_step_loss(step: int) -> Tensor:
        return compute_losses(
            experiment.create_rng("quantized batch", step), 2 * training.batch, step % 2 == 1
        ).sum()

    @torch.no_grad()
    def compute_validation_losses() -> Tensor:
        with limit_to_one_thread():
            return compute_losses(experiment.create_rng("quantized validation"), _VALIDATION_WINDOWS)

    chains = module.heads.chains
    parts = [chains[: len(network.members)], *chains[len(network.members) :]]
    initial_states = [copy.deepcopy(part.state_dict()) for part in parts]
    initial_losses = compute_validation_losses() if distills else None
    groups = [{"params": [p], "lr": _STEPS_PER_UPDATE * step} for p, step in module.get_trainable_groups()]
    optimizer = torch.optim.Adam(groups, betas=(0.9, 0.99), fused=True)
    checkpoint, report = get_checkpoint_path(checkpoints, "brevitas"), partial(progress, "Quantizing")
    optimize_module(module, optimizer, compute_step_loss, training.quantized_steps, checkpoint, report)
    if initial_losses is not None:
        # Fine-tuning perturbs weights whose rounding errors cancel, which can cost more than it gains.
        for part, state, is_worse in zip(
            parts, initial_states, compute_validation_losses() > initial_losses, strict=True
        ):
            if is_worse:
                part.load_state_dict(state)
    return module.cpu().eval()
