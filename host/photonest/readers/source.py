"""The photon stream that every reader returns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from photonest.readers.statistics import ReadStatistics

BATCH_VALUES = 2**17
"""Values per batch. Small enough to stay in the processor's cache between processing steps."""

Holds = Literal["delays", "tags"]
ChannelNumbers = NDArray[np.int32]
ChannelIndices = NDArray[np.int16]

REFERENCE, GATE_OPEN, GATE_CLOSE = -1, -2, -3
"""The roles of control tags, which are not photons, in `PhotonBatch.channels`."""
CONTROL_NAMES = {REFERENCE: "reference", GATE_OPEN: "gate", GATE_CLOSE: "gate-closing"}


class PhotonBatch(NamedTuple):
    """Consecutive photons with no gap between them. The source may reuse the arrays for its next batch."""

    values: NDArray[Any]
    """Time tags or delays, as `Source.holds` says, in the source's unit. May be empty."""
    fraction_read: float = 0.0
    """0 for a stream of unknown length."""
    gap_before: bool = False
    """Whether data were lost immediately before `values`."""
    channels: ChannelIndices | None = None
    """Each photon's index in `ReadOptions.channels`, or a control tag's role. None for a single channel."""

    @property
    def photon_count(self) -> int:
        return self.values.size if self.channels is None else int(np.count_nonzero(self.channels >= 0))

    def select(self, index: slice | NDArray[np.bool_]) -> "PhotonBatch":
        """Return the photons at `index`."""
        channels = None if self.channels is None else self.channels[index]
        return self._replace(values=self.values[index], channels=channels)


Batches = Iterator[PhotonBatch]


def concatenate_batches(batches: Sequence[PhotonBatch]) -> PhotonBatch:
    """Copy consecutive `batches` into one, with the `fraction_read` and `gap_before` of the first."""
    channels = [batch.channels for batch in batches if batch.channels is not None]
    values = np.concatenate([batch.values for batch in batches])
    return batches[0]._replace(values=values, channels=np.concatenate(channels) if channels else None)


@dataclass(frozen=True)
class Source:
    """One photon stream. Invalid data raise `BadDataError` when the iteration reaches their batch."""

    holds: Holds
    batches: Batches
    unit_s: float | None = None
    """The unit of the values, from the file or the options. None for lifetimes."""
    record_length: int | None = None
    """Set if the values are 2-D, with one record of delays per row."""
    format: str = ""
    warnings: tuple[str, ...] = ()
    statistics: ReadStatistics = field(default_factory=ReadStatistics)
    """Updated as batches are read. If its `unplaced_losses` is not empty, any window may span a loss."""
    channel_count: int | None = None
    """The number of detector channels merged into the stream. None for delays and bare timestamps."""
    control_roles: tuple[int, ...] = ()
    """The roles of the control tags in the stream."""
