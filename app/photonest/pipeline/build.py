"""Runs the stale stages of a build, then the equivalence check.

Modules that take seconds to import are imported late, while the worker processes start.
"""

import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from photonest.engine.software import Engine
from photonest.experiment.load import ExperimentInput
from photonest.experiment.messages import suggest_nearest
from photonest.firmware.csim import FIRMWARE_NAME
from photonest.firmware.filenames import BENCH_NAME
from photonest.jobs.directory_lock import lock_directory
from photonest.jobs.pool import IN_PROCESS
from photonest.jobs.workers import Workers
from photonest.model.bundle import Bundle
from photonest.model.serialization import BUNDLE_NAME, load_bundle
from photonest.pipeline.background import open_workers, start_samplers
from photonest.pipeline.lock_target import describe_lock, load_for_board
from photonest.pipeline.stage_cache import StageCache
from photonest.platforms.catalog import Platform, find_board
from photonest.platforms.compact_fit import CompactFit, check_compact_size, plan_compact_fit
from photonest.platforms.fit import ResourceFit, plan_fit
from photonest.platforms.sizes import compute_network_size, estimate_min_size
from photonest.support.errors import PhotonestError
from photonest.support.extras import require_extra
from photonest.support.files import write_text
from photonest.support.progress import Progress, ignore_progress
from photonest.tools.compiler import compile_program, find_compiler
from photonest.verification.report import VerificationReport

SUMMARY_NAME = "summary.txt"
_TIMED_DELAYS = 2**23
_VERIFIED_DELAYS = 2**22


@dataclass(frozen=True)
class StageRun:
    name: str
    seconds: float
    reused: bool

    def __str__(self) -> str:
        return f"{self.name} {'reused' if self.reused else f'{self.seconds:.0f} s'}"


@dataclass(frozen=True)
class BuildResult:
    """The result of `build`."""

    bundle: Bundle
    """The trained model."""
    stages: list[StageRun]
    """The name and duration in seconds of each stage, and whether it was reused."""
    verification: VerificationReport
    """The result of the equivalence check."""
    windows_per_second: float
    """Of the software engine, on one core of this machine."""
    report: dict[str, Any]
    """The content of report.json."""
    fit: ResourceFit | CompactFit | None = None
    """The estimated use of the board's resources, if a board was named."""

    def __repr__(self) -> str:
        return f"<BuildResult: {self.bundle!r}, {self.verification.mismatches} mismatches>"

    def format_summary(self) -> str:
        """Return the text summary of the command line."""
        from photonest.evaluation.evaluate import PAGE_NAME
        from photonest.evaluation.summary import format_accuracy_lines, format_warning_lines
        from photonest.rtl.generate import get_rtl_unsupported_reason

        quality, verification = self.bundle.quality, self.verification
        source = "held-out recorded windows" if quality.get("source") == "recordings" else "fresh records"
        lines = [
            f"Design      {self.bundle.network.design_id:08x} ({', '.join(map(str, self.stages))})",
            *_format_size_lines(self.bundle),
            f"Accuracy    on {quality['records']:,} {source} of {quality['window']} delays",
        ]
        units = {p.name: p.get_display_unit(self.bundle.lifetime_s) for p in self.bundle.parameters}
        tracked_names = [parameter.name for parameter in self.bundle.tracked]
        for name, metrics in quality["parameters"].items():
            lines += format_accuracy_lines(name, metrics, units[name], tracked_names, ("bayes", "lock_in"))
        if self.bundle.rejection_reason:
            lines.append(f"Unusable    no row will be ok: {self.bundle.rejection_reason}")
        stage_names = " = ".join(stage.name for stage in verification.stages)
        lines.append(f"Mismatches  {verification.mismatches} on {verification.rows:,} windows: {stage_names}")
        lines.append(f"Speed       {self.windows_per_second:,.0f} windows a second in software, on one core")
        if self.fit:
            lines.append(f"Fit         {self.fit}")
            if lock_text := describe_lock(self.bundle, self.fit.board):
                lines.append(f"Lock        {lock_text}")
        if reason := get_rtl_unsupported_reason(self.bundle.network):
            lines.append(f"Verilog     left out: {reason}")
        lines.append(f"Report      {PAGE_NAME} in the build directory")
        return "\n".join(lines + format_warning_lines(self.report))


def _format_size_lines(bundle: Bundle) -> list[str]:
    network, training = bundle.experiment["network"], bundle.experiment["training"]
    feature_count = bundle.network.feature_count - bundle.experiment["drift"]["columns"]
    heads = f"{network['members']} x {network['hidden']}"
    if bundle.network.posterior:
        heads = f"a posterior head of {network['posterior_hidden']} and {network['knots']} knots"
    lines = [
        f"Network     {heads} on {feature_count} features, "
        f"{bundle.experiment['bits']['weights']}-bit weights, {bundle.network.feature_bits}-bit activations"
    ]
    if (gap := bundle.quality.get("validation_gap")) is not None:
        lines.append(
            f"Training    {training['steps']:,} steps on the exact posterior; "
            f"validation RMSE {gap:.2%} above exact Bayes before rounding"
        )
    return lines


