"""A worker pool, and the serialization of its jobs."""

import pickle
import sys
from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.metadata import version
from typing import Any, TypeVar

import cloudpickle
from threadpoolctl import ThreadpoolController

from photonest.support.errors import PhotonestError

Result = TypeVar("Result")


@dataclass(frozen=True)
class Pool:
    """Submits jobs to `executor`, or runs them in this process if that is None."""

    executor: Executor | None
    count_slots: Callable[[], int]
    """Returns the number of jobs that can currently run in parallel."""

    def submit(self, job: Callable[[], Result]) -> "Future[Result]":
        if self.executor:
            return self.executor.submit(run_packed, *pack_job(job))
        future: Future[Result] = Future()
        future.set_result(run_on_one_core(job))
        return future

    def start(self, job: Callable[[], Result]) -> Callable[[], Result]:
        """Return a function that waits for the result. Without an executor, its first call runs `job`."""
        return self.submit(job).result if self.executor else cache(lambda: run_on_one_core(job))


IN_PROCESS = Pool(None, lambda: 1)


def pack_job(job: Callable[[], object]) -> tuple[str, bytes]:
    """Return the arguments of `run_packed`. A user's emitter is pickled by value, without its file."""
    try:
        return version("photonest"), cloudpickle.dumps(job)
    except (pickle.PicklingError, TypeError) as error:
        raise PhotonestError(
            f"the emitter cannot be sent to other processes ({error}); create that object inside its "
            "function, or pass --workers 1"
        ) from error


def run_packed(client_version: str, payload: bytes) -> Any:
    if client_version != version("photonest"):
        raise PhotonestError(
            f"a worker has photonest {version('photonest')}, and this is {client_version}; "
            "install the same version on both"
        )
    return run_on_one_core(cloudpickle.loads(payload))


def run_on_one_core(job: Callable[[], Result]) -> Result:
    # LAPACK rounding depends on the thread count, and one changed bit alters a whole trajectory.
    with _find_thread_pools(len(sys.modules)).limit(limits=1, user_api="blas"):
        return job()


@lru_cache(maxsize=1)
def _find_thread_pools(module_count: int) -> Any:
    """The search takes milliseconds, so it is repeated only after an import, which can load a library."""
    return ThreadpoolController()
