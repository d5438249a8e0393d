import csv
import io
import json
from dataclasses import replace

import h5py
import numpy as np
import pytest
from typer.testing import CliRunner

from photonest.api import Estimates, Estimator, Status, estimate_file, load_bundle
from photonest.cli.main import app
from photonest.monitoring import history, kernels
from two_level_streams import WINDOW, simulate_windows

BUNDLE = load_bundle("tls")


def join_streams(*parts):
    return np.concatenate(
        [simulate_windows(count, seed, **changes) for seed, (count, changes) in enumerate(parts)]
    )


@pytest.mark.parametrize(
    ("delta", "changes", "cause", "size", "bound"),
    [
        (0.3, {"omega": 1.1}, "omega", 1.1, 7),
        (0.3, {"efficiency": 0.9}, "efficiency", 90, 35),
        (1.0, {"efficiency": 0.8}, "efficiency", 80, 30),
        (0.3, {"t2": 1.0}, "dephasing", 1.0, 7),
        (0.3, {"gamma": 1 / 0.9, "omega": 1 / 0.9}, "lifetime", 0.9, 5),
    ],
)
def test_a_fault_is_detected_named_and_stays_flagged(delta, changes, cause, size, bound):
    waits = []
    for seed in range(5):
        estimator = Estimator(BUNDLE)
        onset = estimator.feed(simulate_windows(50, seed, delta=delta)).time[-1]
        rows = estimator.feed(simulate_windows(1000, 10 + seed, delta=delta, **changes))
        waits.append(np.argmax(rows.status == Status.DRIFT))
        assert np.all(rows.status[waits[-1] + 20 :] >= Status.DRIFT)
        alarm = estimator.alarms[-1]
        assert (alarm.diagnosis.name, alarm.end_time) == (cause, None)
        assert alarm.diagnosis.size == pytest.approx(size, rel=0.05)
        assert rows.cause[-1].startswith(cause)
        assert abs(estimator.alarms[0].onset_time - onset) < rows.time[2 * bound] - onset
    assert 0 < np.median(waits) <= 4 * bound


def test_a_jumping_detuning_raises_no_alarm_even_beyond_the_trained_range():
    rng, estimator = np.random.default_rng(0), Estimator(BUNDLE)
    parts = [estimator.feed(simulate_windows(100, seed, delta=rng.uniform(0, 2.6))) for seed in range(200)]
    rows = Estimates.concatenate(parts)
    assert estimator.alarm_count == 0
    assert np.mean(rows.status <= Status.EDGE) > 0.995
    assert set(rows.cause) == {""}


def test_rows_are_ok_again_after_a_fault_ends():
    estimator = Estimator(BUNDLE)
    rows = estimator.feed(join_streams((50, {}), (500, {"efficiency": 0.4}), (200, {})))
    assert np.all(rows.status[570 + 60 :] <= Status.EDGE)
    [alarm] = estimator.alarms
    assert rows.time[550] < alarm.end_time < rows.time[630]


def test_a_harmless_mismatch_is_tolerated_and_a_harmful_fault_on_top_of_it_is_not():
    estimator = Estimator(BUNDLE)
    rows = estimator.feed(simulate_windows(3000, delta=0.3, jitter=0.15))
    assert estimator.mismatch.name == "jitter"
    assert np.mean(rows.status == Status.OK) > 0.95
    rows = estimator.feed(simulate_windows(400, 1, delta=0.3, jitter=0.15, efficiency=0.7))
    assert np.all(rows.status[100:] >= Status.DRIFT)


EVENTFUL = join_streams(
    (60, {}),
    (200, {"omega": 0.8}),
    (300, {}),
    (900, {"delta": 0.3, "jitter": 0.15}),
    (200, {"efficiency": 0.6}),
    (99, {}),
)


