"""Live runs on a background thread."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from photonest.live.session import LiveRun


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@contextmanager
def run_in_background(bundle, source, output=None, **options):
    """Yield the run, the list of its batches of estimates, and the future of its result."""
    batches = []
    run = LiveRun(bundle, source, output, **{"callback": batches.append, "timeout": 600} | options)
    with ThreadPoolExecutor(1) as pool:
        try:
            yield run, batches, pool.submit(run.run)
        finally:
            run.stop()
