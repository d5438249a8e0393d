import numpy as np
import pytest

from photonest import Estimates, Estimator, PhotonestError
from photonest.streaming.interval_clock import MAX_EMPTY_INTERVALS
from two_level_streams import simulate_windows

LIFETIME_PS = 26_000
OPTIONS = {"unit": "ps", "lifetime": "26 ns", "interval": "2 us"}


def simulate_tags(window_count, seed=0, **changes):
    return np.rint(simulate_windows(window_count, seed, **changes).cumsum() * LIFETIME_PS).astype(np.int64)


def test_rows_fall_on_the_multiples_of_the_interval_and_count_its_photons():
    tags = simulate_tags(200, delta=1.0) + 7_000_000_000
    rows = Estimator("tls", **OPTIONS).feed_tags(tags)
    expected = np.arange(tags[0] // 2_000_000 + 1, tags[-1] // 2_000_000 + 1) * 2e-6
    np.testing.assert_allclose(rows.time, expected, rtol=1e-12)
    np.testing.assert_array_equal(rows.window, np.arange(len(rows)))
    np.testing.assert_allclose(rows["count_rate_cps"][1:] * 2e-6, np.histogram(tags * 1e-12, expected)[0])
    assert rows.status[0] == "suspect"
    assert np.mean(rows.status == "ok") > 0.9


def test_each_row_has_the_posterior_of_its_own_interval():
    detunings = np.random.default_rng(0).uniform(0, 2.1, 60)
    streams = [simulate_tags(25, seed, delta=delta) for seed, delta in enumerate(detunings)]
    tags = np.concatenate([tags[tags < 4e7] + index * 40_000_000 for index, tags in enumerate(streams)])
    rows = Estimator("tls", **OPTIONS).feed_tags(tags, until=60 * 40_000_000)
    scores = (rows["delta"] - detunings.repeat(20)) / rows["delta_sigma"]
    assert np.std(scores) == pytest.approx(1, abs=0.1)


def test_delays_and_tags_give_the_same_rows():
    tags = np.append(0, simulate_tags(50))
    expected, actual = (
        Estimator("tls", **OPTIONS).feed_tags(tags),
        Estimator("tls", **OPTIONS).feed(np.diff(tags)),
    )
    for name in ("time_s", "delta", "delta_tracked", "count_rate_cps"):
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-3)


def test_silence_is_evidence_of_a_lower_rate_until_no_detuning_explains_it():
    estimator, tags = Estimator("tls", **OPTIONS | {"interval": "0.2 us"}), simulate_tags(3, delta=0.5)
    last = estimator.feed_tags(tags)[-1]
    rows = estimator.feed_tags([], until=tags[-1] + 20_000_000)
    silent_start = np.argmax(rows.status == "silent")
    assert 5 < silent_start < 40
    assert (np.diff(rows["delta_tracked"][1:silent_start]) > 0).all()
    assert rows["delta_tracked"][silent_start - 1] > last["delta_tracked"][0] + 0.5
    assert (rows.status[silent_start:] == "silent").all()
    assert np.isnan(rows["delta_tracked"][silent_start:]).all()
    resumed = estimator.feed_tags(simulate_tags(1, 1, delta=0.5)[:20] + tags[-1] + 20_000_000)
    assert len(resumed) > 3
    assert not (resumed.status == "ok").any()


def test_a_blocked_beam_with_background_gives_no_ok_rows_before_its_first_window():
    tags = simulate_tags(100, delta=1.0)
    background = np.random.default_rng(0).exponential(100 * LIFETIME_PS, 40).cumsum().astype(np.int64)
    rows = Estimator("tls", **OPTIONS).feed_tags(np.append(tags, tags[-1] + background))
    blocked = rows[rows.time > (tags[-1] + 4e6) * 1e-12]
    assert len(blocked) > 30
    assert not (blocked.status == "ok").any()


def test_a_long_pause_gives_a_bounded_number_of_rows_in_any_chunking():
    tags = np.append(simulate_tags(5), simulate_tags(5, 1) + 10**17)
    expected = Estimator("tls", **OPTIONS).feed_tags(tags)
    assert MAX_EMPTY_INTERVALS < len(expected) < MAX_EMPTY_INTERVALS + 40
    estimator = Estimator("tls", **OPTIONS)
    actual = Estimates.concatenate([estimator.feed_tags(chunk) for chunk in np.array_split(tags, 24)])
    for name, values in actual.to_dict().items():
        np.testing.assert_array_equal(values, expected.to_dict()[name], name)


def test_rows_outside_gates_and_after_a_loss_have_the_status_gap():
    estimator = Estimator("tls", **OPTIONS, gate_period="40 us", gate_length="20 us")
    tags = simulate_tags(300, delta=1.0)
    rows = estimator.feed_tags(tags[:10_000])
    is_outside = np.rint(rows.time / 2e-6 - 1) % 20 >= 10
    assert (rows.status[is_outside] == "gap").all()
    assert np.mean(rows.status[~is_outside] == "ok") > 0.9
    assert rows["delta_tracked"][-1] == pytest.approx(1.0, abs=0.08)
    estimator.mark_gap()
    assert estimator.feed_tags(tags[11_000:]).status[0] == "gap"


def test_rejected_tags_leave_the_rows_unchanged():
    tags, estimator = simulate_tags(20), Estimator("tls", **OPTIONS)
    first = estimator.feed_tags(tags[:500])
    with pytest.raises(PhotonestError, match="backwards"):
        estimator.feed_tags(tags[[600, 550, 700]])
    actual = Estimates.concatenate([first, estimator.feed_tags(tags[500:])])
    np.testing.assert_array_equal(
        actual.tracked_means, Estimator("tls", **OPTIONS).feed_tags(tags).tracked_means
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"interval": "1 ms"}, "needs the emitter's lifetime"),
        (OPTIONS | {"interval": "1 ns"}, "must be at least .* s"),
        (OPTIONS | {"interval": -1}, "must be a positive time"),
    ],
)
def test_an_unusable_interval_is_refused(options, message):
    with pytest.raises(PhotonestError, match=message):
        Estimator("tls", **options)
