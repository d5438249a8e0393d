"""The size of each approximation in docs/likelihood.md, on records from the sampler."""

import numpy as np
import pytest

from apparatuses import (
    make_apparatus,
    make_cascade_emitter,
    make_optomechanical_apparatus,
    make_shelving_emitter,
)
from photonest.experiment.examples import EXAMPLES
from photonest.experiment.load import load_experiment
from photonest.likelihood.quantum_filter import compute_log_likelihood
from photonest.likelihood.reduction import is_reduction_accurate, measure_reduction_error

pytestmark = pytest.mark.slow

NOISY = {"detectors": 2, "dead_time": 1.0, "background": 0.05, "afterpulsing": 0.1, "afterpulse_time": 0.7}
RECORD_COUNT, WINDOW, STEP = 4000, 48, 0.01


@pytest.mark.parametrize(
    "apparatus",
    [
        make_apparatus(make_cascade_emitter, **NOISY),
        make_apparatus(make_shelving_emitter, background=0.01),
        make_apparatus(jitter=0.3),
        make_apparatus(tick=0.5),
        make_apparatus(efficiency=0.2, detectors=2, dead_time=1.0, cable_offset=0.6),
    ],
    ids=["every exact effect", "blinking", "jitter", "tick", "cable offset"],
)
def test_the_score_has_mean_zero_and_the_variance_that_the_curvature_predicts(apparatus):
    setting = apparatus.midpoint
    records = apparatus.simulate(setting, RECORD_COUNT, WINDOW, np.random.default_rng(0))
    below, center, above = (
        compute_log_likelihood(apparatus, setting | {"delta": setting["delta"] + step}, records)
        for step in (-STEP, 0, STEP)
    )
    scores, information = (above - below) / (2 * STEP), np.mean(2 * center - above - below) / STEP**2
    # In error bars of one window. The standard errors are 0.016 and about 0.012.
    assert abs(scores.mean() / scores.std()) < 0.05
    assert scores.std() / np.sqrt(information) == pytest.approx(1, abs=0.04)


def test_the_assumed_start_of_a_record_has_a_small_error():
    apparatus = make_apparatus(make_cascade_emitter, **NOISY)
    records = apparatus.simulate(apparatus.midpoint, RECORD_COUNT, 16, np.random.default_rng(0))
    joint, prefix, suffix = (
        compute_log_likelihood(apparatus, apparatus.midpoint, part)
        for part in (records, records[:, :8], records[:, 8:])
    )
    assert 0 < np.mean(joint - prefix - suffix) < 0.05


@pytest.mark.parametrize(
    ("name", "bound"), [("tls", 0), ("shelving", 0), ("single_atom", 1e-4), ("quantum_dot", 0.005)]
)
def test_the_reduction_is_accurate_for_the_examples(name, bound):
    experiment = load_experiment(EXAMPLES[name])
    error = measure_reduction_error(experiment.apparatus, experiment.longest_window)
    assert error <= bound and is_reduction_accurate(error)


def test_the_reduction_is_rejected_where_delays_are_correlated():
    error = measure_reduction_error(make_apparatus(make_shelving_emitter, background=0.01), 128)
    assert 0.02 < error < 0.2 and not is_reduction_accurate(error)
    assert not is_reduction_accurate(measure_reduction_error(make_optomechanical_apparatus(4, 16), 80))
