"""A quantum filter from QuTiP's Liouvillians, with a qubit for each detector's trapped charge."""

from functools import cache
from itertools import pairwise, product

import numpy as np
import qutip
from scipy.sparse.linalg import expm_multiply


def compute_qutip_log_likelihood(emitter, detector, delays, start="steady"):
    """Sum the probability density over every assignment of the clicks to detectors."""
    hamiltonian, collapse = emitter.get_matrices()
    hamiltonian, *collapse = (qutip.Qobj(matrix).to("csr") for matrix in (hamiltonian, *collapse))
    detected = [collapse[index] for index in emitter.detected]
    density = qutip.fock_dm(hamiltonian.shape[0], 0)
    if start == "steady":
        density = sum(c @ qutip.steadystate(hamiltonian, collapse) @ c.dag() for c in detected).unit()
    channels = range(detector.detectors)
    trap_count = detector.detectors if detector.afterpulsing else 0
    identities = [qutip.qeye_like(hamiltonian), *[qutip.qeye(2)] * trap_count]

    def embed_matrix(operator, index=0):
        return qutip.tensor([*identities[:index], operator, *identities[index + 1 :]]).to("csr")

    def make_jump(operator):
        return qutip.sprepost(operator, operator.dag())

    identity = make_jump(embed_matrix(identities[0]))
    liouvillian = qutip.liouvillian(embed_matrix(hamiltonian), [embed_matrix(c) for c in collapse])
    light = (
        detector.efficiency * sum(make_jump(embed_matrix(c)) for c in detected)
        + detector.background * identity
    )
    clicks = [light / detector.detectors + detector.dark_counts * identity for _ in channels]
    recoveries = [identity for _ in channels]
    for channel in range(trap_count):
        release = embed_matrix(qutip.destroy(2), channel + 1) / np.sqrt(detector.afterpulse_time)
        liouvillian += qutip.lindblad_dissipator(release)
        clicks[channel] += make_jump(release)
        fill = sum(make_jump(embed_matrix(qutip.projection(2, 1, level), channel + 1)) for level in range(2))
        recoveries[channel] = (1 - detector.afterpulsing) * identity + detector.afterpulsing * fill

    def to_sparse(superoperator):
        return superoperator.to("csr").data_as("csr_matrix")

    # A noise click leaves the state unchanged, so it adds nothing to the Liouvillian.
    @cache
    def make_generator(ready_channels):
        return to_sparse(liouvillian - sum(clicks[channel] for channel in ready_channels))

    initial = qutip.tensor([density, *[qutip.fock_dm(2, 0)] * trap_count])
    times, total = np.append(0, np.cumsum(delays)), 0.0
    for assignment in product(channels, repeat=len(delays)):
        state = qutip.operator_to_vector(initial).full().ravel()
        ready_times = [detector.dead_time, -1.0][: detector.detectors]
        for (begin, end), channel in zip(pairwise(times), assignment, strict=True):
            if end < ready_times[channel]:
                break
            now = begin
            for ready_time, recovering in [*sorted(zip(ready_times, channels, strict=True)), (end, None)]:
                if begin <= ready_time <= end:
                    ready = tuple(c for c in channels if ready_times[c] <= now)
                    state, now = expm_multiply(make_generator(ready) * (ready_time - now), state), ready_time
                    if recovering is not None:
                        state = to_sparse(recoveries[recovering]) @ state
            state = to_sparse(clicks[channel]) @ state
            ready_times[channel] = end + detector.dead_time
        else:
            total += state.reshape(initial.shape).trace().real
    return np.log(total)


def compute_qutip_port_log_likelihood(emitter, detector, delays, channels):
    """The density of `delays` that end on `channels`, summed over the channel of the opening click."""
    hamiltonian, collapse = emitter.get_matrices()
    hamiltonian, *collapse = map(qutip.Qobj, (hamiltonian, *collapse))
    identities = [qutip.qeye_like(hamiltonian), qutip.qeye(2), qutip.qeye(2)]

    def embed_matrix(operator, index=0):
        return qutip.tensor([*identities[:index], operator, *identities[index + 1 :]]).to("csr")

    def make_jump(operator, index=0):
        return qutip.to_super(embed_matrix(operator, index)).to("csr").data_as("csr_matrix")

    releases = [qutip.destroy(2) / np.sqrt(detector.afterpulse_time or 1)] * 2
    operators = [*map(embed_matrix, collapse), *map(embed_matrix, releases, (1, 2))]
    liouvillian = qutip.liouvillian(embed_matrix(hamiltonian), operators).to("csr").data_as("csr_matrix")
    identity, clicks, recoveries = make_jump(identities[0]), [], []
    for port, [index] in enumerate(emitter.ports):
        light = detector.efficiencies[port] * make_jump(collapse[index])
        clicks.append(light + detector.noise_rates[port] * identity + make_jump(releases[port], port + 1))
        fill = sum(make_jump(qutip.projection(2, 1, level), port + 1) for level in range(2))
        recoveries.append((1 - detector.afterpulsing) * identity + detector.afterpulsing * fill)
    steady = qutip.tensor(qutip.steadystate(hamiltonian, collapse), *[qutip.fock_dm(2, 0)] * 2)
    state = qutip.operator_to_vector(steady).full().ravel()
    openings, trace = [click @ state for click in clicks], np.eye(steady.shape[0]).ravel()
    times, total = np.cumsum(delays), 0.0
    for first_port, state in enumerate(openings):
        events = [(time, True, port) for time, port in zip(times, channels, strict=True)]
        starts = [(0.0, True, first_port), *events]
        events += [(time + detector.dead_times[port] + 1e-12, False, port) for time, _, port in starts]
        now, ready_ports = 0.0, {1 - first_port}
        for time, is_click, port in sorted(event for event in events if event[0] <= times[-1]):
            generator = liouvillian - sum(clicks[ready] for ready in ready_ports)
            state, now = expm_multiply(generator * (time - now), state), time
            state = clicks[port] @ state * (port in ready_ports) if is_click else recoveries[port] @ state
            ready_ports ^= {int(port)}
        total += (trace @ state).real
    return np.log(total / (trace @ sum(openings)).real)
