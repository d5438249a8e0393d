"""Results of the equivalence check."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Mismatch:
    """A result word that differs. `row` counts the windows of its kind of input, from 0."""

    kind: str
    row: int
    window: int
    stride: int
    word: str
    expected: int
    actual: int

    def __str__(self) -> str:
        return (
            f"on {self.kind} input, row {self.row} (window {self.window}, stride {self.stride}), "
            f"the {self.word} is {self.actual}, but should be {self.expected}"
        )


@dataclass
class StageReport:
    name: str
    rows: int = 0
    mismatches: int = 0
    """Rows with any word that differs."""
    seconds: float = 0.0
    first_mismatch: Mismatch | None = None
    altered_constants: int | None = None
    """None for a stage that reads its constants from the bundle at run time."""
    first_altered: str | None = None


@dataclass
class VerificationReport:
    """The result of `verify`."""

    stages: list[StageReport]
    """The name and the mismatches of each implementation that was compared."""
    rows_by_kind: Counter[str] = field(default_factory=Counter)
    """The number of compared windows, for each kind of test input."""
    feature_ties: int = 0
    layer_ties: int = 0
    """Windows chosen for an exact tie in the features, and in the layers."""
    seconds: float = 0.0
    rtl_skip_reason: str | None = None
    """The reason why RTL simulation was skipped, or None if it ran."""
    compact_skip_reason: str | None = None
    """The limit of the compact core that the model exceeds, if that alone kept it out of RTL simulation."""
    mark_count: int = 1
    """The table banks that the windows used."""
    input_bits: int = 0
    """The bits of tracked input fields that the windows varied."""

    @property
    def rows(self) -> int:
        """The number of compared windows."""
        return self.rows_by_kind.total()

    @property
    def mismatches(self) -> int:
        """Differing rows and constants, over all stages."""
        return sum(stage.mismatches + (stage.altered_constants or 0) for stage in self.stages)

    @property
    def failure(self) -> str | None:
        """A description of the first mismatch, or None if every stage is equal."""
        for stage in self.stages:
            if messages := [str(error) for error in (stage.first_mismatch, stage.first_altered) if error]:
                return f"first mismatch at the stage {stage.name!r}: {'; '.join(messages)}"
        return None
