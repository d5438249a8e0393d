"""Warnings and errors about the limits of a fit."""

import numpy as np

from photonest.calibration.objective import CalibrationObjective
from photonest.calibration.uncertainty import Curvature
from photonest.experiment.load import T2_TOLERANCE, get_max_t2
from photonest.experiment.rules import get_rules
from photonest.model.bundle import Parameter
from photonest.physics.apparatus import Apparatus
from photonest.physics.emitters import create_two_level_emitter
from photonest.support.arrays import Float64Array

_EDGE_TOLERANCE = 1e-3
_MAX_EDGE_Z_SCORE = 3.0
_UNDETERMINED_STD = 0.25
"""As a fraction of the range."""
_MAX_SEPARABLE_CORRELATION = 0.995


def get_physical_limits(apparatus: Apparatus, parameter: Parameter) -> tuple[float, float]:
    """The values between which `parameter` is valid. A user's emitter is not taken beyond its range."""
    if (rule := get_rules(apparatus).get(parameter.name)) is None:
        return parameter.low, parameter.high
    is_t2 = parameter.name == "t2" and apparatus.emitter is create_two_level_emitter
    return rule.min_value, get_max_t2(apparatus) if is_t2 else rule.max_value


def check_range_edges(
    objective: CalibrationObjective, point: Float64Array, curvature: Curvature
) -> tuple[list[str], list[str]]:
    """Warnings for values at an end of their range, and errors for those that the data put beyond it."""
    apparatus, warnings, errors = objective.apparatus, [], []
    stds = np.sqrt(curvature.covariance.diagonal())
    is_at_edge = np.minimum(point, 1 - point) < _EDGE_TOLERANCE * stds + 1e-6
    for index in np.flatnonzero(is_at_edge):
        parameter, is_upper = apparatus.varied[index], bool(point[index] > 0.5)
        end = parameter.high if is_upper else parameter.low
        limit = get_physical_limits(apparatus, parameter)[is_upper]
        is_known = parameter.name in get_rules(apparatus)
        if (is_known or end == 0) and abs(end - limit) <= T2_TOLERANCE * abs(limit):
            continue
        free_indices = [index, *np.flatnonzero(~is_at_edge)]
        variance = np.linalg.inv(curvature.information[np.ix_(free_indices, free_indices)])[0, 0]
        z_score = abs(curvature.score[index]) * np.sqrt(variance / curvature.variance_factors[index])
        message = f"{parameter.name} is at the {'upper' if is_upper else 'lower'} end of its range"
        if z_score > _MAX_EDGE_Z_SCORE:
            errors.append(f"{message}, and the data put it {z_score:.0f} sigma beyond; widen the range")
        else:
            warnings.append(f"{message}, which also limits the intervals; widen it unless it is certain")
    return warnings, errors


def describe_degeneracies(names: list[str], curvature: Curvature, correlations: Float64Array) -> list[str]:
    """Name the quantities that the recording does not determine, alone or in pairs."""
    messages = []
    for index, name in enumerate(names):
        is_undetermined = curvature.covariance[index, index] > _UNDETERMINED_STD**2
        magnitudes = np.abs(correlations[index]) * (np.arange(len(names)) != index)
        other_index = int(magnitudes.argmax())
        if magnitudes[other_index] > (0.8 if is_undetermined else _MAX_SEPARABLE_CORRELATION):
            first, second = sorted((index, other_index))
            messages.append(
                f"{names[first]} and {names[second]} cannot be separated (correlation "
                f"{correlations[index, other_index]:+.3f}); measure one of them independently and fix it"
            )
        elif is_undetermined:
            messages.append(f"the recording does not determine {name} within its range")
    return list(dict.fromkeys(messages))
