"""The bias of a network's estimates under a changed distribution of delays."""

import numpy as np

from photonest.drift.bin_distributions import Binning, resample_grid
from photonest.engine.software import Engine
from photonest.model.bundle import Decoder, Parameter
from photonest.model.monitor_model import DistributionGrid
from photonest.model.network import IntegerNetwork
from photonest.model.tracked_input import encode_tracked_fields
from photonest.support.arrays import Float64Array

_DELAY_COUNT, _MIN_WINDOW_COUNT = 2**14, 8
_TRACKING_POINTS, _TRACKING_DELAYS, _TRACKED_STD = 2500, 4000, 0.03
"""The size of the grid, and the memory and the std of the position of a filter in its steady state."""
_MIN_LOG_WEIGHT = -100.0
"""An exponential that underflows is slow."""


class TrackedValueFit:
    """The value at which the host's filter settles under a distribution: that of the best nominal fit.

    Args:
        nominal: the monitor's grid.
        axis: the index of the tracked quantity among the axes of `nominal`.
    """

    def __init__(self, nominal: DistributionGrid, axis: int, tracked: Parameter, binning: Binning) -> None:
        counts = [max(int(_TRACKING_POINTS ** (1 / len(nominal.nodes))), 2)] * len(nominal.nodes)
        rows = resample_grid(nominal.log_probabilities.astype(np.float64), nominal.nodes, counts)
        self._binning, self._log_rows = binning, np.log(binning.split_phases(rows)).reshape(rows.shape)
        values = np.linspace(nominal.nodes[axis][0], nominal.nodes[axis][-1], counts[axis])
        positions = (values - tracked.low) / (tracked.high - tracked.low) - 0.5
        self._positions = positions[np.indices(counts)[axis].ravel()]

    def estimate_positions(self, rows: Float64Array) -> Float64Array:
        """Return for each of `rows` the offset from the center of the tracked range, in widths of that."""
        scores = _TRACKING_DELAYS * (self._binning.weight_phases(rows) @ self._log_rows.T)
        weights = np.exp(np.maximum(scores - scores.max(axis=1, keepdims=True), _MIN_LOG_WEIGHT))
        return weights @ self._positions / weights.sum(axis=1)


class BiasMeter:
    """Runs the network on stratified samples with common random numbers, so differences have low variance.

    Args:
        tracked_fit: gives the input of a network with a tracked quantity.
    """

    def __init__(
        self,
        network: IntegerNetwork,
        parameters: tuple[Parameter, ...],
        binning: Binning,
        window: int,
        tracked_fit: TrackedValueFit | None = None,
    ) -> None:
        assert bool(tracked_fit) == bool(network.code.tracked_count)
        self._network, self._parameters = network, parameters
        self._binning, self._window, self._tracked_fit = binning, window, tracked_fit
        count = max(_DELAY_COUNT // window, _MIN_WINDOW_COUNT) * window
        self._order = np.random.default_rng(0).permutation(count)

    def measure(self, rows: Float64Array) -> Float64Array:
        """Return rows x 3 x parameters for `rows` of bin probabilities: mean estimate, mean sigma and std."""
        words = np.array([self._binning.make_words(row, self._order) for row in rows])
        if self._tracked_fit:
            fields = encode_tracked_fields(self._tracked_fit.estimate_positions(rows), _TRACKED_STD)
            words |= self._binning.code.pack(0, 0, fields)[:, None]
        results = Engine(self._network, threads=1).run(words.ravel(), self._window, self._window)
        decoded = Decoder(self._parameters, self._network)(results)[:2]
        means, sigmas = (values.reshape(len(rows), -1, len(self._parameters)) for values in decoded)
        return np.stack([means.mean(axis=1), sigmas.mean(axis=1), means.std(axis=1)], axis=1)


def compute_harm(responses: Float64Array, baseline: Float64Array) -> Float64Array:
    """Return the largest bias of any parameter, in error bars, with any excess variance added in quadrature.

    The last two axes of `responses` and `baseline` are those of `BiasMeter.measure`.
    """
    mean, sigma, std = np.moveaxis(responses, -2, 0)
    nominal_mean, nominal_sigma, nominal_std = np.moveaxis(baseline, -2, 0)
    excess_variance = np.maximum((std / sigma) ** 2 - np.maximum((nominal_std / nominal_sigma) ** 2, 1), 0)
    bias = (mean - nominal_mean) / np.minimum(sigma, nominal_sigma)
    return np.sqrt(bias**2 + excess_variance).max(axis=-1)
