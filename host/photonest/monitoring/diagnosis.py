"""Names the fault that best explains some histograms of delays."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from photonest.model.monitor_model import LOG_PROBABILITY_STEP, MonitorModel, normalize_phases
from photonest.monitoring.goodness_of_fit import compute_deviance
from photonest.monitoring.interpolation import interpolate_grid, interpolate_point, make_interpolation_matrix
from photonest.monitoring.refinement import refine_settings
from photonest.support.arrays import Float32Array, Float64Array, Int64Array

HARMLESS_BIAS = 0.6
"""In error bars: a mismatch that shifts no estimate further than this costs no `ok` row."""
SIGNIFICANT_NATS = 12.0
"""The evidence at which a mismatch is established, given that hundreds of hypotheses compete."""
UNKNOWN = "unknown"
_SEARCH_POINTS = {1: 144, 2: 28, 3: 9}
"""For each axis, by the number of estimated and tracked quantities."""
_GROUP_COUNTS, _MIN_GROUP_BLOCKS = {1: 8, 2: 4}, 4
"""For each statistic by which blocks are ranked, by the number of those statistics."""
_MISFIT_Z_SCORE = 5.0
_MAX_UNEXPLAINED_FRACTION = 0.25
_MASKING_PENALTY_NATS = 4.0
"""A timing error that hides the antibunching resembles laser light, so it needs more evidence."""
_ALTERNATIVE_NATS = 3.0
_CONTENDER_NATS = _MASKING_PENALTY_NATS + _ALTERNATIVE_NATS + 3


@dataclass(frozen=True)
class Diagnosis:
    name: str
    """The kind of fault, "none", or `UNKNOWN` if no kind fits."""
    description: str
    size: float | None
    unit: str
    alternatives: tuple[str, ...]
    """Other kinds that the data do not exclude."""
    evidence: float
    """The log-likelihood ratio of this fault to no fault, in nats."""
    harm_evidence: float
    """The log-likelihood ratio of the best harmful fault to the best harmless explanation, in nats."""
    hides_antibunching: bool = False
    log_likelihood: float = -math.inf


NO_FAULT = Diagnosis("none", "none", None, "", (), 0.0, 0.0)
UNKNOWN_FAULT = replace(NO_FAULT, name=UNKNOWN, description=UNKNOWN)


def group_blocks(blocks: Int64Array, model: MonitorModel) -> Int64Array:
    """Sum consecutive histograms into groups in which the estimated quantities are nearly constant.

    A block is ranked by the mean delay bin of its two neighbors. Its own delays take no part in that choice,
    so they keep their distribution. Marked photons are first ranked by the neighbors' mean mark.
    """
    mark_count = model.mark_count
    marks, delay_bins = np.divmod(np.arange(model.bin_count), model.bin_count // mark_count)
    statistics, groups = [marks, delay_bins] if mark_count > 1 else [delay_bins], [np.arange(len(blocks))]
    for statistic in statistics:
        group_count = min(len(groups[-1]) // _MIN_GROUP_BLOCKS, _GROUP_COUNTS[len(statistics)])
        if group_count < 2:
            break
        levels = np.pad(blocks @ statistic, 1, mode="reflect")
        ranks = levels[:-2] + levels[2:]
        orders = [group[np.argsort(ranks[group], kind="stable")] for group in groups]
        groups = [part for order in orders for part in np.array_split(order, group_count)]
    return np.array([blocks[group].sum(axis=0) for group in groups])


class Diagnoser:
    """Maximum likelihood over the faults. Estimated and tracked quantities are free in each histogram."""

    def __init__(self, model: MonitorModel) -> None:
        self._model = model
        stored = np.concatenate([fault.log_probabilities for fault in model.faults]) * LOG_PROBABILITY_STEP
        self._log_probabilities = normalize_phases(stored, model.phase_count)
        self._kind_indices = np.repeat(np.arange(len(model.faults)), [len(f.sizes) for f in model.faults])
        self._is_harmless = np.concatenate([fault.biases for fault in model.faults]) <= HARMLESS_BIAS
        self._is_masking = np.concatenate([f.sizes > (f.masking_size or np.inf) for f in model.faults])
        point_count = _SEARCH_POINTS.get(len(model.fault_nodes), 3)
        self._points = [np.linspace(nodes[0], nodes[-1], point_count) for nodes in model.fault_nodes]
        self._matrices = list(map(make_interpolation_matrix, model.fault_nodes, self._points))

    def diagnose(self, segments: Int64Array, *, harmful_only: bool = False) -> Diagnosis:
        """Return the most likely fault.

        Args:
            segments: a histogram a row, in each of which the estimated quantities change little.
            harmful_only: a harmful fault is known to be present, so name one of those.
        """
        model = self._model
        scale = get_likelihood_scale(model, int(segments.sum()))
        maxima, settings = self._maximize(segments)
        if model.tracked_count:
            find_contenders = partial(self._find_contenders, scale)
            maxima, settings = refine_settings(
                model, self._single_precision, segments, settings, find_contenders
            )
        scores = scale * maxima.sum(axis=1) - _MASKING_PENALTY_NATS * self._is_masking
        harmful_scores = np.where(self._is_harmless, -np.inf, scores)
        harm_evidence = float(harmful_scores.max() - scores[self._is_harmless].max())
        best = int((harmful_scores if harmful_only else scores).argmax())
        evidence = float(scores[best] - scores[0])

        grid = self._log_probabilities[best].reshape(*map(len, model.fault_nodes), -1)
        fitted = np.array([interpolate_point(grid, model.fault_nodes, setting) for setting in settings[best]])
        fitted = normalize_phases(fitted, model.phase_count)
        expected = model.compute_expected_counts(segments, fitted).sum(axis=0)
        deviance = compute_deviance(segments.sum(axis=0), expected, scale, model.phase_count - 1)
        unexplained = (deviance.value - deviance.degrees_of_freedom) / 2
        if deviance.z_score > _MISFIT_Z_SCORE and unexplained > _MAX_UNEXPLAINED_FRACTION * evidence:
            return replace(UNKNOWN_FAULT, evidence=evidence + unexplained, harm_evidence=harm_evidence)

        kind_index = self._kind_indices[best]
        fault, own_scores = model.faults[kind_index], scores[self._kind_indices == kind_index]
        size = _refine_size(
            fault.sizes, own_scores, best - int(np.searchsorted(self._kind_indices, kind_index))
        )
        close = self._kind_indices[scores >= scores[best] - _ALTERNATIVE_NATS]
        alternatives = {model.faults[index].name for index in close} - {fault.name}
        return Diagnosis(
            name=fault.name,
            description=fault.describe(size),
            size=size if fault.quantity else None,
            unit=fault.unit,
            alternatives=tuple(sorted(alternatives)),
            evidence=evidence,
            harm_evidence=harm_evidence,
            log_likelihood=scale * float((segments * fitted).sum()),
            hides_antibunching=size > (fault.masking_size or np.inf),
        )

    @cached_property
    def _single_precision(self) -> Float32Array:
        return self._log_probabilities.astype(np.float32)

    def _find_contenders(
        self, scale: float, reached: Float64Array, possible: Float64Array
    ) -> NDArray[np.bool_]:
        """Return a mask of the hypotheses whose log-likelihood can enter a diagnosis.

        Those are no fault, the leaders among the harmless and among the harmful ones, and the adjacent sizes.
        """
        leaders = np.array(
            [reached[self._is_harmless == side].max(initial=-np.inf) for side in (False, True)]
        )
        is_close = scale * (leaders[self._is_harmless.astype(int)] - possible) < _CONTENDER_NATS
        mask = np.convolve(is_close, np.ones(3))[1:-1] > 0
        mask[0] = True
        return mask

    def _maximize(self, segments: Int64Array) -> tuple[Float64Array, Float64Array]:
        """For each hypothesis and segment, the largest log-likelihood and the setting that gives it."""
        hypothesis_count, _, bin_count = self._log_probabilities.shape
        at_nodes = self._log_probabilities.reshape(-1, bin_count) @ segments.T.astype(np.float64)
        at_nodes = at_nodes.reshape(hypothesis_count, *map(len, self._model.fault_nodes), len(segments))
        surfaces = interpolate_grid(np.moveaxis(at_nodes, 0, -2), self._matrices)
        shape, flat = surfaces.shape[2:], surfaces.reshape(hypothesis_count * len(segments), -1)
        rows, best = np.arange(len(flat)), flat.argmax(axis=1)
        peaks, settings = flat[rows, best], []
        maxima = peaks.copy()
        for axis, (indices, points) in enumerate(
            zip(np.unravel_index(best, shape), self._points, strict=True)
        ):
            stride = int(np.prod(shape[axis + 1 :])) * ((indices > 0) & (indices < len(points) - 1))
            offsets, gains = _fit_parabola(flat[rows, best - stride], peaks, flat[rows, best + stride])
            maxima += gains
            settings.append(points[indices] + offsets * (points[1] - points[0]))
        return maxima.reshape(hypothesis_count, -1), np.stack(settings, axis=1).reshape(
            hypothesis_count, len(segments), -1
        )


get_diagnoser = lru_cache(maxsize=2)(Diagnoser)


def get_likelihood_scale(model: MonitorModel, delay_count: int) -> float:
    """The factor on a log-likelihood that allows for correlated delays and for the model's own error."""
    return 1 / (model.variance_inflation * (1 + delay_count / model.reference_count))


def _fit_parabola(
    before: Float64Array, peak: Float64Array, after: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """The vertex of the parabola through three equidistant points: its offset in steps, and its gain."""
    offsets = np.clip((after - before) / np.maximum(2 * (2 * peak - before - after), 1e-300), -0.5, 0.5)
    return offsets, offsets * (after - before) / 4


def _refine_size(sizes: Float64Array, scores: Float64Array, index: int) -> float:
    if not 0 < index < len(sizes) - 1 or scores[index] < scores[index - 1 : index + 2].max():
        return float(sizes[index])
    offset, _ = _fit_parabola(*scores[index - 1 : index + 2])
    return float(np.interp(index + offset, np.arange(len(sizes)), sizes))
