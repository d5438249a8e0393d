"""The incremental estimator: delays or time tags in chunks of any size, one estimate per window."""

import math
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from photonest.model.backend import Backend
from photonest.model.delay_code import Ticks
from photonest.model.serialization import Model, open_model
from photonest.monitoring.diagnosis import Diagnosis
from photonest.monitoring.pooled import PooledResult, pool_delays
from photonest.monitoring.slow_monitor import Alarm
from photonest.streaming.backends import open_backend
from photonest.streaming.columns import OutputTable
from photonest.streaming.estimates import Callback, Estimates
from photonest.streaming.input_checks import check_delays, check_records, convert_to_array
from photonest.streaming.interval_clock import Boundaries, IntervalClock
from photonest.streaming.tag_options import Channels, TagOptions
from photonest.streaming.windowing import WindowStream
from photonest.support import timebase
from photonest.support.arrays import Float64Array, Int64Array
from photonest.support.errors import BadDataError, PhotonestError
from photonest.support.timebase import Duration

if TYPE_CHECKING:
    from photonest.streaming.encoder import TagEncoder
    from photonest.streaming.interval_rows import PosteriorCallback
    from photonest.streaming.tracking_stage import TrackingStage
    from photonest.tracking.tracker import Tracker

_DELAYS_PER_PASS = 2**17
"""A long input is converted in parts that stay in the processor's cache."""
_STREAM_MISMATCH = "a continuous stream, but the model is for records that start in the ground state"
_INTERVAL_REFUSAL = (
    "interval and lock do not take a model with a posterior head: rows at a fixed rate come from the "
    "tracker, which cannot flag a posterior with several peaks. Use track with a stride, or a model "
    "without the head"
)


class WordListener(Protocol):
    """Receives an estimator's delay words, with their marks and tracked fields."""

    def feed_words(self, words: Ticks, times_s: Float64Array, until_s: float | None) -> None: ...

    def mark_gap(self) -> None: ...


