"""The columns, statuses and densities of a model with a posterior head, in every output."""

import io
from dataclasses import replace

import numpy as np
import pytest
from rich.console import Console
from scipy.integrate import trapezoid
from scipy.stats import truncnorm

from gaussian_mixtures import KnotBackend, Mixture
from photonest.api import Estimates, Estimator, LiveRun, PhotonestError, Status, estimate_file, load_bundle
from photonest.live.view import TerminalView
from photonest.writers.plot import read_overview
from photonest.writers.read_back import read_blocks
from random_models import make_random_bundle

BUNDLE = make_random_bundle(lifetime_s=26e-9, knots=56)
MEGAHERTZ = 1 / (2 * np.pi * 0.026)
SINGLE, DOUBLE = Mixture((1, 0.7, 0.08)), Mixture((0.6, 0.3, 0.06), (0.4, 1.8, 0.06))
AT_EDGE = Mixture((0.5, 0.5, 0.1), (0.5, 2.1, 0.1))
DELAYS = np.random.default_rng(0).exponential(4, 48 * 6)


def make_backend(*mixtures, **options):
    return KnotBackend(np.array([mixture.compute_knots(0, 2.1) for mixture in mixtures]), **options)


@pytest.fixture(scope="module")
def rows():
    return Estimator(BUNDLE, backend=make_backend(SINGLE, DOUBLE)).feed(DELAYS)


def test_columns_hold_the_posterior_in_both_units(rows):
    # The mean of `DOUBLE` is within 1.4 sigma of an end, but its density there is negligible.
    assert rows.status.tolist() == ["ok", "ambiguous"] * 3
    for index, (mixture, mode) in enumerate([(SINGLE, 0.7), (DOUBLE, 0.3)]):
        expected = {"": mixture.mean, "_sigma": mixture.sigma, "_mode": mode}
        quantiles = {"_low68": 0.16, "_high68": 0.84, "_low95": 0.025, "_high95": 0.975}
        expected |= {infix: mixture.compute_quantile(probability) for infix, probability in quantiles.items()}
        for infix, value in expected.items():
            assert rows.to_dict()[f"delta{infix}"][index] == pytest.approx(value, abs=0.005)
            assert rows[f"delta{infix}_mhz"][index] == pytest.approx(value * MEGAHERTZ, abs=0.03)
    assert "3 ok, 3 ambiguous" in repr(rows)


def test_every_other_status_takes_precedence_over_ambiguous():
    estimator = Estimator(BUNDLE, backend=make_backend(DOUBLE, AT_EDGE, DOUBLE, out_of_range_windows=[2]))
    assert estimator.feed(DELAYS[:144]).status.tolist() == ["ambiguous", "edge", "out_of_range"]
    estimator.mark_gap()
    assert estimator.feed(DELAYS[:48]).status.tolist() == ["gap"]
    rejected = Estimator(replace(BUNDLE, rejection_reason="test"), backend=make_backend(DOUBLE))
    assert rejected.feed(DELAYS[:48]).status.tolist() == ["suspect"]
    assert [status.value for status in sorted(Status, key=lambda s: s.severity)] == [0, 7, 1, 2, 3, 4, 5, 6]


def test_the_engines_rows_do_not_depend_on_the_chunks():
    expected, estimator = Estimator(BUNDLE, stride=3).feed(DELAYS), Estimator(BUNDLE, stride=3)
    actual = Estimates.concatenate([estimator.feed(chunk) for chunk in np.array_split(DELAYS, 41)])
    np.testing.assert_equal(actual.to_dict(), expected.to_dict())
    assert np.array_equal(actual.compute_posterior().density, expected.compute_posterior().density)


def test_selected_rows_keep_their_posterior_and_a_silent_row_has_none(rows):
    joined = Estimates.concatenate(
        [rows[rows.status == "ambiguous"], Estimates.create_silence(rows.table, 6, 1)]
    )
    grid, density = joined.compute_posterior("delta_mhz")
    expected = np.exp(DOUBLE.compute_log_density(grid / MEGAHERTZ)) / MEGAHERTZ
    np.testing.assert_allclose(density[:3], [expected] * 3, atol=0.02 * expected.max())
    assert np.isnan(density[3]).all() and np.isnan(joined["delta_mode"][3])
    assert rows[:0].compute_posterior().density.shape == (0, len(grid))
    with pytest.raises(PhotonestError, match="name must be one of: delta, delta_mhz"):
        rows.compute_posterior("omega")


