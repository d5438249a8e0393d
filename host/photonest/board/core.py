"""A simulated or physical core as a back end."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from photonest.board.interface import FLAG_GAP, GAP_FLAG, PacketError, Register, Words, read_response
from photonest.model.delay_code import MAX_TICKS, Ticks, validate_ticks
from photonest.model.network import check_stride
from photonest.model.word_format import FLAGS_INDEX
from photonest.support.arrays import Int64Array

PACKET_DELAYS = 2**16


class Registers(Protocol):
    """The AXI-Lite port of a core."""

    def write(self, offset: int, value: int) -> None: ...

    def write_burst(self, offset: int, values: Words) -> None:
        """Write each of `values` to the same register, in order."""

    def read(self, offset: int) -> int: ...


class Core(Registers, Protocol):
    """The ports of a core. State persists between calls."""

    def exchange(self, words: Words) -> Words:
        """Start the core, send one input packet and return the output packet, including its trailer."""


@dataclass(frozen=True)
class BeatLayout:
    """Where a core's result beat holds a model's result words."""

    word_count: int
    """The words of a beat without its padding. The last is the flags word."""
    indices: tuple[int, ...]

    @classmethod
    def from_word_count(cls, word_count: int) -> "BeatLayout":
        """Return the layout of a core that was built for the model."""
        return cls(word_count, tuple(range(word_count)))


def count_windows(delay_count: int, window: int, stride: int) -> int:
    return max(0, (delay_count - window) // stride + 1)


class CoreBackend:
    """Sends delays in packets, validates each response, and returns rows in the format of the reference."""

    def __init__(self, core: Core, layout: BeatLayout | int, packet_delays: int = PACKET_DELAYS) -> None:
        """An integer `layout` is the model's word count, for a core that was built for the model."""
        self.core = core
        self.layout = layout if isinstance(layout, BeatLayout) else BeatLayout.from_word_count(layout)
        self.packet_delays = packet_delays

    def run(self, ticks: Ticks, window: int, stride: int) -> Int64Array:
        check_stride(window, stride)
        rows = np.empty((count_windows(len(ticks), window, stride), len(self.layout.indices)), dtype=np.int64)
        if not len(rows):
            return rows
        # Bit 31 would be read as the gap flag. Like `DelayCode.unpack`, saturate every field of such a word.
        words = np.minimum(validate_ticks(ticks)[: (len(rows) - 1) * stride + window], np.uint32(MAX_TICKS))
        words[0] |= np.uint32(GAP_FLAG)
        self.core.write(Register.WINDOW, window)
        self.core.write(Register.STRIDE, stride)

        packet_size = self.get_packet_size(stride)
        packets = [words[start : start + packet_size] for start in range(0, len(words), packet_size)]
        sent_count = row_count = 0
        for packet, response in zip(packets, self.iterate_responses(packets), strict=True):
            results = read_response(packet, response, self.layout.word_count)[:, self.layout.indices]
            sent_count += len(packet)
            expected_count = count_windows(sent_count, window, stride) - row_count
            if len(results) != expected_count:
                raise PacketError(
                    f"the core returned {len(results)} results, expected {expected_count} for {window=} and "
                    f"{stride=}: it is desynchronized, or was built for other window lengths"
                )
            rows[row_count : row_count + expected_count] = results
            row_count += expected_count

        if np.flatnonzero(rows[:, FLAGS_INDEX] & FLAG_GAP).tolist() != [0]:
            raise PacketError("the core did not start a new window at the gap flag, and there only")
        rows[0, FLAGS_INDEX] &= ~FLAG_GAP
        return rows

    def get_packet_size(self, stride: int) -> int:
        """Return the maximum number of delays per packet."""
        return self.packet_delays

    def iterate_responses(self, packets: Iterable[Words]) -> Iterator[Words]:
        """Yield each packet's response, which is valid only until the next is requested."""
        return map(self.core.exchange, packets)
