"""The options that give time tags their meaning: detector channels, the modulation's reference, and gates."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

from photonest.model.bundle import Bundle
from photonest.model.marking import Marking
from photonest.support.errors import BadDataError, PhotonestError
from photonest.support.timebase import Duration, parse_seconds, parse_signed_seconds

MIN_GATE_LIFETIMES = 200
"""In a shorter gate, the emitter's transient and the delays that span two gates bias the estimates."""
Channels = int | Sequence[int] | None


@dataclass(frozen=True)
class TagOptions:
    """The keywords of `Estimator` with the same names, validated. Durations are in seconds."""

    detector_channels: tuple[int, ...] = ()
    reference_channel: int | None = None
    gate_channels: tuple[int, ...] = ()
    gate_period_s: float | None = None
    gate_length_s: float | None = None
    gate_offset_s: float = 0.0
    phase_offset_s: float = 0.0

    @classmethod
    def parse(
        cls,
        channel: Channels,
        reference_channel: int | None,
        gate_channel: Channels,
        gate_period: Duration | None,
        gate_length: Duration | None,
        gate_offset: Duration | None,
        phase_offset: Duration | None,
    ) -> "TagOptions":
        options = cls(
            _parse_channels(channel, "channel"),
            next(iter(_parse_channels(reference_channel, "reference_channel", max_count=1)), None),
            _parse_channels(gate_channel, "gate_channel", max_count=2),
            None if gate_period is None else parse_seconds(gate_period, "gate period"),
            None if gate_length is None else parse_seconds(gate_length, "gate length"),
            parse_signed_seconds(gate_offset or 0.0, "gate offset"),
            parse_signed_seconds(phase_offset or 0.0, "phase offset"),
        )
        channels = [*options.detector_channels, *options.control_channels]
        if len(set(channels)) < len(channels):
            raise PhotonestError(f"the detector, reference and gate channels must differ, got {channels}")
        options._check_gates()
        return options

    @property
    def has_gates(self) -> bool:
        return bool(self.gate_channels or self.gate_period_s)

    @property
    def gate_pause_s(self) -> float:
        """The time between periodic gates. 0 without them."""
        return self.gate_period_s - (self.gate_length_s or 0.0) if self.gate_period_s else 0.0

    @property
    def control_channels(self) -> tuple[int, ...]:
        """The channels whose tags are not photons."""
        return (*([] if self.reference_channel is None else [self.reference_channel]), *self.gate_channels)

    def check_model(self, marking: Marking, lifetime_s: float | None) -> None:
        """Raise `PhotonestError` unless these options suit a model with `marking`."""
        detector_count = len(self.detector_channels)
        if not marking.modulation and (self.reference_channel is not None or self.phase_offset_s):
            raise PhotonestError(
                "--reference-channel and --phase-offset need a model with a [modulation]; this one has none"
            )
        if marking.channel_count > 1 and detector_count not in (0, marking.channel_count):
            raise PhotonestError(
                f"the model distinguishes {marking.channel_count} detectors, but --channel lists "
                f"{detector_count}. List one channel for each, in the order of the experiment file"
            )
        if (self.has_gates or self.phase_offset_s) and lifetime_s is None:
            raise PhotonestError(
                "gates and a phase offset need the emitter's lifetime, such as --lifetime 26ns "
                "(in Python, lifetime='26ns')"
            )
        if self.gate_length_s and lifetime_s and self.gate_length_s < MIN_GATE_LIFETIMES * lifetime_s * 0.999:
            raise PhotonestError(describe_short_gate(self.gate_length_s, lifetime_s))

    def check_origin(self, marking: Marking, has_shifted_origin: bool) -> None:
        """Raise `BadDataError` if periods count from time 0, but the reader has shifted the times."""
        counts_from_zero = self.gate_period_s or (marking.modulation and self.reference_channel is None)
        if counts_from_zero and has_shifted_origin:
            raise BadDataError(
                "periods cannot count from time 0, because the reader has shifted the times: the clock "
                "restarts in a later file, or the times exceed 2^61 ticks. Estimate each file alone, or use "
                "--reference-channel and --gate-channel"
            )

    def describe_need_for_tags(self, bundle: Bundle) -> str:
        """Return the error message for delays given to a marked model, or with gates."""
        if bundle.marking.channel_count > 1:
            reason = "the model distinguishes its detectors, so it needs time tags with their channels"
        elif bundle.marking.modulation:
            reason = "the model has a modulation, so it needs time tags, from which it takes the phase"
        else:
            reason = "gates need time tags"
        return f"{reason}; delays are not enough (in Python, call feed_tags)"

    def _check_gates(self) -> None:
        period_s, length_s, has_close_channel = self.gate_period_s, self.gate_length_s, self.gate_channels[1:]
        if period_s and self.gate_channels:
            raise PhotonestError("gates come from --gate-period or from --gate-channel, not from both")
        if not self.has_gates and (length_s or self.gate_offset_s):
            raise PhotonestError("--gate-length and --gate-offset need --gate-period or --gate-channel")
        if has_close_channel and length_s:
            raise PhotonestError("the second gate channel closes each gate, so leave out --gate-length")
        if self.has_gates and not has_close_channel and not length_s:
            raise PhotonestError("gates need --gate-length, or a second gate channel that closes them")
        if period_s and length_s and length_s > period_s:
            raise PhotonestError(f"the gate length, {length_s:g} s, exceeds the gate period, {period_s:g} s")
        if self.gate_channels and self.gate_offset_s < 0:
            raise PhotonestError(
                f"a gate cannot open before its tag, got an offset of {self.gate_offset_s:g} s"
            )


def describe_short_gate(length_s: float, lifetime_s: float) -> str:
    return (
        f"a gate of {length_s:g} s ({length_s / lifetime_s:.3g} lifetimes) is too short: the model assumes "
        f"a steady state, which needs gates of at least {MIN_GATE_LIFETIMES} lifetimes"
    )


def _parse_channels(channels: Channels, label: str, max_count: int = 2**16) -> tuple[int, ...]:
    if channels is None:
        return ()
    values = list(channels) if hasattr(channels, "__len__") else [channels]  # type: ignore[arg-type]
    if not all(isinstance(value, Integral) and abs(int(value)) < 2**20 for value in values):
        raise PhotonestError(f"{label} must hold channel numbers, got {channels!r}")
    if len(values) > max_count:
        raise PhotonestError(f"{label} takes at most {max_count} of them, got the channels {channels!r}")
    return tuple(map(int, values))
