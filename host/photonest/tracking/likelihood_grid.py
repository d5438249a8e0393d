"""The tables from which the tracker reads the likelihood of a step's photons at each point of its grid."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from photonest.model import tracked_input
from photonest.model.bundle import Bundle
from photonest.support.arrays import Float32Array, Float64Array, Int64Array
from photonest.support.errors import PhotonestError
from photonest.tracking.distributions import DelayDistributions, get_tracked_values

MAX_TRACKED_PARAMETERS = 2
_AXIS_SIZES = {1: (128, 512), 2: (48, 64)}
"""By the number of parameters, the fewest and the most points on an axis."""
_POINTS_PER_SIGMA = 10
"""Per error bar of one window, which lets the filter average about 100 windows."""
_SLICE_COUNT, _SENSITIVITY_SLICE_COUNT = 17, 5
_SENSITIVITY_POINTS = {1: 48, 2: 10}


class LikelihoodGrid(NamedTuple):
    """Slices are values of the tracked quantity, or just one without it. Points are cell centers."""

    log_probabilities: Float32Array
    """Slices x bins x points, less a constant for each bin."""
    log_survivals: Float32Array
    """Slices x phases x edges x points: of a delay that is longer than the edge."""
    edges: Float64Array
    """In ticks."""
    slice_of_field: Float64Array
    """For each value field of a delay word, a fractional slice index."""
    systematic_variances: Float32Array
    """Coarse slices x std fields x parameters x points, in squared cells: from nuisances and the grid."""
    indices: Float32Array
    """Parameters x points: each point's index on each axis."""
    shape: Int64Array
    origins: Float64Array
    cell_widths: Float64Array
    """For each parameter, in the model's units."""
    likelihood_scale: float
    window_ticks: float
    """The typical duration of the model's longest window."""


@lru_cache(maxsize=4)
def make_likelihood_grid(bundle: Bundle, *, beyond_range: bool) -> LikelihoodGrid:
    """Tabulate the trained ranges or, with `beyond_range`, all values in the bundle's tables."""
    distributions, parameter_count = DelayDistributions(bundle), len(bundle.parameters)
    if parameter_count > MAX_TRACKED_PARAMETERS:
        raise PhotonestError(
            f"tracking follows at most {MAX_TRACKED_PARAMETERS} parameters; this model has {parameter_count}"
        )
    if bundle.experiment.get("system", {}).get("start") == "ground":
        raise PhotonestError('tracking needs a model of a continuous stream, not of system.start = "ground"')
    bounds = np.array([(parameter.low, parameter.high) for parameter in bundle.parameters])
    window, monitor = bundle.network.longest_window, distributions.monitor
    delay_stds, mean_delay_ticks = _measure_typical_delay(distributions, bounds)
    if beyond_range:
        bounds = np.array([axis[[0, -1]] for axis in distributions.nodes[:parameter_count]])
    spans = bounds[:, 1] - bounds[:, 0]
    sizes = np.clip(_POINTS_PER_SIGMA * spans * math.sqrt(window) / delay_stds, *_AXIS_SIZES[parameter_count])
    shape = 16 * np.rint(sizes / 16).astype(np.int64)
    axes, cell_widths = _make_axes(bounds, shape), spans / shape

    slice_values, slice_of_field = _choose_slices(bundle, distributions)
    slices = np.array([distributions.compute_log_probabilities([*axes, *values]) for values in slice_values])
    slices, log_survivals = distributions.extend_tails(slices)
    variances = _compute_nuisance_variances(bundle, distributions, axes, slice_values)
    table_variances = (delay_stds / cell_widths) ** 2 * monitor.variance_inflation / monitor.reference_count
    return LikelihoodGrid(
        log_probabilities=_move_points_last(slices - slices.max(axis=(0, 1))),
        log_survivals=_move_points_last(log_survivals),
        edges=distributions.edges,
        slice_of_field=slice_of_field,
        systematic_variances=np.ascontiguousarray(variances + table_variances[:, None] + 1 / 12, np.float32),
        indices=np.indices(tuple(shape), np.float32).reshape(parameter_count, -1),
        shape=shape,
        origins=bounds[:, 0] + cell_widths / 2,
        cell_widths=cell_widths,
        likelihood_scale=1 / monitor.variance_inflation,
        window_ticks=window * mean_delay_ticks,
    )


def _make_axes(bounds: Float64Array, shape: Int64Array) -> list[Float64Array]:
    return [
        low + (high - low) * (np.arange(n) + 0.5) / n for (low, high), n in zip(bounds, shape, strict=True)
    ]


def _move_points_last(values: Float64Array) -> Float32Array:
    return np.ascontiguousarray(np.moveaxis(values, 1, -1), np.float32)