def build(
    experiment: ExperimentInput,
    folder: str | Path,
    progress: Progress = ignore_progress,
    *,
    board: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    allow_unusable: bool = False,
) -> BuildResult:
    """Run the stale stages from simulation to firmware, then the equivalence check.

    Args:
        experiment: the experiment, or the path of its file.
        folder: the build directory. Up-to-date stages in it are reused.
        progress: called with the task name and the completed fraction.
        board: the name of the FPGA board that the firmware must fit. A model that can lock is trained for
            that board's timestamper, unless `detector.timestamper` is "external".
        workers: the number of local processes for the simulation, the calibration and the evaluation.
        scheduler: the address of a Dask scheduler for the simulation.
        allow_unusable: complete the build even if the model fails its quality check, as in a smoke test.

    Returns:
        The bundle, the stage timings, the equivalence check and the evaluation report.

    Raises:
        PhotonestError: on a mismatch, or if the model fails its quality check.
    """
    find_compiler()
    platform, pool = None if board is None else find_board(board), Workers(workers, scheduler)
    with _run_locked_stages(
        experiment,
        Path(folder),
        "evaluate",
        progress,
        platform,
        pool,
        allow_unusable=allow_unusable,
        will_verify=True,
    ) as stages:
        from photonest.evaluation.evaluate import JSON_NAME
        from photonest.verification.verify import verify

        bundle = load_bundle(folder)
        windows = min(10_000, _VERIFIED_DELAYS // bundle.network.longest_window)
        verification = verify(Path(folder), windows, progress=progress)
        if verification.failure:
            raise PhotonestError(verification.failure)
        report = json.loads((Path(folder) / JSON_NAME).read_text(encoding="utf-8"))
        fit = _plan_board_fit(bundle, platform) if platform else None
        result = BuildResult(bundle, stages, verification, _measure_engine_speed(bundle), report, fit)
        write_text(Path(folder) / SUMMARY_NAME, result.format_summary() + "\n")
    return result


def run_stages(
    experiment: ExperimentInput,
    folder: str | Path,
    until: str,
    progress: Progress = ignore_progress,
    *,
    board: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> list[StageRun]:
    """Run the stale stages up to and including the stage `until`.

    Args:
        experiment: the experiment, or the path of its file.
        folder: the build directory. Up-to-date stages in it are reused.
        until: "simulate", "train", "quantize", "export", "convert" or "rtl". "quantize" writes the bundle.
        progress: called with the task name and the completed fraction.
        board: the name of the FPGA board that the firmware must fit.
        workers: the number of local processes for the simulation and the calibration.
        scheduler: the address of a Dask scheduler for the simulation.

    Returns:
        The name and duration in seconds of each stage, and whether it was reused.
    """
    platform, pool = None if board is None else find_board(board), Workers(workers, scheduler)
    with _run_locked_stages(experiment, Path(folder), until, progress, platform, pool) as runs:
        return runs


@contextmanager
def _run_locked_stages(
    experiment: ExperimentInput,
    directory: Path,
    until: str,
    progress: Progress,
    board: Platform | None,
    workers: Workers,
    *,
    allow_unusable: bool = True,
    will_verify: bool = False,
) -> Iterator[list[StageRun]]:
    """Run the stages up to `until`, and keep the build directory locked until the block exits."""
    experiment = load_for_board(experiment, board)
    if board:
        check_size = check_compact_size if board.is_ecp5 else plan_fit
        check_size(estimate_min_size(experiment), board)  # before anything is trained
    with ExitStack() as lock_stack:
        with ThreadPoolExecutor(1) as compiler, open_workers(experiment, workers) as workers:
            is_new = not (directory / BUNDLE_NAME).exists()
            wait_for_samplers = start_samplers(experiment, (is_new and workers.local_pool) or IN_PROCESS)
            with require_extra("toolchain"):
                from photonest.pipeline.stages import BuildPipeline
            pipeline = BuildPipeline(
                experiment, directory, progress, board, workers, will_quantize=until != "train"
            )
            stages = pipeline.list_stages()
            names = [stage.name for stage in stages]
            if until not in names:
                raise PhotonestError(f"there is no stage {until!r}; {suggest_nearest(until, names)}")
            cache = StageCache(directory, [name for stage in stages for name in stage.outputs])
            lock_stack.enter_context(lock_directory(directory))
            wait_for_samplers()
            runs = []
            for stage in stages[: names.index(until) + 1]:
                start_time = time.perf_counter()
                was_stale = cache.run(
                    stage.name, stage.inputs, stage.outputs, stage.write_outputs, stage.leaf
                )
                runs.append(StageRun(stage.name, time.perf_counter() - start_time, reused=not was_stale))
                if BUNDLE_NAME in stage.outputs and not allow_unusable:
                    _check_usable(directory)
                if FIRMWARE_NAME in stage.outputs and will_verify:
                    # This only fills the compiler's cache. The equivalence check reports a failure.
                    pipeline.compilation = compiler.submit(
                        compile_program, directory / FIRMWARE_NAME, BENCH_NAME
                    )
        yield runs


def _plan_board_fit(bundle: Bundle, board: Platform) -> ResourceFit | CompactFit:
    if board.is_ecp5:
        return plan_compact_fit(bundle.network, board)
    return plan_fit(compute_network_size(bundle.network), board)


def _check_usable(build_directory: Path) -> None:
    if reason := load_bundle(build_directory).rejection_reason:
        (build_directory / SUMMARY_NAME).unlink(missing_ok=True)
        raise PhotonestError(
            f"the model is unusable: {reason}. Raise training.steps and training.records. "
            "For a smoke test, --allow-unusable finishes the build, and no row of the model is ok"
        )


def _measure_engine_speed(bundle: Bundle) -> float:
    engine, window = Engine(bundle.network, threads=1), bundle.network.longest_window
    ticks = np.resize(bundle.golden_ticks, _TIMED_DELAYS)
    engine.run(ticks[:window], window, window)
    start_time = time.perf_counter()
    windows = len(engine.run(ticks, window, window))
    return windows / (time.perf_counter() - start_time)
