"""Cache keys and locks of build, study and search directories."""

import shutil
import subprocess
import sys

import pytest

from experiments import TINY_TOML
from photonest import api
from photonest.jobs.directory_lock import lock_directory
from photonest.pipeline.stage_cache import StageCache


def run_two_stages(directory, first_output, *, stop_after_first=False):
    cache = StageCache(directory, ["first", "second"])
    cache.run("first", None, ["first"], lambda _: (directory / "first").write_text(first_output))
    if stop_after_first:
        return None
    return cache.run(
        "second", None, ["second"], lambda _: shutil.copyfile(directory / "first", directory / "second")
    )


@pytest.mark.parametrize(("new_output", "expected_rerun"), [("old", False), ("new", True)])
def test_stage_reruns_only_if_upstream_output_changed(tmp_path, new_output, expected_rerun):
    run_two_stages(tmp_path, "old")
    (tmp_path / "first").unlink()
    run_two_stages(tmp_path, new_output, stop_after_first=True)
    assert run_two_stages(tmp_path, new_output) == expected_rerun
    assert (tmp_path / "second").read_text() == new_output


@pytest.mark.parametrize("command", [api.build, api.tune])
def test_second_command_in_one_directory_is_rejected(tmp_path, command):
    arguments = tmp_path / "tiny.toml", tmp_path / "out"
    arguments[0].write_text(TINY_TOML)

    def start_second_command(task, fraction_done):
        command(*arguments, workers=1)

    with pytest.raises(api.PhotonestError, match="out is locked by another running photonest command"):
        command(*arguments, workers=1, progress=start_second_command)


def test_killed_process_leaves_no_stale_lock(tmp_path):
    script = """
import pathlib
from photonest.jobs.directory_lock import lock_directory
with lock_directory(pathlib.Path(".")):
    print("locked", flush=True)
    input()
"""
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"locked\n"
        with pytest.raises(api.PhotonestError, match="is locked"), lock_directory(tmp_path):
            pass
        process.kill()
    with lock_directory(tmp_path):
        pass


def test_study_in_locked_directory_is_rejected(tmp_path):
    with lock_directory(tmp_path), pytest.raises(api.PhotonestError, match="is locked"):
        api.study("qgan", tmp_path, quick=True)


def test_search_rejects_resume_after_emitter_changed(tmp_path):
    source = """
import numpy as np
def emitter(delta, omega):
    return np.array([[0, omega], [omega, SCALE * delta]]), [np.array([[0, 1.0], [0, 0]])], [0]
"""
    (tmp_path / "tiny.toml").write_text(TINY_TOML.replace("[system]", '[system]\nemitter = "e.py:emitter"'))

    def raise_interrupt(task, fraction_done):
        raise InterruptedError

    for scale, expected_error in [
        ("1", InterruptedError),
        ("1", InterruptedError),
        ("20", api.PhotonestError),
    ]:
        (tmp_path / "e.py").write_text(source.replace("SCALE", scale))
        with pytest.raises(expected_error) as caught:
            api.tune(tmp_path / "tiny.toml", tmp_path / "out", workers=1, progress=raise_interrupt)
    assert "holds a search with another experiment" in str(caught.value)
