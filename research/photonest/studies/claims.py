"""A statement, what was measured, and whether the statement holds."""

from collections.abc import Sequence
from dataclasses import dataclass

from photonest.reports.page import Table


@dataclass(frozen=True)
class Claim:
    statement: str
    criterion: str
    """What must be measured for the statement to hold. It is fixed before the study runs."""
    measured: str
    holds: bool


def check_ratio(
    statement: str, criterion: str, actual: float, reference: float, max_ratio: float = 1, spec: str = ".4f"
) -> Claim:
    """Return the claim that `actual` <= `max_ratio` * `reference`. `spec` formats both values."""
    measured = f"{actual:{spec}} against {reference:{spec}}"
    return Claim(statement, criterion, measured, actual <= max_ratio * reference)


def build_claims_table(claims: Sequence[Claim]) -> Table:
    rows = [(c.statement, c.criterion, c.measured, "holds" if c.holds else "does not hold") for c in claims]
    return Table(("Claim", "Criterion", "Measured", "Result"), rows)
