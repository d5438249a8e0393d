"""Labeled delay streams in memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from photonest.model.delay_code import DelayCode, Ticks
from photonest.support.arrays import Float64Array, Int64Array


class Shard(NamedTuple):
    """A subset of the streams of a data set."""

    ticks: Ticks
    lengths: Int64Array
    labels: Float64Array
    tracked_positions: Float64Array | None = None


@dataclass(frozen=True, eq=False)
class Streams:
    """Contiguous delay sequences, each at constant parameter values. Any segment is a training window."""

    ticks: Ticks
    """The delay words of all streams, concatenated. Their input fields are zero."""
    lengths: Int64Array
    labels: Float64Array
    """Streams x estimated parameters, in the model's units."""
    tick: float
    code: DelayCode
    tracked_positions: Float64Array | None = None
    """Streams x tracked quantities, if any: the true values, in range widths from the center of the range."""

    @classmethod
    def from_shards(cls, shards: Sequence[Shard], tick: float, code: DelayCode) -> "Streams":
        *fields, tracked_positions = zip(*shards, strict=True)
        ticks, lengths, labels = map(np.concatenate, fields)
        positions = np.concatenate(tracked_positions) if code.tracked_count else None
        return cls(ticks, lengths, labels, tick, code, positions)

    @property
    def starts(self) -> Int64Array:
        return np.cumsum(self.lengths) - self.lengths
