"""Timing and tables for the benchmarks."""

import os
import platform
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import TypeVar

Call = Callable[[], object]
Name = TypeVar("Name")


def time_calls(calls: Mapping[Name, Call], budget_s: float = 0.2, rounds: int = 5) -> dict[Name, float]:
    """Return wall-clock seconds for each of `calls`: the median of `rounds` rounds of `budget_s` in total.

    The calls are interleaved, so that load on the machine affects them equally. The minimum would favor
    a short or single-threaded call, which needs only a brief idle interval.
    """
    for call in calls.values():
        call()  # Compilation and first allocations are excluded from the measurement.
    round_s = budget_s / rounds
    repeats = {name: max(1, int(round_s / _time_call(call, 1))) for name, call in calls.items()}
    samples = [{name: _time_call(call, repeats[name]) for name, call in calls.items()} for _ in range(rounds)]
    return {name: median(sample[name] for sample in samples) for name in calls}


def format_markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def describe_machine() -> str:
    cpu_info = Path("/proc/cpuinfo")
    lines = cpu_info.read_text().splitlines() if cpu_info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{next(names, platform.machine())}, {os.cpu_count()} cores, Python {platform.python_version()}"


def _time_call(call: Call, repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats
