"""The faults whose distributions follow from the nominal one alone."""

import math
from collections.abc import Callable

import numpy as np

from photonest.drift.bin_distributions import Binning
from photonest.drift.fault_model import (
    SIZE_RATIO,
    FaultModel,
    list_step_sizes,
    make_laser_faults,
    make_time_scale_fault,
)
from photonest.model.bundle import Parameter
from photonest.physics.apparatus import ParameterValues
from photonest.support.arrays import Float64Array


def list_edited_faults(
    binning: Binning, nominal: Callable[[ParameterValues], Float64Array]
) -> list[FaultModel]:
    """Faults that follow from the `nominal` distribution alone, for an emitter of many levels."""
    edges = binning.edges

    def scale_time(setting: ParameterValues, factor: float) -> Float64Array:
        survivals = _to_survivals(_split_marks(binning, nominal(setting))).reshape(-1, len(edges))
        scaled = np.array([np.interp(edges / factor, edges, row) for row in survivals])
        return _to_probabilities(scaled) / binning.marking.phase_count

    def add_background(setting: ParameterValues, ratio: float) -> Float64Array:
        # The next click after one of the background is the emitter's first after a random time.
        survivals = _to_survivals(_split_marks(binning, nominal(setting)))
        areas = np.diff(edges) * (survivals[..., 1:] + survivals[..., :-1]) / 2
        remaining = _to_survivals(np.pad(areas, ((0, 0), (0, 0), (0, 1))))
        means = remaining[..., :1].sum(axis=1, keepdims=True)
        ratios = ratio * means * np.mean(1 / means)
        mixed = (survivals + ratios * remaining / means) / (1 + ratios)
        return _to_probabilities(mixed * np.exp(-edges * ratios / means)) / len(means)

    def replace_by_laser(setting: ParameterValues, factor: float) -> Float64Array:
        probabilities = _split_marks(binning, nominal(setting))
        rate = np.mean(1 / (probabilities.sum(axis=1) @ edges))
        fractions = probabilities.sum(axis=2, keepdims=True).mean(axis=0) / len(probabilities)
        return np.tile(_to_probabilities(fractions * np.exp(-edges * factor * rate)), len(probabilities))

    quantity = Parameter("background over the signal", math.nan, math.nan, "number")
    background = FaultModel("background", list_step_sizes(0.02, 3), add_background, quantity, True)
    return [make_time_scale_fault(scale_time), background, *make_laser_faults(replace_by_laser)]


def make_blinking_fault(binning: Binning, nominal: Callable[[ParameterValues], Float64Array]) -> FaultModel:
    """A fraction of the delays are dark periods of ten mean delays."""

    def compute_distribution(setting: ParameterValues, fraction: float) -> Float64Array:
        probabilities = _split_marks(binning, nominal(setting))
        means = (probabilities.sum(axis=1) @ binning.edges)[:, None, None]
        dark = (10 * np.exp(-binning.edges / (10 * means)) - np.exp(-binning.edges / means)) / 9
        dark = _to_probabilities(dark * probabilities.sum(axis=2, keepdims=True))
        return ((1 - fraction) * probabilities.ravel() + fraction * dark) / len(means)

    return FaultModel("blinking", list_step_sizes(3e-4, 0.3, SIZE_RATIO**2), compute_distribution)


def _split_marks(binning: Binning, row: Float64Array) -> Float64Array:
    """Return phases x channels x delay bins, with a sum of 1 in each phase."""
    return binning.split_phases(row).reshape(-1, binning.marking.channel_count, len(binning.edges))


def _to_survivals(probabilities: Float64Array) -> Float64Array:
    return np.cumsum(probabilities[..., ::-1], axis=-1)[..., ::-1]


def _to_probabilities(survivals: Float64Array) -> Float64Array:
    return np.maximum(-np.diff(survivals, append=0), 0).ravel()
