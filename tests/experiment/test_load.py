import math
import re

import pytest

from experiments import TINY_TOML, make_experiment
from photonest.experiment.examples import EXAMPLES, copy_example
from photonest.experiment.load import load_experiment, parse_experiment
from photonest.support.errors import PhotonestError

LAB_UNITS = {"lifetime": "26 ns", "delta": {"estimate": [0, "10 MHz"]}, "omega": "5 MHz"}
CUSTOM_EMITTER = """
import qutip
def emitter(delta, omega, leak=0.0):
    lower = qutip.destroy(2)
    return delta * lower.dag() * lower + omega * (lower + lower.dag()), [lower, leak**0.5 * lower], [0]
"""


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"network": {"member": 3}}, "unknown key network.member; the nearest valid choice is 'members'"),
        ({"trainig": {"steps": 30}}, "unknown key trainig; the nearest valid choice is 'training'"),
        ({"system": {"Omega": 1.0}}, "unknown key system.Omega; the nearest valid choice is 'omega'"),
        ({"system": {"efficiency": 0.1}}, "system.efficiency; it belongs under [detector]"),
        ({"network": {"members": 0}}, "network.members = 0 is not valid; the nearest valid value is 1"),
        (
            {"network": {"hidden": [16, 999]}},
            "network.hidden = 999 is not valid; the nearest valid value is 256",
        ),
        ({"window": {"length": 47.6}}, "an integer, and the nearest is 48"),
        ({"window": {"length": 10**6}}, "the nearest valid value is 16384"),
        ({"window": {"length": [64, 16]}}, "write [16, 64]"),
        ({"window": 48}, "it is a section, written [window]"),
        ({"training": {"device": "gpu"}}, "training.device = 'gpu' is not valid; the nearest valid choice"),
        ({"training": {"records": 10**7}, "window": {"length": 1000}}, "the nearest valid value is 1000000"),
        ({"bits": {"weights": 10, "activations": 12}}, "the nearest valid value is 10"),
        ({"system": {"emitter": "two_level"}}, "the nearest valid choice is 'two-level'"),
        ({"system": {"delta": None}}, "system.delta is missing"),
        ({"system": {"delta": 1.0}}, "estimates 1 to 8 quantities, not 0"),
        ({"system": {"delta": [0, 2]}}, "write { estimate = [0, 2] }"),
        ({"system": {"delta": {"estimat": [0, 2]}}}, "the nearest valid choice is 'estimate'"),
        ({"system": {"delta": {"estimate": 2}}}, "it takes a range"),
        ({"system": {"delta": {"estimate": [2, 0]}}}, "write [0, 2]"),
        ({"system": {"delta": {"estimate": [1.0, 1.0000001]}}}, "is too narrow"),
        ({"system": {"delta": {"estimate": [0, 1e-120]}}}, "is too narrow"),
        ({"system": {"delta": {"estimate": [-2, 2]}}}, "never on its sign"),
        ({"system": {"omega": 0}}, "an undriven emitter is dark"),
        ({"system": {"omega": math.nan}}, "a finite number"),
        ({"system": {"rabi": 2.0}}, "give the drive once"),
        ({"system": {"omega": "5 MHz"}}, 'set system.lifetime, such as "26 ns"'),
        ({"system": {"lifetime": 26}}, "system.lifetime: '26' is not a time with a unit"),
        ({"system": LAB_UNITS | {"omega": "5 ns"}}, "system.omega: '5 ns' is not a frequency"),
        ({"system": LAB_UNITS | {"delta": {"estimate": [1, "9 MHz"]}}}, "a unit on one end only"),
        ({"system": LAB_UNITS, "detector": {"dead_time": 50}}, "detector.dead_time = 50 needs a unit"),
        (
            {"detector": {"efficiency": 10}},
            "detector.efficiency = 10 is not valid; the nearest valid value is 1",
        ),
        ({"detector": {"afterpulsing": 0.01}}, "needs detector.afterpulse_time"),
    ],
)
def test_invalid_key_or_value_is_reported_with_its_remedy(sections, message):
    with pytest.raises(PhotonestError, match=re.escape(message)):
        make_experiment(**sections)


