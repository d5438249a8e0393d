"""The density-matrix form of an emitter with few levels: its no-click generator and its click map.

Undetected photons remain in the master equation, so the cost per click is independent of the efficiency.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import numpy as np

from photonest.physics.bisection import sample_delays, sample_port_delays
from photonest.physics.cutoffs import FockMode, check_cutoffs
from photonest.physics.detector import Clicks
from photonest.physics.emitters import DarkEmitterError, Operator, Start, find_reachable
from photonest.support.arrays import Float64Array


@dataclass(frozen=True, eq=False)
class ClickProcess:
    """Real superoperators on a density matrix whose first coordinate is its trace.

    Between clicks the state evolves under `no_click`, and its trace is the survival probability.
    """

    no_click: Float64Array
    click: Float64Array
    after_click: Float64Array
    """The state just after a typical click of the steady state."""
    rate: float
    start: Float64Array
    port_clicks: Float64Array | None = None
    """If the emitter has two ports, the part of `click` for each."""

    @cached_property
    def resets(self) -> bool:
        """Whether every click resets the state to `start`, which makes the delays independent."""
        clicks = self.click[None] if self.port_clicks is None else self.port_clicks
        reset_maps = self.start[:, None] * clicks[:, :1]
        return bool(np.abs(clicks - reset_maps).max() <= 1e-10 * np.abs(self.click).max())

    @property
    def fastest_rate(self) -> float:
        return float(np.abs(np.linalg.eigvals(self.no_click)).max())

    @property
    def relaxation_time(self) -> float:
        """The slowest time constant of the master equation, in lifetimes."""
        rates = -np.linalg.eigvals((self.no_click + self.click)[1:, 1:]).real
        return float(1 / max(rates.min(initial=np.inf), 1e-300))

    @property
    def cost_s(self) -> tuple[float, float]:
        """Rough setup time and time per click, in seconds. Used only to partition work."""
        size = len(self.click)
        return 2e-4 + 4e-9 * size**3, 4e-9 * size**2

    def split_click(self, efficiencies: Sequence[float]) -> Float64Array:
        """Return `click` for each port. Light without ports is divided in proportion to `efficiencies`."""
        if self.port_clicks is not None:
            return self.port_clicks
        return np.array([self.click * (efficiency / sum(efficiencies)) for efficiency in efficiencies])

    def sample(self, stream_count: int, length: int, rng: np.random.Generator) -> Float64Array:
        # If a click resets the emitter, each delay is an independent trajectory, sampled in parallel.
        uniforms = rng.random((1, stream_count * length) if self.resets else (length, stream_count))
        return sample_delays(self.no_click, self.click, self.start, uniforms).T.reshape(stream_count, length)

    def sample_clicks(self, stream_count: int, length: int, rng: np.random.Generator) -> Clicks:
        if self.port_clicks is None:
            return self.sample(stream_count, length, rng), None
        shape = (1, stream_count * length) if self.resets else (length, stream_count)
        delays, ports = sample_port_delays(
            self.no_click, self.port_clicks, self.start, rng.random((2, *shape))
        )
        return delays.T.reshape(stream_count, length), ports.T.reshape(stream_count, length)


def create_density_process(
    hamiltonian: Operator,
    collapse: Operator,
    click_probabilities: Float64Array,
    start: Start,
    modes: Sequence[FockMode],
) -> ClickProcess:
    """`click_probabilities` is from `Emitter.get_click_probabilities`, for one port or two."""
    levels = len(hamiltonian)
    to_real, from_real = _build_real_coordinates(levels)
    maps = (to_real @ _build_superoperators(hamiltonian, collapse, click_probabilities) @ from_real).real
    magnitudes = np.abs(maps)
    is_coupled = magnitudes > 1e-14 * magnitudes.max(axis=(1, 2), keepdims=True)
    couplings, initial_mask = is_coupled[0], is_coupled[1:].any(axis=(0, 2))
    initial_mask[0] |= start == "ground"
    reachable = find_reachable(couplings, initial_mask)
    if not reachable.size:
        raise DarkEmitterError
    to_trace_first, from_trace_first = _build_trace_first_map(levels, tuple(reachable.tolist()))
    maps = to_trace_first @ maps @ from_trace_first
    liouvillian, click, port_clicks = maps[0], maps[1:].sum(axis=0), maps[1:] if len(maps) > 2 else None

    try:
        steady_state = np.append(1.0, np.linalg.solve(liouvillian[1:, 1:], -liouvillian[1:, 0]))
    except np.linalg.LinAlgError:
        raise DarkEmitterError from None
    click_state = click @ steady_state
    if not click_state[0] > 1e-13 * magnitudes[1:].max():
        raise DarkEmitterError
    if modes:
        density = (from_real @ (from_trace_first @ steady_state)).reshape(levels, levels)
        departures = np.einsum("cji,cjk,ki->i", collapse.conj(), collapse, density).real
        check_cutoffs(modes, departures / departures.sum())
    after_click = click_state / click_state[0]
    initial_state = after_click if start == "steady" else np.eye(len(reachable))[0]
    return ClickProcess(
        liouvillian - click, click, after_click, float(click_state[0]), initial_state, port_clicks
    )


def _build_superoperators(hamiltonian: Operator, collapse: Operator, probabilities: Float64Array) -> Operator:
    """The Liouvillian and its part that clicks in each port, on a density matrix flattened by rows.

    Each is a weighted sum of terms left rho right^dagger.
    """
    levels, stacked = len(hamiltonian), collapse.reshape(-1, len(hamiltonian))
    pair = np.array([-1j * hamiltonian - 0.5 * stacked.conj().T @ stacked, np.eye(levels)])
    left, right = (np.concatenate([x, collapse]).reshape(-1, levels**2) for x in (pair, pair[::-1]))
    weights = np.array([[1.0] * len(left), *([0.0, 0.0, *row] for row in np.atleast_2d(probabilities))])
    products = ((weights[:, None] * left.T) @ right.conj()).reshape(-1, levels, levels, levels, levels)
    return products.swapaxes(2, 3).reshape(-1, levels**2, levels**2)


@cache
def _build_real_coordinates(levels: int) -> tuple[Operator, Operator]:
    """A unitary map from a flattened Hermitian matrix to its populations and coherences, and its inverse."""
    basis = np.eye(levels * levels).reshape(levels, levels, -1)
    upper_indices = np.triu_indices(levels, 1)
    upper, lower = basis[upper_indices], basis[upper_indices[::-1]]
    populations = basis[np.diag_indices(levels)]
    to_real = np.vstack([populations, (upper + lower) / np.sqrt(2), 1j * (upper - lower) / np.sqrt(2)])
    return to_real, to_real.conj().T


@lru_cache(maxsize=8)
def _build_trace_first_map(levels: int, reachable: tuple[int, ...]) -> tuple[Float64Array, Float64Array]:
    """Return the map to the `reachable` real coordinates, with the trace as the first, and its inverse."""
    selection, summing = np.eye(levels**2)[list(reachable)], np.eye(len(reachable))
    summing[0] = np.array(reachable) < levels
    return summing @ selection, selection.T @ (2 * np.eye(len(reachable)) - summing)
