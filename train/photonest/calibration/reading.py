"""Reads a recording into a histogram in one pass. Its first photons give the tick and the cable offset."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from photonest.calibration.detector_pairs import compensate_offset, locate_offset
from photonest.calibration.histogram import SegmentedHistogram, detect_tick, make_edges
from photonest.calibration.phase_delays import PhaseDelayEncoder
from photonest.model.marking import Marking
from photonest.physics.apparatus import Apparatus
from photonest.readers.source import PhotonBatch, Source, concatenate_batches
from photonest.streaming.tag_options import TagOptions
from photonest.support.arrays import Float64Array, Int64Array
from photonest.support.errors import BadDataError, describe_bad_delay
from photonest.support.progress import Progress
from photonest.support.timebase import compute_lifetimes_per_unit

MIN_DELAY_COUNT = 1000
_PREFIX_LENGTH = 2**21
_WRONG_PHASE_MESSAGE = (
    "the count rate changes within a half period, so the modulation does not switch when expected; "
    "check modulation.period, --reference-channel and --phase-offset"
)
_PAIR_ROWS = {1: np.array([[0, 1], [2, 0]]), 2: np.array([[0, 1], [2, 3]])}
"""For each port count, the row of `compute_pair_probabilities` by the first and the last detector."""
DelayBlock = tuple[NDArray[Any], Int64Array | None, float]
"""Delays in the source's unit, their rows in the histogram, and the fraction that has been read."""


@dataclass(frozen=True)
class Measurement:
    """A recording's histogram. Times are in lifetimes."""

    edges: Float64Array
    """The lower edge of each bin."""
    counts: Int64Array
    """Segments x rows x bins. The rows are the detector pairs of one phase after another."""
    tick: float
    compensated_offset: float = 0.0
    """Already subtracted from the second detector's tags."""
    is_offset_located: bool = False
    """Whether `compensated_offset` comes from a feature of the cross-correlation."""
    errors: tuple[str, ...] = ()


