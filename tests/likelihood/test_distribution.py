import numpy as np
import pytest
from scipy import stats

from apparatuses import make_apparatus, make_cascade_emitter, make_shelving_emitter
from photonest.likelihood.distribution import DelayDistribution
from physics_oracles import make_two_level_cdf

NOISY = {"dead_time": 2.0, "background": 0.1, "afterpulsing": 0.2, "afterpulse_time": 0.7}


def compute_p_value(apparatus, model_setting):
    # Every fourth delay is used, because the chi-squared test assumes independent samples.
    delays = apparatus.simulate(apparatus.midpoint, 16, 40_000, np.random.default_rng(0))[:, ::4]
    quantiles = np.quantile(delays, np.r_[np.geomspace(3e-4, 0.02, 12), np.linspace(0.04, 0.98, 40), 0.999])
    edges = np.unique(np.append(0, np.round(quantiles, 5) + 2e-5))
    expected = DelayDistribution.from_setting(apparatus, model_setting).compute_probabilities(edges)
    counts = np.histogram(delays, np.append(edges, np.inf))[0]
    assert expected.sum() == pytest.approx(1, abs=1e-6)
    is_used = expected > 0
    if counts[~is_used].any():
        return 0.0
    return stats.chisquare(counts[is_used], expected[is_used] / expected.sum() * delays.size).pvalue


def test_probabilities_equal_the_closed_form():
    apparatus, edges = make_apparatus(), np.arange(0, 40, 0.25)
    actual = DelayDistribution.from_setting(apparatus, apparatus.midpoint).compute_probabilities(edges)
    assert actual == pytest.approx(np.diff(make_two_level_cdf(1.05, 1.0)(edges), append=1), abs=1e-6)


@pytest.mark.parametrize(
    ("apparatus", "effect"),
    [
        (make_apparatus(efficiency=0.4, dead_time=1.3), "dead_time"),
        (make_apparatus(dephasing_rate=0.5), "dephasing_rate"),
        (make_apparatus(**NOISY), "afterpulsing"),
        (make_apparatus(**NOISY, detectors=2), "afterpulsing"),
        (make_apparatus(**NOISY, tick=0.3), "tick"),
        (make_apparatus(delay_jitter=0.76), "delay_jitter"),
        (make_apparatus(jitter=0.15), "jitter"),
        (make_apparatus(efficiency=0.2, detectors=2, dead_time=1.0, cable_offset=0.6), "cable_offset"),
        (make_apparatus(make_cascade_emitter, efficiency=0.7, dead_time=0.5, detectors=2), "dead_time"),
        (make_apparatus(make_shelving_emitter, background=0.01), "background"),
    ],
)
def test_the_sampler_fits_the_distribution_only_with_the_effect(apparatus, effect):
    assert compute_p_value(apparatus, apparatus.midpoint) > 1e-3
    assert compute_p_value(apparatus, apparatus.midpoint | {effect: 0.0}) < 1e-6