def test_without_the_head_the_posterior_is_a_truncated_gaussian():
    rows = Estimator(make_random_bundle(parameters=2)).feed(DELAYS)
    assert rows.modes is None and "omega_mode" not in rows.columns
    grid, density = rows.compute_posterior("omega")
    means, sigmas = rows.means[:, 1:], rows.sigmas[:, 1:]
    expected = truncnorm.pdf(
        grid.clip(1e-9, 2.1 - 1e-9), -means / sigmas, (2.1 - means) / sigmas, means, sigmas
    )
    np.testing.assert_allclose(density, expected, rtol=1e-3, atol=1e-9)
    np.testing.assert_allclose(trapezoid(density, grid), 1)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "h5"])
def test_each_format_reads_back_with_the_columns_and_the_status(rows, suffix, tmp_path):
    result = estimate_file(
        BUNDLE, DELAYS, path := tmp_path / f"rows.{suffix}", backend=make_backend(SINGLE, DOUBLE)
    )
    assert "3 ok, 3 ambiguous" in repr(result)
    [block] = read_blocks(path)
    assert block["status"].tolist() == [b"ok", b"ambiguous"] * 3
    for name in rows.columns[:-3]:
        np.testing.assert_allclose(block[name], rows[name], atol=1e-5)
    assert read_overview(path).statuses[Status.AMBIGUOUS].tolist() == [0, 1] * 3


def test_the_plot_shows_the_modes_and_intervals(rows):
    axis, *_, status_axis = rows.plot().axes
    handles = dict(zip(*axis.get_legend_handles_labels()[::-1], strict=True))
    assert np.array_equal(handles["mode"].get_ydata(), rows["delta_mode_mhz"])
    vertices = handles["95% interval of one row"].get_paths()[0].vertices
    assert set(vertices[:, 1]) == {*rows["delta_low95_mhz"], *rows["delta_high95_mhz"]}
    assert [label.get_text() for label in status_axis.get_yticklabels()] == ["ok (3)", "ambiguous (3)"]


def test_the_live_view_shows_the_mode_and_ranks_an_alarm_above_ambiguous(rows, tmp_path):
    (tmp_path / "delays.csv").touch()
    view, rows = TerminalView(LiveRun(BUNDLE, tmp_path / "delays.csv"), "o.csv"), rows[[0, 1]]
    rows.status[0] = Status.DRIFT
    view(rows)
    view._counts.append((0.0, 0))  # The current column is then due.
    console = Console(file=io.StringIO(), width=100, height=24)
    console.print(view)
    screen = console.file.getvalue()
    assert "AMBIGUOUS" in screen and "mode 1.8, 68% interval 1.6 to 11.1" in screen
    assert "status  !" in screen


def test_track_and_the_pooled_estimate_do_not_depend_on_the_head():
    tls = load_bundle("tls")
    inputs = tls.network.input_count
    head = make_random_bundle(columns=inputs, knots=56).network.posterior
    ranges = tls.network.feature_ranges and (*tls.network.feature_ranges, (0, inputs))
    bundle = replace(tls, network=replace(tls.network, posterior=head, feature_ranges=ranges))
    delays = np.random.default_rng(0).gamma(3, 1.2, 48 * 30)
    estimators = [Estimator(model, track=True) for model in (tls, bundle)]
    expected, actual = (estimator.feed(delays) for estimator in estimators)
    assert np.array_equal(actual.tracked_means, expected.tracked_means) and actual.modes is not None
    assert estimators[0].pool() == estimators[1].pool()
    assert np.array_equal(actual.status == "drift", expected.status == "drift")
    with pytest.raises(PhotonestError, match="interval and lock do not take a model with a posterior head"):
        Estimator(bundle, interval=1000)