def _measure_typical_delay(
    distributions: DelayDistributions, bounds: Float64Array
) -> tuple[Float64Array, float]:
    """Return medians over `bounds`: each parameter's error bar from one delay, and the delay in ticks."""
    shape = np.full(len(bounds), 16)
    axes = _make_axes(bounds, shape)
    log_probabilities = distributions.compute_log_probabilities([*axes, *distributions.get_midpoints()])
    log_probabilities = log_probabilities.reshape(*shape, -1)
    rates = distributions.compute_count_rates(log_probabilities)
    total_rates = rates.sum(axis=-1)
    scores = [np.gradient(log_probabilities, axis, axis=index) for index, axis in enumerate(axes)]
    informations = np.array([np.median((rates * score**2).sum(axis=-1) / total_rates) for score in scores])
    return np.maximum(informations, 1e-300) ** -0.5, float(np.median(1 / total_rates))


def _choose_slices(
    bundle: Bundle, distributions: DelayDistributions
) -> tuple[list[list[Float64Array]], Float64Array]:
    """Return the nuisances' values in each slice, and `slice_of_field`."""
    midpoints = distributions.get_midpoints()
    if not bundle.tracked:
        return [midpoints], np.zeros(len(tracked_input.POSITIONS))
    nodes = distributions.nodes[distributions.parameter_count]
    values = np.linspace(nodes[0], nodes[-1], _SLICE_COUNT)
    field_values = get_tracked_values(bundle, tracked_input.POSITIONS)
    slice_of_field = np.interp(field_values, values, np.arange(_SLICE_COUNT))
    return [[np.array([value]), *midpoints[1:]] for value in values], slice_of_field


def _compute_nuisance_variances(
    bundle: Bundle,
    distributions: DelayDistributions,
    axes: list[Float64Array],
    slice_values: list[list[Float64Array]],
) -> Float64Array:
    """Return the mean squared shift of the best fit, in cells, when each nuisance moves by its std.

    The shift is finite and not a derivative, which diverges where the count rate has a maximum.
    """
    shape, tracked_count = [len(axis) for axis in axes], len(bundle.tracked)
    indices = np.indices(shape).reshape(len(axes), -1)
    coarse_size = _SENSITIVITY_POINTS[len(axes)]
    coarse_axes = [np.linspace(axis[0], axis[-1], coarse_size) for axis in axes]
    nearest = [np.rint(np.linspace(0, coarse_size - 1, size)).astype(int) for size in shape]
    coarse_of_point = np.ravel_multi_index(np.ix_(*nearest), [coarse_size] * len(axes)).ravel()
    nuisance_nodes = distributions.nodes[len(axes) :]
    stds = [np.full(len(tracked_input.STDS), np.ptp(nodes) / math.sqrt(12)) for nodes in nuisance_nodes]
    stds[:tracked_count] = [
        tracked_input.STDS * (quantity.high - quantity.low) for quantity in bundle.tracked
    ]

    def fit_points(counts: Float64Array, values: list[Float64Array]) -> Float64Array:
        log_likelihoods = counts @ distributions.compute_log_probabilities([*axes, *values]).T
        weights = np.exp(log_likelihoods - log_likelihoods.max(axis=1, keepdims=True))
        return indices @ weights.T / weights.sum(axis=1)

    coarse_values = slice_values[:: (_SLICE_COUNT - 1) // (_SENSITIVITY_SLICE_COUNT - 1)]
    variances = np.zeros((len(coarse_values), len(tracked_input.STDS), len(axes), coarse_size ** len(axes)))
    for slice_variances, values in zip(variances, coarse_values, strict=True):
        rates = distributions.compute_count_rates(
            distributions.compute_log_probabilities([*coarse_axes, *values])
        )
        # This many delays make the posterior wider than a cell, so that its mean interpolates between cells.
        counts = (
            rates
            / rates.sum(axis=1, keepdims=True)
            * bundle.network.longest_window
            * _POINTS_PER_SIGMA**2
            / 4
        )
        nominal = fit_points(counts, values)
        for axis, (nodes, axis_stds) in enumerate(zip(nuisance_nodes, stds, strict=True)):
            for std in np.unique(axis_stds):
                ends = (values[axis] + np.array([-std, std])).clip(nodes[0], nodes[-1])
                shifts = [
                    fit_points(counts, [*values[:axis], end[None], *values[axis + 1 :]]) - nominal
                    for end in ends
                ]
                # At an end of the table, the other side stands for both.
                scale = std**2 / np.square(ends - values[axis]).sum()
                slice_variances[axis_stds == std] += scale * np.square(shifts).sum(axis=0)
    return variances[..., coarse_of_point]
