"""The engine against ONNX Runtime and the NumPy reference: `python benchmarks/engine.py [MODEL]`."""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version

import numpy as np
from onnx_baselines import Array, Runner, build_integer_runners, build_paper_runners, stack_result_words
from threadpoolctl import threadpool_limits
from timing import Call, describe_machine, format_markdown_table, time_calls

from photonest.engine.software import Engine
from photonest.model.bundle import Bundle
from photonest.model.delay_code import to_ticks
from photonest.model.network import IntegerNetwork
from photonest.model.reference import Reference
from photonest.model.serialization import load_bundle
from photonest.model.word_format import FLAGS_INDEX
from photonest.support.errors import PhotonestError

Batches = list[list[Array]]

ENGINE, SAME_NETWORK, PAPER = "engine", "ONNX Runtime, our network", "ONNX Runtime, the paper's ensemble"
REFERENCE, TWO_THREADS = "NumPy reference", "engine, two threads"
MIN_SPEEDUPS = {SAME_NETWORK: 3, PAPER: 100}
"""The engine's minimum speedup, on one core, for a large input of separate windows."""
BATCH_SIZES = (4, 16, 64, 256, 1024, 4096, 8192)
MEAN_DELAY_LIFETIMES = 4.0
LARGE_COUNT = 200_000
SAMPLE_COUNT, PAPER_SAMPLE = 8192, 256
"""Window counts for selecting formulations, and for timing the reference and the paper's ensemble."""
EXPENSIVE_DIVISOR = 16
"""Divides the window counts for a network with convolutions or in the paper's form."""
CANDIDATE_COUNT = 3


@dataclass(frozen=True)
class BenchmarkCase:
    name: str
    windows: int
    window: int
    stride: int

    def count_delays(self, windows: int) -> int:
        """Return the number of delays in `windows` windows, capped at the case's size."""
        return (min(windows, self.windows) - 1) * self.stride + self.window

    def make_batched_runner(self, runner: Runner, batch: int) -> Callable[[Array], Batches]:
        if batch >= self.windows:
            return lambda delays: [runner(delays)]
        span, step = self.count_delays(batch), batch * self.stride
        return lambda delays: [
            runner(delays[start : start + span]) for start in range(0, len(delays) - self.window + 1, step)
        ]


