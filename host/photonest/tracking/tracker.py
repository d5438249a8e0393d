"""The causal filter of `--track`: the posterior of the parameters from all photons so far."""

from typing import NamedTuple

import numpy as np

from photonest.model import tracked_input
from photonest.model.bundle import Bundle
from photonest.model.delay_code import TICK_BITS, Ticks
from photonest.monitoring.history import get_code_format
from photonest.support.arrays import Float32Array, Float64Array, Int64Array
from photonest.support.errors import PhotonestError
from photonest.support.jit import HAS_NUMBA
from photonest.tracking.likelihood_grid import make_likelihood_grid
from photonest.tracking.motion_models import MODEL_COUNT, MOTION_RATES, SWITCHING_RATE

_NO_OPEN_DELAYS: Int64Array = np.empty((0, 0), np.int64)


class Motion(NamedTuple):
    """How the parameters appear to move, averaged over the tracker's models. Times are those of the rows."""

    diffusion: Float64Array
    """For each parameter, the growth of its variance per unit of time, in the model's units."""
    jump_rate: float


class Tracker:
    """A grid filter over likelihoods, for a parameter that diffuses and jumps at unknown rates.

    Args:
        bundle: A model with a slow monitor, whose tables give the likelihood.
        time_per_lifetime: The lifetime in the unit of all times here.
        beyond_range: Also follow values outside the trained range, as far as the tables reach.
    """

    def __init__(self, bundle: Bundle, time_per_lifetime: float, *, beyond_range: bool = False) -> None:
        if not HAS_NUMBA:
            raise PhotonestError("tracking needs the package numba, which the board's install does not have")
        from photonest.tracking import kernels

        self._kernels, self._grid = kernels, make_likelihood_grid(bundle, beyond_range=beyond_range)
        assert bundle.monitor
        code = bundle.network.code
        self._binning = (
            get_code_format(code),
            bundle.monitor.bin_of_code,
            TICK_BITS - sum(tracked_input.FIELD_BITS) * code.tracked_count,
        )
        self.window_duration = self._grid.window_ticks * bundle.tick * time_per_lifetime
        """The typical duration of the model's longest window."""
        self._counts = np.zeros(bundle.monitor.bin_count, np.uint32)
        self._state = np.zeros(kernels.PREVIOUS_OPEN_DELAYS + bundle.marking.phase_count)
        self._state[kernels.FIELDS] = tracked_input.encode_tracked_fields(0, 1)[0] * code.tracked_count
        point_count = self._grid.indices.shape[1]
        shapes = (point_count, MODEL_COUNT), (point_count, 1), MODEL_COUNT
        self._filter_state = tuple(np.ones(shape, np.float32) for shape in shapes)
        self._shifts, self._state[kernels.TIME] = np.empty((0, 3)), kernels.NO_TIME
        self._rates = np.vstack([MOTION_RATES, np.full(MODEL_COUNT, SWITCHING_RATE)]) / self.window_duration
        self._marginal, self._time_per_tick = self._filter_state[1][:, 0], bundle.tick * time_per_lifetime
        self._origin, self._cell_width = self._grid.origins.item(0), self._grid.cell_widths.item(0)
        self.reset()

    def reset(self) -> None:
        """Forget the parameters' values, but not the rates at which they move."""
        posterior, mixture, weights = self._filter_state
        posterior[:], mixture[:] = weights / len(posterior), weights.sum() / len(posterior)

    def mark_gap(self) -> None:
        """Record that the open delays will never end."""
        self._state[self._kernels.IS_SILENT :] = 0

    def schedule_shift(self, time: float, change: float, std: float = 0.0) -> None:
        """Announce that the parameter changes by `change` +- `std` (model units) at `time`."""
        if len(self._grid.shape) > 1:
            raise PhotonestError(f"a known shift needs one estimated parameter, not {len(self._grid.shape)}")
        cell_width = float(self._grid.cell_widths[0])
        shift = time, change / cell_width, (std / cell_width) ** 2
        self._shifts = np.array(sorted([*map(tuple, self._shifts.tolist()), shift]))

    def get_pending_shift(self) -> float:
        """Return the sum of the announced changes that the posterior does not include yet."""
        return sum(self._shifts[:, 1].tolist()) * self._cell_width if len(self._shifts) else 0.0

    def get_posterior(self) -> tuple[Float64Array, Float64Array]:
        """Return the first parameter's grid values, in the model's units, and their probabilities."""
        grid = self._grid
        probabilities = self._filter_state[1].reshape(grid.shape[0], -1).sum(axis=1, dtype=np.float64)
        positions = np.arange(grid.shape[0]) + self._state[self._kernels.OFFSET]
        return grid.origins[0] + grid.cell_widths[0] * positions, probabilities / probabilities.sum()

    def get_snapshot(self) -> tuple[Float32Array, float, float, float]:
        """Return `get_posterior` of a single parameter without a copy, for a feedback loop.

        Returns:
            The unnormalized probabilities, which the next step overwrites; the first grid value; the spacing
            of the values; and the time since the last photon, summed over the phases.
        """
        offset, *values = self._state.tolist()
        open_delay = sum(values[self._kernels.PREVIOUS_OPEN_DELAYS - 1 :]) * self._time_per_tick
        return self._marginal, self._origin + offset * self._cell_width, self._cell_width, open_delay

    def get_motion(self) -> Motion:
        """Return the rates that the tracker has learned from the stream."""
        weights = self._filter_state[2].astype(np.float64)
        variance, *jump_rates, _ = self._rates @ weights / weights.sum()
        return Motion(variance * (self._grid.cell_widths * self._grid.shape) ** 2, float(sum(jump_rates)))

    def update(
        self, words: Ticks, ends: Int64Array, times: Float64Array, open_delays: Int64Array = _NO_OPEN_DELAYS
    ) -> Float64Array:
        """Take the stream's next delay words, and make a step at each of `times`.

        Args:
            words: Delay words. Those after the last step count towards the next call's first.
            ends: For each step, the number of `words` up to its time.
            times: Ascending.
            open_delays: Steps x phases: the ticks since the last photon. Omitted if steps end with a photon.

        Returns:
            Steps x 4 x parameters: the posterior's mean and std and, with `open_delays`, those from the
            step's photons alone. All are NaN during a silence that no value of the parameters explains.
        """
        arguments = self._grid, self._binning, self._rates, words, ends, times, open_delays, self._shifts
        results, shift_count = self._kernels.run_steps(
            *arguments, self._counts, self._state, self._filter_state
        )
        if shift_count:
            self._shifts = self._shifts[shift_count:]
        return results
