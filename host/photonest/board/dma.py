"""A core on a Zynq board, reached through PYNQ and an AXI DMA in direct register mode.

PYNQ's `start`, `stop` and `wait` have no timeout, so each is called only once the status register shows that
it will return. Offsets and bits are those of the AXI DMA product guide, PG021.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from photonest.board.core import PACKET_DELAYS
from photonest.board.faults import DeadlineError, DmaError, WrongDesignError
from photonest.board.interface import START, Register, Words
from photonest.board.lock_guard import check_lock_stopped, has_lock
from photonest.board.mmio import MmioCore, find_loaded_lock, record_loaded_lock
from photonest.board.overlay import CORE_NAME, DMA_NAME, check_clock, import_pynq, load_overlay
from photonest.support.errors import PhotonestError

RESPONSE_WORDS = 2**15
"""The size of a receive buffer. PYNQ synchronizes the entire buffer regardless of the transfer length."""

_SEND, _RECEIVE = 0x00, 0x30
_CONTROL, _STATUS, _LENGTH = 0x00, 0x04, 0x28
_RUN, _RESET = 0x1, 0x4
_HALTED, _IDLE, _ERRORS = 0x1, 0x2, 0x70
_ERROR_LABELS = {0x10: "internal error", 0x20: "slave error", 0x40: "decode error"}
_STATUS_BITS = {_HALTED: "halted", _IDLE: "idle"} | _ERROR_LABELS
_WORD_BYTES = 4
_MAX_BUS_BYTES = 128
_ADDRESS_LIMIT = 2**32
"""The DMA has 32 address bits. PYNQ writes the higher bits to a register that it then lacks."""
_SPIN_S = 0.001
"""The busy-wait duration: a short packet's latency is below the sleep granularity."""
_SLEEP_S = 0.0002


