import pytest

from photonest.evaluation.quality_check import find_rejection_reason
from photonest.model.bundle import Parameter

pytestmark = pytest.mark.slow

USABLE = {"rmse": 0.17, "coverage_95": 0.95, "count_rate_rmse": 0.25}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, None),
        ({"coverage_95": 0.87}, None),  # within chance of the limit
        ({"coverage_95": 0.8}, "cover 80.0%"),
        ({"rmse": 0.4}, "1.60 times that of a rate meter"),
        ({"bayes_rmse": 0.1}, "1.70 times that of exact Bayes"),
        ({"lock_in_rmse": 0.1}, "1.70 times that of a lock-in"),
        ({"unknown_coverage_95": 0.95, "unknown_rmse": 0.4}, None),
        ({"unknown_coverage_95": 0.8}, "cover 80.0% while the tracked quantity is unknown"),
        ({"rmse": float("nan")}, "RMSE of delta"),
    ],
)
def test_a_model_is_rejected_for_its_coverage_or_its_error(changes, expected):
    quality = {"records": 2000, "parameters": {"delta": USABLE | changes}}
    reason = find_rejection_reason(quality, [Parameter("delta", 0, 2.1, "frequency")])
    assert reason is None if expected is None else expected in reason
