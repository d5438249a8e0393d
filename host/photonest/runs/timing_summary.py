"""What a run's gates, reference and phase check have found, as text and as JSON."""

import math
from dataclasses import dataclass, field
from typing import Any

from photonest.streaming.estimator import Estimator


@dataclass(frozen=True)
class TimingSummary:
    dropped_photons: dict[str, int] = field(default_factory=dict)
    """How many photons were `outside_gates` or `without_reference`, where the run has either."""
    phase_offset: float | None = None
    """If the modulation's phase is wrong, the estimated right offset, in the unit of the rows' times."""
    warnings: tuple[str, ...] = ()

    @classmethod
    def from_estimator(cls, estimator: Estimator) -> "TimingSummary":
        encoder, options, check = estimator.encoder, estimator.tag_options, estimator.phase_check
        counts, phase_offset, warnings = {}, None, []
        if encoder and options.has_gates:
            counts["outside_gates"] = encoder.ungated_count
        if encoder and options.reference_channel is not None:
            counts["without_reference"] = encoder.unreferenced_count
            if encoder.is_reference_missing:
                warnings.append("the reference tags stopped before the photons did, or never started")
        if check and check.has_unequal_gates:
            warnings.append(
                "the gates cover one phase of the modulation for longer than the other. "
                "Make each gate a whole number of periods long"
            )
        if check and check.has_wrong_period:
            warnings.append(
                "the photons are modulated at a period that is not the model's, possibly before the alarm. "
                "Correct modulation.period, or use --reference-channel"
            )
        if check and check.has_wrong_phase:
            phase_offset = math.remainder(options.phase_offset_s + check.estimate_error(), check.period)
            offsets = phase_offset, phase_offset - math.copysign(check.period / 2, phase_offset)
            texts = [f"{x * 1e6:.4g}us" if estimator.lifetime_s else f"{x:.4g} lifetimes" for x in offsets]
            warnings.append(
                "the modulation phase is wrong, possibly before the alarm too. The photons suggest "
                f"--phase-offset={texts[0]} or, with the opposite sign of the estimates, {texts[1]}. "
                "If the modulation has its own clock, use --reference-channel"
            )
        return cls(counts, phase_offset, tuple(warnings))

    def to_dict(self) -> dict[str, Any]:
        return {"dropped_photons": self.dropped_photons, "phase_offset": self.phase_offset}

    def format_lines(self) -> list[str]:
        counts = self.dropped_photons.items()
        entries = ", ".join(f"{count} {reason.replace('_', ' ')}" for reason, count in counts if count)
        return [f"Photons dropped: {entries}."] if entries else []
