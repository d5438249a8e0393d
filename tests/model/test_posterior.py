"""The posterior head's format, and its decoding against mixtures of Gaussians in closed form."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import trapezoid
from scipy.stats import truncexpon, truncnorm

from gaussian_mixtures import Mixture
from photonest.board.compact.capacity import check_capacity
from photonest.engine.software import Engine
from photonest.model import posterior
from photonest.model.posterior import compute_densities, summarize_knots
from photonest.model.reference import Reference
from photonest.model.serialization import load_bundle, save_bundle
from photonest.model.word_format import ResultLayout
from photonest.support.errors import PhotonestError
from random_models import draw_random_ticks, make_random_bundle, make_random_network

LOW, HIGH = -10.0, 0.0
KNOT_VALUES = np.linspace(LOW, HIGH, 56)
QUANTILES = [0.16, 0.84, 0.025, 0.975]


def summarize_mixture(*components):
    return summarize_knots(Mixture(*components).compute_knots(LOW, HIGH)[None], LOW, HIGH)


@pytest.mark.parametrize(
    "components",
    [
        [(1, -3.33, 0.3)],
        [(1, -6.1, 0.08)],
        [(0.6, -7.2, 0.3), (0.4, -2.9, 0.4)],
        [(0.2, -8, 0.25), (0.5, -5.2, 0.3), (0.3, -2.5, 0.5)],
        [(0.7, -5, 0.3), (0.3, -4.4, 0.8)],
    ],
)
def test_summary_and_density_equal_the_closed_form(components):
    mixture, summary = Mixture(*components), summarize_mixture(*components)
    tolerance = 0.03 * mixture.sigmas.min()
    # A knot is rounded to 1/32 nat, which changes a peak's weight by up to 1.6%.
    assert summary.means[0] == pytest.approx(mixture.mean, abs=0.01 * mixture.sigma)
    assert summary.sigmas[0] == pytest.approx(mixture.sigma, rel=0.01)
    values = np.linspace(LOW, HIGH, 20_001)
    mode = values[mixture.compute_log_density(values).argmax()]
    assert summary.modes[0] == pytest.approx(mode, abs=2 * tolerance)
    expected = [mixture.compute_quantile(probability) for probability in QUANTILES]
    np.testing.assert_allclose(summary.intervals.ravel(), expected, atol=tolerance)
    grid, [density] = compute_densities(mixture.compute_knots(LOW, HIGH)[None], LOW, HIGH)
    assert (grid[0], grid[-1], trapezoid(density, grid)) == pytest.approx((LOW, HIGH, 1))
    expected = np.exp(mixture.compute_log_density(grid))
    np.testing.assert_allclose(density, expected, atol=0.02 * expected.max())


@pytest.mark.parametrize(
    "distribution",
    [truncnorm(0, 20, LOW, 0.5), truncnorm(-25, -1, 0.4, 0.4), truncexpon(10 / 0.4, LOW, 0.4)],
)
def test_a_peak_at_an_end_of_the_range_is_truncated_and_not_ambiguous(distribution):
    log_density = distribution.logpdf(KNOT_VALUES.clip(LOW + 1e-9, HIGH - 1e-9))
    knots = np.rint(32 * (log_density - log_density.max())).clip(-2048)
    summary = summarize_knots(knots[None], LOW, HIGH)
    assert (summary.means[0], summary.sigmas[0]) == pytest.approx(
        (distribution.mean(), distribution.std()), abs=0.005
    )
    np.testing.assert_allclose(summary.intervals.ravel(), distribution.ppf(QUANTILES), atol=0.01)
    assert summary.modes[0] == pytest.approx(KNOT_VALUES[log_density.argmax()], abs=0.01)
    assert summary.bound_depths.min() < 0.01
    assert not summary.is_ambiguous[0]


@pytest.mark.parametrize(
    ("components", "is_ambiguous"),
    [
        ([(1, -5, 0.05)], False),
        ([(1, -5, 50)], False),
        ([(0.5, -5.4, 0.3), (0.5, -4.6, 0.3)], False),  # The local minimum is 0.2 nat deep.
        ([(0.99, -7, 0.3), (0.01, -3, 0.3)], False),
        ([(0.5, -5.7, 0.3), (0.5, -4.3, 0.3)], True),
        ([(0.96, -7, 0.3), (0.04, -3, 0.3)], True),  # The mean is plausible, but sigma is tripled.
        ([(0.04, -7, 0.3), (0.96, -3, 0.3)], True),
        ([(0.25, -8, 0.3), (0.5, -5, 0.3), (0.25, -2, 0.3)], True),  # The mean equals the mode.
        ([(0.98, -9, 0.08), (0.02, -1, 0.3)], True),  # 2% moves the mean off its narrow peak.
    ],
)
def test_ambiguity_needs_an_improbable_mean_or_a_separate_peak(components, is_ambiguous):
    assert summarize_mixture(*components).is_ambiguous.tolist() == [is_ambiguous]


def test_intervals_are_calibrated_and_an_improbable_mean_is_always_ambiguous():
    rng, mixtures, truth = np.random.default_rng(0), [], []
    for _ in range(400):
        columns = rng.dirichlet([0.4] * 3), rng.uniform(-8, -2, 3), rng.uniform(0.15, 0.5, 3)
        mixtures.append(mixture := Mixture(*zip(*columns, strict=True)))
        indices = rng.choice(3, 100, p=mixture.weights)
        truth.append(rng.normal(mixture.means[indices], mixture.sigmas[indices]))
    summary = summarize_knots(np.array([m.compute_knots(LOW, HIGH) for m in mixtures]), LOW, HIGH)
    lows, highs = np.moveaxis(summary.intervals, 2, 0)[..., None]
    values = np.array(truth)[:, None]
    assert ((lows <= values) & (values <= highs)).mean(axis=(0, 2)) == pytest.approx([0.68, 0.95], abs=0.007)
    depths = np.array(
        [m.compute_log_density(m.means).max() - m.compute_log_density([m.mean])[0] for m in mixtures]
    )
    assert (depths > 1.2).sum() > 100 and summary.is_ambiguous[depths > 1.2].all()
    assert (~summary.is_ambiguous).sum() > 50


@pytest.mark.parametrize("knot_count", [4, 7, 56])
def test_numpy_alone_and_single_rows_give_the_same_bits(knot_count, monkeypatch):
    rng = np.random.default_rng(1)
    knots = np.vstack(
        [
            rng.normal(0, 20, (70, knot_count)).cumsum(axis=1),
            rng.choice([-2048, 2047], (20, knot_count)),
            np.zeros((1, knot_count)),
        ]
    ).astype(np.int16)
    expected = summarize_knots(knots, LOW, HIGH)
    assert all(np.isfinite(values).all() for values in expected) and expected.sigmas.min() > 0
    assert expected.intervals.min() >= LOW and expected.intervals.max() <= HIGH
    assert expected.sigmas[-1] == pytest.approx(10 / np.sqrt(12), rel=0.01)
    monkeypatch.setattr(posterior, "HAS_NUMBA", False)
    monkeypatch.setattr(posterior, "_get_kernels", posterior._get_kernels.__wrapped__)
    rows = [summarize_knots(row[None], LOW, HIGH) for row in knots]
    for index, values in enumerate(expected):
        assert np.array_equal(values, np.concatenate([row[index] for row in rows]))


def test_knots_are_packed_in_pairs_with_the_first_in_the_low_half():
    layout = ResultLayout(1, knot_count=5)
    outputs = np.array([[-7, 1, 2, -1, -2048, -3]])
    words = layout.pack_outputs(outputs)
    assert words.tolist() == [[-7, 0x0002_0001, 0xF800_FFFF - 2**32, -3]]
    row = np.column_stack([[0], [0], words, [0]])
    assert layout.word_count == 7 and layout.unpack_outputs(row, "posterior").tolist() == [
        [1, 2, -1, -2048, -3]
    ]
    assert layout.get_word_names(["delta"])[3:] == [*(f"posterior word {i}" for i in range(3)), "flags word"]


@pytest.mark.parametrize("shape", [{"knots": 56}, {"knots": 5, "member_columns": 2}])
def test_the_head_adds_words_and_is_saved_and_run_by_the_engine(shape, tmp_path):
    save_bundle(make_random_bundle(**shape), tmp_path / "model.photonest")
    network, ticks = load_bundle(tmp_path).network, draw_random_ticks(0, 300)
    words = Reference(network).run(ticks, 48, 3)
    assert network.knot_count == shape["knots"] and np.array_equal(Engine(network).run(ticks, 48, 3), words)
    without_head = replace(network, posterior=(), feature_ranges=network.feature_ranges[:-1])
    assert np.array_equal(words[:, [0, 1, 2, -1]], Reference(without_head).run(ticks, 48, 3))
    assert without_head.design_id != network.design_id


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ({"knots": 57}, "knot_count must be in 4..56, got 57"),
        ({"knots": 3}, "knot_count must be in 4..56, got 3"),
        ({"knots": 8, "parameters": 2}, "parameter_count must be in 1..1 with a posterior head, got 2"),
    ],
)
def test_an_invalid_head_is_refused(shape, message):
    with pytest.raises(PhotonestError, match=message):
        make_random_network(**shape)


def test_the_compact_core_refuses_the_head():
    with pytest.raises(PhotonestError, match="at most 0 posterior head outputs, but this model has 8"):
        check_capacity(make_random_network(knots=8))
