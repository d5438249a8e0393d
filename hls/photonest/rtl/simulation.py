"""RTL simulation: a cycle-accurate model of the Verilog core, driven through its ports, as a back end."""

from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from photonest.board.compact.loading import get_beat_layout, load_model
from photonest.board.core import CoreBackend
from photonest.board.interface import Register
from photonest.board.simulated import PipedCore
from photonest.model.bundle import Bundle
from photonest.model.delay_code import Ticks
from photonest.model.network import IntegerNetwork
from photonest.rtl.generate import COMPACT_SOURCE_NAMES, RTL_NAME, write_compact_rtl, write_rtl
from photonest.rtl.verilator import compile_core
from photonest.support.arrays import Int64Array
from photonest.support.errors import PhotonestError

_CLOCKS_REQUEST = 4


class PacketClocks(NamedTuple):
    """The clocks of a packet's handshakes, counted from when its first delay is offered."""

    last_delay: int
    last_result: int
    trailer: int


class RtlSimulation(PipedCore):
    """Simulates the Verilog in `directory`, which must have been generated for `network`.

    Each `run` starts a separate core process, which shares no state with the ports.
    """

    def __init__(self, directory: Path, network: IntegerNetwork) -> None:
        super().__init__([compile_core(Path(directory))])
        self.directory, self.network = directory, network
        if (design_id := self.read(Register.DESIGN_ID)) != network.design_id:
            raise PhotonestError(
                f"the Verilog in {directory} has design ID {design_id:08x}, but the model has "
                f"{network.design_id:08x}; run `photonest build` again"
            )

    def run(self, ticks: Ticks, window: int, stride: int) -> Int64Array:
        self.network.check_windows(window, stride)
        try:
            with closing(PipedCore(self.command)) as core:
                return CoreBackend(core, self.network.word_count).run(ticks, window, stride)
        except PhotonestError as error:
            raise PhotonestError(
                f"the Verilog in {self.directory} hangs or violates the hardware interface: {error}"
            ) from error


class CompactSimulation(PipedCore):
    """Simulates the compact core. One program serves every model, so it is compiled once and cached.

    Args:
        network: the model to load, or None to leave the core empty.
        stall_seed: unless 0, the seed of random stalls on both streams.
    """

    def __init__(self, network: IntegerNetwork | None = None, stall_seed: int = 0) -> None:
        with TemporaryDirectory() as temporary:
            write_compact_rtl(Path(temporary))
            super().__init__([compile_core(Path(temporary), COMPACT_SOURCE_NAMES), str(stall_seed)])
        self.network: IntegerNetwork | None = None
        if network is not None:
            self.load(network)

    def load(self, network: IntegerNetwork) -> None:
        """Replace the core's model through its registers."""
        load_model(self, network)
        self.network = network

    def run(self, ticks: Ticks, window: int, stride: int) -> Int64Array:
        if self.network is None:
            raise PhotonestError("the compact core holds no model; call load() first")
        self.network.check_windows(window, stride)
        return CoreBackend(self, get_beat_layout(self.network)).run(ticks, window, stride)

    def read_packet_clocks(self) -> PacketClocks:
        """Return the timing of the last packet."""
        self._send_request([_CLOCKS_REQUEST, 0])
        return PacketClocks(*self._receive_words(len(PacketClocks._fields)).tolist())


def open_rtl(bundle: Bundle, bundle_path: Path | None) -> RtlSimulation:
    """Simulate the Verilog in the directory of `bundle_path` or, if absent, generate it from `bundle`."""
    if bundle_path and (directory := bundle_path.parent / RTL_NAME).is_dir():
        return RtlSimulation(directory, bundle.network)
    with TemporaryDirectory() as temporary:
        write_rtl(bundle.network, Path(temporary))
        return RtlSimulation(Path(temporary), bundle.network)
