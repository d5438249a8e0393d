"""The likelihood with phases and channels, against QuTiP and the sampler."""

from dataclasses import replace

import numpy as np
import pytest
import qutip
from scipy import stats
from scipy.linalg import expm

from apparatuses import make_apparatus
from filter_oracle import compute_qutip_port_log_likelihood
from photonest.likelihood import distribution, quantum_filter
from photonest.likelihood.distribution import DelayDistribution, compute_marked_probabilities
from photonest.likelihood.quantum_filter import compute_log_likelihood, has_independent_delays
from photonest.likelihood.reduction import compute_reduced_log_likelihood, measure_reduction_error
from photonest.model.marking import Marking, Modulation
from photonest.physics.emitters import create_emitter, create_two_level_emitter
from photonest.support.errors import PhotonestError

DITHER = Modulation("delta", 0.6, 500.0)
HOMODYNE = {"lo_amplitude": 0.6, "lo_phase": 0.4, "efficiency": 0.8, "efficiency_2": 0.5}
NOISE = {"background": 0.05, "dark_counts_2": 0.04, "afterpulsing": 0.1, "afterpulse_time": 0.7}
TIMING = {"jitter": 0.02, "tick": 0.02, "cable_offset": 0.05}


def make_ladder_emitter(delta, omega):
    """Each detector sees one transition of a driven ladder."""
    lower, upper = np.diag([1.0, 0], 1), np.diag([0, 0.8], 1)
    hamiltonian = np.diag([0, delta, 0.5 * delta]) + omega * (lower + upper + lower.T + upper.T)
    return create_emitter(hamiltonian, [lower, upper], [[0], [1]])


def make_marked(modulation=None, channel_count=2, emitter=create_two_level_emitter, **fixed):
    return replace(make_apparatus(emitter, **fixed), marking=Marking(modulation, channel_count))


@pytest.mark.parametrize(
    "fixed",
    [
        HOMODYNE,
        HOMODYNE | NOISE | {"dead_time": 0.6, "dead_time_2": 2.5},
        HOMODYNE | NOISE | {"dead_time": 1.5, "dead_time_2": 0.0},
        {"emitter": make_ladder_emitter, "efficiency_ratio": 0.7, "dead_time": 1.2},
    ],
)
def test_the_port_filter_equals_qutip(fixed):
    apparatus = make_marked(**fixed)
    setting = apparatus.midpoint
    delays, marks, _ = apparatus.simulate_marked(setting, 4, 6, np.random.default_rng(0))
    emitter, detector = apparatus.create_emitter_at(setting), apparatus.get_detector(setting)
    expected = [
        compute_qutip_port_log_likelihood(emitter, detector, *record)
        for record in zip(delays, marks, strict=True)
    ]
    assert compute_log_likelihood(apparatus, setting, delays, marks) == pytest.approx(expected, abs=1e-7)


def test_the_split_step_filter_has_ports(monkeypatch):
    apparatus = make_marked(emitter=make_ladder_emitter, efficiency=0.6, dead_time=0.5, dead_time_2=1.0)
    delays, marks, _ = apparatus.simulate_marked(apparatus.midpoint, 4, 8, np.random.default_rng(0))
    expected = compute_log_likelihood(apparatus, apparatus.midpoint, delays, marks)
    monkeypatch.setattr(distribution, "MAX_DENSITY_LEVELS", 2)
    assert not quantum_filter.has_density_form(apparatus)
    assert compute_log_likelihood(apparatus, apparatus.midpoint, delays, marks) == pytest.approx(
        expected, abs=0.1
    )


def test_a_click_in_its_own_dead_time_is_impossible():
    apparatus = make_marked(**HOMODYNE, dead_time=0.5, dead_time_2=2.0)
    delays, marks = np.tile([5.0, 1.0], (2, 1)), np.array([[0, 0], [1, 1]])
    possible, impossible = compute_log_likelihood(apparatus, apparatus.midpoint, delays, marks)
    assert possible > -10
    assert impossible < -600


