"""Job execution. A job is a function without arguments whose result is independent of the worker."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from loky import BrokenProcessPool, ProcessPoolExecutor, cpu_count

from photonest.jobs.pool import IN_PROCESS, Pool, Result, pack_job
from photonest.support.errors import PhotonestError
from photonest.support.extras import require_extra

MAX_WORKERS = 1024
_SECONDS_PER_PROCESS = 8.0
"""The CPU time that justifies the startup and import cost of one more process."""


@dataclass(frozen=True)
class Workers:
    """The worker configuration. The default is one process per core, or fewer for little work."""

    count: int | None = None
    """Local processes. 1 runs the jobs in this process."""
    scheduler: str | None = None
    """The address of a Dask scheduler."""
    local_pool: Pool | None = field(default=None, kw_only=True)
    """Set by `keep_open`."""

    def __post_init__(self) -> None:
        if self.count is not None and self.scheduler is not None:
            raise PhotonestError("--workers is for local processes and --scheduler for a cluster; give one")
        if self.count is not None and not 1 <= self.count <= MAX_WORKERS:
            raise PhotonestError(f"--workers takes 1 to {MAX_WORKERS}, not {self.count}")

    @contextmanager
    def pool(self, job_count: int, seconds: float) -> Iterator[Pool]:
        """Open a pool for `job_count` jobs of about `seconds` total CPU time. Exiting cancels them."""
        if self.scheduler is not None:
            with require_extra("cluster"):
                from photonest.jobs.cluster import connect_cluster
            with connect_cluster(self.scheduler) as cluster:
                yield Pool(*cluster)
        elif self.local_pool:
            yield self.local_pool
        else:
            with self._open_local_pool(job_count, seconds) as pool:
                yield pool

    @contextmanager
    def keep_open(self, seconds: float, job_input: object) -> Iterator["Workers"]:
        """Yield these workers with one `local_pool` for the whole block. Its first job starts its processes.

        Args:
            seconds: the approximate CPU time of all jobs.
            job_input: what the jobs share. Unless `count` is set, one that cannot be pickled keeps them here.
        """
        try:
            pack_job(lambda: job_input)
        except PhotonestError:
            seconds = 0.0
        with self._open_local_pool(MAX_WORKERS, seconds) as pool:
            yield replace(self, local_pool=pool)

    @contextmanager
    def _open_local_pool(self, job_count: int, seconds: float) -> Iterator[Pool]:
        count = min(job_count, self.count or min(cpu_count(), int(seconds / _SECONDS_PER_PROCESS)))
        if count <= 1:
            yield IN_PROCESS
            return
        # Unlike multiprocessing, loky does not run the user's script again in each process.
        executor = ProcessPoolExecutor(
            count, initializer=_attach_to_parent, initargs=(os.getpid(),), env={"OMP_NUM_THREADS": "1"}
        )
        try:
            yield Pool(executor, lambda: count)
        except BrokenProcessPool as error:
            raise PhotonestError(
                "a worker process died, perhaps for lack of memory; run again with fewer --workers, "
                "which reuses the completed work"
            ) from error
        finally:
            executor.shutdown(kill_workers=True)


def _attach_to_parent(parent_id: int) -> None:
    """Leave Ctrl-C to the parent process, which stops its workers, and exit if that is killed."""

    def exit_with_parent() -> None:
        while os.getppid() == parent_id:
            time.sleep(1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()


def run_jobs(
    pool: Pool, jobs: Sequence[Callable[[], Any]], report_fraction: Callable[[float], None] = lambda _: None
) -> list[Any]:
    """Return the results of `jobs` in order. At most `pool.count_slots()` run at a time."""
    results = {}
    for index, result in as_finished(pool, jobs, has_queue=False):
        results[index] = result
        report_fraction(len(results) / len(jobs))
    return [results[index] for index in range(len(jobs))]


def as_finished(
    pool: Pool, jobs: Sequence[Callable[[], Result]], *, has_queue: bool = True
) -> Iterator[tuple[int, Result]]:
    """Yield each job's index and result on completion. Pending jobs are bounded, to limit memory."""
    pending: dict[Future[Result], int] = {}
    next_index = 0
    while next_index < len(jobs) or pending:
        # An adaptive cluster scales with the number of queued jobs.
        max_pending = max(64, 4 * pool.count_slots()) if pool.executor and has_queue else pool.count_slots()
        while next_index < len(jobs) and len(pending) < max_pending:
            pending[pool.submit(jobs[next_index])] = next_index
            next_index += 1
        for future in wait(pending, return_when=FIRST_COMPLETED).done:
            yield pending.pop(future), future.result()
