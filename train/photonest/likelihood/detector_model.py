"""The detectors as a Markov chain beside the emitter.

The chain's state says which detectors hold a trapped charge that can cause an afterpulse. The detector of the
latest click is called `last`, and the second one `other`, so a click of `other` exchanges the two. Dead time
needs no state: two clicks within one dead time are on different detectors, so the merged delays determine it.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from photonest.physics.detector import Detector
from photonest.support.arrays import Float64Array

ALL_DEAD, OTHER_READY, ALL_READY = range(3)
"""The phases between two clicks, in the order in which they occur."""
ReadyFlags = tuple[bool, bool]
"""Whether the detector of each port is ready."""


@dataclass(frozen=True, eq=False)
class DetectorModel:
    """Matrices on the trap states. Index 0 is the state with no trapped charge."""

    ready_fractions: tuple[float, float, float]
    """For each phase, the fraction of the photons that reach a ready detector."""
    no_click: tuple[Float64Array, Float64Array, Float64Array]
    """For each phase, the generator while neither background nor an afterpulse makes a click."""
    photon_click: tuple[Float64Array, Float64Array]
    """For `last` and `other`, the factor beside the emitter's jump."""
    noise_click: tuple[Float64Array, Float64Array]
    """For `last` and `other`, the rate of a click that leaves the emitter unchanged."""
    recovery: tuple[Float64Array, Float64Array]
    """For `last` and `other`, the transition at the end of the dead time, which can trap a charge."""


def make_detector_model(detector: Detector) -> DetectorModel:
    """The Markov chain of the background, dark counts and afterpulses of `detector`."""
    count, probability = detector.detectors, detector.afterpulsing
    return _make_model(count, detector.noise_rate, probability, detector.afterpulse_time)


@dataclass(frozen=True, eq=False)
class PortModel:
    """As `DetectorModel`, for two detectors that keep their indices."""

    no_click: dict[ReadyFlags, Float64Array]
    noise_click: tuple[Float64Array, Float64Array]
    recovery: tuple[Float64Array, Float64Array]


def make_port_model(detector: Detector) -> PortModel:
    """The Markov chain of a `detector` with two ports: the product of two single detectors' chains."""
    first, second = (
        _make_model(1, rate, detector.afterpulsing, detector.afterpulse_time) for rate in detector.noise_rates
    )
    identity, phases = np.eye(len(first.recovery[0])), (ALL_DEAD, ALL_READY)

    def embed_matrices(left: Float64Array, right: Float64Array) -> tuple[Float64Array, Float64Array]:
        return compute_kron(left, identity), compute_kron(identity, right)

    return PortModel(
        no_click={
            flags: np.add(
                *embed_matrices(first.no_click[phases[flags[0]]], second.no_click[phases[flags[1]]])
            )
            for flags in ((False, False), (True, False), (False, True), (True, True))
        },
        noise_click=embed_matrices(first.noise_click[0], second.noise_click[0]),
        recovery=embed_matrices(first.recovery[0], second.recovery[0]),
    )


def compute_kron(left: Float64Array, right: Float64Array) -> Float64Array:
    """`np.kron` of square matrices, without its overhead."""
    size = len(left) * len(right)
    return (left[:, None, :, None] * right[None, :, None, :]).reshape(size, size)


@lru_cache(maxsize=16)
def _make_model(count: int, noise_rate: float, probability: float, afterpulse_time: float) -> DetectorModel:
    has_other = count == 2
    identity, release, recovery = np.eye(1), np.zeros((1, 1)), np.eye(1)
    if probability:
        identity, release = np.eye(2), np.array([[0, 1 / afterpulse_time], [0, 0]])
        recovery = np.array([[1 - probability, 0], [probability, 1]])

    def embed_matrix(matrix: Float64Array) -> tuple[Float64Array, Float64Array]:
        if not has_other:
            return matrix, identity
        return np.kron(matrix, identity).astype(np.float64), np.kron(identity, matrix).astype(np.float64)

    state_count = len(identity) ** count
    exchange = np.eye(state_count)[[0, 2, 1, 3] if state_count == 4 else slice(None)] * has_other
    last_release, other_release = embed_matrix(release)[0], embed_matrix(release)[1] * has_other
    beam_split = np.eye(state_count) / count
    last_noise = noise_rate * beam_split + last_release
    other_noise = noise_rate * beam_split * has_other + other_release
    all_dead = last_release + other_release - np.diag((last_release + other_release).sum(axis=0))
    return DetectorModel(
        ready_fractions=(0.0, 0.5 * has_other, 1.0),
        no_click=(all_dead, all_dead - other_noise, all_dead - other_noise - last_noise),
        photon_click=(beam_split, exchange @ beam_split),
        noise_click=(last_noise, exchange @ other_noise),
        recovery=embed_matrix(recovery),
    )
