from dataclasses import replace

import numpy as np
import pytest

from experiments import make_dithered_experiment, make_experiment
from photonest import Estimates, Estimator
from photonest.model import tracked_input
from photonest.model.reference import Reference
from photonest.tracking import quantity_filter, quantity_kernels
from tracking_models import make_likelihood_bundle, simulate_segments

pytestmark = pytest.mark.slow

UNITS = {"unit": "1 ps", "lifetime": "1 ns"}
SEGMENT = 5000
DITHERED = make_dithered_experiment()
PLAIN = make_experiment(detector={"efficiency": {"tracked": [0.1, 0.3]}})


@pytest.fixture(scope="module")
def dithered_bundle():
    return make_likelihood_bundle(DITHERED)


@pytest.fixture(scope="module")
def plain_bundle():
    return make_likelihood_bundle(PLAIN)


@pytest.fixture(scope="module")
def drifting_tags():
    """The coupling falls by 35% while the detuning swings through zero."""
    efficiencies, detunings = np.linspace(0.26, 0.17, 300), 0.6 * np.sin(np.arange(300) / 20)
    settings = [{"efficiency": e, "delta": d} for e, d in zip(efficiencies, detunings, strict=True)]
    return simulate_segments(DITHERED.apparatus, settings, SEGMENT), efficiencies, detunings


def get_segment_indices(rows):
    return (rows.time * 1e9 / SEGMENT).astype(int)


def test_a_falling_coupling_is_followed_with_honest_error_bars_from_the_start(dithered_bundle, drifting_tags):
    tags, efficiencies, detunings = drifting_tags
    rows = Estimator(dithered_bundle, track=True, **UNITS).feed_tags(tags)
    errors = rows["efficiency"] - efficiencies[get_segment_indices(rows)]
    assert (rows["efficiency"][0], rows["efficiency_sigma"][0]) == pytest.approx((0.2, 0.07))
    assert np.sqrt(np.mean(errors[20:] ** 2)) < 0.007  # Seeds give 0.003 to 0.0064.
    assert np.mean(np.abs(errors) < 1.96 * rows["efficiency_sigma"]) > 0.88
    errors = rows["delta_tracked"] - detunings[get_segment_indices(rows)]
    assert np.sqrt(np.mean(errors**2)) < 0.06
    assert np.mean(np.abs(errors) < 1.96 * rows["delta_tracked_sigma"]) > 0.9


def test_the_network_receives_the_values_that_the_rows_report(dithered_bundle, drifting_tags):
    last_words = []

    class RecordingBackend(Reference):
        def run(self, ticks, window, stride):
            last_words.extend(ticks[window - 1 :: stride])
            return super().run(ticks, window, stride)

    backend = RecordingBackend(dithered_bundle.network)
    rows = Estimator(dithered_bundle, backend=backend, stride=50, **UNITS).feed_tags(
        drifting_tags[0][:40_000]
    )
    values, levels = dithered_bundle.network.code.unpack(np.array(last_words))[2]
    np.testing.assert_allclose(0.2 + 0.2 * tracked_input.POSITIONS[values], rows["efficiency"], atol=0.0012)
    np.testing.assert_allclose(
        np.log(0.2 * tracked_input.STDS[levels] / rows["efficiency_sigma"]), 0, atol=0.4
    )


@pytest.mark.parametrize("options", [{"track": True}, {"interval": "1 us"}])
def test_results_do_not_depend_on_the_chunking(dithered_bundle, drifting_tags, options):
    tags = drifting_tags[0][:40_000]
    expected = Estimator(dithered_bundle, **UNITS, **options).feed_tags(tags).to_dict()
    estimator = Estimator(dithered_bundle, **UNITS, **options)
    chunks = np.split(tags, np.sort(np.random.default_rng(0).integers(len(tags), size=300)))
    for name, values in Estimates.concatenate(list(map(estimator.feed_tags, chunks))).to_dict().items():
        np.testing.assert_array_equal(values, expected[name], name)


def test_a_board_without_numba_computes_the_same(dithered_bundle, drifting_tags, monkeypatch):
    tags = drifting_tags[0][:10_000]
    expected = Estimator(dithered_bundle, **UNITS).feed_tags(tags)
    for module in (quantity_kernels, quantity_filter):
        for name, function in list(vars(module).items()):
            if hasattr(function, "py_func"):
                monkeypatch.setattr(module, name, function.py_func)
    actual = Estimator(dithered_bundle, **UNITS).feed_tags(tags)
    np.testing.assert_allclose(actual.quantity_means, expected.quantity_means, rtol=1e-5)


@pytest.mark.parametrize("delta", [0.0, 1.0, 2.1])
def test_short_delays_alone_give_an_unbiased_efficiency_even_at_an_end_of_the_range(plain_bundle, delta):
    values = PLAIN.apparatus.midpoint | {"delta": delta, "efficiency": 0.15}
    delays = PLAIN.apparatus.simulate(values, 1, 400_000, np.random.default_rng(0))[0]
    rows = Estimator(plain_bundle).feed(delays)
    assert abs(rows["efficiency"][-1] - 0.15) < 3 * rows["efficiency_sigma"][-1] < 0.012


def test_a_blocked_beam_does_not_move_the_value(plain_bundle):
    rng, estimator = np.random.default_rng(0), Estimator(plain_bundle)
    before = estimator.feed(PLAIN.apparatus.simulate(PLAIN.apparatus.midpoint, 1, 192 * 200, rng)[0])
    during = estimator.feed(rng.exponential(400, 192 * 20))
    assert during["efficiency"][-1] == pytest.approx(before["efficiency"][-1], abs=0.01)
    assert during["efficiency_sigma"][-1] > before["efficiency_sigma"][-1]


def test_a_value_outside_its_range_makes_every_row_edge(dithered_bundle):
    tags = simulate_segments(DITHERED.apparatus, [{"efficiency": 0.36, "delta": 0.0}], 100 * SEGMENT)
    rows = Estimator(dithered_bundle, **UNITS).feed_tags(tags)
    assert rows["efficiency"][-1] == pytest.approx(0.36, rel=0.05)
    assert not (rows.status[10:] == "ok").any()


def test_a_rejected_model_gives_the_prior_and_no_ok_row(dithered_bundle, drifting_tags):
    bundle = replace(dithered_bundle, monitor=None, rejection_reason="its intervals do not cover")
    rows = Estimator(bundle, **UNITS).feed_tags(drifting_tags[0])
    np.testing.assert_allclose(rows["efficiency_sigma"], 0.07)
    assert not (rows.status == "ok").any()
