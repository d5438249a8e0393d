"""Counts of the records that a reader dropped, and of the data that the time tagger lost."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

MAX_STORED_LOSSES = 10


class Loss(NamedTuple):
    name: str
    record: int
    """Counted from 0."""


@dataclass
class ReadStatistics:
    dropped: Counter[str] = field(default_factory=Counter)
    """Counts of records other than the selected photons, by type: sync, marker, overflow, other channel."""
    loss_counts: Counter[str] = field(default_factory=Counter)
    """The time tagger's loss flags, by name."""
    losses: list[Loss] = field(default_factory=list)
    """The first `MAX_STORED_LOSSES` of them."""
    unplaced_losses: list[str] = field(default_factory=list)
    """Losses that the header reports without a position. Any window may span one, so each is a gap."""
    has_shifted_origin: bool = False
    """The reader has added a constant to some times, so no phase can be counted from their time 0."""
    notes: list[str] = field(default_factory=list)
    """Sentences on what the reader has assumed."""

    def add_loss(self, name: str, record: int) -> None:
        self.loss_counts[name] += 1
        if len(self.losses) < MAX_STORED_LOSSES:
            self.losses.append(Loss(name, record))

    def format_summary(self) -> list[str]:
        """Return one sentence per line. The list is empty if nothing was dropped or lost."""
        dropped = ", ".join(f"{count} {kind}" for kind, count in self.dropped.items() if count)
        return self.notes + [f"Records dropped: {dropped}."] * bool(dropped) + self.format_loss_lines()

    def format_loss_lines(self) -> list[str]:
        lines = [f"Data lost at an unknown position: {name}." for name in self.unplaced_losses]
        for name, count in self.loss_counts.items():
            indices = [str(loss.record) for loss in self.losses if loss.name == name]
            remainder = [f"{count - len(indices)} later"] * (count > len(indices))
            lines.append(f"Data lost: {name}, at record {', '.join(indices + remainder)} (counting from 0).")
        return lines
