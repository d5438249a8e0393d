import copy
import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import mannwhitneyu
from typer.testing import CliRunner

from experiments import make_experiment
from photonest import api
from photonest.cli.main import app
from photonest.drift.faults import FaultContext
from photonest.evaluation.bounds import compute_parameter_bounds
from photonest.evaluation.detectability import NominalDistribution
from photonest.evaluation.detection import compute_auroc
from photonest.evaluation.diagnostics import find_warnings
from photonest.evaluation.evaluation_set import EvaluationSet
from photonest.model.bundle import Parameter
from photonest.model.delay_code import to_ticks
from random_models import make_random_bundle

pytestmark = pytest.mark.slow

EMITTER = """
from pathlib import Path
from photonest.physics.emitters import create_two_level_emitter
Path(__file__).with_name("ran").touch()
def mine(delta):
    return create_two_level_emitter(delta=delta, omega=1.0)
"""
CUSTOM_TOML = """
[system]
emitter = "mine.py:mine"
delta = { estimate = [0.0, 2.1] }
[detector]
jitter = 0.1
"""


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    result = CliRunner().invoke(app, ["evaluate", "tls", "-o", str(directory), "--records", "4000", "--json"])
    return directory, json.loads(result.stdout)


def get_warning_kinds(report):
    return [warning["kind"] for warning in find_warnings(report)]


def test_the_shipped_model_is_near_bayes_and_above_its_bound(tls):
    directory, report = tls
    assert report == json.loads((directory / "report.json").read_text())
    assert (directory / "report.html").read_text(encoding="utf-8").count("<img") == 2
    delta = report["parameters"]["delta"]
    network, bayes, count_rate = delta["estimators"].values()
    assert [network["rmse"], bayes["rmse"]] == pytest.approx([0.163, 0.163], rel=0.04)
    assert count_rate["rmse"] > 1.3 * bayes["rmse"]
    assert 0.5 < np.median(np.divide(delta["cramer_rao"]["biased_by_value"], network["rmse_by_value"])) < 1
    assert report["warnings"] == []


def test_faults_raise_alarm_and_nominal_records_do_not(tls):
    drift = tls[1]["drift"]
    assert drift["healthy"]["alarms"] == 0
    assert drift["healthy"]["status_shares"]["ok"] > 0.7
    laser = drift["faults"]["laser_light"]
    assert laser["trained_on"] and not drift["faults"]["blinking"]["trained_on"]
    assert laser["auroc"] > 0.98 and laser["share_ok"] < 0.02 and laser["median_windows_to_alarm"] < 10


def test_the_report_gives_each_faults_bias_and_detection_time(tls):
    entries = tls[1]["drift"]["sensitivity"]
    assert {"omega", "efficiency", "dephasing", "lifetime", "laser_light"} <= {e["cause"] for e in entries}
    efficiency = next(entry for entry in entries if entry["cause"] == "efficiency")
    # Lost photons lengthen the delays, as a larger detuning does, by one error bar of about 0.17.
    assert 0.12 < efficiency["bias"]["delta"] < 0.3
    assert 0.5 < efficiency["median_windows_to_alarm"] / efficiency["least_windows"] < 6


NETWORK, FAULT = "parameters.delta.estimators.network", "drift.sensitivity.0"
COVERAGE_68, COVERAGE_95 = (f"{NETWORK}.coverage_by_level.{index}" for index in (6, 9))
COUNT_RATE_RMSE = "parameters.delta.estimators.count_rate.rmse"


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"parameters.delta.prior_sigma": 0.18}, ["prior_hardly_narrowed"]),
        ({"parameters.delta.prior_sigma": 0.18, COUNT_RATE_RMSE: 0.165}, ["prior_hardly_narrowed"]),
        ({"parameters.delta.prior_sigma": 0.25}, []),
        ({COUNT_RATE_RMSE: 0.165}, ["no_better_than_counting"]),
        ({COUNT_RATE_RMSE: 0.19}, []),
        ({f"{NETWORK}.rmse": 0.2}, ["behind_baseline"]),
        ({COVERAGE_95: 0.91}, ["coverage"]),
        ({COVERAGE_95: 0.91, "records": 500}, []),
        ({COVERAGE_68: 0.77}, ["coverage"]),
        ({COVERAGE_95: 0.99}, ["coverage"]),
        ({"parameters.delta.correlation_with": {"omega": 0.95}}, ["entangled"]),
        ({"parameters.delta.correlation_with": {"omega": 0.7}}, []),
        ({f"{FAULT}.median_windows_to_alarm": None}, ["missed_faults"]),
        ({f"{FAULT}.median_windows_to_alarm": None, f"{FAULT}.least_windows": 1e6}, ["invisible_faults"]),
        ({f"{FAULT}.least_windows": 1e6}, []),
        ({"trained_on_recordings": True}, ["simulation_only"]),
    ],
)
def test_each_warning_depends_on_its_threshold(tls, changes, expected):
    report = copy.deepcopy(tls[1])
    for path, value in changes.items():
        *parent_keys, key = path.split(".")
        node = report
        for name in parent_keys:
            node = node[int(name) if name.isdigit() else name]
        node[int(key) if key.isdigit() else key] = value
    assert get_warning_kinds(report) == expected


