"""A copy of a search's trials in a local MLflow store."""

import os
from pathlib import Path

from photonest.search.results import TrialResult
from photonest.search.storage import get_trial_directory

# MLflow would otherwise report its use over the network.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

from mlflow import MlflowClient
from mlflow.entities import Metric, Param

STORE = "mlflow.db"
_STATUS = {"complete": "FINISHED", "pruned": "KILLED", "fail": "FAILED"}


def get_store_uri(directory: Path) -> str:
    return f"sqlite:///{(directory / STORE).resolve().as_posix()}"


def track_trials(directory: Path, level: str, trials: list[TrialResult]) -> None:
    """One run for each trial that the store lacks: its settings, learning curve, metrics and files."""
    client = MlflowClient(get_store_uri(directory))
    if existing := client.get_experiment_by_name(level):
        experiment_id = existing.experiment_id
    else:
        experiment_id = client.create_experiment(level, (directory / "mlflow-artifacts").resolve().as_uri())
    runs = {run.info.run_name: run.info for run in client.search_runs([experiment_id], max_results=50_000)}
    for trial in trials:
        name = f"trial {trial.number}"
        run = runs.get(name) or client.create_run(experiment_id, run_name=name).info
        if run.status != "RUNNING":
            continue
        settings = [
            Param(f"{section}.{key}", str(value))
            for section, keys in trial.changes.items()
            for key, value in keys.items()
        ]
        metrics = [Metric("held_out", value, run.start_time, step) for step, value in trial.curve]
        metrics += [Metric(key, value, run.start_time, 0) for key, value in trial.figures.items()]
        client.log_batch(run.run_id, metrics, settings)
        client.log_artifacts(run.run_id, str(get_trial_directory(directory, trial.number)))
        client.set_terminated(run.run_id, _STATUS[trial.state])
