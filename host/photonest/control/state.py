"""The summary of a lock."""

from dataclasses import asdict, dataclass, field
from typing import Any

from photonest.runs.run import RunResult


@dataclass
class LockSummary:
    """What a controller has done so far."""

    output: float
    """The last value that the actuator function accepted."""
    is_safe: bool = False
    """Whether the controller has stopped and written the safe value."""
    seconds_by_state: dict[str, float] = field(default_factory=dict)
    """The stream's time in each state."""
    correction_count: int = 0
    rollback_count: int = 0
    """How often drift or silence sent the output back to an earlier value."""
    search_count: int = 0
    failed_search_count: int = 0

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def format_summary(self) -> str:
        """Return the text summary of the command line."""
        times = ", ".join(f"{seconds:.4g} s {label}" for label, seconds in self.seconds_by_state.items())
        return (
            f"Lock: {times or 'no interval was completed'}. Corrections: {self.correction_count}. "
            f"Rollbacks: {self.rollback_count}. "
            f"Searches: {self.search_count} ({self.failed_search_count} without finding the line).\n"
            f"The actuator is at {'its safe value, ' * self.is_safe}{self.output:.6g}."
        )


@dataclass(frozen=True, repr=False, kw_only=True)
class LockResult(RunResult):
    """The result of a live run, with the summary of its lock."""

    lock: LockSummary

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"lock": self.lock.to_dict()}

    def format_summary(self) -> str:
        return f"{super().format_summary()}\n{self.lock.format_summary()}"
