"""The maximum-likelihood fit of a delay histogram, with confidence intervals."""

from functools import partial

import numpy as np

from photonest.calibration.diagnostics import check_range_edges, describe_degeneracies
from photonest.calibration.objective import CalibrationObjective, Optimum
from photonest.calibration.reading import Measurement
from photonest.calibration.result import Calibration, FittedValue
from photonest.calibration.uncertainty import (
    Z_95,
    compute_curvature,
    compute_goodness_of_fit,
    find_profile_limit,
)
from photonest.physics.apparatus import Apparatus
from photonest.support.arrays import Float64Array

MIN_P_VALUE = 1e-5
_MARGINAL_P_VALUE = 1e-3
_START_COUNTS = (8, 32)
"""The number of starting points of the global search, and of its retry after a poor fit."""
_SEARCH_TAIL_FRACTION = 0.01
_TAIL_COUNT = 30
_PAUSE_FALSE_ALARM_RATE = 1e-3
_MAX_PAUSED_FRACTION = 0.25
_MAX_OFFSET_CLICKS = 0.02
"""The likelihood neglects a third click within the uncompensated offset. This bounds its probability."""


def fit_measurement(
    apparatus: Apparatus,
    measurement: Measurement,
    lifetime_s: float | None,
    start: Float64Array | None = None,
) -> Calibration:
    """Fit every ranged quantity of `apparatus` by maximum likelihood.

    Args:
        apparatus: the ranges and the fixed values.
        measurement: the recording's histogram.
        lifetime_s: the model's unit of time, for the result's laboratory units.
        start: values of the ranged quantities from which to fit, instead of a global search.
    """
    for start_count in _START_COUNTS:
        objective, optima = _find_optima(apparatus, measurement, start_count, start)
        best = optima[0]
        curvature = compute_curvature(objective, best.point)
        # Drift must not mask a misfit, but correlations between delays increase the variance of the counts.
        dispersion = 1.0 if curvature.drift_stds.any() else min(float(curvature.variance_factors.max()), 2.0)
        deviance, p_value = compute_goodness_of_fit(objective, best.point, dispersion)
        if p_value >= _MARGINAL_P_VALUE:
            break
    names = [parameter.name for parameter in apparatus.varied]
    stds = np.sqrt(curvature.covariance.diagonal())
    correlations = curvature.covariance / np.outer(stds, stds)
    warnings, errors = check_range_edges(objective, best.point, curvature)
    errors = [*measurement.errors, *errors]
    warnings += describe_degeneracies(names, curvature, correlations)

    thresholds = Z_95**2 * curvature.variance_factors
    if p_value < _MARGINAL_P_VALUE:
        misfit = deviance.value / max(deviance.degrees_of_freedom, 1)
        thresholds *= misfit
        if p_value < MIN_P_VALUE:
            errors.append(
                f"the model does not describe the recording (deviance {deviance.value:.0f} for "
                f"{deviance.degrees_of_freedom} degrees of freedom). Check the unit of time, widen a range, "
                "or give a range to a fixed quantity such as the dephasing, background or dead time"
            )
        else:
            warnings.append(f"the fit is poor, so the errors are multiplied by {misfit**0.5:.2f}")
    find_limit = partial(find_profile_limit, objective, best, curvature.covariance)
    limits = np.array([[find_limit(i, sign, thresholds[i]) for i in range(len(names))] for sign in (-1, 1)])
    for optimum in optima[1:]:
        is_outside = (optimum.point < limits[0] - stds / 4) | (optimum.point > limits[1] + stds / 4)
        for index in np.flatnonzero(is_outside & (optimum.deviance - best.deviance < thresholds)):
            ends = [optimum.point[index] + sign * Z_95 * stds[index] for sign in (-1, 1)]
            limits[:, index] = np.clip([min(limits[0, index], ends[0]), max(limits[1, index], ends[1])], 0, 1)
            warnings.append(f"a second value of {names[index]} fits as well, and its interval covers both")

    if excluded_count := int(measurement.counts.sum()) - round(objective.counts.sum()):
        warnings.append(f"{excluded_count:,} delays around pauses of the light were excluded")
    if curvature.drift_stds.any():
        warnings.append("the set-up was not constant during the recording, so the values are averages")
    values = objective.convert_to_values(best.point)
    offset = (apparatus.fixed | dict(zip(names, values, strict=True)))["cable_offset"]
    mean_delay = np.average(objective.edges, weights=objective.counts.sum(axis=0))
    if abs(offset - measurement.compensated_offset) > _MAX_OFFSET_CLICKS * mean_delay:
        errors.append(
            "cable_offset is too large for the count rate unless it is located from the cross-correlation; "
            "give time tags of both detectors, as in --channel 0,1, and a range that holds the offset"
        )
    lows, highs = map(objective.convert_to_values, limits)
    drifted_point = best.point + np.where(best.point < 0.5, 1, -1) * curvature.drift_stds
    drift_stds = np.abs(objective.convert_to_values(drifted_point) - values)
    rows = np.array([values, lows, highs, drift_stds]).T.tolist()
    parameters = {}
    for parameter, (value, low, high, drift_std) in zip(apparatus.varied, rows, strict=True):
        sigma = max(value - low, high - value) / Z_95
        parameters[parameter.name] = FittedValue(value, sigma, (low, high), parameter, drift_std)
    return Calibration(
        parameters=parameters,
        correlations=correlations,
        deviance=deviance,
        p_value=p_value,
        delay_count=round(objective.counts.sum()),
        lifetime_s=lifetime_s,
        warnings=tuple(warnings),
        errors=tuple(errors),
        edges=objective.edges,
        counts=objective.counts,
        expected_counts=objective.compute_expected(best.point),
        phase_count=apparatus.marking.phase_count,
    )


def _find_optima(
    apparatus: Apparatus, measurement: Measurement, start_count: int, start: Float64Array | None
) -> tuple[CalibrationObjective, list[Optimum]]:
    """Search with the longest delays censored, then exclude segments with pauses and refine the optima."""
    counts = measurement.counts
    tail_count = max(_SEARCH_TAIL_FRACTION * counts.sum(), _TAIL_COUNT)
    censored = CalibrationObjective(apparatus, measurement, counts, tail_count)
    if start is None:
        optima = censored.search_optima(start_count)
    else:
        optima = [censored.minimize(censored.convert_to_point(start))]
    probabilities = censored.compute_probabilities(optima[0].point, measurement.edges).sum(axis=0)
    survivals = probabilities[::-1].cumsum()[::-1]
    is_paused = counts[:, :, survivals * counts.sum() < _PAUSE_FALSE_ALARM_RATE].any(axis=(1, 2))
    if is_paused.mean() <= _MAX_PAUSED_FRACTION:
        counts = counts[~is_paused]
    objective = CalibrationObjective(apparatus, measurement, counts, _TAIL_COUNT)
    starts: list[Float64Array] = []
    for deviance, point in optima:
        if deviance < optima[0].deviance + 25 and all(np.abs(point - other).max() > 0.01 for other in starts):
            starts.append(point)
    return objective, sorted(map(objective.minimize, starts[:6]), key=lambda optimum: optimum.deviance)
