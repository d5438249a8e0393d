"""The `Emitter` type and the built-in emitters."""

import cmath
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from photonest.support.errors import PhotonestError

MAX_LEVELS = 1024
Operator = NDArray[np.complex128]
Start = Literal["steady", "ground"]
"""A stream begins at a click of the steady state, or with the emitter in its first basis state."""


class DarkEmitterError(PhotonestError):
    def __init__(self, other_cause: str = "") -> None:
        cause = "the emitter goes dark permanently: it is not driven, or it decays into an absorbing state"
        super().__init__(cause + other_cause)

    def __reduce__(self) -> tuple[type[PhotonestError], tuple[Any, ...]]:
        return PhotonestError, self.args  # Unpickling must not prefix the message again.


@dataclass(frozen=True)
class Emitter:
    """A Lindblad system with hbar = 1 and rates in 1/lifetime. Operators are QuTiP `Qobj`s or matrices."""

    hamiltonian: Any
    collapse: Sequence[Any]
    detected: Sequence[int]
    """The indices in `collapse` of the decays whose photons can reach the detector."""
    ports: Sequence[Sequence[int]] = ()
    """For each of two detectors, the part of `detected` that it sees. Empty if both see all of it."""

    def get_matrices(self) -> tuple[Operator, Operator]:
        """Validate and return the Hamiltonian and the stacked collapse operators."""
        hamiltonian, *collapse = (_to_matrix(operator) for operator in (self.hamiltonian, *self.collapse))
        levels = len(hamiltonian)
        if any(operator.shape != (levels, levels) for operator in (hamiltonian, *collapse)):
            raise PhotonestError("the Hamiltonian and the collapse operators must be square and of one size")
        if levels > MAX_LEVELS:
            raise PhotonestError(f"an emitter has at most {MAX_LEVELS} levels, not {levels}")
        if np.abs(hamiltonian - hamiltonian.conj().T).max() > 1e-9 * np.abs(hamiltonian).max():
            raise PhotonestError("the emitter's Hamiltonian is not Hermitian")
        indices = [i for i in self.detected if not isinstance(i, bool) and i in range(len(collapse))]
        if not indices or len(set(indices)) < len(self.detected):
            raise PhotonestError(
                f"`detected` must list distinct indices among the {len(collapse)} collapse operators, "
                f"such as [0], not {self.detected!r}"
            )
        return hamiltonian, np.array(collapse)

    def get_click_probabilities(self, *efficiencies: float) -> NDArray[np.float64]:
        """For each collapse operator, the probability that its jump reaches a detector.

        With the efficiencies of two ports, there is a row for each. They share an operator that both see.
        """
        indices = range(len(self.collapse))
        if len(efficiencies) == 1:
            return np.array([float(efficiencies[0]) * (index in self.detected) for index in indices])
        is_seen = np.array([[i in port for i in indices] for port in self.ports or 2 * [self.detected]])
        return is_seen / np.maximum(is_seen.sum(axis=0), 1) * np.array(efficiencies)[:, None]


EmitterFunction = Callable[..., Emitter]


def create_emitter(hamiltonian: Any, collapse: Sequence[Any], detected: Sequence[Any]) -> Emitter:
    """Return the emitter for `detected`: indices in `collapse`, or a list of them for each of two ports."""
    if not any(np.iterable(entry) for entry in detected):
        return Emitter(hamiltonian, collapse, detected)
    ports = [list(port) if np.iterable(port) else [] for port in detected]
    if len(ports) != 2 or not all(ports):
        raise PhotonestError(
            f"`detected` must hold one non-empty list for each of 2 ports, as in [[0], [1]], not {detected!r}"
        )
    return Emitter(hamiltonian, collapse, [*ports[0], *(i for i in ports[1] if i not in ports[0])], ports)


def _to_matrix(operator: Any) -> Operator:
    try:
        matrix = np.asarray(operator.full() if hasattr(operator, "full") else operator, dtype=complex)
    except (TypeError, ValueError) as error:
        raise PhotonestError(f"emitter operators must be constant matrices or Qobjs ({error})") from error
    if not np.isfinite(matrix).all():
        raise PhotonestError("an operator of the emitter contains NaN or infinity; is a rate negative?")
    return np.atleast_2d(matrix)


