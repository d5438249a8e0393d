"""The state and result of one source's run through one model, shared by file runs and live runs."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from photonest.model.backend import Backend
from photonest.model.serialization import Model, open_model
from photonest.monitoring.pooled import PooledResult
from photonest.monitoring.slow_monitor import Alarm
from photonest.readers.options import ReadOptions
from photonest.readers.source import CONTROL_NAMES, GATE_CLOSE, GATE_OPEN, REFERENCE, PhotonBatch, Source
from photonest.runs.detector_count import adapt_read_options, describe_detector_mismatch
from photonest.runs.summary import MonitorSummary
from photonest.runs.timing_summary import TimingSummary
from photonest.streaming.backends import open_backend
from photonest.streaming.estimates import Callback, Estimates
from photonest.streaming.estimator import Estimator
from photonest.streaming.status import Status
from photonest.support.errors import BadDataError, ChannelSelectionError, PhotonestError
from photonest.support.timebase import Duration, resolve_lifetime_seconds

_COUNT_FIELDS = ("photons", "delays", "delays_left_over", "windows", "windows_by_status", "lost")
_SUMMARY_FIELDS = (*_COUNT_FIELDS, "records", "warnings")
_DEFAULT_OPTIONS = ReadOptions()


@dataclass(frozen=True)
class RunResult:
    """The counts, warnings, pooled estimates and alarms of a run."""

    estimates: Estimates | None
    """None if the rows were passed to an output or a callback instead."""
    photons: int | None
    """None if the source holds delays and not time tags."""
    unit_s: float | None
    """The unit in which the source was read. None for lifetimes."""
    delays: int
    """The number of delays that were read."""
    delays_left_over: int
    """The number of delays that are in no window."""
    windows: int
    """The number of complete windows."""
    windows_by_status: dict[str, int]
    """The number of rows with each status."""
    warnings: tuple[str, ...]
    """The warnings of the text summary."""
    monitor: MonitorSummary
    records: tuple[str, ...] = ()
    """Sentences on the records that the reader dropped, and on data that the time tagger lost."""
    lost: int = 0
    """Photons of a live source that were dropped because the queue was full."""
    timing: TimingSummary = field(default_factory=TimingSummary)
    has_intervals: bool = False
    """The rows came at a fixed rate, and `windows_by_status` counts those rows."""

    def __repr__(self) -> str:
        statuses = ", ".join(f"{count} {label}" for label, count in self.windows_by_status.items() if count)
        pooled = "".join(f"; {name} {self.monitor.format_pooled_value(name)[0]}" for name in self.pooled)
        counts = f"{self.monitor.alarm_count} alarms, {len(self.warnings)} warnings"
        return f"<RunResult: {self.windows} windows ({statuses or 'empty'}){pooled}; {counts}>"

    @property
    def pooled(self) -> PooledResult:
        """For each parameter's name, its estimate from the whole run, in the model's units."""
        return self.monitor.pooled

    @property
    def alarms(self) -> tuple[Alarm, ...]:
        """The latest 1,000 alarms, each with its estimated onset and likely cause."""
        return self.monitor.alarms

    def to_dict(self) -> dict[str, Any]:
        """Return the summary as `--summary` writes it."""
        return (
            self.monitor.to_dict()
            | self.timing.to_dict()
            | {name: getattr(self, name) for name in _SUMMARY_FIELDS}
        )

    def format_summary(self) -> str:
        """Return the text summary of the command line."""
        unit = "lifetimes" if self.unit_s is None else f"units of {self.unit_s:g} s"
        input_text = f"{self.delays} delays in {unit}" if self.photons is None else f"{self.photons} photons"
        status_counts = dict(self.windows_by_status)
        silence_count = 0 if self.has_intervals else status_counts.pop("silent")
        statuses = ", ".join(f"{count} {label}" for label, count in status_counts.items() if count)
        windows = f"{self.windows} ({statuses})" if statuses else "0"
        if self.has_intervals:
            windows = f"{self.windows}. Rows: {sum(status_counts.values())} ({statuses or 'none'})"
        lines = [f"Read {input_text}. Windows: {windows}. Delays left over: {self.delays_left_over}."]
        lines += [*self.records, *self.timing.format_lines(), *self.monitor.iterate_lines()]
        if silence_count:
            lines.append(f"Times that the source fell silent: {silence_count}.")
        if self.lost:
            lines.append(f"Lost {self.lost} photons that came faster than they could be taken.")
        return "\n".join([*lines, *(f"Warning: {warning}." for warning in self.warnings)])


class IncompleteRunError(BadDataError):
    """The input is damaged or truncated. `result` covers every window before the damage."""

    def __init__(self, message: str, result: RunResult) -> None:
        super().__init__(message)
        self.result = result

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.result)


class Run:
    """Validates its options on construction, and recreates its estimator once the source's unit is known.

    Args:
        read_options: The user's options. The attribute of this name is adapted to the model.
        **estimator_keywords: Further keywords of `Estimator`.
    """

    def __init__(
        self,
        model: Model,
        backend: str | Backend,
        window: int | None,
        stride: int | None,
        lifetime: Duration | None,
        detector_count: int | None = None,
        read_options: ReadOptions = _DEFAULT_OPTIONS,
        **estimator_keywords: Any,
    ) -> None:
        if detector_count is not None and detector_count < 1:
            raise PhotonestError(f"detectors must be 1 or more, got {detector_count}")
        self._detector_count, self._window_count_before_loss = detector_count, 0
        self.bundle, path = open_model(model)
        self.inputs: list[Path] = [path] if path else []
        self.lifetime_s = resolve_lifetime_seconds(lifetime, self.bundle.lifetime_s)
        self._options: dict[str, Any] = {"window": window, "stride": stride, "lifetime": self.lifetime_s}
        self._options |= estimator_keywords
        self.read_options = adapt_read_options(read_options, self.bundle)
        self._backend = open_backend(backend, self.bundle, path)
        self._owns_backend = isinstance(backend, str)
        self.source = Source("delays", iter(()))
        self.estimator = self._create_estimator(None, read_options.control_channels)
        self.table, self.counts = self.estimator.table, np.zeros(len(Status), dtype=np.int64)

    def close_backend(self) -> None:
        """Release a back end that was opened by name, so that the next run can open its serial port."""
        if self._owns_backend and hasattr(self._backend, "close"):
            self._backend.close()

    def _create_estimator(self, unit_s: float | None, control_roles: Collection[int]) -> Estimator:
        """The estimator's channels are those of `PhotonBatch`: the detectors' indices, and the roles."""
        return Estimator(
            self.bundle,
            backend=self._backend,
            unit=unit_s,
            reference_channel=REFERENCE if REFERENCE in control_roles else None,
            gate_channel=[role for role in (GATE_OPEN, GATE_CLOSE) if role in control_roles],
            **self._options,
        )

    @property
    def gated_exposure_s(self) -> float:
        """The total time inside gates. 0 without gates."""
        encoder, unit_s = self.estimator.encoder, self.source.unit_s or self.lifetime_s or 0.0
        return encoder.exposure * unit_s if encoder and self.estimator.tag_options.has_gates else 0.0

    def warm_up(self) -> None:
        """Load the compiled kernels, and reject a unit without a lifetime, before photons are queued."""
        tags = np.arange(self.estimator.window + self.bundle.marking.phase_count)
        estimator = self._create_estimator(self.read_options.unit_s, self.read_options.control_channels)
        estimator.feed_tags(tags, np.zeros_like(tags))
        if not estimator.window_count:  # It has dropped the photons.
            estimator = Estimator(self.bundle, backend=self._backend, window=estimator.window)
            estimator.feed_tags(tags, np.zeros_like(tags))

    def start(self, source: Source) -> None:
        is_marked = self.bundle.marking.channel_count > 1
        detector_count = source.channel_count if is_marked else self._detector_count or source.channel_count
        if mismatch := describe_detector_mismatch(self.bundle, detector_count):
            raise ChannelSelectionError(mismatch)
        for role in self.read_options.control_channels.keys() - source.control_roles:
            raise ChannelSelectionError(
                f"the source has no {CONTROL_NAMES[role]} tags. If it is `photonest forward`, give "
                "--reference-channel and --gate-channel to that command too"
            )
        if source.record_length is not None:
            self._set_record_length(source.record_length)
        self.source, self.estimator = source, self._create_estimator(source.unit_s, source.control_roles)

    def estimate(self, batch: PhotonBatch, gap_duration: float = 0.0) -> Estimates:
        """Return the windows that `batch` completes. `gap_duration` is in the source's unit."""
        if batch.gap_before:
            self.estimator.mark_gap(gap_duration)
        return self._feed_batch(batch)

    def process_batch(self, batch: PhotonBatch, write: Callback, gap_duration: float = 0.0) -> Estimates:
        """As `estimate`, and count and `write` the rows, including those that precede an invalid value."""
        try:
            estimates = self.estimate(batch, gap_duration)
        except BadDataError:
            self._write_valid_prefix(batch, write)
            raise
        self.write_rows(estimates, write)
        return estimates

    def write_rows(self, estimates: Estimates, write: Callback) -> None:
        if len(estimates):
            write(estimates)
            self.count_statuses(estimates)

    def has_partial_result(self, error: BadDataError) -> bool:
        """Whether valid windows precede `error`."""
        return self.estimator.window_count > 0 and not isinstance(error, ChannelSelectionError)

    def _feed_batch(self, batch: PhotonBatch) -> Estimates:
        estimator, has_tags = self.estimator, self.source.holds == "tags"
        if estimator.needs_tags and has_tags and len(batch.values):
            self._check_tag_batch(batch)
        estimates = (
            estimator.feed_tags(batch.values, batch.channels) if has_tags else estimator.feed(batch.values)
        )
        if self.source.statistics.unplaced_losses:
            estimates.status[:] = Status.GAP
        else:
            self._window_count_before_loss = estimator.window_count
        return estimates

    def _check_tag_batch(self, batch: PhotonBatch) -> None:
        options, marking = self.estimator.tag_options, self.bundle.marking
        if marking.channel_count > 1 and batch.channels is None:
            raise ChannelSelectionError(
                "the model distinguishes its detectors, but these tags have no channels. If they come from "
                "`photonest forward`, add --keep-channels to that command"
            )
        options.check_origin(marking, self.source.statistics.has_shifted_origin)

    def _write_valid_prefix(self, batch: PhotonBatch, write: Callback) -> None:
        """Bisect for the first invalid value. A rejected call leaves the estimator unchanged."""
        while middle := len(batch.values) // 2:
            try:
                estimates = self._feed_batch(batch.select(slice(middle)))
            except BadDataError:
                batch = batch.select(slice(middle))
            else:
                self.write_rows(estimates, write)
                batch = batch.select(slice(middle, None))

    def count_statuses(self, estimates: Estimates) -> None:
        self.counts += np.bincount(np.asarray(estimates.status), minlength=len(Status))

    def build_result(
        self, estimates: Estimates | None = None, lost: int = 0, warnings: tuple[str, ...] = ()
    ) -> RunResult:
        source, estimator = self.source, self.estimator
        has_unplaced_loss = bool(source.statistics.unplaced_losses)
        if has_unplaced_loss and self._window_count_before_loss:
            warnings += (
                f"the loss was reported after {self._window_count_before_loss} windows had been estimated. "
                "Any of those earlier rows may span the loss, whatever its status",
            )
        timing = TimingSummary.from_estimator(estimator)
        return RunResult(
            estimates=estimates,
            photons=estimator.tag_count if source.holds == "tags" else None,
            unit_s=source.unit_s,
            delays=estimator.delay_count,
            delays_left_over=estimator.delays_left_over,
            windows=estimator.window_count,
            windows_by_status={status.label: int(self.counts[status]) for status in Status},
            warnings=(*source.warnings, *warnings, *timing.warnings),
            monitor=MonitorSummary.from_estimator(estimator, has_unplaced_loss=has_unplaced_loss),
            records=tuple(source.statistics.format_summary()),
            lost=lost,
            timing=timing,
            has_intervals=self._options.get("interval") is not None,
        )

    def _set_record_length(self, length: int) -> None:
        """Use the length of the input's records as the window."""
        if (window := self._options["window"]) not in (None, length):
            raise BadDataError(f"each row is a record of {length} delays, but the window is {window}")
        try:
            self.bundle.network.check_windows(length, 1)
        except PhotonestError as error:
            advice = "Save one record per row, or one stream of delays in one dimension"
            raise BadDataError(f"wrong record length: {error}. {advice}") from error
        self._options["window"] = length
