"""Builds a bundle's `MonitorModel`: the nominal distribution, the faults and the tables that detect them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from photonest.datasets.sweep import Sweep
from photonest.drift.bin_distributions import (
    resample_grid,
)
from photonest.drift.cusum_design import BankDesigner
from photonest.drift.fault_assessment import AssessedFault, FaultAssessor
from photonest.drift.fault_tables import FaultTables, Nodes, tabulate_faults
from photonest.drift.nominal_model import NominalModel
from photonest.experiment.experiment import Experiment
from photonest.jobs.pool import IN_PROCESS, Pool, run_on_one_core
from photonest.jobs.workers import run_jobs
from photonest.model.monitor_model import (
    CusumBank,
    MonitorModel,
)
from photonest.model.network import IntegerNetwork
from photonest.support.arrays import Float64Array
from photonest.support.progress import Progress, ignore_progress

_MIN_BLOCK_LENGTH, _MAX_BLOCK_LENGTH = 192, 1024
_NULL_POINT_COUNTS = {1: 160, 2: 36, 3: 11, 4: 6}
_MAX_NULL_POINTS, _MAX_TRACKING_CASES = 2000, 2000
_STRICT_EFFICIENCY, _MAX_STRICT_TABLES = 0.7, 128
_TOLERANT_EFFICIENCY, _MAX_TOLERANT_TABLES = 0.5, 128
_TASK = "Tabulating the slow monitor"


def design_monitor(
    experiment: Experiment,
    network: IntegerNetwork,
    tick: float,
    sweep: Sweep | None = None,
    progress: Progress = ignore_progress,
    *,
    pool: Pool = IN_PROCESS,
    get_tables: Callable[[], FaultTables] | None = None,
) -> MonitorModel:
    """Tabulate everything that the slow monitor and the pooled estimate need.

    Args:
        network: its response to a fault decides whether that fault is harmful.
        tick: the network's tick, in lifetimes.
        sweep: the recordings, for a model that was trained on them.
        pool: runs the jobs. The result does not depend on it.
        get_tables: waits for a `tabulate_faults` with the same arguments, if that was started earlier.
    """
    apparatus, window = experiment.apparatus, network.longest_window
    progress(_TASK, 0)
    tables = (get_tables or pool.start(partial(tabulate_faults, experiment, network.code, tick, sweep)))()
    nominal, nodes, estimated_count = tables.nominal, tables.nodes, len(apparatus.estimated)
    assessor = run_on_one_core(partial(FaultAssessor, experiment, network, nominal, nodes))
    jobs = [
        partial(assessor.assess_fault, i, *entry) for i, entry in enumerate(tables.faults) if len(entry[0])
    ]
    faults = run_jobs(pool, jobs, lambda fraction: progress(_TASK, 0.5 + 0.25 * fraction))
    block_length = min(window * math.ceil(_MIN_BLOCK_LENGTH / window), _MAX_BLOCK_LENGTH)
    bank_jobs = run_on_one_core(
        lambda: list(_plan_banks(faults, nominal, nodes, estimated_count, block_length))
    )
    strict_bank, *tolerant_banks = run_jobs(
        pool, bank_jobs, lambda fraction: progress(_TASK, 0.75 + 0.25 * fraction)
    )
    return MonitorModel(
        bin_of_code=nominal.binning.bin_of_code,
        block_length=block_length,
        variance_inflation=nominal.variance_inflation,
        reference_count=nominal.reference_count,
        nominal=nominal.make_grid(estimated_count),
        strict_bank=strict_bank,
        tolerant_banks=tuple(tolerant_banks),
        fault_nodes=nodes,
        faults=tuple(fault.kind for fault in faults),
        phase_count=apparatus.marking.phase_count,
        channel_count=apparatus.marking.channel_count,
        tracked_count=apparatus.tracked_count,
    )


def _plan_banks(
    faults: list[AssessedFault],
    nominal: NominalModel,
    nodes: Nodes,
    estimated_count: int,
    block_length: int,
) -> Iterator[Callable[[], CusumBank]]:
    """Yield a job for the strict bank, then for each tolerant bank, whose null includes harmless faults."""
    harmful = np.concatenate([fault.harmful_rows for fault in faults])
    targets = np.vstack([harmful[::5], *(row for fault in faults for row in fault.combined_rows)])
    max_tables = _MAX_STRICT_TABLES
    if len(nodes) > estimated_count:  # A tracked quantity multiplies the cases, but neighbors are similar.
        harmful = _sample_rows(harmful, _MAX_TRACKING_CASES)
        targets, max_tables = _sample_rows(targets, _MAX_TRACKING_CASES // 5), 2 * max_tables
    null = _sample_null(nominal, estimated_count)
    designer = BankDesigner(
        nominal.binning, null, block_length, nominal.variance_inflation, nominal.reference_count
    )
    yield partial(designer.design, harmful, _STRICT_EFFICIENCY, max_tables)
    for grids in zip(*(fault.harmless_grids for fault in faults), strict=True):
        tolerated = np.vstack([null[::2], _refine_grids(np.concatenate(grids), nodes)])
        yield partial(
            replace(designer, nominal=tolerated).design, targets, _TOLERANT_EFFICIENCY, _MAX_TOLERANT_TABLES
        )


def _sample_rows(rows: Float64Array, max_count: int) -> Float64Array:
    return rows[np.random.default_rng(0).permutation(len(rows))[:max_count]]


def _sample_null(nominal: NominalModel, estimated_count: int) -> Float64Array:
    """Return nominal distributions on a grid whose nuisance steps are no longer than its other steps.

    A table can gain evidence between distant grid points, which would raise false alarms.
    """
    roots = np.exp(nominal.log_probabilities / 2)
    # The Hellinger length of each axis.
    steps = [np.linalg.norm(np.diff(roots, axis=axis), axis=-1) for axis in range(len(nominal.nodes))]
    lengths = np.array([step.sum(axis=axis).max() for axis, step in enumerate(steps)])
    counts = np.full(len(lengths), 3)
    while True:
        max_count = int((_MAX_NULL_POINTS / counts[estimated_count:].prod()) ** (1 / estimated_count))
        counts[:estimated_count] = max(min(_NULL_POINT_COUNTS.get(estimated_count, 3), max_count), 3)
        if (axis := int(np.argmax(lengths / (counts - 1)))) < estimated_count or max_count <= 3:
            return resample_grid(nominal.log_probabilities, nominal.nodes, counts.tolist())
        counts[axis] += 2  # Odd counts let every second row span the full range.


def _refine_grids(grids: Float64Array, nodes: Nodes) -> Float64Array:
    """From hypotheses x settings x bins of log probabilities to rows of probabilities at more settings."""
    counts = [2 * len(axis) - 1 if len(nodes) == 1 else len(axis) for axis in nodes]
    grids = np.moveaxis(grids.reshape(len(grids), *map(len, nodes), -1), 0, -2)
    return resample_grid(grids, nodes, counts)
