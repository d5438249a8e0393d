"""Time and peak memory of a call or a command, and a section's log of results. Linux only."""

import ctypes
import json
import os
import re
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import NamedTuple

from timing import time_calls

COMMAND, BATCH, CHUNKS = "command line", "Python batch", "Python chunks"
SIZES = ("small", "10 x", "100 x")
REPEATS, REPEAT_BUDGET_S = 5, 0.3
# Not getrusage, whose peak a new process inherits from its parent.
_PRINT_STATUS_AT_EXIT = (
    "import atexit, sys; atexit.register(lambda: sys.stderr.write(open('/proc/self/status').read()))"
)
CLI_CODE = "from photonest.cli.main import main; main()"


class Cost(NamedTuple):
    seconds: float
    megabytes: float


class Job(NamedTuple):
    """One feature at one input size."""

    count: int
    baseline: Callable
    calls: dict
    """Python calls, by interface."""
    arguments: tuple
    """The arguments of its command."""


def _read_megabytes(status, field):
    return int(re.findall(rf"{field}:\s*(\d+)", status)[-1]) * 1024 / 1e6


def measure_once(call):
    """Return the duration of `call`, and the peak memory that it adds to this process."""
    status = Path("/proc/self/status")
    ctypes.CDLL(None).malloc_trim(0)  # Otherwise reuse of freed memory would go uncounted.
    Path("/proc/self/clear_refs").write_text("5")
    initial_mb, started = _read_megabytes(status.read_text(), "VmRSS"), time.perf_counter()
    call()
    seconds = time.perf_counter() - started
    return Cost(seconds, max(_read_megabytes(status.read_text(), "VmHWM") - initial_mb, 0))


def measure_best(call, warm_up=False):
    """`measure_once`, with the fastest time of a few repeats if the call is short."""
    if warm_up:
        call()
    first_cost = measure_once(call)
    times = [first_cost.seconds]
    while len(times) < REPEATS and sum(times) < REPEAT_BUDGET_S:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return Cost(min(times), first_cost.megabytes)


def measure_python(code, *arguments, on_start=None):
    """Return the cost of running `code` in a new interpreter. `on_start` receives the process's stderr."""
    # An installed package has its bytecode, so allow the checkout to cache it too.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    command = [sys.executable, "-c", f"{_PRINT_STATUS_AT_EXIT}\n{code}", *map(str, arguments)]
    started = time.perf_counter()
    with Popen(command, stdout=DEVNULL, stderr=PIPE, text=True, env=environment) as process:
        if on_start:
            on_start(process.stderr)
        stderr = process.stderr.read()
    seconds = time.perf_counter() - started
    if process.returncode:
        raise RuntimeError(f"status {process.returncode}: {stderr.partition('Name:')[0][-300:]}")
    return Cost(seconds, _read_megabytes(stderr, "VmHWM"))


def measure_command(*arguments, on_start=None):
    return measure_python(CLI_CODE, *arguments, on_start=on_start)


@dataclass
class Log:
    """Prints and saves each entry immediately, so that it survives a crash or timeout of the section."""

    path: Path
    scale: float

    @property
    def directory(self):
        """The directory for temporary files."""
        return self.path.parent

    def get_sizes(self, small_count, base_count):
        """Return (size name, count) pairs, omitting those that `scale` reduces to `small_count` or less."""
        counts = [small_count, *(round(base_count * factor * self.scale) for factor in (10, 100))]
        return [
            pair for pair in zip(SIZES, counts, strict=True) if pair[0] == SIZES[0] or pair[1] > small_count
        ]

    def add_timing(self, feature, interface, size, count, unit, cost, baseline):
        """Log `cost` for `count` inputs. `baseline` is a pair of a name and a duration in seconds."""
        baseline_name, baseline_s = baseline
        message = f"{feature}, {interface}, {count:,} {unit}: {cost.seconds:.3g} s, {cost.megabytes:.0f} MB"
        row = [feature, interface, unit, baseline_name]
        fields = {"row": row, "size": size, "count": count, "baseline_s": baseline_s, **cost._asdict()}
        self._add(f"{message}; {baseline_name}: {baseline_s:.3g} s", kind="timing", **fields)

    def time_interleaved(self, feature, unit, baseline_name, jobs, command_interface=COMMAND):
        """Time `jobs`, a dict by size. Interleaving keeps a change in load from appearing as growth."""
        calls = {
            (size, interface): call
            for size, job in jobs.items()
            for interface, call in (job.calls | {baseline_name: job.baseline}).items()
        }
        seconds = time_calls(calls, budget_s=0.05)
        for size, job in jobs.items():
            baseline = baseline_name, seconds[size, baseline_name]
            for interface, call in job.calls.items():
                cost = measure_once(call)._replace(seconds=seconds[size, interface])
                self.add_timing(feature, interface, size, job.count, unit, cost, baseline)
            cost = measure_command(*job.arguments)
            self.add_timing(feature, command_interface, size, job.count, unit, cost, baseline)

    def add_row(self, cells):
        """A row of the table whose header is the keys of `cells`."""
        self._add("; ".join(f"{name}: {cell}" for name, cell in cells.items()), kind="row", cells=cells)

    def add_note(self, text):
        self._add(text, kind="note", text=text, failed=False)

    def add_failure(self, text):
        self._add(f"FAILED: {text}", kind="note", text=f"**Failed:** {text}", failed=True)

    @contextmanager
    def catch_failure(self, label):
        try:
            yield
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            self.add_failure(f"{label}: {' '.join(repr(error).split())[:400]}")

    def read_entries(self):
        return list(map(json.loads, self.path.read_text().splitlines())) if self.path.exists() else []

    def _add(self, message, **entry):
        print(f"  {message}", file=sys.stderr, flush=True)
        with self.path.open("a") as file:
            print(json.dumps(entry), file=file)
