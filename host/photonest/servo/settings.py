"""The servo's integer settings and states, as the Verilog, the reference and a board's host share them.

An error unit is the unit of the result's mean word, divided by `2**input_shift`. A code is a step of the
16-bit output, and a time step is one strobe of the servo's `step` input.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from enum import IntEnum
from itertools import accumulate
from typing import Any

from photonest.support.errors import PhotonestError

MAX_CODE = 2**16 - 1
FRACTION_BITS = 8
"""The integrator resolves this many bits below one code."""
MAX_VARIANCE = 2**30 - 1
SHRINKAGE_BITS = 41
EVIDENCE_PER_NAT = 4096
TAP_COUNT = 8
"""The length of the shift register that models the actuator's delay."""
ALLOWANCES_PER_TIMEOUT = 4
"""A count rate test fails once its level reaches this many times its allowance."""
NO_PROBES = 2**16 - 1
"""The value of `probe_error` that no estimate exceeds."""
WORD_COUNT = 12
"""The 32-bit words of the settings bus."""


class ServoState(IntEnum):
    """The servo's `state` output."""

    STOPPED = 0
    """Disabled. The output is the safe code."""
    ACQUIRING = 1
    LOCKED = 2
    SATURATED = 3
    """The latest correction was clamped to a limit."""
    HELD = 4
    """The `hold` input is set."""
    DARK = 5
    """The count rate is that of a blocked beam."""
    DRIFT = 6
    PROBING = 7
    """The line is far away, and the count rate after a step to one side decides the sign."""

    @property
    def label(self) -> str:
        return self.name.lower()


def _declare(bits: int, *, is_signed: bool = False) -> Any:
    return field(metadata={"bits": bits, "is_signed": is_signed})


@dataclass(frozen=True)
class ServoSettings:
    """The fields of the settings bus, from its lowest bit. `photonest.servo.design` derives them.

    Raises:
        PhotonestError: A value does not fit its field.
    """

    safe_code: int = _declare(16)
    low_code: int = _declare(16)
    high_code: int = _declare(16)
    setpoint: int = _declare(16, is_signed=True)
    """In error units from the center of the trained range, negated if `is_inverted`."""
    input_shift: int = _declare(2)
    is_inverted: int = _declare(1)
    """1 if a higher code lowers the parameter."""
    scale_mantissa: int = _declare(17)
    scale_shift: int = _declare(5)
    """An error unit is `scale_mantissa / 2**(scale_shift + FRACTION_BITS)` codes."""
    shrinkage: int = _declare(17)
    """`2**SHRINKAGE_BITS` over the prior's variance, in error units."""
    step_variance: int = _declare(24)
    """What each time step adds to the variance of the error, in error units."""
    lock_variance: int = _declare(30)
    """The highest variance that counts as locked."""
    probe_error: int = _declare(16)
    """Above this rms error, the servo steps by the whole of it to the more probable side."""
    window: int = _declare(16)
    pause_count: int = _declare(16)
    """After a pause in the light, results are ignored for this many photons."""
    overlap_shift: int = _declare(3)
    """Each photon is in about `2**overlap_shift` windows."""
    average_shift: int = _declare(3)
    """Each result moves the average output of a window by `2**-average_shift` towards the applied one."""
    phase_mask: int = _declare(2)
    """A bit for each phase of the modulation."""
    near_allowance: int = _declare(14)
    """The longest mean delay near the setpoint, in time steps."""
    dark_allowance: int = _declare(18)
    """The longest mean delay that counts as light, in time steps."""
    settling_steps: int = _declare(20)
    """After a jump of the output, photons are ignored for this long."""
    tap_steps: int = _declare(17)
    """Time steps for each of the `TAP_COUNT` taps of the actuator's delay. 0 for no delay."""
    alarm_slope: int = _declare(12)
    alarm_cap: int = _declare(17)
    alarm_offset: int = _declare(18, is_signed=True)
    alarm_threshold: int = _declare(18)
    """In units of `1 / EVIDENCE_PER_NAT`, like the cap, the offset and the slope times a drift word."""
    alarm_spacing: int = _declare(8)
    """The alarm skips this many results after each that it counts, because their windows overlap."""

    def __post_init__(self) -> None:
        for name, (_, bits, is_signed) in FIELDS.items():
            value, low = getattr(self, name), -(2 ** (bits - 1)) * is_signed
            if not low <= value < low + 2**bits:
                raise PhotonestError(
                    f"the servo's {name} must be from {low} to {low + 2**bits - 1}, got {value}"
                )

    def pack(self) -> int:
        """Return the settings bus as one integer of `32 * WORD_COUNT` bits."""
        return sum(int(getattr(self, name)) % 2**bits << offset for name, (offset, bits, _) in FIELDS.items())

    def to_words(self) -> list[int]:
        """Return the `WORD_COUNT` register words, lowest first."""
        return [self.pack() >> 32 * index & 0xFFFFFFFF for index in range(WORD_COUNT)]

    @classmethod
    def from_words(cls, words: Sequence[int]) -> "ServoSettings":
        """The inverse of `to_words`."""
        bus, values = sum(int(word) << 32 * index for index, word in enumerate(words)), {}
        for name, (offset, bits, is_signed) in FIELDS.items():
            bias = 2 ** (bits - 1) * is_signed
            values[name] = ((bus >> offset) + bias) % 2**bits - bias
        return cls(**values)


FIELDS: dict[str, tuple[int, int, bool]] = {
    entry.name: (offset, entry.metadata["bits"], entry.metadata["is_signed"])
    for entry, offset in zip(
        fields(ServoSettings),
        accumulate((entry.metadata["bits"] for entry in fields(ServoSettings)), initial=0),
        strict=False,
    )
}
"""The lowest bit, the width and the signedness of each field on the bus."""
