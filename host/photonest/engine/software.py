"""The software back end: equal to the reference bit for bit, at millions of windows a second."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache, partial
from itertools import pairwise

import numpy as np

from photonest.engine.plan import GROUP, KernelPlan, make_plan, plan_convolutions, plan_table
from photonest.model.delay_code import Ticks, validate_ticks
from photonest.model.network import IntegerNetwork
from photonest.support.arrays import Int64Array
from photonest.support.errors import PhotonestError

BoundKernel = Callable[[Ticks, Int64Array], object]

_TERMS_PER_LOOKUP = 16
"""The approximate number of head weights that cost as much as one table lookup."""
_LOOKUPS_PER_THREAD = 2**20
"""The minimum workload that amortizes a thread's startup cost."""
_CHUNKS_PER_THREAD = 4
"""The maximum number of kernel calls for that workload."""


class Engine:
    """The compiled `Backend`. It is thread-safe, and runs small inputs on the calling thread.

    Args:
        network: the network to evaluate.
        threads: the maximum thread count. The default is the number of cores available to the process.
    """

    def __init__(self, network: IntegerNetwork, threads: int | None = None) -> None:
        if threads is not None and threads < 1:
            raise PhotonestError(f"threads must be at least 1, not {threads}")
        self.network = network
        self.threads = threads or _count_available_cores()
        self._word_count = network.word_count
        self._prepare = _get_cached_preparer(network)

    def run(self, ticks: Ticks, window: int, stride: int) -> Int64Array:
        """Return the result words of each complete window; see `Backend.run`."""
        run_kernel, windows_per_thread = self._prepare(window, stride)
        ticks = np.ascontiguousarray(validate_ticks(ticks))
        count = (len(ticks) - window) // stride + 1 if len(ticks) >= window else 0
        words = np.empty((count, self._word_count), np.int64)
        if self.threads == 1 or count < 2 * windows_per_thread:
            run_kernel(ticks, words)
            return words
        threads = min(self.threads, count // windows_per_thread)
        # Dynamic scheduling: threads share one iterator, so a delayed or slow thread processes fewer chunks.
        chunks = iter(_split_windows(count, threads, max(windows_per_thread // _CHUNKS_PER_THREAD, 1)))

        def run_ranges() -> None:
            for start, end in chunks:
                run_kernel(ticks[start * stride : (end - 1) * stride + window], words[start:end])

        futures = [_get_pool(os.getpid(), self.threads - 1).submit(run_ranges) for _ in range(threads - 1)]
        run_ranges()
        for future in futures:
            future.result()
        return words


@cache
def _get_pool(pid: int, threads: int) -> ThreadPoolExecutor:
    """Cached, because a new thread often starts on its parent's core. `pid` separates forked processes."""
    return ThreadPoolExecutor(threads)


def _split_windows(count: int, threads: int, min_size: int) -> list[tuple[int, int]]:
    """Return window ranges of decreasing size, so that the threads finish at the same time."""
    bounds = [0]
    while bounds[-1] < count:
        bounds.append(min(bounds[-1] + max((count - bounds[-1]) // (2 * threads), min_size), count))
    return list(pairwise(bounds))


def _load_kernel(network: IntegerNetwork) -> Callable[..., object]:
    """Importing a kernel compiles it, so each is imported only for a network that needs it."""
    if network.convolutions:
        from photonest.engine.convolving_kernel import run_convolved_windows

        return partial(run_convolved_windows, *plan_convolutions(network))
    from photonest.engine.kernel import run_windows

    return partial(run_windows, plan_table(network))


@lru_cache(maxsize=4)
def _get_cached_preparer(network: IntegerNetwork) -> Callable[[int, int], tuple[BoundKernel, int]]:
    """Cached, so that neither a new estimator nor a new `run` call repeats the setup."""
    return lru_cache(partial(_prepare_kernel, network, _load_kernel(network), make_plan(network)))


def _prepare_kernel(
    network: IntegerNetwork, kernel: Callable[..., object], plan: KernelPlan, window: int, stride: int
) -> tuple[BoundKernel, int]:
    """Return the kernel bound to all arguments but ticks and words, and the minimum windows per thread."""
    network.check_windows(window, stride)
    length_index = window - network.shortest_window
    gain, length_input = int(network.length_gains[length_index]), int(network.length_inputs[length_index])
    weight_count = sum(layer.weights.size for layer in network.convolutions)
    lookups_per_delay = -(-network.feature_count // GROUP) + weight_count // (GROUP * _TERMS_PER_LOOKUP)
    lookups_per_window = stride * lookups_per_delay + len(plan.terms) // _TERMS_PER_LOOKUP
    run_kernel = partial(kernel, *plan, gain, length_input, int(window), int(stride))
    return run_kernel, max(_LOOKUPS_PER_THREAD // lookups_per_window, 1)


def _count_available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
