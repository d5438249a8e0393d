"""The No-U-Turn sampler of PyMC on the exact likelihood. Needs the extra `peers`."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.op import Op

from photonest.baselines.library import Delays, require_unmarked, validate_records
from photonest.likelihood import reduction
from photonest.likelihood.quantum_filter import compute_log_likelihood
from photonest.physics.apparatus import Apparatus
from photonest.physics.emitters import create_two_level_emitter
from photonest.support.arrays import Float64Array

_MIN_DENSITY = 1e-300
"""Prevents a delay that was rounded to zero from excluding all parameter values."""
_STEP = 1e-6
_MAX_NEGLIGIBLE_TICK = 0.01
_REDUCTION_CHECK_WINDOW = 2**16
"""The model is compiled for records of any length, and long ones are the strictest case."""


class Nuts:
    """A NUTS sampler that is compiled once. Records and chains run sequentially on one core.

    Args:
        apparatus: the emitter, the detectors and the prior ranges.
        rng: seeds the initial values and the chains.
        chains: the number of chains per record.
        draws: the retained samples per chain.
        tuning_draws: the discarded warm-up samples per chain.
    """

    def __init__(
        self,
        apparatus: Apparatus,
        rng: np.random.Generator,
        *,
        chains: int = 4,
        draws: int = 1000,
        tuning_draws: int = 1000,
    ) -> None:
        self._apparatus, self._rng = apparatus, rng
        self._sizes = {"chains": chains, "draws": draws, "tune": tuning_draws}
        with pm.Model() as self._model:
            self._delays = pm.Data("delays", np.ones(1))
            fractions = pm.Uniform("fractions", 0, 1, shape=len(apparatus.varied))
            pm.Potential("likelihood", build_log_likelihood(apparatus, fractions, self._delays))
            self._step = pm.NUTS()

    def estimate(self, delays: Delays) -> tuple[Float64Array, Float64Array]:
        """Return posterior means and standard deviations (records x parameters) for `delays` in lifetimes."""
        samples = np.array([self.sample(record) for record in validate_records(delays)])
        return samples.mean(axis=1), samples.std(axis=1)

    def sample(self, record: Delays) -> Float64Array:
        """Return posterior samples (draws x estimated parameters) for one record in lifetimes."""
        apparatus = self._apparatus
        self._delays.set_value(record.astype(np.float64))
        initial_values = self._rng.uniform(0.1, 0.9, (self._sizes["chains"], len(apparatus.varied)))
        logger = logging.getLogger("pymc")
        level = logger.level
        logger.setLevel(logging.ERROR)
        try:
            trace = pm.sample(
                **self._sizes,
                model=self._model,
                step=self._step,
                initvals=[{"fractions": start} for start in initial_values],
                cores=1,
                random_seed=self._rng,
                progressbar=False,
                compute_convergence_checks=False,
                return_inferencedata=False,
            )
        finally:
            logger.setLevel(level)
        low, high = np.array([(p.low, p.high) for p in apparatus.estimated]).T
        return low + (high - low) * trace["fractions"][:, : len(low)]


def build_log_likelihood(apparatus: Apparatus, fractions: Any, delays: Any) -> Any:
    """A PyTensor expression of the varied quantities, given as fractions of their ranges."""
    require_unmarked(apparatus, "NUTS")
    if not _has_closed_form(apparatus):
        error = reduction.measure_reduction_error(apparatus, _REDUCTION_CHECK_WINDOW)
        is_reduced = reduction.is_reduction_accurate(error)
        function = reduction.compute_reduced_log_likelihood if is_reduced else compute_log_likelihood
        return _NumericalLikelihood(apparatus, function)(fractions, delays)[0]
    varied = {p.name: p.low + (p.high - p.low) * fractions[i] for i, p in enumerate(apparatus.varied)}
    point = {"gamma": 1.0} | apparatus.fixed | varied
    omega = point["omega"] if "omega" in point else point["rabi"] / 2
    gamma = point["gamma"] / point.get("lifetime", 1.0)
    return _build_two_level_log_density(delays, point["delta"], omega, gamma).sum()


def _has_closed_form(apparatus: Apparatus) -> bool:
    """Return whether the emitter is two-level without dephasing, and the detector is ideal."""
    # Efficiency is at most 1 and the other quantities at least 0, so the middle of a range decides.
    point = apparatus.midpoint
    detector = apparatus.get_detector(point)
    return (
        apparatus.emitter is create_two_level_emitter
        and not (point.get("dephasing_rate") or "t2" in point)
        and detector.efficiency == 1
        and detector.tick <= _MAX_NEGLIGIBLE_TICK
        and replace(detector, tick=0.0).only_loses_photons
    )


def _build_two_level_log_density(delays: Any, delta: Any, omega: Any, gamma: Any) -> Any:
    """log w, where w = 8 gamma omega^2 / R exp(-gamma t / 2) (cosh(growth t) - cos(frequency t)).

    Arranged so that nothing overflows at long delays or cancels at short ones.
    """
    damping = gamma**2 - 4 * (delta**2 + 4 * omega**2)
    root = pt.sqrt(damping**2 + 16 * gamma**2 * delta**2)
    larger = pt.sqrt((root + pt.abs(damping)) / 8)
    smaller = gamma * delta / (2 * larger)
    overdamped = pt.gt(damping, 0)
    growth, frequency = pt.switch(overdamped, larger, smaller), pt.switch(overdamped, smaller, larger)
    decay_minus_one = pt.expm1(-growth * delays)
    oscillation = decay_minus_one**2 / 2 + 2 * (1 + decay_minus_one) * pt.sin(frequency * delays / 2) ** 2
    log_envelope = pt.log(8 * gamma * omega**2 / root) + (growth - gamma / 2) * delays
    return log_envelope + pt.log(oscillation + _MIN_DENSITY)


class _NumericalLikelihood(Op):  # type: ignore[misc]
    """The log likelihood of any emitter, with its gradient by finite differences.

    NUTS accepts by the value, so an error in the gradient can slow it but not bias it.
    """

    itypes = (pt.dvector, pt.dvector)
    otypes = (pt.dscalar, pt.dvector)

    def __init__(self, apparatus: Apparatus, function: reduction.LogLikelihood) -> None:
        self._apparatus, self._function = apparatus, function

    def perform(self, node: Any, inputs: Any, outputs: Any) -> None:
        fractions, delays = inputs

        def compute_log_likelihood(point: Float64Array) -> Float64Array:
            return self._function(self._apparatus, self._apparatus.get_values_at(point), delays[None])[0]

        # A diverging trajectory can pass NaN, and PyMC expects NaN in return.
        value, gradient = np.full((), np.nan), np.full(len(fractions), np.nan)
        if np.isfinite(fractions).all():
            steps = np.where(fractions < 0.5, _STEP, -_STEP)
            value = np.asarray(compute_log_likelihood(fractions))
            shifted = np.array([compute_log_likelihood(fractions + step) for step in np.diag(steps)])
            gradient = (shifted - value) / steps
        outputs[0][0], outputs[1][0] = value, gradient

    def L_op(self, inputs: Any, outputs: Any, output_gradients: Any) -> list[Any]:
        return [output_gradients[0] * outputs[1], pt.zeros_like(inputs[1])]