class DmaCore(MmioCore):
    """Programs the FPGA and exposes the core's ports. Every wait times out after `timeout_s` seconds.

    With `reuses`, a stopped lock that was loaded from the same bitstream is kept, and so is its output.

    Raises:
        LockRunningError: The FPGA runs a lock.
    """

    def __init__(self, bitstream: Path, timeout_s: float, *, reuses: bool = False) -> None:
        pynq = import_pynq()
        self._timeout_s = timeout_s
        self._buffers: list[Any] = []
        if loaded_core := find_loaded_lock(pynq):
            check_lock_stopped(loaded_core)
        is_loaded = reuses and find_loaded_lock(pynq, bitstream) is not None
        overlay = load_overlay(pynq, bitstream, downloads=not is_loaded)
        while _UNFREED_BUFFERS and not is_loaded:
            _UNFREED_BUFFERS.pop().freebuffer()
        check_clock(pynq, bitstream)
        blocks = overlay.ip_dict
        if missing := [name for name in (DMA_NAME, CORE_NAME) if name not in blocks]:
            raise WrongDesignError(f"{bitstream} has no block named {missing[0]}; run `photonest bitstream`")
        if int(blocks[DMA_NAME]["parameters"].get("c_include_sg", 0)):
            raise WrongDesignError(f"the DMA in {bitstream} has scatter-gather on; turn it off")
        self._registers = pynq.MMIO(blocks[DMA_NAME]["phys_addr"], blocks[DMA_NAME]["addr_range"])
        super().__init__(pynq, blocks[CORE_NAME]["phys_addr"], blocks[CORE_NAME]["addr_range"])
        if has_lock(self):
            record_loaded_lock(self, bitstream)
        self._start_channels()
        dma = getattr(overlay, DMA_NAME)
        self._send_channel, self._receive_channel = dma.sendchannel, dma.recvchannel
        limit = dma.buffer_max_size // _MAX_BUS_BYTES * _MAX_BUS_BYTES // _WORD_BYTES
        self.packet_words: int = min(PACKET_DELAYS, limit)
        self.response_words: int = min(RESPONSE_WORDS, limit)
        try:
            for words in (self.packet_words, self.response_words) * 2:
                self._buffers.append(pynq.allocate((words,), np.uint32))
        except (RuntimeError, MemoryError) as error:
            self.close()
            raise PhotonestError(
                f"cannot allocate DMA buffers ({error}); close other notebooks, or restart the board"
            ) from error
        end_address = max(buffer.physical_address + buffer.nbytes for buffer in self._buffers)
        if end_address > _ADDRESS_LIMIT:
            self.close()
            raise PhotonestError(
                f"a DMA buffer ends at address {end_address:#x}, but the DMA reaches only the first 4 GB; "
                "place the kernel's CMA pool below that limit"
            )

    def exchange(self, words: Words) -> Words:
        (response,) = self.iterate_responses([words])
        return response

    def iterate_responses(self, packets: Iterable[Words]) -> Iterator[Words]:
        """Double buffering: while the core processes a packet, the caller validates the previous response."""
        pending_buffer = None
        for index, packet in enumerate(packets):
            send_buffer, receive_buffer = self._buffers[2:] if index % 2 else self._buffers[:2]
            send_buffer[: len(packet)] = packet
            size = 0 if pending_buffer is None else self._finish_transfer()
            self._start_transfer(send_buffer, len(packet), receive_buffer)
            if pending_buffer is not None:
                yield _copy_response(pending_buffer, size)
            pending_buffer = receive_buffer
        if pending_buffer is not None:
            yield _copy_response(pending_buffer, self._finish_transfer())

    def describe_state(self) -> str:
        """Return the DMA status and the core's counters, for error messages."""
        return (
            f"{self._describe_dma_status()}; the core counts {self.read(Register.DELAY_COUNT)} delays and "
            f"{self.read(Register.RESULT_COUNT)} results"
        )

    def close(self) -> None:
        """Stop the DMA, so that it is safe to program the FPGA again, and free its memory."""
        self._registers.write(_SEND + _CONTROL, _RESET)  # Either channel's bit resets both.
        buffers, self._buffers = self._buffers, []
        if self._wait_until(lambda: not self._registers.read(_SEND + _CONTROL) & _RESET):
            for buffer in buffers:
                buffer.freebuffer()
        else:
            _UNFREED_BUFFERS.extend(buffers)

    def _start_channels(self) -> None:
        for channel in (_SEND, _RECEIVE):
            self._registers.write(channel + _CONTROL, _RUN)
        if not self._wait_until(lambda: not any(status & _HALTED for status in self._read_statuses())):
            status = self._describe_dma_status()
            raise DeadlineError(f"the DMA did not start within {self._timeout_s:g} s ({status})")

    def _start_transfer(self, send_buffer: Any, words: int, receive_buffer: Any) -> None:
        # The core clears START when its previous call ends, which would cancel an earlier write.
        if not self._wait_until(lambda: not self.read(Register.CONTROL) & START):
            raise DeadlineError(f"after {self._timeout_s:g} s, the core has not finished the previous packet")
        self.write(Register.CONTROL, START)
        try:
            self._receive_channel.transfer(receive_buffer)  # First, or backpressure stalls the core.
            self._send_channel.transfer(send_buffer, nbytes=words * _WORD_BYTES)
        except RuntimeError as error:
            raise DmaError(f"the DMA refused a transfer: {error}") from error

    def _finish_transfer(self) -> int:
        """Wait for both channels, and return the number of words received."""

        def is_done() -> bool:
            send_status, receive_status = self._read_statuses()
            if (send_status | receive_status) & (_ERRORS | _HALTED):
                raise DmaError("the DMA stopped in the middle of a transfer")
            return bool(send_status & receive_status & _IDLE)

        if not self._wait_until(is_done):
            send_status, receive_status = (status & _IDLE for status in self._read_statuses())
            if send_status:
                cause = "the core accepted the packet, but its response did not end: no TLAST, or a hang"
            elif receive_status:
                cause = "the response ended before the packet was sent: TLAST came early"
            else:
                cause = "the core hangs, and has not accepted the complete packet"
            raise DeadlineError(f"after {self._timeout_s:g} s, {cause}")
        try:
            self._send_channel.wait()
            self._receive_channel.wait()  # Also invalidates the buffer in the CPU cache.
        except RuntimeError as error:
            raise DmaError(f"the DMA could not end a transfer: {error}") from error
        return self._receive_channel.transferred // _WORD_BYTES

    def _wait_until(self, condition: Callable[[], bool]) -> bool:
        start = time.monotonic()
        while True:
            # The clock is read before the condition, so that a process suspension causes no timeout.
            elapsed_s = time.monotonic() - start
            if condition():
                return True
            if elapsed_s > self._timeout_s:
                return False
            if elapsed_s > _SPIN_S:
                time.sleep(_SLEEP_S)

    def _read_statuses(self) -> tuple[int, int]:
        return self._registers.read(_SEND + _STATUS), self._registers.read(_RECEIVE + _STATUS)

    def _describe_dma_status(self) -> str:
        parts = []
        for name, channel in (("MM2S", _SEND), ("S2MM", _RECEIVE)):
            status = self._registers.read(channel + _STATUS)
            labels = ", ".join(label for bit, label in _STATUS_BITS.items() if status & bit) or "busy"
            length = self._registers.read(channel + _LENGTH)
            parts.append(f"{name}_DMASR {status:#010x} ({labels}), {name}_LENGTH {length}")
        return "; ".join(parts)


_UNFREED_BUFFERS: list[Any] = []
"""Buffers that a DMA may still write to after a failed reset. They are freed after reprogramming."""


def _copy_response(buffer: Any, words: int) -> Words:
    """Return a copy of the response, and zero its trailer so that stale data fail validation."""
    response = np.array(buffer[:words], dtype=np.uint32)
    buffer[max(0, words - _MAX_BUS_BYTES // _WORD_BYTES) : words] = 0
    buffer.flush()
    return response
