import csv
import json

import h5py
import numpy as np
import pytest

from full_disk import limit_file_size
from photonest.streaming.columns import OutputTable
from photonest.streaming.estimates import Estimates
from photonest.streaming.overview import MAX_BINS
from photonest.streaming.plot import draw_overview
from photonest.streaming.status import Status
from photonest.support.errors import ChannelSelectionError, PhotonestError
from photonest.writers.hdf5_rows import Hdf5Rows
from photonest.writers.output import open_output
from photonest.writers.plot import plot_run, read_overview
from photonest.writers.read_back import read_blocks
from random_models import make_random_bundle

TABLE = OutputTable(make_random_bundle(), 25e-9)


@pytest.fixture(params=["csv", "jsonl", "h5"])
def path(request, tmp_path):
    return tmp_path / f"run.{request.param}"


def make_rows(start, stop):
    window = np.arange(start, stop)
    means = (window % 4 / 4)[:, None]
    return Estimates(window, window / 8, means, means / 2, window * 0.0, np.zeros(len(window), np.uint8))


def open_test_output(path, repeatable=False, table=TABLE):
    return open_output(path, table, inputs=[], overwrite=True, repeatable=repeatable)


def get_column(path, name):
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            values = file["estimates"][name]
        return (values.astype(str) if name == "status" else values).tolist()
    lines = path.read_text().splitlines()
    if path.suffix == ".jsonl":
        return [np.nan if (value := json.loads(line)[name]) is None else value for line in lines]
    return [row[name] if name == "status" else float(row[name]) for row in csv.DictReader(lines)]


def test_rows_are_readable_during_the_run(path):
    with open_test_output(path) as write:
        assert not path.exists()
        write(make_rows(0, 2))
        assert get_column(path, "window") == [0, 1]
        write(Estimates.create_silence(TABLE, 2, 0.125))
        write(make_rows(2, 3))
        assert get_column(path, "status") == ["ok", "ok", "silent", "ok"]
    assert get_column(path, "time_s") == [0, 0.125, 0.125, 0.25]
    np.testing.assert_allclose(get_column(path, "delta_mhz"), np.array([0, 5, np.nan, 10]) / np.pi, atol=1e-6)
    assert TABLE.model.encode() in path.read_bytes()


def test_one_long_write_keeps_every_row_in_order(path):
    with open_test_output(path) as write:
        write(make_rows(0, 40_001))
    assert get_column(path, "window") == list(range(40_001))


def test_the_widest_table_fits_the_hdf5_header(tmp_path):
    with open_test_output(
        tmp_path / "a.h5", table=OutputTable(make_random_bundle(parameters=8), 25e-9)
    ) as write:
        for count in (1, 5000):
            values, table = np.ones(count), np.ones((count, 8))
            write(Estimates(values, values, table, table, values, np.zeros(count, np.uint8)))
    assert get_column(tmp_path / "a.h5", "drift_score") == [1] * 5001


def test_hdf5_header_length_is_independent_of_the_row_count():
    table = Hdf5Rows(TABLE)
    assert len(table.encode_header(1)) == len(table.encode_header(10**11))


def test_an_interrupt_keeps_the_earlier_result_and_the_new_rows(path):
    path.write_text("old")
    for number in (1, 2):
        with (
            pytest.raises(KeyboardInterrupt, match=f"partial-{number}"),
            open_test_output(path, True) as write,
        ):
            write(make_rows(0, 3))
            assert path.read_text() == "old"
            raise KeyboardInterrupt
        assert get_column(path.with_stem(f"run.partial-{number}"), "window") == [0, 1, 2]
    assert path.read_text() == "old"


def test_a_complete_run_replaces_the_earlier_result(path):
    path.write_text("old")
    with open_test_output(path) as write:
        write(make_rows(0, 3))
    assert get_column(path, "window") == [0, 1, 2]
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("repeatable", [False, True])
def test_a_full_disk_keeps_the_earlier_result_and_the_new_rows(path, repeatable):
    path.write_text("old")
    with (
        pytest.raises(PhotonestError, match="cannot write") as error,
        open_test_output(path, repeatable) as write,
    ):
        write(make_rows(0, 3))
        with limit_file_size(9001):
            write(make_rows(3, 1000))
    assert path.read_text() == "old"
    assert get_column(path.with_stem("run.partial-1"), "window") == [0, 1, 2]
    assert error.match(r"is unchanged, and .*run\.partial-1.* keeps the 3 new rows")


