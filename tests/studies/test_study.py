import json
import shutil
from dataclasses import dataclass

import numpy as np
import pytest

from photonest.model.serialization import load_bundle
from photonest.reports.figures import create_panels
from photonest.reports.page import Plot
from photonest.studies.catalog import study
from photonest.studies.claims import Claim
from photonest.studies.step_cache import StepCache
from photonest.studies.study import Study
from photonest.support.errors import PhotonestError


@dataclass(frozen=True)
class MockSizes:
    records: int


def test_a_step_runs_again_only_when_something_that_it_depends_on_changes(tmp_path):
    calls = []

    def run_first_step(sizes, values):
        calls.append("first")
        return {"nested": {"values": values * sizes.records}, "count": np.int64(3)}

    def run_second_step(upstream):
        calls.append("second")
        return {"total": upstream["nested"]["values"].sum()}

    def compute_total(records, values):
        steps = StepCache(tmp_path)
        return steps.run(
            "b", run_second_step, steps.run("a", run_first_step, MockSizes(records), np.array(values))
        )["total"]

    assert (compute_total(2, [1, 2]), compute_total(2, [1, 2]), len(calls)) == (6, 6, 2)
    assert (compute_total(3, [1, 2]), compute_total(3, [1, 3]), len(calls)) == (9, 12, 6)


@pytest.mark.parametrize("changed_output", ["value", "array", "file"])
def test_step_reruns_if_upstream_output_changed(tmp_path, changed_output):
    outputs = {"value": 1, "array": 1, "file": 1}

    def produce_outputs(workspace):
        (workspace / "weights").write_text(str(outputs["file"]))
        return {"value": outputs["value"], "array": np.array([outputs["array"]])}

    def sum_outputs(upstream):
        file_value = int((upstream.workspace / "weights").read_text())
        return {"total": upstream["value"] + upstream["array"][0] + file_value}

    steps = StepCache(tmp_path)
    upstream = steps.run("a", produce_outputs)
    assert steps.run("b", sum_outputs, upstream)["total"] == 3
    shutil.rmtree(upstream.workspace)
    outputs[changed_output] = 2
    assert steps.run("b", sum_outputs, steps.run("a", produce_outputs))["total"] == 4


def test_step_reruns_if_its_output_file_is_missing(tmp_path):
    def write_weights(workspace):
        (workspace / "weights").write_text("1")
        return {}

    (path := StepCache(tmp_path).run("a", write_weights).workspace / "weights").unlink()
    StepCache(tmp_path).run("a", write_weights)
    assert path.read_text() == "1"


def test_interrupted_step_reuses_workspace(tmp_path):
    def produce_bundle(workspace, progress):
        if not (workspace / "half").exists():
            (workspace / "half").touch()
            raise KeyboardInterrupt
        progress("anything", 0.5)
        return {"model": load_bundle("tls")}

    with pytest.raises(KeyboardInterrupt):
        StepCache(tmp_path).run("Long", produce_bundle)
    progress_calls = []
    result = StepCache(tmp_path, lambda *report: progress_calls.append(report)).run("Long", produce_bundle)
    assert result["model"].network.design_id == load_bundle("tls").network.design_id
    assert progress_calls == [("Long", 0), ("Long", 0.5), ("Long", 1)]


def test_unhashable_argument_is_rejected(tmp_path):
    with pytest.raises(TypeError, match="Generator"):
        StepCache(tmp_path).run("a", lambda rng: {}, np.random.default_rng(0))


def publish_study(name, directory):
    return Study(name, directory, quick=True).publish(
        "Title",
        "Introduction",
        claims={"Claims": [Claim("a < b", "at most 1", "2", np.False_)]},
        plots={"errors": Plot(create_panels()[0], "Errors")},
        results={"rmse": np.array([0.5])},
    )


def test_a_study_writes_its_figures_results_and_page(tmp_path):
    content = publish_study("tls", tmp_path)
    assert content == json.loads((tmp_path / "results.json").read_text()) == publish_study("tls", tmp_path)
    assert content["claims"]["Claims"][0]["holds"] is False
    page = (tmp_path / "study.html").read_text()
    assert "a &lt; b" in page
    assert "does not hold" in page
    assert (tmp_path / "figures/errors.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(PhotonestError, match="would be lost"):
        publish_study("another", tmp_path)


@pytest.mark.parametrize("name", ["results.json", "study.html", "figures/errors.png"])
def test_a_users_files_are_kept(tmp_path, name):
    (tmp_path / "figures").mkdir()
    (tmp_path / name).write_text("mine")
    with pytest.raises(PhotonestError, match="choose another directory"):
        publish_study("tls", tmp_path)
    with pytest.raises(PhotonestError, match="is a file"):
        publish_study("tls", tmp_path / name)
    assert (tmp_path / name).read_text() == "mine"


def test_an_unknown_study_is_refused_with_the_names(tmp_path):
    with pytest.raises(PhotonestError, match=r"choose from: .*tls"):
        study("steps", tmp_path)
