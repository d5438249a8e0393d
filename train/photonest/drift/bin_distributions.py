"""The monitor's delay bins, and the computation and interpolation of distributions over them.

A distribution is a row of marks x delay bins, in which the phases of a modulation have equal sums.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, product

import numpy as np
from numpy.typing import NDArray

from photonest.experiment.rules import get_rules, has_signed_detuning
from photonest.likelihood.distribution import compute_marked_probabilities
from photonest.model.bundle import Bundle, Parameter
from photonest.model.delay_code import DelayCode, Ticks, to_ticks_unchecked
from photonest.model.marking import Marking
from photonest.monitoring.interpolation import (
    interpolate_grid,
    interpolate_point,
    make_interpolation_matrix,
    make_nodes,
)
from photonest.physics.apparatus import Apparatus, ParameterValues
from photonest.support.arrays import Float64Array, Int64Array
from photonest.support.errors import PhotonestError

PROBABILITY_FLOOR = 1e-9
"""Added to every bin, so that no single delay excludes a setting."""
_NODE_COUNTS = (3, 5, 9, 17, 33, 65, 129)
_MAX_INTERPOLATION_DIVERGENCE = 1e-10
_MAX_NODES_PER_PARAMETER = 3000
_UNIFORM_BIN_FRACTION = 0.2
_ESTIMATED_MARGIN, _TRACKED_MARGIN = 0.5, 0.1
"""In widths of a range: how far beyond each end a value is still nominal."""


@dataclass(frozen=True, eq=False)
class Binning:
    """Bins of consecutive delay codes, repeated for each mark. `tick` is in lifetimes."""

    code: DelayCode
    tick: float
    first_codes: Int64Array
    marking: Marking = Marking()  # noqa: RUF009  (frozen)

    def merge_codes(self, densities: Float64Array, bin_count: int) -> "Binning":
        """At most `bin_count` bins, with a number in each range of codes proportional to `densities`."""
        code = self.code
        weights = (1 - _UNIFORM_BIN_FRACTION) * densities / densities.sum()
        weights += _UNIFORM_BIN_FRACTION / code.size
        for _ in range(8):  # A code cannot be split, so its excess goes to the others.
            weights = np.minimum(weights / weights.sum(), 1 / (bin_count - 1))
        indices = np.floor((np.cumsum(weights) - weights) / weights.sum() * (bin_count - 1))
        first_codes = np.union1d(np.flatnonzero(np.diff(indices, prepend=-1)), [code.size - 1])
        return replace(self, first_codes=first_codes)

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> "Binning":
        """The bins of the monitor of `bundle`, which must have one."""
        assert bundle.monitor
        code = bundle.network.code
        first_codes = np.flatnonzero(np.diff(bundle.monitor.bin_of_code[: code.size], prepend=-1))
        return cls(code, bundle.tick, first_codes, bundle.marking)

    @cached_property
    def bin_of_code(self) -> NDArray[np.int32]:
        marks, codes = np.divmod(np.arange(self.code.row_count), self.code.size)
        bins = marks * len(self.first_codes) + np.searchsorted(self.first_codes, codes, "right") - 1
        return np.minimum(bins, self.marking.mark_count * len(self.first_codes) - 1).astype(np.int32)

    @cached_property
    def edges(self) -> Float64Array:
        """The start of each bin, in lifetimes. A delay is rounded to the nearest tick."""
        return np.maximum(self.code.compute_first_ticks()[self.first_codes] - 0.5, 0) * self.tick

    def count_delays(self, delays: Float64Array, marks: NDArray[np.integer]) -> Int64Array:
        bins = np.searchsorted(self.edges, delays, "right") - 1 + marks.astype(np.int64) * len(self.edges)
        return np.bincount(bins.ravel(), minlength=self.marking.mark_count * len(self.edges))

    def split_phases(self, rows: Float64Array) -> Float64Array:
        """Reshape the last axis of `rows` to phases x bins of a phase, with a sum of 1 in each phase."""
        phases = rows.reshape(*rows.shape[:-1], self.marking.phase_count, -1)
        return phases / phases.sum(axis=-1, keepdims=True)

    def compute_centroids(self, rows: Float64Array) -> Float64Array:
        """The mean delay within each bin, in lifetimes and in the shape of `split_phases`."""
        widths = np.diff(self.edges)
        centers = self.edges[:-1] + widths / 2
        probabilities = rows.reshape(*rows.shape[:-1], -1, len(self.edges))[..., :-1]
        slopes = np.gradient(np.log((probabilities + PROBABILITY_FLOOR) / widths), centers, axis=-1)
        centroids = centers + widths * np.tanh(slopes * widths / 6) / 2
        centroids = np.concatenate([centroids, np.full_like(centroids[..., :1], self.edges[-1])], axis=-1)
        return centroids.reshape(*rows.shape[:-1], self.marking.phase_count, -1)

    def compute_rates(self, rows: Float64Array) -> Float64Array:
        """The photon rate in each phase, per lifetime."""
        return 1 / (self.split_phases(rows) * self.compute_centroids(rows)).sum(axis=-1)

    def weight_phases(self, rows: Float64Array) -> Float64Array:
        """The fraction of all photons in each bin: a phase's sum is proportional to its photon rate."""
        if self.marking.phase_count == 1:
            return rows
        rates = self.compute_rates(rows)[..., None]
        return (self.split_phases(rows) * rates / rates.sum(axis=-2, keepdims=True)).reshape(rows.shape)

    def make_words(self, row: Float64Array, order: Int64Array) -> Ticks:
        """Return a stream of delay words that is a stratified sample of `row`, with zero input fields.

        Args:
            row: a distribution. Delays are uniform within each bin.
            order: the rank of each delay, below `len(order)`. A permutation gives every quantile once.
        """
        phases, channel_count = self.split_phases(row), self.marking.channel_count
        rates = self.compute_rates(row) if self.marking.modulation else np.ones(1)
        counts = np.diff(np.rint(len(order) * rates.cumsum() / rates.sum()), prepend=0)
        words, periods = [], []
        for phase, (probabilities, count) in enumerate(zip(phases, counts.astype(int).tolist(), strict=True)):
            # The levels are at half-integers, in units of one delay's probability.
            starts = count * (np.cumsum(probabilities) - probabilities).reshape(channel_count, -1) - 0.5
            bounds = [0, *np.ceil(starts[1:, 0]).clip(0, count), count]
            levels = [np.arange(start, stop, dtype=np.float64) for start, stop in pairwise(bounds)]
            delays = np.concatenate(
                [np.interp(*pair, self.edges) for pair in zip(levels, starts, strict=True)]
            )
            marks = np.repeat(phase * channel_count + np.arange(channel_count), list(map(len, levels)))
            # Omitting the highest ranks keeps the streams of similar rows aligned.
            ranks = order if count == len(order) else order.compress(order < count)
            words.append(self.code.pack(to_ticks_unchecked(delays, 1 / self.tick), marks).take(ranks))
            if modulation := self.marking.modulation:
                periods.append(np.floor(2 / modulation.period * delays.take(ranks).cumsum()))
        return (
            np.concatenate(words).take(np.concatenate(periods).argsort(kind="stable"))
            if periods
            else words[0]
        )


