"""A bundle's distribution of delays, evaluated on the grid of a filter."""

from collections.abc import Sequence

import numpy as np

from photonest.model.bundle import Bundle
from photonest.model.monitor_model import normalize_phases
from photonest.monitoring.interpolation import interpolate_grid, make_interpolation_matrix
from photonest.support.arrays import Float64Array
from photonest.support.errors import PhotonestError

MIN_LOG_PROBABILITY = -21.0
_TAIL_LOG_SURVIVAL = -12.0


class DelayDistributions:
    """Interpolates `bundle.monitor.nominal`. Distributions have the bins of all phases in their last axis."""

    def __init__(self, bundle: Bundle) -> None:
        if not (monitor := bundle.monitor):
            reason = bundle.rejection_reason or "its bundle has an earlier format"
            raise PhotonestError(f"this model has no likelihood to track with ({reason}); build it again")
        self.monitor, self.nodes = monitor, monitor.nominal.nodes
        self.phase_count, self._channel_count = bundle.marking.phase_count, bundle.marking.channel_count
        self.parameter_count = len(bundle.parameters)
        code = bundle.network.code
        first_codes = np.flatnonzero(np.diff(monitor.bin_of_code[: code.size], prepend=-1))
        self.edges: Float64Array = code.compute_first_ticks()[first_codes].astype(np.float64)
        """The start of each bin of one mark, in ticks."""
        self._log_probabilities = monitor.nominal.log_probabilities.astype(np.float64)

    def get_midpoints(self) -> list[Float64Array]:
        """Return one point on the axis of each nuisance, the tracked quantity included."""
        return [axis[[0, -1]].mean(keepdims=True) for axis in self.nodes[self.parameter_count :]]

    def compute_log_probabilities(self, points: Sequence[Float64Array]) -> Float64Array:
        """Return settings x bins for every combination of `points`, which are clipped to the table."""
        pairs = zip(self.nodes, points, strict=True)
        matrices = [make_interpolation_matrix(axis, values.clip(*axis[[0, -1]])) for axis, values in pairs]
        values = interpolate_grid(self._log_probabilities, matrices).reshape(self.monitor.bin_count, -1).T
        return normalize_phases(values.clip(MIN_LOG_PROBABILITY, 0), self.phase_count)

    def merge_channels(self, probabilities: Float64Array) -> Float64Array:
        """From ... x bins to ... x phases x `edges`."""
        shape = *probabilities.shape[:-1], self.phase_count, self._channel_count, len(self.edges)
        return probabilities.reshape(shape).sum(axis=-2)

    def extend_tails(self, log_probabilities: Float64Array) -> tuple[Float64Array, Float64Array]:
        """Return `log_probabilities` with exponential tails, and the log survivals, ... x phases x `edges`.

        The tables have a lower bound, beyond which a silence would favor the settings that reach it first.
        """
        merged = self.merge_channels(np.exp(log_probabilities))
        log_survivals = np.log(merged[..., ::-1].cumsum(axis=-1)[..., ::-1])
        is_tail = log_survivals < _TAIL_LOG_SURVIVAL
        last = np.maximum((~is_tail).sum(axis=-1, keepdims=True) - 1, 1)
        hazards = -np.take_along_axis(log_survivals, last, axis=-1) / self.edges[last]
        log_survivals = np.where(is_tail, np.minimum(-hazards * self.edges, log_survivals), log_survivals)
        steps = np.diff(log_survivals, append=-np.inf).clip(max=-1e-12)
        changes = log_survivals + np.log(-np.expm1(steps)) - np.log(merged)
        changes = np.where(is_tail, changes, 0)[..., None, :].repeat(self._channel_count, axis=-2)
        return log_probabilities + changes.reshape(log_probabilities.shape), log_survivals

    def compute_count_rates(self, log_probabilities: Float64Array) -> Float64Array:
        """Return the expected counts in each bin per tick of exposure, half of which is in each phase."""
        probabilities = np.exp(log_probabilities)
        centers = (self.edges + np.append(self.edges[1:], self.edges[-1])) / 2
        mean_delays = self.merge_channels(probabilities) @ centers
        rates = self.monitor.split_phases(probabilities) / (self.phase_count * mean_delays[..., None])
        return rates.reshape(probabilities.shape)


def get_tracked_values(bundle: Bundle, positions: Float64Array) -> Float64Array:
    """Convert positions of the tracked quantity, as `tracked_input` defines them, to the model's units."""
    quantity = bundle.tracked[0]
    return quantity.low + (positions + 0.5) * (quantity.high - quantity.low)
