import numpy as np
import pytest
import qutip
from scipy import linalg, stats

from experiments import make_experiment
from photonest.physics import jumps, trajectories, vectors
from photonest.physics.clicks import ClickProcess, create_density_process
from photonest.physics.emitters import Emitter, create_optomechanical_emitter, create_two_level_emitter
from photonest.physics.sampler import create_click_process
from photonest.physics.trajectories import Trajectories
from photonest.support.errors import PhotonestError
from physics_oracles import build_qutip_optomechanics, make_two_level_cdf, simulate_mcsolve_delays

pytestmark = pytest.mark.slow


def make_trajectories(emitter, efficiency=1.0, start="steady"):
    return Trajectories(*emitter.get_matrices(), emitter.get_click_probabilities(efficiency), start)


def draw_delays(process, streams, length, seed=0):
    return process.sample(streams, length, np.random.default_rng(seed))


def assert_mean(streams, expected, tolerance=0.0):
    """Within four standard errors, taken from the scatter of independent streams."""
    means = streams.mean(axis=1)
    assert abs(means.mean() - expected) < 4 * stats.sem(means) + tolerance * expected


def make_benchmark_process(delta, start="steady"):
    emitter = create_optomechanical_emitter(delta, cavity_levels=4, phonon_levels=16)
    return create_click_process(emitter, 0.9, start, check_cutoffs=False)


def test_the_vector_arithmetic_matches_numpy():
    rng = np.random.default_rng(0)
    matrix, psi = rng.normal(size=(45, 45, 2)) @ [1, 1j], rng.normal(size=(45, 2)) @ [1, 1j]
    state, out = vectors.pack_state(psi), vectors.pack_state(0 * psi)
    vectors.multiply_matrix(vectors.pack_matrix(matrix), 0, state, out, np.zeros(64, dtype=np.float32))
    assert out == pytest.approx(vectors.pack_state(matrix @ psi), abs=3e-5)
    vectors.apply_diagonals(vectors.pack_diagonals(np.stack([0 * matrix, matrix.T])), 1, state, out)
    assert out == pytest.approx(vectors.pack_state(matrix.T @ psi), abs=3e-5)
    rates, cycles = 10 ** rng.uniform(-6, 0, 45), rng.normal(0, 100, 45)
    vectors.evolve_modes(state, vectors.pad_vector(rates), vectors.pad_vector(cycles), 1234.5, out)
    exact = np.exp((2j * np.pi * cycles - rates / 2) * 1234.5) * psi
    assert out == pytest.approx(vectors.pack_state(exact), abs=2e-5)


@pytest.mark.parametrize(
    ("delta", "omega", "cdf"),
    [
        (2.1, 1, make_two_level_cdf(2.1, 1)),
        (0.3, 0.26, make_two_level_cdf(0.3, 0.26)),
        (0, 0.2501, make_two_level_cdf(0, 0.2501)),
        (0, 0.25, stats.gamma(3, scale=2).cdf),
    ],
    ids=["detuned", "weak", "near the exceptional point", "on it"],
)
def test_a_pure_state_follows_the_closed_form(delta, omega, cdf):
    assert (
        stats.kstest(
            draw_delays(make_trajectories(create_two_level_emitter(delta, omega)), 1, 100_000)[0], cdf
        ).pvalue
        > 1e-3
    )


@pytest.mark.parametrize("start", ["steady", "ground"])
def test_the_two_forms_agree_on_correlated_delays_and_on_the_first(start):
    emitter = create_optomechanical_emitter(-2.83, cavity_levels=2, phonon_levels=3, gamma_m=0.03)
    density = create_density_process(*emitter.get_matrices(), emitter.get_click_probabilities(0.6), start, ())
    actual, expected = (
        draw_delays(make_trajectories(emitter, 0.6, start), 6000, 4),
        draw_delays(density, 6000, 4, seed=1),
    )
    for statistic in (lambda d: d[:, 0], lambda d: d[:, 3], lambda d: d[:, 0] / d[:, 1], lambda d: d.sum(1)):
        assert stats.ks_2samp(statistic(actual), statistic(expected)).pvalue > 1e-3


def test_the_first_delay_from_the_ground_state_follows_the_master_equation():
    hamiltonian, (detected, *undetected) = build_qutip_optomechanics(-5.66, 4, 16)
    no_click = qutip.liouvillian(hamiltonian, [detected, *undetected]) - qutip.sprepost(
        detected, detected.dag()
    )
    times, ground = np.linspace(0, 30, 61), qutip.fock_dm([4, 16], [0, 0])
    options = {"normalize_output": False, "nsteps": 10**5}
    survival = [rho.tr().real for rho in qutip.mesolve(no_click, ground, times, options=options).states]
    for start, should_agree in (("ground", True), ("steady", False)):
        first_delays = draw_delays(make_benchmark_process(-5.66, start), 20_000 if should_agree else 1000, 1)
        max_error = np.abs((first_delays > times).mean(axis=0) - survival).max()
        assert (max_error < 1.95 / np.sqrt(len(first_delays))) == should_agree


@pytest.mark.parametrize("delta", [0, -2.83, -8.49])
def test_the_click_rate_is_that_of_qutips_steady_state(delta):
    hamiltonian, collapse = build_qutip_optomechanics(delta, 4, 16)
    rate = qutip.expect(collapse[0].dag() * collapse[0], qutip.steadystate(hamiltonian, collapse))
    assert_mean(draw_delays(make_benchmark_process(delta), 30, 1000), 1 / rate)
    assert make_benchmark_process(delta).rate == pytest.approx(rate, rel=0.3)


