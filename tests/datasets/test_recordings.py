import numpy as np
import pytest

from experiments import make_experiment
from photonest.datasets import recordings as recordings_module
from photonest.datasets.recorded_files import read_labels
from photonest.datasets.recordings import load_recordings
from photonest.datasets.sweep import Sweep
from photonest.experiment.load import parse_experiment
from photonest.support.errors import PhotonestError
from ptu_files import encode_t2, write_ptu

DELTAS = np.linspace(0, 2.1, 5).tolist()
SHORT_WINDOW = {"window": {"length": 4}}


def draw_delays(seed, windows=700):
    return np.random.default_rng(seed).exponential(3, 4 * windows)


@pytest.fixture
def entries(tmp_path):
    for index in range(5):
        np.save(tmp_path / f"{index}.npy", draw_delays(index))
    return [{"file": f"{index}.npy", "delta": delta} for index, delta in enumerate(DELTAS)]


def load_test_recordings(directory, entries, **sections):
    return load_recordings(make_experiment(directory, recordings=entries, **SHORT_WINDOW, **sections))


def test_the_end_of_each_recording_is_held_out(tmp_path, entries):
    recordings = load_test_recordings(tmp_path, entries)
    parts = [
        s.ticks[s.positions[:, 0] == 0.5]
        for s in (recordings.training, recordings.validation, recordings.test)
    ]
    assert [len(part) for part in parts] == [490, 105, 105]
    assert np.concatenate(parts).ravel() * recordings.tick == pytest.approx(
        draw_delays(2), abs=recordings.tick
    )


def test_units_and_formats_give_the_same_recordings(tmp_path, entries):
    expected = load_test_recordings(tmp_path, entries).compute_fingerprint()
    np.savetxt(tmp_path / "0.csv", draw_delays(0) * 20, header="delay_ns", comments="")
    np.save(tmp_path / "1.npy", draw_delays(1) * 0.02)
    entries[0] = {"file": "0.csv", "delta": "0 MHz"}
    entries[1]["unit"] = "us"
    assert (
        load_test_recordings(tmp_path, entries, system={"lifetime": "20 ns"}).compute_fingerprint()
        == expected
    )


def test_records_sorted_by_label_are_held_out_across_the_range(tmp_path):
    records = draw_delays(0, 4000).reshape(-1, 4)
    np.save(tmp_path / "records.npy", records)
    np.save(tmp_path / "labels.npy", np.linspace(0, 2.1, 4000))
    recordings = load_test_recordings(tmp_path, [{"file": "records.npy", "labels": "labels.npy"}])
    assert np.histogram(recordings.test.positions, 4, (0, 1))[0] == pytest.approx(150, abs=4)
    rows = np.rint(recordings.test.positions[:, 0] * 3999).astype(int)
    assert recordings.test.ticks * recordings.tick == pytest.approx(records[rows], abs=recordings.tick)


@pytest.mark.parametrize(
    ("text", "unit"),
    [
        ("1.5\n2\n", "MHz"),
        ("\ufeffSweep 3\r\nDelta\r\n\r\n1,5\r\n2;\r\n", "MHz"),
        ("1.5 MHz\n2000 kHz", None),
        ("1,500.0\n2,000\n", "kHz"),
        ('record,delta,note\n0,"1,5","a, b"\n1,2,\nTotal,"3,5",\n', "MHz"),
    ],
)
def test_label_file_formats_and_locales(tmp_path, text, unit):
    (tmp_path / "labels.csv").write_text(text, encoding="utf-8")
    labels = read_labels(make_experiment(system={"lifetime": "100 ns"}), tmp_path / "labels.csv", unit)
    assert labels[:, 0] == pytest.approx([2 * np.pi * 0.15, 2 * np.pi * 0.2])


def test_recording_takes_columns_and_encoding(tmp_path, entries):
    expected = load_test_recordings(tmp_path, entries).test.ticks
    rows = "".join(f"{index};{delay!r}\n" for index, delay in enumerate(draw_delays(0).tolist()))
    (tmp_path / "0.txt").write_text(rows, encoding="utf-16")
    entries[0] |= {"file": "0.txt", "columns": "ignore,delay", "encoding": "utf-16"}
    np.testing.assert_array_equal(load_test_recordings(tmp_path, entries).test.ticks, expected)


def test_recording_with_dropped_events_is_refused(tmp_path, entries):
    records = encode_t2(np.cumsum(draw_delays(0) * 26_000).astype(int).tolist())
    write_ptu(tmp_path / "0.ptu", records, TTResult_MDescWarningFlags=0x80)
    entries[0]["file"] = "0.ptu"
    with pytest.raises(PhotonestError, match=r"every window may span lost data.*EVENTS_DROPPED"):
        load_test_recordings(tmp_path, entries, system={"lifetime": "26 ns"})


