"""Draws photons while the parameter and the efficiency change, from tabulated delay distributions.

A photon arrives when the hazard accumulated since the previous one reaches an exponential variate. That rule
stays valid when the distribution changes between two photons.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from photonest.likelihood.distribution import compute_marked_probabilities, has_density_form
from photonest.physics.apparatus import Apparatus, ParameterValues
from photonest.support.arrays import Float64Array
from photonest.support.errors import PhotonestError

_KNOTS = np.append(0.0, np.geomspace(1e-2, 1e7, 217))
"""Delays in lifetimes, between which the hazard is constant."""
_MIN_SURVIVAL = 1e-6
"""Below this probability, the hazard is extrapolated as a constant."""
_VALUE_NODE_COUNT = 101
_MAX_RANGE_MULTIPLE = 8
"""The nodes cover this multiple of the trained range. The distribution is constant beyond it."""
_MAX_COUPLING_RATIO = 1.45
"""Between adjacent nodes. The hazard is almost linear in the efficiency."""


class HazardTable(NamedTuple):
    values: Float64Array
    """The nodes of the locked parameter, in the model's units."""
    couplings: Float64Array
    """The nodes of the factor on the efficiency."""
    knots: Float64Array
    hazards: Float64Array
    """Phases x values x couplings x knots: the cumulative hazard, -log(survival)."""
    channel_cdfs: Float64Array
    """Phases x values x couplings x knots x channels: the distribution of the channel, given the delay."""
    rates: Float64Array
    """Values x couplings x marks: clicks per lifetime of the mark's phase."""
    dark_rate: float
    """Clicks per lifetime while the beam is blocked."""


def tabulate_hazards(
    apparatus: Apparatus, setting: ParameterValues, name: str, coupling_range: tuple[float, float]
) -> HazardTable:
    """Tabulate the delay distributions of `apparatus`.

    Args:
        apparatus: The emitter, its detectors and its marking.
        setting: The value of every quantity, in the model's units.
        name: The estimated parameter that the plant varies.
        coupling_range: The lowest and highest factor on the efficiency of `setting`. Both are positive.
    """
    if not has_density_form(apparatus):
        raise PhotonestError("the emitter has too many levels to tabulate its delays for the simulated plant")
    detector, (low, high) = apparatus.get_detector(setting), coupling_range
    if detector.efficiency * high > 1:
        raise PhotonestError(
            f"a coupling factor of {high:g} raises the efficiency of {detector.efficiency:g} above 1; "
            "reduce the coupling drift"
        )
    values = _make_value_nodes(apparatus, name)
    couplings = np.geomspace(low, high, 1 + math.ceil(math.log(high / low, _MAX_COUPLING_RATIO)))
    settings = [setting | {name: v, "efficiency": c * detector.efficiency} for v in values for c in couplings]
    shape = (len(values), len(couplings), apparatus.marking.phase_count, -1, len(_KNOTS))
    probabilities = np.reshape([compute_marked_probabilities(apparatus, s, _KNOTS) for s in settings], shape)
    survivals = probabilities.sum(axis=3)[..., ::-1].cumsum(axis=-1)[..., ::-1]
    hazards = np.apply_along_axis(_compute_hazards, -1, survivals)
    # The integral of the survival, which is exponential between the knots.
    steps = np.maximum(np.diff(hazards), 1e-300)
    mean_delays = (np.exp(-hazards[..., :-1]) * -np.expm1(-steps) / steps) @ np.diff(_KNOTS)
    rates = (probabilities.sum(axis=-1) / mean_delays[..., None]).reshape(*shape[:2], -1)
    cdfs = (probabilities + 1e-300).cumsum(axis=3).transpose(2, 0, 1, 4, 3)
    return HazardTable(
        values,
        couplings,
        _KNOTS,
        np.ascontiguousarray(hazards.transpose(2, 0, 1, 3)),
        np.ascontiguousarray(cdfs / cdfs[..., -1:]),
        rates,
        float(detector.detectors * detector.dark_counts),
    )


