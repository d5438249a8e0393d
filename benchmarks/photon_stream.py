"""Feeds an estimator with simulated segments, in each of which the apparatus is constant."""

import math
from typing import NamedTuple

import numpy as np

from photonest.api import Estimator
from photonest.physics.apparatus import Apparatus, detect_clicks

UNIT_S = 1e-12


class Segment(NamedTuple):
    apparatus: Apparatus
    setting: dict
    laser_factor: float | None = None
    """Replaces the emitter by a laser with this multiple of its mean rate."""


class PhotonStream:
    """A model with marks gets time tags, so that they pass through its whole estimator. Others get delays."""

    def __init__(self, bundle, rng):
        self._is_marked, self._rng, self._time = bundle.marking.mark_count > 1, rng, 0.0
        self.estimator = Estimator(bundle, unit=UNIT_S) if self._is_marked else Estimator(bundle)

    def feed_segment(self, segment, window_count):
        """Return the rows of about `window_count` windows."""
        apparatus, setting, laser_factor = segment
        phases, detector = apparatus.get_phase_values(setting), apparatus.get_detector(setting)
        rates = np.array([apparatus.get_process(values).rate for values in phases])
        if laser_factor:
            rates[:] = laser_factor * rates.mean()

        def draw_laser(*shape):
            return self._rng.exponential(1 / rates[0], shape), None

        def draw_clicks(values, count):
            if laser_factor:
                return detect_clicks(draw_laser, rates[0], detector, (1, count), self._rng)
            return apparatus.simulate_clicks(values, 1, count, self._rng)

        delay_count = math.ceil(window_count * self.estimator.window)
        if not self._is_marked:
            return self.estimator.feed(draw_clicks(setting, delay_count)[0][0])
        duration, modulation = (
            delay_count / (rates.mean() + detector.noise_rate),
            apparatus.marking.modulation,
        )
        period = modulation.period if modulation else duration
        duration, exposure = math.ceil(duration / period) * period, period / len(phases)
        parts = []
        for phase, (values, rate) in enumerate(zip(phases, rates, strict=True)):
            delays, ports = draw_clicks(
                values, int(1.2 * (rate + detector.noise_rate) * duration / len(phases)) + 200
            )
            cycles, offsets = np.divmod(delays[0].cumsum(), exposure)
            times = cycles * period + phase * exposure + offsets
            assert times[-1] > duration
            parts.append(np.array([times, 0 * times if ports is None else ports[0]])[:, times < duration])
        times, channels = np.hstack(parts)
        order = np.argsort(times)
        tags = np.rint((self._time + times[order]) * self.estimator.bundle.lifetime_s / UNIT_S).astype(
            np.int64
        )
        self._time += duration
        return self.estimator.feed_tags(tags, channels[order].astype(np.int64))
