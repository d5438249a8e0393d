"""Joins the files of a split recording, with a gap wherever their continuity is not established."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from photonest.readers.decoding import check_range
from photonest.readers.options import SYNC
from photonest.readers.records import MAX_TICK, Contents, Records, TagRecording
from photonest.readers.source import PhotonBatch, Source
from photonest.readers.statistics import ReadStatistics
from photonest.readers.tags import MAX_SKEW_S
from photonest.support.arrays import Int64Array
from photonest.support.errors import BadDataError, PhotonestError, prefix_data_errors
from photonest.support.files import require_file

MAX_BOUNDARY_DELAY_MEDIANS = 20
"""A longer delay between two files is a pause. An exponential delay is this long once in 10^6 times."""
_RECENT_EVENT_COUNT = 1000
_SYNC_PERIOD_TOLERANCE = 1e-5
"""Relative. The tagger measures the sync rate again for each T3 file."""

FileOpener = Callable[[Path], AbstractContextManager[Contents]]


@contextmanager
def open_split_recording(paths: Sequence[Path], open_file: FileOpener) -> Iterator[Contents]:
    """Open `paths` as one recording, with one file open at a time.

    Args:
        paths: Regular files in time order, each complete with its own header.
        open_file: Opens one of them.

    Returns:
        A context manager for the joined delays or records.
    """
    resolved_paths: set[Path] = set()
    for path in paths:
        require_file(path)
        if path.resolve() in resolved_paths:
            raise PhotonestError(f"{path} is listed twice; give each file of the recording once")
        resolved_paths.add(path.resolve())
    warnings: list[str] = []
    unplaced_losses: list[str] = []
    first_contents = None
    for path in paths:
        # An unreadable later file fails when it is reached, so that the data before it are kept.
        error_handler = suppress(BadDataError) if first_contents else prefix_data_errors(path.name)
        with error_handler, open_file(path) as contents:
            first_contents = first_contents or contents
            _check_compatible(first_contents, contents, paths[0], path)
            warnings += contents.warnings
            if isinstance(contents, TagRecording):
                unplaced_losses += [f"{loss} in {path.name}" for loss in contents.unplaced_losses]
    assert first_contents is not None
    joined = replace(first_contents, warnings=tuple(dict.fromkeys(warnings)))
    if isinstance(joined, TagRecording):
        blocks = _join_blocks(paths, open_file, joined.tick_s)
        yield replace(joined, blocks=blocks, unplaced_losses=unplaced_losses)
    else:
        joined = replace(joined, statistics=ReadStatistics())
        yield replace(joined, batches=_join_delays(paths, open_file, joined))


def _check_compatible(expected: Any, actual: Any, first_path: Path, path: Path) -> None:
    if type(expected) is not type(actual):
        raise PhotonestError(f"{first_path} and {path} are not one recording: only one holds timestamps")
    is_recording = isinstance(expected, TagRecording)
    fields = ("tick_s", "fine_tick_s", "has_channels") if is_recording else ("unit_s", "record_length")
    tolerance = _SYNC_PERIOD_TOLERANCE if is_recording and expected.fine_tick_s else 1e-9
    for field in ("format", *fields):
        values = getattr(expected, field), getattr(actual, field)
        are_floats = all(isinstance(value, float) for value in values)
        if not (math.isclose(*values, rel_tol=tolerance) if are_floats else values[0] == values[1]):
            raise PhotonestError(
                f"{first_path} and {path} are not one recording: {field} is {values[0]} and {values[1]}"
            )


def _join_delays(paths: Sequence[Path], open_file: FileOpener, joined: Source) -> Iterator[PhotonBatch]:
    """Delays have no absolute time, so each boundary is a gap, unless each row is an independent record."""
    for file_index, path in enumerate(paths):
        has_gap = file_index > 0 and joined.record_length is None
        if has_gap:
            joined.statistics.add_loss(f"unknown pause before {path.name}", 0)
        with prefix_data_errors(path.name), open_file(path) as source:
            assert isinstance(source, Source)
            for batch in source.batches:
                fraction_read = (file_index + batch.fraction_read) / len(paths)
                yield batch._replace(fraction_read=fraction_read, gap_before=batch.gap_before or has_gap)
                has_gap = False
            joined.statistics.dropped.update(source.statistics.dropped)


def _join_blocks(paths: Sequence[Path], open_file: FileOpener, tick_s: float) -> Iterator[Records]:
    recent_ticks, shift = np.empty(0, np.int64), 0
    for file_index, path in enumerate(paths):
        at_boundary = len(recent_ticks) > 0
        with prefix_data_errors(path.name), open_file(path) as recording:
            assert isinstance(recording, TagRecording)
            for records in recording.blocks:
                event_indices, losses = np.flatnonzero(records.channels <= SYNC), records.losses
                if at_boundary and len(event_indices):
                    at_boundary, first_index = False, int(event_indices[0])
                    delay = int(records.ticks[first_index]) + shift - int(recent_ticks.max())
                    if delay < 0:
                        # The margin keeps the time monotonic even for a lagging channel.
                        shift += math.ceil(MAX_SKEW_S / tick_s) - delay
                        losses = sorted([(first_index, "clock restart"), *losses])
                    elif delay > _compute_max_boundary_delay(recent_ticks):
                        losses = sorted([(first_index, "pause since the previous file"), *losses])
                if shift:
                    if shift > MAX_TICK:
                        raise BadDataError("the files together last longer than 2^62 ticks")
                    records = records._replace(ticks=records.ticks + shift, has_shifted_origin=True)
                    check_range(records.ticks, records.first_record)
                event_ticks = records.ticks[event_indices[-_RECENT_EVENT_COUNT:]]
                recent_ticks = np.append(recent_ticks, event_ticks)[-_RECENT_EVENT_COUNT:]
                fraction_read = (file_index + records.fraction_read) / len(paths)
                yield records._replace(losses=losses, fraction_read=fraction_read, file_name=path.name)


def _compute_max_boundary_delay(recent_ticks: Int64Array) -> float:
    delays = np.diff(np.sort(recent_ticks))
    return MAX_BOUNDARY_DELAY_MEDIANS * float(np.median(delays.astype(np.float64))) if len(delays) else -1.0
