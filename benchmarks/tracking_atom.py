"""An atom whose coupling falls while its detuning wanders, and the references for its estimates."""

from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from photonest.experiment.load import parse_experiment
from photonest.model import tracked_input

SEGMENT_S = 0.01
"""The simulation holds the detuning and the coupling for this long: a whole number of dither periods."""
START_EFFICIENCY, LOSS = 0.022, 0.35
WANDER_S = 1.0


class Recording(NamedTuple):
    tags_ps: np.ndarray
    detunings: np.ndarray
    efficiencies: np.ndarray
    """For each segment."""


def simulate_recording(bundle, duration_s, rng):
    """The detuning is an Ornstein-Uhlenbeck process with a std of a fifth of the range, about its center."""
    apparatus, parameter = parse_experiment(bundle.experiment).apparatus, bundle.parameters[0]
    count, length = round(duration_s / SEGMENT_S), SEGMENT_S / bundle.lifetime_s
    decay = np.exp(-SEGMENT_S / WANDER_S)
    positions = 0.5 + 0.2 * lfilter([np.sqrt(1 - decay**2)], [1, -decay], rng.standard_normal(count))
    detunings = parameter.low + (parameter.high - parameter.low) * positions.clip(0, 1)
    efficiencies = START_EFFICIENCY * (1 - LOSS * np.linspace(0, 1, count))
    period = modulation.period if (modulation := bundle.marking.modulation) else 0
    tags = []
    for index, (delta, efficiency) in enumerate(zip(detunings, efficiencies, strict=True)):
        values = apparatus.midpoint | {"delta": delta, "efficiency": efficiency}
        rate = np.mean([apparatus.get_process(v).rate for v in apparatus.get_phase_values(values)])
        times = (
            apparatus.simulate_marked(values, 1, int(1.2 * rate * (length + period)) + 300, rng).times[0]
            - period
        )
        assert times[-1] > length
        tags.append((index * length + times[(times > 0) & (times < length)]) * bundle.lifetime_s * 1e12)
    return Recording(np.rint(np.concatenate(tags)).astype(np.int64), detunings, efficiencies)


def get_true_values(values, rows):
    """Return the mean of the segments' `values` over each row's window."""
    edges = SEGMENT_S * np.arange(len(values) + 1)
    times = np.append(0, rows.time)
    return np.diff(np.interp(times, edges, np.append(0, values.cumsum()) * SEGMENT_S)) / np.diff(times)


class KnownCouplingBackend:
    """Gives the network the true efficiency of each window, in place of the tracked one."""

    def __init__(self, backend, bundle, efficiencies):
        quantity = bundle.tracked[0]
        positions = (efficiencies - quantity.low) / (quantity.high - quantity.low) - 0.5
        self._fields = np.array(tracked_input.encode_tracked_fields(positions, np.full(len(positions), 1e-9)))
        self._backend, self._code = backend, bundle.network.code

    def run(self, words, window, stride):
        count = len(words) // window
        ticks, marks, _ = self._code.unpack(words[: count * window])
        fields, self._fields = self._fields[:, :count], self._fields[:, count:]
        return self._backend.run(self._code.pack(ticks, marks, fields.repeat(window, axis=1)), window, stride)


def estimate_by_rate(bundle, rows, signs):
    """Invert each window's count rate, calibrated at the initial coupling. It is given the true `signs`."""
    apparatus, rng = parse_experiment(bundle.experiment).apparatus, np.random.default_rng(0)
    sizes = np.linspace(0, bundle.parameters[0].high, 25)
    settings = [apparatus.midpoint | {"delta": size, "efficiency": START_EFFICIENCY} for size in sizes]
    delays = [apparatus.simulate_marked(values, 1, 200_000, rng).delays.mean() for values in settings]
    mean_delays = np.diff(rows.time, prepend=0) / (bundle.lifetime_s * bundle.network.longest_window)
    return signs * np.interp(mean_delays, np.maximum.accumulate(delays), sizes)
