import subprocess
import sys
from contextlib import suppress
from dataclasses import astuple, replace
from itertools import accumulate

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from photonest.model.reference import Reference, evaluate_windows
from photonest.streaming.estimates import Estimates
from photonest.streaming.estimator import Estimator
from photonest.streaming.status import Status
from photonest.support.errors import PhotonestError
from random_models import make_random_bundle

BUNDLE = make_random_bundle(windows=(4, 12), parameters=2)
DELAYS = np.random.default_rng(0).exponential(4, 100)


def make_estimator(bundle=BUNDLE, **options):
    return Estimator(bundle, backend=Reference(bundle.network), **options)


def assert_estimates_equal(left, right):
    for left_array, right_array in zip(
        *(astuple(replace(rows, table=None)) for rows in (left, right)), strict=True
    ):
        np.testing.assert_array_equal(left_array, right_array)


def compute_expected(windows):
    ticks = np.array([[round(delay * 1024) for delay in window] for window in windows], np.uint32)
    return BUNDLE.decode(evaluate_windows(BUNDLE.network, ticks))


@pytest.mark.parametrize(("window", "stride", "left_over"), [(12, 12, 4), (12, 5, 3), (4, 1, 0)])
def test_each_window_equals_the_reference(window, stride, left_over):
    estimator = make_estimator(window=window, stride=stride)
    starts = range(0, len(DELAYS) - window + 1, stride)
    clock = list(accumulate(DELAYS))
    expected = Estimates(
        np.arange(len(starts)),
        [clock[start + window - 1] for start in starts],
        *compute_expected(DELAYS[start : start + window] for start in starts),
        np.zeros(len(starts)),
    )
    result = estimator.feed(DELAYS)
    assert_estimates_equal(result, replace(expected, status=result.status))  # test_status.py has the statuses
    assert estimator.delays_left_over == left_over


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.integers(0, 100)), st.integers(1, 12), st.booleans(), st.integers(0, 100))
def test_results_do_not_depend_on_chunks(split_indices, stride, as_tags, gap_index):
    values = (DELAYS * 26_000).astype(np.int64).cumsum() if as_tags else DELAYS * 26_000

    def run_estimator(split_indices):
        estimator, parts = make_estimator(stride=stride, unit="ps", lifetime="26ns"), []
        feed = estimator.feed_tags if as_tags else estimator.feed
        for segment in np.split(values, [gap_index]):
            parts += [feed(chunk) for chunk in np.split(segment, split_indices)]
            estimator.mark_gap()
        return Estimates.concatenate(parts), estimator.delays_left_over

    (chunked, chunked_left_over), (unsplit, unsplit_left_over) = (
        run_estimator(sorted(split_indices)),
        run_estimator([]),
    )
    assert_estimates_equal(chunked, unsplit)
    assert chunked_left_over == unsplit_left_over


def test_no_window_spans_a_gap():
    estimator = make_estimator(stride=6)
    before = estimator.feed(DELAYS[:20])
    estimator.mark_gap(1000)
    after = estimator.feed(DELAYS[20:40])
    assert (before.window.tolist(), after.window.tolist()) == ([0, 1], [2, 3])
    assert (after.status == Status.GAP).tolist() == [True, False]
    np.testing.assert_array_equal(after.means, compute_expected([DELAYS[20:32], DELAYS[26:38]])[0])
    assert after.time[0] == pytest.approx(DELAYS[:32].sum() + 1000)
    assert estimator.delays_left_over == 4


def test_tags_are_subtracted_as_integers_and_not_across_a_gap():
    steps = np.rint(DELAYS[:25] * 1024).astype(np.int64)
    tags = 3 * 10**17 + steps.cumsum()
    estimator = make_estimator(unit="1 ps", lifetime="1.024 ns")
    estimator.feed_tags([5, 6])
    estimator.mark_gap()
    result = estimator.feed_tags(tags)
    np.testing.assert_array_equal(result.means, compute_expected(DELAYS[1:25].reshape(2, 12))[0])
    assert result.time.tolist() == [tags[12] * 1e-12, tags[24] * 1e-12]
    assert (estimator.tag_count, estimator.delays_left_over) == (27, 1)


@pytest.mark.parametrize("order", "CF")
def test_records_are_windows_and_are_left_unchanged(order):
    records = DELAYS[:96].reshape(8, 12).copy(order)
    assert_estimates_equal(make_estimator().feed(records), make_estimator().feed(DELAYS[:96]))
    np.testing.assert_array_equal(records.ravel(), DELAYS[:96])


