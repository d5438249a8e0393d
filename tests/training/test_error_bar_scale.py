from dataclasses import replace

import numpy as np
import pytest

from experiments import make_experiment
from photonest.datasets.sweep import Sweep
from photonest.model.reference import Reference
from photonest.training.recorded import scale_error_bars
from random_models import draw_random_ticks, make_random_bundle

pytestmark = pytest.mark.slow


def test_coverage_reaches_95_percent_when_disagreement_dominates_the_variance():
    bundle, experiment, rng = make_random_bundle(members=3), make_experiment(), np.random.default_rng(0)
    window = bundle.network.longest_window
    network = replace(bundle.network, variance_table=np.ones_like(bundle.network.variance_table))
    sweep = Sweep(draw_random_ticks(1, (8000, window)), np.repeat([[0.0], [1.0]], 4000, axis=0))
    scaled = scale_error_bars(experiment, network, sweep)
    # The delays do not depend on the label, so any label is a valid truth for new windows.
    words = Reference(scaled).run(draw_random_ticks(2, 10_000 * window), window, window)
    means, sigmas, _ = bundle.decode(words)
    errors = means - rng.uniform(0, 2.1, means.shape)
    assert np.mean(np.abs(errors) <= 1.96 * sigmas) == pytest.approx(0.95, abs=0.012)
