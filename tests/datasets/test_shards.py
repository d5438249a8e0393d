import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from experiments import make_experiment
from photonest.datasets import simulation
from photonest.datasets.shards import load_data_set, write_data_set
from photonest.datasets.simulation import plan_training_data
from photonest.drift.data import plan_anomalous_data
from photonest.drift.faults import list_fixed_quantities
from photonest.model.delay_code import DelayCode
from photonest.support.errors import PhotonestError

VERSION_1 = Path(__file__).with_name("version_1")
"""Written by format version 1. Never write it again."""


def make_plan(**sections):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(simulation, "_MAX_DELAYS_PER_SHARD", 2000)
        return plan_training_data(make_experiment(training={"records": 200}, **sections))


@pytest.fixture(scope="module")
def plan():
    return make_plan()


def count_simulated_shards(plan, directory):
    reports = []
    write_data_set(plan, directory, lambda task, fraction_done: reports.append(fraction_done))
    return len(reports)


def test_shards_store_the_streams_and_the_manifest_stores_the_recipe(plan, tmp_path):
    assert count_simulated_shards(plan, tmp_path) == 5
    stored, expected = load_data_set(tmp_path), plan.simulate()
    for name in ("ticks", "lengths", "labels", "tick", "code"):
        assert np.array_equal(getattr(stored, name), getattr(expected, name))
    assert len(np.unique(stored.ticks.reshape(100, -1), axis=0)) == len(np.unique(stored.labels)) == 100
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert (manifest["format_version"], manifest["recipe"]["system"]["omega"]) == (1, 1.0)


def test_an_interrupted_run_generates_only_missing_shards(plan, tmp_path):
    def raise_interrupt(task, fraction_done):
        if fraction_done >= 0.4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_data_set(plan, tmp_path, raise_interrupt)
    with pytest.raises(PhotonestError, match=r"shard-00002\.npz is missing"):
        load_data_set(tmp_path)
    assert count_simulated_shards(plan, tmp_path) == 3
    assert np.array_equal(load_data_set(tmp_path).ticks, plan.simulate().ticks)


@pytest.mark.parametrize("damage", ["truncated", "flipped", "empty", "another shard", "pickled"])
def test_a_damaged_shard_is_rejected_and_regenerated(plan, tmp_path, damage):
    write_data_set(plan, tmp_path)
    path = tmp_path / "shard-00001.npz"
    original_bytes = path.read_bytes()
    if damage == "pickled":
        with np.load(path) as stored:
            arrays = dict(stored) | {"labels": np.array([{}])}
        np.savez(path, **arrays)
    else:
        damaged = {
            "truncated": original_bytes[:-100],
            "flipped": original_bytes[:3000] + bytes([original_bytes[3000] ^ 1]) + original_bytes[3001:],
            "empty": b"",
            "another shard": (tmp_path / "shard-00002.npz").read_bytes(),
        }
        path.write_bytes(damaged[damage])
    with pytest.raises(PhotonestError, match=r"shard-00001\.npz is missing, damaged"):
        load_data_set(tmp_path)
    assert count_simulated_shards(plan, tmp_path) == 1
    assert path.read_bytes() == original_bytes


def test_another_code_keeps_the_shards_and_another_recipe_does_not(plan, tmp_path):
    write_data_set(plan, tmp_path)
    coarse_plan = make_plan(network={"rows": 128})
    assert count_simulated_shards(coarse_plan, tmp_path) == 0
    assert load_data_set(tmp_path).code == coarse_plan.code != plan.code
    assert count_simulated_shards(make_plan(seed=1), tmp_path) == 5
    assert count_simulated_shards(replace(plan, jobs=plan.jobs[:2]), tmp_path) == 2
    assert len(list(tmp_path.iterdir())) == 3


def test_a_newer_format_is_neither_read_nor_replaced(plan, tmp_path):
    with pytest.raises(PhotonestError, match="is not a data set"):
        load_data_set(tmp_path)
    (tmp_path / "manifest.json").write_text('{"format": "photonest data set", "format_version": 3}')
    for operation in (load_data_set, lambda directory: write_data_set(plan, directory)):
        with pytest.raises(PhotonestError, match="upgrade photonest"):
            operation(tmp_path)


def test_records_from_the_ground_state_are_one_window_each_and_faults_do_not_vary_cutoffs():
    system = {"emitter": "optomechanical", "delta": {"estimate": [-6, 0]}, "start": "ground"}
    system |= {"cavity_levels": 3, "phonon_levels": 4, "check_cutoffs": False}
    experiment = make_experiment(system=system, training={"records": 301}, window={"length": 16})
    plan = plan_training_data(experiment)
    assert plan.simulate().lengths.tolist() == [16] * 301
    anomalous = plan_anomalous_data(experiment, plan.tick, plan.code).simulate()
    assert anomalous.lengths.tolist() == [16] * 115
    assert anomalous.labels.sum() == 15
    assert list_fixed_quantities(experiment.apparatus) == ["omega"]


def test_a_data_set_of_format_version_1_still_loads():
    streams = load_data_set(VERSION_1)
    assert streams.ticks.dtype == np.uint32
    assert streams.ticks.tolist() == [0, 1, 4096, 70_000, 2**31 - 1, 300, 20, 5000, 1]
    assert (streams.lengths.tolist(), streams.labels.tolist()) == ([2, 3, 4], [[0.25], [1.0], [2.0]])
    assert (streams.tick, streams.code) == (2**-10, DelayCode(4, 3, 9))


def test_a_newer_format_version_is_rejected_despite_valid_shards(tmp_path):
    path = shutil.copytree(VERSION_1, tmp_path / "data") / "manifest.json"
    path.write_text(path.read_text().replace('"format_version": 1', '"format_version": 7'))
    with pytest.raises(
        PhotonestError, match="has format version 7, and this photonest reads up to version 2"
    ):
        load_data_set(path.parent)
