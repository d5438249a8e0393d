"""An emitter written with QuTiP. Frequencies and rates arrive in units of 1 / lifetime."""

from math import sqrt

import qutip

GROUND, EXCITED, SHELF = range(3)
LOWER = qutip.projection(3, GROUND, EXCITED)
TO_SHELF = qutip.projection(3, SHELF, EXCITED)
FROM_SHELF = qutip.projection(3, GROUND, SHELF)


def shelving_emitter(
    delta: float, omega: float, shelving: float, recovery: float
) -> tuple[qutip.Qobj, list[qutip.Qobj], list[int]]:
    """The Hamiltonian, the collapse operators, and the indices of those whose photons are detected."""
    hamiltonian = delta * LOWER.dag() * LOWER + omega * (LOWER + LOWER.dag())
    return hamiltonian, [LOWER, sqrt(shelving) * TO_SHELF, sqrt(recovery) * FROM_SHELF], [0]
