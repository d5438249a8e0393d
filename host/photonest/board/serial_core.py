"""A core behind a serial port: one request at a time, retransmitted until its response arrives."""

import contextlib
import random
import time
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from photonest.board import serial_protocol as protocol
from photonest.board.faults import DeadlineError, LinkError, WrongDesignError
from photonest.board.interface import PacketError, Words
from photonest.board.serial_protocol import Opcode, ShellStatus
from photonest.support.errors import PhotonestError
from photonest.support.extras import require_extra

FIRST_RETRANSMISSION_S = 0.2
"""Above the 0.11 s of the longest request and response, with every byte escaped. Later intervals double."""
_POLL_S = 0.02
_MAX_FRAME_BYTES = 8 * 2**protocol.BUFFER_ADDRESS_BITS
_NO_WORDS = np.empty(0, np.uint32)


class SerialCore:
    """Opens `device`, and exposes the core's ports.

    With `resets` it first resets the core, which a running lock ignores. A request times out after
    `timeout_s` seconds.
    """

    packet_words = protocol.MAX_REQUEST_WORDS
    response_words = protocol.MAX_RESPONSE_WORDS

    def __init__(self, device: str, timeout_s: float, *, resets: bool = True) -> None:
        self._device, self._timeout_s = device, timeout_s
        self.retransmission_count = self.corrupt_frame_count = 0
        # A random start makes it unlikely that a late response of an earlier session has the same number.
        self._sequence = random.SystemRandom().randrange(protocol.SEQUENCE_COUNT)
        self._partial_frame = b""
        self._port = _open_port(device, timeout_s)
        try:
            # Either way, no later request can be taken for a repetition of an earlier session's last.
            self._request(Opcode.RESET if resets else Opcode.READ)
        except BaseException:
            self.close()
            raise

    def write(self, offset: int, value: int) -> None:
        self.write_burst(offset, np.array([value], np.uint32))

    def write_burst(self, offset: int, values: Words) -> None:
        for start in range(0, len(values), self.packet_words):
            self._request(Opcode.WRITE, offset, values[start : start + self.packet_words])

    def read(self, offset: int) -> int:
        return int(self.read_burst(offset, 1)[0])

    def read_burst(self, offset: int, count: int) -> Words:
        """Read one register `count` times, from 1 to `response_words`, in one request."""
        words = self._request(Opcode.READ, offset, np.array([count], np.uint32) if count > 1 else _NO_WORDS)
        if len(words) != count:
            raise PacketError(
                f"a read of register {offset:#04x} returned {len(words)} words, expected {count}"
            )
        return words

    def exchange(self, words: Words) -> Words:
        if not 0 < len(words) <= self.packet_words:
            raise PhotonestError(f"a packet must have 1 to {self.packet_words} words, got {len(words)}")
        return self._request(Opcode.PACKET, 0, words)

    def iterate_responses(self, packets: Iterable[Words]) -> Iterator[Words]:
        return map(self.exchange, packets)

    def describe_state(self) -> str:
        """Return the link's counters, for error messages."""
        return (
            f"{self._device}: {self.retransmission_count} retransmissions, "
            f"{self.corrupt_frame_count} corrupt frames received"
        )

    def close(self) -> None:
        self._port.close()

    def _request(self, opcode: Opcode, offset: int = 0, payload: Words = _NO_WORDS) -> Words:
        """Return the response's payload. The shell executes a request once, however often it is sent."""
        self._sequence = (self._sequence + 1) % protocol.SEQUENCE_COUNT
        try:
            response = self._transmit(protocol.encode_request(self._sequence, opcode, int(offset), payload))
        except OSError as error:  # pyserial's exceptions included
            raise LinkError(f"the serial port {self._device} failed: {error}") from error
        if response is None:
            raise DeadlineError(
                f"after {self._timeout_s:g} s, {self._device} has given no valid response to {opcode.name}"
            )
        _, version, status = protocol.split_footer(int(response[-1]))
        if version != protocol.VERSION:
            raise WrongDesignError(f"the board uses serial protocol {version}, expected {protocol.VERSION}")
        if status == ShellStatus.TIMEOUT:
            raise DeadlineError(
                f"the core did not finish {opcode.name} in 2**{protocol.WATCHDOG_BITS} clocks"
            )
        if status != ShellStatus.OK:
            raise PacketError(f"the core's response exceeds {self.response_words} words (status {status})")
        return response[:-1]

    def _transmit(self, frame: bytes) -> Words | None:
        """Send `frame` until its response arrives, or return None after the timeout."""
        deadline, interval_s = time.monotonic() + self._timeout_s, FIRST_RETRANSMISSION_S
        while True:
            self._port.write(frame)
            response = self._receive_response(min(deadline, time.monotonic() + interval_s))
            if response is not None or time.monotonic() >= deadline:
                return response
            self.retransmission_count += 1
            interval_s *= 2

    def _receive_response(self, deadline: float) -> Words | None:
        while True:
            # The clock is read before the port, so that a process suspension causes no timeout.
            is_overdue = time.monotonic() >= deadline
            data = self._partial_frame + self._port.read(max(1, self._port.in_waiting))
            *contents, partial_frame = data.split(bytes([protocol.DELIMITER]))
            self._partial_frame = partial_frame[-_MAX_FRAME_BYTES - 8 :]
            for words in map(protocol.decode_frame, filter(None, contents)):
                if words is None:
                    self.corrupt_frame_count += 1
                elif protocol.split_footer(int(words[-1]))[0] == self._sequence:
                    return words
            if is_overdue:
                return None


def _open_port(device: str, timeout_s: float) -> Any:
    with require_extra("ulx3s"):
        import serial

    try:
        port = serial.Serial(
            device, protocol.BAUD_RATE, timeout=_POLL_S, write_timeout=timeout_s, exclusive=True
        )
    except (OSError, ValueError) as error:
        raise PhotonestError(
            f"cannot open the serial port {device}: {error}. Check the cable and the device name, close "
            "other programs that use the port, and on Linux join the group dialout"
        ) from error
    # An FTDI chip otherwise holds a short response for 16 ms. Only Linux's USB drivers have this setting.
    with contextlib.suppress(AttributeError, NotImplementedError, ValueError):
        port.set_low_latency_mode(True)
    return port
