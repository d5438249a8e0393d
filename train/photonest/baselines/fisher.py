"""The Fisher information of one delay, and the Cramer-Rao bounds that follow from it.

    F_ij = 4 sum over bins of (d sqrt(p) / d x_i) (d sqrt(p) / d x_j)

Each x is a varied quantity as a fraction of its range, in the order of `Apparatus.varied`. With marks, p is
p(channel, bin | phase), and each phase is weighted by its fraction of the photons, which is held constant.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.stats import qmc

from photonest.likelihood.cost import has_fast_table
from photonest.likelihood.distribution import compute_marked_probabilities, make_click_process
from photonest.likelihood.quantum_filter import compute_log_likelihood
from photonest.likelihood.reduction import MAX_SCORE_WINDOW, PRIOR_INFORMATION, compute_scores
from photonest.model.marking import Marking
from photonest.physics.apparatus import Apparatus, MarkedDelays
from photonest.support.arrays import Float64Array, Int64Array

_EXACT_STEP = 1e-3
_SCORE_RECORD_COUNT = 384
_PEAK_SETTING_COUNT, _PEAK_BIN_COUNT, _PEAK_DELAY_COUNT = 16, 1024, 2000
_SIMULATED_STEP = 1 / 16
_STREAM_COUNT = 16
_MIN_BINS, _MAX_BINS, _DELAYS_PER_BIN = 32, 512, 500


def compute_exact_fisher(apparatus: Apparatus, fractions: Float64Array, edges: Float64Array) -> Float64Array:
    """Return the Fisher matrix for independent delays binned at `edges` (lifetimes). Needs
    `has_density_form`.
    """

    def compute_probabilities(position: Float64Array) -> Float64Array:
        probabilities = compute_marked_probabilities(apparatus, apparatus.get_values_at(position), edges)
        return probabilities.reshape(apparatus.marking.phase_count, -1)

    weights = np.ones(1)
    if apparatus.marking.modulation:
        centers = np.append((edges[:-1] + edges[1:]) / 2, edges[-1])
        rates = 1 / (compute_probabilities(fractions) @ np.tile(centers, apparatus.marking.channel_count))
        weights = rates / rates.sum()
    steps = np.full(len(fractions), _EXACT_STEP)
    gradients = _differentiate_roots(compute_probabilities, weights, fractions, steps)
    return 4 * gradients @ gradients.T


def compute_filter_fisher(
    apparatus: Apparatus, fractions: Float64Array, window: int, rng: np.random.Generator
) -> Float64Array:
    """Return the Fisher matrix per delay in records of `window` delays, from the filter's score."""
    length = min(window, MAX_SCORE_WINDOW)
    values = apparatus.get_values_at(fractions)
    records, marks, _ = apparatus.simulate_marked(values, _SCORE_RECORD_COUNT, length, rng)
    scores = compute_scores(partial(compute_log_likelihood, marks=marks), apparatus, fractions, records)
    return scores @ scores.T / records.size


def find_peak_information(apparatus: Apparatus) -> Float64Array:
    """For each varied quantity, roughly the largest information of one delay across the ranges."""
    rng = np.random.default_rng(0)
    points = qmc.Halton(len(apparatus.varied), rng=rng).random(_PEAK_SETTING_COUNT)
    if not has_fast_table(apparatus):
        matrices = [estimate_fisher(apparatus, fractions, _PEAK_DELAY_COUNT, rng) for fractions in points[:4]]
    else:
        matrices = []
        for fractions in points:
            point = apparatus.get_values_at(fractions)
            detector = apparatus.get_detector(point)
            mean_delay = 1 / (make_click_process(apparatus, point).rate + detector.noise_rate)
            max_delay = 1e3 * mean_delay + detector.dead_time
            edges = np.geomspace(1e-3 * min(mean_delay, 1), max_delay, _PEAK_BIN_COUNT)
            matrices.append(compute_exact_fisher(apparatus, fractions, np.append(0, edges)))
    return np.diagonal(np.array(matrices), axis1=1, axis2=2).max(axis=0)


