"""Time tags with channels to delay words, with modulation phases, channel marks and gates."""

import math
from fractions import Fraction
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from photonest.model.delay_code import Ticks
from photonest.model.marking import Marking
from photonest.streaming import encoder_kernel as kernel
from photonest.streaming.tag_options import MIN_GATE_LIFETIMES, TagOptions, describe_short_gate
from photonest.support.arrays import Int64Array
from photonest.support.errors import BadDataError, ChannelSelectionError, PhotonestError
from photonest.support.jit import HAS_NUMBA

_STATE_DTYPE = np.dtype([(name, np.int64) for name in kernel.STATE_FIELDS])
_FIELD_INDICES = {name: index for index, name in enumerate(kernel.STATE_FIELDS)}
_EMPTY: Int64Array = np.empty(0, np.int64)
_NO_PROBE_ROWS: Int64Array = np.empty((0, 3), np.int64)
_NO_WORDS: Ticks = np.empty(0, np.uint32)
_REFERENCE_SCALE = 2**16
_MAX_GATES_PER_STEP = 2**16


class EncodedTags(NamedTuple):
    words: Ticks
    """The `prefix`, then a word for each accepted photon except the first of each phase."""
    times: Int64Array
    """The arrival times of the new words' photons."""
    probe_rows: Int64Array
    blocks: Int64Array
    """The input of `PhaseCheck`, valid until the next call."""

    @property
    def open_ticks(self) -> Int64Array:
        """Probes x 2 phases: the time on the phase's clock since its last photon, saturated like a delay.

        Before a phase's first photon, it counts from the start of the stream or the last gap. A model
        without modulation has only column 0.
        """
        return self.probe_rows[:, :2]

    @property
    def exposures(self) -> Int64Array:
        """For each probe, the total time during which the clocks have run, in the input's unit."""
        return self.probe_rows[:, 2]


