"""Adversarial training of many runs at once: repetitions, settings and targets alike."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from threadpoolctl import threadpool_limits

from photonest.qgan.adam import Adam
from photonest.qgan.circuit import Circuit
from photonest.qgan.discriminator import Discriminators
from photonest.qgan.generator import Generators
from photonest.qgan.settings import Settings
from photonest.qgan.simulator import Device, Simulator, compute_state_size
from photonest.qgan.targets import Target
from photonest.support.arrays import Float64Array
from photonest.support.errors import PhotonestError
from photonest.support.progress import Progress, ignore_progress

START_MEAN, START_STD = 0.1, 0.2
MIN_PROBABILITY = 1e-12
"""The KL divergence clamps probabilities to this minimum, which keeps it finite."""
MAX_RUN_BYTES = 2**32
_BATCH_BYTES, _BATCH_RUNS = 2**28, 512

Job = tuple[Target, Settings]
DeviceFactory = Callable[[Circuit, Sequence[float]], Device]


@dataclass(frozen=True, eq=False)
class TrainedQgan:
    """One job's results after its last epoch. Each array has a row for each repetition."""

    target: Target
    settings: Settings
    angles: Float64Array
    probabilities: Float64Array
    """As in training: with noise and the selected mitigation, and without shot noise."""
    raw_probabilities: Float64Array
    noiseless_probabilities: Float64Array
    kl_history: Float64Array
    """Before the first epoch and after each."""

    @property
    def circuit(self) -> Circuit:
        return create_circuit(self.target, self.settings)

    @property
    def kl(self) -> Float64Array:
        return self.kl_history[:, -1]

    @property
    def raw_kl(self) -> Float64Array:
        return self._compute_kl(self.raw_probabilities)

    @property
    def noiseless_kl(self) -> Float64Array:
        return self._compute_kl(self.noiseless_probabilities)

    @property
    def best(self) -> int:
        return int(self.kl.argmin())

    def to_qasm(self) -> str:
        """The best repetition's generator, in OpenQASM 3."""
        return self.circuit.to_qasm(self.angles[self.best])

    def _compute_kl(self, probabilities: Float64Array) -> Float64Array:
        return compute_kl_divergence(self.target.probabilities, probabilities)


def create_circuit(target: Target, settings: Settings) -> Circuit:
    return Circuit(target.qubits, settings.depth, settings.entanglement)


def compute_kl_divergence(target: Float64Array, generated: Float64Array) -> Float64Array:
    """sum(P log(P / Q)) over the last axis, in nats."""
    ratios = np.where(target > 0, target, 1) / np.maximum(generated, MIN_PROBABILITY)
    return np.maximum((target * np.log(ratios)).sum(-1), 0)


def train_many(
    jobs: Sequence[Job], *, device: DeviceFactory = Simulator, progress: Progress = ignore_progress
) -> list[TrainedQgan]:
    """Train all repetitions of all jobs in batches. Batching does not change a result.

    Args:
        jobs: pairs of a target and its settings. Repetition i of a job has the seed `seed + i`.
        device: creates the simulator from a circuit and each run's gate error.
        progress: receives a label and the completed fraction.

    Returns:
        One result for each job, in order.
    """
    runs = [(job, job[1].seed + index) for job in jobs for index in range(job[1].repetitions)]
    results: dict[int, tuple[Float64Array, ...]] = {}
    with threadpool_limits(1, user_api="blas"):
        for batch in list(_group_batches([job for job, _ in runs])):

            def report_progress(fraction_done: float, size: int = len(batch)) -> None:
                progress("Training", (len(results) + fraction_done * size) / len(runs))

            arrays = _train_batch([runs[index] for index in batch], device, report_progress)
            results.update(zip(batch, zip(*arrays, strict=True), strict=True))
    ordered_results = (results[index] for index in range(len(runs)))
    job_results = [zip(*islice(ordered_results, settings.repetitions), strict=True) for _, settings in jobs]
    return [TrainedQgan(*job, *map(np.stack, arrays)) for job, arrays in zip(jobs, job_results, strict=True)]


def _group_batches(runs: Sequence[Job]) -> Iterator[list[int]]:
    """Groups of runs whose steps have the same shape, each small enough for memory and cache."""
    groups = defaultdict(list)
    for index, (target, s) in enumerate(runs):
        shape = (s.epochs, s.shots, s.discriminator_steps, s.discriminator_width, s.gate_error > 0)
        groups[create_circuit(target, s), shape].append(index)
    for (circuit, _), indices in groups.items():
        settings = runs[indices[0]][1]
        # The adjoint keeps the state before every gate.
        state_count = 4 if settings.shots else circuit.angle_count + 4
        state_size = compute_state_size(circuit, settings.gate_error) * state_count
        shift_size = 24 * circuit.angle_count**2 if settings.shots else 0
        run_bytes = 8 * (state_size + 4 * circuit.bins**2 + shift_size)
        if run_bytes > MAX_RUN_BYTES:
            raise PhotonestError(
                f"{circuit.qubits} qubits at depth {circuit.depth} with gate errors need "
                f"{run_bytes / 2**30:.1f} GiB, over the limit of {MAX_RUN_BYTES >> 30}; lower the depth"
            )
        size = min(_BATCH_RUNS, max(1, _BATCH_BYTES // run_bytes))
        yield from (indices[start : start + size] for start in range(0, len(indices), size))


def _train_batch(
    runs: Sequence[tuple[Job, int]], device: DeviceFactory, report: Callable[[float], None]
) -> list[Float64Array]:
    settings = [run_settings for (_, run_settings), _ in runs]
    circuit, common_settings = create_circuit(*runs[0][0]), settings[0]
    real = np.stack([target.probabilities for (target, _), _ in runs])
    # The starting values are drawn first, so that one seed starts alike under every kind of noise.
    rngs = [np.random.default_rng(seed) for _, seed in runs]
    initial_angles = [rng.normal(START_MEAN, START_STD, circuit.angle_count) for rng in rngs]
    angles = np.stack(initial_angles)
    discriminators = Discriminators(circuit.bins, common_settings.discriminator_width, rngs)
    generators = Generators(circuit, device(circuit, [s.gate_error for s in settings]), settings, rngs)
    generator_adam, discriminator_adam = Adam(angles), Adam(discriminators.values)
    generator_rates, discriminator_rates, decays = np.split(
        np.array([(s.generator_rate, s.discriminator_rate, s.decay) for s in settings]), 3, axis=1
    )

    history = []
    for epoch in range(common_settings.epochs):
        output = generators.run(angles)
        for _ in range(common_settings.discriminator_steps):
            gradient = discriminators.compute_gradient(real, output.observed)
            discriminator_adam.step(gradient, discriminator_rates)
        # The non-saturating loss: the mean of -log D over the generator's samples.
        costs = np.logaddexp(0, -discriminators.compute_logits())
        generator_adam.step(output.gradient(costs), generator_rates)
        generator_rates, discriminator_rates = generator_rates * decays, discriminator_rates * decays
        history.append(compute_kl_divergence(real, output.exact))
        report((epoch + 1) / common_settings.epochs)

    raw = generators.compute_raw_probabilities(angles[:, None])
    mitigated, layers = generators.mitigate(raw), angles.reshape(-1, *circuit.angle_shape)
    noiseless = Simulator(circuit, [0.0]).compute_probabilities(layers[:, None])
    kls = np.stack([*history, compute_kl_divergence(real, mitigated)], 1)
    return [layers, mitigated, np.maximum(raw[:, 0], 0), noiseless[:, 0], kls]
