"""Builds a bundle from a network: alarm settings, quality figures and golden vectors, all on unseen data."""

from collections.abc import Callable
from functools import partial
from typing import Any

from photonest.datasets.recordings import Recordings
from photonest.datasets.records import choose_spanning_settings, simulate_records
from photonest.datasets.simulation import count_auxiliary_records
from photonest.drift.calibration import calibrate_alarm
from photonest.drift.fault_tables import FaultTables
from photonest.drift.monitor_design import design_monitor
from photonest.drift.score_histograms import count_fault_scores, plan_nominal_scores, simulate_fault_scores
from photonest.evaluation.accuracy import measure_accuracy
from photonest.evaluation.quality_check import find_rejection_reason
from photonest.experiment.experiment import Experiment
from photonest.jobs.pool import IN_PROCESS, Pool
from photonest.jobs.workers import run_jobs
from photonest.model.bundle import Bundle
from photonest.model.network import IntegerNetwork
from photonest.model.reference import Reference
from photonest.physics.trajectories import Trajectories
from photonest.support.arrays import Int64Array
from photonest.support.progress import Progress, ignore_progress
from photonest.training.recorded import collect_alarm_data, measure_recorded_quality

_GOLDEN_DELAYS = 2**14


def make_bundle(
    experiment: Experiment,
    network: IntegerNetwork,
    tick: float,
    progress: Progress = ignore_progress,
    recordings: Recordings | None = None,
    *,
    pool: Pool = IN_PROCESS,
    get_fault_tables: Callable[[], FaultTables] | None = None,
) -> Bundle:
    """Calibrate and measure `network`. `pool` and `get_fault_tables` are as for `design_monitor`."""
    apparatus, window = experiment.apparatus, experiment.longest_window
    rng = experiment.create_rng("golden vectors")
    golden_values = choose_spanning_settings(apparatus, max(16, _GOLDEN_DELAYS // window), rng)
    golden_ticks = simulate_records(apparatus, golden_values, 1, window, tick, rng)
    if recordings:
        nominal_counts, fault_sources = collect_alarm_data(experiment, network, recordings)
        fault_counts = count_fault_scores(network, fault_sources, tick, rng)
        quality = measure_recorded_quality(experiment, network, recordings.test)
    else:
        quality, nominal_counts, fault_counts = _run_simulated_checks(
            experiment, network, tick, pool, progress
        )
    rejection_reason, monitor = find_rejection_reason(quality, apparatus.estimated), None
    if rejection_reason is None:
        sweep = recordings.training if recordings else None
        monitor = design_monitor(
            experiment, network, tick, sweep, progress, pool=pool, get_tables=get_fault_tables
        )
    return Bundle(
        network=network,
        parameters=apparatus.estimated,
        tick=tick,
        lifetime_s=experiment.lifetime_s,
        alarm=calibrate_alarm(nominal_counts, fault_counts, experiment.file.drift.false_alarm_rate),
        experiment=experiment.get_content(exclude_none=True),
        quality=quality,
        golden_ticks=golden_ticks,
        golden_words=Reference(network).run(golden_ticks.ravel(), window, window),
        monitor=monitor,
        rejection_reason=rejection_reason,
        marking=apparatus.marking,
        tracked=apparatus.tracked,
    )


def _count_affordable_records(experiment: Experiment) -> int:
    """Return the record budget of the checks. It is lower for large emitters, whose simulation dominates a
    build.
    """
    process = experiment.apparatus.get_process(experiment.apparatus.midpoint)
    return count_auxiliary_records(experiment) // (4 if isinstance(process, Trajectories) else 1)


def _run_simulated_checks(
    experiment: Experiment, network: IntegerNetwork, tick: float, pool: Pool, progress: Progress
) -> tuple[dict[str, Any], list[Int64Array], list[Int64Array]]:
    """Return `Bundle.quality`, and the drift score histograms of nominal settings and of faults."""
    record_count, window = _count_affordable_records(experiment), experiment.longest_window
    test_records, rng = max(2000, min(80_000, record_count // 4)), experiment.create_rng("quality")
    jobs: list[Callable[[], Any]] = [
        partial(measure_accuracy, network, experiment.apparatus, tick, test_records, window, rng),
        partial(simulate_fault_scores, experiment, network, tick),
        *plan_nominal_scores(experiment, network, tick, record_count),
    ]
    quality, fault_counts, *nominal_counts = run_jobs(pool, jobs, partial(progress, "Calibrating the alarm"))
    return quality, nominal_counts, fault_counts
