"""A board as a back end that tests itself and recovers from faults, on any transport."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np

from photonest.board.checks import CrossCheck, check_possible, find_first_difference
from photonest.board.compact.capacity import check_capacity
from photonest.board.compact.loading import is_compact_core, prepare_core
from photonest.board.core import Core, CoreBackend
from photonest.board.deployment import Deployment, read_directory
from photonest.board.dma import DmaCore
from photonest.board.faults import FAULTS, WrongDesignError, WrongResultError
from photonest.board.interface import GAP_FLAG, Register, Words, count_beat_words
from photonest.model.bundle import Bundle
from photonest.model.delay_code import Ticks
from photonest.model.reference import Reference
from photonest.support.arrays import Int64Array
from photonest.support.errors import PhotonestError

CROSS_CHECK = 0.01
TIMEOUT_S = 2.0
RELOADS = 2
_SLIDING_TEST_WINDOWS = 32

Result = TypeVar("Result")
DriverType = TypeVar("DriverType", bound="Driver")
_log = logging.getLogger(__name__)


class Transport(Core, Protocol):
    """A connection to a core that has just been reset. No call waits without a timeout."""

    packet_words: int
    response_words: int
    """The maximum sizes of a packet and of its response."""

    def iterate_responses(self, packets: Iterable[Words]) -> Iterator[Words]: ...

    def describe_state(self) -> str: ...

    def close(self) -> None: ...


class _TransportBackend(CoreBackend):
    core: Transport

    def get_packet_size(self, stride: int) -> int:
        beat_count = self.core.response_words // count_beat_words(self.layout.word_count)
        return min(self.core.packet_words, (beat_count - 1) * stride)  # One beat is the trailer.

    def iterate_responses(self, packets: Iterable[Words]) -> Iterator[Words]:
        return self.core.iterate_responses(packets)


class Driver(ABC):
    """Opens a transport, loads the model if the core takes one, checks the design ID, and runs a self-test.

    After a fault it does all of that again and repeats the entire call, so no delay is lost and no row of a
    failed attempt is returned.

    Args:
        deployment: the model and its test vectors.
        cross_check: the fraction of windows that the CPU recomputes. Unless it is 0, at least
            `MIN_WINDOWS` are checked per call.
        timeout_s: the timeout in seconds of each wait in the transport.
        reloads: the maximum number of reloads per call.
    """

    _RELOAD_TARGET: str
    _MAX_GOLDEN_DELAYS: int | None = None

    def __init__(self, deployment: Deployment, cross_check: float, timeout_s: float, reloads: int) -> None:
        if not 0 <= cross_check <= 1:
            raise PhotonestError(f"cross_check must be in [0, 1], got {cross_check}")
        if not 0 < timeout_s < math.inf:
            raise PhotonestError(f"timeout_s must be positive and finite, got {timeout_s}")
        if reloads < 0:
            raise PhotonestError(f"reloads must be non-negative, got {reloads}")
        self.deployment, self.bundle = deployment, deployment.bundle
        self.faults: list[PhotonestError] = []
        """The faults that caused a reload."""
        self._network = self.bundle.network
        self._fraction, self._timeout_s, self._reloads = cross_check, timeout_s, reloads
        self._cross_check = CrossCheck(self._network)
        self._backend: _TransportBackend | None = None
        self._rows_since_load = 0
        self._run_with_recovery(lambda backend: None)

    @property
    def windows_cross_checked(self) -> int:
        return self._cross_check.window_count

    def run(self, ticks: Ticks, window: int, stride: int) -> Int64Array:
        """Return the result words of each complete window; see `Backend.run`."""
        self._network.check_windows(window, stride)
        if len(ticks) < window:
            return np.empty((0, self._network.word_count), dtype=np.int64)
        fault_count = len(self.faults)

        def run_once(backend: _TransportBackend) -> Int64Array:
            rows = backend.run(ticks, window, stride)
            self._check_design(backend.core)  # Another program may have loaded its own bitstream.
            # After an incorrect result, every window of the retry is cross-checked.
            check_all = any(isinstance(fault, WrongResultError) for fault in self.faults[fault_count:])
            check_possible(rows, self._network)
            self._cross_check(rows, ticks, window, stride, 1.0 if check_all else self._fraction)
            self._rows_since_load += len(rows)
            return rows

        return self._run_with_recovery(run_once)

    def load_model(self, bundle: Bundle) -> None:
        """Replace the model of a compact core with `bundle`, and run its self-test."""
        if not self._run_with_recovery(lambda backend: is_compact_core(backend.core)):
            raise WrongDesignError(
                "the bitstream was built for another model, and only that of `--core compact` can load one"
            )
        check_capacity(bundle.network)
        self.close()
        self.deployment = Deployment.from_bundle(bundle, self._MAX_GOLDEN_DELAYS)
        self.bundle, self._network = bundle, bundle.network
        self._cross_check = CrossCheck(self._network)
        self._run_with_recovery(lambda backend: None)

    def close(self) -> None:
        """Close the transport. A later `run` opens it and loads the core again."""
        backend, self._backend = self._backend, None
        self._rows_since_load = 0
        if backend is not None:
            backend.core.close()

    def __enter__(self: DriverType) -> DriverType:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @abstractmethod
    def _open_transport(self) -> Transport: ...

    @abstractmethod
    def _get_remedy(self, fault: PhotonestError) -> str:
        """Return the advice that ends the message of a fault which reloading did not clear."""

    def _run_with_recovery(self, operation: Callable[[_TransportBackend], Result]) -> Result:
        reloads, warning = 0, ""
        while True:
            try:
                return operation(self._backend or self._load())
            except FAULTS as fault:
                state = f" [{self._backend.core.describe_state()}]" if self._backend else ""
                message = f"{fault}{state}"
                if isinstance(fault, WrongResultError) and self._rows_since_load and self._fraction < 1:
                    warning = (
                        f". Of the {self._rows_since_load} windows before this fault, those that were not "
                        "cross-checked may be wrong"
                    )
                self.close()
                if reloads == self._reloads:
                    retry_note = f". Reloading did not help ({reloads} tried)" if reloads else ""
                    raise type(fault)(f"{message}{warning}{retry_note}. {self._get_remedy(fault)}") from fault
                reloads += 1
                self.faults.append(type(fault)(message + warning))
                _log.warning("Board fault: %s%s. Reloading the %s.", message, warning, self._RELOAD_TARGET)
            except BaseException:  # After Ctrl-C, a packet may still be in flight.
                self.close()
                raise

    def _load(self) -> _TransportBackend:
        core = self._open_transport()
        self._backend = backend = _TransportBackend(core, self._network.word_count)
        # DESIGN_ID is valid after the first response, which is discarded: its format may be another design's.
        core.exchange(np.array([GAP_FLAG], dtype=np.uint32))
        backend.layout = prepare_core(core, self._network)
        self._check_design(core)
        self._run_self_test(backend)
        return backend

    def _check_design(self, core: Core) -> None:
        actual, expected = core.read(Register.DESIGN_ID), self._network.design_id
        if actual != expected:
            raise WrongDesignError(f"the FPGA holds design {actual:08x}, but the model is {expected:08x}")

    def _run_self_test(self, backend: _TransportBackend) -> None:
        ticks, window = self.deployment.ticks.ravel(), self.deployment.ticks.shape[1]
        words = backend.run(ticks, window, window)
        if difference := find_first_difference(self._network, words, self.deployment.words):
            raise WrongResultError(f"the core fails its self-test on the test vectors: {difference}")
        sliding_ticks = ticks[: window + _SLIDING_TEST_WINDOWS - 1]
        expected = Reference(self._network).run(sliding_ticks, window, 1)
        words = backend.run(sliding_ticks, window, 1)
        if difference := find_first_difference(self._network, words, expected):
            raise WrongResultError(f"the core fails its self-test on sliding windows: {difference}")


class Board(Driver):
    """The `Driver` of a PYNQ board. It programs the FPGA at the start and at each reload.

    While the FPGA runs a lock, it raises `LockRunningError` instead.

    Args:
        folder: the deployment directory from `photonest bitstream`.
        timeout_s: the timeout in seconds for the DMA to start, to transfer one packet or to stop.

    The other options are those of `Driver`.
    """

    _RELOAD_TARGET = "bitstream"

    def __init__(
        self,
        folder: str | Path,
        *,
        cross_check: float = CROSS_CHECK,
        timeout_s: float = TIMEOUT_S,
        reloads: int = RELOADS,
    ) -> None:
        self.directory = read_directory(Path(folder))
        super().__init__(self.directory, cross_check, timeout_s, reloads)

    def _open_transport(self) -> DmaCore:
        return DmaCore(self.directory.bitstream, self._timeout_s)

    def _get_remedy(self, fault: PhotonestError) -> str:
        if isinstance(fault, WrongDesignError):
            return "Copy the complete output directory of `photonest bitstream` for this model"
        return (
            "Close other programs that use the FPGA, check the board's power supply, and restart it. "
            "If the fault persists, run `photonest verify` and `photonest bitstream` on the PC again"
        )


def open_board(
    bundle: Bundle, bundle_path: Path | None, create_board: Callable[[Path], Board] = Board
) -> Board:
    """Return a `Board` for the bitstream in the directory of `bundle_path`, with `bundle` as its model."""
    if bundle_path is None:
        raise PhotonestError("the pynq backend looks for a bitstream beside the model: give the model's path")
    board = create_board(bundle_path.parent)
    if board.bundle.network.design_id != bundle.network.design_id:
        try:
            board.load_model(bundle)
        except BaseException:
            board.close()
            raise
    return board
