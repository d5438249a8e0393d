"""Classifies each size of a fault as harmless or harmful, by the bias of a network's estimates."""

import math
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from photonest.drift.bias import BiasMeter, TrackedValueFit, compute_harm
from photonest.drift.bin_distributions import (
    make_grid_settings,
    to_log_probabilities,
)
from photonest.drift.fault_model import MASKING_SIZES, NO_EMITTER_FAULTS, FaultModel
from photonest.drift.fault_tables import Nodes, list_faults
from photonest.drift.nominal_model import NominalModel
from photonest.experiment.experiment import Experiment
from photonest.model.bundle import Parameter
from photonest.model.monitor_model import (
    LOG_PROBABILITY_STEP,
    MAX_LABEL_LENGTH,
    FaultKind,
    normalize_phases,
)
from photonest.model.network import IntegerNetwork
from photonest.monitoring.diagnosis import HARMLESS_BIAS
from photonest.physics.apparatus import Apparatus, ParameterValues
from photonest.support.arrays import Float64Array

HARMFUL_BIAS = 0.8
"""In error bars: a fault that shifts an estimate this far gets a table."""
_TIMING_FAULTS = ("jitter", "cable_offset", "dead_time", "afterpulsing")
_COMBINED_TIMING_ERRORS = {"cable_offset": (0.3, 0.6, 1.0, 2.0), "jitter": (0.3,)}
"""In lifetimes."""
_CASES_PER_TIMING_ERROR = 32
_NO_EMITTER_BIAS = 100.0
_MAX_HARMLESS_DIVERGENCE = 0.04
"""In nats a delay. A larger change is never tolerated, since it could stand in for an unknown source."""


@dataclass(frozen=True, eq=False)
class AssessedFault:
    kind: FaultKind
    harmful_rows: Float64Array
    """Cases x bins of probabilities, for the sizes and settings with a bias of at least `HARMFUL_BIAS`."""
    combined_rows: list[Float64Array]
    """Probabilities of harmful cases with an additional timing error."""
    harmless_grids: list[Float64Array]
    """For each tolerant bank, sizes x settings x bins of log probabilities that must raise no alarm."""


class FaultAssessor:
    """Measures the response of `network` to faults that are tabulated on the grid of `nodes`."""

    def __init__(
        self, experiment: Experiment, network: IntegerNetwork, nominal: NominalModel, nodes: Nodes
    ) -> None:
        self._experiment, self._nominal, apparatus = experiment, nominal, experiment.apparatus
        settings, axis = make_grid_settings(apparatus, nodes), len(apparatus.estimated)
        self._is_trained = _find_trained_settings(settings, apparatus.estimated + apparatus.tracked, nodes)
        self._settings = list(compress(settings, self._is_trained))
        fits = [TrackedValueFit(nominal.make_grid(axis), axis, p, nominal.binning) for p in apparatus.tracked]
        self._meter = BiasMeter(network, apparatus.estimated, nominal.binning, network.longest_window, *fits)
        self._log_nominal = to_log_probabilities(np.array(list(map(nominal.compute, self._settings))))
        self._baseline = self._meter.measure(np.exp(self._log_nominal))

    def assess_fault(self, index: int, sizes: Float64Array, log_probabilities: Float64Array) -> AssessedFault:
        """Classify the `sizes` of fault `index` of `list_faults`, given its entry of `FaultTables.faults`."""
        experiment, nominal, is_trained = self._experiment, self._nominal, self._is_trained
        fault, binning, apparatus = (
            list_faults(experiment, nominal)[index],
            nominal.binning,
            experiment.apparatus,
        )
        probabilities = np.exp(log_probabilities[:, is_trained])
        responses = np.array(list(map(self._meter.measure, probabilities)))
        biases = compute_harm(responses, self._baseline) + _NO_EMITTER_BIAS * (
            fault.name in NO_EMITTER_FAULTS
        )
        log_ratios = log_probabilities[:, is_trained] - self._log_nominal
        divergences = (binning.weight_phases(probabilities) * log_ratios).sum(axis=2)
        is_gross = np.median(divergences, axis=1) > _MAX_HARMLESS_DIVERGENCE
        biases[is_gross] = np.maximum(biases[is_gross], HARMFUL_BIAS)
        combined_rows = []
        if fault.quantity:
            biases[(sizes >= fault.quantity.low) & (sizes <= fault.quantity.high)] = 0
            if fault.name not in _TIMING_FAULTS and fault.has_tables and not nominal.is_measured:
                combined_rows = _combine_with_timing_errors(fault, sizes, biases, self._settings, apparatus)
        stored = normalize_phases(log_probabilities, binning.marking.phase_count)
        kind = _make_fault_kind(fault, sizes, biases.max(axis=1), stored, experiment.lifetime_s)
        is_harmless = kind.biases <= HARMLESS_BIAS
        # The margin covers the error of a diagnosed size.
        is_mild = sizes <= 1.3 * MASKING_SIZES.get(fault.name, math.inf)
        harmless_grids = [log_probabilities[mask][::-2] for mask in (is_harmless & is_mild, is_harmless)]
        harmful_rows = probabilities[(biases >= HARMFUL_BIAS) & fault.has_tables]
        return AssessedFault(kind, harmful_rows, combined_rows, harmless_grids)


