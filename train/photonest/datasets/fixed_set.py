"""Splitting, label noise and reshuffling for a fixed set of labeled records."""

from dataclasses import replace

import numpy as np

from photonest.datasets.streams import Streams
from photonest.datasets.windows import Windows, WindowSampler, draw_lengths
from photonest.experiment.experiment import Experiment
from photonest.support.arrays import Int64Array

_POOL_FRACTION = 0.005
"""The pool radius as a fraction of the records, for windows of 48 delays. It adds about sigma / 30 of label
noise.
"""


def add_label_noise(experiment: Experiment, streams: Streams) -> Streams:
    """Add `training.label_noise`. Labels are reflected at a parameter's natural lower bound, as for
    |detuning|.
    """
    if not any(experiment.label_noise):
        return streams
    noise = experiment.create_rng("label noise").normal(0, experiment.label_noise, streams.labels.shape)
    labels = streams.labels + noise
    for values, parameter in zip(labels.T, experiment.apparatus.estimated, strict=True):
        if parameter.low_is_natural:
            values[:] = parameter.low + np.abs(values - parameter.low)
    return replace(streams, labels=labels)


def split_records(experiment: Experiment, streams: Streams) -> tuple[Streams, Streams]:
    noisy_streams = add_label_noise(experiment, streams)
    return split_streams(noisy_streams, experiment.file.training.held_out, experiment.create_rng("split"))


def split_streams(
    streams: Streams, validation_fraction: float, rng: np.random.Generator
) -> tuple[Streams, Streams]:
    """Return the training and validation streams, each sorted by its first label."""

    def select_part(indices: Int64Array) -> Streams:
        indices = indices[np.argsort(streams.labels[indices, 0], kind="stable")]
        starts, lengths = streams.starts[indices], streams.lengths[indices]
        segments = [streams.ticks[start : start + size] for start, size in zip(starts, lengths, strict=True)]
        ticks = np.concatenate(segments)
        return replace(streams, ticks=ticks, lengths=lengths, labels=streams.labels[indices])

    order = rng.permutation(len(streams.lengths))
    count = max(1, round(validation_fraction * len(order)))
    return select_part(order[count:]), select_part(order[:count])


class ReshufflingSampler(WindowSampler):
    """Draws each delay of a window from a pool of records with nearby labels, so that no window repeats.

    The streams must be sorted by their single label, and their delays must be independent given that label.
    """

    def draw_from(self, streams: Int64Array, rng: np.random.Generator) -> Windows:
        count = len(self._lengths)
        radius = round(count * _POOL_FRACTION * (48 / self._window_range[1]) ** 0.5)
        # A pool stays centered on its record, also at the ends of the range.
        radii = np.minimum(radius, np.minimum(streams, count - 1 - streams))
        first_offsets, last_streams = self._starts[streams - radii], streams + radii
        sizes = self._starts[last_streams] + self._lengths[last_streams] - first_offsets
        lengths = draw_lengths(*self._window_range, len(streams), rng)
        offsets = (rng.random(lengths.sum()) * np.repeat(sizes, lengths)).astype(int)
        codes = self._codes[np.repeat(first_offsets, lengths) + offsets]
        return Windows(codes, np.cumsum(lengths) - lengths, lengths, streams, self.labels[streams])