def test_a_header_orders_the_columns_of_labels(tmp_path):
    (tmp_path / "labels.csv").write_text("omega, delta\n1.5, 0.25\n")
    experiment = make_experiment(system={"omega": {"estimate": [0.5, 2]}})
    assert read_labels(experiment, tmp_path / "labels.csv", None).tolist() == [[0.25, 1.5]]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({}, "true value of delta is missing"),
        ({"delta": 2.2}, "outside the estimated range"),
        ({"delta": -1}, "absolute value"),
        ({"detla": 1}, "nearest valid choice is 'delta'"),
        ({"delta": 1, "labels": "a.csv"}, "both labels and delta"),
        ({"delta": 1, "file": "absent.npy"}, "no file"),
        ({"delta": 1, "file": "1.npy"}, "hold the same delays"),
        ({"labels": "absent.csv"}, "no labels file"),
    ],
)
def test_bad_entries_are_refused(tmp_path, entries, entry, message):
    with pytest.raises(PhotonestError, match=message):
        load_test_recordings(tmp_path, [{"file": "0.npy"} | entry, *entries[1:]])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("l.csv", "1\n2\n", "700 records, but l.csv has 2 labels"),
        ("l.csv", "1\nnan\n", "label 2 of l.csv"),
        ("l.csv", "1;2\n", "expected a header with the columns delta"),
        ("l.csv", "1,250\n", "l.csv: line 1: the ',' in '1,250' could mark decimals or group thousands"),
        ("l.csv", "delta\n1\n1,250 MHz\n", "line 3.*could mark decimals or group thousands"),
        ("l.csv", "delta (MHz)\n1\n", "expected a header.*labels_unit"),
        ("l.csv", "n,delta\n0,1\n1,\n", "line 3: the label is missing"),
        ("l.npy", "1\n", "not an array of numbers"),
    ],
)
def test_bad_labels_are_refused(tmp_path, entries, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(PhotonestError, match=message):
        load_test_recordings(tmp_path, [{"file": "0.npy", "labels": name}])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (draw_delays(9, 10), "too few photons: it holds 10 windows"),
        (draw_delays(9, 100), "too few photons: the recordings hold 2,900 windows"),
        (draw_delays(9) * 1e-8, "median delay"),
        (draw_delays(9) * 1000, "median delay"),
        (draw_delays(9) * np.resize([1e5] + [1] * 49, 2800), "longer than the model can code"),
    ],
)
def test_bad_delays_are_refused(tmp_path, entries, values, message):
    np.save(tmp_path / "0.npy", values)
    with pytest.raises(PhotonestError, match=message):
        load_test_recordings(tmp_path, entries)


@pytest.mark.parametrize(("missing_index", "location"), [(2, "1.05"), (4, "2.1")])
def test_a_gap_in_the_sweep_is_reported(tmp_path, entries, missing_index, location):
    del entries[missing_index]
    with pytest.raises(PhotonestError, match=f"none is near delta = {location}"):
        load_test_recordings(tmp_path, entries)


def test_too_many_delays_are_refused(tmp_path, entries, monkeypatch):
    monkeypatch.setattr(recordings_module, "MAX_RECORDED_DELAYS", 5000)
    with pytest.raises(PhotonestError, match="give shorter ones"):
        load_test_recordings(tmp_path, entries)


def test_a_models_copy_of_the_experiment_opens_no_file(tmp_path, entries):
    experiment = parse_experiment(
        make_experiment(tmp_path, recordings=entries).get_content(exclude_none=True)
    )
    with pytest.raises(PhotonestError, match="was not loaded from a file"):
        load_recordings(experiment)


def test_tuning_needs_recordings():
    with pytest.raises(PhotonestError, match="requires recordings"):
        make_experiment(tuning={"steps": 100})


@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_a_blend_interpolates_anything_linear_in_the_labels(dimensions):
    rng, slopes = np.random.default_rng(0), np.array([1000, 300, 100])[:dimensions]
    grid = np.stack(np.meshgrid(*[[0, 0.2, 0.7, 1]] * dimensions), axis=-1).reshape(-1, dimensions)
    sweep = Sweep(np.repeat(np.rint(grid @ slopes)[:, None], 500, axis=1).astype(np.uint32), grid)
    positions = rng.random((200, dimensions))
    assert sweep.blend(*sweep.find_neighbors(positions), rng).mean(axis=1) == pytest.approx(
        positions @ slopes, abs=2
    )


def test_one_channel_trains_a_two_detector_model_only_with_the_detectors_key(tmp_path, entries):
    write_ptu(tmp_path / "0.ptu", encode_t2(np.cumsum(draw_delays(0) * 20_000).astype(np.int64)))
    entries[0]["file"] = "0.ptu"
    sections = {"system": {"lifetime": "20 ns"}, "detector": {"detectors": 2, "dead_time": "2 ns"}}
    with pytest.raises(PhotonestError, match="for 2 detectors, but the input has 1 channel"):
        load_test_recordings(tmp_path, entries, **sections)
    entries[0]["detectors"] = 2
    assert (load_test_recordings(tmp_path, entries, **sections).training.positions[:, 0] == 0).sum() in (
        489,
        490,
    )


def test_labels_take_the_encoding_of_their_recording(tmp_path):
    np.save(tmp_path / "records.npy", draw_delays(0, 4000).reshape(-1, 4))
    text = "delta\n" + "".join(f"{label:.5f}\n" for label in np.linspace(0, 2.1, 4000))
    fingerprints = set()
    for encoding in ("utf-8", "utf-16"):
        (tmp_path / "labels.csv").write_text(text, encoding)
        entry = {"file": "records.npy", "labels": "labels.csv", "encoding": encoding}
        fingerprints.add(load_test_recordings(tmp_path, [entry]).compute_fingerprint())
    assert len(fingerprints) == 1
