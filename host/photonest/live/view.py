"""A live run in the terminal: the estimate with its error band, the rate, the alarm and the lag."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import attrgetter
from threading import Lock
from typing import NamedTuple, Protocol

import numpy as np
from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.text import Text

from photonest.model.bundle import Bundle
from photonest.streaming.columns import UNIT_NAMES, get_column_units
from photonest.streaming.estimates import Callback, Estimates
from photonest.streaming.status import Status, get_severities
from photonest.support.arrays import Float64Array, Int64Array

COLUMN_S = 0.25
_AXIS_WIDTH = 10
_STATUS_STYLES = {
    Status.OK: ("green", "─", ""),
    Status.EDGE: ("yellow", "e", "the true value may lie beyond the trained range"),
    Status.SUSPECT: ("yellow", "?", "the photon stream is not confirmed as nominal"),
    Status.DRIFT: ("red", "!", "ALARM: the photon stream does not match the model's training data"),
    Status.OUT_OF_RANGE: ("red", "x", "a delay is too long for the model; is the beam blocked?"),
    Status.GAP: ("magenta", "g", "photons were lost"),
    Status.SILENT: ("red", "s", "no photons, or too few for a window"),
    Status.AMBIGUOUS: ("cyan", "a", "the posterior has separate peaks; use the mode and the intervals"),
}


class _ChartColumn(NamedTuple):
    """The newest window of an interval, and the worst status in it."""

    means: Float64Array
    sigmas: Float64Array
    status: Status
    cause: str
    posterior: tuple[float, float, float] | None
    """With a posterior head and no tracker: the mode, and the ends of the 68% interval."""


class _Named(Protocol):
    @property
    def name(self) -> str: ...


class ViewedRun(Protocol):
    """A `LiveRun`, or a board's lock. The view reads it from another thread."""

    callback: Callback | None

    @property
    def source(self) -> _Named: ...

    @property
    def bundle(self) -> Bundle: ...

    @property
    def lifetime_s(self) -> float | None: ...

    @property
    def counts(self) -> Int64Array: ...

    @property
    def delay_count(self) -> int: ...

    @property
    def lost(self) -> int: ...

    @property
    def lag_s(self) -> float: ...


