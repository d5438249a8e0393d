"""One trial of a search."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import optuna
from optuna.trial import TrialState

from photonest.datasets.records import adapt_code
from photonest.datasets.shards import load_data_set
from photonest.datasets.streams import Streams
from photonest.evaluation.accuracy import Predictions, predict_with_network
from photonest.experiment.experiment import Experiment
from photonest.experiment.load import parse_source
from photonest.experiment.source import ExperimentSource
from photonest.platforms.catalog import find_board
from photonest.platforms.fit import estimate_fit
from photonest.platforms.sizes import compute_network_size
from photonest.quantization.finetune import integer_network
from photonest.search import storage
from photonest.search.spaces import get_initial_settings, suggest_settings
from photonest.search.storage import DATA, HELD_OUT, Search
from photonest.support.errors import PhotonestError
from photonest.training.fit import fit, predict, save_model, training_data
from photonest.training.objective import Scores

WEIGHTS = "float.pt"


def run_trial(directory: Path, source: ExperimentSource, number: int) -> None:
    """Run trial `number` of the search in `directory`. An interrupted trial resumes, and a finished one is
    skipped.

    Processes that share both directories may run different numbers concurrently.
    """
    search = storage.read_search(directory)
    base = parse_source(source)
    seed = int(base.create_rng("trial", number).integers(2**32))
    study, journal = storage.open_study(directory, search.level, seed)
    if (previous := storage.get_numbered_trials(study).get(number)) is None:
        trial = study.ask()
        trial.set_user_attr("number", number)
    elif previous.state.is_finished():
        return
    else:
        study_id = journal.get_study_id_from_name(study.study_name)
        trial_id = journal.get_trial_id_from_study_id_trial_number(study_id, previous.number)
        trial = optuna.Trial(study, trial_id)
    level = search.level
    changes = suggest_settings(trial, base, level) if number else get_initial_settings(base, level)
    trial.set_user_attr("changes", changes)
    checkpoints = storage.get_trial_directory(directory, number) / "checkpoints"
    try:
        experiment = parse_source(source.override_keys(changes))
        streams = load_data_set(directory / DATA)
        if experiment.file.network.rows != base.file.network.rows:
            streams = replace(streams, code=adapt_code(experiment)[1])
        reported_steps = set(previous.intermediate_values if previous else ())
        metrics = _measure_metrics(trial, search, experiment, streams, directory, checkpoints, reported_steps)
    except optuna.TrialPruned:
        study.tell(trial, state=TrialState.PRUNED)
    except PhotonestError as error:
        trial.set_user_attr("failure", str(error))
        study.tell(trial, state=TrialState.FAIL)
    else:
        trial.set_user_attr("figures", metrics)
        study.tell(trial, [metrics[name] for name in list_objectives(search.level, base)])
    shutil.rmtree(checkpoints, ignore_errors=True)


def list_objectives(level: str, experiment: Experiment) -> list[str]:
    if level == "size":
        return ["rmse", "fullness"]
    return ["nll" if level == "ensemble" and experiment.file.training.loss == "nll" else "rmse"]


def _measure_metrics(
    trial: optuna.Trial,
    search: Search,
    experiment: Experiment,
    streams: Streams,
    directory: Path,
    checkpoints: Path,
    reported_steps: set[int],
) -> dict[str, float]:
    def report_validation(validation: int, scores: Scores) -> None:
        if validation not in reported_steps:
            trial.report(getattr(scores, list_objectives(search.level, experiment)[0]), validation)
            if trial.should_prune():
                raise optuna.TrialPruned

    data, parameters = training_data(experiment, streams), experiment.apparatus.estimated
    # Optuna cannot prune with two objectives.
    callback = None if search.level == "size" else report_validation
    model = fit(experiment, data, checkpoints=checkpoints, validation_callback=callback)
    save_model(model, checkpoints.parent / WEIGHTS)
    with np.load(directory / HELD_OUT) as stored:
        ticks, truth = stored["ticks"], stored["truth"]
    sizes = {}
    if search.level == "size":
        network = integer_network(model, data, checkpoints)
        predictions = predict_with_network(network, parameters, ticks, truth)
        cost = estimate_fit(compute_network_size(network), find_board(search.board), max_reuse=1)
        sizes = {"fullness": cost.utilization, "stored_bits": network.stored_bits, **vars(cost.total)}
    else:
        predictions = Predictions(truth, *predict(model, ticks))
    # One parameter's error is in its own unit. Those of several are fractions of their ranges.
    scales = np.array([p.high - p.low if len(parameters) > 1 else 1 for p in parameters])
    return {
        "rmse": float(np.sqrt(np.mean((predictions.rmse / scales) ** 2))),
        "nll": float(predictions.gaussian_nll.mean()),
        "coverage_95": float(predictions.compute_coverage().mean()),
        **sizes,
    }
