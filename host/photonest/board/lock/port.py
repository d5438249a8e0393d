"""The lock's registers through any transport. Only `send_command` and the writes change the loop."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from photonest.board.core import Registers
from photonest.board.faults import WrongDesignError
from photonest.board.interface import PacketError, Words
from photonest.board.lock import registers
from photonest.board.lock.registers import Command, LockRegister
from photonest.board.lock.telemetry import BIN_BITS
from photonest.board.lock_guard import has_lock
from photonest.servo.settings import MAX_CODE, ServoState


class LockRegisters(Registers, Protocol):
    def read_burst(self, offset: int, count: int) -> Words:
        """Read one register `count` times."""


@dataclass(frozen=True)
class BoardStatus:
    """The state of a board's loop at one time."""

    is_running: bool
    state: ServoState
    is_locked: bool
    """The level of the pin `locked`."""
    output: float
    """In volts."""
    is_held_by_request: bool
    is_held_by_alarm: bool
    has_tracked_value: bool
    """False while the network gets the tracked quantity's prior, as it does without a host."""

    def __str__(self) -> str:
        if not self.is_running:
            return f"stopped, at {self.output:.4f} V"
        holds = {"on request": self.is_held_by_request, "by the slow monitor's alarm": self.is_held_by_alarm}
        reasons = " and ".join(reason for reason, applies in holds.items() if applies)
        return f"{f'held {reasons}' if reasons else self.state.label}, at {self.output:.4f} V"


class LockPort:
    """Raises `WrongDesignError` unless `core` has the lock of this version."""

    def __init__(self, core: LockRegisters) -> None:
        format_id = core.read(LockRegister.FORMAT) if has_lock(core) else 0
        if format_id != registers.FORMAT_ID:
            raise WrongDesignError(
                f"the board's lock has the format {format_id:08x}, but this version of photonest needs "
                f"{registers.FORMAT_ID:08x}; run `photonest bitstream --core compact` again"
            )
        self.core, self.clock_mhz = core, core.read(LockRegister.CLOCK) / 1000
        self.settings = self.read_settings()
        """As last read or written."""

    def send_command(self, command: Command) -> None:
        self.core.write(LockRegister.COMMAND, int(command))

    def read_status(self) -> BoardStatus:
        fields = registers.unpack_fields([self.core.read(LockRegister.STATUS)], registers.STATUS_BITS)
        return BoardStatus(
            is_running=bool(fields["enabled"]),
            state=ServoState(fields["state"]),
            is_locked=bool(fields["locked"]),
            output=fields["output_code"] * self.volts_per_code,
            is_held_by_request=bool(fields["held_by_request"]),
            is_held_by_alarm=bool(fields["held_by_alarm"]),
            has_tracked_value=bool(fields["has_tracked_fields"]),
        )

    @property
    def volts_per_code(self) -> float:
        return self.settings["full_scale_mv"] / 1000 / MAX_CODE

    def read_counters(self) -> dict[str, int]:
        """Return each of `COUNTERS`, modulo 2**32."""
        names = enumerate(registers.COUNTERS)
        return {name: self.core.read(LockRegister.FIRST_COUNTER + 4 * index) for index, name in names}

    def read_timer(self) -> int:
        """Return the time since the start in units of `timer_unit_s`, modulo 2**32."""
        return self.core.read(LockRegister.TIMER)

    @property
    def timer_unit_s(self) -> float:
        return 2**registers.TIMER_BITS * 1e-6 / self.clock_mhz

    def read_settings(self) -> dict[str, int]:
        self.send_command(Command.OPEN_SETTINGS)
        words = self.core.read_burst(LockRegister.SETTINGS, registers.SETTINGS_WORDS)
        return registers.unpack_fields(words.tolist(), registers.SETTING_BITS)

    def write_settings(self, settings: Mapping[str, int]) -> None:
        """Change all settings in one clock. An interrupted call changes none."""
        words = np.array(registers.pack_settings(settings), np.uint32)
        self.send_command(Command.OPEN_SETTINGS)
        self.core.write_burst(LockRegister.SETTINGS, words)
        self.send_command(Command.COMMIT_SETTINGS)
        self.settings = self.read_settings()
        if names := [name for name, value in self.settings.items() if value != settings[name]]:
            raise PacketError(f"the board did not accept the settings {', '.join(names)}")

    def write_bin_table(self, bin_of_code: Words) -> None:
        """Set the histogram bin of each table row. A running loop ignores it."""
        rows = np.arange(len(bin_of_code), dtype=np.uint32)
        self.core.write_burst(LockRegister.BIN_TABLE, rows << np.uint32(BIN_BITS) | bin_of_code)

    def write_tracked_fields(self, fields: int, timeout_s: float) -> None:
        """Give `fields` to the network until they are written again, or for `timeout_s` seconds."""
        timeout = min(round(timeout_s / self.timer_unit_s) + 1, 2**16 - 1)
        self.core.write(LockRegister.TRACKED, timeout << 16 | fields)

    def read_telemetry(self, max_count: int) -> Words:
        """Remove and return up to `max_count` words of the FIFO."""
        count = min(self.core.read(LockRegister.TELEMETRY_LEVEL), max_count)
        return self.core.read_burst(LockRegister.TELEMETRY, count) if count else np.empty(0, np.uint32)
