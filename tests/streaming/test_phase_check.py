"""The check of the modulation's phase, on Poisson photons whose rate follows a square wave."""

from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
import pytest

from photonest.model.marking import Marking, Modulation
from photonest.runs.batch import estimate_file
from photonest.streaming.estimates import Estimates
from photonest.streaming.estimator import Estimator
from random_models import make_random_bundle

PERIOD_PS = 400_000
PHOTONS_PER_PERIOD = [0.5, 8, 2000]


@cache
def make_bundle():
    """No drift score raises the alarm of this random network."""
    marking = Marking(Modulation("delta", 0.5, PERIOD_PS / 1024))
    bundle = make_random_bundle(lifetime_s=1024e-12, marking=marking)
    return replace(bundle, alarm=replace(bundle.alarm, slope=0.0, suspect_score=np.inf))


def simulate_tags(error, contrast=0.5, photons_per_period=8, count=200_000, brightness=1.0, seed=0):
    """`error` is in periods. `contrast` and `brightness` may be functions of the time in periods."""
    rng = np.random.default_rng(seed)
    times = rng.exponential(0.5 / photons_per_period, 2 * count).cumsum()
    contrast, brightness = (value(times) if callable(value) else value for value in (contrast, brightness))
    rates = brightness * (1 + contrast * np.where((times - error) % 1 < 0.5, 1, -1))
    return (times[2 * rng.random(len(times)) < rates] * PERIOD_PS).astype(np.int64)


def run_estimator(tags, **options):
    estimator = Estimator(make_bundle(), unit="ps", **options)
    return estimator, estimator.feed_tags(tags)


@pytest.mark.parametrize("photons_per_period", PHOTONS_PER_PERIOD)
@pytest.mark.parametrize("error", [0.1, -0.2, 0.25, 0.38])
def test_a_wrong_phase_raises_the_alarm_and_is_measured(error, photons_per_period):
    tags = simulate_tags(error, lambda times: np.where(times < times[-1] / 2, 0.5, -0.5), photons_per_period)
    estimator, rows = run_estimator(tags)
    first_alarm = np.argmax(rows.cause != "")
    assert 0 < first_alarm * 48 < max(8000, 60 * photons_per_period)
    assert (rows.status[first_alarm:] >= 3).all() and set(rows.cause[first_alarm:]) == {
        "wrong modulation phase"
    }
    measured_error = estimator.phase_check.estimate_error() / (PERIOD_PS * 1e-12)
    assert abs((measured_error - error + 0.25) % 0.5 - 0.25) < 0.01


@pytest.mark.parametrize("period_ratio", [0.8, 0.97, 1.1, 1.25])
def test_a_wrong_period_raises_the_alarm(period_ratio):
    tags = (simulate_tags(0, contrast=0.3, photons_per_period=45) * period_ratio).astype(np.int64)
    rows = run_estimator(tags)[1]
    first_alarm = np.argmax(rows.cause != "")
    assert 0 < first_alarm * 48 < 40_000
    assert set(rows.cause[first_alarm:]) == {"wrong modulation period"}


@pytest.mark.parametrize("photons_per_period", PHOTONS_PER_PERIOD)
@pytest.mark.parametrize(
    "options",
    [
        {"error": 0.013, "contrast": 0.9},
        {"error": 0, "contrast": lambda times: 0.9 * np.sin(times / 10)},
        {"error": 0, "contrast": lambda times: 0.9 * np.sign(np.sin(times * 1.234))},
        {
            "error": 0,
            "brightness": lambda times: (
                np.random.default_rng(0).random(999)[(7.3 * times % 999).astype(int)] < 0.2
            ),
        },
    ],
    ids=["harmless error", "sweep", "jumps", "blinking"],
)
def test_harmless_errors_and_motion_raise_no_alarm(options, photons_per_period):
    _, rows = run_estimator(simulate_tags(photons_per_period=photons_per_period, **options))
    assert not rows.cause.any() and (rows.status[40:] == "suspect").mean() < 0.002


@pytest.mark.parametrize(("gate_length", "cause"), [("400 ns", ""), ("600 ns", "unequally")])
def test_gates_that_cut_a_quarter_are_no_phase_error(gate_length, cause):
    options = {"gate_period": "1200 ns", "gate_length": gate_length, "gate_offset": "50 ns"}
    estimator, rows = run_estimator(simulate_tags(0), **options)
    assert not estimator.phase_check.has_wrong_phase
    assert all(cause in text for text in rows.cause[5:]) and rows.cause.any() == bool(cause)


def test_statuses_do_not_depend_on_chunks():
    tags = simulate_tags(0.12, count=6000)
    estimator = Estimator(make_bundle(), unit="ps", stride=5)
    bounds = np.sort(np.random.default_rng(0).integers(len(tags), size=200))
    rows = Estimates.concatenate([estimator.feed_tags(tags[a:b]) for a, b in pairwise([0, *bounds, None])])
    expected = run_estimator(tags, stride=5)[1]
    assert {2, 3} <= set(rows.status[200:].tolist())
    assert rows.status.tolist() == expected.status.tolist() and rows.cause.tolist() == expected.cause.tolist()


def test_the_summary_gives_an_offset_that_corrects_the_phase(tmp_path):
    arrays = {"timestamp_ps": simulate_tags(0.3, count=20_000)}
    result = estimate_file(make_bundle(), arrays, tmp_path / "rows.h5", phase_offset="40 ns")
    assert result.to_dict()["phase_offset"] == pytest.approx(120e-9, abs=4e-9)
    assert "--phase-offset=0.1" in result.format_summary()
    corrected = estimate_file(make_bundle(), arrays, phase_offset=result.timing.phase_offset)
    assert not corrected.warnings and not corrected.windows_by_status["drift"]
