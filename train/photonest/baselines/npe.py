"""Neural posterior estimation with sbi's networks. Needs the extra `peers`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sbi.neural_nets import posterior_nn
from sbi.neural_nets.embedding_nets import FCEmbedding, PermutationInvariantEmbedding
from torch import Tensor, nn

from photonest.baselines.library import Delays, Library, validate_records
from photonest.jobs.threads import limit_to_one_thread
from photonest.support.arrays import Float64Array
from photonest.support.progress import Progress, ignore_progress

_DELAYS_PER_PASS = 2**15
_VALIDATION_COUNT = 20


@dataclass(frozen=True)
class NpeSettings:
    """The training schedule and layer sizes of `Npe`. `waves` counts Fourier features, `components`
    Gaussians.
    """

    steps: int = 12_000
    batch: int = 256
    learning_rate: float = 0.015
    weight_decay: float = 0.01
    delay_units: int = 24
    """The width of each layer of the per-delay embedding."""
    delay_layers: int = 1
    waves: int = 24
    units: int = 64
    components: int = 3


class _DelayFeatures(nn.Module):
    """The standardized log delay, and Fourier features of its quantile.

    The density has sharp zeros, which a small network learns slowly from the logarithm alone.
    """

    mean: Tensor
    std: Tensor
    frequencies: Tensor

    def __init__(self, log_delays: Tensor, waves: int) -> None:
        super().__init__()
        self.register_buffer("mean", log_delays.mean())
        self.register_buffer("std", log_delays.std())
        self.register_buffer("frequencies", torch.pi * torch.arange(1, waves + 1))

    def forward(self, log_delays: Tensor) -> Tensor:
        scaled = (log_delays - self.mean) / self.std
        # The logistic function is close to the rank, and far cheaper.
        phases = torch.sigmoid(1.7 * scaled) * self.frequencies
        return torch.cat([scaled, phases.cos(), phases.sin()], dim=-1)


class Npe:
    """A mixture density network on a permutation-invariant embedding of the log delays.

    The constructor trains it with a decaying learning rate, and keeps the state with the lowest validation
    loss.

    Args:
        library: the training records. A tenth of them (at most 8,192) is held out for validation.
        rng: seeds the initial weights and the batches.
        settings: the training schedule and layer sizes.
        progress: receives the completed fraction of training.
    """

    @limit_to_one_thread()
    def __init__(
        self,
        library: Library,
        rng: np.random.Generator,
        settings: NpeSettings = NpeSettings(),
        progress: Progress = ignore_progress,
    ) -> None:
        order = rng.permutation(len(library))
        validation_rows, training_rows = np.split(order, [min(len(library) // 10, 8192)])
        validation = library[validation_rows]
        self._offset = float(np.median(validation.delays)) / 100
        self._center, self._scale = validation.labels.mean(axis=0), validation.labels.std(axis=0)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(rng.integers(2**32))
            self.network = self._build_network(validation, settings)
        optimizer = torch.optim.AdamW(
            self.network.parameters(), betas=(0.9, 0.99), weight_decay=settings.weight_decay, fused=True
        )
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, settings.learning_rate, settings.steps, pct_start=0.05, cycle_momentum=False
        )
        self.validation_loss, best_state = np.inf, {}
        for steps_left in reversed(range(settings.steps)):
            optimizer.zero_grad()
            batch = library[training_rows[rng.integers(len(training_rows), size=settings.batch)]]
            self._compute_losses(batch).mean().backward()
            nn.utils.clip_grad_norm_(self.network.parameters(), 5.0, foreach=True)
            optimizer.step()
            schedule.step()
            if steps_left % -(-settings.steps // _VALIDATION_COUNT) == 0:
                if (loss := self.compute_loss(validation)) < self.validation_loss:
                    self.validation_loss = loss
                    best_state = {name: value.clone() for name, value in self.network.state_dict().items()}
                progress("Training sbi", 1 - steps_left / settings.steps)
        self.network.load_state_dict(best_state)

    @property
    def weights(self) -> int:
        return sum(parameter.numel() for parameter in self.network.parameters())

    @torch.no_grad()
    def compute_loss(self, library: Library) -> float:
        losses = [self._compute_losses(library[rows]) for rows in _split_rows(library.delays)]
        return float(torch.cat(losses).mean())

    @torch.no_grad()
    def estimate(self, delays: Delays) -> tuple[Float64Array, Float64Array]:
        """Return exact means and standard deviations (records x parameters) for `delays` in
        lifetimes.
        """
        delays, moments = validate_records(delays), []
        for rows in _split_rows(delays):
            mixture = self.network.get_uncorrected_mog(self._compute_log_delays(delays[rows]))
            weights = mixture.logits.double().softmax(dim=1)[..., None]
            component_means = mixture.means.double()
            variances = torch.linalg.inv(mixture.precisions.double()).diagonal(dim1=2, dim2=3)
            mean = (weights * component_means).sum(dim=1)
            variance = (weights * (variances + (component_means - mean[:, None]) ** 2)).sum(dim=1)
            moments.append(torch.stack([mean, variance.sqrt()]))
        means, sigmas = torch.cat(moments, dim=1).numpy() * self._scale
        return means + self._center, sigmas

    @torch.no_grad()
    def sample(self, record: Delays, draws: int) -> Float64Array:
        """Return draws x parameters from torch's global generator. A few may lie outside the prior."""
        samples = self.network.sample((draws,), self._compute_log_delays(record[None]))
        return samples[:, 0].numpy() * self._scale + self._center

    def _build_network(self, sample: Library, settings: NpeSettings) -> Any:
        log_delays, width = self._compute_log_delays(sample.delays), settings.delay_units
        delay_embedding = FCEmbedding(1 + 2 * settings.waves, width, settings.delay_layers, width)
        embedding = PermutationInvariantEmbedding(
            nn.Sequential(_DelayFeatures(log_delays, settings.waves), delay_embedding),
            width,
            aggregation_fn="mean",
            num_hiddens=settings.units,
            output_dim=settings.units,
        )
        builder = posterior_nn(
            "mdn",
            z_score_theta="none",
            z_score_x="none",
            hidden_features=settings.units,
            num_components=settings.components,
            embedding_net=embedding,
        )
        return builder(self._normalize_targets(sample.labels[:16]), log_delays[:16])

    def _compute_losses(self, library: Library) -> Tensor:
        targets = self._normalize_targets(library.labels)
        return self.network.loss(targets, self._compute_log_delays(library.delays))

    def _compute_log_delays(self, delays: Delays) -> Tensor:
        return torch.from_numpy(np.log(delays + self._offset, dtype=np.float32))[..., None]

    def _normalize_targets(self, labels: Float64Array) -> Tensor:
        return torch.tensor((labels - self._center) / self._scale, dtype=torch.float32)


def _split_rows(delays: Delays) -> list[slice]:
    rows = max(1, _DELAYS_PER_PASS // delays.shape[1])
    return [slice(start, start + rows) for start in range(0, len(delays), rows)]