@pytest.mark.parametrize("name", ["delta_sigma", "delta_mhz", "delta_sigma_mhz", "cause"])
def test_parameter_name_that_duplicates_an_output_column_is_rejected(tmp_path, name):
    (tmp_path / "e.py").write_text(CUSTOM_EMITTER.replace("leak", name))
    system = LAB_UNITS | {"emitter": "e.py:emitter", name: {"estimate": [0, 1]}}
    with pytest.raises(PhotonestError, match=f"'{name}'.*rename"):
        make_experiment(tmp_path, system=system)


def test_frequencies_are_angular_and_count_rates_are_not():
    detector = {"dark_counts": "5 MHz", "dead_time": "52 ns", "efficiency": "0,3 %"}
    apparatus = make_experiment(system=LAB_UNITS, detector=detector).apparatus
    assert apparatus.fixed["omega"] == pytest.approx(2 * math.pi * 5e6 * 26e-9)
    assert apparatus.estimated[0].high == pytest.approx(2 * math.pi * 10e6 * 26e-9)
    assert apparatus.fixed["dark_counts"] == pytest.approx(5e6 * 26e-9)
    assert apparatus.fixed["dead_time"] == pytest.approx(2)
    assert apparatus.fixed["efficiency"] == pytest.approx(0.003)


def test_any_quantity_can_be_estimated_or_a_nuisance():
    detector = {"efficiency": {"estimate": [0.1, 0.2]}, "jitter": {"nuisance": [0, 0.1]}}
    apparatus = make_experiment(system={"omega": {"nuisance": [0.9, 1.1]}}, detector=detector).apparatus
    assert [parameter.name for parameter in apparatus.estimated] == ["delta", "efficiency"]
    assert [parameter.name for parameter in apparatus.nuisances] == ["omega", "jitter"]


def test_custom_emitter_runs_from_its_experiment_and_never_from_a_bundle(tmp_path):
    (tmp_path / "custom.py").write_text(CUSTOM_EMITTER)
    experiment = make_experiment(tmp_path, system={"emitter": "custom.py:emitter", "leak": 1.0})
    assert experiment.apparatus.get_process(experiment.apparatus.midpoint).rate == pytest.approx(
        1 / (1.05**2 + 1 + 2)
    )
    with pytest.raises(PhotonestError, match="never runs"):
        parse_experiment(experiment.file.model_dump())


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import nothing_here", "failed to run: ModuleNotFoundError"),
        ("def other(): pass", "defines no function 'emitter'"),
        ("def emitter(delta, omega): return 1 / 0", "ZeroDivisionError"),
        ("def emitter(delta, omega, jitter=0): pass", "a reserved name"),
    ],
)
def test_invalid_emitter_is_reported(tmp_path, source, message):
    (tmp_path / "custom.py").write_text(source)
    with pytest.raises(PhotonestError, match=message):
        make_experiment(tmp_path, system={"emitter": "custom.py:emitter"})


def test_bom_and_crlf_are_accepted(tmp_path):
    (tmp_path / "plain.toml").write_text(TINY_TOML)
    (tmp_path / "windows.toml").write_text(TINY_TOML, encoding="utf-8-sig", newline="\r\n")
    assert load_experiment(tmp_path / "windows.toml").file == load_experiment(tmp_path / "plain.toml").file


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"[system\n", "line 1"), (b"\xff\xfe", "UTF-8"), (b"", "system is missing"), (b" " * 2**21, "at most")],
    ids=["syntax", "encoding", "empty", "huge"],
)
def test_unreadable_file_is_reported_with_its_path(tmp_path, content, message):
    (tmp_path / "bad.toml").write_bytes(content)
    with pytest.raises(PhotonestError, match=f"bad.toml.*{message}"):
        load_experiment(tmp_path / "bad.toml")


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_example_loads_where_it_is_copied_and_is_not_overwritten(tmp_path, name):
    copy_example(name, tmp_path / "custom.toml")
    assert load_experiment(tmp_path / "custom.toml").apparatus.estimated
    with pytest.raises(PhotonestError, match="exists"):
        copy_example(name, tmp_path / "custom.toml")
