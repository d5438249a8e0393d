import csv

import h5py
import numpy as np
import pytest

from command_line import run_photonest
from photonest import Estimator, LiveRun
from photonest.live.local import StaticFile
from photonest.streaming.plot import draw_overview
from photonest.writers.plot import read_overview
from two_level_streams import simulate_windows


@pytest.fixture
def delays_path(tmp_path):
    np.save(tmp_path / "delays.npy", simulate_windows(60, delta=1.2))
    return tmp_path / "delays.npy"


@pytest.fixture
def run_command(monkeypatch, capsys):
    def run_main(*arguments):
        exit_code, _, stderr = run_photonest(monkeypatch, capsys, *arguments)
        assert exit_code == 0, stderr
        return stderr

    return run_main


def test_track_adds_its_columns_to_the_csv(run_command, delays_path, tmp_path):
    run_command("estimate", "tls", delays_path, "--track", "-o", tmp_path / "run.csv")
    rows = list(csv.DictReader((tmp_path / "run.csv").open()))
    expected = Estimator("tls", track=True).feed(np.load(delays_path))
    for name in ("delta_tracked", "delta_tracked_sigma", "count_rate", "alarm_level"):
        np.testing.assert_allclose([float(row[name]) for row in rows], expected[name], atol=1e-3)


def test_interval_gives_rows_at_a_fixed_rate_and_the_summary_counts_them(run_command, delays_path, tmp_path):
    options = "--lifetime", "26ns", "--interval", "10us", "-o", tmp_path / "run.h5"
    summary = run_command("estimate", "tls", delays_path, *options)
    with h5py.File(tmp_path / "run.h5") as file:
        times = file["estimates"]["time_s"]
    np.testing.assert_allclose(np.diff(times), 1e-5)
    assert f"Windows: 60. Rows: {len(times)} (" in summary


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "h5"])
def test_the_plot_shows_the_track_the_count_rate_and_the_alarm_level(
    run_command, delays_path, tmp_path, suffix
):
    path = tmp_path / f"run.{suffix}"
    run_command("estimate", "tls", delays_path, "--track", "--lifetime", "26ns", "-o", path)
    axes = draw_overview(read_overview(path), "run").axes
    assert [axis.get_ylabel() for axis in axes[:-1]] == [
        "delta (MHz)",
        "counts/s",
        "alarm level",
        "drift score",
    ]
    expected = Estimator("tls", track=True, lifetime="26ns").feed(np.load(delays_path))
    curves = {line.get_label(): line.get_ydata() for line in axes[0].lines}
    np.testing.assert_allclose(curves["track"], expected["delta_tracked_mhz"], atol=1e-4)


def test_a_live_run_gives_the_same_track(delays_path):
    parts = []
    LiveRun("tls", StaticFile(delays_path), callback=parts.append, track=True, wait=True, timeout=1000).run()
    expected = Estimator("tls", track=True).feed(np.load(delays_path))
    np.testing.assert_array_equal(
        np.concatenate([part.tracked_means for part in parts]), expected.tracked_means
    )
