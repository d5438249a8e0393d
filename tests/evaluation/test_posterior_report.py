"""The report's figures of a posterior head, on windows whose true posterior is known."""

from types import SimpleNamespace

import numpy as np
import pytest

from gaussian_mixtures import KnotBackend, Mixture
from photonest.evaluation import page, posterior, summary
from photonest.evaluation.accuracy import Predictions
from photonest.support.units import DisplayUnit
from random_models import make_random_bundle

pytestmark = pytest.mark.slow

SINGLE, DOUBLE = Mixture((1, 1.0, 0.1)), Mixture((0.75, 0.5, 0.05), (0.25, 1.7, 0.05))


def test_coverage_and_errors_equal_those_of_the_true_posterior(monkeypatch):
    mixtures, probabilities = [SINGLE, SINGLE, SINGLE, DOUBLE], (np.arange(200) + 0.5) / 200
    quantiles = {m: [m.compute_quantile(p) for p in probabilities] for m in (SINGLE, DOUBLE)}
    truth = np.transpose([quantiles[mixture] for mixture in mixtures]).reshape(-1, 1)
    backend = KnotBackend(np.array([mixture.compute_knots(0, 2.1) for mixture in mixtures]))
    monkeypatch.setattr(posterior, "Engine", lambda network: backend)
    bundle, ticks = make_random_bundle(knots=56), np.zeros((len(truth), 48), np.uint32)
    entry, ranks = posterior.measure_posterior(
        SimpleNamespace(bundle=bundle, window=48, truth=truth, ticks=ticks)
    )

    np.testing.assert_allclose(ranks[:, 0], probabilities.repeat(4), atol=0.005)
    assert entry["ambiguous_fraction"] == 0.25
    for metrics in entry["windows"].values():
        assert (metrics["coverage_68"], metrics["coverage_95"]) == pytest.approx((0.68, 0.95), abs=0.006)
    single, double = entry["windows"]["unambiguous"], entry["windows"]["ambiguous"]
    assert single["mode_median_error"] == pytest.approx(0.6745 * 0.1, rel=0.02)
    assert double["mean_rmse"] == pytest.approx(DOUBLE.sigma, rel=0.02)
    assert double["mode_rmse"] == pytest.approx(np.hypot(DOUBLE.sigma, DOUBLE.mean - 0.5), rel=0.02)
    assert double["mode_median_error"] < 0.2 * double["mean_median_error"]
    assert Predictions(truth, truth, truth, ranks).compute_coverage(1.0) == pytest.approx(0.683, abs=0.005)

    unit = DisplayUnit("MHz", 10.0)
    [section] = page._build_posterior_section(
        {"posterior": entry, "parameters": {"delta": {"unit": unit._asdict()}}}
    )
    assert section.blocks[1].rows[2][:3] == ["ambiguous", "25.0%", f"{10 * double['mean_rmse']:.2f}"]
    assert "25.0% of windows are ambiguous" in summary._format_posterior_line(entry, unit)
