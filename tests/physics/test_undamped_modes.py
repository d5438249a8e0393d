"""The cut-off check finds an oscillator that appears only in the Hamiltonian."""

import numpy as np
import pytest

from photonest.physics.cutoffs import CutoffError, FockMode, find_fock_modes
from photonest.physics.emitters import Emitter
from photonest.physics.sampler import create_click_process


def create_lowering_operator(level_count):
    return np.diag(np.sqrt(np.arange(1.0, level_count)), 1).astype(complex)


def create_atom_and_mode(level_count, is_mode_first=False):
    """The Hamiltonian and collapse operator of a driven atom that exchanges quanta with a lossless mode."""
    order = -1 if is_mode_first else 1
    atom = np.kron(*[create_lowering_operator(2), np.eye(level_count)][::order])
    mode = np.kron(*[np.eye(2), create_lowering_operator(level_count)][::order])
    coupling = 0.6 * atom + 0.5 * atom.T @ mode
    return coupling + coupling.T, atom


@pytest.mark.parametrize("level_count", [3, 6, 12])
def test_an_undamped_mode_is_found_once(level_count):
    for is_mode_first, stride in ((False, 1), (True, 2)):
        hamiltonian, atom = create_atom_and_mode(level_count, is_mode_first)
        assert find_fock_modes(hamiltonian, atom[None]) == [FockMode(level_count, stride)]


def test_a_spin_is_not_an_oscillator():
    lowering = np.diag(np.sqrt([3.0, 4.0, 3.0]), 1).astype(complex)
    assert find_fock_modes(lowering + lowering.T, lowering[None]) == []


def test_a_truncated_undamped_mode_is_refused():
    hamiltonian, atom = create_atom_and_mode(3)
    emitter = Emitter(hamiltonian, [atom], [0])
    with pytest.raises(CutoffError, match="cut off at 3 levels"):
        create_click_process(emitter, 1.0)
    assert create_click_process(emitter, 1.0, check_cutoffs=False).rate > 0
