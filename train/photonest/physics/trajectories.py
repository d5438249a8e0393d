"""The pure-state form of an emitter with many levels. Undetected jumps are sampled but not recorded."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain

import numpy as np

from photonest.physics import jumps
from photonest.physics.cutoffs import FockMode, check_cutoffs
from photonest.physics.detector import Clicks
from photonest.physics.emitters import DarkEmitterError, Operator, Start, find_reachable
from photonest.physics.vectors import (
    compute_padded_size,
    pack_diagonals,
    pack_matrices,
    pack_matrix,
    pack_state,
    pad_vector,
)
from photonest.support.arrays import Float32Array, Float64Array, Int64Array
from photonest.support.errors import PhotonestError

_STEPS_PER_FASTEST_TIME = 32
_MAX_DOUBLINGS = 44
_MAX_CANCELLATION = 1e3
"""Single precision leaves four digits of a state whose modes cancel to this degree."""
_MAX_MODE_ELEMENTS = 2**25
"""Limits the channels' dense matrices to 256 MB. Beyond that, bisection samples the jumps."""
_BOUND_ITERATIONS = 6
_CLICKS_PER_CALL = 4096
"""Compiled code cannot be interrupted, so this bounds the latency of Ctrl-C."""
_RELAXATION_TIMES = 4
_MAX_SETTLING_CLICKS = 10**6
_PILOT_CLICKS = 512
_MIN_JUMPS = 2000
"""The minimum sample size assumed by the cut-off check, so that one burst cannot fail a short run."""
_EMPTY = np.empty(0, dtype=np.float32)


def _compute_rate_bounds(factor: Operator, populations: Float64Array) -> Float64Array:
    """Return weights w with |factor @ c|**2 <= sum(w * |c|**2) for all amplitudes c.

    The smallest such bound at the typical `populations` is a semidefinite program. Projected power iterations
    on its dual approximate the weights, and an eigenvalue then scales them to a strict bound.
    """
    gram, scales = factor.conj().T @ factor, np.sqrt(populations)[:, None]
    vectors = np.eye(len(gram)) * scales
    for _ in range(_BOUND_ITERATIONS):
        products = gram @ vectors
        norms = np.maximum(np.linalg.norm(products, axis=1, keepdims=True), 1e-100)
        vectors = products / norms * scales
    weights = (norms / scales).ravel()
    return weights * np.linalg.eigvalsh(gram / np.sqrt(np.outer(weights, weights)))[-1]


