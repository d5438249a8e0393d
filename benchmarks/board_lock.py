"""The ULX3S design in closed loop with a simulated atom, clock by clock in Verilator, with no host attached.

python benchmarks/board_lock.py [--model BUILD] [--duration 0.6] [--seed 1000] [--figure PATH]

A model that is not given is built in build/. A second of simulated time is 87.5 million clocks.
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from timing import format_markdown_table

import photonest
from photonest.board import serial_core
from photonest.experiment.examples import EXAMPLES
from photonest.reports.figures import COLORS, DOTS_PER_INCH, add_legend, create_panels

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from closed_loop import CLOCK_S, ClosedLoop, run_reference_loop, summarize_episodes
from simulated_ulx3s import SLOW_TIMEOUT_S, SimulatedUlx3s, compile_rtl

DELAY_CLOCKS, EFFICIENCY = 1750, "2.1 %"
BURST_RATE, BURST_CLOCKS = 1e7, 2_000_000


def plot_trace(trace, episodes, path):
    figure, (upper, lower) = create_panels(rows=2)
    figure.set_size_inches(9, 5)
    times_s = (trace.clock - trace.clock[0]) * CLOCK_S
    upper.plot(times_s, trace.line, linewidth=1, label="line")
    upper.plot(times_s, trace.line - trace.detuning, linewidth=1, label="laser, from the DAC's pins")
    for is_locked, label, color in ((1, "pin locked high", COLORS[2]), (0, "pin locked low", "gray")):
        detunings = np.where(trace.locked == is_locked, trace.detuning, np.nan)
        lower.plot(times_s, detunings, color=color, linewidth=0.8, label=label)
    for name, label in (("dimmed", "coupling −30%"), ("blocked", "beam blocked"), ("unblocked", "unblocked")):  # noqa: RUF001
        start_s = (episodes[name].samples.clock[0] - trace.clock[0]) * CLOCK_S
        upper.annotate(f" {label}", (start_s, 1), xycoords=("data", "axes fraction"), va="bottom", fontsize=9)
        for panel in (upper, lower):
            panel.axvline(start_s, color="black", linewidth=0.6, linestyle=":")
    upper.set(ylabel="frequency (MHz)")
    lower.set(xlabel="time (s)", ylabel="detuning (MHz)")
    add_legend(figure).savefig(path, dpi=DOTS_PER_INCH)


def print_results(loop, episodes, reference, burst_clock):
    rows = [
        [
            name,
            f"{episode.samples.detuning[0]:.1f}",
            f"{episode.lock_time_s * 1e3:.1f}",
            f"{episode.rms_mhz:.2f}",
            f"{episode.settled.locked.mean():.1%}",
            str(np.count_nonzero(np.diff(episode.settled.code))),
        ]
        for name, episode in episodes.items()
    ]
    header = [
        "episode",
        "first detuning (MHz)",
        "locked after (ms)",
        "then: rms (MHz)",
        "pin locked",
        "updates",
    ]
    print(format_markdown_table(header, rows), end="\n\n")
    for name in ("words", "results", "codes"):
        expected, actual = getattr(reference, name)
        print(f"{len(expected):,} {name}: {'equal' if np.array_equal(expected, actual) else 'DIFFERENT'}")
    tags, in_burst = loop.recorder.get_tags()[0], reference.result_clocks > burst_clock
    for name, clocks in (
        ("the DAC's update", reference.latency_clocks),
        ("a result", reference.result_latency_clocks[~in_burst]),
        ("a result, in the burst", reference.result_latency_clocks[in_burst]),
    ):
        print(f"From a pulse to {name}: median {np.median(clocks):g} clocks, at most {clocks.max():g}")
    for name, part in zip(
        ("Atom", "Burst"), np.split(tags, [np.searchsorted(tags, 2 * burst_clock)]), strict=True
    ):
        print(f"{name}: {len(part):,} pulses, {(np.diff(part) == 0).sum():,} coincidences")
    print(f"{reference.overflow_count} overflows; {in_burst.sum():,} results in the burst")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="dithered_atom, built with --board ULX3S-85F")
    parser.add_argument("--duration", type=float, default=0.6, help="in simulated seconds")
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--figure", help="a picture to write, such as docs/figures/board-lock.png")
    options = parser.parse_args()
    if not (path := options.model):
        path = Path("build", "board-lock")
        photonest.run_stages(EXAMPLES["dithered_atom"], path, "quantize", board="ULX3S-85F")
    serial_core.FIRST_RETRANSMISSION_S = SLOW_TIMEOUT_S
    with TemporaryDirectory() as directory, SimulatedUlx3s(compile_rtl(Path(directory))) as ulx3s:
        loop = ClosedLoop(ulx3s, path, DELAY_CLOCKS)
        trace = loop.run_atom(EFFICIENCY, options.duration, options.seed)
        burst_clock = ulx3s.clock
        loop.send_poisson_pulses(BURST_RATE, BURST_CLOCKS, options.seed)
        reference = run_reference_loop(loop)
    episodes = summarize_episodes(trace)
    print_results(loop, episodes, reference, burst_clock)
    if options.figure:
        plot_trace(trace, episodes, options.figure)


if __name__ == "__main__":
    main()