@pytest.mark.parametrize("long_delay", [1e4, 1e308])
def test_out_of_range_delay_flags_its_window_with_finite_estimates(long_delay):
    delays = DELAYS[:36].copy()
    delays[15] = long_delay
    result = make_estimator().feed(delays)
    assert (result.status == Status.OUT_OF_RANGE).tolist() == [False, True, False]
    assert np.isfinite([*result.means.flat, *result.sigmas.flat, *result.time]).all()


def test_units_and_the_models_lifetime():
    in_lifetimes = make_estimator().feed(DELAYS)
    estimator = make_estimator(make_random_bundle(windows=(4, 12), parameters=2, lifetime_s=26e-9), unit="ns")
    result = estimator.feed(DELAYS * 26)
    np.testing.assert_array_equal(result.means, in_lifetimes.means)
    np.testing.assert_allclose(result.time, in_lifetimes.time * 26e-9)
    np.testing.assert_allclose(make_estimator(lifetime=26e-9).feed(DELAYS).time, result.time)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"unit": "ns"}, "--lifetime 26ns"),
        ({"unit": "parsec", "lifetime": "26ns"}, "the unit 'parsec'"),
        ({"lifetime": "26"}, "the lifetime '26' is not a time with a unit"),
        ({"lifetime": "0ns"}, "positive"),
        ({"window": 13}, "4 to 12 delays, not 13"),
        ({"stride": 0}, "stride"),
        ({"backend": "gpu"}, "software, csim"),
        ({"backend": "csim"}, "model's path"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(PhotonestError, match=message):
        Estimator(BUNDLE, **options)


def test_a_lifetime_must_agree_with_the_models():
    bundle = make_random_bundle(lifetime_s=26.234e-9)
    assert make_estimator(bundle, lifetime="26.23ns").lifetime_s == 26.234e-9
    with pytest.raises(PhotonestError, match=r"26\.234 ns, not 27 ns"):
        make_estimator(bundle, lifetime="27ns")


@pytest.mark.parametrize(
    ("chunk", "message"),
    [
        ([1, np.nan], r"row 6 .* NaN"),
        ([np.inf], r"row 5 .* infinite"),
        ([1, 2, -0.5], r"row 7 .* negative \(-0.5\)"),
        (["1"], "real numbers"),
        ([[1], [1, 2]], "one length"),
        (np.ones((2, 11)), r"rows of 12 delays.*\(2, 11\)"),
        (np.ones((2, 12)), "partial window"),
    ],
)
def test_invalid_chunk_is_reported_and_leaves_the_state_unchanged(chunk, message):
    estimator = make_estimator()
    estimator.feed(DELAYS[:5])
    with pytest.raises(PhotonestError, match=message):
        estimator.feed(chunk)
    assert_estimates_equal(estimator.feed(DELAYS[5:]), make_estimator().feed(DELAYS))


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ([9], "tag 2 .* from 10 to 9"),
        ([20, 15], "tag 3 .* from 20 to 15"),
        ([11.0], "integers"),
        ([[11]], "shape"),
    ],
)
def test_invalid_tags_are_rejected(tags, message):
    estimator = make_estimator()
    estimator.feed_tags([0, 10])
    with pytest.raises(PhotonestError, match=message):
        estimator.feed_tags(tags)


def test_negative_gap_duration_is_rejected():
    with pytest.raises(PhotonestError, match="not negative"):
        make_estimator().mark_gap(-1)


def test_estimator_imports_only_numpy():
    script = "import sys, photonest.streaming.estimator; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "numpy" in modules
    assert not modules & {"numba", "ptufile", "typer", "rich"}


def test_a_callback_gets_each_window_once_and_may_raise():
    calls = []

    def handle_rows(estimates):
        calls.append(estimates)
        if len(calls) == 2:
            raise ZeroDivisionError

    estimator = make_estimator(callback=handle_rows)
    for delay in DELAYS:
        with suppress(ZeroDivisionError):
            estimator.feed([delay])
    assert [len(call) for call in calls] == [1] * 8
    assert_estimates_equal(Estimates.concatenate(calls), make_estimator().feed(DELAYS))


def test_compiled_converter_equals_the_numpy_converter(monkeypatch):
    # Odd steps at half a tick a unit are ties, and the longest saturate.
    tags = 2**60 + (2 ** np.random.default_rng(1).uniform(0, 36, 500)).astype(np.int64).cumsum()

    def run_estimator():
        estimator = make_estimator(stride=5, unit=1, lifetime=2048)
        parts = [estimator.feed_tags(part) for part in np.split(tags, [1, 2, 40, 41])]
        with pytest.raises(PhotonestError, match="tag 502 "):
            estimator.feed_tags(tags[-1] + [0, 9, 8, 7])
        return Estimates.concatenate(parts)

    compiled = run_estimator()
    monkeypatch.setattr("photonest.streaming.windowing.HAS_NUMBA", False)
    assert_estimates_equal(run_estimator(), compiled)
