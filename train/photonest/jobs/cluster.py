"""Jobs on a Dask cluster. The scheduler reassigns a lost worker's jobs."""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import contextmanager

from distributed import Client, KilledWorker

from photonest.support.errors import PhotonestError

_RETRY_HINT = "run again, which reuses the completed work"


@contextmanager
def connect_cluster(address: str) -> Iterator[tuple[Executor, Callable[[], int]]]:
    """Yield an executor for the scheduler at `address`, and a function that counts its worker threads."""
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise PhotonestError(
            f"no Dask scheduler answers at {address!r} ({error}); give the address that `dask scheduler` "
            "prints, such as tcp://HOST:8786"
        ) from error
    with client:
        if not client.nthreads():
            print(f"Waiting for the first worker of {address}", file=sys.stderr)
        try:
            yield client.get_executor(pure=False), lambda: sum(client.nthreads().values())
        except KilledWorker as error:
            raise PhotonestError(
                f"one job repeatedly killed its worker; increase worker memory and {_RETRY_HINT}"
            ) from error
        except ModuleNotFoundError as error:
            raise PhotonestError(
                f"the cluster lacks the package {error.name!r}; install it on the scheduler and the workers"
            ) from error
        except Exception as error:
            if isinstance(error, CancelledError) or client.status != "running":
                raise PhotonestError(
                    f"the scheduler at {address} was lost; restart it and {_RETRY_HINT}"
                ) from error
            raise
