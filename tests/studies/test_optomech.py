import numpy as np
import pytest

from photonest.studies.catalog import study
from photonest.studies.optomech.configuration import DETUNINGS, get_full_sizes
from photonest.studies.optomech.measures import evaluate_error_bars

pytestmark = pytest.mark.slow


def test_the_quick_study_runs_every_method_and_the_cnn_is_exact_as_firmware(tmp_path):
    results = study("optomech", tmp_path, quick=True)
    methods, firmware = results["methods"], results["cnn_firmware"]
    assert firmware["mismatches"] == {"QONNX": 0, "C simulation": 0}
    assert firmware["distinct_outputs"] > firmware["records"] / 2
    assert firmware["rms_change_by_rounding"] < 0.2
    assert methods["shipped"]["rmse"] < methods["tuned_abc"]["rmse"] < methods["abc"]["rmse"]
    assert 0.92 < results["error_bars"]["coverage_95"] < 0.98
    assert results["error_bars"]["records"] == 800
    assert results["error_bars"]["rmse"] < 1.45
    assert {path.stem for path in tmp_path.glob("figures/*")} == {"optomech-8", "optomech-error-bars"}
    assert study("optomech", tmp_path, quick=True) == results


def test_metrics_recover_known_errors():
    rng = np.random.default_rng(0)
    sigmas = rng.choice([0.2, 2.0], (100, 400))
    calibration = evaluate_error_bars(rng.normal(DETUNINGS[:, None], sigmas), sigmas)
    assert calibration["rmse"] == pytest.approx(np.sqrt(2.02), abs=3 * calibration["rmse_standard_error"])
    assert calibration["rmse_standard_error"] == pytest.approx(np.sqrt((24 - 2.02**2) / 2.02) / 400, rel=0.1)
    assert calibration["mean_absolute_error"] == pytest.approx(1.1 * np.sqrt(2 / np.pi), rel=0.02)
    assert [group["rmse"] for group in calibration["by_size"]] == pytest.approx([0.2, 2.0], rel=0.02)
    assert calibration["coverage_95_by_detuning"] == pytest.approx(0.95, abs=0.02)


def test_only_a_probed_gpu_gives_the_cnn_its_published_training(monkeypatch):
    monkeypatch.setattr("photonest.studies.optomech.configuration.probe_gpu", lambda *_: True)
    published = get_full_sizes().cnn.schedule
    assert published.device == "cuda"
    assert (published.batch, published.learning_rate, published.steps) == (250, 1e-3, 50 * 320_000 / 250)
    monkeypatch.setattr("photonest.studies.optomech.configuration.probe_gpu", lambda *_: False)
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    shorter = get_full_sizes().cnn.schedule
    assert shorter.device == "cpu"
    assert shorter.steps * shorter.batch < published.steps * published.batch / 10
