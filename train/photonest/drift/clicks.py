"""Delays with their detector channels, so that a fault can edit both."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from photonest.physics.apparatus import ClickSource, DelaySource
from photonest.support.arrays import Float64Array

Channels = NDArray[np.uint8]
ChannelClicks = tuple[Float64Array, Channels]
"""Streams x length of delays, and of the channel of the click that ends each."""


@dataclass(frozen=True)
class ChannelSource:
    """A `DelaySource` that can also draw the channels."""

    draw_clicks: ClickSource

    def __call__(self, stream_count: int, length: int) -> Float64Array:
        return self.draw_clicks(stream_count, length)[0]


def draw_clicks(
    source: DelaySource, shape: tuple[int, int], channel_count: int, rng: np.random.Generator
) -> ChannelClicks:
    """Draw from `source`. If it has no channels, its photons reach each of `channel_count` equally often."""
    delays, channels = (
        source.draw_clicks(*shape) if isinstance(source, ChannelSource) else (source(*shape), None)
    )
    if channels is not None:
        return delays, channels
    if channel_count == 1:
        return delays, np.zeros(shape, np.uint8)
    return delays, rng.integers(channel_count, size=shape, dtype=np.uint8)


def merge_clicks(times: list[Float64Array], channels: list[Channels], length: int) -> ChannelClicks:
    """Return the first `length` clicks of the union of the parts. An infinite time is no click."""
    all_times = np.hstack(times)
    order = all_times.argsort(axis=1, kind="stable")[:, :length]
    delays = np.diff(np.take_along_axis(all_times, order, axis=1), prepend=0)
    return delays, np.take_along_axis(np.hstack(channels), order, axis=1)
