"""Runs the equivalence check on a build directory."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch

from photonest.board.compact.capacity import get_capacity_excess
from photonest.datasets.records import simulate_for_bundle
from photonest.engine.software import Engine
from photonest.firmware.csim import FIRMWARE_NAME, CSimulation
from photonest.model.backend import Backend
from photonest.model.network import IntegerNetwork
from photonest.model.reference import Reference, count_values_per_delay
from photonest.model.serialization import BUNDLE_NAME, load_bundle
from photonest.quantization.extract import extract_network
from photonest.quantization.layers import QuantizedNetwork, load_module
from photonest.quantization.qonnx_file import QONNX_NAME, QonnxExecutor, QonnxFile
from photonest.rtl import tools
from photonest.rtl.generate import RTL_NAME
from photonest.rtl.simulation import CompactSimulation, RtlSimulation
from photonest.rtl.sources import check_sources, find_altered_lines
from photonest.support.arrays import Int64Array
from photonest.support.errors import PhotonestError
from photonest.support.progress import Progress, ignore_progress
from photonest.tools.compiler import find_compiler
from photonest.verification.constants import find_altered_constants
from photonest.verification.inputs import CaseGenerator, SimulateFunction, VerificationCase
from photonest.verification.report import Mismatch, StageReport, VerificationReport

BREVITAS_NAME = "brevitas.pt"
LOOKUPS_PER_BATCH = 2**23
"""Brevitas and QONNX hold every table entry that a batch looks up, so this bounds the memory."""
MAX_BATCH_ROWS = 2**14

Batch = list[VerificationCase]
StageFunction = Callable[[Batch], list[Int64Array]]


def verify(
    folder: Path,
    windows: int = 10_000,
    seed: int = 0,
    progress: Progress = ignore_progress,
    *,
    simulate: SimulateFunction | None = None,
    rtl: bool | None = False,
) -> VerificationReport:
    """Compare every implementation of the model, from the current files of a build.

    Args:
        folder: the build directory.
        windows: the minimum number of windows to compare.
        seed: the seed of the test inputs.
        progress: called with the task name and the completed fraction.
        simulate: the source of typical delays. The default simulates the bundle's experiment.
        rtl: whether to simulate the Verilog cores. None does so if Verilator and the Verilog are available.
            The compact core is left out if the model exceeds its capacity.

    Returns:
        The mismatches of each stage. A mismatch is reported, not raised.
    """
    start_time = time.perf_counter()
    folder = Path(folder)
    _check_request(folder, windows, seed)
    rtl_skip_reason = _get_rtl_skip_reason(folder, rtl)
    bundle = load_bundle(folder / BUNDLE_NAME)
    network = bundle.network
    # A wide table is looked up into one tensor, but a convolution and the delay code each make several.
    values_per_delay = max(count_values_per_delay(network) // (1 if network.convolutions else 4), 16)
    max_rows = LOOKUPS_PER_BATCH // (network.longest_window * values_per_delay)
    batch_rows = max(1, min(max_rows, MAX_BATCH_ROWS, windows + 256))
    inputs = CaseGenerator(bundle, windows, max(1, batch_rows // 4), seed, simulate or simulate_for_bundle)
    names = ("Brevitas", "QONNX", "reference", "engine", "C simulation")
    report = VerificationReport([StageReport(name) for name in names], rtl_skip_reason=rtl_skip_reason)
    report.mark_count = 2**network.code.mark_bits
    report.input_bits = sum(bits for _, bits in network.code.input_fields)
    brevitas_report, qonnx_report, _, _, csim_report = report.stages

    with ThreadPoolExecutor(1) as pool:
        progress("Compiling the firmware", 0)
        future = pool.submit(CSimulation, folder / FIRMWARE_NAME)
        module, file = load_module(network, folder / BREVITAS_NAME), QonnxFile(folder / QONNX_NAME)
        executor, engine = QonnxExecutor(file, batch_rows), Engine(network)
        simulation = future.result()
        progress("Compiling the firmware", 1)

    _check_compatible(network, file.network, folder / QONNX_NAME)
    _check_compatible(network, simulation, simulation.directory)
    artifacts: list[IntegerNetwork | CSimulation] = [extract_network(module), file.network, simulation]
    for stage, artifact in zip((brevitas_report, qonnx_report, csim_report), artifacts, strict=True):
        stage.altered_constants, stage.first_altered = find_altered_constants(network, artifact)
    stages: list[StageFunction] = [
        partial(_run_brevitas, module),
        partial(_run_qonnx, executor),
        *(partial(_run_backend, backend) for backend in (Reference(network), engine, simulation)),
    ]
    if not rtl_skip_reason:
        progress("Compiling the Verilog", 0)
        stages.append(partial(_run_backend, RtlSimulation(folder / RTL_NAME, network)))
        count, first = find_altered_lines(network, folder / RTL_NAME)
        report.stages.append(StageReport("RTL simulation", altered_constants=count, first_altered=first))
        report.compact_skip_reason = get_capacity_excess(network)
        if not report.compact_skip_reason:
            stages.append(partial(_run_backend, CompactSimulation(network)))
            report.stages.append(StageReport("compact core"))
        progress("Compiling the Verilog", 1)
    word_names = network.layout.get_word_names(parameter.name for parameter in bundle.parameters)
    for batch in _iterate_batches(inputs, batch_rows):
        _compare_batch(report, stages, batch, word_names)
        progress("Verifying", min(report.rows / windows, 1))
    report.seconds = time.perf_counter() - start_time
    return report


def _check_request(directory: Path, windows: int, seed: int) -> None:
    if windows < 1 or seed < 0:
        raise PhotonestError(f"windows must be at least 1 and seed at least 0, got {windows} and {seed}")
    for name in (BUNDLE_NAME, BREVITAS_NAME, QONNX_NAME, FIRMWARE_NAME):
        if not (directory / name).exists():
            raise PhotonestError(f"{directory} holds no {name}; expected a complete `photonest build` output")
    find_compiler()


def _get_rtl_skip_reason(directory: Path, is_required: bool | None) -> str | None:
    if is_required is False:
        return "it was not requested"
    try:
        tools.require_program("verilator")
        check_sources(directory / RTL_NAME)
    except PhotonestError as error:
        if is_required:
            raise
        return str(error)
    return None


def _check_compatible(network: IntegerNetwork, other: IntegerNetwork | CSimulation, path: Path) -> None:
    """Require equal window limits and word counts, without which the stages cannot share an input."""
    shapes = {(model.shortest_window, model.longest_window, model.word_count) for model in (network, other)}
    if len(shapes) > 1:
        raise PhotonestError(f"{path} belongs to another model; run `photonest build` again")


def _iterate_batches(cases: Iterable[VerificationCase], rows: int) -> Iterator[Batch]:
    batch: Batch = []
    for case in cases:
        if sum(queued.rows for queued in batch) + case.rows > rows:
            yield batch
            batch = []
        batch.append(case)
    yield batch


@torch.no_grad()
def _run_brevitas(module: QuantizedNetwork, batch: Batch) -> list[Int64Array]:
    return [module(torch.from_numpy(case.windows.astype(np.int64))).numpy() for case in batch]


def _run_qonnx(executor: QonnxExecutor, batch: Batch) -> list[Int64Array]:
    words = executor.run([case.windows for case in batch])
    return np.split(words, np.cumsum([case.rows for case in batch])[:-1])


def _run_backend(backend: Backend, batch: Batch) -> list[Int64Array]:
    return [backend.run(case.ticks, case.window, case.stride) for case in batch]


def _compare_batch(
    report: VerificationReport, stages: list[StageFunction], batch: Batch, word_names: list[str]
) -> None:
    """Run one batch through every stage, and record the mismatches in `report`."""
    results = {}
    for stage_report, stage in zip(report.stages, stages, strict=True):
        start_time = time.perf_counter()
        results[stage_report.name] = stage(batch)
        stage_report.seconds += time.perf_counter() - start_time
    for index, case in enumerate(batch):
        expected = _select_expected(case, {name: words[index] for name, words in results.items()})
        first_row = report.rows_by_kind[case.kind]
        for entry in report.stages:
            count, first = _compare_words(case, first_row, expected, results[entry.name][index], word_names)
            entry.rows += case.rows
            entry.mismatches += count
            entry.first_mismatch = entry.first_mismatch or first
        report.rows_by_kind[case.kind] += case.rows
        report.feature_ties += case.feature_ties
        report.layer_ties += case.layer_ties


def _select_expected(case: VerificationCase, words_by_stage: dict[str, Int64Array]) -> Int64Array:
    """Return the golden words if `case` has them, or else the words of all stages but the reference.

    So the reference is compared with independent implementations too. Where those disagree with each other,
    the reference decides which of them failed.
    """
    if case.expected is not None:
        return case.expected
    first, *other_words = (words for name, words in words_by_stage.items() if name != "reference")
    is_unanimous = all(np.array_equal(first, words) for words in other_words)
    return first if is_unanimous else words_by_stage["reference"]


def _compare_words(
    case: VerificationCase, first_row: int, expected: Int64Array, actual: Int64Array, word_names: list[str]
) -> tuple[int, Mismatch | None]:
    """Return the number of mismatched rows and the first mismatch."""
    if len(actual) != len(expected):
        count, row, word, values = case.rows, 0, "number of results", (len(expected), len(actual))
    elif (differs := actual != expected).any():
        count, (row, column) = int(differs.any(axis=1).sum()), map(int, np.argwhere(differs)[0])
        word, values = word_names[column], (int(expected[row, column]), int(actual[row, column]))
    else:
        return 0, None
    return count, Mismatch(case.kind, first_row + row, case.window, case.stride, word, *values)
