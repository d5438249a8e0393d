"""Approximate Bayesian computation (ABC): the posterior is the labels of the simulated records whose
summary lies within a threshold of the observed record's.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numba import njit

from photonest.baselines.library import Delays, Library, validate_records
from photonest.support.arrays import Float64Array
from photonest.support.errors import PhotonestError

Distances = Callable[[Delays], Delays]
"""From observed records to their squared L2 distances from every record of a library."""
Summary = Callable[[Delays], Distances]
"""Precomputes the summaries of a library's delays."""

PUBLISHED_THRESHOLD, PUBLISHED_DRAWS = 9.0, 100_000
_CELLS_PER_PASS = 2**22
_ACCEPTED_FRACTIONS = np.geomspace(1e-4, 0.3, 24)


@dataclass(frozen=True)
class RangeHistogram:
    """Raw counts in equal bins from the observed record's shortest delay to its longest.

    The bins move with the observed record, so the whole library is binned again for each.
    """

    bins: int = 16

    def __call__(self, library: Delays) -> Distances:
        delays = np.ascontiguousarray(library, dtype=np.float32)
        return lambda observed: _compute_range_distances(delays, observed.astype(np.float32), self.bins)


@dataclass(frozen=True)
class FixedSummary:
    """Summary statistics that depend on one record only, so that all distances are one matrix product."""

    statistics: Callable[[Delays], Delays]
    """From records to records x statistics."""

    def __call__(self, library: Delays) -> Distances:
        library_summary = self.statistics(library).astype(np.float64)
        norms = np.square(library_summary).sum(axis=1)

        def compute_distances(observed: Delays) -> Delays:
            observed_summary = self.statistics(observed).astype(np.float64)
            observed_norms = np.square(observed_summary).sum(axis=1, keepdims=True)
            return np.maximum(observed_norms - 2 * observed_summary @ library_summary.T + norms, 0)

        return compute_distances


class Abc:
    """Rejection sampling from a library of simulated records.

    Args:
        library: the simulated records and their labels.
        rng: selects the `draws` records once, without replacement.
        summary: the statistics that records are compared by.
        threshold: the maximum L2 distance of an accepted summary. 0 gives the nearest neighbors.
        draws: the number of library records to use.
        fewest: if fewer records pass the threshold, this many nearest records are accepted.
    """

    def __init__(
        self,
        library: Library,
        rng: np.random.Generator,
        *,
        summary: Summary = RangeHistogram(),
        threshold: float = PUBLISHED_THRESHOLD,
        draws: int = PUBLISHED_DRAWS,
        fewest: int = 10,
    ) -> None:
        if not 1 <= fewest <= (draw_count := min(draws, len(library))):
            raise PhotonestError(f"fewest must be 1 to min(draws, library size) = {draw_count}, got {fewest}")
        subset = library[rng.permutation(len(library))[:draws]]
        self.threshold, self._min_count = threshold, fewest
        self._distances = summary(subset.delays)
        self._powers = np.column_stack([np.ones(len(subset)), subset.labels, subset.labels**2])

    def estimate(self, delays: Delays) -> tuple[Float64Array, Float64Array]:
        """Return posterior means and standard deviations (records x parameters) for `delays` in lifetimes."""
        batches = self._iterate_distances(validate_records(delays))
        moments = [self._compute_moments(distances, limits, self.threshold) for distances, limits in batches]
        means, squares = np.split(np.concatenate(moments), 2, axis=1)
        return means, np.sqrt(np.maximum(squares - means**2, 0))

    def tune(self, validation: Library) -> float:
        """Set and return the threshold with the lowest MSE on `validation`, which must not overlap the
        library.
        """
        sample, _ = next(self._iterate_distances(validation.delays))
        thresholds = np.unique([0, self.threshold, *np.sqrt(np.quantile(sample, _ACCEPTED_FRACTIONS))])
        count = validation.labels.shape[1]
        batches = [
            [self._compute_moments(*batch, threshold)[:, :count] for threshold in thresholds]
            for batch in self._iterate_distances(validation.delays)
        ]
        means = np.concatenate(batches, axis=1)
        errors = np.square(means - validation.labels) / validation.labels.var(axis=0)
        self.threshold = float(thresholds[errors.mean(axis=(1, 2)).argmin()])
        return self.threshold

    def _iterate_distances(self, delays: Delays) -> Iterator[tuple[Delays, Delays]]:
        """Yield squared distances in batches, with each record's distance to its `fewest`-th neighbor."""
        rows = max(1, _CELLS_PER_PASS // len(self._powers))
        for start in range(0, len(delays), rows):
            distances = self._distances(delays[start : start + rows])
            yield distances, np.partition(distances, self._min_count - 1, axis=1)[:, self._min_count - 1]

    def _compute_moments(self, distances: Delays, limits: Delays, threshold: float) -> Float64Array:
        sums = _accumulate_accepted_sums(distances, np.maximum(limits, threshold**2), self._powers)
        return sums[:, 1:] / sums[:, :1]


@njit(cache=True, nogil=True)
def _accumulate_accepted_sums(distances: Delays, limits: Delays, powers: Float64Array) -> Float64Array:
    sums = np.zeros((len(distances), powers.shape[1]))
    for row in range(len(distances)):
        for library_row in range(len(powers)):
            if distances[row, library_row] <= limits[row]:
                for column in range(powers.shape[1]):
                    sums[row, column] += powers[library_row, column]
    return sums


@njit(cache=True, nogil=True)
def _compute_range_distances(library: Delays, observed: Delays, bins: int) -> Delays:
    distances = np.empty((len(observed), len(library)), dtype=np.float32)
    # One more bin takes the delays outside the range, which do not count.
    observed_counts, counts = np.empty(bins + 1, dtype=np.int32), np.empty(bins + 1, dtype=np.int32)
    observed_indices = np.empty(observed.shape[1], dtype=np.uint32)
    bin_indices = np.empty(library.shape[1], dtype=np.uint32)
    for row in range(len(observed)):
        low, high = observed[row].min(), observed[row].max()
        _fill_histogram(observed[row], low, high, observed_indices, observed_counts)
        for library_row in range(len(library)):
            _fill_histogram(library[library_row], low, high, bin_indices, counts)
            total = 0
            for bin_index in range(bins):
                total += (counts[bin_index] - observed_counts[bin_index]) ** 2
            distances[row, library_row] = total
    return distances


@njit(inline="always")
def _fill_histogram(delays: Delays, low: float, high: float, bin_indices: Delays, counts: Delays) -> None:
    bins = len(counts) - 1
    scale = np.float32(bins / (high - low) if high > low else 0)
    # Two loops, because the first compiles to vector instructions and the second cannot.
    for index in range(len(delays)):
        bin_index = np.int32(min((delays[index] - low) * scale, np.float32(bins - 1)))
        bin_indices[index] = bin_index if (delays[index] >= low) & (delays[index] <= high) else bins
    counts[:] = 0
    for bin_index in bin_indices:
        counts[bin_index] += 1
