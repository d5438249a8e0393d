"""Independent physics oracles: closed forms and QuTiP."""

import numpy as np
import qutip


def compute_two_level_density(delay, delta, omega, gamma=1.0):
    """The published closed form of the waiting-time density of a driven two-level emitter."""
    drive = 4 * (delta**2 + 4 * omega**2)
    root = np.sqrt((gamma**2 + drive) ** 2 - 64 * gamma**2 * omega**2)
    terms = [
        sign * np.cosh(delay * np.sqrt(gamma**2 - drive + sign * root + 0j) / np.sqrt(8)) for sign in (1, -1)
    ]
    return 8 * gamma * omega**2 / root * np.exp(-gamma * delay / 2) * sum(terms).real


def make_two_level_cdf(delta, omega, gamma=1.0, max_delay=400.0):
    grid = np.linspace(0, max_delay, 400_001)
    density = compute_two_level_density(grid, delta, omega, gamma)
    cumulative = np.append(0, np.cumsum((density[1:] + density[:-1]) / 2 * np.diff(grid)))
    return lambda delay: np.interp(delay, grid, cumulative)


def build_qutip_optomechanics(delta, cavity_levels, phonon_levels):
    """The benchmark's Hamiltonian and collapse operators, of which the first is detected."""
    a = qutip.tensor(qutip.destroy(cavity_levels), qutip.qeye(phonon_levels))
    b = qutip.tensor(qutip.qeye(cavity_levels), qutip.destroy(phonon_levels))
    omega_m = 4 * np.sqrt(2)
    photons, drive, damping = a.dag() * a, 0.3 * omega_m, 0.001 * omega_m
    hamiltonian = (
        -delta * photons + omega_m * b.dag() * b + drive / 2 * (a + a.dag()) + 4 * photons * (b + b.dag())
    )
    return hamiltonian, [0.9**0.5 * a, 0.1**0.5 * a, (3 * damping) ** 0.5 * b, (2 * damping) ** 0.5 * b.dag()]


def simulate_mcsolve_delays(hamiltonian, collapse, detected, duration, seed, method="adams"):
    """Delays between the detected jumps of one QuTiP trajectory from the first basis state."""
    initial_state = qutip.basis(hamiltonian.dims[0], [0] * len(hamiltonian.dims[0]))
    times = np.linspace(0, duration, int(duration / 20) + 2)
    options = {"progress_bar": False, "store_states": False, "method": method}
    result = qutip.mcsolve(hamiltonian, initial_state, times, collapse, ntraj=1, seeds=seed, options=options)
    return np.diff(np.array(result.col_times[0])[np.isin(result.col_which[0], detected)])
