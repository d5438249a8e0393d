"""Calibration with a modulation, gates and two ports."""

import numpy as np
import pytest

from photonest import api
from photonest.support.errors import PhotonestError

pytestmark = pytest.mark.slow

DITHERED = """
[system]
lifetime = "26 ns"
delta = { estimate = ["-8 MHz", "8 MHz"] }
rabi = { nuisance = ["5 MHz", "15 MHz"] }
[modulation]
parameter = "delta"
amplitude = "4 MHz"
period = "200 us"
[detector]
efficiency = { tracked = ["5 %", "30 %"] }
"""
HOMODYNE = """
[system]
lifetime = "1 ns"
delta = { estimate = [-1, 1] }
omega = 0.5
lo_amplitude = 0.5
[detector]
ports = 2
efficiency = "30 %"
efficiency_ratio = { nuisance = [0.4, 1.5] }
dead_time = "1 ns"
dead_time_2 = "2 ns"
jitter = "20 ps"
cable_offset = "5 ns"
"""
VALUES = {"delta": "-3 MHz", "rabi": "10 MHz", "efficiency": "20 %"}
PERIOD_PS = 200_000_000


def write_experiment(directory, text):
    (directory / "experiment.toml").write_text(text)
    return directory / "experiment.toml"


def assert_recovers(result, path, values):
    assert result.is_valid, result.errors
    setting = api.load_experiment(path).make_setting(values)
    for name in values:
        fit = result.parameters[name]
        assert abs(fit.value - setting[name]) < 3.5 * fit.sigma < 0.1 * abs(setting[name]), name


@pytest.fixture(scope="module")
def dithered(tmp_path_factory):
    path = write_experiment(tmp_path_factory.mktemp("dithered"), DITHERED)
    return path, api.sample(path, 60_000, VALUES)


def test_a_dithered_recording_gives_the_sign_and_keeps_the_tracked_range(dithered, tmp_path):
    path, tags = dithered
    result = api.calibrate(path, tags, tmp_path / "out.toml", plot=tmp_path / "fit.png")
    assert_recovers(result, path, VALUES)
    assert result.delay_count == pytest.approx(60_000, abs=3)
    [efficiency, rabi] = (apparatus := api.load_experiment(tmp_path / "out.toml").apparatus).nuisances
    assert apparatus.tracked == (efficiency,) and (efficiency.low, efficiency.high) == pytest.approx(
        (0.05, 0.3)
    )
    assert rabi.high - rabi.low < 0.1


def test_a_reference_channel_and_gates_restore_the_phase(dithered):
    path, tags = dithered
    shift, gate_period = 70_000_000, 1_030_000_000
    photons = tags["timestamp_ps"] + shift
    references = np.arange(shift, photons[-1], PERIOD_PS)
    cooling = np.random.default_rng(0).integers(0, photons[-1], 200_000)
    photons = np.append(photons, cooling[cooling % gate_period >= 800_000_000])
    times = np.append(references, photons)
    order = times.argsort(kind="stable")
    recording = {"timestamp_ps": times[order], "channel": np.where(order < len(references), 7, 0)}
    result = api.calibrate(path, recording, reference_channel=7, gate_period="1.03 ms", gate_length="0.8 ms")
    assert_recovers(result, path, VALUES)
    assert result.delay_count == pytest.approx(60_000 * 0.8 / 1.03, rel=0.02)


def test_a_wrong_phase_is_named(dithered):
    result = api.calibrate(*dithered, phase_offset="20 us")
    assert "--phase-offset" in result.errors[0]


def test_two_ports_give_the_sign_and_the_efficiency_ratio(tmp_path):
    path, values = write_experiment(tmp_path, HOMODYNE), {"delta": -0.4, "efficiency_ratio": 0.7}
    tags = api.sample(path, 150_000, values)
    assert_recovers(api.calibrate(path, tags, plot=tmp_path / "fit.png"), path, values)
    with pytest.raises(PhotonestError, match="two channels"):
        api.calibrate(path, tags, channel=0)


def test_inputs_that_lose_the_phase_are_refused(dithered, tmp_path):
    with pytest.raises(PhotonestError, match="need time tags"):
        api.calibrate(dithered[0], np.ones(5000))
    with pytest.raises(PhotonestError, match=r"\[modulation\]"):
        api.calibrate(write_experiment(tmp_path, HOMODYNE), dithered[1], phase_offset="1 us")