class Trajectories:
    resets = False

    def __init__(
        self,
        hamiltonian: Operator,
        collapse: Operator,
        click_probabilities: Float64Array,
        start: Start = "steady",
        fock_modes: Sequence[FockMode] = (),
    ) -> None:
        """Jumps of `collapse` are detected with `click_probabilities`, which may have a row for each of two
        ports. `fock_modes` are checked for truncation.
        """
        self._port_probabilities = np.atleast_2d(click_probabilities)
        click_probabilities = self._port_probabilities.sum(axis=0)
        self._levels, self._start, self._fock_modes = len(hamiltonian), start, fock_modes
        couplings = (hamiltonian != 0) | (collapse != 0).any(axis=0)
        decay = (collapse.conj().swapaxes(1, 2) @ collapse).sum(axis=0)
        self._reachable = indices = find_reachable(couplings | (decay != 0), np.arange(self._levels) == 0)
        self._collapse, self._decay = collapse[:, indices[:, None], indices], decay[np.ix_(indices, indices)]
        self._generator = -1j * hamiltonian[np.ix_(indices, indices)] - self._decay / 2
        if not self._collapse[click_probabilities > 0].any():
            raise DarkEmitterError
        self._click_probabilities = click_probabilities
        self._operators = pack_diagonals(np.concatenate([self._decay[None], self._collapse]))
        exponents, vectors = np.linalg.eig(self._generator)
        order = np.argsort(-exponents.real)  # Slow modes stay occupied, and get the short triangular columns.
        self._exponents, self._vectors = exponents[order], vectors[:, order]
        self._modes = self._pack_modes()
        self._propagators: jumps.Propagators = (_EMPTY, 0.0)

    @cached_property
    def rate(self) -> float:
        """The approximate clicks per lifetime, from a short run with a fixed seed."""
        return float(1 / self.sample(1, _PILOT_CLICKS, np.random.default_rng(0)).mean())

    @property
    def fastest_rate(self) -> float:
        """The highest frequency in the delay density. Modes of negligible weight are excluded."""
        weights = np.abs(self._vectors[0]) ** 2
        detunings = np.abs(self._exponents - self._exponents[weights.argmax()])
        return float(max(detunings[weights > 1e-3 * weights.max()].max(), -2 * self._exponents.real.min()))

    @property
    def cost_s(self) -> tuple[float, float]:
        """Rough setup time and time per click, in seconds. Used only to partition work."""
        size = compute_padded_size(len(self._reachable)) / 64
        return 8e-3 * size**2, 4e-6 * size**1.7 / self._click_probabilities.max()

    def sample(self, stream_count: int, length: int, rng: np.random.Generator) -> Float64Array:
        return self.sample_clicks(stream_count, length, rng)[0]

    def sample_clicks(self, stream_count: int, length: int, rng: np.random.Generator) -> Clicks:
        delays, sources = np.zeros((stream_count, length)), np.empty((stream_count, length), np.int64)
        departures = np.zeros(len(self._reachable) if self._fock_modes else 0)
        ground_state = pack_state(np.eye(1, len(self._reachable), dtype=complex)[0])
        if self._start == "ground":
            for index, row in enumerate(delays):
                sources[index] = self._fill_delays(ground_state.copy(), row, rng, departures)
        else:
            # The streams are segments of one trajectory, about two relaxation times apart.
            state, gap_clicks = ground_state, self._equilibrate(ground_state, rng, departures)
            for index, row in enumerate(delays):
                skipped_count = gap_clicks // 2 + 1 if index else gap_clicks + 8
                self._fill_delays(state, np.zeros(skipped_count), rng, departures)
                sources[index] = self._fill_delays(state, row, rng, departures)
        if self._fock_modes:
            fractions, jump_count = np.zeros(self._levels), max(departures.sum(), _MIN_JUMPS)
            fractions[self._reachable] = departures / jump_count
            check_cutoffs(self._fock_modes, fractions, jump_count)
        if len(self._port_probabilities) == 1:
            return delays, None
        thresholds = rng.random(sources.shape) * self._click_probabilities[sources]
        return delays, (thresholds < self._port_probabilities[1, sources]).astype(np.uint8)

    def _equilibrate(self, state: Float32Array, rng: np.random.Generator, departures: Float64Array) -> int:
        """Run for `_RELAXATION_TIMES` relaxation times and return the click count.

        The caller then skips a fixed click count, because the first delay after a fixed time is
        length-biased.
        """
        click_count, remaining_time = 0, _RELAXATION_TIMES * self.relaxation_time
        while remaining_time > 0:
            delays = np.zeros(8 + click_count // 8)
            self._fill_delays(state, delays, rng, departures)
            click_count, remaining_time = click_count + len(delays), remaining_time - delays.sum()
            if click_count > _MAX_SETTLING_CLICKS:
                raise PhotonestError(
                    f"the emitter takes more than {_MAX_SETTLING_CLICKS:,} clicks to equilibrate; "
                    'check its slowest rates, or set system.start = "ground"'
                )
        return click_count

    @cached_property
    def relaxation_time(self) -> float:
        """The slowest time constant of the rate equations between the modes, ignoring coherences."""
        rates = np.maximum(-2 * self._exponents.real, 0)
        flows = (np.abs(self._vectors.conj().T @ self._collapse @ self._vectors) ** 2).sum(axis=0)
        flows *= rates / np.maximum(flows.sum(axis=0), 1e-300)
        decays = np.append(-np.linalg.eigvals(flows - np.diag(rates)).real, rates.max())
        return float(1 / decays[decays > 1e-10 * rates.max()].min())

    def _fill_delays(
        self, state: Float32Array, delays: Float64Array, rng: np.random.Generator, departures: Float64Array
    ) -> Int64Array:
        """Return the index of each click's collapse operator."""
        filled_count, sources = 0, np.empty(len(delays), np.int64)
        while filled_count < len(delays):
            dynamics = (self._modes, self._propagators, self._operators, self._click_probabilities)
            chunk = delays[filled_count : filled_count + _CLICKS_PER_CALL]
            status, click_count = jumps.run_trajectory(
                *dynamics, state, rng, chunk, sources[filled_count:], departures
            )
            filled_count += click_count
            if status == jumps.NEEDS_PROPAGATORS:
                self._propagators = self._pack_propagators()
            elif status == jumps.DARK:
                raise DarkEmitterError(
                    f", or fewer than one of its jumps in {jumps.MAX_JUMPS_PER_CLICK:,} makes a click"
                )
        return sources

    def _pack_modes(self) -> jumps.Modes:
        rates, vectors = -2 * self._exponents.real, self._vectors
        disabled_modes = (_EMPTY, pad_vector(rates), pad_vector(rates), _EMPTY[None], _EMPTY[None])
        if 2 * self._collapse.size > _MAX_MODE_ELEMENTS:
            return disabled_modes
        try:
            inverse = np.linalg.inv(vectors)
        except np.linalg.LinAlgError:
            return disabled_modes
        is_well_conditioned = np.abs(inverse).max() < _MAX_CANCELLATION
        if not is_well_conditioned or rates.min() <= 1e-12 * np.abs(self._exponents).max():
            return disabled_modes
        jumped_modes = self._collapse @ vectors
        factors = np.linalg.qr(jumped_modes, mode="r")
        channel_matrices = chain.from_iterable(zip(factors, inverse @ jumped_modes, strict=True))
        populations = (rates.min() / rates) ** 1.5  # A guess that affects only the speed.
        bounds = np.array([_compute_rate_bounds(factor, populations) for factor in factors])
        return (
            pack_matrices([inverse, vectors, *channel_matrices]),
            pad_vector(rates),
            pad_vector(self._exponents.imag / (2 * np.pi)),
            np.array([pad_vector(row) for row in bounds], dtype=np.float32),
            np.array([pad_vector(row / rates) for row in bounds], dtype=np.float32),
        )

    def _pack_propagators(self) -> jumps.Propagators:
        step = 1 / (_STEPS_PER_FASTEST_TIME * np.abs(self._generator).sum(axis=1).max())
        generator, identity = self._generator * step, np.eye(len(self._reachable))
        increment = generator / 7
        for order in range(6, 0, -1):
            increment = (generator + generator @ increment) / order
        propagators = [pack_matrix(identity + increment)]
        while len(propagators) < _MAX_DOUBLINGS and np.abs(propagators[-1]).max() > 1e-10:
            increment = 2 * increment + increment @ increment
            propagators.append(pack_matrix(identity + increment))
        return np.concatenate(propagators), float(step)
