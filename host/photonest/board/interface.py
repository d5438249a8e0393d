"""The hardware interface that both cores implement. docs/hardware.md describes it."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from photonest.model.delay_code import TICK_BITS
from photonest.model.word_format import FLAGS_INDEX
from photonest.support.arrays import Int64Array
from photonest.support.errors import PhotonestError

Words = NDArray[np.uint32]

GAP_FLAG = 1 << TICK_BITS
"""On an input word: this delay is the first of a new window."""
FLAG_GAP = 2
"""In a result's flags: the first window since a gap flag, a reset or a change of window or stride."""
FLAG_TRAILER = 1 << 31
"""In the flags of the beat that ends each output packet, and of no other."""


class Register(IntEnum):
    """Byte offsets on the AXI-Lite port."""

    CONTROL = 0x00
    DESIGN_ID = 0x10
    WINDOW = 0x20
    STRIDE = 0x30
    RESET = 0x40
    DELAY_COUNT = 0x50
    RESULT_COUNT = 0x60


START = 0x01
"""In CONTROL: Vitis HLS's `ap_start`, set for each packet until the core clears it. 0 in the Verilog."""
CLOCK_MHZ = 100


class PacketError(PhotonestError):
    """A response is incomplete, corrupt or inconsistent with the packet that was sent."""


def count_beat_words(word_count: int) -> int:
    """32-bit words in one output beat. A DMA stream's width is a power of two."""
    return 1 << (word_count - 1).bit_length()


def compute_trailer(packet: Words, results: Words, word_count: int) -> Words:
    """Return the last beat of the response to `packet`, whose other beats are `results`."""
    beat = np.zeros(count_beat_words(word_count), dtype=np.uint32)
    beat[:3] = len(results), packet.sum(dtype=np.uint32), results.sum(dtype=np.uint32)
    beat[:word_count][FLAGS_INDEX] = FLAG_TRAILER
    return beat


def read_response(packet: Words, response: Words, word_count: int) -> Int64Array:
    """Validate the output packet `response` against its trailer and the input `packet`.

    Returns:
        The result rows, windows x `word_count`.
    """
    width = count_beat_words(word_count)
    if not len(response) or len(response) % width:
        raise PacketError(f"the response has {len(response)} words, expected a multiple of {width}")
    beats = response.reshape(-1, width)
    results, trailer = beats[:-1], beats[-1]
    if trailer[:word_count][FLAGS_INDEX] != FLAG_TRAILER:
        raise PacketError("the response does not end in a trailer: TLAST came early, or data are corrupt")
    expected = compute_trailer(packet, results, word_count)
    if not np.array_equal(trailer, expected):
        raise PacketError(
            f"the trailer (results, input sum, output sum) is {trailer[:3].tolist()}, but the data give "
            f"{expected[:3].tolist()}: words were lost or altered in transit"
        )
    return results[:, :word_count].view(np.int32).astype(np.int64)
