"""The divergence of anomalous delays from the nearest nominal distribution, independent of the network."""

from collections.abc import Sequence

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.stats import qmc

from photonest.baselines.fisher import compute_bin_fractions, compute_histogram_edges
from photonest.datasets.word_source import get_word_layout
from photonest.evaluation.evaluation_set import EvaluationSet
from photonest.model.delay_code import Ticks
from photonest.support.arrays import Float64Array

_DEGREE = 8
_NUISANCE_COST = 3
"""Nuisance ranges are usually narrow, so each power of a nuisance adds this much to a term's degree."""
_CANDIDATES = 4096
_DELAYS_FOR_EDGES = 2**20


class NominalDistribution:
    """The delay histogram over all nominal parameter values, as a polynomial fit to `test_set`."""

    def __init__(self, test_set: EvaluationSet, windows_per_run: int, rng: np.random.Generator) -> None:
        apparatus, point_count = test_set.apparatus, len(test_set.fractions)
        self._window, self._marking, self._layout = (
            test_set.window,
            apparatus.marking,
            get_word_layout(apparatus),
        )
        subsample, _, _ = self._layout.unpack(test_set.ticks[:: -(-test_set.ticks.size // _DELAYS_FOR_EDGES)])
        delays_per_mark = windows_per_run * test_set.window // self._marking.mark_count
        self._edges = compute_histogram_edges(subsample.astype(np.float64), delays_per_mark)
        groups = np.split(test_set.ticks, point_count)
        histograms = np.array([self._compute_histogram(rows)[0].ravel() for rows in groups])

        costs = [1] * len(apparatus.estimated) + [_NUISANCE_COST] * len(apparatus.nuisances)
        degree = _DEGREE
        while len(powers := _list_powers(costs, degree)) > point_count // 4 and degree > 0:
            degree -= 1
        candidates = qmc.Halton(len(costs), rng=rng).random(_CANDIDATES)
        pseudoinverse = np.linalg.pinv(_build_basis(test_set.fractions, powers))
        basis = _build_basis(candidates, powers)
        self._roots = np.sqrt(np.maximum(basis @ (pseudoinverse @ histograms), 0))
        # The fit is as noisy as a histogram of one over this many delays.
        leverages = ((basis @ (pseudoinverse @ pseudoinverse.T)) * basis).sum(axis=1)
        self._fit_noise = leverages * point_count / test_set.ticks.size

    def compute_evidence(self, words: Ticks) -> float:
        """Return the KL divergence of `words` from the nearest nominal distribution, in nats per window.

        For a small difference it is 2 sum (sqrt(p) - sqrt(q))^2, averaged over the photons' phases. The
        expected contribution of sampling noise is subtracted.
        """
        fractions, weights = self._compute_histogram(words)
        differences = self._roots.reshape(-1, *fractions.shape) - np.sqrt(fractions)
        divergences = 2 * (differences**2).sum(axis=2) @ weights
        nearest = divergences.argmin()
        noise = (fractions.size - len(weights)) / 2 * (1 / words.size + self._fit_noise[nearest])
        return float(self._window * (divergences[nearest] - noise))

    def _compute_histogram(self, words: Ticks) -> tuple[Float64Array, Float64Array]:
        ticks, marks, _ = self._layout.unpack(words)
        return compute_bin_fractions(ticks, marks, self._edges, self._marking)


def _list_powers(costs: Sequence[int], degree: int) -> list[tuple[int, ...]]:
    if not costs:
        return [()]
    return [
        (power, *rest)
        for power in range(degree // costs[0] + 1)
        for rest in _list_powers(costs[1:], degree - power * costs[0])
    ]


def _build_basis(fractions: Float64Array, powers: list[tuple[int, ...]]) -> Float64Array:
    polynomials, axes = legvander(2 * fractions - 1, _DEGREE), np.arange(fractions.shape[1])
    return np.column_stack([polynomials[:, axes, list(power)].prod(axis=1) for power in powers])
