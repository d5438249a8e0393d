"""The generator as Qiskit builds it and Aer simulates it, written without photonest's simulator."""

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, depolarizing_error


def build_generator_circuit(qubits, depth, entanglement, angles):
    circuit = QuantumCircuit(qubits)
    circuit.h(range(qubits))
    is_ring = entanglement == "ring" and qubits > 2
    for layer in range(depth + 1):
        for qubit in range(qubits - 1 + is_ring if layer else 0):
            circuit.cz(qubit, (qubit + 1) % qubits)
        for qubit in range(qubits):
            circuit.ry(angles[layer * qubits + qubit], qubit)
    return circuit


def build_gate_noise(gate_error):
    noise = NoiseModel()
    if gate_error:
        noise.add_all_qubit_quantum_error(depolarizing_error(gate_error, 2), "cz")
    return noise


class AerDevice:
    """One parameterized circuit, with all of a step's angles bound in one call. Runs share a gate error."""

    def __init__(self, circuit, gate_errors, **options):
        (gate_error,) = set(gate_errors)
        self.angles = ParameterVector("angle", circuit.angle_count)
        self.circuit = build_generator_circuit(
            circuit.qubits, circuit.depth, circuit.entanglement, self.angles
        )
        self.circuit.save_probabilities()
        method = "density_matrix" if gate_error else "statevector"
        noise = build_gate_noise(gate_error) if gate_error else None
        self.aer = AerSimulator(method=method, noise_model=noise, max_parallel_threads=1, **options)

    def compute_probabilities(self, angles):
        columns = angles.reshape(-1, len(self.angles)).T.tolist()
        bindings = dict(zip(self.angles, columns, strict=True))
        results = self.aer.run(self.circuit, parameter_binds=[bindings], shots=1).result().results
        probabilities = np.array([result.data.probabilities for result in results])
        return probabilities.reshape(*angles.shape[:2], -1)
