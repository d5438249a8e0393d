"""Named columns, row selection, status labels and plots of `Estimates`."""

import csv
import io
import pickle
from dataclasses import replace

import numpy as np
import pytest

from photonest.api import Estimates, Estimator, PhotonestError, Status, estimate_file, load_bundle

DELAYS = np.random.default_rng(0).gamma(3, 1.2, 48 * 30)
LABELS = ["ok", "edge", "ok", "drift"]


@pytest.fixture(scope="module")
def estimates():
    return Estimator("tls", lifetime="26 ns").feed(DELAYS)


@pytest.fixture
def statuses(estimates):
    return replace(estimates[:4], status=np.array([0, 1, 0, 3], np.uint8)).status


@pytest.mark.parametrize("lifetime", [None, "26 ns"])
def test_to_dict_and_to_pandas_equal_the_csv_output(lifetime):
    estimate_file("tls", DELAYS, stream := io.BytesIO(), lifetime=lifetime)
    rows = list(csv.DictReader(stream.getvalue().decode().splitlines()))
    estimates = estimate_file("tls", DELAYS, lifetime=lifetime).estimates
    for columns in (estimates.to_dict(), estimates.to_pandas()):
        assert list(columns) == list(rows[0]) == estimates.columns
        for name in columns:
            expected = [row[name] for row in rows]
            if name in ("status", "model", "cause"):
                assert list(columns[name]) == expected == list(estimates[name])
            else:
                np.testing.assert_allclose(columns[name], np.array(expected, float), atol=1e-6)


def test_frequency_columns_are_in_megahertz_and_need_a_lifetime(estimates):
    np.testing.assert_allclose(estimates["delta_mhz"], estimates.means[:, 0] / (2 * np.pi * 0.026))
    with pytest.raises(KeyError, match=r"delta_sigma.*need `lifetime`"):
        Estimator("tls").feed(DELAYS)["delta_mhz"]


@pytest.mark.parametrize(
    "index", [-1, np.int64(3), slice(2, 20, 3), slice(0), [4, 1], np.arange(30) % 4 == 0]
)
def test_selected_rows_keep_every_column(estimates, index):
    selected = pickle.loads(pickle.dumps(estimates[index])).to_dict()
    for name, values in estimates.to_dict().items():
        assert selected[name].tolist() == np.atleast_1d(values[index]).tolist()


def test_concatenation_has_column_names_only_if_the_units_agree(estimates):
    other = Estimator("tls", lifetime="26 ns").feed(DELAYS)
    assert Estimates.concatenate([estimates, other])["window"].tolist() == 2 * list(range(30))
    with pytest.raises(PhotonestError, match="no column names"):
        Estimates.concatenate([estimates, Estimator("tls", lifetime="30 ns").feed(DELAYS)]).to_dict()


@pytest.mark.parametrize("value", ["ok", Status.OK, 0])
def test_statuses_compare_with_labels_members_and_codes(statuses, value):
    expected = [True, False, True, False]
    assert (statuses == value).tolist() == (~(statuses != value)).tolist() == expected
    assert np.isin(statuses, [value, "gap"]).tolist() == np.equal(value, statuses).tolist() == expected
    assert [status == value for status in statuses] == expected
    assert [status != value for status in statuses] == [False, True, False, True]
    assert (np.concatenate([statuses, statuses[:1]]) == value).sum() == 3
    assert value in statuses and statuses[0] == statuses.min() == Status.OK == value


def test_statuses_remain_an_array_of_codes(statuses):
    assert statuses.tolist() == LABELS and (statuses == np.array(LABELS)).all()
    assert np.bincount(statuses).tolist() == [2, 1, 0, 1]
    assert (
        (statuses >= "drift").tolist() == (statuses >= Status.DRIFT).tolist() == [False, False, False, True]
    )
    assert [Status(code).label for code in np.unique(statuses)] == ["ok", "edge", "drift"]
    assert {0: "first"}[statuses[0]] == "first"


def test_an_unknown_label_raises(statuses):
    for compare in (statuses.__eq__, statuses.__ne__, statuses[0].__eq__, lambda x: np.isin(statuses, [x])):
        with pytest.raises(PhotonestError, match="unknown status 'okay'; expected one of: ok, edge"):
            compare("okay")


def test_plot_draws_the_rows_in_laboratory_units(estimates):
    figure = estimates.plot()
    assert figure.axes[0].get_ylabel() == "delta (MHz)"
    np.testing.assert_allclose(
        figure.axes[0].lines[0].get_xydata().T, [estimates.time, estimates["delta_mhz"]]
    )
    assert figure._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(PhotonestError, match="no rows"):
        estimates[:0].plot()


def test_reprs_are_short():
    result = estimate_file("tls", np.tile(DELAYS, 50), lifetime="26 ns")
    for value in (result, result.estimates, result.estimates[:0], result.pooled, load_bundle("tls")):
        assert len(repr(value)) < 250
    assert "1500 windows" in repr(result)