class TerminalView:
    """A callback for a run, and a Rich renderable. `get_detail` returns a further line, such as a lock's."""

    def __init__(self, run: ViewedRun, destination: str, get_detail: Callable[[], str] | None = None) -> None:
        self._run, self._destination, self._get_detail = run, destination, get_detail
        self._lock = Lock()
        self._newest: Estimates | None = None
        self._worst_status: Status | None = None
        self._columns: deque[_ChartColumn | None] = deque(maxlen=500)
        self._last_window_time = time.monotonic()
        self._counts = deque([(self._last_window_time, 0)], maxlen=5)

    def __call__(self, estimates: Estimates) -> None:
        with self._lock:
            self._newest = estimates
            worst = Status(estimates.status[get_severities(estimates.status).argmax()])
            self._worst_status = max(self._worst_status or Status.OK, worst, key=attrgetter("severity"))
            if estimates.status[-1] != Status.SILENT:
                self._last_window_time = time.monotonic()

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        run, now, width = self._run, time.monotonic(), max(options.max_width - _AXIS_WIDTH, 1)
        newest = self._advance(now)
        columns = list(self._columns)[-width:]
        lines = [Text(f"{run.source.name} → {self._destination}", "dim"), self._render_headline(newest, now)]
        if self._get_detail:
            lines.append(Text(self._get_detail(), "bold"))
        height = min(max((console.height - 5 - len(lines)) // len(run.bundle.parameters) - 2, 0), 12)
        for index in range(len(run.bundle.parameters)):
            lines += self._render_chart(index, newest, columns, height)
        marks = [(_STATUS_STYLES[c.status][1], _STATUS_STYLES[c.status][0]) if c else " " for c in columns]
        lines.append(Text.assemble("status".rjust(_AXIS_WIDTH - 2) + "  ", *marks))
        (first_time, first_count), (last_time, last_count) = self._counts[0], self._counts[-1]
        rate = (last_count - first_count) / max(last_time - first_time, COLUMN_S)
        lost = f"lost {run.lost:,}", "bold red" if run.lost else ""
        band = ": its mode and 68% interval" if newest and newest.posterior else ", ± 1 sigma"
        lines += [
            Text.assemble(f"rate {rate:,.0f} photons/s   lag {run.lag_s * 1e3:,.0f} ms   ", lost),
            Text(", ".join(f"{run.counts[s]:,} {s.label}" for s in Status if run.counts[s])),
            Text(f"A column shows the newest window of {COLUMN_S} s{band}. Ctrl-C stops.", "dim"),
        ]
        for line in lines:
            line.truncate(options.max_width, overflow="ellipsis")
            yield line

    def _advance(self, now: float) -> _ChartColumn | None:
        """Close the current column if it is due, and return the newest window."""
        with self._lock:
            rows, worst = self._newest, self._worst_status
            newest = None
            if rows is not None:
                status = Status(rows.status[-1])
                means, sigmas, posterior = rows.means, rows.sigmas, None
                if rows.tracked_means is not None and rows.tracked_sigmas is not None:
                    means, sigmas = rows.tracked_means, rows.tracked_sigmas
                elif rows.modes is not None and rows.lows_68 is not None and rows.highs_68 is not None:
                    posterior = rows.modes.item(-1), rows.lows_68.item(-1), rows.highs_68.item(-1)
                newest = _ChartColumn(means[-1], sigmas[-1], status, rows.cause[-1], posterior)
            if now - self._counts[-1][0] >= 0.9 * COLUMN_S:
                self._counts.append((now, self._run.delay_count))
                if newest and newest.status == Status.SILENT:
                    worst = Status.SILENT
                column = None if worst is None else newest and newest._replace(status=worst)
                self._columns.append(column)
                self._worst_status = None
        return newest

    def _render_headline(self, newest: _ChartColumn | None, now: float) -> Text:
        if newest is None:
            return Text.assemble((" WAITING ", "bold reverse"), " for the first window")
        color, _, description = _STATUS_STYLES[newest.status]
        if newest.cause:
            description = f"{'ALARM: ' * (newest.status == Status.DRIFT)}{newest.cause}"
        age_s = now - self._last_window_time
        age = f"  ({age_s:.0f} s without a window)" if age_s >= 1 else ""
        return Text.assemble((f" {newest.status.name} ", f"bold reverse {color}"), f" {description}{age}")

    def _render_chart(
        self, index: int, newest: _ChartColumn | None, columns: list[_ChartColumn | None], height: int
    ) -> list[Text]:
        parameter = self._run.bundle.parameters[index]
        suffix, scale = list(get_column_units(parameter, self._run.lifetime_s).items())[-1]
        value = "?"
        if newest and newest.status != Status.SILENT:
            mean, sigma = newest.means[index] * scale, newest.sigmas[index] * scale
            decimals = max(0, 1 - int(np.floor(np.log10(sigma))))
            value = f"{mean:.{decimals}f} ± {sigma:.{decimals}f} {UNIT_NAMES.get(suffix, '')}"
            if newest.posterior:
                mode, low, high = (f"{number * scale:.{decimals}f}" for number in newest.posterior)
                value = f"{value.rstrip()}   mode {mode}, 68% interval {low} to {high}"
        lines = [Text(), Text(f"{parameter.name} = {value}", "bold")]
        if height < 3:
            return lines[1:]
        levels, step = np.linspace(parameter.high, parameter.low, height, retstep=True)
        for row, level in enumerate(levels):
            label = f"{level * scale:.3g} ┤" if row in (0, height // 2, height - 1) else "│"
            line = Text(label.rjust(_AXIS_WIDTH))
            for column in columns:
                if column is None:
                    line.append(" ")
                    continue
                center, sigma = (
                    np.clip(column.means[index], parameter.low, parameter.high),
                    column.sigmas[index],
                )
                center, start, stop = column.posterior or (center, center - sigma, center + sigma)
                mark = "●" if abs(center - level) <= -step / 2 else "░" if start <= level <= stop else " "
                line.append(mark, _STATUS_STYLES[column.status][0])
            lines.append(line)
        return lines


@contextmanager
def show_view(
    run: ViewedRun, destination: str, get_detail: Callable[[], str] | None = None
) -> Iterator[None]:
    """Draw on standard error, from Rich's refresh thread, so the view updates even if the run stalls."""
    run.callback = view = TerminalView(run, destination, get_detail)
    with Live(view, console=Console(stderr=True), refresh_per_second=1 / COLUMN_S, redirect_stdout=False):
        yield
