import csv
import io
import os
import sys
from functools import partial

import numpy as np
import pytest

from command_line import run_photonest
from photonest.model.reference import evaluate_windows
from photonest.model.serialization import save_bundle
from ptu_files import draw_random_tags, encode_t2, get_recording_path, write_ptu
from random_models import make_random_bundle

BUNDLE = make_random_bundle()


@pytest.fixture
def estimate(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save_bundle(BUNDLE, tmp_path / "model.photonest")
    return partial(run_photonest, monkeypatch, capsys, "estimate")


def test_records_to_a_file_or_to_standard_output(estimate, tmp_path):
    ticks = np.random.default_rng(0).integers(0, 9000, (5, 48))
    ticks[3, 0] = 10**7
    np.save("records.npy", ticks / 1024)
    exit_code, stdout, stderr = estimate(".", "records.npy")
    assert exit_code == 0
    assert stderr.startswith("Read 240 delays in lifetimes. Windows: 5 (")
    assert ", 1 out_of_range). Delays left over: 0.\n" in stderr
    rows = list(csv.DictReader(io.StringIO(stdout)))
    expected_columns = BUNDLE.decode(evaluate_windows(BUNDLE.network, ticks))
    for name, values in zip(("delta", "delta_sigma", "drift_score"), expected_columns, strict=True):
        assert [float(row[name]) for row in rows] == pytest.approx(values.ravel(), abs=1e-7)
    assert [row["status"] == "out_of_range" for row in rows] == [False, False, False, True, False]

    assert estimate(".", "records.npy", "-o", "out.csv") == (0, "", stderr)
    assert (tmp_path / "out.csv").read_text() == stdout
    assert estimate(".", "records.npy", "-o", "out.csv")[0] == 1
    assert estimate(".", "records.npy", "-o", "out.csv", "--force")[0] == 0


def test_a_recording_with_a_channel_and_sliding_windows(estimate, tmp_path):
    records = encode_t2(draw_random_tags(0, 200), [0, 1] * 100)
    write_ptu(tmp_path / "run.ptu", records, TTResult_MDescWarningFlags=0x80)
    exit_code, stdout, stderr = estimate(
        ".", "run.ptu", "--lifetime", "26ns", "--channel", 1, "--window", 48, "--stride", 10
    )
    assert exit_code == 0
    assert stdout.startswith(
        "window,time_s,delta,delta_sigma,delta_mhz,delta_sigma_mhz,drift_score,status,model,cause\n"
    )
    assert stderr.startswith("Read 100 photons. Windows: 6 (6 gap). Delays left over: 1.\n")
    assert "Data lost at an unknown position" in stderr


@pytest.mark.parametrize(
    ("model", "text", "options", "message"),
    [
        (".", "delay\n1\nNaN\n", [], "a.csv: line 3: the delay is NaN"),
        (".", "", [], "a.csv: the file is empty"),
        (".", "delay\n", [], "a.csv: too few delays"),
        (".", "delay\n1\n", ["--unit", "ns"], "--lifetime"),
        (".", "delay\n1\n", ["--backend", "gpu"], "no backend 'gpu'"),
        ("a.csv", "delay\n1\n", [], "damaged or is not a photonest bundle"),
    ],
)
@pytest.mark.parametrize("output", [[], ["-o", "out.csv"]])
def test_an_error_is_one_line_and_writes_nothing(estimate, tmp_path, model, text, options, message, output):
    (tmp_path / "a.csv").write_text(text)
    exit_code, stdout, stderr = estimate(model, "a.csv", *options, *output)
    assert (exit_code, stdout, stderr.count("\n")) == (1, "", 1)
    assert message in stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "model.photonest"]


def test_a_pipe_that_ends_inside_a_record_keeps_its_rows(estimate, tmp_path, monkeypatch):
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, draw_random_tags(0, 1 + 10 * 48).tobytes() + b"abc")
    os.close(write_descriptor)
    with os.fdopen(read_descriptor) as pipe:
        monkeypatch.setattr(sys, "stdin", pipe)
        options = ["--lifetime", "26ns", "--input-format", "int64", "--unit", "ps"]
        exit_code, _, stderr = estimate(".", "-", *options, "-o", "run.csv")
    assert exit_code == 1
    assert stderr.startswith("Read 481 photons. Windows: 10 (")
    assert stderr.endswith("inside record 481. run.csv keeps its 10 rows\n")
    assert (tmp_path / "run.csv").read_text().count("\n") == 11


def test_a_truncated_recording_gives_the_rows_before_the_damage(estimate, tmp_path):
    path = write_ptu(tmp_path / "run.ptu", encode_t2(draw_random_tags(0, 500)))
    _, expected_rows, _ = estimate(".", path, "--lifetime", "26ns")
    path.write_bytes(path.read_bytes()[:-6])
    exit_code, rows, stderr = estimate(".", path, "--lifetime", "26ns")
    assert (exit_code, rows) == (1, expected_rows)
    assert "Windows: 10 (" in stderr and "truncated" in stderr


def test_a_split_recording_with_read_options_gives_the_rows_of_one_file(estimate, tmp_path):
    tags = draw_random_tags(0, 500)
    for name, part in (("all", tags), ("first", tags[:130]), ("second", tags[130:])):
        (tmp_path / f"{name}.csv").write_text("".join(f"1,{tag}\n" for tag in part), encoding="utf-16")
    options = ["--lifetime", "26ns", "--columns", "channel,timestamp_ps", "--encoding", "utf-16"]
    exit_code, expected_rows, _ = estimate(".", "all.csv", *options)
    assert (exit_code, expected_rows.count("\n")) == (0, 11)
    assert estimate(".", "first.csv", "second.csv", *options)[:2] == (0, expected_rows)


def test_a_real_recording_is_read_completely(estimate):
    exit_code, stdout, stderr = estimate(
        ".", get_recording_path("libpicoquant/v30_t2.ptu"), "--lifetime", "26ns"
    )
    assert (exit_code, stdout.count("\n")) == (0, 1 + 305564 // 48)
    assert "Read 305565 photons" in stderr


@pytest.mark.slow
def test_software_and_csim_write_the_same_bytes(estimate, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    tags = draw_random_tags(0, 3000)
    tags[1000:] += 10**11
    write_ptu(tmp_path / "run.ptu", encode_t2(tags))
    arguments = (".", "run.ptu", "--lifetime", "26ns", "--stride", 7, "--backend")
    exit_code, stdout, _ = estimate(*arguments, "software")
    assert (exit_code, stdout.count(",out_of_range,")) == (0, 7)
    assert estimate(*arguments, "csim")[:2] == (0, stdout)