class TagEncoder:
    """Encodes one stream. `encode` changes no state until `commit` is called.

    Args:
        marking: The model's modulation and channel count.
        tick: The unit of the words' delays, in lifetimes.
        tick_bits: The width of a word's delay.
        options: Options that `TagOptions.check_model` has accepted.
        lifetimes_per_unit: The input's unit of time, in lifetimes.
        lifetime_s: The lifetime in seconds, if known.
    """

    def __init__(
        self,
        marking: Marking,
        tick: float,
        tick_bits: int,
        options: TagOptions,
        lifetimes_per_unit: float,
        lifetime_s: float | None,
    ) -> None:
        self._options, self._marking, self._lifetime_s = options, marking, lifetime_s
        self._time_per_unit = lifetimes_per_unit * (lifetime_s or 1.0)
        settings = {"tick_bits": tick_bits, "channel_count": marking.channel_count}
        settings |= self._assign_roles() | self._configure_modulation(lifetimes_per_unit)
        settings |= self._configure_gates(lifetimes_per_unit) | {"max_step": 2**60 // settings["scale"]}
        self._ticks_per_subunit = lifetimes_per_unit / tick / settings["scale"]
        self._state = np.array([settings.get(name, 0) for name in kernel.STATE_FIELDS], np.int64)
        self._next_state = self._state.copy()
        self._next_record = self._next_state.view(_STATE_DTYPE)
        self._blocks = np.empty((0, kernel.BLOCK_COLUMNS), np.int64)
        self._no_blocks = self._blocks
        self._needs_channels = bool(options.control_channels) or marking.channel_count > 1

    @property
    def photon_count(self) -> int:
        """Tags of the detectors, including dropped ones."""
        return self._get_field("photon_count")

    @property
    def ungated_count(self) -> int:
        """Photons that were dropped outside gates."""
        return self._get_field("ungated_count")

    @property
    def unreferenced_count(self) -> int:
        """Photons that were dropped before the first reference tag, or after the reference had stopped."""
        return self._get_field("unreferenced_count")

    @property
    def exposure(self) -> int:
        """The total time during which the clocks have run, in the input's unit."""
        return self._get_field("exposure")

    @property
    def time(self) -> int | None:
        """The last tag or `until`. None at the start and after a gap."""
        return self._get_field("time") if self._get_field("is_started") else None

    @property
    def is_reference_missing(self) -> bool:
        """Whether photons are being dropped because the reference has not started, or has stopped."""
        return self._get_field("time") >= self._get_field("reference_deadline") and self.time is not None

    def encode(
        self,
        tags: Int64Array,
        channels: Int64Array | None = None,
        until: int | None = None,
        probes: Int64Array = _EMPTY,
        prefix: Ticks = _NO_WORDS,
    ) -> EncodedTags:
        """Encode the stream's next tags. All arrays must be contiguous.

        Args:
            tags: Non-decreasing times in the input's unit.
            channels: The channel of each tag. Needed for channel marks, a reference or gate tags.
            until: A time up to which there are no further tags.
            probes: Ascending times, from `time` to the last tag or `until`, at which to read the clocks.
                A probe follows the tags that have the same time.
            prefix: Words to copy in front of the new ones.

        Raises:
            BadDataError: Time steps backwards, a channel is unknown, the spacing of the reference tags is
                no multiple of the period, or a gate is too short.
        """
        tag_count, prefix_length, probe_rows = len(tags), len(prefix), _NO_PROBE_ROWS
        if channels is None and self._needs_channels and tag_count:
            raise PhotonestError(
                "the model or the options need each tag's channel: feed_tags(tags, channels)"
            )
        if until is not None or len(probes):
            self._check_times(tags, until, probes)
            probe_rows = np.empty((len(probes), 3), np.int64)
        if len(self._blocks) <= tag_count // kernel.BLOCK_PHOTONS:
            self._blocks = np.empty((tag_count // kernel.BLOCK_PHOTONS + 1, kernel.BLOCK_COLUMNS), np.int64)
        words, times = np.empty(prefix_length + tag_count, np.uint32), np.empty(tag_count, np.int64)
        words[:prefix_length], self._next_state[:] = prefix, self._state
        result, count, block_count = (kernel.encode_tags if HAS_NUMBA else _interpret_kernel)(
            self._next_record,
            self._roles,
            tags,
            _EMPTY if channels is None else channels,
            probes,
            kernel.NEVER if until is None else until,
            self._ticks_per_subunit,
            words[prefix_length:],
            times,
            probe_rows,
            self._blocks,
        )
        if result:
            raise self._create_error(result, count, tags, channels)
        if count < tag_count:
            words, times = words[: prefix_length + count], times[:count]
        blocks = self._blocks[:block_count] if block_count else self._no_blocks
        return EncodedTags(words, times, probe_rows, blocks)

    def commit(self) -> None:
        """Continue after the tags of the last call of `encode`, which must have succeeded."""
        self._state[:] = self._next_state

    def mark_gap(self) -> None:
        """Restart the clocks, and wait for the next reference tag and gate tag, since some may be lost."""
        self._state[_FIELD_INDICES["is_started"]] = 0

    def _get_field(self, name: str) -> int:
        return self._state.item(_FIELD_INDICES[name])

    def _assign_roles(self) -> dict[str, int]:
        options, channel_count = self._options, self._marking.channel_count
        detectors = options.detector_channels or (range(channel_count) if channel_count > 1 else ())
        roles = {channel: index % channel_count for index, channel in enumerate(detectors)}
        roles |= dict(zip(options.gate_channels, (kernel.GATE_OPEN, kernel.GATE_CLOSE), strict=False))
        if options.reference_channel is not None:
            roles[options.reference_channel] = kernel.REFERENCE
        if len(roles) < len(detectors) + len(options.control_channels):
            raise PhotonestError(f"give the channels of the model's {channel_count} detectors with `channel`")
        other_role = kernel.IGNORED if options.detector_channels else kernel.UNKNOWN if detectors else 0
        channels = range(min(roles, default=0), max(roles, default=-1) + 1)
        self._roles = np.array([roles.get(channel, other_role) for channel in channels], np.int64)
        return {"first_channel": channels.start, "other_role": other_role}

    def _configure_modulation(self, lifetimes_per_unit: float) -> dict[str, int]:
        if not (modulation := self._marking.modulation):
            return {"scale": 1}
        period, has_reference = (
            modulation.period / lifetimes_per_unit,
            self._options.reference_channel is not None,
        )
        fraction = _approximate_period(period)
        quarter, scale = fraction.numerator, 4 * fraction.denominator
        if has_reference:
            scale = min(_REFERENCE_SCALE, 2**58 // math.ceil(period))
            quarter = round(period * scale / 4)
        offset = round(math.remainder(self._options.phase_offset_s / self._time_per_unit, period))
        settings = {"scale": scale, "quarter": quarter, "nominal_quarter": quarter}
        return settings | {"phase_offset": offset, "has_reference": has_reference}

    def _configure_gates(self, lifetimes_per_unit: float) -> dict[str, int]:
        options = self._options
        settings = {
            "has_gate_tags": bool(options.gate_channels),
            "gate_length": round((options.gate_length_s or 0) / self._time_per_unit),
            "gate_offset": round(options.gate_offset_s / self._time_per_unit),
            "min_gate_length": int(0.999 * MIN_GATE_LIFETIMES / lifetimes_per_unit),
        }
        if options.gate_length_s and not 0 < settings["gate_length"] < 2**60:
            raise PhotonestError(f"the tags' unit cannot count a gate length of {options.gate_length_s:g} s")
        if options.gate_period_s:
            period = _approximate_period(options.gate_period_s / self._time_per_unit)
            settings |= {"gate_numerator": period.numerator, "gate_denominator": period.denominator}
            settings["max_gate_step"] = min(math.ceil(_MAX_GATES_PER_STEP * period), kernel.NEVER)
        return settings

    def _check_times(self, tags: Int64Array, until: int | None, probes: Int64Array) -> None:
        last_time = tags.item(-1) if len(tags) else self.time
        if until is not None and last_time is not None and until < last_time:
            raise BadDataError(f"until must not precede the last tag or until, {last_time}, got {until}")
        if len(probes):
            start, end = self.time, last_time if until is None else until
            is_inside = (
                end is not None and probes.item(-1) <= end and (start is None or probes.item(0) >= start)
            )
            if not is_inside or (len(probes) > 1 and (probes[1:] < probes[:-1]).any()):
                raise ValueError(f"probes must ascend from {start} to {end}, got {probes}")

    def _create_error(self, result: int, index: int, tags: Int64Array, channels: Any) -> BadDataError:
        state, unit = self._next_record[0], "s" if self._lifetime_s else "lifetimes"
        position = f"tag {self._get_field('tag_count') + index} (counting from 0)"
        duration = state["error_value"] * self._time_per_unit
        if result == kernel.BACKWARD_STEP:
            return BadDataError(f"time steps backwards at {position}, from {state['time']} to {tags[index]}")
        if result == kernel.UNKNOWN_CHANNEL:
            return ChannelSelectionError(
                f"{position} is on channel {channels[index]}. Give the channels of the model's "
                f"{self._marking.channel_count} detectors with `channel`, in the order of the experiment file"
            )
        if result == kernel.SHORT_GATE:
            return BadDataError(f"{position}: {describe_short_gate(duration, self._lifetime_s or 1.0)}")
        period = 4 * state["nominal_quarter"] / state["scale"] * self._time_per_unit
        return BadDataError(
            f"{position}: the reference tags are {duration:.6g} {unit} apart, which is no multiple of the "
            f"model's modulation period, {period:.6g} {unit}. The reference must mark the start of the "
            "positive half of every period, or of every n-th"
        )


def _approximate_period(period: float) -> Fraction:
    """Return the simplest fraction within rounding error of `period`, so that the error cannot accumulate."""
    if not 1 <= period < 2**56:
        raise PhotonestError(f"a period must be from 1 to 2**56 units of the time tags, got {period:g}")
    max_bits = min(16, (58 - math.ceil(period).bit_length()) // 2)
    for bits in range(max_bits + 1):
        fraction = Fraction(period).limit_denominator(2**bits)
        if abs(fraction - period) <= 1e-15 * period:
            break
    return fraction


def _interpret_kernel(records: Any, *arguments: Any) -> tuple[int, int, int]:
    """Run the kernel without Numba, on Python integers, which are much faster than NumPy's scalars."""
    state = SimpleNamespace(**dict(zip(kernel.STATE_FIELDS, records[0].item(), strict=True)))
    result = kernel.encode_tags([state], *(array.tolist() for array in arguments[:4]), *arguments[4:])
    records[0] = tuple(vars(state).values())
    return result
