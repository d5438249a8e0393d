"""A stronger ABC for delays that span decades: log-spaced bins, with their number and the threshold tuned."""

import numpy as np

from photonest.baselines.library import Delays, Library
from photonest.baselines.rejection import Abc, FixedSummary
from photonest.support.arrays import Float64Array

_BIN_COUNTS = (6, 10, 16, 28)
_TAIL_FRACTION = 0.005


def compute_root_counts(delays: Delays, edges: Float64Array) -> Delays:
    """Return the square roots of the counts (records x bins), which have about equal variance. The outer bins
    are open.
    """
    bins = len(edges) + 1
    flat_indices = np.searchsorted(edges, delays) + bins * np.arange(len(delays))[:, None]
    return np.sqrt(np.bincount(flat_indices.ravel(), minlength=bins * len(delays)).reshape(-1, bins))


def tune_abc(library: Library, validation: Library, rng: np.random.Generator) -> tuple[Abc, int]:
    """Return the sampler on `library` with the lowest error on `validation`, and its bin count."""
    delay_range = np.quantile(library.delays[library.delays > 0], [_TAIL_FRACTION, 1 - _TAIL_FRACTION])

    def evaluate_candidate(bins: int) -> tuple[float, Abc, int]:
        edges = np.geomspace(delay_range[0], delay_range[1], bins - 1)
        summary = FixedSummary(lambda delays: compute_root_counts(delays, edges))
        sampler = Abc(library, rng, summary=summary, threshold=0, draws=len(library))
        sampler.tune(validation)
        errors = sampler.estimate(validation.delays)[0] - validation.labels
        return float(np.mean(errors**2 / validation.labels.var(axis=0))), sampler, bins

    return min(map(evaluate_candidate, _BIN_COUNTS), key=lambda candidate: candidate[0])[1:]