def compute_bin_probabilities(
    apparatus: Apparatus, binning: Binning, setting: ParameterValues
) -> Float64Array:
    probabilities = compute_marked_probabilities(apparatus, setting, binning.edges)
    return probabilities.ravel() / binning.marking.phase_count


def to_log_probabilities(probabilities: Float64Array) -> Float64Array:
    floored = probabilities + PROBABILITY_FLOOR
    return np.log(floored / floored.sum(axis=-1, keepdims=True))


def extend_range(apparatus: Apparatus, parameter: Parameter) -> Parameter:
    """Return `parameter` with a margin at each end of its range, within its valid values."""
    fraction = _TRACKED_MARGIN if parameter in apparatus.tracked else _ESTIMATED_MARGIN
    rule = get_rules(apparatus).get(parameter.name)
    margin = fraction * (parameter.high - parameter.low)
    min_value, max_value = (rule.min_value, rule.max_value) if rule else (-math.inf, math.inf)
    # Most quantities cannot cross zero.
    is_signed = parameter.name == "delta" and has_signed_detuning(apparatus)
    lower_limit = parameter.low / 2 if parameter.low >= 0 and min_value != 0 and not is_signed else -math.inf

    def get_valid_value(value: float, fallback: float) -> float:
        try:
            for values in apparatus.get_phase_values(apparatus.midpoint | {parameter.name: value}):
                apparatus.get_process(values)
        except PhotonestError:
            return fallback
        return value

    low = get_valid_value(max(parameter.low - margin, lower_limit, min_value), parameter.low)
    high = get_valid_value(min(parameter.high + margin, max_value), parameter.high)
    return replace(parameter, low=low, high=high, low_is_natural=low == min_value)


