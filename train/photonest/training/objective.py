"""The members' loss on one batch, with or without an adversary, and their scores on held-out windows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from photonest.datasets.coding import compute_code_centers
from photonest.datasets.windows import Windows
from photonest.experiment.experiment import Experiment
from photonest.model.delay_code import to_ticks
from photonest.networks.ensemble import Ensemble
from photonest.networks.losses import compute_gaussian_terms, compute_member_loss
from photonest.networks.probe import Probe
from photonest.support.arrays import Float32Array
from photonest.training.data import TrainingData

VALIDATION_COUNT = 30
_MAX_HELD_OUT = 2**15
_WINDOWS_PER_PASS = 512


@dataclass(frozen=True)
class Scores:
    """The mixture's scores on held-out windows, with each parameter range scaled to 1."""

    rmse: float
    nll: float


ValidationCallback = Callable[[int, Scores], None]
"""Called at each validation with its number. It may end the training by raising."""


class Objective:
    def __init__(self, experiment: Experiment, ensemble: Ensemble, data: TrainingData) -> None:
        self.experiment, self.ensemble, self.data = experiment, ensemble, data
        self._step = experiment.get_duration("training.adversarial") / data.tick
        shifted_ticks = compute_code_centers(data.code) + self._step * np.array([[-1], [0], [1]])
        self._shifted_codes = data.code.encode(to_ticks(shifted_ticks.clip(min=0), 1)).astype(np.uint16)

    def __call__(self, batches: Sequence[Windows], rng: np.random.Generator) -> Tensor:
        """The loss on one batch for all members, or on one for each.

        With an adversary it is L(x) + L(x + step * sign(dL/dx)). One backward pass gives both dL/dx and the
        first term's weight gradients, which are therefore already accumulated on return.
        """
        if not self._step:
            return self._compute_loss(batches, rng)
        probes = [Probe.from_windows(batch) for batch in batches]
        clean_loss = self._compute_loss(probes, rng)
        clean_loss.backward()
        perturbed = [self.perturb_delays(probe, probe.slopes) for probe in probes]
        return clean_loss.detach() + self._compute_loss(perturbed, rng)

    def perturb_delays(self, packed: Windows, directions: Float32Array) -> Windows:
        """Shift each delay by `training.adversarial` along the sign of its entry in `directions`."""
        codes = self._shifted_codes[np.sign(directions).astype(np.int8) + 1, packed.codes]
        return Windows(codes, packed.starts, packed.lengths, packed.streams, packed.positions)

    @torch.no_grad()
    def predict_held_out(self) -> tuple[Tensor, Tensor]:
        """Return the members' outputs and the targets on a fixed set of validation windows.

        Without validation data, training windows are used: simulated data is too large to overfit.
        """
        data, rng = self.data.validation or self.data, self.experiment.create_rng("held out")
        windows = data.draw_from(rng.permutation(data.size)[:_MAX_HELD_OUT], rng)
        training_modules = [module for module in self.ensemble.modules() if module.training]
        self.ensemble.eval()
        starts = range(0, len(windows.starts), _WINDOWS_PER_PASS)
        parts = [self.ensemble.compute_member_outputs(windows[i : i + _WINDOWS_PER_PASS]) for i in starts]
        for module in training_modules:
            module.training = True
        return torch.cat(parts, dim=1).cpu(), data.get_targets(windows)

    def compute_scores(self, outputs: Tensor, targets: Tensor) -> Scores:
        means, variances = self.ensemble.compute_mixture(outputs)
        nll = 0.5 * (compute_gaussian_terms(means, variances.log(), targets).mean() + math.log(2 * math.pi))
        return Scores(float((means - targets).square().mean().sqrt()), float(nll))

    def set_constant_error_bars(self) -> None:
        """For a loss without a variance term, set constant variances such that the RMS sigma is the held-out
        RMSE.
        """
        outputs, targets = self.predict_held_out()
        means = outputs.chunk(2, dim=-1)[0]
        squared_errors = (means.mean(dim=0) - targets).square().mean(dim=0)
        # The mixture adds the members' disagreement itself.
        variances = (squared_errors - means.var(dim=0, correction=0).mean(dim=0)).clamp(min=1e-12)
        code_grid = torch.linspace(-1, 1, 4097)
        log_variances = self.ensemble.decode_log_variance(code_grid).numpy()
        codes = np.interp(variances.log().numpy(), log_variances, code_grid.numpy())
        self.ensemble.members.set_variance_codes(torch.tensor(codes, dtype=torch.float32), constant=True)

    def _compute_loss(self, batches: Sequence[Windows], rng: np.random.Generator) -> Tensor:
        outputs = self.ensemble.compute_member_outputs(*batches, dropout=rng)
        targets = torch.stack([self.data.get_targets(batch) for batch in batches]).to(outputs.device)
        return compute_member_loss(self.experiment, self.ensemble, outputs, targets)
