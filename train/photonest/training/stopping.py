"""Early stopping whose state is part of the checkpoint."""

import copy
import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from photonest.networks.ensemble import Ensemble


class BestCheckpoint(nn.Module):
    """A module beside a copy of its best state, so that one checkpoint holds both."""

    lowest: Tensor

    def __init__(self, module: nn.Module, held_out_loss: Callable[[], Tensor]) -> None:
        super().__init__()
        self.current, self.best = module, copy.deepcopy(module)
        self._held_out_loss = held_out_loss
        self.register_buffer("lowest", torch.tensor(math.inf))

    @torch.no_grad()
    def update(self) -> None:
        if (loss := self._held_out_loss().cpu()) < self.lowest:
            self.lowest = loss
            self.best.load_state_dict(self.current.state_dict())

    def restore(self) -> None:
        self.update()
        self.current.load_state_dict(self.best.state_dict())


class BestMembers(nn.Module):
    """Early stopping for independent members: each has its own best state and best epoch."""

    lowest: Tensor
    best_epochs: Tensor

    def __init__(self, ensemble: Ensemble, max_stale_epochs: int) -> None:
        super().__init__()
        self.current, self.best, self._max_stale_epochs = ensemble, copy.deepcopy(ensemble), max_stale_epochs
        self.register_buffer("lowest", torch.full((len(ensemble.member_columns),), math.inf))
        self.register_buffer("best_epochs", torch.zeros(len(ensemble.member_columns), dtype=torch.int64))

    @staticmethod
    def list_member_weights(ensemble: Ensemble) -> list[tuple[Tensor, range]]:
        """Return each member parameter with the range of members on its first axis."""
        return [
            (weight, span)
            for name, groups in ensemble.named_modules()
            if isinstance(groups, nn.ModuleList) and not name.startswith("drift")
            for group, span in zip(groups, ensemble.members.spans, strict=True)
            for weight in group.parameters()
        ]

    @torch.no_grad()
    def update(self, epoch: int, losses: Tensor) -> bool:
        """Record the `losses` of `epoch`, idempotently. Return whether any member should continue."""
        is_active = (epoch - self.best_epochs <= self._max_stale_epochs) | self.lowest.isinf()
        is_improved = is_active & (losses < self.lowest)
        self.lowest[is_improved], self.best_epochs[is_improved] = losses[is_improved], epoch
        best_weights, weights = self.list_member_weights(self.best), self.list_member_weights(self.current)
        for (best_weight, span), (weight, _) in zip(best_weights, weights, strict=True):
            mask = is_improved[span.start : span.stop]
            best_weight[mask] = weight[mask]
        return bool((epoch - self.best_epochs < self._max_stale_epochs).any())

    def restore(self) -> None:
        self.current.load_state_dict(self.best.state_dict())
