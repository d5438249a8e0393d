"""Real worker processes, and a real Dask cluster on the loopback interface."""

import os
import signal
import socket
import subprocess
import sys
import threading
from dataclasses import replace
from functools import partial

import dask
import pytest
from distributed import LocalCluster

from experiments import make_experiment
from photonest.datasets import simulation
from photonest.datasets.shards import write_data_set
from photonest.jobs.pool import pack_job, run_packed
from photonest.jobs.workers import Workers, as_finished, run_jobs
from photonest.support.errors import PhotonestError

pytestmark = pytest.mark.slow

CAVITY = """
import numpy as np
LOWER = np.diag(np.sqrt(np.arange(1, 10)), 1)
def cavity(delta, omega):
    return delta * LOWER.T @ LOWER + 0.3 * omega * (LOWER + LOWER.T), [LOWER], [0]
"""


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    """A plan for a user's emitter whose source file is deleted, as on a remote worker."""
    file = tmp_path_factory.mktemp("emitter") / "mine.py"
    file.write_text(CAVITY)
    experiment = make_experiment(file.parent, system={"emitter": "mine.py:cavity"}, training={"records": 100})
    file.unlink()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(simulation, "_MAX_DELAYS_PER_SHARD", 600)
        return simulation.plan_training_data(experiment)


def read_files(plan, directory, workers):
    write_data_set(plan, directory, workers=workers)
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.fixture(scope="module")
def expected(plan, tmp_path_factory):
    assert len(plan.jobs) == 8
    return read_files(plan, tmp_path_factory.mktemp("serial"), Workers(1))


def collect_results(workers, jobs, seconds=0):
    with workers.pool(len(jobs), seconds) as pool:
        return dict(as_finished(pool, jobs))


def test_local_processes_write_the_same_bytes(plan, expected, tmp_path):
    assert read_files(plan, tmp_path, Workers(2)) == expected


def test_short_jobs_run_in_process_and_long_jobs_in_workers(monkeypatch):
    monkeypatch.setattr("photonest.jobs.workers.cpu_count", lambda: 2)
    assert set(collect_results(Workers(), [os.getpid] * 3, seconds=5).values()) == {os.getpid()}
    worker_pids = collect_results(Workers(), [os.getpid] * 100, seconds=100)
    assert sorted(worker_pids) == list(range(100))
    assert os.getpid() not in worker_pids.values()


def test_a_local_worker_that_dies_is_reported():
    with pytest.raises(PhotonestError, match="worker process died"):
        collect_results(Workers(2), [partial(os._exit, 1)] * 2)


def test_an_open_pool_is_shared_and_an_unpicklable_input_stays_in_process(monkeypatch):
    monkeypatch.setattr("photonest.jobs.workers.cpu_count", lambda: 2)
    with Workers().keep_open(100, "picklable") as workers:
        process_ids = {pid for _ in range(3) for pid in collect_results(workers, [os.getpid] * 2).values()}
        assert len(process_ids) <= 2
        assert os.getpid() not in process_ids
        assert run_jobs(workers.local_pool, [partial(abs, -index) for index in range(9)]) == list(range(9))
    with Workers().keep_open(100, threading.Lock()) as workers:
        assert workers.local_pool.start(os.getpid)() == os.getpid()


def test_workers_exit_when_their_parent_is_killed():
    program = (
        "import os\nfrom photonest.jobs.workers import Workers\n"
        "with Workers(2).pool(2, 0) as pool:\n"
        "    pool.start(os.getpid)()\n"
        "    os.kill(os.getpid(), 9)\n"
    )
    # The workers inherit the output pipes, so this returns only when all of them have exited.
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert process.returncode == -signal.SIGKILL


def start_local_cluster(workers, **options):
    return LocalCluster(
        n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0", **options
    )


def test_a_cluster_writes_the_same_bytes_though_a_worker_is_killed(plan, expected, tmp_path):
    marker, test_pid = tmp_path / "killed", os.getpid()

    def kill_the_first_worker(job):
        if not marker.exists() and os.getpid() != test_pid:
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return job()

    def raise_error():
        raise PhotonestError("error from the worker")

    jobs = [partial(kill_the_first_worker, job) if job is plan.jobs[3] else job for job in plan.jobs]
    with start_local_cluster(2) as cluster:
        workers = Workers(scheduler=cluster.scheduler_address)
        assert read_files(replace(plan, jobs=jobs), tmp_path / "data", workers) == expected
        assert marker.exists()
        with pytest.raises(PhotonestError, match="error from the worker"):
            collect_results(workers, [raise_error])
        with pytest.raises(PhotonestError, match="cluster lacks the package 'not_installed'"):
            collect_results(workers, [partial(__import__, "not_installed")])


def test_a_scheduler_that_stops_is_reported(capsys):
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "2s"}),
        start_local_cluster(0) as cluster,
        pytest.raises(PhotonestError, match="was lost"),
        Workers(scheduler=cluster.scheduler_address).pool(1, 0) as pool,
    ):
        future = pool.submit(os.getpid)
        cluster.close()
        future.result(timeout=60)
    assert "Waiting for the first worker" in capsys.readouterr().err


def test_an_address_without_a_scheduler_is_reported():
    with socket.socket() as bound_socket, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        bound_socket.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{bound_socket.getsockname()[1]}", "nonsense://"):
            with pytest.raises(PhotonestError, match="no Dask scheduler answers"):
                collect_results(Workers(scheduler=address), [os.getpid])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Workers(0), "1 to 1024"),
        (lambda: Workers(2, "anywhere"), "give one"),
        (lambda: pack_job(partial(print, threading.Lock())), "cannot be sent"),
        (lambda: run_packed("0.0.1", b""), "same version"),
    ],
)
def test_invalid_arguments_are_rejected(call, message):
    with pytest.raises(PhotonestError, match=message):
        call()
