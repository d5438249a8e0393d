"""The detector model: converts incident photon delays to recorded delays."""

from dataclasses import dataclass

import numpy as np
from numba import njit
from numpy.typing import NDArray

from photonest.support.arrays import Float64Array

MIN_JITTERED_DELAY = 0.001
"""In lifetimes: `delay_jitter` clips delays here, as the published data set does."""
Clicks = tuple[Float64Array, NDArray[np.uint8] | None]
"""Delays, and the port of the click that ends each. None if the light has no ports."""
_NO_PORTS = np.empty((0, 0), np.uint8)


@dataclass(frozen=True)
class Detector:
    """Detector and time-tagger parameters. Times are in lifetimes and rates in clicks per lifetime."""

    efficiency: float = 1.0
    """The probability that an emitted photon causes a click in a ready detector, summed over detectors."""
    background: float = 0.0
    """The background count rate, summed over detectors."""
    dark_counts: float = 0.0
    """The dark count rate per detector."""
    dead_time: float = 0.0
    """Non-paralyzable: a photon that arrives during the dead time does not extend it."""
    jitter: float = 0.0
    """The standard deviation of each time tag."""
    delay_jitter: float = 0.0
    """The standard deviation of independent noise on each delay, as the literature models jitter."""
    afterpulsing: float = 0.0
    """The probability that a click causes an afterpulse."""
    afterpulse_time: float = 0.0
    """The mean afterpulse delay, from the end of the dead time."""
    tick: float = 0.0
    cable_offset: float = 0.0
    """The delay of the second detector's tags."""
    detectors: int = 1
    """1, or 2 behind a 50:50 beam splitter with their clicks merged."""
    ports: int = 1
    """2 if the clicks of the two detectors are told apart. The fields below are then those of the second
    detector, where it differs from the first, and each efficiency applies to the light in its own port.
    """
    efficiency_2: float | None = None
    efficiency_ratio: float = 1.0
    """An alternative to `efficiency_2`, as its ratio to `efficiency`."""
    dead_time_2: float | None = None
    dark_counts_2: float | None = None

    @property
    def efficiencies(self) -> tuple[float, ...]:
        """The efficiency of each port."""
        second = self.efficiency * self.efficiency_ratio if self.efficiency_2 is None else self.efficiency_2
        return (self.efficiency, min(second, 1.0))[: self.ports]

    @property
    def dead_times(self) -> tuple[float, ...]:
        """The dead time of each detector."""
        second = self.dead_time if self.dead_time_2 is None else self.dead_time_2
        return (self.dead_time, second)[: self.detectors]

    @property
    def noise_rates(self) -> tuple[float, ...]:
        """The rate of background and dark counts in each detector."""
        second = self.dark_counts if self.dark_counts_2 is None else self.dark_counts_2
        return tuple(
            self.background / self.detectors + x for x in (self.dark_counts, second)[: self.detectors]
        )

    @property
    def noise_rate(self) -> float:
        if self.ports == 2:
            return sum(self.noise_rates)
        return self.background + self.detectors * self.dark_counts

    @property
    def only_loses_photons(self) -> bool:
        timing_errors = (self.jitter, self.delay_jitter, self.tick, self.cable_offset)
        return not any((self.noise_rate, *self.dead_times, self.afterpulsing, *timing_errors))


def jitter_delays(delays: Float64Array, std: float, rng: np.random.Generator) -> Float64Array:
    """Add Gaussian noise of standard deviation `std` lifetimes to each delay, not to each time tag."""
    return np.maximum(delays + rng.normal(0, std, delays.shape), MIN_JITTERED_DELAY)


