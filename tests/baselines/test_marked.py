"""Baselines on a dithered emitter with a tracked quantity."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm

from experiments import make_experiment
from photonest.baselines.bayes import FilterBayes, GridBayes
from photonest.baselines.count_rate import estimate_from_counts
from photonest.baselines.fisher import compute_exact_fisher, compute_filter_fisher, estimate_fisher
from photonest.baselines.library import Library
from photonest.baselines.quadrature import TrackedMeasurement, make_quadrature
from photonest.datasets.records import simulate_records
from photonest.evaluation.conditions import KNOWN_STD, read_measurement
from photonest.model.bundle import Parameter
from photonest.model.delay_code import DelayCode
from photonest.model.tracked_input import POSITIONS
from photonest.support.errors import PhotonestError

pytestmark = pytest.mark.slow

TICK, CODE = 2**-6, DelayCode(shift=2, mantissa_bits=2, octaves=13, mark_bits=1, tracked_count=1)
AMPLITUDE = 0.6


def make_dithered_apparatus(omega=0.8, efficiency=None):
    return make_experiment(
        system={"delta": {"estimate": [-1.3, 1.3]}, "omega": omega},
        modulation={"parameter": "delta", "amplitude": AMPLITUDE, "period": 2000.0},
        detector={"efficiency": efficiency or {"tracked": [0.02, 0.04]}},
    ).apparatus


def compute_log_density(delays, delta, omega, efficiency):
    """From the poles of the Laplace transform of a thinned two-level emitter's delay density."""
    gain = 2 * efficiency * omega**2
    denominator = [1, 2, 1.25 + delta**2 + 4 * omega**2, 0.25 + delta**2 + 2 * omega**2 + gain, gain / 2]
    poles = np.roots(denominator)
    residues = gain * (poles + 0.5) / np.polyval(np.polyder(denominator), poles)
    return np.log(np.maximum((np.exp(delays[:, None] * poles) @ residues).real, 1e-12))


def compute_brute_force_moments(apparatus, records):
    """Known and unknown moments on a midpoint grid, with the exact likelihood of the value field."""
    ticks, phases, (fields, _) = CODE.unpack(records)
    [tracked], deltas = apparatus.tracked, (np.arange(52) + 0.5) * 0.05 - 1.3
    positions = (np.arange(80) + 0.5) / 80 - 0.5
    # On this grid of deltas, both phases' detunings lie on one grid of absolute values.
    magnitudes, unique_ticks = (np.arange(38) + 0.5) * 0.05, np.unique(ticks, return_inverse=True)
    phase_deltas = deltas[:, None] + [AMPLITUDE, -AMPLITUDE]
    indices = np.rint(np.abs(phase_deltas) / 0.05 - 0.5).astype(int)
    log_likelihoods = np.empty((len(records), len(deltas), len(positions)))
    for column, position in enumerate(positions):
        values = apparatus.midpoint | {
            tracked.name: tracked.low + (position + 0.5) * (tracked.high - tracked.low)
        }
        delays = np.maximum(unique_ticks[0], 0.25) * TICK
        table = np.array(
            [compute_log_density(delays, d, values["omega"], values["efficiency"]) for d in magnitudes]
        )
        log_likelihoods[:, :, column] = (
            table[indices[:, phases], unique_ticks[1].reshape(ticks.shape)].sum(axis=2).T
        )
    likelihoods = np.exp(log_likelihoods - log_likelihoods.max(axis=(1, 2), keepdims=True))
    offsets, half_step = POSITIONS[fields[:, -1:]] - positions, (POSITIONS[1] - POSITIONS[0]) / 2
    measured = norm.cdf(offsets + half_step, scale=KNOWN_STD) - norm.cdf(offsets - half_step, scale=KNOWN_STD)
    moments = []
    for posterior in ((likelihoods * measured[:, None]).sum(axis=2), likelihoods.sum(axis=2)):
        posterior /= posterior.sum(axis=1, keepdims=True)
        moments.append([posterior @ deltas, np.sqrt(posterior @ deltas**2 - (posterior @ deltas) ** 2)])
    return np.array(moments)


def assert_moments_equal(actual, expected, tolerance):
    """`tolerance` is in posterior standard deviations."""
    assert np.abs((actual[..., 0] - expected) / expected[..., 1:, :]).max() < tolerance


@pytest.fixture(scope="module")
def apparatus():
    return make_dithered_apparatus()


def test_grid_bayes_equals_brute_force_along_the_ridge(apparatus):
    fractions = np.array([[0.5, 0.5], [0.1, 0.0], [0.85, 1.0], [0.8, 0.6]])
    points = [apparatus.get_values_at(row) for row in fractions]
    records = simulate_records(apparatus, points, 1, 512, TICK, np.random.default_rng(0), KNOWN_STD)
    expected = compute_brute_force_moments(apparatus, records)
    actual = GridBayes(apparatus, TICK, CODE).estimate_given(records, [read_measurement(CODE, records), None])
    assert_moments_equal(actual, expected, 0.06)
    # The test has power only if the conditions differ by far more than the tolerance.
    assert np.abs((expected[0, 0] - expected[1, 0]) / expected[0, 1]).max() > 0.5


