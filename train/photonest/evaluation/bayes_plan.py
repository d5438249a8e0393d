"""Selects how a report computes exact Bayes, and on how many records."""

from dataclasses import dataclass
from typing import Any

from photonest.baselines.bayes import FilterBayes, GridBayes
from photonest.evaluation.baselines import RECORD_COUNTS
from photonest.evaluation.evaluation_set import EvaluationSet
from photonest.likelihood.cost import has_fast_table
from photonest.likelihood.reduction import is_reduction_accurate, measure_reduction_error

_MIN_FILTER_RECORDS = RECORD_COUNTS["bayes"]
_BUDGET_S = 30.0
_FEW_LEVELS_RECORD_BUDGET_S = 8.0


@dataclass(frozen=True)
class BayesPlan:
    grid: GridBayes | None
    """Estimates every record, if the single-delay reduction is accurate."""
    filter_record_count: int
    """Otherwise, the records that the quantum filter estimates by default. It can be 0."""
    summary: dict[str, Any]
    """The entry `bayes` of report.json."""


def plan_bayes(test_set: EvaluationSet, budget_fraction: float) -> BayesPlan:
    """Use the reduction where it is accurate, and otherwise the filter within a CPU budget.

    Args:
        test_set: the records of the report, at the longest window that it covers.
        budget_fraction: scales the budget, from 0 to 1.
    """
    apparatus, window = test_set.apparatus, test_set.window
    error = measure_reduction_error(apparatus, window)
    if is_reduction_accurate(error):
        grid = GridBayes(apparatus, test_set.bundle.tick, test_set.bundle.network.code)
        is_resolved = grid.make_quadrature(window).is_resolved
        summary = {"method": "single_delay", "reduction_error": error, "is_resolved": is_resolved}
        return BayesPlan(grid, 0, summary)
    method = FilterBayes(apparatus, window)
    call_s, record_s = method.estimate_cost()
    if has_fast_table(apparatus) and call_s + _MIN_FILTER_RECORDS * record_s <= _BUDGET_S:
        record_budget_s = min(_FEW_LEVELS_RECORD_BUDGET_S * budget_fraction, _BUDGET_S - call_s)
        count = max(int(record_budget_s / record_s), _MIN_FILTER_RECORDS)
    else:
        count = int((_BUDGET_S * budget_fraction - call_s) / record_s)
    summary = {
        "method": "filter",
        "reduction_error": error,
        "is_resolved": method.quadrature.is_resolved,
        "estimated_set_up_cpu_s": call_s,
        "estimated_cpu_s_per_record": record_s,
    }
    return BayesPlan(None, count if count >= _MIN_FILTER_RECORDS else 0, summary)
