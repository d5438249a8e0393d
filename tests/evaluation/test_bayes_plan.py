from dataclasses import replace

import numpy as np
import pytest

from apparatuses import make_apparatus, make_optomechanical_apparatus, make_shelving_emitter
from experiments import make_experiment
from photonest.evaluation.accuracy import Predictions, measure_accuracy
from photonest.evaluation.baselines import _compute_ratio_standard_errors
from photonest.evaluation.bayes_plan import plan_bayes
from photonest.evaluation.evaluate import compute_report
from photonest.evaluation.evaluation_set import EvaluationSet
from photonest.evaluation.page import build_report_page
from photonest.evaluation.summary import format_summary_lines
from photonest.model.serialization import load_bundle

pytestmark = pytest.mark.slow

BLINKING = make_apparatus(make_shelving_emitter, background=0.01)


@pytest.mark.parametrize(("apparatus", "has_bayes"), [(make_apparatus(jitter=0.1), True), (BLINKING, False)])
def test_the_quality_has_bayes_where_the_reduction_is_accurate(apparatus, has_bayes):
    bundle = load_bundle("tls")
    quality = measure_accuracy(bundle.network, apparatus, bundle.tick, 80, 48, np.random.default_rng(0))
    assert ("bayes_rmse" in quality["parameters"]["delta"]) == has_bayes


def test_correlated_delays_get_the_filter_on_a_subset_of_the_records():
    report = compute_report(load_bundle("tls"), replace(make_experiment(), apparatus=BLINKING), records=500)
    bayes, delta = report["baselines"]["bayes"], report["parameters"]["delta"]
    assert report["bayes"]["method"] == delta["cramer_rao"]["method"] == "filter"
    assert 8 <= bayes["records"] < 500 and "bayes" not in delta["estimators"]
    assert bayes["parameters"]["delta"]["rmse"] < bayes["parameters"]["delta"]["network_rmse"]
    assert f"on {bayes['records']} of the records" in str(build_report_page(report))

    assert "times that of exact Bayes" in str(report["warnings"])
    report_without_bayes = report | {"baselines": {}}
    assert "Exact Bayes was not run" in str(build_report_page(report_without_bayes))
    assert any("--baseline bayes" in line for line in format_summary_lines(report_without_bayes))


def test_a_filter_that_exceeds_the_budget_is_not_run():
    test_set = EvaluationSet(
        load_bundle("tls"), make_optomechanical_apparatus(3, 9), np.zeros((1, 1)), np.zeros((1, 80))
    )
    plan = plan_bayes(test_set, 1.0)
    assert plan.grid is None and plan.filter_record_count == 0
    assert plan.summary["estimated_cpu_s_per_record"] > 30 / 8


def test_the_standard_error_of_the_rmse_ratio_matches_its_scatter():
    first, noise = np.random.default_rng(0).normal(size=(2, 200, 1000))
    pair = [
        Predictions(np.zeros_like(first), errors, np.ones_like(first))
        for errors in (first + 0.5 * noise, first)
    ]
    scatter = np.std(pair[0].rmse / pair[1].rmse)
    assert _compute_ratio_standard_errors(*pair).mean() == pytest.approx(scatter, rel=0.1)
