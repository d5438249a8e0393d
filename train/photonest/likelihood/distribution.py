"""The distribution of one recorded delay. Where a click resets the emitter, it determines the likelihood."""

import math
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy.special import ndtr

from photonest.likelihood.delay_table import DelayTable, tabulate_delays
from photonest.likelihood.port_table import tabulate_port_delays
from photonest.physics.apparatus import Apparatus, ParameterValues
from photonest.physics.clicks import ClickProcess, create_density_process
from photonest.physics.detector import MIN_JITTERED_DELAY, Detector
from photonest.physics.sampler import MAX_DENSITY_LEVELS
from photonest.support.arrays import Float64Array

Channels = NDArray[np.integer[Any]]
_FINE_NODE_COUNT = 72
_COARSE_RULE = np.array([[-math.sqrt(3), 0, math.sqrt(3)], [1 / 6, 2 / 3, 1 / 6]])
"""Nodes and weights of the three-point Gauss-Hermite rule, for the mean of a smooth function."""
_POINT_RULE = np.array([[0.0], [1.0]])


def has_density_form(apparatus: Apparatus) -> bool:
    """Whether the emitter has few enough levels for matrices that act on its density matrix."""
    return len(apparatus.create_emitter_at(apparatus.midpoint).get_matrices()[0]) <= MAX_DENSITY_LEVELS


def make_click_process(apparatus: Apparatus, setting: ParameterValues) -> ClickProcess:
    """The emitter's matrices at `setting`, whichever form its sampler has. Needs `has_density_form`."""
    if isinstance(process := apparatus.get_process(setting), ClickProcess):
        return process
    emitter = apparatus.create_emitter_at(setting)
    probabilities = emitter.get_click_probabilities(*apparatus.get_detector(setting).efficiencies)
    return create_density_process(*emitter.get_matrices(), probabilities, apparatus.start, ())


def compute_marked_probabilities(
    apparatus: Apparatus, setting: ParameterValues, edges: Float64Array
) -> Float64Array:
    """The stationary p(channel, delay bin | phase). Needs `has_density_form`.

    Args:
        apparatus: the emitter, its detectors and its marking.
        setting: the value of every quantity, without the modulation, in the model's units.
        edges: as for `DelayDistribution.compute_probabilities`, in lifetimes.

    Returns:
        Marks x bins. If `edges` starts at 0, the rows of each phase together sum to 1.
    """
    distributions = (
        DelayDistribution.from_setting(apparatus, v) for v in apparatus.get_phase_values(setting)
    )
    return np.vstack([distribution.compute_channel_probabilities(edges) for distribution in distributions])


