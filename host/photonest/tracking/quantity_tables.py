"""The tables from which the filter of a tracked quantity measures it in each block of delays."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from photonest.model.bundle import Bundle
from photonest.support.arrays import Float32Array, Float64Array
from photonest.tracking.distributions import MIN_LOG_PROBABILITY, DelayDistributions, get_tracked_values

POSITIONS: Float64Array = np.linspace(-0.5, 0.5, 13)
"""Of the tracked quantity, at which the likelihood is linearized."""
_AXIS_SIZES = {1: 48, 2: 16, 3: 7}
_DIFFERENCE_STEP = 2e-3
"""In widths of an axis."""


class QuantityTables(NamedTuple):
    """A node is a value of the tracked quantity, a point those of the estimated parameters.

    The directions are the estimated parameters, the other nuisances and, last, the tracked position.
    """

    log_probabilities: Float32Array
    """Bins x (nodes x points), as integers whose sum over a block float32 holds exactly in any order."""
    nats_per_unit: float
    """Converts a sum of `log_probabilities` into evidence."""
    moments: Float64Array
    """Nodes x points x (mean, variance) x phases: of one delay's entry in `log_probabilities`."""
    scores: Float32Array
    """Nodes x points x directions x bins: the derivatives of the log probabilities."""
    informations: Float64Array
    """Nodes x points x phases x directions x directions: the Fisher information of one delay."""
    mean_delay_ticks: float


@lru_cache(maxsize=4)
def make_quantity_tables(bundle: Bundle) -> QuantityTables:
    distributions, tracked_axis = DelayDistributions(bundle), len(bundle.parameters)
    size = _AXIS_SIZES.get(tracked_axis, 3)
    # Cell centers avoid the ends of a range, where the derivative of an even function vanishes.
    axes = [p.low + (p.high - p.low) * (np.arange(size) + 0.5) / size for p in bundle.parameters]
    axes += [get_tracked_values(bundle, POSITIONS), *distributions.get_midpoints()[1:]]

    def tabulate(points: list[Float64Array]) -> Float64Array:
        values = distributions.compute_log_probabilities(points)
        return values.reshape(-1, len(POSITIONS), values.shape[-1]).swapaxes(0, 1)

    def differentiate(axis: int) -> Float64Array:
        nodes = distributions.nodes[axis]
        step = _DIFFERENCE_STEP * (nodes[-1] - nodes[0])
        centers = axes[axis].clip(nodes[0] + step, nodes[-1] - step)
        lower, upper = (
            tabulate([*axes[:axis], centers + sign * step, *axes[axis + 1 :]]) for sign in (-1, 1)
        )
        width = np.ptp(axes[axis]) if axis == tracked_axis else nodes[-1] - nodes[0]
        return (upper - lower) * (width / (2 * step))

    log_probabilities, monitor = tabulate(axes), distributions.monitor
    directions = [*(axis for axis in range(len(axes)) if axis != tracked_axis), tracked_axis]
    scores = np.stack(list(map(differentiate, directions)), axis=2)
    probabilities = monitor.split_phases(np.exp(log_probabilities))
    phase_scores = monitor.split_phases(scores).swapaxes(2, 3)
    units_per_nat = 2**24 // (1 + monitor.block_length * (1 - int(MIN_LOG_PROBABILITY)))
    integers = np.rint(log_probabilities * units_per_nat)
    phase_integers = monitor.split_phases(integers)
    means = (probabilities * phase_integers).sum(axis=-1)
    variances = (probabilities * (phase_integers - means[..., None]) ** 2).sum(axis=-1)
    return QuantityTables(
        log_probabilities=np.ascontiguousarray(integers.reshape(-1, monitor.bin_count).T, np.float32),
        nats_per_unit=1 / (units_per_nat * monitor.variance_inflation),
        moments=np.stack([means, variances * monitor.variance_inflation], axis=2),
        scores=np.ascontiguousarray(scores / monitor.variance_inflation, np.float32),
        informations=(phase_scores * probabilities[..., None, :])
        @ phase_scores.swapaxes(-1, -2)
        / monitor.variance_inflation,
        mean_delay_ticks=float(
            np.median(1 / distributions.compute_count_rates(log_probabilities).sum(axis=-1))
        ),
    )
