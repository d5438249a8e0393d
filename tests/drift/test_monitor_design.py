from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize

from experiments import make_experiment
from photonest.api import Estimator, Status, load_bundle
from photonest.drift import nominal_model
from photonest.drift.bin_distributions import Binning
from photonest.drift.cusum_design import find_nearest_mixture
from photonest.drift.monitor_design import design_monitor
from photonest.model.monitor_model import EVIDENCE_BITS
from photonest.model.serialization import save_bundle
from photonest.support.errors import PhotonestError
from physics_oracles import make_two_level_cdf
from two_level_streams import simulate_windows

pytestmark = pytest.mark.slow

BUNDLE = load_bundle("tls")


def assert_no_evidence(model, probabilities):
    for bank in (model.strict_bank, *model.tolerant_banks):
        weights = np.concatenate(bank.weights.swapaxes(1, 2)).astype(np.int64)[: model.bin_count]
        evidence = ((weights << bank.shifts) - bank.offsets / model.block_length) / 2**EVIDENCE_BITS
        assert np.abs(evidence).max() > 1
        assert (probabilities @ np.exp(evidence)).max() < 1 + 2e-5


def test_the_nearest_mixture_matches_a_general_optimizer():
    rng = np.random.default_rng(0)
    nominal, fault = rng.dirichlet(np.full(12, 3.0), 6), rng.dirichlet(np.full(12, 3.0))

    def compute_divergence(mixture):
        return fault @ np.log(fault / mixture)

    fit = minimize(
        lambda logits: compute_divergence(np.exp(logits) @ nominal / np.exp(logits).sum()), np.zeros(6)
    )
    assert compute_divergence(find_nearest_mixture(fault, nominal)) == pytest.approx(fit.fun, rel=0.03)


def test_no_table_gains_evidence_under_the_closed_form_at_any_detuning():
    """This is the premise of the false-alarm rate."""
    model = BUNDLE.monitor
    edges = Binning.from_bundle(replace(BUNDLE, monitor=model)).edges
    deltas = np.random.default_rng(0).uniform(0, 2.1, 12)
    probabilities = np.array(
        [np.diff(make_two_level_cdf(delta, 1.0)(edges), append=1) for delta in [1e-4, *deltas]]
    )
    assert_no_evidence(model, probabilities)


def test_no_table_gains_evidence_anywhere_in_a_wide_nuisance_range():
    experiment = make_experiment(system={"omega": {"nuisance": [0.7, 1.4]}})
    model = design_monitor(experiment, BUNDLE.network, BUNDLE.tick)
    edges = Binning.from_bundle(replace(BUNDLE, monitor=model)).edges
    points = np.random.default_rng(0).uniform([0, 0.7], [2.1, 1.4], (12, 2))
    cumulative = np.array([make_two_level_cdf(delta, omega)(edges) for delta, omega in points])
    assert_no_evidence(model, np.diff(cumulative, append=1))


def test_a_measured_distribution_is_used_where_none_can_be_computed(monkeypatch):
    monkeypatch.setattr(nominal_model, "_MAX_STATE_SIZE", 0)
    monitor = design_monitor(make_experiment(training={"records": 400_000}), BUNDLE.network, BUNDLE.tick)
    assert monitor.reference_count < 1e5
    estimator = Estimator(replace(BUNDLE, monitor=monitor))
    estimator.feed(simulate_windows(20_000, delta=0.77))
    pooled = estimator.pool()["delta"]
    assert (estimator.alarm_count, pooled.status) == (0, "ok")
    assert pooled.value == pytest.approx(0.77, abs=3 * pooled.sigma)
    assert pooled.sigma > 0.003  # The reference limits it. An exact one would give 0.001.
    rows = estimator.feed(0.9 * simulate_windows(200, delta=0.3))
    assert np.all(rows.status[40:] == Status.DRIFT)
    assert rows.cause[-1].startswith("lifetime")


def test_correlated_delays_inflate_the_variance():
    rng = np.random.default_rng(0)
    independent = rng.exponential(1, (1024, 512))
    assert nominal_model._estimate_variance_inflation([independent]) == 1
    repeated = independent[:, :128].repeat(4, axis=1)
    assert nominal_model._estimate_variance_inflation([repeated]) == pytest.approx(4.4, rel=0.15)


@pytest.mark.parametrize(
    "changes",
    [
        {"bin_of_code": BUNDLE.monitor.bin_of_code[1:]},
        {"bin_of_code": BUNDLE.monitor.bin_of_code - 1},
        {"block_length": 0},
        {"strict_bank": replace(BUNDLE.monitor.strict_bank, weights=BUNDLE.monitor.strict_bank.weights[1:])},
        {"faults": (BUNDLE.monitor.faults[0], replace(BUNDLE.monitor.faults[1], quantity='=cmd|"x",'))},
    ],
)
def test_an_invalid_monitor_is_rejected_on_loading(tmp_path, changes):
    save_bundle(replace(BUNDLE, monitor=replace(BUNDLE.monitor, **changes)), tmp_path / "model.photonest")
    with pytest.raises(PhotonestError, match=r"invalid bundle: monitor\."):
        load_bundle(tmp_path)
