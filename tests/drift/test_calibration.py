import numpy as np
import pytest

from experiments import make_experiment
from photonest.drift.calibration import calibrate_alarm
from photonest.drift.data import create_fault_sources
from photonest.drift.faults import HELD_OUT, TRAINED
from photonest.model.word_format import DRIFT_SCORE_PER_WORD, OUTPUT_ONE


def draw_gaussian_counts(rng, mean, window_count):
    words = np.rint(rng.normal(mean, 1, window_count) / DRIFT_SCORE_PER_WORD).astype(int)
    return np.bincount(words + OUTPUT_ONE, minlength=2 * OUTPUT_ONE)[None]


@pytest.mark.parametrize("window_count", [300, 100_000])
def test_the_alarm_keeps_its_rate_at_the_worst_setting(window_count):
    """The rate is high enough for false alarms to be counted."""
    rng = np.random.default_rng(0)
    nominal = [draw_gaussian_counts(rng, mean, window_count) for mean in (-3, -1, -2)]
    alarm = calibrate_alarm(nominal, [draw_gaussian_counts(rng, 1, 1000)], false_alarm_rate=0.01)
    evidence = np.minimum(alarm.slope * rng.normal(-1, 1, 200_000), alarm.cap) - alarm.offset
    assert np.exp(evidence).mean() <= 1
    cusum, alarm_count = 0.0, 0
    for step in evidence:
        cusum = max(cusum + step, 0)
        if cusum >= -np.log(0.01):
            cusum, alarm_count = 0.0, alarm_count + 1
    assert alarm_count <= 0.01 * len(evidence)
    assert np.mean(np.minimum(alarm.slope * rng.normal(1, 1, 1000), alarm.cap)) > alarm.offset + 0.3


def test_the_offset_approaches_the_closed_form():
    """For Gaussian scores, log E exp(slope * score) = slope * mean + slope**2 / 2."""
    rng = np.random.default_rng(0)
    alarm = calibrate_alarm(
        [draw_gaussian_counts(rng, -1, 10**6)], [draw_gaussian_counts(rng, 0, 10**5)], 1e-6
    )
    assert alarm.offset == pytest.approx(-alarm.slope + alarm.slope**2 / 2, abs=0.02)


@pytest.mark.parametrize("fault", [*TRAINED, *HELD_OUT])
@pytest.mark.parametrize(
    "detector", [{}, {"efficiency": 0.01, "dead_time": 2, "background": 1e-4, "detectors": 2}]
)
def test_every_fault_gives_valid_delays(fault, detector):
    for source in create_fault_sources(
        make_experiment(detector=detector).apparatus, [fault] * 5, np.random.default_rng(0)
    ):
        delays = source(3, 40)
        assert delays.shape == (3, 40)
        assert np.isfinite(delays).all()
        assert delays.min() >= 0


def test_held_out_faults_are_not_trained_on():
    assert not set(HELD_OUT) & set(TRAINED)
