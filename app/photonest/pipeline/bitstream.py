"""Runs the FPGA tools on a build directory and writes the deployment directory for the board."""

import hashlib
import json
import re
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from photonest import board as board_package
from photonest.board.compact.capacity import check_capacity
from photonest.board.compact.format import LAYOUT
from photonest.board.deployment import BITSTREAM_NAME, HANDOFF_NAME, TIMING_NAME, VECTORS_NAME, Deployment
from photonest.board.interface import CLOCK_MHZ
from photonest.firmware.convert import REGISTER_ARGUMENTS
from photonest.firmware.csim import FIRMWARE_NAME, CSimulation
from photonest.jobs.directory_lock import lock_directory
from photonest.model.bundle import Bundle
from photonest.model.network import IntegerNetwork
from photonest.model.reference import Reference
from photonest.model.serialization import BUNDLE_NAME, Arrays, find_bundle, load_bundle, save_bundle
from photonest.pipeline.target import read_selected_board, select_core
from photonest.platforms import reports, vendor
from photonest.platforms.catalog import BOARD_NAMES, Platform, Resources
from photonest.platforms.wheel import write_host_wheel
from photonest.rtl.generate import RTL_NAME, SOURCE_NAMES
from photonest.rtl.lock import write_lock_rtl
from photonest.rtl.simulation import CompactSimulation, RtlSimulation
from photonest.rtl.sources import check_sources_match
from photonest.rtl.tools import locate_program
from photonest.support.errors import PhotonestError
from photonest.support.files import replace_entries_atomically
from photonest.support.progress import Progress, ignore_progress
from photonest.tools.compiler import get_cache_directory
from photonest.ulx3s import flow
from photonest.verification.constants import find_altered_constants

REPORT_FILES = ("timing.rpt", "utilization.rpt")
NOTEBOOK = Path(board_package.__file__).with_name("example.ipynb")
SOLUTION = Path("photonest_prj", "solution1")
REGISTER_HEADER = SOLUTION / "impl/ip/drivers/photonest_top_v1_0/src/xphotonest_top_hw.h"
HLS_REPORT = SOLUTION / "syn/report/photonest_top_csynth.xml"
Simulation = CSimulation | RtlSimulation | CompactSimulation
_WHEEL_PATTERN = "photonest-*-py3-none-any.whl"
_SLIDING_WINDOWS = 256
_BITSTREAM_LOCK_NAME = ".photonest-bitstream.lock"


@dataclass(frozen=True)
class Bitstream:
    board: Platform
    core: str
    directory: Path
    """The deployment directory, to be copied to the board."""
    work_directory: Path
    timing: reports.Timing | flow.RoutingReport
    used: Resources
    hls_period_ns: float | None
    is_simulated: bool = True
    """False for the Verilog core where Verilator is missing."""

    def format_summary(self) -> str:
        clock_mhz, next_step = (
            float(CLOCK_MHZ),
            f"Copy {self.directory} to the board, and open example.ipynb there.",
        )
        if isinstance(self.timing, flow.RoutingReport):
            clock_mhz, next_step = (
                self.timing.clock_mhz,
                f"Connect the board, and run: photonest flash {self.directory}",
            )
        lines = [f"Board       {self.board.name}, with the {self.core} core at {clock_mhz:g} MHz"]
        if not self.is_simulated:
            lines.append(
                "Simulation  did not run, because Verilator is missing; the sources equal the model's"
            )
        if self.hls_period_ns is not None:
            lines.append(f"Vitis HLS   estimated a longest path of {self.hls_period_ns:.2f} ns")
        lines += [
            f"Timing      met: {self.timing}",
            f"Used        {self.used.describe(self.board.resources)}",
            f"Projects    {self.work_directory}",
            next_step,
        ]
        return "\n".join(lines)


