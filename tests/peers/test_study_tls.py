import json
import subprocess
import sys

import numpy as np

from photonest.studies.catalog import study


def test_the_quick_study_writes_everything_and_resumes(tmp_path):
    command = [sys.executable, "-c", "from photonest.cli.main import main; main()"]
    process = subprocess.run(
        [*command, "study", "tls", "-o", tmp_path, "--quick"], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert "too small to settle" in process.stdout
    results = json.loads((tmp_path / "results.json").read_text())
    assert sorted(path.stem for path in (tmp_path / "figures").iterdir()) == [f"tls-{n}" for n in "345679"]
    assert (tmp_path / "study.html").read_text().count("<img") == 6
    assert results["c_simulation"] == {"windows": 20, "mismatches": 0}
    # Even so small, every estimator must beat the prior's standard deviation, and none can beat Bayes by
    # much.
    errors = {name: metrics["rmse"] for name, metrics in results["prior"].items()}
    assert all(0.97 * errors["bayes"] < error < 0.8 * 5 / np.sqrt(12) for error in errors.values()), errors
    assert results["jitter"]["bayes"]["rmse"] > 1.5 * results["clean"]["bayes"]["rmse"]
    assert results["jitter"]["ensemble, jitter"]["rmse"] != results["jitter"]["ensemble"]["rmse"]
    bound, rmse = results["biased_cramer_rao"], results["clean"]["bayes"]["rmse_by_detuning"]
    assert 0.8 < np.median(np.divide(bound[1:], rmse[1:])) < 1.2

    # CPU seconds are part of the results, so a step that ran again would show.
    [record_path] = (tmp_path / "steps").glob("test-ensemble-label-noise-*/step.json")
    record_path.unlink()
    resumed = study("tls", tmp_path, quick=True)
    assert record_path.exists()
    for content in (results, resumed):
        del content["cpu_s"]["Test ensemble, label noise"]
    assert resumed == results