def select_fastest_runners(
    case: BenchmarkCase,
    runners: dict[str, Runner],
    delays: Array,
    windows: int,
    is_valid: Callable[[Batches], bool],
) -> dict[str, Callable[[Array], Batches]]:
    """The fastest few of every formulation at every batch size, tried on the first `windows` windows."""
    batches = sorted({min(batch, case.windows, windows) for batch in BATCH_SIZES if batch >= windows // 128})
    candidates = {
        f"{name}, batches of {batch}": case.make_batched_runner(runner, batch)
        for name, runner in runners.items()
        for batch in batches
    }
    sample = delays[: case.count_delays(windows)]
    valid_calls = {name: partial(run, sample) for name, run in candidates.items() if is_valid(run(sample))}
    if not valid_calls:
        raise PhotonestError(f"no ONNX formulation gives the expected outputs for: {case.name}")
    seconds = time_calls(valid_calls, budget_s=0.01, rounds=3)
    return {name: candidates[name] for name in sorted(seconds, key=seconds.__getitem__)[:CANDIDATE_COUNT]}


def is_expensive(network: IntegerNetwork) -> bool:
    return bool(network.convolutions or network.rectified_features)


# BLAS threads busy-wait after the reference's matrix products, which would slow the engine.
@threadpool_limits.wrap(limits=1, user_api="blas")
def measure_throughput(
    bundle: Bundle, case: BenchmarkCase, sample_count: int
) -> tuple[dict[str, float], dict[str, str]]:
    """Return windows per second for each method, and the name of its fastest formulation."""
    network, window, stride = bundle.network, case.window, case.stride
    delays = np.random.default_rng(0).exponential(MEAN_DELAY_LIFETIMES, case.count_delays(case.windows))
    ticks = to_ticks(delays, 1 / bundle.tick)
    sample = ticks[: case.count_delays(sample_count)]
    engine, reference = Engine(network, threads=1), Reference(network)
    expected = reference.run(sample, window, stride)
    if not np.array_equal(engine.run(ticks, window, stride)[:sample_count], expected):
        raise PhotonestError(f"the engine differs from the reference for: {case.name}")

    def is_exact(batches: Batches) -> bool:
        words = np.concatenate([stack_result_words(network, outputs) for outputs in batches])
        return np.array_equal(words, expected[:, :FLAGS_INDEX])

    def is_finite(batches: Batches) -> bool:
        return all(np.isfinite(outputs).all() for outputs in batches)

    calls: dict[tuple[str, str], Call] = {(ENGINE, ""): partial(engine.run, ticks, window, stride)}
    signed_ticks = ticks.view(np.int32)
    runners = build_integer_runners(network, window, stride)
    for name, run in select_fastest_runners(case, runners, signed_ticks, sample_count, is_exact).items():
        calls[SAME_NETWORK, name] = partial(run, signed_ticks)
    if stride == window and not network.convolutions:  # the paper's ensemble ignores the order of delays
        floats = delays[: case.count_delays(PAPER_SAMPLE)].astype(np.float32)
        runners = build_paper_runners(window)
        for name, run in select_fastest_runners(case, runners, floats, PAPER_SAMPLE, is_finite).items():
            calls[PAPER, name] = partial(run, floats)
    calls[REFERENCE, ""] = partial(reference.run, sample, window, stride)
    calls[TWO_THREADS, ""] = partial(Engine(network, threads=2).run, ticks, window, stride)

    rates: dict[str, float] = {}
    choices = {}
    for (method, name), seconds in time_calls(calls, budget_s=0.6, rounds=21).items():
        window_count = {PAPER: PAPER_SAMPLE, REFERENCE: sample_count}.get(method, case.windows)
        rate = min(window_count, case.windows) / seconds
        if rate > rates.get(method, 0):
            rates[method], choices[method] = rate, name
    return rates, choices


def choose_sizes(network: IntegerNetwork) -> tuple[int, int, int]:
    """Return the window length, and the window counts of a large input and of the selection sample."""
    divisor = EXPENSIVE_DIVISOR if is_expensive(network) else 1
    window = int(np.clip(48, network.shortest_window, network.longest_window))
    return window, LARGE_COUNT // divisor, SAMPLE_COUNT // divisor


def print_report(model: str) -> None:
    bundle = load_bundle(model)
    window, large_count, sample_count = choose_sizes(bundle.network)
    cases = [
        BenchmarkCase("1 window", 1, window, window),
        BenchmarkCase("256 windows", 256, window, window),
        BenchmarkCase(f"{large_count:,} windows", large_count, window, window),
        BenchmarkCase(f"{large_count:,} windows, stride 1", large_count, window, 1),
    ]
    rates, choices = zip(*(measure_throughput(bundle, case, sample_count) for case in cases), strict=True)

    def format_cell(measured: dict[str, float], method: str) -> str:
        if method not in measured:
            return "not run"
        ratio = "" if method == ENGINE else f" ({measured[ENGINE] / measured[method]:,.2f})"
        return f"{measured[method]:,.0f}{ratio}"

    print(f"{describe_machine()}, Numba {version('numba')}, ONNX Runtime {version('onnxruntime')}")
    print(f"Model {model}, windows of {window} delays, one core unless stated.")
    print(
        f"The paper's ensemble is timed on at most {PAPER_SAMPLE} windows, the reference on {sample_count:,}."
    )
    print("Windows a second; in brackets, the one-core engine's rate divided by that rate.\n")
    rows = [[method, *(format_cell(measured, method) for measured in rates)] for method in rates[0]]
    print(format_markdown_table(["method", *(case.name for case in cases)], rows), end="\n\n")
    print(f"One window takes the engine {1e6 / rates[0][ENGINE]:.1f} microseconds.")
    for method, target in MIN_SPEEDUPS.items():
        if method == PAPER and is_expensive(bundle.network):
            continue  # this target is the default network's
        ratio = rates[2][ENGINE] / rates[2][method]
        print(f"Against {method}: {ratio:.1f} x, target {target}: {'met' if ratio >= target else 'MISSED'}.")
    print("\nThe fastest formulations. For our network they gave exactly the engine's moments and scores.\n")
    rows = [
        [case.name, variants[SAME_NETWORK], variants.get(PAPER, "not run")]
        for case, variants in zip(cases, choices, strict=True)
    ]
    print(format_markdown_table(["input", SAME_NETWORK, PAPER], rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "model", nargs="?", default="tls", help="a bundle, a build directory or a shipped model"
    )
    try:
        print_report(parser.parse_args().model)
    except PhotonestError as error:
        sys.exit(str(error))