def bitstream(
    folder: str | Path,
    core: str | None = None,
    board_files: str | Path | None = None,
    progress: Progress = ignore_progress,
    *,
    seed: int | None = None,
) -> Bitstream:
    """Synthesize the current sources of a build. `folder/board` is written only if timing is met.

    Args:
        folder: a build directory that was built for a board.
        core: "hls" for the hls4ml core, "rtl" for the unrolled Verilog core, or "compact", which
            includes the lock. The default is "hls", and for the ULX3S "compact".
        board_files: the directory of the board vendor's files, if Vivado lacks them.
        progress: called with the task name and the completed fraction.
        seed: the placement seed, for the ULX3S only. By default, up to three are tried.

    Returns:
        The deployment and work directories, the timing and the resource usage.
    """
    folder = Path(folder)
    select_core(read_selected_board(folder), core)
    find_bundle(folder)  # before a lock creates the directory
    with lock_directory(folder, _BITSTREAM_LOCK_NAME):
        return _make_bitstream(
            folder, core, None if board_files is None else Path(board_files), seed, progress
        )


def _make_bitstream(
    directory: Path, core: str | None, board_files: Path | None, seed: int | None, progress: Progress
) -> Bitstream:
    # The tools work on a copy, so a build is excluded only until the sources are checked and copied.
    with lock_directory(directory):
        bundle = load_bundle(directory)
        board = _require_selected_board(directory)
        core = select_core(board, core)
        if (board_files if board.is_ecp5 else seed) is not None:
            raise PhotonestError(
                f"{'--board-files' if board.is_ecp5 else '--seed'} does not apply to a {board.name}"
            )
        sources = directory / (FIRMWARE_NAME if core == "hls" else RTL_NAME)
        if board_files and not board_files.is_dir():
            raise PhotonestError(f"--board-files must be a directory of vendor board files: {board_files}")
        progress("Checking the firmware", 0)
        simulation = _open_simulation(bundle.network, core, sources)
        vectors = _make_test_vectors(bundle, simulation)
        progress("Checking the firmware", 1)
        if not board.is_ecp5:
            work_path = _create_work_directory(directory, core)
            _copy_sources(core, sources, work_path / "core")
    if board.is_ecp5:
        work_path, report = flow.build_bitstream(seed, progress)
        _write_ulx3s_directory(work_path, bundle, report, directory / "board")
        usage = Resources(report.lut_count, report.dsp_count, report.block_ram_count / 2)
        return Bitstream(
            board, core, directory / "board", work_path, report, usage, None, simulation is not None
        )
    layout = LAYOUT if core == "compact" else bundle.network.layout
    vendor.write_system_script(work_path, board, core, layout.word_count)
    hls_period_ns = _synthesize_hls_core(work_path / "core", progress) if core == "hls" else None
    progress("Running Vivado", 0)
    vendor.run_vivado(work_path, board_files)
    progress("Running Vivado", 1)
    timing = reports.read_timing(work_path / "timing.rpt")
    usage = reports.read_utilization(work_path / "utilization.rpt")
    if not timing.met:
        raise PhotonestError(
            f"the design misses timing at {CLOCK_MHZ} MHz, so it could produce incorrect results: {timing}. "
            f"Try the other --core, a smaller network or a larger board. See {work_path / 'timing.rpt'}"
        )
    _write_deployment_directory(work_path, bundle, vectors, directory / "board")
    return Bitstream(
        board, core, directory / "board", work_path, timing, usage, hls_period_ns, simulation is not None
    )


def _require_selected_board(directory: Path) -> Platform:
    board = read_selected_board(directory)
    if board is None:
        raise PhotonestError(
            f"{directory} was not built for a board. Run `photonest build` again with --board and one of "
            f"{BOARD_NAMES}; the trained model is reused, unless it is one that can lock"
        )
    return board


def _open_simulation(network: IntegerNetwork, core: str, sources: Path) -> Simulation | None:
    """Check the constants in `sources`, and return their simulation. The Verilog's needs Verilator."""
    if core == "compact":
        check_capacity(network)
        return CompactSimulation(network) if locate_program("verilator") else None
    if core == "rtl":
        check_sources_match(network, sources)
        return RtlSimulation(sources, network) if locate_program("verilator") else None
    simulation = CSimulation(sources)
    simulation.check_design(network)
    if find_altered_constants(network, simulation)[0]:
        raise _make_mismatch_error(sources)
    return simulation


