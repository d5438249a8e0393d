import numpy as np
import pytest
from distributed import LocalCluster
from typer.testing import CliRunner

from experiments import TINY_TOML
from photonest.cli.main import app
from photonest.datasets.shards import load_data_set
from photonest.search.results import list_finished_trials
from photonest.search.search import _run_trial
from photonest.search.storage import open_study
from photonest.support.errors import PhotonestError

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster():
    """A cluster whose worker is a thread, which avoids importing torch again. It still uses TCP."""
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **options) as cluster:
        yield cluster


def run_command(tmp_path, command, directory, *options):
    (tmp_path / "tiny.toml").write_text(TINY_TOML)
    arguments = [command, str(tmp_path / "tiny.toml"), "-o", str(tmp_path / directory), *options]
    return CliRunner().invoke(app, arguments, catch_exceptions=False).output


def count_completed_jobs(cluster):
    return cluster.workers[0].state.executed_count


def test_simulate_uses_the_cluster_and_regenerates_a_corrupt_shard(cluster, tmp_path):
    initial_count = count_completed_jobs(cluster)
    run_command(tmp_path, "simulate", "remote", "--scheduler", cluster.scheduler_address)
    assert count_completed_jobs(cluster) == initial_count + 2
    run_command(tmp_path, "simulate", "local", "--workers", "1")
    assert "reused" in run_command(tmp_path, "simulate", "local")
    (tmp_path / "local/data/faulty/shard-00000.npz").write_bytes(b"cut short")
    assert "reused" not in run_command(tmp_path, "simulate", "local")
    for name in ("healthy", "faulty"):
        local, remote = (
            load_data_set(tmp_path / directory / "data" / name) for directory in ("local", "remote")
        )
        assert np.array_equal(local.ticks, remote.ticks)


def test_tune_runs_its_trials_on_the_cluster(cluster, tmp_path):
    initial_count = count_completed_jobs(cluster)
    run_command(tmp_path, "tune", "out", "--trials", "2", "--scheduler", cluster.scheduler_address)
    assert count_completed_jobs(cluster) == initial_count + 1 + 2
    assert [trial.number for trial in list_finished_trials(open_study(tmp_path / "out", "ensemble")[0])] == [
        0,
        1,
    ]
    with pytest.raises(PhotonestError, match="all workers share"):
        _run_trial(tmp_path / "unseen", tmp_path, 0)
