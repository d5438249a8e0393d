"""The registers of an AXI DMA in direct register mode, as its product guide (PG021) describes them.

Time passes only as a status register is read, so a transfer is in progress for a while after it was started.
"""

from dataclasses import dataclass

import numpy as np

CONTROL, STATUS, ADDRESS, ADDRESS_HIGH, LENGTH, S2MM = 0x00, 0x04, 0x18, 0x1C, 0x28, 0x30
RUN, RESET = 0x1, 0x4
HALTED, IDLE, INTERNAL_ERROR, SLAVE_ERROR, DECODE_ERROR, COMPLETE, ERROR = (
    1,
    2,
    0x10,
    0x20,
    0x40,
    0x1000,
    0x4000,
)
READS_PER_TRANSFER = 3


@dataclass
class Channel:
    control: int = 0
    status: int = HALTED
    address: int = 0
    length: int = 0
    busy: bool = False

    def complete(self):
        self.busy = False
        self.status |= IDLE | COMPLETE

    def fail(self, bit):
        """An error halts the channel, and only a reset clears it."""
        self.busy = False
        self.control &= ~RUN
        self.status = self.status & ~IDLE | bit | ERROR | HALTED


@dataclass
class Response:
    """A stream peripheral's response to a packet."""

    words: np.ndarray
    has_last: bool = True
    accepted_packet: bool = True


class AxiDma:
    """`stream(words)` returns a `Response`. `memory(address, size)` returns bytes, or None if unmapped."""

    def __init__(self, memory, stream, length_bits):
        self.memory, self.stream, self.length_mask = memory, stream, 2**length_bits - 1
        self.starts = self.resets = True
        self.writes_memory = True
        self._reset()

    def _reset(self):
        self.send, self.receive = Channel(), Channel()
        self.resetting = self.stalled = False
        self.wait = 0

    @property
    def busy(self):
        return self.send.busy or self.receive.busy

    def __getitem__(self, index):
        channel, offset = self._find(index)
        if offset == STATUS:
            self._step()
        if offset == CONTROL and self.resetting:
            if self.resets:
                self._reset()
            return RESET
        return {CONTROL: channel.control, STATUS: channel.status, LENGTH: channel.length}[offset]

    def __setitem__(self, index, value):
        (channel, offset), value = self._find(index), int(value)
        if offset == CONTROL and value & RESET:
            self.resetting = True
        elif offset == CONTROL and not channel.status & ERROR:
            channel.control = value
            if value & RUN and self.starts:
                channel.status &= ~HALTED
            elif not channel.busy:
                channel.status = HALTED
        elif offset == ADDRESS:
            channel.address = value
        elif offset == ADDRESS_HIGH:
            channel.address |= value << 32
        elif offset == LENGTH and not channel.status & HALTED and value & self.length_mask:
            assert not channel.busy, "a transfer was started over one that is in progress"
            channel.length, channel.busy = value & self.length_mask, True
            channel.status &= ~IDLE
            self.wait = READS_PER_TRANSFER

    def _find(self, index):
        return (self.receive if 4 * index >= S2MM else self.send), 4 * index % S2MM

    def _step(self):
        self.wait -= 1
        # With no receive under way, the core's output backs up into its input.
        if self.wait > 0 or self.stalled or not (self.send.busy and self.receive.busy):
            return
        source = self.memory(self.send.address, self.send.length)
        if source is None:
            self.send.fail(DECODE_ERROR)
            return
        response = self.stream(source.view(np.uint32).copy())
        self.stalled = not response.accepted_packet
        if response.accepted_packet and self.send.busy:
            self.send.complete()
        if self.receive.busy:
            self._store(response.words.view(np.uint8), response.has_last)

    def _store(self, data, has_last):
        channel = self.receive
        size = min(len(data), channel.length)
        target = self.memory(channel.address, size)
        if target is None:
            channel.fail(DECODE_ERROR)
            return
        if self.writes_memory:
            target[:] = data[:size]
        if len(data) > channel.length:
            channel.fail(INTERNAL_ERROR)
        elif has_last:
            channel.length = size
            channel.complete()
