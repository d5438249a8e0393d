"""Selects the cheaper quantum-jump sampler for an emitter.

A density matrix costs levels**4 per click, at any efficiency. A pure state costs levels**2 per jump, detected
or not.
"""

import numpy as np

from photonest.physics.clicks import ClickProcess, create_density_process
from photonest.physics.cutoffs import find_fock_modes
from photonest.physics.emitters import Emitter, Operator, Start
from photonest.physics.trajectories import Trajectories

Process = ClickProcess | Trajectories
"""Its `sample(stream_count, length, rng)` draws independent streams of delays, one per row.
`sample_clicks` also returns their ports.
"""

_ALWAYS_DENSITY_LEVELS, MAX_DENSITY_LEVELS = 8, 24
_PRODUCTS_PER_JUMP = 500
"""One jump of a small pure state takes as long as a click of a density matrix with this many levels**4."""


def create_click_process(
    emitter: Emitter,
    efficiency: float | tuple[float, ...],
    start: Start = "steady",
    *,
    check_cutoffs: bool = True,
) -> Process:
    """Return the sampler of `emitter`. `efficiency` is one number, or one for each port."""
    hamiltonian, collapse = emitter.get_matrices()
    probabilities = emitter.get_click_probabilities(*np.atleast_1d(efficiency))
    totals = np.atleast_2d(probabilities).sum(axis=0)
    use_density = _should_use_density(collapse[totals > 0], totals.max())
    create_process = create_density_process if use_density else Trajectories
    modes = find_fock_modes(hamiltonian, collapse) if check_cutoffs else ()
    return create_process(hamiltonian, collapse, probabilities, start, modes)


def _should_use_density(detected: Operator, efficiency: float) -> bool:
    levels = detected.shape[1]
    if not _ALWAYS_DENSITY_LEVELS < levels <= MAX_DENSITY_LEVELS:
        return levels <= _ALWAYS_DENSITY_LEVELS
    if levels**4 * efficiency < _PRODUCTS_PER_JUMP:
        return True
    # Rank 1 means that every click resets the state, so a density matrix samples the delays in parallel.
    return bool(np.linalg.matrix_rank(np.hstack(list(detected))) == 1)