@pytest.mark.parametrize(
    ("channel_count", "fixed"), [(1, {}), (1, NOISE | {"dead_time": 0.5}), (2, HOMODYNE)]
)
def test_the_phases_are_separate_streams(channel_count, fixed):
    apparatus = make_marked(DITHER, channel_count, **fixed)
    unmodulated, setting = replace(apparatus, marking=Marking(None, channel_count)), apparatus.midpoint
    delays, marks, _ = apparatus.simulate_marked(setting, 5, 60, np.random.default_rng(1))
    phases, channels = np.divmod(marks, channel_count)
    assert len(set(phases.sum(axis=1))) > 1
    for function in (compute_log_likelihood, compute_reduced_log_likelihood):
        expected = np.zeros(len(delays))
        for row, phase in np.ndindex(len(delays), 2):
            if (mask := phases[row] == phase).any():
                shifted = setting | {"delta": setting["delta"] + (0.6, -0.6)[phase]}
                expected[row] += function(
                    unmodulated, shifted, delays[None, row, mask], channels[None, row, mask]
                )[0]
        assert function(apparatus, setting, delays, marks) == pytest.approx(expected)


@pytest.mark.parametrize("marks", [None, np.zeros((1, 3), int), np.full((1, 4), 2), np.full((1, 4), -1)])
def test_missing_or_invalid_marks_are_refused(marks):
    apparatus = make_marked(DITHER, 1)
    with pytest.raises(PhotonestError, match="`marks`"):
        compute_log_likelihood(apparatus, apparatus.midpoint, np.ones((1, 4)), marks)


@pytest.mark.parametrize(
    "apparatus",
    [
        make_marked(DITHER, 1, efficiency=0.5, dead_time=0.5),
        make_marked(**HOMODYNE),
        make_marked(DITHER, **HOMODYNE, **NOISE, dead_time=0.8, dead_time_2=3.0),
        make_marked(**HOMODYNE, **NOISE, **TIMING, dead_time=2.0, dead_time_2=1.7),
        make_marked(**HOMODYNE, **NOISE, dead_time=2.0, dead_time_2=0.0),
        make_marked(**HOMODYNE, dead_time_2=1.0, delay_jitter=0.3),
        make_marked(emitter=make_ladder_emitter, dead_time=1.0, dead_time_2=0.3),
    ],
)
def test_marked_probabilities_match_the_sampler(apparatus):
    edges, marking = np.append(0, np.geomspace(0.11, 15, 24)), apparatus.marking
    probabilities = compute_marked_probabilities(apparatus, apparatus.midpoint, edges)
    probabilities = probabilities.reshape(marking.phase_count, -1)
    assert probabilities.sum(axis=1) == pytest.approx(1)
    delays, marks, _ = apparatus.simulate_marked(apparatus.midpoint, 32, 8000, np.random.default_rng(2))
    bins = np.searchsorted(edges, delays + 1e-9) - 1 + len(edges) * marks.astype(int)
    counts = np.bincount(bins.ravel(), minlength=probabilities.size).reshape(probabilities.shape)
    expected = probabilities * counts.sum(axis=1, keepdims=True)
    is_filled = expected > 5
    assert counts[~is_filled].sum() <= 3 * expected[~is_filled].sum() + 5
    assert (
        stats.chi2.sf(((counts - expected)[is_filled] ** 2 / expected[is_filled]).sum(), is_filled.sum())
        > 1e-3
    )


def test_equal_ports_add_up_to_the_merged_detectors():
    fixed = {
        "efficiency": 0.7,
        "dead_time": 2.0,
        "background": 0.1,
        "afterpulsing": 0.1,
        "afterpulse_time": 1.0,
    }
    ports, merged = (
        DelayDistribution.from_setting(apparatus, apparatus.midpoint).compute_pair_probabilities(
            np.arange(30) / 4
        )
        for apparatus in (make_marked(**fixed, **TIMING), make_apparatus(detectors=2, **fixed, **TIMING))
    )
    assert np.vstack([ports[0] + ports[3], ports[1:3]]) == pytest.approx(merged, abs=2e-5)


def test_small_timing_noise_barely_changes_the_port_likelihood():
    apparatus = make_marked(**HOMODYNE, **NOISE, dead_time=1.0, dead_time_2=1.6)
    noisy_setting = apparatus.midpoint | {"jitter": 0.01}
    delays, marks, _ = apparatus.simulate_marked(noisy_setting, 200, 30, np.random.default_rng(3))
    noisy, ideal = (
        compute_log_likelihood(apparatus, s, delays, marks) for s in (noisy_setting, apparatus.midpoint)
    )
    assert noisy.min() > -150
    assert np.median(np.abs(noisy - ideal)) < 0.02