class Estimator:
    """Splits one stream of photons into windows and runs a model on them.

    Results do not depend on how the stream is split into chunks.

    Args:
        model: A shipped model's name, a bundle's path, a build directory or a loaded bundle.
        backend: A name from `BACKENDS`, or an open back end.
        window: Delays in a window. By default, the model's maximum.
        stride: Delays from one window's start to the next. By default `window`, so that none overlap.
        lifetime: The emitter's lifetime, as "26 ns" or in seconds. `unit` needs it, unless the model has one.
        unit: The input's unit of time, as "ns", "4 ps" or in seconds. By default, lifetimes.
        callback: Called on the feeding thread with the estimates of each chunk that completes a window.
        channel: The detectors' channels, in the order of the experiment file. Other channels are ignored.
            By default 0, 1, ... if the model distinguishes its detectors, and otherwise every channel.
        reference_channel: The channel whose tags start the modulation's periods. By default, periods count
            from time 0.
        phase_offset: The time from a reference tag, or from time 0, to the start of a positive half period.
        gate_channel: The channel whose tags open a gate of `gate_length`, or two that open and close gates.
        gate_period: The time from one gate's start to the next, for gates without tags.
        gate_length: How long a gate stays open. Photons outside gates are dropped.
        gate_offset: The time from a gate's tag, or from time 0, to the gate's start.
        track: Add `tracked_means` and `tracked_sigmas`, from all photons so far, the count rate and the
            alarm's level to the rows.
        interval: Give a row at each multiple of this time instead of one per window. Implies `track`.
        track_beyond_range: Let the tracker follow a parameter outside its trained range.
    """

    def __init__(
        self,
        model: Model,
        *,
        backend: str | Backend = "software",
        window: int | None = None,
        stride: int | None = None,
        lifetime: Duration | None = None,
        unit: Duration | None = None,
        callback: Callback | None = None,
        channel: Channels = None,
        reference_channel: int | None = None,
        phase_offset: Duration | None = None,
        gate_channel: Channels = None,
        gate_period: Duration | None = None,
        gate_length: Duration | None = None,
        gate_offset: Duration | None = None,
        track: bool = False,
        interval: Duration | None = None,
        track_beyond_range: bool = False,
    ) -> None:
        bundle, path = open_model(model)
        self.bundle = bundle
        self.window = bundle.network.longest_window if window is None else window
        self.stride = self.window if stride is None else stride
        bundle.network.check_windows(self.window, self.stride)
        self.lifetime_s = timebase.resolve_lifetime_seconds(lifetime, bundle.lifetime_s)
        unit_s = None if unit is None else timebase.parse_unit_seconds(unit)
        self._lifetimes_per_unit = timebase.compute_lifetimes_per_unit(unit_s, self.lifetime_s)
        self._tick_scale = self._lifetimes_per_unit / bundle.tick
        self.tag_options = options = TagOptions.parse(
            channel, reference_channel, gate_channel, gate_period, gate_length, gate_offset, phase_offset
        )
        options.check_model(bundle.marking, self.lifetime_s)
        self.needs_tags = options.has_gates or bundle.marking.mark_count > 1
        needs_encoder = self.needs_tags or bundle.tracked or options.detector_channels or interval is not None
        self.encoder = self._create_encoder() if needs_encoder else None
        self._time_per_unit = unit_s or self.lifetime_s or 1.0
        if interval is not None and bundle.network.posterior:
            raise PhotonestError(_INTERVAL_REFUSAL)
        track |= interval is not None
        self.table = OutputTable(bundle, self.lifetime_s, track=track)
        self._windows = windows = WindowStream(
            bundle,
            open_backend(backend, bundle, path),
            self.window,
            self.stride,
            self.table,
            self._time_per_unit,
            self.lifetime_s,
        )
        self._converter, self._slow_monitor = windows.converter, windows.classifier.slow
        self._callback, self._empty_estimates = callback, windows.empty_estimates
        self.phase_check = windows.phase_check

        self.tag_count = 0
        self._has_records = False
        self._clock = 0.0
        self._last_tag: int | None = None
        self.tracker: Tracker | None = None
        """With `track`, the filter, which also holds the posterior and the rates that it has learned."""
        self.word_listener: WordListener | None = None
        self._tracking: TrackingStage | None = None
        self._interval_clock: IntervalClock | None = None
        if track or bundle.tracked:
            self._start_tracking(interval, track=track, beyond_range=track_beyond_range)

    def _start_tracking(self, interval: Duration | None, *, track: bool, beyond_range: bool) -> None:
        from photonest.streaming.tracking_stage import TrackingStage, parse_interval
        from photonest.tracking.tracker import Tracker

        bundle, time_per_unit = self.bundle, self._time_per_unit
        if track:
            self.tracker = Tracker(bundle, self.lifetime_s or 1.0, beyond_range=beyond_range)
            self._windows.classifier.record_levels()
        if self.tracker and interval is not None:
            min_interval = self.tracker.window_duration / bundle.network.longest_window
            min_interval /= 100 if beyond_range else 1  # A lock stays on the line, where delays are shorter.
            self._interval_clock = IntervalClock(
                parse_interval(interval, self.lifetime_s, min_interval) / time_per_unit
            )
        self._tracking = TrackingStage(
            bundle,
            self._windows,
            self.table,
            time_per_unit,
            self.lifetime_s,
            self.tracker,
            has_intervals=interval is not None,
        )

    def _create_encoder(self) -> "TagEncoder":
        from photonest.streaming.encoder import TagEncoder

        word_format = self.bundle.marking, self.bundle.tick, self.bundle.network.code.tick_bits
        return TagEncoder(*word_format, self.tag_options, self._lifetimes_per_unit, self.lifetime_s)

    @property
    def delay_count(self) -> int:
        return self._windows.delay_count

    @property
    def window_count(self) -> int:
        return self._windows.window_count

    @property
    def delays_left_over(self) -> int:
        """Delays that are in no window: those discarded at gaps, and the pending ones."""
        return self.delay_count - self._windows.delays_in_windows

    @property
    def alarms(self) -> tuple[Alarm, ...]:
        """The latest 1,000 alarms, each with its estimated onset and likely cause."""
        return tuple(self._slow_monitor.alarms) if self._slow_monitor else ()

    @property
    def alarm_count(self) -> int:
        """The number of alarms so far."""
        return self._slow_monitor.alarm_count if self._slow_monitor else 0

    @property
    def mismatch(self) -> Diagnosis | None:
        """A harmless difference from the experiment file that the slow monitor currently tolerates."""
        return self._slow_monitor.mismatch if self._slow_monitor else None

    def pool(self) -> PooledResult:
        """Estimate each parameter from all delays so far, except those of an alarm.

        Returns:
            For each parameter's name: its value, sigma, 95% interval and status, in the model's units.
            Empty if no delay can be pooled, or if the bundle has no slow monitor.
        """
        if not self._slow_monitor:
            return {}
        expects_records = self.bundle.experiment.get("system", {}).get("start") == "ground"
        mismatch = _STREAM_MISMATCH if expects_records and not self._has_records else ""
        mismatch = (self.phase_check and self.phase_check.cause) or mismatch
        return pool_delays(self._slow_monitor, self.bundle.parameters, mismatch)

    def feed(self, delays: ArrayLike) -> Estimates:
        """Estimate the windows that new delays complete. The clock starts at 0 and accumulates the delays.

        Args:
            delays: The stream's next delays in `unit` or, in two dimensions, records of one window per row.

        Returns:
            One row per completed window, possibly none.

        Raises:
            PhotonestError: A delay is negative or not finite. The estimator is unchanged.
        """
        if self.needs_tags:
            raise PhotonestError(self.tag_options.describe_need_for_tags(self.bundle))
        values = convert_to_array(delays, "fiu", "delays must be real numbers")
        if values.ndim > 1:
            check_records(values.shape, self.window, self.stride, len(self._windows.pending))
            self._has_records = True
        if not values.size:
            return self._empty_estimates
        if values.size <= _DELAYS_PER_PASS:
            return self._invoke_callback(self._feed_part(values))
        self._check_delays(values)  # before the first part changes the state
        step = max(1, _DELAYS_PER_PASS * len(values) // values.size)
        parts = [self._feed_part(values[start : start + step]) for start in range(0, len(values), step)]
        return self._invoke_callback(Estimates.concatenate(parts))

    def _check_delays(self, values: NDArray[Any]) -> None:
        check_delays(np.atleast_1d(values), self.window_count if values.ndim > 1 else self.delay_count)

    def _feed_part(self, values: NDArray[Any]) -> Estimates:
        delays, pending = np.ascontiguousarray(values, np.float64).ravel(), self._windows.pending
        ticks, times = np.empty(len(pending) + len(delays), np.uint32), np.empty(len(delays))
        if not self._converter.append_delays(pending, delays, self._clock, self._tick_scale, ticks, times):
            self._check_delays(values)
        if self.bundle.tracked:
            new_ticks = ticks[len(pending) :]
            np.minimum(new_ticks, self.bundle.network.code.max_ticks, out=new_ticks)
        boundaries = None
        if clock := self._interval_clock:
            boundaries = clock.measure_delays(times, self._clock, self._tick_scale, self._time_per_unit)
        estimates = self._process(ticks, times, boundaries)
        self._clock = times.item(-1)
        return estimates

    def feed_tags(
        self, tags: ArrayLike, channels: ArrayLike | None = None, until: int | None = None
    ) -> Estimates:
        """Estimate the windows that new photons complete.

        Args:
            tags: The arrival times of the stream's next photons, as non-decreasing integers in `unit`.
                Reference and gate tags are among them, in order of time.
            channels: The channel of each tag. Needed for channel marks, a reference channel or gate channels.
            until: A time up to which there are no further tags, in `unit`.

        Returns:
            One row per completed window, possibly none.

        Raises:
            PhotonestError: The tags are invalid, for example out of order. The estimator is unchanged.
        """
        values = convert_to_array(tags, "iu", "time tags must be integers, because floats lose short delays")
        if values.ndim > 1:
            raise BadDataError(f"time tags must have one dimension, got shape {values.shape}")
        if self.encoder:
            return self._feed_encoder(self.encoder, np.ascontiguousarray(values, np.int64), channels, until)
        if not values.size:
            return self._empty_estimates
        times, last_tag = np.ascontiguousarray(values, np.int64), self._last_tag
        end_tags = times[1:] if last_tag is None else times
        previous_tag = int(times[0]) if last_tag is None else last_tag
        pending = self._windows.pending
        ticks = np.empty(len(pending) + len(end_tags), np.uint32)
        index = self._converter.append_tags(pending, end_tags, previous_tag, self._tick_scale, ticks)
        if index >= 0:
            number = self.tag_count + index + (last_tag is None)
            step = f"from {end_tags[index - 1] if index else previous_tag} to {end_tags[index]}"
            raise BadDataError(f"time steps backwards at tag {number} (counting from 0), {step}")
        estimates = self._process(ticks, end_tags, until=until)
        self.tag_count += len(times)
        self._last_tag = times.item(-1)
        return self._invoke_callback(estimates)

    def _feed_encoder(
        self, encoder: "TagEncoder", tags: Int64Array, channels: ArrayLike | None, until: int | None
    ) -> Estimates:
        if channels is not None:
            channels = np.ascontiguousarray(
                convert_to_array(channels, "iu", "channels must be integers"), np.int64
            )
            if channels.shape != tags.shape:
                raise BadDataError(f"channels must have the tags' shape, {tags.shape}, got {channels.shape}")
        until = None if until is None else int(until)
        if clock := self._interval_clock:
            encoded, boundaries = clock.encode_tags(
                encoder, tags, channels, until, self._windows.pending, self._time_per_unit
            )
        else:
            encoded, boundaries = encoder.encode(tags, channels, until, prefix=self._windows.pending), None
        if self.phase_check and len(encoded.blocks):
            self.phase_check.update(encoded.blocks, self.delay_count)
        estimates = self._process(encoded.words, encoded.times, boundaries, until)
        encoder.commit()
        self.tag_count = encoder.photon_count
        return self._invoke_callback(estimates)

    def set_posterior_callback(self, callback: "PosteriorCallback") -> None:
        """With `interval`, call `callback` as soon as the tracker has passed one, before the network runs."""
        assert self._tracking
        self._tracking.set_posterior_callback(callback)

    def mark_gap(self, duration: float = 0.0) -> None:
        """Record that photons were lost. No window spans the gap, and the next has the status `gap`.

        Args:
            duration: Advances the clock of a stream of delays, in `unit`. Time tags have their own clock.
        """
        if not 0 <= duration < math.inf:
            raise PhotonestError(f"a gap's duration must be finite and not negative, got {duration}")
        self._last_tag = None
        self._clock += duration
        for stage in (self._windows, self.encoder, self._tracking, self._interval_clock, self.word_listener):
            if stage:
                stage.mark_gap()

    def _invoke_callback(self, estimates: Estimates) -> Estimates:
        """Called after all state is updated, so that a callback may raise or call `feed` again."""
        if self._callback is not None and estimates is not self._empty_estimates:
            self._callback(estimates)
        return estimates

    def _process(
        self,
        ticks: Ticks,
        times: NDArray[Any],
        boundaries: Boundaries | None = None,
        until: int | None = None,
    ) -> Estimates:
        """Return the rows for `ticks`: the pending delays, then new ones that ended at `times`."""
        if self._tracking:
            rows = self._tracking.process(ticks, times, boundaries)
        else:
            rows = self._windows.advance(ticks, times)
        if self.word_listener:
            words, unit = ticks[len(ticks) - len(times) :], self._time_per_unit
            self.word_listener.feed_words(words, times * unit, None if until is None else until * unit)
        if self._interval_clock:
            self._interval_clock.commit()
        return rows if len(rows) else self._empty_estimates
