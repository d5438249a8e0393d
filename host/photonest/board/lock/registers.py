"""The lock's registers and settings, from which both the Verilog and the host are made."""

import zlib
from collections.abc import Mapping, Sequence
from enum import IntEnum, IntFlag
from itertools import accumulate

from photonest.board import lock_guard
from photonest.board.compact import format as compact
from photonest.board.lock import front_end, telemetry
from photonest.model import tracked_input
from photonest.servo import settings as servo


class LockRegister(IntEnum):
    """Byte offsets on the AXI-Lite port, above those of the core. docs/board-lock.md describes them."""

    FORMAT = lock_guard.FORMAT_OFFSET
    CLOCK = 0x84
    STATUS = lock_guard.STATUS_OFFSET
    COMMAND = 0x8C
    SETTINGS = 0x90
    TRACKED = 0x94
    BIN_TABLE = 0x98
    TIMER = 0x9C
    TELEMETRY_LEVEL = 0xA0
    TELEMETRY = 0xA4
    FIRST_COUNTER = 0xC0


READ_REGISTERS = ("FORMAT", "CLOCK", "STATUS", "SETTINGS", "TIMER", "TELEMETRY_LEVEL")
"""Besides the FIFO and the counters."""


class Command(IntFlag):
    """Bits of `COMMAND`. Each may be repeated without harm."""

    START = 1 << 0
    STOP = 1 << 1
    """Also ends both holds."""
    HOLD = 1 << 2
    RESUME = 1 << 3
    RAISE_ALARM = 1 << 4
    CLEAR_ALARM = 1 << 5
    FLUSH = 1 << 6
    OPEN_SETTINGS = 1 << 7
    COMMIT_SETTINGS = 1 << 8


STATUS_BITS = {
    "output_code": 16,
    "enabled": 1,
    "state": 3,
    "locked": 1,
    "held_by_request": 1,
    "held_by_alarm": 1,
    "has_tracked_fields": 1,
}
"""The fields of `STATUS`, lowest first."""
EVENTS = ("photons", "coincidences", "overflows", "gaps", "losses")
"""The strobes of `photonest_inputs.v`, lowest first."""
COUNTERS = (*EVENTS, "windows", "dropped_estimates", "dropped_histograms")
"""32 bits each, from `FIRST_COUNTER` on. A start clears them."""
TIMER_BITS = 16
"""`TIMER`, and the timeout in the upper half of `TRACKED`, count units of `2**TIMER_BITS` clocks."""
PRIOR_FIELDS = 2 ** (tracked_input.VALUE_BITS - 1)
"""The tracked fields of the range's center with the prior's std."""

_FIXED_SETTING_BITS = (
    front_end.INPUT_SETTING_BITS
    | {name: compact.SETTING_BITS[name] for name in compact.ENCODER_SETTINGS}
    | {"last_bin": telemetry.BIN_BITS, "block_length": telemetry.MAX_BLOCK_LENGTH.bit_length()}
    | {"skipped_estimates": compact.WINDOW_ADDRESS_BITS, "full_scale_mv": 16}
)
"""A running loop keeps these. The last is stored only for a host that attaches later."""
FIXED_SETTINGS = tuple(_FIXED_SETTING_BITS)
SETTING_BITS = _FIXED_SETTING_BITS | front_end.SETTING_BITS | {"servo": 32 * servo.WORD_COUNT}
"""The fields of the settings, lowest first."""
FIXED_SETTINGS_WIDTH, SETTINGS_WIDTH = sum(_FIXED_SETTING_BITS.values()), sum(SETTING_BITS.values())
SETTINGS_WORDS = SETTINGS_WIDTH // 32 + 1
SETTING_SLICES = {
    name: f"{end - 1}:{end - bits}"
    for (name, bits), end in zip(SETTING_BITS.items(), accumulate(SETTING_BITS.values()), strict=True)
}
SERVO_SLICE = SETTING_SLICES["servo"]

_REVISION = 1
"""Raise it with any change of meaning that the constants below do not reflect."""
_FORMAT = (
    (_REVISION, [(entry.name, entry.value) for entry in (*LockRegister, *Command)], STATUS_BITS, COUNTERS),
    (TIMER_BITS, SETTING_BITS, servo.FIELDS, telemetry.ESTIMATE_FIELD_BITS, telemetry.COUNT_BITS),
)
FORMAT_ID = lock_guard.MAGIC << 24 | zlib.crc32(repr(_FORMAT).encode()) >> 8
"""Every version keeps the constants of `lock_guard`, and the command `STOP`."""


def pack_settings(settings: Mapping[str, int]) -> list[int]:
    """Return the `SETTINGS_WORDS` words for a value of each of `SETTING_BITS`."""
    bus = 0
    for name, bits in reversed(SETTING_BITS.items()):
        if not 0 <= settings[name] < 2**bits:
            raise ValueError(f"the setting {name} must be from 0 to {2**bits - 1}, got {settings[name]}")
        bus = bus << bits | int(settings[name])
    return [bus >> 32 * index & 0xFFFFFFFF for index in range(SETTINGS_WORDS)]


def unpack_fields(words: Sequence[int], field_bits: Mapping[str, int]) -> dict[str, int]:
    """Return the fields of the bit string `words`, both lowest first."""
    bus, fields = sum(int(word) << 32 * index for index, word in enumerate(words)), {}
    for name, bits in field_bits.items():
        bus, fields[name] = divmod(bus, 2**bits)
    return fields
