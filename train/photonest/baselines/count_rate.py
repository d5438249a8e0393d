"""The counting baselines: the posterior mean given only a window's duration, or only its lock-in signal."""

import numpy as np

from photonest.datasets.word_source import get_word_layout
from photonest.model.delay_code import Ticks
from photonest.physics.apparatus import Apparatus
from photonest.support.arrays import Float64Array, Int64Array

_FOLDS = 10
_MAX_FIT_RECORDS = 50_000
_WORDS_PER_CHUNK = 2**15


def estimate_from_count_rate(
    durations: Float64Array, truth: Float64Array, groups: Int64Array, rng: np.random.Generator
) -> Float64Array:
    """Fit a least-squares linear spline in the log duration, with cross-validation.

    Args:
        durations: the duration of each record, in any unit.
        truth: the true values (records x parameters).
        groups: a group index per record. Each record is predicted by a fit to other groups, so records with
            the same parameter values must share a group.
        rng: assigns groups to folds.

    Returns:
        The estimates (records x parameters).
    """
    return _fit_spline(np.log(np.maximum(durations, 1e-300)), truth, groups, rng)


def estimate_from_counts(
    apparatus: Apparatus, records: Ticks, truth: Float64Array, groups: Int64Array, rng: np.random.Generator
) -> dict[str, Float64Array]:
    """Return the estimates "count_rate" and, if `apparatus` has a modulation, "lock_in".

    The lock-in's signal is (r0 - r1) / (r0 + r1). Each rate is a phase's count over that phase's exposure, so
    a window's incomplete period adds no noise. Both baselines fit the same kind of spline to their signal.

    Args:
        apparatus: defines the marks of the words.
        records: delay words, one record a row.
        truth: the true values (records x parameters).
        groups: as for `estimate_from_count_rate`.
        rng: assigns groups to folds.
    """
    chunk_count = min(len(records), 1 + records.size // _WORDS_PER_CHUNK)
    sums = np.hstack([_sum_by_phase(apparatus, chunk) for chunk in np.array_split(records, chunk_count)])
    durations, second_exposures, second_counts = sums.astype(np.float64)
    estimates = {"count_rate": estimate_from_count_rate(durations, truth, groups, rng)}
    if apparatus.marking.modulation:
        # Both rates are multiplied by both exposures, since one of those can be 0.
        first = (records.shape[1] - second_counts) * second_exposures
        second = second_counts * (durations - second_exposures)
        signals = (first - second) / np.maximum(first + second, 1)
        estimates["lock_in"] = _fit_spline(signals, truth, groups, rng)
    return estimates


def _sum_by_phase(apparatus: Apparatus, records: Ticks) -> Int64Array:
    """For each record, its ticks, and the ticks and photons of the second phase (3 x records)."""
    ticks, marks, _ = get_word_layout(apparatus).unpack(records)
    is_second = marks >= apparatus.marking.channel_count
    return np.array([ticks.sum(axis=1), (ticks * is_second).sum(axis=1), is_second.sum(axis=1)])


def _fit_spline(
    signals: Float64Array, truth: Float64Array, groups: Int64Array, rng: np.random.Generator
) -> Float64Array:
    folds = rng.permutation(groups.max() + 1)[groups] % _FOLDS
    knot_count = 3 + round(min(len(signals), _MAX_FIT_RECORDS) ** 0.3)
    knots = np.unique(np.quantile(signals, np.linspace(0, 1, knot_count)))
    fit_rows = rng.permutation(len(signals))[:_MAX_FIT_RECORDS]
    fit_inputs = signals[fit_rows]
    design_matrix = np.column_stack([np.interp(fit_inputs, knots, peak) for peak in np.eye(len(knots))])
    estimates = np.empty(truth.shape)
    for fold in range(_FOLDS):
        is_training = folds[fit_rows] != fold
        basis, targets = design_matrix[is_training], truth[fit_rows][is_training]
        knot_values = np.linalg.lstsq(basis.T @ basis, basis.T @ targets, rcond=None)[0]
        for index, column in enumerate(knot_values.T):
            estimates[folds == fold, index] = np.interp(signals[folds == fold], knots, column)
    return np.clip(estimates, truth.min(axis=0), truth.max(axis=0))
