"""Inspects a file in constant memory: one pass for the counts, one for g2, and one for a model."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeVar

import numba
import numpy as np

from photonest.inspection.channels import ChannelStatistics
from photonest.inspection.correlation import SIDE_BINS, Correlator, find_center_bins, find_pulse_period_bins
from photonest.inspection.suitability import Suitability, evaluate_suitability
from photonest.model.serialization import Model, open_model
from photonest.readers.formats import Input, get_input_paths, open_contents, open_source
from photonest.readers.options import SYNC, ReadOptions, format_channel_name
from photonest.readers.records import MAX_TICK, PICOSECOND, RecordCounter, Records, TagRecording
from photonest.readers.source import ChannelNumbers, Holds, Source
from photonest.readers.statistics import ReadStatistics
from photonest.readers.times import compute_record_times
from photonest.runs.keywords import EstimatorKeywords
from photonest.runs.run import Run
from photonest.support.arrays import Int64Array
from photonest.support.errors import BadDataError, ChannelSelectionError, PhotonestError, describe_bad_delay
from photonest.support.files import require_file
from photonest.support.progress import Progress, ignore_progress
from photonest.support.timebase import Duration, parse_seconds

if TYPE_CHECKING:
    from typing_extensions import Unpack

G2_SPAN_S = 500e-9
_DELAY_TICK_LIFETIMES = 1e-6
_MAX_SPAN_DELAYS = 200
"""The search for slow pulses spans no more mean delays than this, which bounds its pairs per photon."""
_MIN_ACTIVE_FRACTION = 0.05
_DEFAULT_OPTIONS = ReadOptions()
Block = TypeVar("Block")


@dataclass(frozen=True)
class Inspection:
    """The result of `inspect_file`. Times are in ticks. Delays are accumulated into tags, the first at 0."""

    format: str
    """The name of the file format."""
    holds: Holds
    tick: float
    """In seconds if `in_seconds`, else in lifetimes."""
    in_seconds: bool
    sync_period_s: float | None
    """Set if the file counts sync pulses and a fine time since each. Its times are then in picoseconds."""
    fine_tick_s: float | None
    channels: dict[int, ChannelStatistics]
    """Each channel's photon count, delay histogram and faults."""
    selected_channels: tuple[int, ...]
    offsets_s: Mapping[int, float]
    out_of_order: int
    """Records that are earlier than the one before, which is of another channel."""
    first_ticks: list[int]
    """Like `last_tick`, in the file's ticks, of the selected channels or else of all except sync."""
    last_tick: int
    duration_ticks: int
    statistics: ReadStatistics
    notes: list[str]
    control_channels: tuple[int, ...] = ()
    pair: tuple[int, int] = (0, 0)
    correlator: Correlator | None = None
    pulse_period_ticks: float | None = None
    """The period of a pulsed source, if g2 shows one."""
    offset_ticks: float | None = None
    """Add this to the second channel of `pair`, in addition to `offsets_s`, to align it with the first."""
    offset_sigma_ticks: float | None = None
    suitability: Suitability | None = None
    """Whether the data suit the model, if one was given."""
    damage: str | None = None
    """The error at which reading stopped. The other fields describe the data before it."""


class DamagedRecordingError(BadDataError):
    """A recording is damaged after its first photon. `inspection` describes the data before the damage."""

    def __init__(self, message: str, inspection: Inspection) -> None:
        super().__init__(message)
        self.inspection = inspection


def inspect_file(
    path: Input,
    options: ReadOptions = _DEFAULT_OPTIONS,
    *,
    model: Model | None = None,
    lifetime: Duration | None = None,
    detectors: int | None = None,
    g2_span: Duration = G2_SPAN_S,
    progress: Progress = ignore_progress,
    **estimator_keywords: "Unpack[EstimatorKeywords]",
) -> Inspection:
    """Measure a recording's channels, rates, dead time, detector offset and faults.

    Args:
        path: A file, the files of one recording in time order, or arrays, as in `estimate_file`.
        options: How to read the file.
        model: A model to check against the data.
        lifetime: The emitter's lifetime, if `model` does not state it: text such as "26 ns", or seconds.
        detectors: The number of detectors that feed the selected channels. By default, one per channel.
        g2_span: The longest lag in g2: text such as "500 ns", or seconds.
        progress: Called with the name of each pass and the fraction done.
        **estimator_keywords: `phase_offset`, `gate_period`, `gate_length` and `gate_offset`, for `model`.

    Returns:
        The measurements, which `wording.as_json` and `wording.as_text` format.

    Raises:
        DamagedRecordingError: The recording is damaged. The error holds the inspection of what precedes.
    """
    paths, span_s = get_input_paths(path), parse_seconds(g2_span, "span of g2")
    if hasattr(path, "read"):
        raise PhotonestError("inspect_file reads its input twice, so `path` cannot be an open stream")
    for input_path in paths:
        require_file(input_path)
    message_prefix = f"{paths[0]}: " if len(paths) == 1 else ""
    bundle = None if model is None else open_model(model)[0]
    try:
        inspection = _count_records(path, options, progress)
        inspection = _correlate_channels(path, options, inspection, span_s, progress)
    except BadDataError as error:
        raise BadDataError(f"{message_prefix}{error}") from error
    if bundle is not None:
        run = Run(bundle, "software", None, None, lifetime, detectors, options, **estimator_keywords)
        options = replace(run.read_options, require_all_channels=False)
        inspection = replace(inspection, suitability=_check_model(path, options, inspection, run))
    if inspection.damage:
        raise DamagedRecordingError(message_prefix + inspection.damage, inspection)
    return inspection


