"""`photonest tune`."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from photonest.datasets.fixed_set import split_records
from photonest.datasets.records import simulate_records
from photonest.datasets.shards import load_data_set, write_data_set
from photonest.datasets.simulation import build_recipe, plan_training_data
from photonest.experiment.experiment import Experiment
from photonest.experiment.load import ExperimentInput, load_experiment
from photonest.experiment.messages import suggest_nearest
from photonest.experiment.source import ExperimentSource
from photonest.jobs.directory_lock import lock_directory
from photonest.jobs.workers import Workers, as_finished
from photonest.platforms.catalog import find_zynq_board
from photonest.search.results import SearchResult, list_finished_trials, write_results, write_trial_files
from photonest.search.spaces import LEVELS
from photonest.search.storage import DATA, HELD_OUT, Search, open_search, open_study
from photonest.search.trial import run_trial
from photonest.support.errors import PhotonestError
from photonest.support.extras import require_extra
from photonest.support.files import replace_atomically
from photonest.support.progress import Progress, ignore_progress

MAX_TRIALS = 10_000
_MAX_HELD_OUT = 2**15
_RECORDS_PER_POINT = 32
_SECONDS_PER_WINDOW = 2e-6
"""A rough training cost, used only to decide whether to start worker processes."""


def tune(
    experiment: ExperimentInput,
    folder: str | Path,
    *,
    level: str = "ensemble",
    trials: int = 20,
    board: str = "PYNQ-Z2",
    mlflow: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = ignore_progress,
) -> SearchResult:
    """Search the settings of the network, and write the best as an experiment file.

    Args:
        experiment: a file, a dict or a loaded experiment. Its settings are the first trial.
        folder: the output directory. A search that it already holds is resumed.
        level: the search space: "network", "ensemble" or "size".
        trials: the total number of trials, including finished ones.
        board: the board whose utilization the level "size" minimizes.
        mlflow: also record the trials in a local MLflow store.
        workers: the number of local worker processes.
        scheduler: the address of a Dask scheduler to use instead.
        progress: receives a label and the completed fraction.

    Returns:
        All trials, the best trial and, for the level "size", the Pareto front.
    """
    folder, base = Path(folder), load_experiment(experiment)
    if level not in LEVELS:
        raise PhotonestError(f"there is no level {level!r}; {suggest_nearest(level, LEVELS)}")
    if not 1 <= trials <= MAX_TRIALS:
        raise PhotonestError(f"trials must be 1 to {MAX_TRIALS:,}, got {trials:,}")
    if base.recordings:
        raise PhotonestError("a search runs on simulations; remove [[recordings]] from a copy of the file")
    worker_config = Workers(workers, scheduler)
    if mlflow:
        with require_extra("tracking"):
            from photonest.search import tracking
    experiment_directory = (base.directory or Path()).resolve()
    source, text = replace(base.source, directory=experiment_directory), base.source.to_toml()
    search = Search(source.content, level, find_zynq_board(board).name, build_recipe(base))
    with lock_directory(folder):
        open_search(folder, search)
        _simulate_shared_data(base, folder, progress, worker_config)

        study, _ = open_study(folder, level)
        jobs = [partial(_run_trial, folder.resolve(), source, number) for number in range(trials)]
        training, remaining_count = base.file.training, max(0, trials - len(list_finished_trials(study)))
        windows = training.epochs * base.records if training.fixed_set else training.steps * training.batch
        progress("Tuning", 0)
        with worker_config.pool(remaining_count, remaining_count * windows * _SECONDS_PER_WINDOW) as pool:
            for finished_count, _ in enumerate(as_finished(pool, jobs), start=1):
                write_trial_files(finished := list_finished_trials(study), experiment_directory, text, folder)
                if mlflow:
                    tracking.track_trials(folder, level, finished)
                progress("Tuning", finished_count / trials)
        return write_results(study, experiment_directory, text, folder)


def _run_trial(directory: Path, source: ExperimentSource, number: int) -> None:
    if not (directory / HELD_OUT).exists():
        raise PhotonestError(f"a worker cannot see {directory}; use a disk that all workers share")
    run_trial(directory, source, number)


def _simulate_shared_data(
    experiment: Experiment, directory: Path, progress: Progress, workers: Workers
) -> None:
    """All trials train on the same data and are scored on the same records.

    A fixed set is scored on its own held-out part, so that tuning uses no more records than the file allows.
    """
    write_data_set(plan_training_data(experiment), directory / DATA, progress, workers)
    if (directory / HELD_OUT).exists():
        return
    apparatus, streams = experiment.apparatus, load_data_set(directory / DATA)
    if experiment.file.training.fixed_set:
        held_out = split_records(experiment, streams)[1]
        ticks, truth = held_out.ticks.reshape(len(held_out.labels), -1), held_out.labels
    else:
        rng, window = experiment.create_rng("tuning"), experiment.longest_window
        record_count = min(_MAX_HELD_OUT, experiment.records // 4)
        points = apparatus.draw_values(max(32, record_count // _RECORDS_PER_POINT), rng)
        ticks = simulate_records(apparatus, points, _RECORDS_PER_POINT, window, streams.tick, rng)
        truth = np.repeat(apparatus.get_labels(points), _RECORDS_PER_POINT, axis=0)
    with replace_atomically(directory / HELD_OUT) as temporary_path:
        np.savez(temporary_path, ticks=ticks, truth=truth)