@pytest.mark.parametrize(("delta", "rate"), [(0, 0.0264), (-8.49, 0.0697), (-10, 0.0306)])
def test_the_default_cutoffs_give_the_converged_click_rates(delta, rate):
    assert_mean(
        draw_delays(create_click_process(create_optomechanical_emitter(delta), 0.9), 20, 300),
        1 / rate,
        tolerance=0.01,
    )


@pytest.mark.parametrize("rank", [0, 1, 12])
def test_the_rate_bounds_hold_for_every_state(rank):
    rng = np.random.default_rng(rank)
    factor = rng.normal(size=(rank, 12, 2)) @ [1, 1j] * 10 ** rng.uniform(-4, 0, 12)
    factor[:, 3] = 0
    bounds = trajectories._compute_rate_bounds(factor, 10 ** rng.uniform(-9, 0, 12))
    assert np.linalg.eigvalsh(np.diag(bounds) - factor.conj().T @ factor)[0] >= -1e-12 * bounds.max()


def test_optomechanical_delays_agree_with_mcsolve():
    expected = simulate_mcsolve_delays(
        *build_qutip_optomechanics(-5.66, 4, 16), [0], 80_000, seed=1, method="diag"
    )
    actual = draw_delays(make_benchmark_process(-5.66), 1, 40_000)[0]
    for statistic in (lambda d: d[::3], lambda d: np.minimum(d[1:], d[:-1])[::3]):
        assert stats.ks_2samp(statistic(actual), statistic(expected)).pvalue > 1e-3
    assert stats.ks_2samp(draw_delays(make_benchmark_process(-4.5), 1, 10_000)[0], expected).pvalue < 1e-3
    correlations = [stats.spearmanr(delays[1:], delays[:-1]).statistic for delays in (actual, expected)]
    assert correlations[0] == pytest.approx(correlations[1], abs=0.06)


def make_driven_cavity(drive, levels):
    a = qutip.destroy(levels)
    return Emitter(drive * (a + a.dag()), [a], [0])


def test_a_bright_cavity_whose_modes_cancel_gives_poisson_delays():
    delays = draw_delays(create_click_process(make_driven_cavity(2.0, 50), 1.0), 1, 20_000)[0]
    assert stats.kstest(delays, stats.expon(scale=1 / 16).cdf).pvalue > 1e-3


@pytest.mark.parametrize("levels", [5, 18], ids=["density matrix", "pure state"])
def test_a_users_truncated_oscillator_is_rejected_unless_unchecked(levels):
    with pytest.raises(PhotonestError, match=f"cut off at {levels} levels needs more"):
        draw_delays(create_click_process(make_driven_cavity(2.0, levels), 1.0), 1, 5000)
    draw_delays(create_click_process(make_driven_cavity(2.0, levels), 1.0, check_cutoffs=False), 1, 5000)
    draw_delays(create_click_process(make_driven_cavity(0.1, levels), 1.0), 1, 5000)


def test_the_top_level_of_a_spin_is_no_truncation():
    spin = Emitter(5 * qutip.jmat(2, "x"), [qutip.jmat(2, "-").dag()], [0])
    assert draw_delays(create_click_process(spin, 1.0), 1, 100).min() > 0


def test_the_form_follows_the_size_and_the_efficiency():
    def get_process_type(levels, efficiency):
        return type(create_click_process(make_driven_cavity(0.1, levels), efficiency))

    assert [
        get_process_type(8, 1),
        get_process_type(12, 1),
        get_process_type(12, 1e-3),
        get_process_type(25, 1e-3),
    ] == [ClickProcess, Trajectories] * 2


def test_a_pure_state_with_an_absorbing_state_is_rejected():
    shelving = Emitter(
        linalg.block_diag([[0, 1], [1, 0]], 0), [np.eye(3, k=1) * [0, 1, 0], np.eye(3, k=-1) * [0, 1, 0]], [0]
    )
    for emitter in (shelving, create_optomechanical_emitter(0, omega=0, cavity_levels=3, phonon_levels=10)):
        with pytest.raises(PhotonestError, match="goes dark"):
            draw_delays(make_trajectories(emitter), 1, 1000)
    with pytest.raises(PhotonestError, match=f"one of its jumps in {jumps.MAX_JUMPS_PER_CLICK:,}"):
        draw_delays(make_trajectories(create_two_level_emitter(0, 1), 1e-12), 1, 1)


SMALL_SYSTEM = {
    "emitter": "optomechanical",
    "delta": {"estimate": [-10, 0]},
    "cavity_levels": 4,
    "phonon_levels": 16,
}


def test_the_benchmarks_cutoffs_require_check_cutoffs_false():
    checked, unchecked = (
        make_experiment(system=SMALL_SYSTEM | keys).apparatus for keys in ({}, {"check_cutoffs": False})
    )
    rng = np.random.default_rng(0)
    with pytest.raises(PhotonestError, match=r"16 levels needs more.*check_cutoffs = false.*delta = 0"):
        checked.simulate(checked.get_values_at([1]), 4, 1024, rng)
    assert unchecked.simulate(unchecked.get_values_at([1]) | {"dead_time": 2}, 4, 64, rng).min() >= 2


@pytest.mark.parametrize(
    ("system", "detector", "message"),
    [
        ({"phonon_levels": 16.5}, {}, "one integer"),
        ({"phonon_levels": {"nuisance": [16, 20]}}, {}, "one integer"),
        ({"phonon_levels": 1000}, {}, "at most 1024, not 4000"),
        ({"bath_phonons": -1}, {}, "nearest valid value is 0"),
        ({"start": "grond"}, {}, "nearest valid choice is 'ground'"),
        ({"start": "ground"}, {"dead_time": 1}, "ideal records"),
    ],
)
def test_invalid_keys_are_rejected(system, detector, message):
    with pytest.raises(PhotonestError, match=message):
        make_experiment(system=SMALL_SYSTEM | system, detector=detector)
