"""The generator's gates: Hadamards, RY on every qubit, then `depth` times CZ gates and RY again."""

from dataclasses import dataclass
from pathlib import Path

from photonest.reports.templating import create_environment
from photonest.support.arrays import Float64Array

MIN_QUBITS, MAX_QUBITS = 2, 10


@dataclass(frozen=True)
class Circuit:
    """Qubit 0 is the lowest bit of a bin's number, as in Qiskit."""

    qubits: int
    depth: int
    entanglement: str = "ring"

    @property
    def bins(self) -> int:
        return 1 << self.qubits

    @property
    def angle_shape(self) -> tuple[int, int]:
        return self.depth + 1, self.qubits

    @property
    def angle_count(self) -> int:
        return (self.depth + 1) * self.qubits

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """One layer's CZ gates, in order. On two qubits a closing gate would undo the first."""
        line = [(qubit, qubit + 1) for qubit in range(self.qubits - 1)]
        return [*line, (self.qubits - 1, 0)] if self.entanglement == "ring" and self.qubits > 2 else line

    def to_qasm(self, angles: Float64Array) -> str:
        """OpenQASM 3, with every qubit measured at the end."""
        environment = create_environment(Path(__file__).with_name("templates"))
        return environment.get_template("generator.qasm.j2").render(circuit=self, layers=angles.tolist())
