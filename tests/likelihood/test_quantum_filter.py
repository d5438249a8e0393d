import numpy as np
import pytest

from apparatuses import make_apparatus, make_cascade_emitter, make_optomechanical_apparatus
from filter_oracle import compute_qutip_log_likelihood
from photonest.likelihood.quantum_filter import compute_log_likelihood, has_independent_delays
from physics_oracles import compute_two_level_density

AFTERPULSES = {"afterpulsing": 0.3, "afterpulse_time": 0.9}
LOSSY = {"efficiency": 0.6, "background": 0.1, "dark_counts": 0.02}


def compute_actual_and_expected(apparatus, setting, delays):
    emitter, detector = apparatus.create_emitter_at(setting), apparatus.get_detector(setting)
    expected = compute_qutip_log_likelihood(emitter, detector, delays, apparatus.start)
    return compute_log_likelihood(apparatus, setting, np.array([delays]))[0], expected


@pytest.mark.parametrize("background", [0.0, 1e-12], ids=["table", "filter"])
@pytest.mark.parametrize(("delta", "omega"), [(0.0, 1.0), (1.3, 1.0), (0.2, 0.1), (5.0, 2.0)])
def test_the_log_likelihood_equals_the_closed_form(delta, omega, background):
    apparatus = make_apparatus(omega=omega, background=background)
    setting = apparatus.midpoint | {"delta": delta}
    assert has_independent_delays(apparatus) == (not background)
    records = apparatus.simulate(setting, 8, 12, np.random.default_rng(0))
    expected = np.log(compute_two_level_density(records, delta, omega)).sum(axis=1)
    assert compute_log_likelihood(apparatus, setting, records) == pytest.approx(expected, abs=5e-3)


@pytest.mark.parametrize(
    "fixed",
    [
        {},
        LOSSY,
        LOSSY | {"dead_time": 0.5},
        LOSSY | {"dead_time": 1.0, "detectors": 2},
        LOSSY | AFTERPULSES | {"dead_time": 0.5},
        LOSSY | AFTERPULSES | {"dead_time": 1.0, "detectors": 2},
    ],
    ids=["ideal", "background", "dead time", "two detectors", "afterpulses", "every effect"],
)
def test_the_filter_equals_qutip_for_an_emitter_that_does_not_reset(fixed):
    apparatus = make_apparatus(make_cascade_emitter, **fixed)
    assert not has_independent_delays(apparatus)
    actual, expected = compute_actual_and_expected(apparatus, apparatus.midpoint, [2.3, 0.6, 0.7, 1.4])
    assert actual == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("fixed", [{}, {"efficiency": 0.5, "dead_time": 0.4}, LOSSY])
def test_the_likelihood_equals_qutip_with_dephasing(fixed):
    apparatus = make_apparatus(dephasing_rate=0.7, **fixed)
    actual, expected = compute_actual_and_expected(apparatus, apparatus.midpoint, [2.3, 0.6, 7.0, 1.4])
    assert actual == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("start", "fixed", "bound"),
    [
        ("ground", {}, 0.002),
        ("ground", {"background": 0.01, "dead_time": 1.0} | AFTERPULSES, 0.002),
        ("steady", {"gamma_m": 0.1}, 0.02),
    ],
)
def test_the_split_step_is_close_to_qutip(start, fixed, bound):
    apparatus = make_optomechanical_apparatus(3, 9, start, **fixed)
    actual, expected = compute_actual_and_expected(
        apparatus, apparatus.midpoint | {"delta": -2.8}, [6.0, 1.3, 11.0, 2.4]
    )
    assert actual == pytest.approx(expected, abs=bound)


def test_an_impossible_record_has_a_finite_and_negligible_likelihood():
    apparatus = make_apparatus(detectors=2, dead_time=1.0)
    records = np.array([[2.0, 0.6, 0.6, 2.0], [2.0, 0.3, 0.3, 2.0]])
    possible, impossible = compute_log_likelihood(apparatus, apparatus.midpoint, records)
    assert possible > -20 and -1e4 < impossible < -600
