"""The frames on a board's serial port, from which both the host and the Verilog shell are made.

docs/ulx3s.md describes them. A frame is little-endian 32-bit words and their CRC-32, byte-stuffed between two
delimiters as in RFC 1662.
"""

import zlib
from enum import IntEnum

import numpy as np

from photonest.board.interface import Words

VERSION = 2
BAUD_RATE = 3_000_000
"""The maximum of the FT231X. A byte takes 10 bits."""
DELIMITER, ESCAPE, ESCAPE_MASK = 0x7E, 0x7D, 0x20
BUFFER_ADDRESS_BITS = 11
MAX_REQUEST_WORDS = 2**BUFFER_ADDRESS_BITS - 2
"""The shell's buffer also holds the header and the CRC."""
MAX_RESPONSE_WORDS = 2**BUFFER_ADDRESS_BITS - 8
"""Complete beats, before the footer."""
SEQUENCE_COUNT = 2**16
WATCHDOG_BITS = 20
"""A request may take 2**20 clocks, about twice the longest program for every result of a full response."""

_WORD = np.dtype("<u4")
_STUFFED_BYTES = [(bytes([code]), bytes([ESCAPE, code ^ ESCAPE_MASK])) for code in (ESCAPE, DELIMITER)]


class Opcode(IntEnum):
    RESET = 1
    """Reset the core, which discards its model. It has no effect while the lock runs."""
    WRITE = 2
    """Write each payload word to one register."""
    READ = 3
    """Read one register once, or as often as a payload word says, up to `MAX_RESPONSE_WORDS` times."""
    PACKET = 4
    """Send the payload as an input packet, and respond with the output packet."""


class ShellStatus(IntEnum):
    """After any status but `OK`, the shell has reset the core, unless the lock runs."""

    OK = 0
    TIMEOUT = 1
    OVERFLOW = 2


def encode_request(sequence: int, opcode: int, offset: int, payload: Words) -> bytes:
    """Return the frame of a request. `offset` is the register's, or 0."""
    header = np.array([sequence << 16 | offset << 8 | opcode], _WORD)
    content = header.tobytes() + payload.astype(_WORD, copy=False).tobytes()
    content += zlib.crc32(content).to_bytes(4, "little")
    for byte, stuffed in _STUFFED_BYTES:
        content = content.replace(byte, stuffed)
    return bytes([DELIMITER, *content, DELIMITER])


def decode_frame(content: bytes) -> Words | None:
    """Return the words of a frame without its CRC, or None if `content`, between delimiters, is corrupt."""
    for byte, stuffed in reversed(_STUFFED_BYTES):
        content = content.replace(stuffed, byte)
    if len(content) < 8 or len(content) % 4 or zlib.crc32(content[:-4]).to_bytes(4, "little") != content[-4:]:
        return None
    return np.frombuffer(content[:-4], _WORD).astype(np.uint32)


def split_footer(footer: int) -> tuple[int, int, int]:
    """Return the sequence number, protocol version and status in a response's last word."""
    return footer >> 16, footer >> 8 & 0xFF, footer & 0xFF