def _make_mismatch_error(sources: Path | str) -> PhotonestError:
    return PhotonestError(f"{sources} differs from the model; run `photonest verify`")


def _make_test_vectors(bundle: Bundle, simulation: Simulation | None) -> Arrays:
    """Return the self-test's vectors, which `simulation` must reproduce."""
    network, deployment = bundle.network, Deployment.from_bundle(bundle)
    ticks, window, reference = deployment.ticks, deployment.ticks.shape[1], Reference(network)
    if simulation:
        sliding_case = ticks.ravel()[: network.shortest_window + _SLIDING_WINDOWS], network.shortest_window, 1
        for case in ((ticks.ravel(), window, window), sliding_case):
            if not np.array_equal(simulation.run(*case), reference.run(*case)):
                raise _make_mismatch_error(getattr(simulation, "directory", "the compact core"))
    return {"ticks": ticks, "words": deployment.words, "design_id": np.array(network.design_id)}


def _create_work_directory(directory: Path, core: str) -> Path:
    """Create it in the cache, because the vendor tools fail on spaces and brackets in paths."""
    name = hashlib.sha256(bytes(directory.resolve())).hexdigest()[:12]
    work_path = get_cache_directory() / "vivado" / f"{name}-{core}"
    if not re.fullmatch(r"[\w/.@+-]+", work_path.as_posix(), re.ASCII):
        raise PhotonestError(f"Vivado cannot use {work_path}. Set XDG_CACHE_HOME to an alphanumeric path")
    if work_path.exists():
        shutil.rmtree(work_path)
    work_path.mkdir(parents=True)
    return work_path


def _copy_sources(core: str, sources: Path, target: Path) -> None:
    if core == "hls":
        shutil.copytree(sources, target, ignore=shutil.ignore_patterns(SOLUTION.parts[0]))
        return
    if core == "compact":
        write_lock_rtl(target)
        return
    # Vivado adds the entire directory, where another file could redefine a checked module.
    target.mkdir()
    for name in SOURCE_NAMES:
        shutil.copyfile(sources / name, target / name)


def _synthesize_hls_core(sources: Path, progress: Progress) -> float:
    progress("Running Vitis HLS", 0)
    vendor.run_vitis_hls(sources)
    progress("Running Vitis HLS", 1)
    reports.check_registers(sources / REGISTER_HEADER, dict(REGISTER_ARGUMENTS))
    return reports.read_hls_period_ns(sources / HLS_REPORT)


def _write_deployment_directory(work_path: Path, bundle: Bundle, vectors: Arrays, target: Path) -> None:
    """Replace the generated files atomically. User files and an existing notebook are preserved."""
    with replace_entries_atomically(target, [_WHEEL_PATTERN, TIMING_NAME]) as staging:
        for name in (BITSTREAM_NAME, HANDOFF_NAME, *REPORT_FILES):
            if not (work_path / name).is_file():
                raise PhotonestError(f"Vivado did not write {name}; see the logs in {work_path}")
            shutil.copyfile(work_path / name, staging / name)
        # Saved from memory, because the build directory may have been rebuilt while Vivado ran.
        save_bundle(bundle, staging / BUNDLE_NAME)
        np.savez(staging / VECTORS_NAME, **vectors)  # type: ignore[arg-type]
        write_host_wheel(staging)
        if not (target / NOTEBOOK.name).exists():
            shutil.copyfile(NOTEBOOK, staging / NOTEBOOK.name)


def _write_ulx3s_directory(work_path: Path, bundle: Bundle, report: flow.RoutingReport, target: Path) -> None:
    """Like `_write_deployment_directory`. The driver derives its vectors from the bundle."""
    zynq_files = [_WHEEL_PATTERN, HANDOFF_NAME, VECTORS_NAME, *REPORT_FILES]
    with replace_entries_atomically(target, zynq_files) as staging:
        shutil.copyfile(work_path / BITSTREAM_NAME, staging / BITSTREAM_NAME)
        (staging / TIMING_NAME).write_text(json.dumps(asdict(report), indent=2) + "\n", encoding="utf-8")
        save_bundle(bundle, staging / BUNDLE_NAME)