def make_grid_settings(apparatus: Apparatus, nodes: Sequence[Float64Array]) -> list[ParameterValues]:
    """Every combination of the first varied quantities' `nodes`, with the rest at the midpoint."""
    names, midpoint = [parameter.name for parameter in apparatus.varied], apparatus.midpoint
    points = product(*(axis.tolist() for axis in nodes))
    return [midpoint | dict(zip(names, point, strict=False)) for point in points]


def select_node_counts(
    apparatus: Apparatus, ranges: Sequence[Parameter], compute: Callable[[ParameterValues], Float64Array]
) -> list[int]:
    """Return for each of `ranges` the minimum node count with a negligible interpolation error."""
    counts = []
    for parameter in ranges:
        for count in _NODE_COUNTS:
            nodes = make_nodes(parameter.low, parameter.high, 2 * count - 1)
            settings = [apparatus.midpoint | {parameter.name: value} for value in nodes.tolist()]
            exact = to_log_probabilities(np.array(list(map(compute, settings))))
            interpolated = make_interpolation_matrix(nodes[::2], nodes) @ exact[::2]
            if estimate_divergence(exact, interpolated).max() < _MAX_INTERPOLATION_DIVERGENCE:
                break
        counts.append(count)
    while math.prod(counts) > _MAX_NODES_PER_PARAMETER * len(apparatus.estimated) and max(counts) > 2:
        counts[int(np.argmax(counts))] = max(max(counts) * 4 // 5, 2)
    return counts


def estimate_divergence(log_probabilities: Float64Array, other: Float64Array) -> Float64Array:
    """The Kullback-Leibler divergence of two close distributions, from their Hellinger distance."""
    return 2 * ((np.exp(log_probabilities / 2) - np.exp(other / 2)) ** 2).sum(axis=-1)


def interpolate_probabilities(
    apparatus: Apparatus,
    nodes: Sequence[Float64Array],
    log_probabilities: Float64Array,
    setting: ParameterValues,
) -> Float64Array:
    point = np.array([setting[parameter.name] for parameter in apparatus.varied])
    probabilities = np.exp(np.minimum(interpolate_point(log_probabilities, nodes, point), 0))
    return probabilities / probabilities.sum()


def resample_grid(
    log_probabilities: Float64Array, nodes: Sequence[Float64Array], counts: Sequence[int]
) -> Float64Array:
    """Return rows of probabilities on a uniform grid of `counts` points.

    The axes of `nodes` come first in `log_probabilities`, and the bins last.
    """
    uniform_nodes = [np.linspace(axis[0], axis[-1], count) for axis, count in zip(nodes, counts, strict=True)]
    matrices = list(map(make_interpolation_matrix, nodes, uniform_nodes))
    resampled = np.moveaxis(interpolate_grid(log_probabilities, matrices), -len(nodes) - 1, -1)
    rows = np.exp(np.clip(resampled, math.log(PROBABILITY_FLOOR), 0)).reshape(-1, resampled.shape[-1])
    return rows / rows.sum(axis=1, keepdims=True)
