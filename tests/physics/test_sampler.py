from unittest.mock import patch

import numpy as np
import pytest
import qutip
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from photonest.physics.emitters import Emitter, create_two_level_emitter
from photonest.physics.sampler import create_click_process
from photonest.physics.survival_table import look_up_steps
from photonest.support.errors import PhotonestError
from physics_oracles import make_two_level_cdf, simulate_mcsolve_delays

pytestmark = pytest.mark.slow


def sample_delays(emitter, efficiency=1.0, shape=(4, 50_000), seed=0):
    return create_click_process(emitter, efficiency).sample(*shape, np.random.default_rng(seed))


@pytest.mark.parametrize(("delta", "omega", "gamma"), [(0, 1, 1), (2.1, 1, 1), (0.3, 0.26, 1), (5, 12, 2)])
def test_delays_follow_the_closed_form(delta, omega, gamma):
    delays = sample_delays(create_two_level_emitter(delta, omega, gamma=gamma)).ravel()
    assert stats.kstest(delays, make_two_level_cdf(delta, omega, gamma)).pvalue > 1e-3


@pytest.mark.parametrize("count", [5000, 500_000])
def test_each_delay_inverts_the_closed_form_at_its_random_number(count):
    delays = sample_delays(create_two_level_emitter(0.7, 1.0), shape=(1, count))[0]
    assert np.abs(make_two_level_cdf(0.7, 1.0)(delays) - np.random.default_rng(0).random(count)).max() < 1e-6


@pytest.mark.parametrize(
    ("delta", "omega", "efficiency"), [(0, 1, 1), (2.1, 1, 1), (0, 0.25, 1), (1, 1, 0.3)]
)
def test_table_lookup_and_bisection_give_the_same_delays(delta, omega, efficiency):
    emitter = create_two_level_emitter(delta, omega)
    with patch("photonest.physics.bisection.should_use_table", return_value=False):
        expected = sample_delays(emitter, efficiency, (1, 4000))[0]
    with patch("photonest.physics.bisection.look_up_steps", wraps=look_up_steps) as table_mock:
        # These lengths tabulate at the largest stride, at a smaller one, and at every step.
        for length in (400, 4000, 2**20):
            actual = sample_delays(emitter, efficiency, (1, length))[0, :4000]
            assert np.abs(actual - expected[:length]).max() < 1e-6
    assert table_mock.call_count == 3


def test_the_critically_damped_drive_gives_a_gamma_distribution():
    """Here the no-jump Hamiltonian cannot be diagonalized."""
    assert (
        stats.kstest(
            sample_delays(create_two_level_emitter(0, 0.25)).ravel(), stats.gamma(3, scale=2).cdf
        ).pvalue
        > 1e-3
    )


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.floats(0, 10), st.floats(0.05, 10), st.floats(-4, 0))
def test_the_mean_delay_is_that_of_the_steady_state(delta, omega, log_efficiency):
    rate = 10**log_efficiency * omega**2 / (delta**2 + 0.25 + 2 * omega**2)
    delays = sample_delays(create_two_level_emitter(delta, omega), 10**log_efficiency, shape=(2, 10_000))
    assert create_click_process(
        create_two_level_emitter(delta, omega), 10**log_efficiency
    ).rate == pytest.approx(rate)
    assert delays.mean() * rate == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize("efficiency", [1.0, 0.3])
def test_two_level_delays_agree_with_mcsolve(efficiency):
    lowering = qutip.destroy(2)
    hamiltonian = 0.8 * lowering.dag() * lowering + lowering + lowering.dag()
    collapse = [np.sqrt(efficiency) * lowering, np.sqrt(1 - efficiency) * lowering]
    expected = simulate_mcsolve_delays(hamiltonian, collapse, [0], 12_000, seed=1)
    assert (
        stats.ks_2samp(sample_delays(create_two_level_emitter(0.8, 1.0), efficiency).ravel(), expected).pvalue
        > 1e-3
    )
    assert (
        stats.ks_2samp(sample_delays(create_two_level_emitter(0.8, 0.6), efficiency).ravel(), expected).pvalue
        < 1e-3
    )


def test_correlated_delays_agree_with_mcsolve():
    """A cascade with both photons detected alternates between a long and a short delay."""
    decays = [qutip.projection(3, level, level + 1) for level in range(2)]
    drive = 0.3 * (qutip.projection(3, 0, 2) + qutip.projection(3, 2, 0))
    collapse = [2 * decays[0], decays[1]]
    emitter = Emitter(drive, collapse, detected=[0, 1])
    assert not create_click_process(emitter, 1.0).resets
    actual, expected = (
        sample_delays(emitter, shape=(200, 500)),
        simulate_mcsolve_delays(drive, collapse, [0, 1], 12_000, seed=2),
    )
    assert stats.ks_2samp(actual[:, ::5].ravel(), expected).pvalue > 1e-3
    correlation = stats.spearmanr(actual[:, 1:].ravel(), actual[:, :-1].ravel()).statistic
    assert correlation < -0.5
    assert correlation == pytest.approx(stats.spearmanr(expected[1:], expected[:-1]).statistic, abs=0.03)


def test_delays_are_independent_of_the_detuning_sign():
    assert sample_delays(create_two_level_emitter(-1.3, 1.0)) == pytest.approx(
        sample_delays(create_two_level_emitter(1.3, 1.0))
    )


def test_rabi_is_twice_omega():
    assert np.array_equal(
        sample_delays(create_two_level_emitter(1.0, rabi=2.0)),
        sample_delays(create_two_level_emitter(1.0, omega=1.0)),
    )


LOWERING = [[0, 1], [0, 0]]
PAULI_X = [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("emitter", "message"),
    [
        (Emitter(np.zeros((2, 2)), [LOWERING], [0]), "goes dark"),
        (
            Emitter(np.pad(PAULI_X, (0, 1)), [np.pad(LOWERING, (0, 1)), np.eye(3, k=-1) * [0, 1, 0]], [0]),
            "goes dark",
        ),
        (Emitter(LOWERING, [LOWERING], [0]), "not Hermitian"),
        (Emitter(PAULI_X, [np.eye(3)], [0]), "of one size"),
        (Emitter(PAULI_X, [LOWERING], [1]), "distinct indices"),
        (Emitter(PAULI_X, [LOWERING, LOWERING], [True, False]), "distinct indices"),
        (Emitter(PAULI_X, [np.full((2, 2), np.nan)], [0]), "NaN"),
        (Emitter([PAULI_X, "cos(t)"], [LOWERING], [0]), "constant matrices"),
        (Emitter(np.eye(1025), [np.eye(1025)], [0]), "at most"),
    ],
)
def test_invalid_emitters_are_rejected(emitter, message):
    with pytest.raises(PhotonestError, match=message):
        sample_delays(emitter)
