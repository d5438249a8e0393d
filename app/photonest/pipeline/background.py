"""The work of a build that runs on other cores, beside its imports, its training and its evaluation."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from photonest.datasets.records import adapt_code
from photonest.experiment.experiment import Experiment
from photonest.jobs.pool import Pool
from photonest.jobs.workers import Workers
from photonest.model.delay_code import DelayCode
from photonest.physics.detector import Detector, record_clicks

if TYPE_CHECKING:
    from photonest.datasets.sweep import Sweep
    from photonest.drift.fault_tables import FaultTables

_JOB_SECONDS_PER_CLICK_SECOND = 10
"""Roughly, the CPU time of all of a build's jobs over that of the clicks of its nominal training data."""
_EVALUATION_MODULES = ("monitoring.compiled_kernels", "streaming.compiled_conversion", "evaluation.detection")


@contextmanager
def open_workers(experiment: Experiment, workers: Workers) -> Iterator[Workers]:
    """Yield `workers` with a local pool for a whole build. A small build stays in this process."""
    apparatus = experiment.apparatus
    click_s = apparatus.get_process(apparatus.midpoint).cost_s[1]
    seconds = _JOB_SECONDS_PER_CLICK_SECOND * click_s * experiment.records * experiment.longest_window
    with workers.keep_open(seconds, experiment) as opened:
        yield opened


def start_samplers(experiment: Experiment, pool: Pool) -> Callable[[], object]:
    """Start the processes of `pool` and compile the samplers there. Return a function that waits for that."""

    def compile_samplers() -> None:
        adapt_code(experiment)
        # Faults need the detector's kernels even if the experiment's detector is ideal.
        record_clicks(np.ones(64), Detector(jitter=0.1), 1, np.random.default_rng(0))

    return pool.start(compile_samplers) if pool.executor else lambda: None


def start_fault_tables(
    experiment: Experiment, code: DelayCode, tick: float, sweep: "Sweep | None", pool: Pool
) -> "Callable[[], FaultTables]":
    """Start `tabulate_faults`, and return a function that waits for its result.

    It is a single job, so it leaves a core to the training. It also fills Numba's cache for later stages.
    """

    def prepare_calibration() -> "FaultTables":
        from photonest.drift.fault_tables import tabulate_faults

        kernel = "convolving_kernel" if experiment.file.network.kind == "convolution" else "kernel"
        for name in (f"engine.{kernel}", *_EVALUATION_MODULES):
            import_module(f"photonest.{name}")
        return tabulate_faults(experiment, code, tick, sweep)

    return pool.start(prepare_calibration)


def reserve_slot(pool: Pool, future: "Future[Any]") -> Pool:
    """Return `pool` with one slot fewer until `future` is done."""
    return replace(pool, count_slots=lambda: max(pool.count_slots() - (not future.done()), 1))
