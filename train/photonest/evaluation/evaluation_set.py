"""Nominal records simulated from the prior, shared by all parts of an evaluation."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import qmc

from photonest.baselines.bayes import GridBayes
from photonest.datasets.records import simulate_records
from photonest.evaluation.accuracy import Predictions, collect_predictions
from photonest.evaluation.conditions import KNOWN_STD
from photonest.evaluation.word_estimator import WordEstimator
from photonest.model.bundle import Bundle
from photonest.model.delay_code import Ticks
from photonest.physics.apparatus import Apparatus
from photonest.streaming.estimates import Estimates
from photonest.support.arrays import Float64Array, Int64Array

_MAX_SETTINGS = 1024
_DELAYS_PER_PASS = 2**17


@dataclass(frozen=True, eq=False)
class EvaluationSet:
    bundle: Bundle
    apparatus: Apparatus
    fractions: Float64Array
    """Settings x varied quantities, as fractions of their ranges."""
    ticks: Ticks
    """Delay words, one record a row, in equally large consecutive groups for the rows of `fractions`.

    A tracked quantity is in the known condition.
    """

    @classmethod
    def simulate(
        cls, bundle: Bundle, apparatus: Apparatus, records: int, rng: np.random.Generator
    ) -> "EvaluationSet":
        repeat_count = max(4, -(-records // _MAX_SETTINGS))
        fractions = qmc.Halton(len(apparatus.varied), rng=rng).random(-(-records // repeat_count))
        points = [apparatus.get_values_at(row) for row in fractions]
        window = bundle.network.longest_window
        ticks = simulate_records(apparatus, points, repeat_count, window, bundle.tick, rng, KNOWN_STD)
        return cls(bundle, apparatus, fractions, ticks)

    @property
    def window(self) -> int:
        return self.ticks.shape[1]

    @property
    def setting_indices(self) -> Int64Array:
        return np.repeat(np.arange(len(self.fractions)), len(self.ticks) // len(self.fractions))

    @property
    def truth(self) -> Float64Array:
        points = [self.apparatus.get_values_at(row) for row in self.fractions]
        return self.apparatus.get_labels(points)[self.setting_indices]

    def truncate_windows(self, window: int) -> "EvaluationSet":
        return replace(self, ticks=self.ticks[:, :window])

    def collect_predictions(
        self, bayes: GridBayes | None, rng: np.random.Generator
    ) -> dict[str, Predictions]:
        network, groups = self.bundle.network, self.setting_indices
        return collect_predictions(network, self.apparatus, bayes, self.ticks, self.truth, groups, rng)

    def compute_estimates(self) -> Estimates:
        """Return the output of `Estimator` for the records concatenated into one stream.

        With a tracked quantity, they are sorted by its value, so that it drifts across its range.
        """
        order = np.arange(len(self.ticks))
        if self.apparatus.tracked:
            order = np.argsort(
                self.fractions[self.setting_indices, len(self.apparatus.estimated)], kind="stable"
            )
        estimator, rows = WordEstimator(self.bundle, window=self.window), -(-_DELAYS_PER_PASS // self.window)
        batches = (self.ticks[order[start : start + rows]] for start in range(0, len(order), rows))
        return Estimates.concatenate([estimator.feed_words(batch) for batch in batches])
