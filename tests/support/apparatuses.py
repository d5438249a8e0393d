"""Apparatus for tests of the likelihood."""

import numpy as np

from photonest.model.bundle import Parameter
from photonest.physics.apparatus import Apparatus
from photonest.physics.emitters import Emitter, create_optomechanical_emitter, create_two_level_emitter


def make_cascade_emitter(delta, omega):
    """A driven ladder whose two decays are both detected, so a click does not reset it."""
    lowering = np.diag([1.0, 0.6], 1)
    hamiltonian = np.diag([0, delta, 0.5 * delta]) + omega * (lowering + lowering.T)
    return Emitter(hamiltonian, [lowering, np.diag([0, 0.3, 0.1])], detected=[0])


def make_shelving_emitter(delta, omega):
    """A two-level emitter that blinks."""
    lower, shelve, recover = (np.outer(*np.eye(3)[list(pair)]) for pair in ((0, 1), (2, 1), (0, 2)))
    hamiltonian = delta * lower.T @ lower + omega * (lower + lower.T)
    return Emitter(hamiltonian, [lower, 0.02**0.5 * shelve, 0.015**0.5 * recover], detected=[0])


def make_apparatus(emitter=create_two_level_emitter, **fixed):
    return Apparatus(emitter, {"omega": 1.0} | fixed, (Parameter("delta", 0.0, 2.1, "frequency"),))


def make_optomechanical_apparatus(cavity_levels, phonon_levels, start="ground", **fixed):
    fixed |= {"cavity_levels": cavity_levels, "phonon_levels": phonon_levels, "efficiency": 0.9}
    delta = Parameter("delta", -10.0, 0.0, "frequency")
    return Apparatus(create_optomechanical_emitter, fixed, (delta,), start=start, check_cutoffs=False)
