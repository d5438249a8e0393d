import numpy as np
import pytest
from scipy import stats

from experiments import make_experiment
from photonest.physics.apparatus import detect_clicks
from photonest.physics.detector import Detector
from photonest.support.errors import PhotonestError


def detect_poisson_stream(rate, **effects):
    rng = np.random.default_rng(0)

    def draw_photons(*shape):
        return rng.exponential(1 / rate, shape), None

    return detect_clicks(draw_photons, rate, Detector(**effects), (2, 100_000), rng)[0].ravel()


def detect_periodic_stream(**effects):
    rng = np.random.default_rng(0)
    return detect_clicks(
        lambda *shape: (np.full(shape, 10.0), None), 0.1, Detector(**effects), (1, 50_000), rng
    )[0][0]


def test_dead_time_shifts_poisson_delays():
    assert stats.kstest(detect_poisson_stream(2.0, dead_time=1.5), stats.expon(1.5, 0.5).cdf).pvalue > 1e-3


def test_two_detectors_have_independent_dead_times():
    delays = detect_poisson_stream(2.0, dead_time=1.5, detectors=2)
    assert 1 / delays.mean() == pytest.approx(2 / (1 + 1.5), rel=0.01)
    assert delays.min() < 0.01
    assert (delays[1:1000] + delays[:999]).min() >= 1.5


def test_background_is_shared_and_dark_counts_are_for_each_detector():
    delays = detect_poisson_stream(1.0, background=0.5, dark_counts=0.25, detectors=2)
    assert stats.kstest(delays, stats.expon(0, 0.5).cdf).pvalue > 1e-3


def test_afterpulses_follow_the_dead_time():
    delays = detect_poisson_stream(1e-4, dead_time=2.0, afterpulsing=0.1, afterpulse_time=0.5)
    assert np.mean(delays < 10) == pytest.approx(0.1, abs=0.004)
    assert np.median(delays[delays < 10]) == pytest.approx(2 + 0.5 * np.log(2), abs=0.02)


def test_jitter_is_on_each_tag():
    delays = detect_periodic_stream(jitter=0.3)
    assert delays.std() == pytest.approx(0.3 * np.sqrt(2), rel=0.02)
    assert np.corrcoef(delays[1:], delays[:-1])[0, 1] == pytest.approx(-0.5, abs=0.02)


def test_large_jitter_reorders_tags_and_never_gives_a_negative_delay():
    assert stats.kstest(detect_poisson_stream(1.0, jitter=2.0), stats.expon.cdf).pvalue > 1e-3


def test_the_tick_rounds_times_and_keeps_the_rate():
    delays = detect_poisson_stream(1.0, tick=0.5)
    assert np.array_equal(delays * 2, np.rint(delays * 2))
    assert delays.mean() == pytest.approx(1, rel=0.01)


def test_efficiency_thins_the_photons():
    rng = np.random.default_rng(0)
    apparatus = make_experiment().apparatus
    times = apparatus.simulate(apparatus.midpoint, 1, 400_000, rng)[0].cumsum()
    thinned = np.diff(times[rng.random(len(times)) < 0.1])
    direct = apparatus.simulate(apparatus.midpoint | {"efficiency": 0.1}, 1, 40_000, rng)[0]
    assert stats.ks_2samp(direct, thinned).pvalue > 1e-3


def test_a_saturated_detector_is_refused():
    with pytest.raises(PhotonestError, match="saturated"):
        detect_poisson_stream(1.0, dead_time=1e6)


def test_jitter_on_delays_applies_with_no_other_effect():
    delays = detect_periodic_stream(delay_jitter=0.3)
    assert delays.std() == pytest.approx(0.3, rel=0.02)
