"""A full disk or a kill during a write leaves the earlier result as it was."""

import errno
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from experiments import TWO_LEVEL
from full_disk import limit_file_size
from photonest.datasets.shards import SimulationPlan, load_data_set, write_data_set
from photonest.datasets.streams import Shard
from photonest.jobs.workers import Workers
from photonest.model.delay_code import DelayCode
from photonest.model.serialization import save_bundle
from photonest.pipeline import bitstream
from photonest.quantization.layers import QuantizedNetwork, save_module
from photonest.reports.output import write_json
from photonest.rtl.generate import write_rtl
from photonest.search import storage as search_folder
from photonest.support.files import replace_entries_atomically
from photonest.training.loop import optimize_module
from random_models import make_random_bundle


def read_contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def write_checkpoint(bundle, directory, steps):
    module = torch.nn.Linear(40, 40)
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    optimize_module(
        module,
        optimizer,
        lambda step: module.bias.sum(),
        steps,
        directory / "members.pt",
        lambda fraction: None,
    )


def write_deployment(bundle, directory, number):
    work_directory = directory.with_name("work")
    work_directory.mkdir(exist_ok=True)
    for name in (bitstream.BITSTREAM_NAME, bitstream.HANDOFF_NAME, *bitstream.REPORT_FILES):
        (work_directory / name).write_text(str(number))
    bitstream._write_deployment_directory(
        work_directory, bundle, {"ticks": bundle.golden_ticks}, directory / "board"
    )


WRITERS = {
    "bundle": lambda bundle, directory, _: save_bundle(bundle, directory / "model.photonest"),
    "brevitas": lambda bundle, directory, _: save_module(
        QuantizedNetwork(bundle.network), directory / "brevitas.pt"
    ),
    "checkpoint": write_checkpoint,
    "report": lambda bundle, directory, number: write_json([number] * 1000, directory / "report.json"),
    "rtl": lambda bundle, directory, _: write_rtl(bundle.network, directory / "rtl"),
    "board": write_deployment,
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_full_disk_is_reported_and_changes_nothing(tmp_path, name):
    directory, write = tmp_path / "build", WRITERS[name]
    first, second = (make_random_bundle(seed, members=1, hidden=(3,)) for seed in (1, 2))
    write(first, directory, 1)
    before = read_contents(directory)
    # Where there are several files, the smaller ones still fit.
    with limit_file_size(max(map(len, before.values())) * 3 // 4), pytest.raises(OSError) as caught:
        write(second, directory, 2)
    assert caught.value.errno == errno.EFBIG
    assert str(directory) in str(caught.value)
    assert read_contents(directory) == before


def test_a_full_disk_keeps_the_finished_shards(tmp_path):
    def make_job(delays):
        return lambda: Shard(np.ones(delays, np.uint32), np.array([delays]), np.zeros((1, 1)))

    plan = SimulationPlan("", {}, [make_job(10), make_job(10_000)], 0, 1.0, DelayCode(0, 2, 3))
    with limit_file_size(10_000), pytest.raises(OSError, match="shard-00001"):
        write_data_set(plan, tmp_path, workers=Workers(1))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["manifest.json", "shard-00000.npz"]
    write_data_set(replace(plan, jobs=[None, make_job(10_000)]), tmp_path, workers=Workers(1))
    assert load_data_set(tmp_path).lengths.tolist() == [10, 10_000]


def test_a_search_resumes_after_a_truncated_line_in_its_journal(tmp_path):
    search, journal = search_folder.Search(TWO_LEVEL, "ensemble", "PYNQ-Z2"), tmp_path / search_folder.JOURNAL
    for value in (1.0, 2.0):
        search_folder.open_search(tmp_path, search)
        study, _ = search_folder.open_study(tmp_path, "ensemble")
        study.tell(study.ask(), value)
        with limit_file_size(journal.stat().st_size + 10), pytest.raises(OSError):
            study.ask()
    assert [trial.value for trial in search_folder.open_study(tmp_path, "ensemble")[0].trials] == [1.0, 2.0]


def fill_directory(directory, text, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def test_a_directory_replacement_deletes_obsolete_entries_and_preserves_others(tmp_path):
    fill_directory(tmp_path / "out", "old", "top.v", "heads/gone.h", "1.whl", "2.whl", "notes.md")
    with replace_entries_atomically(tmp_path / "out", ["*.whl"]) as staging:
        fill_directory(staging, "new", "top.v", "heads/new.h", "2.whl")
    expected = {"top.v": b"new", "heads/new.h": b"new", "2.whl": b"new", "notes.md": b"old"}
    assert read_contents(tmp_path) == {tmp_path / "out" / name: data for name, data in expected.items()}


@pytest.mark.parametrize(
    "target", ["replace_atomically(out / 'top.v') as path", "replace_entries_atomically(out) as staging"]
)
def test_a_kill_in_mid_write_changes_no_result(tmp_path, target):
    fill_directory(tmp_path / "out", "old", "top.v")
    script = f"""
import os, pathlib, signal
from photonest.support.files import replace_atomically, replace_entries_atomically
out, path = pathlib.Path("out"), None
with {target}:
    (path or staging / "top.v").write_text("half")
    os.kill(os.getpid(), signal.SIGKILL)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -signal.SIGKILL
    assert [path.read_text() for path in (tmp_path / "out").glob("[!.]*")] == ["old"]