def record_clicks(
    photon_delays: Float64Array,
    detector: Detector,
    click_count: int,
    rng: np.random.Generator,
    photon_ports: NDArray[np.uint8] | None = None,
) -> tuple[Float64Array, NDArray[np.uint8]] | None:
    """Pass photons through the detectors and the time tagger.

    The last axis of `photon_delays` is one stream. `photon_ports` is the detector that each photon reaches.
    By default it is drawn with equal probabilities.

    Returns:
        The sorted times of `click_count` clicks in each stream and their detector indices, or None if a
        stream of `photon_delays` is exhausted first.
    """
    delays = np.ascontiguousarray(photon_delays).reshape(-1, photon_delays.shape[-1])
    times = np.empty((len(delays), click_count + 2 * SETTLING_CLICKS))
    channels = np.empty(times.shape, np.uint8)
    first_fraction = detector.noise_rates[0] / sum(detector.noise_rates) if detector.noise_rate else 0.5
    effects = map(
        float, (detector.noise_rate, first_fraction, detector.afterpulsing, detector.afterpulse_time)
    )
    ports = _NO_PORTS if photon_ports is None else np.ascontiguousarray(photon_ports).reshape(delays.shape)
    if not _fill_click_times(
        delays, ports, np.array(detector.dead_times, float), *effects, rng, times, channels
    ):
        return None
    if detector.jitter:
        times += rng.normal(0, detector.jitter, times.shape)
    if detector.cable_offset:
        times += detector.cable_offset * channels
    if detector.jitter or detector.cable_offset:
        _sort_clicks(times, channels)
    if detector.tick:
        times /= detector.tick
        times += rng.random((len(times), 1))
        np.multiply(np.floor(times, out=times), detector.tick, out=times)
    shape, settled = (*photon_delays.shape[:-1], click_count), slice(SETTLING_CLICKS, -SETTLING_CLICKS)
    return times[:, settled].reshape(shape), channels[:, settled].reshape(shape)


SETTLING_CLICKS = 8
"""Dropped at both ends of a stream: the detectors start ready, and jitter reorders the outermost clicks."""


@njit(cache=True, nogil=True)
def _fill_click_times(
    photon_delays: Float64Array,
    photon_ports: NDArray[np.uint8],
    dead_times: Float64Array,
    noise_rate: float,
    first_noise_fraction: float,
    afterpulsing: float,
    afterpulse_time: float,
    rng: np.random.Generator,
    times: Float64Array,
    channels: NDArray[np.uint8],
) -> bool:
    detector_count, ready_times, afterpulse_times = len(dead_times), np.empty(2), np.empty(2)
    for stream in range(len(times)):
        for channel in range(2):
            ready_times[channel], afterpulse_times[channel] = 0.0, np.inf
        photon_time, photon_index = photon_delays[stream, 0], 1
        noise_time = rng.standard_exponential() / noise_rate if noise_rate else np.inf
        click_count = 0
        while click_count < times.shape[1]:
            channel = 0 if afterpulse_times[0] <= afterpulse_times[1] else 1
            event_time = afterpulse_times[channel]
            if event_time <= min(photon_time, noise_time):
                afterpulse_times[channel] = np.inf
            else:
                if noise_time < photon_time:
                    channel = int(rng.random() >= first_noise_fraction) if detector_count > 1 else 0
                elif len(photon_ports):
                    channel = int(photon_ports[stream, photon_index - 1])
                else:
                    channel = int(rng.random() >= 0.5) if detector_count > 1 else 0
                event_time = min(photon_time, noise_time)
                if noise_time < photon_time:
                    noise_time += rng.standard_exponential() / noise_rate
                elif photon_index == photon_delays.shape[1]:
                    return False
                else:
                    photon_time += photon_delays[stream, photon_index]
                    photon_index += 1
            if event_time >= ready_times[channel]:
                times[stream, click_count], channels[stream, click_count] = event_time, channel
                click_count += 1
                ready_times[channel] = event_time + dead_times[channel]
                # A detector holds one trapped charge: a new one replaces any that has not fired yet.
                if afterpulsing and rng.random() < afterpulsing:
                    trap_time = afterpulse_time * rng.standard_exponential()
                    afterpulse_times[channel] = ready_times[channel] + trap_time
    return True


@njit(cache=True, nogil=True)
def _sort_clicks(times: Float64Array, channels: NDArray[np.uint8]) -> None:
    """An insertion sort of each row, since a timing error moves a click past few others."""
    for stream in range(len(times)):
        for index in range(1, times.shape[1]):
            time, channel, position = times[stream, index], channels[stream, index], index
            while position and times[stream, position - 1] > time:
                times[stream, position] = times[stream, position - 1]
                channels[stream, position] = channels[stream, position - 1]
                position -= 1
            times[stream, position], channels[stream, position] = time, channel
