"""Limits the thread counts of torch and of NumPy's BLAS."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  (loads its BLAS before the controller lists the libraries)
import torch
from threadpoolctl import ThreadpoolController


@cache
def _get_controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def limit_to_one_thread() -> Iterator[None]:
    """Layers this small gain nothing from threads, and results must not depend on the number of cores."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with _get_controller().limit(limits=1, user_api="blas"):
            yield
    finally:
        torch.set_num_threads(thread_count)
