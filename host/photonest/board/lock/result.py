"""The summary of a host's attachment to a board's lock."""

from dataclasses import asdict, dataclass
from typing import Any

from photonest.board.lock.port import BoardStatus

_COUNTER_LABELS = {
    "coincidences": "coincident pulses",
    "overflows": "delays too long for a word",
    "losses": "photons lost before the core",
    "gaps": "gaps",
    "dropped_estimates": "estimates dropped from the telemetry",
    "dropped_histograms": "histograms dropped from the telemetry",
}


@dataclass(frozen=True)
class BoardLockResult:
    """What a `BoardLock` has seen since it started the loop or attached to it."""

    status: BoardStatus
    """The latest."""
    duration_s: float
    """On the board's clock."""
    counters: dict[str, int]
    """The increase of each of the board's counters."""
    rows_by_status: dict[str, int]
    mean_estimate: float | None
    """Of the `ok` rows, in the model's units. None without any."""
    mean_estimate_text: str
    alarm_causes: list[str]
    """The diagnosis of each alarm of the slow monitor."""

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `--summary`."""
        content = asdict(self)
        del content["mean_estimate_text"]
        return content | {"status": content["status"] | {"state": self.status.state.label}}

    def format_summary(self) -> str:
        """Return the text summary of the command line."""
        rows = ", ".join(f"{count:,} {label}" for label, count in self.rows_by_status.items())
        lines = [f"{self.counters['photons']:,} photons in {self.duration_s:.3g} s. Rows: {rows or 'none'}."]
        if self.mean_estimate is not None:
            lines.append(f"The mean of the ok rows is {self.mean_estimate_text}.")
        counts = ((self.counters[name], label) for name, label in _COUNTER_LABELS.items())
        if texts := [f"{count:,} {label}" for count, label in counts if count]:
            lines.append(f"Counted: {', '.join(texts)}.")
        if self.alarm_causes:
            lines.append(f"Alarms: {len(self.alarm_causes)}. The latest: {self.alarm_causes[-1]}.")
        return "\n".join([*lines, describe_status(self.status)])


def describe_status(status: BoardStatus) -> str:
    """Return what the board does once the host has detached."""
    if not status.is_running:
        return f"The lock is {status}."
    if status.is_held_by_request or status.is_held_by_alarm:
        return f"The lock is {status}, and stays so. --resume continues it, and --stop sets the safe output."
    return f"The board continues by itself: {status}. --stop sets the safe output."