@pytest.mark.parametrize(
    ("ratio", "standard_error", "expected"),
    [(1.3, 0.05, ["behind_baseline"]), (1.3, 0.15, []), (1.05, 0.0, []), (2.0, None, [])],
)
def test_filter_bayes_warns_only_if_ratio_is_significant(tls, ratio, standard_error, expected):
    metrics = {"rmse": 0.1, "network_rmse": 0.1 * ratio, "rmse_ratio_standard_error": standard_error}
    assert (
        get_warning_kinds(tls[1] | {"baselines": {"bayes": {"parameters": {"delta": metrics}}}}) == expected
    )


@pytest.mark.parametrize(("dead_time", "is_detectable"), [(0.0, True), (12.0, False)])
def test_dead_time_makes_poisson_source_undetectable(dead_time, is_detectable):
    apparatus, rng = (
        make_experiment(detector={"efficiency": 0.5, "dead_time": dead_time}).apparatus,
        np.random.default_rng(0),
    )
    distribution = NominalDistribution(
        EvaluationSet.simulate(make_random_bundle(), apparatus, 1000, rng), 32, rng
    )
    fault_context = FaultContext(apparatus, apparatus.midpoint, rng)
    laser, nominal = (
        np.median([distribution.compute_evidence(to_ticks(source(32, 48), 2**10)) for _ in range(9)])
        for source in (
            fault_context.make_poisson_source(fault_context.rate),
            fault_context.make_changed_source(),
        )
    )
    assert abs(nominal) < 0.2
    assert laser > 0.8 if is_detectable else laser < 0.3


@pytest.mark.parametrize(("efficiency", "is_correlated"), [(1.0, False), (0.01, True)])
def test_low_efficiency_correlates_detuning_and_drive(efficiency, is_correlated):
    experiment = make_experiment(
        system={"omega": {"estimate": [0.5, 1.5]}}, detector={"efficiency": efficiency}
    )
    rng, bundle = (
        np.random.default_rng(0),
        replace(make_random_bundle(windows=(256, 256)), tick=2**-10 / efficiency),
    )
    test_set = EvaluationSet.simulate(bundle, experiment.apparatus, 4, rng)
    bounds = compute_parameter_bounds(
        test_set, 0, np.array([0.8, 1.2, 1.6]), np.zeros(3), rng, is_reduced=True
    )
    assert (bounds["correlation_with"]["omega"] > 0.9) == is_correlated


def test_a_users_emitter_runs_only_when_its_file_is_named(tmp_path):
    (tmp_path / "mine.py").write_text(EMITTER)
    (file := tmp_path / "own.toml").write_text(CUSTOM_TOML)
    content = api.load_experiment(file).get_content(exclude_none=True) | {"recordings": [{"file": "a"}]}
    bundle = replace(make_random_bundle(windows=(16, 64)), experiment=content)
    (tmp_path / "ran").unlink()
    with pytest.raises(api.PhotonestError, match="--experiment"):
        api.evaluate(bundle, tmp_path / "out")
    assert not (tmp_path / "ran").exists() and not (tmp_path / "out").exists()

    report = api.evaluate(bundle, tmp_path / "out", experiment=file, records=500, window=32)
    assert get_warning_kinds(report) == ["simulation_only"]
    count_rate_rmse = report["by_length"]["rmse"]["delta"]["count_rate"]
    assert report["by_length"]["windows"][-1] == 64 and count_rate_rmse[-1] < 0.8 * count_rate_rmse[0]
    html = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    for text in ("exact Bayes", "come from simulation", "Window length"):
        assert text in html
    with pytest.raises(api.PhotonestError, match=r"not this model's experiment: system\.emitter"):
        api.evaluate("tls", experiment=file)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 47}, "windows of 48"),
        ({"records": 10}, "500 to 2,000,000"),
        ({"records": 10**9}, "500 to 2,000,000"),
        ({"seed": -1}, "negative"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(api.PhotonestError, match=message):
        api.evaluate("tls", **options)


@pytest.mark.parametrize("name", ["report.json", "report.html"])
def test_only_generated_reports_are_overwritten(tls, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(api.PhotonestError, match="would be lost"):
        api.evaluate("tls", tmp_path)
    with pytest.raises(api.PhotonestError, match="is a file"):
        api.evaluate("tls", tmp_path / name)
    with pytest.raises(api.PhotonestError, match="seed"):
        api.evaluate("tls", tls[0], seed=-1)


def test_auroc_is_the_mann_whitney_statistic_with_ties():
    anomalous, nominal = np.random.default_rng(0).integers(0, [[8], [5]], (2, 50))
    assert compute_auroc(anomalous, nominal) == pytest.approx(
        mannwhitneyu(anomalous, nominal).statistic / 2500
    )


@pytest.mark.parametrize(
    ("dimension", "name", "factor"),
    [("frequency", "MHz", 15.9155), ("rate", "Mcps", 100), ("time", "ns", 10)],
)
def test_axes_are_in_laboratory_units(dimension, name, factor):
    unit = Parameter("x", 0, 2, dimension).get_display_unit(10e-9)._asdict()
    assert unit == {"name": name, "per_model_unit": pytest.approx(factor, rel=1e-5)}
