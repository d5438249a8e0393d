"""A decorator for loops that Numba compiles where it is installed, and that a board runs as plain Python."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, TypeVar

HAS_NUMBA = find_spec("numba") is not None
_Function = TypeVar("_Function", bound=Callable[..., Any])


def compile_if_available(function: _Function) -> _Function:
    """Return `function`, compiled on its first call if Numba is installed."""
    if not HAS_NUMBA:
        return function
    from numba import njit

    compiled: _Function = njit(cache=True, nogil=True, error_model="numpy")(function)
    return compiled
