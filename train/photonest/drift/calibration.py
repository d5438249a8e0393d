"""Conversion of drift scores to evidence with a bounded false-alarm rate.

If exp(evidence) has a mean of at most 1 on nominal windows, and windows are independent, then a CUSUM of the
evidence takes on average at least exp(h) windows to reach h (Lorden's inequality). So only a mean has to be
measured, not a one-in-a-million tail. It is bounded from above with 99% confidence by the empirical
Bernstein inequality of Maurer and Pontil, at the worst of many settings.
"""

import math
from collections.abc import Sequence
from itertools import product, starmap

import numpy as np

from photonest.engine.software import Engine
from photonest.model.bundle import AlarmSettings
from photonest.model.delay_code import Ticks
from photonest.model.network import IntegerNetwork
from photonest.model.word_format import DRIFT_SCORE_PER_WORD, OUTPUT_ONE
from photonest.support.arrays import Int64Array

SUSPECT_FRACTION = 3e-5
"""The fraction of nominal windows whose score exceeds `suspect_score`."""
_SIGNIFICANCE_LEVEL = 0.01
_SLOPES = (0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 2.0)
_SCORE_CAPS = (1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0, 12.0)
_MAX_DETECTION_WINDOWS = 60
_SCORES = np.arange(-OUTPUT_ONE, OUTPUT_ONE) * DRIFT_SCORE_PER_WORD


def count_scores(network: IntegerNetwork, records: Ticks) -> Int64Array:
    """Return histograms of the drift word, one row for each of a few window lengths.

    Args:
        network: the integer network.
        records: one window of delay words, of the maximum length, per row.
    """
    shortest, longest = network.shortest_window, network.longest_window
    length_count = 1 + math.ceil(math.log2(longest / shortest) / 2)
    lengths = np.unique(np.rint(np.geomspace(shortest, longest, length_count)).astype(int))
    engine = Engine(network, threads=1)
    counts = []
    for length in map(int, lengths):
        window_ticks = records[:, : longest // length * length].ravel()
        drift_words = engine.run(window_ticks, length, length)[:, network.layout.drift]
        counts.append(np.bincount(drift_words + OUTPUT_ONE, minlength=len(_SCORES)))
    return np.array(counts)


def calibrate_alarm(
    nominal: Sequence[Int64Array], anomalous: Sequence[Int64Array], false_alarm_rate: float
) -> AlarmSettings:
    """Return the alarm settings that meet `false_alarm_rate` with the shortest mean detection delay.

    Args:
        nominal: a result of `count_scores` for each nominal setting.
        anomalous: a result of `count_scores` for each fault.
        false_alarm_rate: the maximum rate per window.
    """
    counts, fault_counts = np.concatenate(nominal), np.concatenate(anomalous)
    sizes = counts.sum(axis=1)
    nominal_fractions = counts / sizes[:, None]
    fault_fractions = fault_counts / fault_counts.sum(axis=1, keepdims=True)
    # Bonferroni correction over the candidates, since the same windows select among them.
    log_odds = math.log(2 * len(_SLOPES) * len(_SCORE_CAPS) / _SIGNIFICANCE_LEVEL)
    suspect_index = np.searchsorted(nominal_fractions.mean(axis=0).cumsum(), 1 - SUSPECT_FRACTION)
    suspect_score = float(_SCORES[min(int(suspect_index), len(_SCORES) - 1)])

    def evaluate_candidate(slope: float, score_cap: float) -> tuple[float, AlarmSettings]:
        cap = slope * score_cap
        capped = np.minimum(slope * _SCORES, cap)
        values = np.exp(capped - cap)
        means = nominal_fractions @ values
        variances = np.maximum(nominal_fractions @ values**2 - means**2, 0) * sizes / (sizes - 1)
        bounds = means + np.sqrt(2 * variances * log_odds / sizes) + 7 * log_odds / (3 * (sizes - 1))
        offset = cap + math.log(min(bounds.max(), 1.0))
        threshold = -math.log(false_alarm_rate)
        delays = threshold / np.maximum(fault_fractions @ capped - offset, threshold / _MAX_DETECTION_WINDOWS)
        return float(delays.mean()), AlarmSettings(slope, cap, offset, false_alarm_rate, suspect_score)

    candidates = starmap(evaluate_candidate, product(_SLOPES, _SCORE_CAPS))
    return min(candidates, key=lambda candidate: candidate[0])[1]
