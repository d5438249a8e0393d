"""C simulation: the firmware sources, compiled for the host, as a back end."""

import hashlib
from contextlib import closing
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from photonest.board.core import CoreBackend
from photonest.board.simulated import PipedCore
from photonest.firmware.filenames import BENCH_NAME
from photonest.model.backend import Backend
from photonest.model.bundle import Bundle
from photonest.model.delay_code import Ticks
from photonest.model.network import IntegerNetwork
from photonest.support.arrays import Int64Array
from photonest.support.errors import PhotonestError
from photonest.tools.compiler import compile_program, find_compiler, get_cache_directory, run_program
from photonest.tools.source_directory import check_complete

FIRMWARE_NAME = "firmware"
"""The firmware's name in a build directory."""
GENERATORS = [f"photonest.{name}" for name in ("firmware", "platforms", "tools", "quantization", "model")]


@dataclass(frozen=True, eq=False)
class CompiledArray:
    file: str
    values: NDArray[np.float64]
    """In units of the least significant bit, so integers unless the array's type was altered."""


class CSimulation(PipedCore):
    """The ports of a core. Each `run` starts a separate core process, which shares no state.

    Args:
        folder: the firmware directory. Its sources are compiled with g++ and cached.
    """

    def __init__(self, folder: str | Path) -> None:
        folder = Path(folder)
        check_complete(folder)
        if not (folder / BENCH_NAME).is_file():
            raise PhotonestError(f"{folder} holds no photonest firmware; make it with `photonest build`")
        self.directory = folder
        self.program = compile_program(folder, BENCH_NAME)
        description = run_program([self.program, "describe"], folder, f"the C simulation of {folder} stopped")
        lines = (line.split(":") for line in description.decode(errors="replace").splitlines())
        self.constants = {
            label: CompiledArray(file, np.array(values.split(), dtype=np.float64))
            for label, file, values in lines
        }
        # Firmware without "start bit" expects auto-restart.
        if not {"design ID", "sizes", "start bit"} <= self.constants.keys():
            raise PhotonestError(
                f"{folder / BENCH_NAME} is not photonest's, or is from an earlier version; "
                "run `photonest build` again"
            )
        self.design_id = int(self.constants["design ID"].values[0])
        self.shortest_window, self.longest_window, self.word_count = map(int, self.constants["sizes"].values)
        super().__init__([self.program])

    def run(self, ticks: Ticks, window: int, stride: int) -> Int64Array:
        """Return the result words of each complete window; see `Backend.run`."""
        if not (self.shortest_window <= window <= self.longest_window and 1 <= stride <= window):
            raise PhotonestError(
                f"this firmware takes windows of {self.shortest_window} to {self.longest_window} delays "
                f"and a stride of 1 to the window, not a window of {window} with a stride of {stride}"
            )
        with closing(PipedCore(self.command)) as core:
            return CoreBackend(core, self.word_count).run(ticks, window, stride)

    def check_design(self, network: IntegerNetwork) -> None:
        if self.design_id != network.design_id:
            raise PhotonestError(
                f"the firmware in {self.directory} has design ID {self.design_id:08x}, but the model has "
                f"{network.design_id:08x}; run `photonest build` again"
            )


def open_csim(bundle: Bundle, bundle_path: Path | None) -> Backend:
    """Simulate the firmware in the directory of `bundle_path` or, if absent, generate it from `bundle`."""
    if bundle_path is None:
        raise PhotonestError("the csim backend looks for firmware beside the model: give the model's path")
    find_compiler()
    directory = bundle_path.parent / FIRMWARE_NAME
    has_sources = (directory / BENCH_NAME).is_file()
    simulation = CSimulation(directory if has_sources else _get_cached_firmware(bundle.network))
    simulation.check_design(bundle.network)
    return simulation


def _get_cached_firmware(network: IntegerNetwork) -> Path:
    name = f"{network.design_id:08x}-{compute_generator_digest(*GENERATORS)}"
    directory = get_cache_directory() / FIRMWARE_NAME / name
    if not directory.is_dir():
        from photonest.firmware import convert
        from photonest.quantization import export, layers

        directory.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=directory.parent) as temporary:
            qonnx_path, staging = Path(temporary, "model.onnx"), Path(temporary, FIRMWARE_NAME)
            export.export_model(layers.QuantizedNetwork(network), qonnx_path)
            convert.write_firmware(qonnx_path, staging)
            try:
                staging.rename(directory)
            except OSError:
                if not directory.is_dir():  # Otherwise a concurrent process wrote identical files.
                    raise
    return directory


def compute_generator_digest(*packages: str) -> str:
    """Return a hash of the hls4ml version and of the code and templates of `packages`."""
    digest = hashlib.sha256(version("hls4ml").encode())
    for package in packages:
        root = Path(import_module(package).__path__[0])
        for path in sorted([*root.glob("*.py"), *root.rglob("*.j2")]):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