class DelayDistribution:
    """The stationary distribution of a recorded delay. All times are in lifetimes.

    Efficiency, background, dead time and afterpulses are exact. Jitter, the tick and the cable offset shift
    each delay by itself, which neglects a third click within that shift.

    There is a row for each pair of detectors: both clicks on one, from the first to the second, and back.
    With two ports the first row is for the first detector alone, and a fourth is for the second.
    """

    def __init__(self, process: ClickProcess, detector: Detector) -> None:
        self._detector, has_ports = detector, detector.ports == 2
        self._tables = (
            tabulate_port_delays(process, detector) if has_ports else [tabulate_delays(process, detector)]
        )
        jitter_std = math.sqrt(2 * detector.jitter**2 + detector.delay_jitter**2)
        self._noise_std = math.hypot(jitter_std, detector.tick / math.sqrt(12))
        self._rules = (_POINT_RULE, _POINT_RULE)
        if self._noise_std:
            fine_rule = _make_noise_rule(jitter_std / self._noise_std, detector.tick / self._noise_std)
            self._rules = (fine_rule, _COARSE_RULE)
        is_smooth = self._noise_std * np.abs(process.no_click).sum(axis=1).max() < 0.5
        self._smooth_threshold = max(detector.dead_times) + 6 * self._noise_std if is_smooth else math.inf

    @classmethod
    def from_setting(cls, apparatus: Apparatus, setting: ParameterValues) -> "DelayDistribution":
        """The distribution of `apparatus` at `setting`. Needs `has_density_form`."""
        return cls(make_click_process(apparatus, setting), apparatus.get_detector(setting))

    def compute_probabilities(self, edges: Float64Array) -> Float64Array:
        """The probability of a delay between each edge and the next, and last beyond the last edge."""
        return self.compute_pair_probabilities(edges).sum(axis=0)

    def compute_channel_probabilities(self, edges: Float64Array) -> Float64Array:
        """`compute_probabilities` with a row for each port, that of the click that ends the delay."""
        return self._sum_by_channel(self.compute_pair_probabilities(edges))

    def compute_pair_probabilities(self, edges: Float64Array) -> Float64Array:
        """`compute_probabilities` with a row for each pair of detectors."""
        if tick := self._tick:
            edges = (np.ceil(edges / tick - 1e-9) - 0.5) * tick
        return np.maximum(-np.diff(self._compute_survivals(edges), append=0.0), 0.0)

    def compute_densities(
        self,
        delays: Float64Array,
        channels: Channels | None = None,
        previous_channels: Channels | None = None,
    ) -> Float64Array:
        """The probability density at each of `delays`, of any shape.

        With two ports it is the joint density with `channels`, of the clicks that end the delays, and with
        `previous_channels`, of those that start them, as far as they are given.
        """
        densities, columns = self._compute_pair_densities(delays), np.arange(delays.size)
        if channels is None or self._detector.ports == 1:
            selected = densities.sum(axis=0)
        elif previous_channels is None:
            selected = self._sum_by_channel(densities)[channels.ravel(), columns]
        else:
            selected = densities[(2 * previous_channels + channels).ravel(), columns]
        return np.maximum(selected, 0).reshape(delays.shape)

    def _sum_by_channel(self, rows: Float64Array) -> Float64Array:
        return rows[:2] + rows[2:] if self._detector.ports == 2 else rows.sum(axis=0, keepdims=True)

    def _compute_pair_densities(self, delays: Float64Array) -> Float64Array:
        flat, detector = delays.ravel().astype(np.float64), self._detector
        if tick := self._tick:
            lower, upper = (self._compute_survivals(flat + sign * tick / 2) for sign in (-1, 1))
            densities = (lower - upper) / tick
        else:
            densities = self._evaluate_shifted(flat, is_density=True)
            if detector.delay_jitter:
                # These delays were clipped, so they have a probability and no density.
                clipped = self._totals - self._evaluate_shifted(
                    np.array([MIN_JITTERED_DELAY]), is_density=False
                )
                densities[:, flat <= 1.001 * MIN_JITTERED_DELAY] = clipped
            elif self._noise_std or detector.cable_offset:
                densities += self._evaluate_mirrored(flat, is_density=True)
        return densities

    def _compute_survivals(self, times: Float64Array) -> Float64Array:
        times = np.maximum(times, 0)
        survivals = self._evaluate_shifted(times, is_density=False)
        if self._detector.delay_jitter:
            return np.where(times <= MIN_JITTERED_DELAY, self._totals, survivals)
        # A negative delay exchanges the two clicks.
        return survivals + (self._totals - self._evaluate_mirrored(times, is_density=False))

    @property
    def _tick(self) -> float:
        """The spacing of the possible delays, or 0 if they are continuous."""
        return 0.0 if self._detector.delay_jitter else self._detector.tick

    @property
    def _totals(self) -> Float64Array:
        first, second = self._tables[0].survivals[:, :1], self._tables[-1].survivals[:, :1]
        if self._detector.ports == 2:
            return np.vstack([first, second[::-1]])
        return first[[0, 1, 1]] * [[1], [0.5], [0.5]]

    def _evaluate_mirrored(self, times: Float64Array, *, is_density: bool) -> Float64Array:
        return self._evaluate_shifted(-times, is_density=is_density)[[0, 2, 1, 3][: 2 + self._detector.ports]]

    def _evaluate_shifted(self, times: Float64Array, *, is_density: bool) -> Float64Array:
        """For each pair of detectors, the survival or density of the delay plus its noise and offset."""
        offset = self._detector.cable_offset

        def average_shifted(row: int, shift: float, table_index: int = 0) -> Float64Array:
            arguments = (row, is_density, self._noise_std, self._smooth_threshold, *self._rules)
            return _average_over_noise(self._tables[table_index], times - shift, *arguments)

        if self._detector.ports == 2:
            pairs = [(0, 0.0, 0), (1, offset, 0), (1, -offset, 1), (0, 0.0, 1)]
            return np.array([average_shifted(*pair) for pair in pairs])
        if self._detector.detectors == 1:
            return np.vstack([average_shifted(0, 0.0), np.zeros((2, len(times)))])
        forward = average_shifted(1, offset) / 2
        backward = average_shifted(1, -offset) / 2 if offset else forward
        return np.array([average_shifted(0, 0.0), forward, backward])


def _make_noise_rule(std: float, width: float) -> Float64Array:
    """Midpoint nodes and weights for the sum of a normal variable and a centered uniform one of `width`."""
    nodes = ((np.arange(_FINE_NODE_COUNT) + 0.5) / _FINE_NODE_COUNT - 0.5) * (width + 9 * std)
    std, width = max(std, 1e-6), max(width, 1e-6)
    weights = ndtr((width / 2 - np.abs(nodes)) / std) - ndtr((-width / 2 - np.abs(nodes)) / std)
    return np.array([nodes, weights / weights.sum()])


@njit(cache=True, nogil=True, error_model="numpy")
def _average_over_noise(
    table: DelayTable,
    times: Float64Array,
    row: int,
    is_density: bool,
    noise_std: float,
    smooth_threshold: float,
    fine_rule: Float64Array,
    coarse_rule: Float64Array,
) -> Float64Array:
    knots, survivals, densities = table.times, table.survivals[row], table.densities[row]
    result, before_start = np.zeros(len(times)), 0.0 if is_density else survivals[0]
    for index, center in enumerate(times):
        if center < -5 * noise_std:
            result[index] = before_start
            continue
        rule = coarse_rule if center > smooth_threshold else fine_rule
        knot = max(np.searchsorted(knots, center + noise_std * rule[0, 0], side="right") - 1, 0)
        for node in range(rule.shape[1]):
            time = center + noise_std * rule[0, node]
            if time < 0:
                result[index] += rule[1, node] * before_start
            elif time < knots[-1]:
                while knots[knot + 1] <= time:
                    knot += 1
                width = knots[knot + 1] - knots[knot]
                x, left, right = (time - knots[knot]) / width, densities[knot], densities[knot + 1]
                mean = (survivals[knot] - survivals[knot + 1]) / width
                linear, quadratic = 3 * mean - 2 * left - right, left + right - 2 * mean
                if is_density:
                    value = left + x * (2 * linear + 3 * x * quadratic)
                else:
                    value = survivals[knot] - width * x * (left + x * (linear + x * quadratic))
                result[index] += rule[1, node] * value
    return result