def _check_model(path: Input, options: ReadOptions, inspection: Inspection, run: Run) -> Suitability:
    step_ticks = min(inspection.channels[number].step_ticks for number in inspection.pair)
    step_s = (inspection.fine_tick_s or inspection.tick * step_ticks) * inspection.in_seconds
    errors: list[str] = []
    try:
        with open_source(path, options) as source:
            source = replace(source, batches=_stop_at_error(source.batches, errors))
            suitability = evaluate_suitability(run, source, step_s)
    except BadDataError as error:
        suitability = Suitability([str(error)], {})
    if errors and errors != [inspection.damage]:
        suitability = Suitability(errors, {})
    if inspection.pulse_period_ticks and suitability.reasons:
        suitability.reasons.append("the source is pulsed, and models describe continuous drive")
    return suitability


def _stop_at_error(blocks: Iterator[Block], errors: list[str]) -> Iterator[Block]:
    """Yield `blocks` until one raises `BadDataError`, whose message is appended to `errors`."""
    try:
        yield from blocks
    except ChannelSelectionError:
        raise
    except BadDataError as error:
        errors.append(str(error))


@contextmanager
def _open_recording(path: Input, options: ReadOptions) -> Iterator[tuple[TagRecording, Source | None]]:
    with open_contents(path, options) as contents:
        yield (_accumulate_delays(contents), contents) if isinstance(contents, Source) else (contents, None)


def _accumulate_delays(delays: Source) -> TagRecording:
    tick = _DELAY_TICK_LIFETIMES if delays.unit_s is None else PICOSECOND

    def iter_blocks() -> Iterator[Records]:
        last_tag, count = 0, 0
        for batch in delays.batches:
            values = batch.values.astype(float).ravel()
            is_valid = np.isfinite(values) & (values >= 0)
            values, invalid_values = np.split(values, [len(values) if is_valid.all() else is_valid.argmin()])
            if len(values) and not count:
                yield Records(np.zeros(1, np.int64), np.zeros(1, np.int32))
            ticks = np.rint(np.minimum(values, MAX_TICK) * ((delays.unit_s or 1) / tick))
            if last_tag + ticks.sum() > MAX_TICK:
                raise BadDataError("the delays add up to more than 2^62 ticks; check their unit")
            tags = last_tag + ticks.astype(np.int64).cumsum()
            yield Records(tags, np.zeros(len(tags), np.int32), count + 1, batch.fraction_read)
            last_tag, count = int(tags[-1]) if len(tags) else last_tag, count + len(tags)
            if len(invalid_values):
                reason = describe_bad_delay(invalid_values[0])
                raise BadDataError(f"delay {count} (counting from 0): {reason}")

    return TagRecording(delays.format, tick, iter_blocks())