def _combine_with_timing_errors(
    fault: FaultModel,
    sizes: Float64Array,
    biases: Float64Array,
    settings: list[ParameterValues],
    apparatus: Apparatus,
) -> list[Float64Array]:
    """Some harmful cases of `fault` beside a harmless timing error, which changes their signature."""
    errors = [
        {name: apparatus.midpoint[name] + size}
        for name, error_sizes in _COMBINED_TIMING_ERRORS.items()
        for size in error_sizes
        if name != "cable_offset" or apparatus.get_detector(apparatus.midpoint).detectors == 2
    ]
    cases = np.argwhere(biases >= 2 * HARMFUL_BIAS)
    return [
        np.exp(to_log_probabilities(fault.compute(settings[setting_index] | error, sizes[size_index])))
        for offset, error in enumerate(errors)
        for size_index, setting_index in cases[offset :: max(len(cases) // _CASES_PER_TIMING_ERROR, 1)]
    ]


def _find_trained_settings(
    settings: list[ParameterValues], parameters: tuple[Parameter, ...], nodes: Nodes
) -> NDArray[np.bool_]:
    """Return a mask of the `settings` within half a grid step of the trained ranges."""
    values = np.array([[setting[parameter.name] for parameter in parameters] for setting in settings])
    margins = np.array([0.501 * (axis[1] - axis[0]) for axis in nodes])
    lows, highs = np.array([(parameter.low, parameter.high) for parameter in parameters]).T
    return ((values >= lows - margins) & (values <= highs + margins)).all(axis=1)


def _make_fault_kind(
    fault: FaultModel,
    sizes: Float64Array,
    biases: Float64Array,
    log_probabilities: Float64Array,
    lifetime_s: float | None,
) -> FaultKind:
    quantized = np.rint(log_probabilities / LOG_PROBABILITY_STEP).astype(np.int16)
    name = fault.name.lstrip("_")[:MAX_LABEL_LENGTH]
    if not (quantity := fault.quantity):
        return FaultKind(name, "", "", sizes, None, None, biases, quantized)
    value = (quantity.low + quantity.high) / 2
    magnitude = abs(value) if value and not fault.is_relative else float(np.abs(sizes).max()) / 20
    unit = replace(quantity, low=0, high=magnitude).get_display_unit(lifetime_s)
    nominal_size = None if fault.is_relative else value * unit.per_model_unit
    masking_size = MASKING_SIZES[name] * unit.per_model_unit if name in MASKING_SIZES else None
    label = quantity.name.replace("_", " ").strip()[:MAX_LABEL_LENGTH]
    display_sizes = sizes * unit.per_model_unit
    return FaultKind(name, label, unit.name, display_sizes, nominal_size, masking_size, biases, quantized)
