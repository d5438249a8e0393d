"""`photonest lock --board`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from photonest.board.lock import command
from photonest.board.lock.host import BoardLock
from photonest.cli.run_report import report_run
from photonest.streaming.estimates import Callback
from photonest.support.errors import PhotonestError


class LockView:
    """A `BoardLock` as the terminal view reads it. Drawing it makes no request to the board."""

    def __init__(self, lock: BoardLock) -> None:
        self._session = lock.session
        self.source, self.bundle, self.lifetime_s = lock.source, lock.bundle, lock.lifetime_s
        self.counts = self._session.counts
        self.callback: Callback | None = None
        lock.callback = lambda rows: self.callback and self.callback(rows)

    @property
    def delay_count(self) -> int:
        return self._session.counters["photons"]

    @property
    def lost(self) -> int:
        return self._session.counters["losses"]

    @property
    def lag_s(self) -> float:
        return self._session.lag_s

    def describe_loop(self) -> str:
        counters = self._session.counters
        dropped_count = counters["dropped_estimates"] + counters["dropped_histograms"]
        return f"{self._session.status}   gaps {counters['gaps']:,}   dropped records {dropped_count:,}"


def run_board_lock(
    model: str, output: Path | None, summary: Path | None, keywords: dict[str, Any], *, overwrite: bool
) -> None:
    board, to_stdout = keywords.pop("board"), output == Path("-")
    if command.is_command(keywords):
        if output or summary:
            raise PhotonestError("--stop, --hold and --resume write no rows and no summary")
        print(command.send_command(board, keywords))
        return

    @contextmanager
    def show_progress(lock: BoardLock, action: str) -> Iterator[None]:
        print(f"{action} {command.DETACH_NOTICE}", file=sys.stderr)
        if not sys.stderr.isatty() or (to_stdout and sys.stdout.isatty()):
            yield
            return
        from photonest.live.view import show_view

        view = LockView(lock)
        destination = "standard output" if to_stdout else str(output or "not saved (use -o FILE)")
        with show_view(view, destination, view.describe_loop):
            yield

    with report_run(summary, model, [output], overwrite=overwrite) as report_result:
        stream = sys.stdout.buffer if to_stdout else output
        result = command.run_lock(model, board, stream, keywords, show_progress, overwrite=overwrite)
    report_result(result)