def _make_value_nodes(apparatus: Apparatus, name: str) -> Float64Array:
    """Return nodes that are uniform around 0, and geometric in the wings of the line."""
    half_range = next(max(-p.low, p.high) for p in apparatus.estimated if p.name == name)
    scale = half_range / 4
    if (modulation := apparatus.marking.modulation) and modulation.parameter == name:
        scale = min(scale, abs(modulation.amplitude))
    end = math.asinh(_MAX_RANGE_MULTIPLE * half_range / scale)
    return scale * np.sinh(np.linspace(-end, end, _VALUE_NODE_COUNT))


def _compute_hazards(survivals: Float64Array) -> Float64Array:
    hazards = -np.log(np.maximum(survivals / survivals[0], 1e-300))
    last = int(np.flatnonzero(survivals > _MIN_SURVIVAL)[-1])
    slope = (hazards[last] - hazards[last - 1]) / (_KNOTS[last] - _KNOTS[last - 1])
    hazards[last:] = hazards[last] + slope * (_KNOTS[last:] - _KNOTS[last])
    return hazards


@njit(cache=True, nogil=True, inline="always")
def _locate(nodes: Float64Array, value: float) -> tuple[int, int, float]:
    """Return the indices of the nodes around `value`, and the weight of the upper one."""
    upper = min(int(np.searchsorted(nodes, value, side="right")), len(nodes) - 1)
    lower = max(upper - 1, 0)
    weight = (value - nodes[lower]) / (nodes[upper] - nodes[lower]) if upper > lower else 0.0
    return lower, upper, min(max(weight, 0.0), 1.0)


@njit(cache=True, nogil=True, error_model="numpy")
def draw_segment(
    table: HazardTable,
    phase: int,
    value: float,
    coupling: float,
    start: float,
    end: float,
    clock: Float64Array,
    rng: np.random.Generator,
    times: Float64Array,
    marks: NDArray[np.uint8],
    count: int,
) -> int:
    """Append the photons from `start` to `end`, in lifetimes, to the first `count` of `times` and `marks`.

    Args:
        coupling: The factor on the efficiency. At 0, only dark counts remain.
        clock: The phase's time since its last photon, and the hazard left until its next. It is updated.

    Returns:
        The new count.
    """
    knots, channel_count = table.knots, table.channel_cdfs.shape[-1]
    if coupling == 0:
        while table.dark_rate and (start := start + rng.standard_exponential() / table.dark_rate) < end:
            if count < len(times):
                times[count], marks[count] = start, phase * channel_count + int(rng.random() * channel_count)
                count += 1
        return count
    low_row, high_row, row_weight = _locate(table.values, value)
    low_column, high_column, column_weight = _locate(table.couplings, coupling)
    hazards = table.hazards[phase]

    def get_hazard(knot: int) -> float:
        low, high = hazards[low_row, low_column, knot], hazards[high_row, low_column, knot]
        low += column_weight * (hazards[low_row, high_column, knot] - low)
        high += column_weight * (hazards[high_row, high_column, knot] - high)
        return low + row_weight * (high - low)

    def interpolate_hazard(age: float) -> float:
        lower, upper, weight = _locate(knots, age)
        return (1 - weight) * get_hazard(lower) + weight * get_hazard(upper)

    # After a long silence the hazard is constant, so a limit on the age changes nothing.
    age = min(clock[0], knots[-1] / 2)
    origin, target = start - age, interpolate_hazard(age) + clock[1]
    while count < len(times):
        lower, upper = 0, len(knots) - 1
        while upper - lower > 1:
            middle = (lower + upper) // 2
            lower, upper = (middle, upper) if get_hazard(middle) < target else (lower, middle)
        weight = (target - get_hazard(lower)) / (get_hazard(upper) - get_hazard(lower))
        time = origin + knots[lower] + weight * (knots[upper] - knots[lower])
        if not time < end:
            break
        channel = 0
        if channel_count > 1:
            row = high_row if rng.random() < row_weight else low_row
            channel = int(np.searchsorted(table.channel_cdfs[phase, row, low_column, lower], rng.random()))
        times[count], marks[count] = max(time, start), phase * channel_count + channel
        origin, target, count = time, rng.standard_exponential(), count + 1
    clock[0], clock[1] = end - origin, max(target - interpolate_hazard(end - origin), 0.0)
    return count
