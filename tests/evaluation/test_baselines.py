import sys
from dataclasses import replace

import pytest

from photonest.evaluation.baselines import baseline
from photonest.evaluation.evaluate import evaluate
from photonest.evaluation.summary import format_summary_lines
from photonest.experiment.examples import EXAMPLES
from photonest.experiment.load import load_experiment
from photonest.model.serialization import load_bundle
from photonest.support.errors import PhotonestError

pytestmark = pytest.mark.slow


def test_baseline_predicts_same_records_as_network(tmp_path):
    bundle = load_bundle("tls")
    small_bundle = replace(bundle, experiment=bundle.experiment | {"training": {"records": 2000}})
    report = evaluate(small_bundle, tmp_path, records=500, baselines=["abc"])
    metrics, estimators = report["baselines"]["abc"]["parameters"]["delta"], report["parameters"]["delta"]
    assert metrics["network_rmse"] == pytest.approx(estimators["estimators"]["network"]["rmse"])
    assert metrics["network_rmse"] < metrics["rmse"] < 0.7 * estimators["prior_sigma"]
    assert any(line.startswith("Baseline    abc on 500 records") for line in format_summary_lines(report))
    assert "Other methods" in (tmp_path / "report.html").read_text()


def test_invalid_baselines_are_rejected(monkeypatch):
    with pytest.raises(PhotonestError, match="no baseline 'mcmc'; choose from: bayes, nuts, abc, sbi"):
        evaluate("tls", baselines=["mcmc"])
    with pytest.raises(PhotonestError, match="baseline_records must be at least 1, got 0"):
        evaluate("tls", baselines=["abc"], baseline_records=0)
    with pytest.raises(PhotonestError, match=r"more than 24 levels.*abc or sbi"):
        baseline("nuts", load_experiment(EXAMPLES["optomech"]))
    monkeypatch.delitem(sys.modules, "photonest.baselines.nuts", raising=False)
    monkeypatch.setitem(sys.modules, "pymc", None)
    with pytest.raises(PhotonestError, match="extra 'peers'"):
        evaluate("tls", baselines=["nuts"])