def _count_records(path: Input, options: ReadOptions, progress: Progress) -> Inspection:
    channels: dict[int, ChannelStatistics] = defaultdict(ChannelStatistics)
    first_ticks: list[int] = []
    last_tick = losses = out_of_order = 0
    previous = np.array([-MAX_TICK, SYNC])
    errors: list[str] = []
    with _open_recording(path, options) as (recording, delays):
        statistics = ReadStatistics(unplaced_losses=list(recording.unplaced_losses))
        counter = RecordCounter(statistics)
        for records, times in _iter_timed_records(recording, errors):
            loss_indices = [index for index, _ in records.losses]
            for number in counter.add(records):
                indices = np.flatnonzero(records.channels == number)
                segments = losses + np.searchsorted(loss_indices, indices, side="right")
                channels[number].add(times[indices], records.first_record + indices, segments)
            losses += len(loss_indices)
            selected = options.channels
            is_selected = np.isin(records.channels, selected) if selected else records.channels < SYNC
            if len(ticks := records.ticks[is_selected]):
                first_ticks, last_tick = [*first_ticks, *ticks[:3].tolist()][:3], int(ticks[-1])
            out_of_order += _count_out_of_order(records.ticks, records.channels, previous)
            progress("Counting", records.fraction_read)
    if errors and (not channels or set(options.channels) - channels.keys()):
        raise BadDataError(errors[0])
    if delays:
        statistics.dropped.update(delays.statistics.dropped)
    if not channels.keys() - options.control_channels.values():
        raise BadDataError("the recording holds no photons")
    for number in set(options.channels) - channels.keys():
        raise BadDataError(f"channel {format_channel_name(number)} holds no photons. {counter.describe()}")
    ends = [tick for channel in channels.values() for tick in (channel.first_ticks[0], channel.last_tick)]
    return Inspection(
        format=recording.format,
        holds="delays" if delays else "tags",
        tick=recording.unit_s,
        in_seconds=not delays or delays.unit_s is not None,
        sync_period_s=recording.fine_tick_s and recording.tick_s,
        fine_tick_s=recording.fine_tick_s,
        channels=dict(sorted(channels.items())),
        selected_channels=options.channels,
        offsets_s=options.offsets_s,
        out_of_order=out_of_order,
        first_ticks=first_ticks,
        last_tick=last_tick,
        duration_ticks=max(ends) - min(ends),
        statistics=statistics,
        notes=list(recording.warnings),
        control_channels=tuple(options.control_channels.values()),
        damage=errors[0] if errors else None,
    )


def _iter_timed_records(recording: TagRecording, errors: list[str]) -> Iterator[tuple[Records, Int64Array]]:
    timed_blocks = ((block, compute_record_times(recording, block)) for block in recording.blocks)
    return _stop_at_error(timed_blocks, errors)


@numba.njit(cache=True)
def _count_out_of_order(ticks: Int64Array, channels: ChannelNumbers, previous: Int64Array) -> int:
    """`previous` holds the last event's tick and channel, and is updated in place."""
    count, (last_tick, last_channel) = 0, previous
    for index in range(len(ticks)):
        if channels[index] <= SYNC:
            count += (ticks[index] < last_tick) & (channels[index] != last_channel)
            last_tick, last_channel = ticks[index], channels[index]
    previous[0], previous[1] = last_tick, last_channel
    return count


def _correlate_channels(
    path: Input, options: ReadOptions, inspection: Inspection, span_s: float, progress: Progress
) -> Inspection:
    first, second = pair = _select_pair(inspection)
    mean_ticks = inspection.duration_ticks / max(inspection.channels[number].photons for number in pair)
    span_ticks = span_s / inspection.tick if inspection.in_seconds else 10 * mean_ticks
    step = max(min(inspection.channels[number].step_ticks for number in pair), 1)

    def create_correlator(span: float) -> Correlator:
        span = min(span, _MAX_SPAN_DELAYS * mean_ticks, MAX_TICK / 4)
        bin_ticks = min(step * max(round(span / SIDE_BINS / step), 1), MAX_TICK // (4 * SIDE_BINS))
        return Correlator(bin_ticks, one_channel=first == second)

    offsets = {number: round(options.offsets_s.get(number, 0) / inspection.tick) for number in pair}
    fine, coarse = create_correlator(span_ticks), create_correlator(50 * span_ticks)
    with _open_recording(path, options) as (recording, _):
        for records, times in _iter_timed_records(recording, []):
            tags = [times[records.channels == number] + offsets[number] for number in pair]
            fine.add(*tags)
            coarse.add(*tags)
            progress("Correlating", records.fraction_read)
            if fine.is_full:
                break
    correlator, period_bins = fine, find_pulse_period_bins(fine.counts)
    if period_bins is None and (period_bins := find_pulse_period_bins(coarse.counts)):
        correlator = coarse
    center = None if first == second else find_center_bins(correlator.counts, period_bins)
    return replace(
        inspection,
        pair=pair,
        correlator=correlator,
        pulse_period_ticks=period_bins and period_bins * correlator.bin_ticks,
        offset_ticks=None if center is None else -center[0] * correlator.bin_ticks,
        offset_sigma_ticks=None if center is None else center[1] * correlator.bin_ticks,
    )


def _select_pair(inspection: Inspection) -> tuple[int, int]:
    """Return the first two selected channels, or else the two lowest active channels."""
    photons = {n: c.photons for n, c in inspection.channels.items() if n not in inspection.control_channels}
    # A sync line can outnumber the photons by far, so the reference is the second highest count.
    min_count = _MIN_ACTIVE_FRACTION * sorted(photons.values())[-2:][0]
    numbers = inspection.selected_channels or [n for n, count in photons.items() if count >= min_count]
    return numbers[0], numbers[:2][-1]