def measure_delays(
    source: Source, apparatus: Apparatus, lifetime_s: float | None, options: TagOptions, progress: Progress
) -> Measurement:
    """Read `source` to its end.

    Args:
        source: delays or time tags.
        apparatus: sets the bin widths and the range of the cable offset.
        lifetime_s: the lifetime in seconds, if known.
        options: the modulation's reference, and the gates.
        progress: called with the fraction that has been read.
    """
    lifetimes_per_unit, modulation = (
        compute_lifetimes_per_unit(source.unit_s, lifetime_s),
        apparatus.marking.modulation,
    )
    has_pairs = source.channel_count == apparatus.get_detector(apparatus.midpoint).detectors == 2
    prefix, prefix_length = [], 0
    for batch in source.batches:
        prefix.append(concatenate_batches([batch]))  # A copy: the source reuses its arrays.
        prefix_length += batch.values.size
        if prefix_length >= _PREFIX_LENGTH:
            break
    if prefix_length <= MIN_DELAY_COUNT:
        raise BadDataError(f"calibration needs more than {MIN_DELAY_COUNT} photons, got {prefix_length}")
    batches: Iterable[PhotonBatch] = chain(prefix, source.batches)
    offset, is_located = 0, False
    merged = concatenate_batches(prefix)
    if has_pairs:
        first, second = (merged.values[merged.channels == channel] for channel in (0, 1))
        offset, is_located = _select_offset(first, second, apparatus, lifetimes_per_unit)
        if offset:
            batches, prefix = compensate_offset(batches, offset), list(compensate_offset(prefix, offset))
    pair_rows = _PAIR_ROWS[apparatus.marking.channel_count] if has_pairs else None
    pair_count = 1 if pair_rows is None else int(pair_rows.max()) + 1
    encoders = []

    def iterate_rows(batches: Iterable[PhotonBatch]) -> Iterator[DelayBlock]:
        if not (modulation or options.has_gates):
            yield from _iterate_delays(batches, source, pair_rows)
            return
        marking, spacing = Marking(modulation, 1 + has_pairs), np.ptp(merged.values) / len(merged.values)
        encoders.append(PhaseDelayEncoder(marking, options, lifetimes_per_unit, lifetime_s, spacing))
        for delays, first_marks, marks, fraction_read in encoders[-1].iterate_delays(batches):
            phases, channels = np.divmod(marks, marking.channel_count)
            pairs = 0 if pair_rows is None else pair_rows[first_marks % 2, channels]
            yield delays, phases * pair_count + pairs, fraction_read

    blocks = [delays for delays, _, _ in iterate_rows(prefix)]
    if sum(map(len, blocks)) < MIN_DELAY_COUNT:
        raise BadDataError(
            f"fewer than {MIN_DELAY_COUNT} delays remain between gaps and the cable offset"
            + ", and within gates" * options.has_gates
        )
    tick = _select_tick(np.concatenate(blocks), apparatus, lifetimes_per_unit)
    histogram = SegmentedHistogram(make_edges(apparatus, tick), pair_count * apparatus.marking.phase_count)
    for delays, pairs, fraction_read in iterate_rows(batches):
        progress("Reading", fraction_read)
        histogram.add_delays(delays.astype(np.float64) * lifetimes_per_unit, pairs)
    check = encoders[-1].phase_check if encoders else None
    errors = (_WRONG_PHASE_MESSAGE,) if check and (check.has_wrong_phase or check.has_wrong_period) else ()
    if (
        modulation
        and not histogram.counts.reshape(-1, 2, histogram.counts[0].size // 2).any(axis=(0, 2)).all()
    ):
        raise BadDataError(
            "one phase of the modulation has no photons; check modulation.period and the gates"
        )
    return Measurement(
        histogram.edges, histogram.counts, tick, offset * lifetimes_per_unit, is_located, errors
    )


def _select_tick(delays: NDArray[Any], apparatus: Apparatus, lifetimes_per_unit: float) -> float:
    tick = detect_tick(delays.astype(np.float64) * lifetimes_per_unit, apparatus.midpoint["tick"])
    if tick or delays.dtype.kind == "f":
        return tick
    return int(np.gcd.reduce(delays)) * lifetimes_per_unit


def _select_offset(
    first: NDArray[np.int64], second: NDArray[np.int64], apparatus: Apparatus, lifetimes_per_unit: float
) -> tuple[int, bool]:
    """The offset to compensate, which aligns the two detectors' grids, and whether it was located."""
    if min(len(first), len(second)) < 2:
        raise BadDataError(f"the selected channels begin with {len(first)} and {len(second)} photons")
    offset, located = apparatus.midpoint["cable_offset"] / lifetimes_per_unit, None
    for parameter in apparatus.varied:
        if parameter.name == "cable_offset":
            low, high = parameter.low / lifetimes_per_unit, parameter.high / lifetimes_per_unit
            located = locate_offset(first, second, low, high, 1 / lifetimes_per_unit)
            offset = offset if located is None else min(max(located, low), high)
    step = int(np.gcd.reduce(np.append(np.diff(first), np.diff(second)))) or 1
    phase = int(second[0] - first[0]) % step
    return phase + step * round((offset - phase) / step), located is not None


def _iterate_delays(
    batches: Iterable[PhotonBatch], source: Source, pair_rows: Int64Array | None
) -> Iterator[DelayBlock]:
    """Yield the delays between consecutive photons. None spans a gap."""
    previous: list[PhotonBatch] = []
    delay_count = 0
    for batch in batches:
        if source.holds == "delays":
            delays = batch.values.ravel()
            for index in np.flatnonzero(~(np.isfinite(delays) & (delays >= 0)))[:1]:
                reason = describe_bad_delay(float(delays[index]))
                raise BadDataError(f"delay {delay_count + index} (counting from 0): {reason}")
            delay_count += len(delays)
            yield delays, None, batch.fraction_read
            continue
        joined = concatenate_batches([batch] if batch.gap_before else [*previous, batch])
        tags, channels = joined.values, joined.channels
        previous = [joined.select(slice(-1, None))]
        pairs = None if pair_rows is None or channels is None else pair_rows[channels[:-1], channels[1:]]
        yield np.diff(tags), pairs, batch.fraction_read
