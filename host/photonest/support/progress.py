"""Progress callback type for long-running operations."""

from collections.abc import Callable

Progress = Callable[[str, float], None]
"""Called with the task name and the completed fraction, from 0 to 1."""


def ignore_progress(task: str, fraction: float) -> None:
    """The default progress callback, a no-op."""