def test_filter_and_grid_equal_brute_force_with_a_tracked_drive():
    apparatus, rng = make_dithered_apparatus({"tracked": [0.7, 1.1]}, 0.5), np.random.default_rng(0)
    records = simulate_records(apparatus, apparatus.draw_values(6, rng), 1, 12, TICK, rng, KNOWN_STD)
    expected, measurement = compute_brute_force_moments(apparatus, records), read_measurement(CODE, records)
    ticks, marks, _ = CODE.unpack(records)
    actual = FilterBayes(apparatus, 12).estimate(ticks * TICK, marks, measurement)
    assert_moments_equal(np.array(actual), expected[0], 0.04)
    grid = GridBayes(apparatus, TICK, replace(CODE, shift=3, mantissa_bits=3, octaves=8))
    assert_moments_equal(grid.estimate_given(records, [measurement, None]), expected, 0.04)


def test_sobol_points_take_a_measurement(apparatus):
    nuisances = tuple(Parameter(name, 0.0, 1.0, "number") for name in "ab")
    apparatus = replace(apparatus, nuisances=apparatus.nuisances + nuisances)
    quadrature = make_quadrature(apparatus, np.full(4, 400.0), 256, 4096)
    deltas, efficiencies = np.array([[p["delta"], p["efficiency"]] for p in quadrature.settings]).T
    # The data state that delta is 2 (fraction - 0.5) +- 0.1.
    log_likelihoods = -(((deltas - 2 * (efficiencies - 0.03) / 0.02) / 0.1) ** 2) / 2
    moments = quadrature.compute_moments(log_likelihoods[None], TrackedMeasurement(np.array([0.7]), 0.02))
    assert moments.ravel() == pytest.approx([0.4, np.hypot(0.1, 0.04)], abs=0.003)


def test_fisher_matrices_use_the_phases(apparatus):
    fractions, rng = np.array([0.8, 0.5]), np.random.default_rng(0)
    delays, weights, matrices = (np.arange(40_000) + 0.5) * 0.1, [], []
    for delta in 0.78 + np.array([AMPLITUDE, -AMPLITUDE]):
        center = compute_log_density(delays, delta, 0.8, 0.03)
        steps = [(delta + 2.6e-5, 0.8, 0.03), (delta, 0.8, 0.03 + 2e-7)]
        scores = np.array([compute_log_density(delays, *step) - center for step in steps]) / 1e-5
        matrices.append((scores * np.exp(center) * 0.1) @ scores.T)
        weights.append(1 / (delta**2 + 0.25 + 2 * 0.8**2))
    expected = np.average(matrices, axis=0, weights=weights)
    edges = CODE.refine().compute_first_ticks() * TICK
    assert compute_exact_fisher(apparatus, fractions, edges) == pytest.approx(expected, rel=0.01)
    assert compute_filter_fisher(apparatus, fractions, 64, rng) == pytest.approx(expected, rel=0.25)
    assert estimate_fisher(apparatus, fractions, 64_000, rng) == pytest.approx(expected, rel=0.25)


def test_the_lock_in_gives_the_sign_whatever_the_coupling_and_exposure(apparatus):
    rng = np.random.default_rng(0)
    truth, couplings = rng.uniform(-1, 1, (2000, 1)), rng.uniform(1, 4, (2000, 1))
    phases = rng.random((2000, 400)) < rng.uniform(0.3, 0.7, (2000, 1))
    rates = couplings * (1 + np.where(phases, -0.5, 0.5) * truth)
    records = CODE.pack(rng.exponential(1000 / rates), phases, [127, 7])
    estimates = estimate_from_counts(apparatus, records, truth, np.arange(2000), rng)
    rmse = {name: np.sqrt(np.mean((means - truth) ** 2)) for name, means in estimates.items()}
    # The signal is truth / 2, with a standard deviation of about (1 - signal**2) / sqrt(400).
    assert rmse["lock_in"] == pytest.approx(0.092, rel=0.1)
    assert rmse["count_rate"] == pytest.approx(1 / np.sqrt(3), rel=0.05)


def test_marks_are_never_ignored(apparatus):
    with pytest.raises(PhotonestError, match=r"without marks, but each photon .* has a modulation phase"):
        Library.simulate(apparatus, 10, 8, np.random.default_rng(0))
    with pytest.raises(PhotonestError, match="mark_bits must be 1 for this apparatus, got 0"):
        GridBayes(apparatus, TICK, replace(CODE, mark_bits=0))
    method = FilterBayes(apparatus, 2)
    for marks, message in ((None, "marks are required"), ([[0, 2]], r"0\.\.1, got 2"), ([0, 1], "shape")):
        with pytest.raises(PhotonestError, match=message):
            method.estimate(np.ones((1, 2)), marks)