def test_delays_are_independent_only_if_each_port_resets_the_emitter():
    split = make_marked(DITHER, efficiency=0.8, efficiency_2=0.3)
    assert has_independent_delays(split)
    assert measure_reduction_error(split, 48) == 0
    assert not has_independent_delays(make_marked(dead_time_2=1.0))
    assert not has_independent_delays(make_marked(**HOMODYNE))
    assert measure_reduction_error(make_marked(**HOMODYNE), 48) > 0.01


@pytest.mark.parametrize(("efficiency", "max_error"), [(1.0, 0.007), (0.02, 0.007)])
@pytest.mark.parametrize("delta", [0.0, 0.5, 1.0, 2.0])
def test_the_clock_of_each_phase_is_accurate_at_the_shortest_period(delta, efficiency, max_error):
    """The reference is the periodic steady state of the time-dependent master equation, with no sampling."""
    omega, amplitude, step = 0.5, 0.6, 0.25
    apparatus = make_marked(Modulation("delta", amplitude, 1.0), 1, omega=omega, efficiency=efficiency)
    setting = apparatus.midpoint | {"delta": delta}
    processes = [apparatus.get_process(values) for values in apparatus.get_phase_values(setting)]
    half_period = 100 * max(process.relaxation_time for process in processes)
    step_count = round(half_period / step)
    step, edges = half_period / step_count, np.arange(40) * step * round(0.5 / efficiency**0.8 / step)
    expected = compute_switched_probabilities(
        [delta + amplitude, delta - amplitude], omega, efficiency, step, step_count, edges
    )
    error = np.abs(compute_marked_probabilities(apparatus, setting, edges) - expected).sum(axis=1) / 2
    print(f"delta {delta}, efficiency {efficiency}: total variation distance {error.max():.2g}")
    assert 1e-6 < error.max() < max_error


def compute_switched_probabilities(detunings, omega, efficiency, step, step_count, edges):
    """The distribution of delays on each phase's clock, if the detuning switches every `step_count` steps."""
    lower = qutip.destroy(2)
    generators = [
        qutip.liouvillian(delta * lower.dag() * lower + omega * qutip.sigmax(), [lower]).full()
        for delta in detunings
    ]
    jump, trace = efficiency * qutip.sprepost(lower, lower.dag()).full(), np.eye(2).ravel()
    rows = []
    for own, other in (generators, generators[::-1]):
        pause = expm(other * step * step_count)
        state = pause @ trace / 2
        state, states = expm(own * step / 2) @ state, []
        free_step, silent_step, silent_half = (expm(g * step) for g in (own, own - jump, (own - jump) / 2))
        for _ in range(step_count):
            states.append(jump @ state)
            state = free_step @ state
        # Each column follows a click at the center of one step. The clock skips the other phase.
        states, survivals = np.transpose(states), []
        for index in range(round(edges[-1] / step) + 1):
            survivals.append((trace @ states).real.sum())
            column = -(index + 1) % step_count
            switched = silent_half @ pause @ silent_half @ states[:, column]
            states = silent_step @ states
            states[:, column] = switched
        rows.append(
            -np.diff(np.array(survivals)[np.round(edges / step).astype(int)], append=0) / survivals[0]
        )
    return np.array(rows)


def test_the_score_is_unbiased_on_windows_of_a_modulated_stream():
    """A stream's first window lacks the delay that straddles its start, which shifts the rate's score."""
    apparatus = make_marked(DITHER, 1, efficiency=0.1)
    delays, marks, _ = apparatus.simulate_marked(apparatus.midpoint, 4000, 96, np.random.default_rng(0))
    biases = []
    for window in (np.s_[:, :48], np.s_[:, 48:]):
        lower, upper = (
            compute_log_likelihood(
                apparatus, apparatus.midpoint | {"efficiency": x}, delays[window], marks[window]
            )
            for x in (0.0999, 0.1001)
        )
        biases.append(np.mean(upper - lower) / np.std(upper - lower))
    print(f"bias of the first and second window: {np.round(biases, 3)}")
    assert biases == pytest.approx([48**-0.5, 0], abs=0.05)