def estimate_fisher(
    apparatus: Apparatus, fractions: Float64Array, delay_count: int, rng: np.random.Generator
) -> Float64Array:
    """Estimate the Fisher matrix from histograms of `delay_count` simulated delays each, as if delays were
    independent.

    This approximation is for emitters whose filter is too slow.

    Squaring a noisy slope would count its noise as information. So the two factors come from independent
    simulations, and the noise averages to zero.
    """

    def draw_photons(position: Float64Array) -> MarkedDelays:
        length = -(-delay_count // _STREAM_COUNT)
        return apparatus.simulate_marked(apparatus.get_values_at(position), _STREAM_COUNT, length, rng)

    def draw_histogram(position: Float64Array) -> Float64Array:
        delays, marks, _ = draw_photons(position)
        return compute_bin_fractions(delays, marks, edges, apparatus.marking)[0]

    # Fine bins resolve the zeros of the density, where much of the information lies, but add noise.
    bins = min(max(delay_count // _DELAYS_PER_BIN, _MIN_BINS), _MAX_BINS)
    delays, marks, _ = draw_photons(fractions)
    edges = compute_histogram_edges(delays.ravel(), delay_count // apparatus.marking.mark_count, bins)
    _, weights = compute_bin_fractions(delays, marks, edges, apparatus.marking)
    # Nuisance ranges are usually narrow, so only a step across the full range exceeds the sampling noise.
    steps = np.array([_SIMULATED_STEP] * len(apparatus.estimated) + [0.5] * len(apparatus.nuisances))
    first, second = (_differentiate_roots(draw_histogram, weights, fractions, steps) for _ in range(2))
    return 2 * (first @ second.T + second @ first.T)


def compute_histogram_edges(delays: Float64Array, sample_size: int, bins: int = _MIN_BINS) -> Float64Array:
    """Return edges of `bins` equiprobable bins, subdivided in the tails as far as `sample_size` allows."""
    tail = 3.0 ** -np.arange(1, 5) / bins
    tail = tail[tail * sample_size >= 10]
    levels = np.concatenate([tail, np.arange(1, bins) / bins, 1 - tail])
    # Delays on a tagger's grid differ by rounding errors, so no edge may lie on that grid.
    return np.unique(np.quantile(delays, levels).astype(np.float32)).astype(float) * (1 + 1e-6)


def compute_bin_fractions(
    delays: Float64Array | Int64Array, marks: NDArray[np.integer], edges: Float64Array, marking: Marking
) -> tuple[Float64Array, Float64Array]:
    """Return the histogram of each phase (phases x (channels x bins)), and each phase's fraction of `delays`.

    The histogram of a phase sums to 1, or to 0 if the phase has no delay.
    """
    bin_count = len(edges) + 1
    indices = np.searchsorted(edges, delays.ravel()) + bin_count * marks.ravel().astype(np.int64)
    counts = np.bincount(indices, minlength=marking.mark_count * bin_count).reshape(marking.phase_count, -1)
    totals = counts.sum(axis=1)
    return counts / np.maximum(totals, 1)[:, None], totals / delays.size


def compute_covariance_bound(fisher: Float64Array, window: int, has_prior: list[bool]) -> Float64Array:
    """Return the inverse of a window's Fisher matrix, with prior information where `has_prior` is True.

    A range counts as a Gaussian prior of the same variance. A direction without information gets a very large
    variance.
    """
    values, vectors = np.linalg.eigh(window * fisher)
    information = (vectors * np.maximum(values, 1e-6)) @ vectors.T
    return np.linalg.inv(information + PRIOR_INFORMATION * np.diag(has_prior))


def compute_biased_rmse_bound(
    values: Float64Array, bias: Float64Array, variance_bound: Float64Array
) -> Float64Array:
    """Return the minimum RMSE for this `bias`: variance >= (1 + d bias / d value)^2 / (N F)."""
    return np.sqrt((1 + np.gradient(bias, values, edge_order=2)) ** 2 * variance_bound + bias**2)


def _differentiate_roots(
    function: Callable[[Float64Array], Float64Array],
    phase_weights: Float64Array,
    fractions: Float64Array,
    steps: Float64Array,
) -> Float64Array:
    """Varied quantities x (phases x bins). `function` returns phases x bins."""
    gradients = []
    for step in np.diag(steps):
        lower, upper = np.maximum(fractions - step, 0), np.minimum(fractions + step, 1)
        gradients.append((np.sqrt(function(upper)) - np.sqrt(function(lower))) / (upper - lower).sum())
    return (np.array(gradients) * np.sqrt(phase_weights)[:, None]).reshape(len(gradients), -1)
