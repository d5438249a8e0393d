"""The modulation, ports, local oscillator and tracked quantity of an experiment file."""

import math
import re

import pytest

from experiments import make_experiment
from photonest.calibration.diagnostics import get_physical_limits
from photonest.drift.bin_distributions import extend_range
from photonest.experiment.examples import EXAMPLES
from photonest.experiment.load import load_experiment, parse_experiment
from photonest.model.marking import Marking, Modulation
from photonest.support.errors import PhotonestError

DITHER = {"parameter": "delta", "amplitude": 0.5, "period": 1000.0}
SIGNED = {"delta": {"estimate": [-2, 2]}}
TRACKED = {"efficiency": {"tracked": [0.1, 0.2]}}
LADDER = """
import numpy as np
def emitter(delta, omega, delta_tracked=0.0, levels: int = 3):
    lower, upper = np.diag([1.0, 0], 1), np.diag([0, 1.0], 1)
    return np.diag([0, delta, delta]) + omega * (lower + upper + lower.T + upper.T), [lower, upper], {}
"""


def make_ladder_experiment(directory, detected="[[0], [1]]", system=None, **sections):
    (directory / "ladder.py").write_text(LADDER.format(detected))
    return make_experiment(directory, system={"emitter": "ladder.py:emitter"} | (system or {}), **sections)


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"modulation": DITHER | {"parameter": "Delta"}}, "the nearest valid choice is 'delta'"),
        ({"modulation": DITHER | {"parameter": "dead_time"}}, "a continuous quantity of the emitter"),
        ({"modulation": DITHER | {"parameter": "gamma"}}, "that has a value under [system]"),
        ({"modulation": DITHER | {"amplitude": 0}}, "modulation.amplitude = 0 is not valid; it must be pos"),
        ({"modulation": DITHER | {"period": -1}}, "modulation.period = -1 is not valid; it must be positive"),
        ({"modulation": DITHER | {"amplitude": {"estimate": [0, 1]}}}, "must be a finite number"),
        ({"modulation": DITHER | {"Period": 1}}, "the nearest valid choice is 'period'"),
        ({"modulation": {"parameter": "delta", "period": 1e3}}, "modulation.amplitude is missing"),
        ({"modulation": DITHER | {"parameter": "omega", "amplitude": 1.0}}, "minus modulation.amplitude"),
        ({"modulation": DITHER | {"period": 300}}, "100 times the emitter's slowest relaxation time"),
        ({"modulation": DITHER, "detector": {"dead_time": {"nuisance": [1, 6]}}}, "dead time plus"),
        ({"modulation": DITHER, "detector": {"ports": 2, "dead_time_2": 6}}, "dead time plus"),
        ({"modulation": DITHER, "detector": {"afterpulsing": 0.1, "afterpulse_time": 6}}, "afterpulse time"),
        ({"system": SIGNED}, 'add [modulation] with parameter = "delta"'),
        ({"system": SIGNED, "modulation": DITHER | {"parameter": "omega"}}, "never on its sign"),
        ({"system": SIGNED, "detector": {"ports": 2}}, "never on its sign"),
        ({"system": SIGNED | {"lo_amplitude": 0.5, "lo_phase": -math.pi / 2}}, "never on its sign"),
        ({"system": SIGNED | {"lo_amplitude": 0.5, "lo_phase": {"nuisance": [0, 2]}}}, "never on its sign"),
        ({"system": SIGNED | {"lo_amplitude": 0.5, "lo_phase": {"nuisance": [0, 6]}}}, "never on its sign"),
        ({"system": SIGNED | {"lo_amplitude": {"nuisance": [0, 0.5]}}}, "never on its sign"),
        ({"system": {"lo_amplitude": 0.5, "lo_phase": 90}}, "(in radians)"),
        ({"system": {"lo_phase": 1.0}}, "no effect without system.lo_amplitude"),
        ({"system": {"ports": 2}}, "it belongs under [detector]"),
        ({"detector": {"dead_time_2": 1}}, "needs detector.ports = 2"),
        ({"detector": {"ports": 2, "detectors": 1}}, "needs two detectors"),
        ({"detector": {"ports": 3}}, "the nearest valid value is 2"),
        ({"detector": {"ports": 2, "efficiency_2": 0.5, "efficiency_ratio": 0.5}}, "only one of"),
        ({"detector": TRACKED | {"ports": 2, "efficiency_ratio": 6}}, "the nearest valid value is 5"),
        ({"detector": TRACKED, "system": {"omega": {"tracked": [1, 2]}}}, "not omega and efficiency"),
        ({"detector": TRACKED, "bits": {"activations": 7}}, "the nearest valid value is 8"),
    ],
)
def test_invalid_sections_name_their_cause(sections, message):
    with pytest.raises(PhotonestError, match=re.escape(message)):
        make_experiment(**sections)


