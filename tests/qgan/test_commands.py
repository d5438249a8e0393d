import json

import numpy as np
import pytest
from qiskit import qasm3
from qiskit.quantum_info import Statevector
from scipy.stats import entropy
from typer.testing import CliRunner

from photonest import api
from photonest.cli.main import app
from photonest.studies.qgan import experiments
from photonest.studies.qgan.claims import has_converged, is_consistent, is_increasing
from photonest.support.errors import PhotonestError

pytestmark = pytest.mark.slow


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "<b>.csv").write_text("probability\n1\n2\n3\n4\n4\n3\n2\n1\n")

    def run_train_command(options):
        command = ["qgan", "train", "--target", "<b>.csv", "--epochs", "10", *options.split()]
        return CliRunner().invoke(app, command, catch_exceptions=False).stdout

    return run_train_command


def test_json_qasm_and_page_describe_one_generator(train, tmp_path):
    (tmp_path / "s.toml").write_text("depth = 5\ngate_error = 0.01\nrepetitions = 3\n")
    options = "--depth 2 --readout-error 0.05 --p01 0.1,0,0.2 --mitigation BF --seed 4"
    summary = json.loads(train(f"{options} --config s.toml --json --qasm g.qasm --report r.html"))
    expected = {"depth": 2, "gate_error": 0.01, "p01": [0.1, 0, 0.2], "mitigation": "bf", "seed": 4}
    assert expected.items() <= summary["settings"].items()
    assert summary["kl"] == min(summary["kl_by_repetition"])
    assert summary["kl"] == pytest.approx(entropy([1, 2, 3, 4, 4, 3, 2, 1], summary["probabilities"]))
    assert summary["floor_kl"] <= summary["noiseless_kl"]
    circuit = qasm3.loads((tmp_path / "g.qasm").read_text()).remove_final_measurements(inplace=False)
    assert Statevector(circuit).probabilities() == pytest.approx(
        summary["noiseless_probabilities"], abs=1e-12
    )
    assert "&lt;b&gt;.csv" in (tmp_path / "r.html").read_text()


def test_output_suggests_deeper_circuit(train):
    assert "a deeper circuit could come closer" in train("--depth 0")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--readout-error 0.5 --mitigation bf --qasm g.qasm", "singular"),
        ("--qasm <b>.csv --force", "is an input"),
        ("--qasm same --report same", "the same file"),
        ("--p01 low", "--p01 takes numbers"),
        ("--config none.toml", "no settings file"),
        ("--target none.csv", "no target file"),
        ("--target shower --range 0 1", "only to a file"),
    ],
)
def test_invalid_options_write_no_file(train, tmp_path, options, message):
    with pytest.raises(PhotonestError, match=message):
        train(options)
    assert [path.name for path in tmp_path.iterdir()] == ["<b>.csv"]


def test_python_takes_a_histograms_values():
    assert api.train_qgan([1, 1, 2, 4], epochs=2, depth=0).summary()["target"] == [0.125, 0.125, 0.25, 0.5]


def test_a_quick_study_publishes_and_resumes(tmp_path, monkeypatch):
    results = api.study("qgan", tmp_path, quick=True)
    scan = results["scan"]
    for best, kls, importances in zip(scan["best"], scan["mean_kl"], scan["importances"], strict=True):
        assert best == scan["settings"][np.argmin(kls)]
        assert sum(importances.values()) == pytest.approx(1)
    exact, unmitigated = results["mitigation"]["ibf 0.1"], results["mitigation"]["none 0.1"]
    assert exact["kl"] == pytest.approx(exact["noiseless_kl"])
    assert unmitigated["kl"] == unmitigated["raw_kl"] != unmitigated["noiseless_kl"]
    assert len(list((tmp_path / "figures").glob("*.png"))) == 5
    monkeypatch.setattr(experiments, "train_many", None)
    monkeypatch.setattr("photonest.studies.qgan.figures.build_plots", lambda _: {})
    assert api.study("qgan", tmp_path, quick=True) == results


def test_each_criterion_can_pass_and_fail():
    epochs, values = np.arange(200.0)[None], np.linspace(0, 1, 20)
    assert has_converged(0.01 + np.exp(-epochs / 10))
    assert not has_converged(np.exp(-epochs / 60))
    assert not has_converged(epochs * 0 + 1)
    assert is_consistent(values, values + 0.5)
    assert not is_consistent(values, values + 0.7)
    assert is_increasing(values, values + 0.3)
    assert not is_increasing(values, values + 0.1)


def test_a_recording_is_read_with_columns_and_encoding(train, tmp_path):
    delays = np.random.default_rng(0).exponential(30, 500)
    path = tmp_path / "<b>.csv"
    np.savetxt(path, delays, "%.4f", header="delay_ns", comments="")
    expected = json.loads(train("--json"))["target"]
    np.savetxt(path, delays, "%.4f", header="tau", comments="", encoding="utf-16")
    assert json.loads(train("--json --columns tau=delay_ns --encoding utf-16"))["target"] == expected
