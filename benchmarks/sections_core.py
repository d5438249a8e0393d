"""Sections at one fixed input size: start-up, a million records and the engine."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

import numpy as np
import typer
from inputs import WINDOW, draw_delays
from measure import BATCH, COMMAND, measure_best, measure_command, measure_python
from sections_host import compute_histogram
from tables import format_duration
from timing import time_calls

from photonest.api import estimate_file, load_bundle
from photonest.cli.main import app

RUN_COUNT = 3


def _measure_median(run):
    costs = [run() for _ in range(RUN_COUNT)]
    return costs[0]._replace(seconds=median(cost.seconds for cost in costs))


def _list_help_pages(group, command=()):
    yield (*command, "--help")
    for name, child in getattr(group, "commands", {}).items():
        yield from _list_help_pages(child, (*command, name))


def measure_start(log):
    def add_row(name, cost, code):
        baseline_s = _measure_median(partial(measure_python, code)).seconds
        cells = {"command": name, "time": format_duration(cost.seconds), "peak (MB)": f"{cost.megabytes:.0f}"}
        cells |= {"baseline": f"`{code}` in a new interpreter", "its time": format_duration(baseline_s)}
        log.add_row(cells)

    np.save(path := log.directory / "small.npy", draw_delays(100 * WINDOW))
    arguments = "estimate", "tls", path, "-o", log.directory / "small.csv", "--force"
    measure_command(*arguments)  # Fills the caches of bytecode and compiled code.
    pages = list(_list_help_pages(typer.main.get_command(app)))
    pages = pages[: max(2, round(len(pages) * log.scale))]
    costs = {" ".join(command): _measure_median(partial(measure_command, *command)) for command in pages}
    slowest = max(costs, key=costs.get)
    add_row("`--help`", costs["--help"], "import typer")
    add_row(f"`{slowest}`, the slowest of {len(costs)} pages", costs[slowest], "import typer")
    cost = _measure_median(partial(measure_command, *arguments))
    add_row("`estimate`, 100 windows from .npy to CSV", cost, "import numba")


def measure_million_records(log):
    count = round(10**6 * log.scale)
    records, output = draw_delays(count * WINDOW).reshape(count, WINDOW), log.directory / "million.csv"
    np.save(path := log.directory / "million.npy", records)
    baselines = partial(np.histogram, records), partial(compute_histogram, records)
    baseline_s = min(measure_best(baseline).seconds for baseline in baselines for _ in range(2))
    run_in_python = partial(estimate_file, "tls", path, output, overwrite=True)
    run_in_python()
    costs = {
        COMMAND: _measure_median(partial(measure_command, "estimate", "tls", path, "-o", output, "--force")),
        BATCH: _measure_median(partial(measure_best, run_in_python)),
    }
    for interface, cost in costs.items():
        cells = {"interface": interface, "records": f"{count:,} of {WINDOW} delays"}
        cells |= {"time": format_duration(cost.seconds), "peak (MB)": f"{cost.megabytes:.0f}"}
        cells |= {"`np.histogram`": format_duration(baseline_s), "ratio": f"{cost.seconds / baseline_s:.1f}"}
        log.add_row(cells)


def measure_engines(log):
    for model in ("tls", "optomech"):
        with log.catch_failure(model):
            _measure_engine(log, model, load_bundle(model))
    speedup = _measure_two_core_gain()
    log.add_note(f"For comparison, two threads of SHA-256 do {speedup:.2f} x the work of one here.")


def _measure_engine(log, model, bundle):
    import engine

    window, window_count, sample_count = engine.choose_sizes(bundle.network)
    window_count, sample_count = (
        max(round(count * log.scale), 256) for count in (window_count, sample_count)
    )
    case = engine.BenchmarkCase(model, window_count, window, window)
    rates, variants = engine.measure_throughput(bundle, case, sample_count)
    for method, rate in rates.items():
        log.add_row(
            {
                "model": f"`{model}`, {window_count:,} windows of {window}",
                "method": f"{method} ({variants[method]})" if variants[method] else method,
                "windows a second": f"{rate:,.0f}",
                "the one-core engine over this": f"{rates[engine.ENGINE] / rate:,.2f}",
            }
        )


def _measure_two_core_gain():
    """Return the speedup of two threads over one, for independent work."""
    digest = partial(hashlib.sha256, bytes(2**24))

    def run_concurrently():
        with ThreadPoolExecutor(1) as pool:
            pool.submit(digest)
            digest()

    seconds = time_calls({"one": lambda: (digest(), digest()), "two": run_concurrently}, rounds=21)
    return seconds["one"] / seconds["two"]
