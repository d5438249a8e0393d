"""Progress bars on standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from photonest.support.progress import Progress, ignore_progress


@contextmanager
def show_progress_bars(*, enabled: bool = True) -> Iterator[Progress]:
    """Yield a progress callback that draws one bar per task, if `enabled` and stderr is a terminal."""
    if not (enabled and sys.stderr.isatty()):
        yield ignore_progress
        return
    from rich import progress
    from rich.console import Console

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
    )
    task_ids: dict[str, progress.TaskID] = {}

    def report_progress(task: str, fraction: float) -> None:
        if task not in task_ids:
            task_ids[task] = bars.add_task(task, total=1)
        bars.update(task_ids[task], completed=fraction)

    with bars:
        yield report_progress
