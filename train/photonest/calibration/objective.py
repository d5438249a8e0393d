"""The deviance of a delay histogram as a function of the ranged quantities, and its minimization."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from scipy.special import boxcox, inv_boxcox
from scipy.stats import qmc

from photonest.calibration.reading import Measurement
from photonest.experiment.rules import has_signed_detuning
from photonest.likelihood.distribution import DelayDistribution
from photonest.physics.apparatus import Apparatus
from photonest.physics.emitters import DarkEmitterError, create_two_level_emitter
from photonest.support.arrays import Float64Array, Int64Array

PSEUDOCOUNT = 0.5
"""Added to observed and expected counts alike, which bounds the weight of one stray click without a bias."""
_DERIVATIVE_STEP = 1e-5
_SEARCH_POINTS_PER_START = 8


class Optimum(NamedTuple):
    deviance: float
    point: Float64Array


class CalibrationObjective:
    """A point has a coordinate from 0 to 1 for each range.

    It is linear in the square of a quantity whose sign has no effect, so that the likelihood keeps a slope
    at zero, and in the logarithm of any other positive quantity. The likelihood is conditional on the number
    of delays of each detector pair, so an uneven beam splitter has no first-order effect. With two ports,
    whose balance is a signal, it is conditional only on the detector of each delay's first click.

    Args:
        apparatus: the ranges and the fixed values.
        measurement: the bin edges, the tick and the compensated offset.
        segment_counts: segments x rows x bins.
        tail_count: the longest delays, at least this many, share the last bin.
    """

    def __init__(
        self, apparatus: Apparatus, measurement: Measurement, segment_counts: Int64Array, tail_count: float
    ) -> None:
        self.apparatus, self._measurement = apparatus, measurement
        tail_counts = segment_counts.sum(axis=(0, 1))[::-1].cumsum()
        bin_count = max(int((tail_counts >= tail_count).sum()), 2)
        self.edges = measurement.edges[:bin_count]
        merged = np.add.reduceat(segment_counts, np.arange(bin_count), axis=2)
        self._pair_count = merged.shape[1] // apparatus.marking.phase_count
        self.segment_counts = self._average_ties(merged.astype(np.float64))
        self.counts = self.segment_counts.sum(axis=0)
        even_names = {"jitter", "delay_jitter"}
        if apparatus.emitter is create_two_level_emitter and not has_signed_detuning(apparatus):
            even_names.add("delta")
        is_even = [p.name in even_names for p in apparatus.varied]
        is_logarithmic = [p.low > 0 and p.name != "cable_offset" for p in apparatus.varied]
        self._powers = np.select([is_even, is_logarithmic], [2, 0], 1)
        self._lows, self._highs = np.array([(p.low, p.high) for p in apparatus.varied]).T
        self._origin = self._transform(self._lows)
        self._span = self._transform(self._highs) - self._origin

    def convert_to_values(self, point: Float64Array) -> Float64Array:
        """The ranged quantities in the model's units."""
        transformed = self._origin + point * self._span
        values = np.where(self._powers == 1, transformed, inv_boxcox(transformed, self._powers))
        return np.clip(values, self._lows, self._highs)

    def convert_to_point(self, values: Float64Array) -> Float64Array:
        return (self._transform(np.clip(values, self._lows, self._highs)) - self._origin) / self._span

    def compute_probabilities(self, point: Float64Array, edges: Float64Array) -> Float64Array:
        """Rows x bins, as `counts`. The rows of each phase together sum to 1."""
        names = [parameter.name for parameter in self.apparatus.varied]
        setting = self.apparatus.fixed | dict(zip(names, self.convert_to_values(point).tolist(), strict=True))
        setting["cable_offset"] -= self._measurement.compensated_offset
        setting["tick"] = self._measurement.tick
        try:
            phases = [
                DelayDistribution.from_setting(self.apparatus, values)
                for values in self.apparatus.get_phase_values(setting)
            ]
            rows = np.array([distribution.compute_pair_probabilities(edges) for distribution in phases])
        except (DarkEmitterError, np.linalg.LinAlgError):
            return np.zeros((len(self.counts), len(edges)))
        return self._average_ties(np.vstack(list(rows))) if self._pair_count > 1 else rows.sum(axis=1)

    def sum_groups(self, rows: Float64Array) -> Float64Array:
        """For each of `rows` (... x rows x bins), the total on which the likelihood is conditional."""
        size = self.apparatus.marking.channel_count
        totals = rows.reshape(*rows.shape[:-2], -1, size * rows.shape[-1]).sum(axis=-1, keepdims=True)
        return totals.repeat(size, axis=-2)

    def compute_expected(self, point: Float64Array) -> Float64Array:
        """The expected value of `counts`."""
        rows = np.nan_to_num(self.compute_probabilities(point, self.edges)) + 1e-300
        return rows / self.sum_groups(rows) * self.sum_groups(self.counts)

    def compute_residuals(self, point: Float64Array) -> Float64Array:
        """The signed square root of each bin's deviance."""
        expected = self.compute_expected(point).ravel() + PSEUDOCOUNT
        excess = (self.counts.ravel() + PSEUDOCOUNT) / expected - 1
        return np.sign(excess) * np.sqrt(2 * expected * np.abs((1 + excess) * np.log1p(excess) - excess))

    def compute_jacobian(self, point: Float64Array) -> Float64Array:
        """The derivative of the expected counts: coordinates x rows x bins."""
        expected, steps = self.compute_expected(point), np.where(point < 0.5, 1, -1) * _DERIVATIVE_STEP
        differences = np.array([self.compute_expected(point + row) - expected for row in np.diag(steps)])
        return differences / steps[:, None, None]

    def minimize(self, start: Float64Array, fixed_index: int | None = None, max_steps: int = 60) -> Optimum:
        """The local optimum from `start`, by Gauss-Newton steps, with coordinate `fixed_index` constant."""
        is_free, point = np.arange(len(start)) != fixed_index, np.clip(start, 0, 1)

        # The coordinates are offset by 1, because SciPy's steps are relative to them.
        def compute_residuals(coordinates: Float64Array) -> Float64Array:
            point[is_free] = coordinates - 1
            return self.compute_residuals(point)

        if not is_free.any():
            return Optimum(float(np.square(self.compute_residuals(point)).sum()), point)
        initial = 1 + np.clip(point[is_free], 1e-4, 1 - 1e-4)
        options = {"diff_step": _DERIVATIVE_STEP, "ftol": 1e-5, "max_nfev": max_steps}
        result = least_squares(compute_residuals, initial, bounds=(1, 2), **options)
        point[is_free] = result.x - 1
        return Optimum(2 * float(result.cost), point)

    def search_optima(self, start_count: int) -> list[Optimum]:
        """Local optima from the best points of a quasi-random search of all ranges, the best first.

        The search ends after `start_count` starts, or once several of them reach the same best deviance.
        """
        points = qmc.Halton(len(self._span), rng=0).random(start_count * _SEARCH_POINTS_PER_START)
        for index, parameter in enumerate(self.apparatus.varied):
            if parameter.name == "cable_offset" and self._measurement.is_offset_located:
                values = np.full(len(self._span), self._measurement.compensated_offset)
                points[:, index] = self.convert_to_point(values)[index]
        deviances = [np.square(self.compute_residuals(point)).sum() for point in points]
        optima: list[Optimum] = []
        for point in points[np.argsort(deviances)[:start_count]]:
            optima.append(self.minimize(point, max_steps=20))
            optima.sort(key=lambda optimum: optimum.deviance)
            if sum(optimum.deviance < optima[0].deviance + 1 for optimum in optima) > 2 + start_count // 8:
                break
        return optima

    def _transform(self, values: Float64Array) -> Float64Array:
        return np.where(self._powers == 1, values, boxcox(values, self._powers))

    def _average_ties(self, rows: Float64Array) -> Float64Array:
        """Average the first bin over both orders of two detectors, since equal tags have no order."""
        for start in range(0, rows.shape[-2] if self._pair_count > 1 else 0, self._pair_count):
            ties = rows[..., start + 1 : start + 3, 0]
            ties[...] = ties.mean(axis=-1, keepdims=True)
        return rows
