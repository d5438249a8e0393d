"""The statuses of the estimator under each kind of fault, and on nominal records."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from photonest.datasets.word_source import WordSource
from photonest.drift.data import create_fault_sources
from photonest.drift.faults import HELD_OUT, Fault
from photonest.drift.mark_faults import get_trained_faults
from photonest.evaluation.detectability import NominalDistribution
from photonest.evaluation.evaluation_set import EvaluationSet
from photonest.evaluation.sensitivity import measure_sensitivity
from photonest.evaluation.word_estimator import WordEstimator, count_windows_to_alarm
from photonest.jobs.pool import IN_PROCESS, Pool
from photonest.jobs.workers import run_jobs
from photonest.model.bundle import Bundle
from photonest.model.delay_code import Ticks
from photonest.physics.apparatus import Apparatus
from photonest.streaming.estimates import Estimates
from photonest.streaming.status import Status, get_severities
from photonest.support.arrays import Float64Array
from photonest.support.errors import PhotonestError
from photonest.support.progress import Progress

WINDOWS_PER_RUN = 32
_WARMUP_WINDOWS = 8
_CHUNK_STARTS = (2, 8)
"""In windows. A run ends with the chunk that raises the alarm, which spares the later diagnoses."""
_MIN_RUNS, _MAX_RUNS = 7, 51
_MAX_TRACKED_RUNS = 15
"""A diagnosis that also fits a tracked quantity costs several times as much."""


def compute_auroc(anomalous: Float64Array, nominal: Float64Array) -> float:
    """Return the probability that an `anomalous` score exceeds a `nominal` one. A tie counts as half."""
    sorted_scores = np.sort(nominal)
    rank_sums = sorted_scores.searchsorted(anomalous, "left") + sorted_scores.searchsorted(anomalous, "right")
    return float(rank_sums.mean() / (2 * len(sorted_scores)))


def measure_detection(
    test_set: EvaluationSet, rng: np.random.Generator, progress: Progress, pool: Pool = IN_PROCESS
) -> dict[str, Any]:
    """Return the entry `drift` of report.json. It does not depend on `pool`, which runs its jobs."""
    bundle, record_count = test_set.bundle, len(test_set.ticks)
    distribution = NominalDistribution(test_set, WINDOWS_PER_RUN, rng)
    faults = [*get_trained_faults(test_set.apparatus.marking), *HELD_OUT]
    run_count = int(
        np.clip(record_count // 300, _MIN_RUNS, _MAX_TRACKED_RUNS if bundle.tracked else _MAX_RUNS)
    )
    sensitivity_rng, *fault_rngs = rng.spawn(1 + len(faults))
    jobs: list[Callable[[], Any]] = [
        partial(measure_sensitivity, bundle, test_set.window, record_count, sensitivity_rng),
        test_set.compute_estimates,
    ]
    for fault, fault_rng in zip(faults, fault_rngs, strict=True):
        warmups = test_set.ticks[rng.integers(record_count, size=(run_count, _WARMUP_WINDOWS))]
        jobs.append(
            partial(_measure_fault, bundle, test_set.apparatus, fault, warmups, distribution, fault_rng)
        )
    sensitivity, nominal, *outcomes = run_jobs(pool, jobs, partial(progress, "Trying faults"))
    results = {}
    for fault, (result, scores) in zip(faults, outcomes, strict=True):
        auroc = {"auroc": compute_auroc(scores, nominal.drift_score)} if len(scores) else {}
        results[fault.__name__.removeprefix("inject_")] = result | auroc
    is_drift = nominal.status == Status.DRIFT
    return {
        "windows_per_run": WINDOWS_PER_RUN,
        "false_alarm_rate": bundle.alarm.false_alarm_rate,
        "healthy": {
            "alarms": np.count_nonzero(is_drift & np.diff(is_drift, prepend=False)),
            "status_shares": {status.label: np.mean(nominal.status == status) for status in Status},
        },
        "faults": results,
        "sensitivity": sensitivity,
    }


def _measure_fault(
    bundle: Bundle,
    apparatus: Apparatus,
    fault: Fault,
    warmups: Ticks,
    distribution: NominalDistribution,
    rng: np.random.Generator,
) -> tuple[dict[str, Any], Float64Array]:
    """Run `fault` with random parameters and sizes, from a cold start and after nominal windows.

    Args:
        warmups: runs x windows x words of nominal records.

    Returns:
        The fault's entry of the report, and the drift scores from the cold starts.
    """
    window, sources = warmups.shape[2], create_fault_sources(apparatus, [fault] * len(warmups), rng)
    cold_starts, alarm_delays, evidence = [], [], []
    for source, warmup_words in zip(sources, warmups, strict=True):
        try:
            words = source.draw_streams(WINDOWS_PER_RUN, window, bundle.tick)
        except PhotonestError:
            # A fault can saturate the detector or darken the emitter. The key `runs` counts the valid runs.
            continue
        cold_starts.append(WordEstimator(bundle, window=window).feed_words(words))
        if bundle.tracked:
            # Records at other values would add jumps of the tracked quantity to the fault.
            nominal_source = WordSource.create_nominal(source.apparatus, source.values, rng)
            warmup_words = nominal_source.draw_streams(_WARMUP_WINDOWS, window, bundle.tick)
        warm_estimator = WordEstimator(bundle, window=window)
        warm_estimator.feed_words(warmup_words)
        alarm_delays.append(
            count_windows_to_alarm(map(warm_estimator.feed_words, np.split(words, _CHUNK_STARTS)))
        )
        evidence.append(distribution.compute_evidence(words))
    result: dict[str, Any] = {"trained_on": fault not in HELD_OUT, "runs": len(cold_starts)}
    if not cold_starts:
        return result, np.empty(0)
    estimates = Estimates.concatenate(cold_starts)
    return result | {
        "median_windows_to_alarm": np.median(alarm_delays),
        "share_of_runs_alarmed": np.isfinite(alarm_delays).mean(),
        # An ambiguous row gives no warning of a fault either.
        "share_ok": np.mean(get_severities(estimates.status) < Status.EDGE),
        "median_evidence_nats": max(float(np.median(evidence)), 0.0),
    }, estimates.drift_score