def run_in_chunks(sizes, stride=None):
    estimator = Estimator(BUNDLE, stride=stride)
    edges = np.cumsum(np.resize(sizes, len(EVENTFUL) // min(sizes)))
    rows = Estimates.concatenate(
        [estimator.feed(part) for part in np.split(EVENTFUL, edges[edges < len(EVENTFUL)])]
    )
    return rows.status.tolist(), rows.cause.tolist(), estimator.alarms, estimator.pool()


@pytest.mark.parametrize("stride", [None, 7])
@pytest.mark.parametrize("sizes", [[WINDOW], [31, 500, 17], [192 * 5]])
def test_results_do_not_depend_on_the_chunks(sizes, stride):
    expected = run_in_chunks([len(EVENTFUL)], stride)
    assert len(expected[2]) >= 2
    assert run_in_chunks(sizes, stride) == expected


def test_the_numpy_kernels_of_a_board_give_the_same_results(monkeypatch):
    expected = run_in_chunks([5000])
    monkeypatch.setattr(history, "HAS_NUMBA", False)
    history.load_kernels.cache_clear()
    try:
        assert history.load_kernels() is kernels
        assert run_in_chunks([5000]) == expected
    finally:
        history.load_kernels.cache_clear()


def test_the_monitor_changes_no_number():
    with_monitor, without = (Estimator(b).feed(EVENTFUL) for b in (BUNDLE, replace(BUNDLE, monitor=None)))
    for name in ("time", "means", "sigmas", "drift_score"):
        np.testing.assert_array_equal(getattr(with_monitor, name), getattr(without, name))


def test_every_format_has_the_cause(tmp_path):
    np.save(tmp_path / "delays.npy", EVENTFUL)
    expected = estimate_file(BUNDLE, tmp_path / "delays.npy").estimates.cause.tolist()
    assert any(cause.startswith("omega about 0.") and "(file says 1/lifetime)" in cause for cause in expected)
    for suffix in ("csv", "jsonl", "h5"):
        estimate_file(BUNDLE, tmp_path / "delays.npy", tmp_path / f"rows.{suffix}")
    assert [
        row["cause"] for row in csv.DictReader(io.StringIO((tmp_path / "rows.csv").read_text()))
    ] == expected
    assert [
        json.loads(line)["cause"] for line in (tmp_path / "rows.jsonl").read_text().splitlines()
    ] == expected
    with h5py.File(tmp_path / "rows.h5") as file:
        assert [cause.decode() for cause in file["estimates"]["cause"]] == expected


@pytest.mark.parametrize("command", ["estimate", "live"])
def test_the_summary_has_the_pooled_estimate_and_the_alarm(tmp_path, command):
    delays = join_streams((2000, {"delta": 0.7}), (300, {"delta": 0.7, "efficiency": 0.7}))
    np.savetxt(tmp_path / "delays.csv", delays, header="delay", comments="")
    arguments = [command, "tls", str(tmp_path / "delays.csv"), "-o", str(tmp_path / "rows.csv")]
    arguments += ["--summary", str(tmp_path / "summary.json"), *["--duration", "1s"] * (command == "live")]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    summary = json.loads((tmp_path / "summary.json").read_text())
    pooled, [alarm] = summary["pooled"]["delta"], summary["alarms"]
    assert pooled["status"] == "drift"
    assert pooled["value"] == pytest.approx(0.7, abs=4 * pooled["sigma"])
    assert pooled["interval_95"][0] < pooled["value"] < pooled["interval_95"][1]
    assert (alarm["cause"], alarm["unit"], alarm["size"]) == ("efficiency", "%", pytest.approx(70, abs=4))
    assert alarm["onset_time"] == pytest.approx(delays[: 2000 * WINDOW].sum(), rel=0.01)
    assert "Pooled delta: 0." in result.stderr and "Estimated onset" in result.stderr


def test_the_summary_never_replaces_another_file(tmp_path):
    np.save(tmp_path / "delays.npy", EVENTFUL)
    (tmp_path / "summary.json").write_text("earlier")
    for name, options in (("summary.json", []), ("delays.npy", ["--force"]), ("rows.csv", ["--force"])):
        arguments = [
            "estimate",
            "tls",
            str(tmp_path / "delays.npy"),
            "-o",
            str(tmp_path / "rows.csv"),
            *options,
        ]
        assert name in str(CliRunner().invoke(app, [*arguments, "--summary", str(tmp_path / name)]).exception)
    assert (tmp_path / "summary.json").read_text() == "earlier"
    assert not (tmp_path / "rows.csv").exists()


@pytest.mark.parametrize("mean_delay", [2.3, 4.0])
def test_a_bunched_foreign_source_is_not_tolerated_as_afterpulsing(mean_delay):
    delays = np.random.default_rng(0).gamma(0.9, mean_delay / 0.9, 500 * WINDOW)
    assert Estimator(BUNDLE).feed(delays).status.min() > Status.EDGE
