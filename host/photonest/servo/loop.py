"""A board's whole loop in software: photons in, output codes out."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from photonest.model import tracked_input
from photonest.model.backend import Backend
from photonest.model.delay_code import Ticks
from photonest.servo.design import ServoDesign
from photonest.servo.lock_model import LockModel
from photonest.servo.reference import Event, Servo
from photonest.servo.settings import ServoState
from photonest.streaming.backends import open_backend
from photonest.streaming.encoder import TagEncoder
from photonest.streaming.tag_options import TagOptions
from photonest.support.arrays import Float64Array, Int64Array

_WORDS_PER_PASS = 2048
"""The results that follow a restart of the window are computed again, so a pass is short."""
_MAX_WAIT_STEPS = 2**24
"""A longer silence counts as this long. Every timer of the servo expires sooner."""


class ServoTrace(NamedTuple):
    """The events that the servo has applied, and its outputs after each."""

    times: Float64Array
    """In seconds. A change during a wait has the time of the wait's end."""
    events: Int64Array
    """As `Servo.apply_events` takes them."""
    codes: Int64Array
    states: Int64Array


class ServoLoop:
    """Runs the network on sliding windows, and the servo on its results. Neither has any latency.

    Results do not depend on how the stream is split into calls.

    Args:
        model: The model that `design` was derived from.
        design: The servo's settings, the window and the time step.
        unit_s: The unit of the tags that `feed_tags` takes.
        backend: Runs the network.
    """

    def __init__(
        self,
        model: LockModel,
        design: ServoDesign,
        unit_s: float = 1e-12,
        backend: str | Backend = "software",
    ) -> None:
        bundle = model.bundle
        self.design, self.servo = design, Servo(design.settings)
        self.code, self.state = design.settings.safe_code, ServoState.ACQUIRING
        self._backend, self._unit_s = open_backend(backend, bundle, model.path), unit_s
        code, layout = bundle.network.code, bundle.network.layout
        self._columns = [layout.means.start, layout.variances.start, layout.drift, layout.offsets["flags"]]
        self._phase_shift = code.tick_bits + bundle.marking.channel_count - 1
        self._phase_mask = bundle.marking.phase_count - 1
        self._encoder = TagEncoder(
            bundle.marking,
            bundle.tick,
            code.tick_bits,
            TagOptions(),
            unit_s / model.lifetime_s,
            model.lifetime_s,
        )
        prior = tracked_input.encode_tracked_fields([0.0], [tracked_input.PRIOR_STD])
        self._prior_fields = code.pack([0], 0, prior)
        self._pending: Ticks = np.empty(0, np.uint32)
        self._step_index = math.nan

    def feed_tags(
        self, tags: ArrayLike, channels: ArrayLike | None = None, until: int | None = None
    ) -> ServoTrace:
        """Take photons as `Estimator.feed_tags` does. A tracked quantity has its prior, as with no host."""
        channels = None if channels is None else np.ascontiguousarray(channels, np.int64)
        encoded = self._encoder.encode(np.ascontiguousarray(tags, np.int64), channels, until)
        self._encoder.commit()
        until_s = None if until is None else until * self._unit_s
        times_s = encoded.times.astype(np.float64) * self._unit_s
        return self.feed_words(encoded.words | self._prior_fields, times_s, until_s)

    def feed_words(self, words: Ticks, times_s: Float64Array, until_s: float | None = None) -> ServoTrace:
        """Take delay words that end at `times_s`, and the silence from the last of them to `until_s`."""
        window, stride, parts = self.design.window, self.design.stride, []
        times_s = times_s if until_s is None else np.append(times_s, until_s)
        # Each word has a wait, a photon and a result. A wait of no steps fills an unused row.
        events = np.zeros((len(times_s), 3, 5), np.int64)
        events[:, :, 0], events[:, 0, 1] = Event.WAIT, self._count_steps(times_s)
        events[: len(words), 1, 0] = Event.PHOTON
        events[: len(words), 1, 1] = words >> self._phase_shift & self._phase_mask
        start = 0
        while start < len(events):
            stop = min(start + _WORDS_PER_PASS, len(events))
            pending, result_count = np.concatenate([self._pending, words[start:stop]]), 0
            rows = events[start:stop].copy()
            if len(pending) >= window:
                results = self._backend.run(pending, window, stride)
                result_count = len(results)
                result_rows = rows[window - len(self._pending) - 1 :: stride, 2][:result_count]
                result_rows[:, 0], result_rows[:, 1:] = Event.RESULT, results[:, self._columns]
            outputs = self.servo.apply_events(rows, stops_at_restart=True)
            self._pending = pending[:0] if outputs[-1, 2] else pending[result_count * stride :]
            count, stop = len(outputs), start + -(-len(outputs) // 3)
            times = times_s[start:stop].repeat(3)[:count]
            parts.append(ServoTrace(times, rows.reshape(-1, 5)[:count], outputs[:, 0], outputs[:, 1]))
            start = stop
        if not parts:
            return ServoTrace(times_s, events.reshape(0, 5), events[:, 0, 0], events[:, 0, 0])
        self.code, self.state = parts[-1].codes.item(-1), ServoState(parts[-1].states.item(-1))
        return parts[0] if len(parts) == 1 else ServoTrace(*map(np.concatenate, zip(*parts, strict=True)))

    def apply_event(self, event: Event, operand: int = 0) -> None:
        """Apply an `Event.HOLD`, or an `Event.WAIT` that the stream's times do not show."""
        code, state, _ = self.servo.apply_events([event, operand, 0, 0, 0])[0].tolist()
        self.code, self.state = code, ServoState(state)

    def mark_gap(self) -> None:
        """Record that photons were lost. Time may restart anywhere."""
        self._encoder.mark_gap()
        self._pending, self._step_index = self._pending[:0], math.nan
        self.apply_event(Event.GAP)

    def _count_steps(self, times_s: Float64Array) -> Float64Array:
        """Return the number of time steps before each of `times_s`, since the previous one."""
        counts = np.floor(times_s / self.design.step_s)
        if len(counts):
            first_index = counts.item(0) if math.isnan(self._step_index) else self._step_index
            self._step_index = counts.item(-1)
            counts[1:] -= counts[:-1].copy()
            counts[0] -= first_index
        return np.minimum(counts, _MAX_WAIT_STEPS)
