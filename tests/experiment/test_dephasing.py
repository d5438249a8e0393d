import numpy as np
import pytest
import qutip

from experiments import make_experiment
from photonest.support.errors import PhotonestError

LAB_UNITS = {
    "lifetime": {"nuisance": ["20 ns", "30 ns"]},
    "delta": {"estimate": [0, "9 MHz"]},
    "omega": "5 MHz",
}


@pytest.mark.parametrize(
    "system",
    [
        {"dephasing_rate": 0.5},
        {"dephasing_rate": {"estimate": [0, 1]}},
        {"dephasing_rate": {"nuisance": [0.25, 0.75]}},
        {"t2": 1.0},
        {"t2": {"estimate": [0.5, 1.5]}},
        {"t2": {"nuisance": [0.5, 1.5]}},
    ],
)
def test_coherence_decay_and_click_rate_match_qutip(system):
    apparatus = make_experiment(system=system).apparatus
    hamiltonian, collapse = apparatus.create_emitter_at(apparatus.midpoint).get_matrices()
    superposition = (qutip.basis(2, 0) + qutip.basis(2, 1)).unit()
    state = qutip.mesolve(qutip.qzero(2), superposition, [0, 1], list(map(qutip.Qobj, collapse))).states[-1]
    assert abs(state[0, 1]) == pytest.approx(np.exp(-(0.5 + 0.5)) / 2, rel=1e-4)
    steady_state = qutip.steadystate(qutip.Qobj(hamiltonian), [qutip.destroy(2), 0.5 * qutip.sigmaz()])
    delays = apparatus.simulate(apparatus.midpoint, 1, 100_000, np.random.default_rng(0))
    assert 1 / delays.mean() == pytest.approx(steady_state[1, 1].real, rel=0.01)


def test_lifetime_range_varies_the_decay_rate_about_its_midpoint():
    ranged, fixed = (
        make_experiment(system=LAB_UNITS),
        make_experiment(system=LAB_UNITS | {"lifetime": "21 ns"}),
    )
    assert ranged.lifetime_s == pytest.approx(25e-9)
    rate = ranged.apparatus.get_process(ranged.make_setting({"lifetime": "21 ns"})).rate / 25
    assert rate == pytest.approx(fixed.apparatus.get_process(fixed.apparatus.midpoint).rate / 21)


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        (
            {"system": {"t2": {"nuisance": [1, 2.5]}}},
            "T2 cannot exceed 2 / gamma; the nearest valid value is 2",
        ),
        ({"system": {"t2": 1, "dephasing_rate": 1}}, "give the dephasing once"),
        ({"detector": {"cable_offset": 0.1}}, "needs detector.detectors = 2"),
        ({"system": LAB_UNITS | {"gamma": "6 MHz"}}, "remove system.gamma"),
        ({"system": LAB_UNITS | {"omega": 1.0}}, "system.omega = 1.0 needs a unit"),
    ],
)
def test_invalid_values_are_refused_at_load(sections, message):
    with pytest.raises(PhotonestError, match=message):
        make_experiment(**sections)
