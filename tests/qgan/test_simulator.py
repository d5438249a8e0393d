import numpy as np
import pytest
from qiskit import qasm3
from qiskit.quantum_info import Kraus, Statevector
from qiskit_aer import AerSimulator
from qiskit_aer.noise import ReadoutError

from aer_circuits import AerDevice, build_gate_noise, build_generator_circuit
from photonest.qgan.circuit import Circuit
from photonest.qgan.generator import Generators
from photonest.qgan.settings import Settings
from photonest.qgan.simulator import Simulator

P01, P10 = [0.01, 0.2, 0.07], [0.15, 0.03, 0.3]
RING = Circuit(3, 2)


def draw_random_angles(*shape):
    return np.random.default_rng(sum(shape)).uniform(-4, 4, shape)


def make_generators(settings, circuit=RING, device=Simulator):
    return Generators(circuit, device(circuit, [settings.gate_error]), [settings], [np.random.default_rng(0)])


@pytest.mark.parametrize("gate_error", [0.0, 0.13])
@pytest.mark.parametrize(
    "shape", [(2, 3, "ring"), (3, 0, "ring"), (3, 2, "ring"), (3, 3, "line"), (4, 3, "ring"), (5, 2, "line")]
)
def test_probabilities_agree_with_aer(shape, gate_error):
    circuit = Circuit(*shape)
    angles = draw_random_angles(2, 3, *circuit.angle_shape)
    actual, expected = (
        device_type(circuit, [gate_error] * 2).compute_probabilities(angles)
        for device_type in (Simulator, AerDevice)
    )
    assert np.abs(actual - expected).max() < 1e-10


@pytest.mark.parametrize("gate_error", [0.0, 0.02])
def test_ten_qubits_agree_with_aer(gate_error):
    circuit, angles = Circuit(10, 1), draw_random_angles(1, 1, 2, 10)
    actual, expected = (
        device_type(circuit, [gate_error]).compute_probabilities(angles)
        for device_type in (Simulator, AerDevice)
    )
    assert np.abs(actual - expected).max() < 1e-10


def test_each_run_of_a_batch_has_its_own_gate_error():
    errors, angles = [0.0, 0.3, 1.0], draw_random_angles(3, 2, 3, 3)
    for actual, error, run_angles in zip(
        Simulator(RING, errors).compute_probabilities(angles), errors, angles, strict=True
    ):
        assert (
            np.abs(actual - AerDevice(RING, [error]).compute_probabilities(run_angles[None])[0]).max() < 1e-10
        )


@pytest.mark.parametrize("gate_error", [0.0, 0.1])
def test_qubit_0_is_the_lowest_bit(gate_error):
    angles = np.array([[[[1.0, -1, -1]]]]) * np.pi / 2
    assert Simulator(Circuit(3, 0), [gate_error]).compute_probabilities(angles)[0, 0, 1] == pytest.approx(1)


@pytest.mark.parametrize("gate_error", [0.0, 0.05])
def test_unequal_readout_errors_agree_with_bit_flip_channels_in_aer(gate_error):
    angles = draw_random_angles(1, 1, 9)
    circuit = build_generator_circuit(3, 2, "ring", angles.ravel().tolist())
    for qubit, (p01, p10) in enumerate(zip(P01, P10, strict=True)):
        probabilities = ([[1 - p01, 0], [0, 1 - p10]], [[0, 0], [p01, 0]], [[0, p10], [0, 0]])
        circuit.append(Kraus([np.sqrt(probability) for probability in probabilities]), [qubit])
    circuit.save_probabilities()
    aer = AerSimulator(method="density_matrix", noise_model=build_gate_noise(gate_error))
    actual = make_generators(Settings(p01=P01, p10=P10, gate_error=gate_error)).compute_raw_probabilities(
        angles
    )[0, 0]
    assert np.abs(actual - aer.run(circuit, shots=1).result().data()["probabilities"]).max() < 1e-10


def test_exported_qasm_gives_the_same_counts_under_aers_own_readout_errors():
    angles, noise, shots = draw_random_angles(1, 1, 9), build_gate_noise(0.05), 40_000
    for qubit, (p01, p10) in enumerate(zip(P01, P10, strict=True)):
        noise.add_readout_error(ReadoutError([[1 - p01, p01], [p10, 1 - p10]]), [qubit])
    loaded = qasm3.loads(RING.to_qasm(angles.reshape(3, 3)))
    aer = AerSimulator(method="density_matrix", noise_model=noise, seed_simulator=1)
    counts = aer.run(loaded, shots=shots).result().get_counts().int_outcomes()
    actual = make_generators(Settings(p01=P01, p10=P10, gate_error=0.05)).compute_raw_probabilities(angles)[
        0, 0
    ]
    assert (
        np.abs([counts[index] for index in range(8)] - actual * shots) < 4 * np.sqrt(actual * shots)
    ).all()


@pytest.mark.parametrize("shape", [(2, 2, "ring"), (4, 2, "ring"), (3, 1, "line")])
def test_exported_qasm_keeps_full_precision(shape):
    circuit = Circuit(*shape)
    angles = draw_random_angles(1, 1, *circuit.angle_shape)
    angles[0, 0, 0, 0] = -1.5e-7
    loaded = qasm3.loads(circuit.to_qasm(angles[0, 0])).remove_final_measurements(inplace=False)
    actual = Simulator(circuit, [0.0]).compute_probabilities(angles)[0, 0]
    assert np.abs(Statevector(loaded).probabilities() - actual).max() < 1e-14


@pytest.mark.parametrize("gate_error", [0.0, 0.05])
def test_the_adjoint_parameter_shift_on_aer_and_many_shots_give_one_gradient(gate_error):
    settings = Settings(p01=P01, p10=P10, gate_error=gate_error, mitigation="ibf")
    angles, costs = draw_random_angles(1, 9), draw_random_angles(1, 8)
    exact = make_generators(settings).run(angles).gradient(costs)
    assert (
        np.abs(make_generators(settings, device=AerDevice).run(angles).gradient(costs) - exact).max() < 1e-10
    )
    sampled = make_generators(settings.with_changes(shots=10**8)).run(angles).gradient(costs)
    assert 1e-6 < np.abs(sampled - exact).max() < 2e-3 < np.abs(exact).min()
