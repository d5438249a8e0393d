"""The faults of a modulation, which follow from the nominal distributions alone."""

import math
from dataclasses import replace

import numpy as np

from photonest.drift.bin_distributions import compute_bin_probabilities
from photonest.drift.fault_model import FaultModel
from photonest.drift.nominal_model import NominalModel
from photonest.experiment.quantities import Rule
from photonest.experiment.rules import get_rules
from photonest.model.bundle import Parameter
from photonest.physics.apparatus import Apparatus, ParameterValues
from photonest.support.arrays import Float64Array

_AMPLITUDE_FACTORS = np.array(
    [0, 0.15, 0.3, 0.45, 0.6, 0.7, 0.8, 0.87, 0.92, 0.96, 1.04, 1.08, 1.15, 1.25, 1.4, 1.6, 2, 2.5]
)
_PHASE_ERRORS_DEGREES = np.array([3.0, 6, 10, 15, 22, 30, 40, 52, 65, 78, 90])
"""At 90 degrees the phases are alike, as with a wrong period. Beyond, the phases are exchanged."""


def list_modulation_faults(apparatus: Apparatus, nominal: NominalModel) -> list[FaultModel]:
    """Return a wrong amplitude and a phase error. Empty if `apparatus` has no modulation."""
    if not (modulation := apparatus.marking.modulation):
        return []
    name, amplitude, binning = modulation.parameter, modulation.amplitude, nominal.binning
    varied = {parameter.name: parameter for parameter in nominal.ranges}

    def set_amplitude(setting: ParameterValues, size: float) -> Float64Array:
        if not nominal.is_measured:
            marking = replace(apparatus.marking, modulation=replace(modulation, amplitude=size))
            return compute_bin_probabilities(replace(apparatus, marking=marking), binning, setting)
        values = setting[name] + (size - amplitude) * np.array([1, -1])
        values = values.clip(varied[name].low, varied[name].high)
        rows = [nominal.compute(setting | {name: value}) for value in values.tolist()]
        return np.ravel([binning.split_phases(row)[phase] for phase, row in enumerate(rows)]) / 2

    def shift_phase(setting: ParameterValues, degrees: float) -> Float64Array:
        """Neglects the delays that span a switch, which are few if a period holds many photons."""
        photons = binning.weight_phases(nominal.compute(setting)).reshape(2, -1)
        mixed = photons + degrees / 180 * (photons[::-1] - photons)
        return binning.split_phases(mixed.ravel()).ravel() / 2

    # A detuning that changed its sign between photons would give the same histograms.
    angle = Parameter("phase error in degrees", math.nan, math.nan, "number")
    faults = [
        FaultModel("modulation_phase", _PHASE_ERRORS_DEGREES, shift_phase, angle, True, has_tables=False)
    ]
    if name in varied or not nominal.is_measured:
        rule = get_rules(apparatus).get(name, Rule())
        dimension = varied[name].dimension if name in varied else rule.dimension or "number"
        quantity = Parameter("modulation amplitude", amplitude, amplitude, dimension)
        faults.append(
            FaultModel("modulation_amplitude", amplitude * _AMPLITUDE_FACTORS, set_amplitude, quantity)
        )
    return faults
