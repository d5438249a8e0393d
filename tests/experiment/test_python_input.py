"""An experiment as a dict or an object, with a function as its emitter."""

import copy
import json

import numpy as np
import pytest
import qutip
import tomllib

from experiments import TINY_TOML
from photonest import api
from photonest.experiment.load import load_experiment, parse_experiment
from photonest.support.errors import PhotonestError

pytestmark = pytest.mark.slow

TINY = tomllib.loads(TINY_TOML)


def create_experiment(drive_factor=1.0, **system):
    def leaky_emitter(delta, omega):
        lower = qutip.destroy(2)
        return delta * lower.dag() * lower + drive_factor * omega * (lower + lower.dag()), [lower], [0]

    return TINY | {"system": TINY["system"] | {"emitter": leaky_emitter} | system}


def test_a_dict_with_tuples_and_numpy_values_equals_the_file(tmp_path):
    (path := tmp_path / "tiny.toml").write_text(TINY_TOML)
    system = {"delta": {"estimate": (0.0, np.float64(2.1))}, "omega": np.float32(1), "lifetime": None}
    content = TINY | {"seed": np.int64(3), "system": system, "drift": {"columns": 2, "hidden": np.array([8])}}
    experiment = load_experiment(content)
    assert json.dumps(experiment.get_content()) == json.dumps(load_experiment(path).get_content())
    assert load_experiment(experiment) is experiment
    assert repr(experiment) == "<Experiment: two-level, delta 0 to 2.1/lifetime, windows of 48 delays>"
    for other in (content, experiment):
        np.testing.assert_array_equal(api.sample(other, 100), api.sample(path, 100))
    assert api.baseline("bayes", content).estimate(api.sample(path, 48)[None])[0].shape == (1, 1)


def test_only_the_name_of_a_function_is_stored():
    content = create_experiment()
    original = copy.deepcopy(content)
    stored = json.loads(json.dumps(load_experiment(content).get_content(exclude_none=True)))
    assert content == original
    assert stored["system"]["emitter"] == "<function leaky_emitter>"
    for load in (parse_experiment, load_experiment):
        with pytest.raises(PhotonestError, match="only the name is stored"):
            load(stored)


def test_a_dict_cannot_run_a_python_file(tmp_path):
    (tmp_path / "emitter.py").write_text(f"open({str(tmp_path / 'marker')!r}, 'w')")
    with pytest.raises(PhotonestError, match="import the function"):
        load_experiment(create_experiment(emitter=f"{tmp_path}/emitter.py:emitter"))
    assert not (tmp_path / "marker").exists()


def test_a_function_reaches_worker_processes_and_is_part_of_the_cache_key(tmp_path):
    def is_reused(experiment, **options):
        return api.run_stages(experiment, tmp_path, "simulate", **options)[0].reused

    assert not is_reused(create_experiment())
    assert is_reused(load_experiment(create_experiment()))
    assert not is_reused(create_experiment(drive_factor=1.1))
    result = api.tune(create_experiment(), tmp_path / "search", trials=2, workers=2)
    assert [trial.state for trial in result.trials] == ["complete"] * 2
    assert "<function leaky_emitter>" in (tmp_path / "search/best.toml").read_text()


def test_calibrate_fits_a_dict_to_an_array_and_writes_a_loadable_file(tmp_path):
    content = {"system": {"delta": {"estimate": (0, 2)}, "omega": {"nuisance": (0.8, 1.2)}}}
    delays = api.sample(content, 20_000, {"delta": 0.7, "omega": 1.1})
    result = api.calibrate(content, delays, tmp_path / "fitted.toml")
    assert result.parameters["delta"].value == pytest.approx(0.7, abs=0.05)
    [omega] = load_experiment(tmp_path / "fitted.toml").apparatus.nuisances
    assert 1.05 < omega.low < 1.1 < omega.high < 1.15