@pytest.mark.parametrize("repeatable", [False, True])
def test_rows_of_a_wrong_channel_selection_are_deleted_if_the_run_is_repeatable(path, repeatable):
    with pytest.raises(ChannelSelectionError), open_test_output(path, repeatable) as write:
        write(make_rows(0, 3))
        raise ChannelSelectionError("channel 1 holds no photons")
    assert path.exists() != repeatable


def test_a_run_without_a_window_replaces_nothing(path):
    path.write_text("old")
    with open_test_output(path) as write:
        write(Estimates.create_silence(TABLE, 0, 0.0))
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_an_unknown_suffix_is_refused(tmp_path):
    with (
        pytest.raises(PhotonestError, match=r"\.csv, \.jsonl or \.h5"),
        open_test_output(tmp_path / "a.parquet"),
    ):
        pass


def test_overview_of_a_truncated_file_preserves_one_outlier_and_its_status(path):
    rows = make_rows(0, 40_000)
    rows.means[35_001], rows.status[35_001] = 9, Status.DRIFT
    with open_test_output(path) as write:
        write(rows)
    with path.open("ab") as file:
        file.write(b"40000,5000.0")
    overview = read_overview(path)
    assert (overview.row_count, overview.rows_per_bin, overview.model) == (40_000, 32, TABLE.model)
    assert len(overview.mean["delta"]) <= MAX_BINS
    np.testing.assert_allclose(overview.mean["delta"], rows.means.reshape(-1, 32).mean(axis=1))
    assert overview.high["delta"].max() == 9
    assert np.flatnonzero(overview.statuses[Status.DRIFT]).tolist() == [35_001 // 32]


def test_plot_uses_physical_units_and_interrupts_the_curve_at_silent_rows(tmp_path):
    with open_test_output(tmp_path / "a.csv") as write:
        for part in (make_rows(0, 2), Estimates.create_silence(TABLE, 2, 0.125), make_rows(2, 4)):
            write(part)
    parameter_axis, _, status_axis = draw_overview(read_overview(tmp_path / "a.csv"), "a").axes
    assert parameter_axis.get_ylabel() == "delta (MHz)"
    assert np.isnan(parameter_axis.lines[0].get_ydata()[2])
    assert [label.get_text() for label in status_axis.get_yticklabels()] == ["ok (4)", "silent (1)"]
    assert plot_run(tmp_path / "a.csv", tmp_path / "a.svg") == 5
    with pytest.raises(PhotonestError, match="--force"):
        plot_run(tmp_path / "a.csv", tmp_path / "a.svg")


@pytest.mark.parametrize("text", ["", "delay\n1\n", "time,drift_score,status,model\n1,x,ok,a\n", "[1]\n"])
def test_other_files_are_not_plotted(path, text):
    path.write_text(text)
    with pytest.raises(PhotonestError, match="is not an output"):
        plot_run(path, path.with_suffix(".png"))
    assert list(path.parent.iterdir()) == [path]


SPREADSHEET_EDITS = {
    "semicolons and decimal commas": lambda line: line.replace(",", ";").replace(".", ","),
    "tabs": lambda line: line.replace(",", "\t"),
    "quotes": lambda line: '"' + line.replace(",", '","') + '"',
    "capitals": str.upper,
    "spaces": lambda line: line.replace(",", " , "),
    "extra column": lambda line: f"note,{line}",
    "reversed columns": lambda line: ",".join(reversed(line.split(","))),
    "empty rows": lambda line: f"{line}\n,,,",
}


@pytest.mark.parametrize("title", ["", "Run 7, cryostat B\n\n"])
@pytest.mark.parametrize("edit", SPREADSHEET_EDITS)
def test_a_table_saved_by_a_spreadsheet_reads_back_unchanged(tmp_path, edit, title):
    path = tmp_path / "a.csv"
    with open_test_output(path) as write:
        for part in (make_rows(0, 2), Estimates.create_silence(TABLE, 2, 0.125), make_rows(2, 4)):
            write(part)
    (expected,) = read_blocks(path)
    path.write_text(
        title + "".join(f"{SPREADSHEET_EDITS[edit](line)}\r\n" for line in path.read_text().splitlines())
    )
    (actual,) = read_blocks(path)
    np.testing.assert_equal(actual, expected)
    assert actual["status"].tolist() == [b"ok", b"ok", b"silent", b"ok", b"ok"]
    assert actual["window"].tolist() == [0, 1, 2, 2, 3]