@pytest.mark.parametrize(
    ("feature", "name"),
    [
        ({"modulation": DITHER}, "[modulation]"),
        ({"detector": {"ports": 2}}, "detector.ports = 2"),
        ({"detector": TRACKED}, "the tracked quantity efficiency"),
    ],
)
@pytest.mark.parametrize(
    ("conflict", "key"),
    [
        ({"system": {"start": "ground"}}, "system.start"),
        ({"network": {"kind": "histogram"}}, "network.kind"),
        ({"training": {"fixed_set": True}}, "training.fixed_set"),
        ({"training": {"adversarial": 0.1}}, "training.adversarial"),
        ({"recordings": [{"file": "run.csv", "delta": 1.0}]}, "[[recordings]]"),
    ],
)
def test_unsupported_training_is_refused(feature, name, conflict, key):
    with pytest.raises(PhotonestError, match=f"{re.escape(key)}.*{re.escape(name)}"):
        make_experiment(**feature, **conflict)


def test_the_suggested_period_is_valid():
    system = {"lifetime": "26.2 ns", "omega": "3 MHz"}
    with pytest.raises(PhotonestError, match="too short") as error:
        make_experiment(system=system, modulation=DITHER | {"period": "1 us"})
    period = str(error.value).rpartition("value is ")[2]
    modulation = make_experiment(
        system=system, modulation=DITHER | {"period": period}
    ).apparatus.marking.modulation
    assert 300 < modulation.period < 405  # The coherence decays in 2 lifetimes at most.


@pytest.mark.parametrize(
    "sections",
    [
        {"modulation": DITHER},
        {"system": {"lo_amplitude": 0.5}},
        {"system": {"lo_amplitude": 0.5, "lo_phase": {"nuisance": [2, 4]}}, "detector": {"ports": 2}},
        {
            "system": {"lo_amplitude": 0.5, "lo_phase": math.pi / 2},
            "modulation": DITHER | {"parameter": "lo_phase", "amplitude": math.pi / 2},
        },
    ],
)
def test_every_rule_allows_a_signed_detuning(sections):
    experiment = make_experiment(**sections)
    apparatus, [delta] = experiment.apparatus, experiment.apparatus.estimated
    assert delta.low == 0 and not delta.low_is_natural
    assert experiment.make_setting({"delta": "-1.5"})["delta"] == -1.5
    assert extend_range(apparatus, delta).low == -1.05
    assert get_physical_limits(apparatus, delta)[0] < -1000
    make_experiment(**sections | {"system": sections.get("system", {}) | SIGNED})


def test_a_modulated_drive_is_valid_in_both_phases_and_gives_no_sign():
    experiment = make_experiment(modulation=DITHER | {"parameter": "omega"})
    assert experiment.apparatus.estimated[0].low_is_natural
    for values in ({"delta": -1}, {"omega": 0.4}):
        with pytest.raises(PhotonestError, match="nearest valid value"):
            experiment.make_setting(values)


def test_the_examples_have_their_marks_in_the_models_units():
    atom, homodyne = (load_experiment(EXAMPLES[name]) for name in ("dithered_atom", "homodyne"))
    amplitude, period = pytest.approx(2 * math.pi * 4e6 * 26.2e-9), pytest.approx(200e-6 / 26.2e-9)
    assert atom.apparatus.marking == Marking(Modulation("delta", amplitude, period), 1)
    assert [parameter.name for parameter in atom.apparatus.tracked] == ["efficiency"]
    detector = homodyne.apparatus.get_detector(homodyne.make_setting({"efficiency": "2 %"}))
    assert homodyne.apparatus.marking == Marking(None, 2)
    assert (*detector.efficiencies, *detector.dead_times) == pytest.approx(
        (0.02, 0.017, 24 / 26.2, 30 / 26.2)
    )
    for experiment in (atom, homodyne):
        assert parse_experiment(experiment.get_content()).apparatus == experiment.apparatus


def test_a_users_emitter_assigns_its_decays_to_ports(tmp_path):
    detector = {"ports": 2, "efficiency": 0.5, "efficiency_2": {"tracked": [0.1, 0.3]}}
    for detected, expected in [
        ("[[1], [0]]", [[0, 0.5], [0.2, 0]]),
        ("[[0, 1], [1]]", [[0.5, 0.25], [0, 0.1]]),
        ("[0]", [[0.25, 0], [0.1, 0]]),
    ]:
        apparatus = make_ladder_experiment(tmp_path, detected, detector=detector).apparatus
        efficiencies = apparatus.get_detector(apparatus.midpoint).efficiencies
        probabilities = apparatus.create_emitter_at(apparatus.midpoint).get_click_probabilities(*efficiencies)
        assert probabilities.tolist() == [pytest.approx(row) for row in expected]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs detector.ports = 2"),
        ({"detected": "[[0], []]"}, "one non-empty list for each of 2 ports"),
        ({"detected": "[[0], [1], [0]]"}, "one non-empty list for each of 2 ports"),
        ({"detected": "[[0], [2]]", "detector": {"ports": 2}}, "distinct indices among the 2"),
        ({"system": {"levels": 3}, "modulation": DITHER | {"parameter": "levels"}}, "a continuous quantity"),
        ({"detected": "[0]", "system": {"delta_tracked": {"tracked": [0, 1]}}}, "column 'delta_tracked'"),
    ],
)
def test_invalid_user_emitters_are_refused(tmp_path, arguments, message):
    with pytest.raises(PhotonestError, match=re.escape(message)):
        make_ladder_experiment(tmp_path, **arguments)