def find_reachable(couplings: NDArray[np.bool_], reached: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return the indices reachable from the mask `reached`, where `couplings[i, j]` links j to i."""
    while (frontier := couplings[:, reached].any(axis=1) & ~reached).any():
        reached = reached | frontier
    return np.flatnonzero(reached)


def create_two_level_emitter(
    delta: float,
    omega: float | None = None,
    rabi: float | None = None,
    gamma: float = 1.0,
    dephasing_rate: float | None = None,
    t2: float | None = None,
    lifetime: float = 1.0,
    lo_amplitude: float | None = None,
    lo_phase: float | None = None,
    ports: int = 1,
) -> Emitter:
    """H = delta |e><e| + omega (|e><g| + |g><e|), in units of the lifetime.

    Args:
        delta: the detuning.
        omega: the drive. Populations oscillate at twice this frequency.
        rabi: the drive as the Rabi frequency, `2 * omega`.
        gamma: the decay rate.
        dephasing_rate: pure dephasing. The coherence decays at `gamma / 2 + dephasing_rate`.
        t2: the dephasing as the coherence time, `1 / (gamma / 2 + dephasing_rate)`. A value above
            `2 / gamma` acts as that limit.
        lifetime: divides `gamma`. It differs from 1 only where `system.lifetime` has a range.
        lo_amplitude: the size of alpha, a local oscillator that makes the detected operator
            `sqrt(gamma) (sigma + alpha)`. Its photon flux is `alpha**2` times that of the excited state.
        lo_phase: the argument of alpha, in radians. At 0, the count rate is a dispersive function of `delta`.
            At +-pi/2 it is an even one.
        ports: with 2, the detectors see `sqrt(gamma / 2) (sigma + alpha)` and the same with `-alpha`.
    """
    if omega is not None and rabi is None:
        coupling = omega
    elif rabi is not None and omega is None:
        coupling = rabi / 2
    else:
        raise PhotonestError("give the drive once: as system.omega or as system.rabi, which is twice omega")
    gamma /= lifetime
    collapse = [[[0, np.sqrt(gamma)], [0, 0]]]
    if t2 is not None:
        if dephasing_rate is not None:
            raise PhotonestError("give the dephasing once: as system.dephasing_rate or as system.t2")
        dephasing_rate = max(1 / t2 - gamma / 2, 0.0)
    if dephasing_rate is not None:
        collapse.append([[0, 0], [0, np.sqrt(2 * dephasing_rate)]])
    hamiltonian = [[0, coupling], [coupling, delta]]
    if lo_amplitude is None:
        if lo_phase is not None:
            raise PhotonestError("system.lo_phase has no effect without system.lo_amplitude")
        return Emitter(hamiltonian, collapse, detected=[0])
    decay = np.array(collapse[0])
    oscillator = np.sqrt(gamma) * cmath.rect(lo_amplitude, lo_phase or 0.0) * np.eye(2)
    if ports == 2:
        outputs = [(decay + sign * oscillator) / math.sqrt(2) for sign in (1, -1)]
        return create_emitter(hamiltonian, [*outputs, *collapse[1:]], [[0], [1]])
    # Shifting a collapse operator adds a drive to the master equation, which this term cancels.
    compensation = -0.5j * (oscillator.conj() @ decay - oscillator @ decay.T)
    return Emitter(hamiltonian + compensation, [decay + oscillator, *collapse[1:]], detected=[0])


_OMEGA_M = 4 * math.sqrt(2)


def create_optomechanical_emitter(
    delta: float,
    omega: float = 0.3 * _OMEGA_M,
    g: float = 4.0,
    omega_m: float = _OMEGA_M,
    gamma_m: float = 0.001 * _OMEGA_M,
    bath_phonons: float = 2.0,
    kappa: float = 1.0,
    cavity_levels: int = 5,
    phonon_levels: int = 60,
) -> Emitter:
    """H = -delta a'a + omega_m b'b + omega (a + a') / 2 + g a'a (b + b'), with ' for the adjoint.

    The cavity a leaks at the rate kappa toward the detector. The mirror b is damped at the rate gamma_m by a
    bath of mean occupation `bath_phonons`.
    """
    if (levels := cavity_levels * phonon_levels) > MAX_LEVELS:
        raise PhotonestError(f"cavity_levels x phonon_levels is at most {MAX_LEVELS}, not {levels}")
    if min(gamma_m, bath_phonons, kappa) < 0:
        raise PhotonestError("gamma_m, bath_phonons and kappa must not be negative")
    cavity, mirror = (np.diag(np.sqrt(np.arange(1, n)), 1) for n in (cavity_levels, phonon_levels))
    a, b = np.kron(cavity, np.eye(phonon_levels)), np.kron(np.eye(cavity_levels), mirror)
    photons, phonons = np.divmod(np.arange(len(a)), phonon_levels)
    energies = np.diag(omega_m * phonons - delta * photons)
    hamiltonian = energies + omega / 2 * (a + a.T) + g * photons * (b + b.T)
    rates = (kappa, gamma_m * (bath_phonons + 1), gamma_m * bath_phonons)
    collapse = [math.sqrt(rate) * operator for rate, operator in zip(rates, (a, b, b.T), strict=True)]
    return Emitter(hamiltonian, collapse, detected=[0])


BUILT_IN: dict[str, EmitterFunction] = {
    "two-level": create_two_level_emitter,
    "optomechanical": create_optomechanical_emitter,
}
