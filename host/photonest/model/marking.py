"""What a model knows of each photon besides its delay: the phase of a modulation and the detector channel."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Modulation:
    """A square wave that adds `amplitude` to `parameter` in the first half of each period, and subtracts it
    in the second. Values are in the model's units.
    """

    parameter: str
    amplitude: float
    period: float


@dataclass(frozen=True)
class Marking:
    """A photon's mark is `phase * channel_count + channel`. Phase 0 is the first half of a period.

    Each phase has its own clock, which stops during the other. A photon's delay is the time on that clock
    since the previous photon of the same phase, on any channel. The delays of one phase are therefore those
    of an unmodulated emitter, and their sum is the exposure time.
    """

    modulation: Modulation | None = None
    channel_count: int = 1
    """1 if the model does not distinguish the detectors."""

    @property
    def phase_count(self) -> int:
        return 2 if self.modulation else 1

    @property
    def mark_count(self) -> int:
        return self.phase_count * self.channel_count

    @property
    def mark_bits(self) -> int:
        return (self.mark_count - 1).bit_length()
