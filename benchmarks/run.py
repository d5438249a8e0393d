"""The complete benchmark: every feature through each interface. docs/measurements.md explains it."""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import time
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import tables
from measure import Log
from timing import describe_machine


class Section(NamedTuple):
    title: str
    function: str
    timeout_s: float = 150


SECTIONS = {
    "start": Section("Starting a command", "sections_core.measure_start"),
    "million": Section("A million records from .npy to CSV", "sections_core.measure_million_records"),
    "engine": Section("The engine", "sections_core.measure_engines"),
    "simulate": Section("Simulation", "sections_toolchain.measure_simulate"),
    "estimate": Section("Estimates, sliding windows and writers", "sections_host.measure_estimate"),
    "monitor": Section("The slow monitor", "sections_host.measure_monitor"),
    "tracking": Section("Tracking", "sections_host.measure_tracking"),
    "pooled": Section("The pooled estimate", "sections_host.measure_pooled"),
    "posterior": Section("A model with a posterior head", "sections_host.measure_posterior"),
    "marked": Section("Dither, gates and a tracked coupling", "sections_lock.measure_marked"),
    "lock": Section("The lock on a PC", "sections_lock.measure_lock"),
    "readers": Section("Readers", "sections_host.measure_readers"),
    "inspect": Section("Inspect", "sections_host.measure_inspect"),
    "calibrate": Section("Calibrate", "sections_toolchain.measure_calibrate"),
    "tcp": Section("Live input over TCP", "sections_live.measure_tcp"),
    "backends": Section("Back ends", "sections_host.measure_backends"),
    "qgan": Section("Quantum GAN, in short runs", "sections_toolchain.measure_qgan"),
    "train": Section("Training, in short runs", "sections_toolchain.measure_train"),
    "evaluate": Section("Evaluate, in short runs", "sections_toolchain.measure_evaluate"),
    "build": Section("A short build, and verify", "sections_toolchain.measure_build"),
}
OPTIONAL_SECTIONS = {
    "stream": Section("A 60-second loopback stream", "sections_live.measure_stream", 180),
    "ptu": Section("10^8 tags from PTU to CSV", "sections_host.measure_long_ptu", 600),
    "build-growth": Section("Longer builds", "sections_toolchain.measure_longer_builds", 600),
}
ALL_SECTIONS = SECTIONS | OPTIONAL_SECTIONS
TOTAL_TIMEOUT_S = 900
LIBRARIES = ("numpy", "numba", "onnxruntime", "qutip", "torch")


def run_section(name, log, timeout_s):
    """Run section `name` in a subprocess, which isolates crashes, hangs and memory use."""
    command = [sys.executable, __file__, "--only", name, "--scale", str(log.scale), "--log", log.path]
    process = subprocess.Popen(command, start_new_session=True, stdout=sys.stderr)
    try:
        if status := process.wait(timeout_s):
            log.add_failure(f"the section exited with status {status}")
    except subprocess.TimeoutExpired:
        log.add_failure(f"timed out after {timeout_s:.0f} s; `--only {name}` has a longer timeout")
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", action="extend", choices=ALL_SECTIONS, help="sections to run")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies all but the small sizes")
    parser.add_argument("--output", type=Path, help="build/bench.md, or with --only build/bench-SECTION.md")
    parser.add_argument("--log", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.log:
        log, (module, function) = (
            Log(options.log, options.scale),
            ALL_SECTIONS[options.only[0]].function.split("."),
        )
        with log.catch_failure("the section"):
            getattr(import_module(module), function)(log)
        return

    output = options.output or Path("build", "-".join(["bench", *(options.only or [])]) + ".md")
    output.parent.mkdir(parents=True, exist_ok=True)
    libraries = ", ".join(f"{name} {version(name)}" for name in LIBRARIES)
    parts = [f"{describe_machine()}, {libraries}. Load at the start: {os.getloadavg()[0]:.1f}."]
    run_start, entries = time.monotonic(), []
    for name in options.only or SECTIONS:
        section, section_start = ALL_SECTIONS[name], time.monotonic()
        remaining_s = TOTAL_TIMEOUT_S - (section_start - run_start)
        print(f"{name}, from {section_start - run_start:.0f} s", file=sys.stderr, flush=True)
        with TemporaryDirectory(prefix="photonest-bench-") as directory:
            log = Log(Path(directory, "log.jsonl"), options.scale)
            timeout_s = 5 * section.timeout_s if options.only else min(section.timeout_s, remaining_s)
            if timeout_s > 1:
                run_section(name, log, timeout_s)
            else:
                log.add_failure(f"the total timeout expired; run it with `--only {name}`")
            section_entries = log.read_entries()
        entries += section_entries
        parts.append(tables.format_section(f"{section.title} (`{name}`)", section_entries))
        footer = f"{tables.format_growth_summary(entries)}The run took {time.monotonic() - run_start:.0f} s."
        output.write_text("\n\n".join([*parts, footer]) + "\n", encoding="utf-8")
    print(output.read_text(encoding="utf-8"), end="")
    print(f"Wrote {output}", file=sys.stderr)
    sys.exit(any(entry.get("failed") for entry in entries))


if __name__ == "__main__":
    main()
