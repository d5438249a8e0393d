import json
import multiprocessing
import os
import signal

import optuna
import pytest

from experiments import make_experiment
from photonest.experiment.examples import copy_example
from photonest.experiment.kinds import find_unused_keys
from photonest.experiment.load import load_experiment
from photonest.experiment.source import ExperimentSource
from photonest.search import trial
from photonest.search.results import _apply_changes, list_finished_trials
from photonest.search.search import tune
from photonest.search.spaces import suggest_settings
from photonest.search.storage import open_study
from photonest.search.tracking import MlflowClient, get_store_uri
from photonest.support.errors import PhotonestError

pytestmark = pytest.mark.slow

TEXT = """# My own remark.
[system]
delta = { estimate = [0.0, 2.1] }
omega = 1.0
[network]
members = 2
columns = 4
hidden = [8]
[training]
records = 300
fixed_set = true
steps = 10
quantized_steps = 10
batch = 64
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "mine.toml").write_text(TEXT)
    return tmp_path / "mine.toml"


def test_a_search_prunes_tracks_and_writes_its_best_as_an_experiment(file, tmp_path):
    tuned = tune(file, tmp_path / "out", level="network", trials=8, mlflow=True)
    complete = [entry for entry in tuned.trials if entry.state == "complete"]
    assert {entry.state for entry in tuned.trials} == {"complete", "pruned"}
    assert tuned.best.figures["rmse"] == min(entry.figures["rmse"] for entry in complete)
    best, ensemble = (
        load_experiment(tmp_path / "out" / name).file for name in ("best.toml", "best-ensemble.toml")
    )
    assert (best.network.members, ensemble.network.members, ensemble.training.loss) == (1, 2, "nll")
    assert best.training.learning_rate == tuned.best.changes["training"].get("learning_rate", 0.02)
    assert ensemble.training.learning_rate == best.training.learning_rate
    assert (tmp_path / "out/best.toml").read_text().startswith("# My own remark.")

    tune(file, tmp_path / "out", level="network", trials=8, mlflow=True)
    client = MlflowClient(get_store_uri(tmp_path / "out"))
    runs = client.search_runs([client.get_experiment_by_name("network").experiment_id])
    assert len(runs) == 8
    [run] = [run for run in runs if run.info.run_name == f"trial {tuned.best.number}"]
    assert run.data.metrics["rmse"] == tuned.best.figures["rmse"]
    assert len(client.get_metric_history(run.info.run_id, "held_out")) == len(tuned.best.curve) > 1
    assert {entry.path for entry in client.list_artifacts(run.info.run_id)} == {"experiment.toml", "float.pt"}


def run_killed_trial(*arguments):
    trial.save_model = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
    trial.run_trial(*arguments)


def test_processes_share_a_search_and_a_killed_trial_resumes(file, tmp_path):
    uninterrupted, directory = tune(file, tmp_path / "unbroken", trials=3), tmp_path / "out"
    tune(file, directory, trials=1)
    context = multiprocessing.get_context("fork")
    jobs = [
        context.Process(target=run, args=(directory, ExperimentSource.from_file(file), n))
        for n, run in ((1, run_killed_trial), (2, trial.run_trial))
    ]
    for job in jobs:
        job.start()
    for job in jobs:
        job.join()
    assert [job.exitcode for job in jobs] == [-signal.SIGKILL, 0]
    assert [entry.number for entry in list_finished_trials(open_study(directory, "ensemble")[0])] == [0, 2]
    assert tune(file, directory, trials=3).trials == uninterrupted.trials
    assert all(json.loads(line) for line in (directory / "journal.log").read_text().splitlines())


def test_front_equals_nondominated_trials(file, tmp_path):
    tuned = tune(file, tmp_path / "out", level="size", trials=4)
    points = {entry.number: (entry.figures["rmse"], entry.figures["fullness"]) for entry in tuned.trials}
    nondominated = {
        n
        for n, p in points.items()
        if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in points.values())
    }
    assert {entry.number for entry in tuned.front} == nondominated
    assert len({entry.figures["stored_bits"] for entry in tuned.trials}) == 4
    assert "of the board" in tuned.format_summary()


def test_the_histogram_is_searched_over_the_published_space():
    optuna_trial = optuna.create_study().ask()
    suggest_settings(optuna_trial, make_experiment(network={"kind": "histogram"}), "network")
    space = {
        name: getattr(entry, "choices", None) or (entry.low, entry.high)
        for name, entry in optuna_trial.distributions.items()
    }
    assert space == {
        "bins": (200, 710),
        "loss": ("rmse", "msle"),
        "learning_rate": (1e-5, 5e-3),
        "beta1": (0.8, 0.999),
        "beta2": (0.8, 0.999),
        "epochs": (50, 500),
        "log2_batch": (6, 11),
        "dropout": (0, 0.2),
        "patience": (4, 10),
    }


def test_a_written_file_still_finds_the_users_emitter(tmp_path):
    copy_example("shelving", tmp_path / "mine.toml")
    (tmp_path / "out").mkdir()
    text = _apply_changes(
        (tmp_path / "mine.toml").read_text(), {"bits": {"table": 5}}, tmp_path, tmp_path / "out"
    )
    (tmp_path / "out/best.toml").write_text(text)
    assert load_experiment(tmp_path / "out/best.toml").file.bits.table == 5


def test_invalid_searches_are_rejected(file, tmp_path, monkeypatch):
    def raise_divergence(*_, **__):
        raise PhotonestError("training diverged")

    monkeypatch.setattr(trial, "fit", raise_divergence)
    for directory, options, message in [
        ("out", {"level": "sizes"}, "nearest valid choice is 'size'"),
        ("out", {"trials": 0}, "trials must be 1 to 10,000, got 0"),
        (".", {}, "holds other files"),
        ("out", {"trials": 1}, "no trial succeeded; the first failed with: training diverged"),
        ("out", {"level": "size"}, "another experiment, emitter, level"),
    ]:
        with pytest.raises(PhotonestError, match=message):
            tune(file, tmp_path / directory, **options)
    file.write_text(TEXT + '[[recordings]]\nfile = "a.npy"\ndelta = 1.0\n')
    with pytest.raises(PhotonestError, match="runs on simulations"):
        tune(file, tmp_path / "other")


@pytest.mark.parametrize("kind", ["table", "convolution", "histogram"])
def test_a_trial_suggests_only_keys_that_the_network_kind_uses(kind):
    base_experiment = make_experiment(network={"kind": kind})
    optuna_trial = optuna.create_study(sampler=optuna.samplers.RandomSampler(0)).ask()
    changes = suggest_settings(optuna_trial, base_experiment, "ensemble")
    suggested_keys = {f"{section}.{key}" for section, keys in changes.items() for key in keys}
    assert "training.learning_rate" in suggested_keys
    assert not suggested_keys & find_unused_keys(base_experiment.file).keys()
