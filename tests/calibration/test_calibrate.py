import io
import json

import numpy as np
import pytest
from typer.testing import CliRunner

from photonest import api
from photonest.calibration.detector_pairs import compensate_offset
from photonest.calibration.histogram import SegmentedHistogram, detect_tick
from photonest.cli.main import app
from photonest.experiment.examples import copy_example
from photonest.physics.detector import record_clicks
from photonest.readers.source import PhotonBatch
from photonest.support.errors import PhotonestError
from physics_oracles import make_two_level_cdf

pytestmark = pytest.mark.slow

IDEAL = "[system]\ndelta = { estimate = [0, 3] }\nomega = { nuisance = [0.3, 3] }  # the drive\n"
DOT = """
[system]
lifetime = { nuisance = ["600 ps", "1 ns"] }
delta = { estimate = ["0 MHz", "800 MHz"] }
rabi = "400 MHz"
t2 = { nuisance = ["0.4 ns", "1.6 ns"] }
[detector]
detectors = 2
efficiency = { nuisance = ["2 %", "10 %"] }
dead_time = "20 ns"
jitter = "15 ps"
tick = "4 ps"
cable_offset = { nuisance = ["-50 ns", "50 ns"] }
"""


def write_experiment(directory, text=IDEAL):
    (directory / "experiment.toml").write_text(text)
    return directory / "experiment.toml"


def draw_closed_form_delays(delta, omega, count=100_000, seed=0):
    grid = np.linspace(0, 100, 100_001)
    return np.interp(np.random.default_rng(seed).random(count), make_two_level_cdf(delta, omega)(grid), grid)


def assert_recovers(result, **true_values):
    assert result.is_valid, result.errors
    for name, value in true_values.items():
        assert abs(result.parameters[name].value - value) < 3.5 * result.parameters[name].sigma, name


def test_command_prints_json_and_writes_a_loadable_file_and_a_plot(tmp_path):
    np.save(tmp_path / "delays.npy", draw_closed_form_delays(0.8, 1.3))
    output = tmp_path / "out/calibrated.toml"
    arguments = ["calibrate", write_experiment(tmp_path), tmp_path / "delays.npy", "--json", "-o", output]
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    fits = json.loads(result.stdout)["parameters"]
    for name, value in {"delta": 0.8, "omega": 1.3}.items():
        assert abs(fits[name]["value"] - value) < 3.5 * fits[name]["sigma"] < 0.05
    apparatus = api.load_experiment(output).apparatus
    assert (apparatus.estimated[0].low, apparatus.estimated[0].high) == (0, 3)
    omega = apparatus.nuisances[0]
    assert [omega.low, omega.high] == pytest.approx(fits["omega"]["interval_95"], abs=2e-4)
    assert "# the drive; calibrated: 1." in output.read_text()
    assert output.with_suffix(".png").read_bytes().startswith(b"\x89PNG")
    assert "exists" in str(CliRunner().invoke(app, list(map(str, arguments))).exception)


def test_interval_at_zero_detuning_includes_zero_without_a_warning(tmp_path):
    result = api.calibrate(write_experiment(tmp_path), draw_closed_form_delays(0.0, 1.0))
    low, high = result.parameters["delta"].interval_95
    assert low < 1e-3 and 0.03 < high < 0.25
    assert result.warnings == ()


def test_strong_drive_is_found_among_local_optima_with_nothing_estimated(tmp_path):
    path = write_experiment(
        tmp_path, "[system]\ndelta = { nuisance = [0, 8] }\nomega = { nuisance = [0.5, 12] }"
    )
    assert_recovers(api.calibrate(path, draw_closed_form_delays(2.0, 7.0)), delta=2.0, omega=7.0)


def test_pauses_are_excluded(tmp_path):
    pause = np.random.default_rng(1).exponential(100, 300)
    delays = np.insert(draw_closed_form_delays(0.8, 1.3), 5000, pause)
    result = api.calibrate(write_experiment(tmp_path), delays)
    assert_recovers(result, delta=0.8, omega=1.3)
    assert "pauses" in result.warnings[0]


def test_drift_is_reported_and_widens_the_written_range(tmp_path):
    delays = np.append(
        draw_closed_form_delays(0.8, 1.285, 50_000), draw_closed_form_delays(0.8, 1.315, 50_000, seed=1)
    )
    result = api.calibrate(write_experiment(tmp_path), delays, tmp_path / "out.toml")
    assert "not constant" in " ".join(result.warnings)
    omega = api.load_experiment(tmp_path / "out.toml").apparatus.nuisances[0]
    assert omega.low < 1.285 and omega.high > 1.315


def test_laser_light_fails_and_writes_no_experiment_file(tmp_path):
    with pytest.raises(PhotonestError, match="does not describe"):
        delays = np.random.default_rng(0).exponential(3, 20_000)
        api.calibrate(write_experiment(tmp_path), delays, tmp_path / "out.toml")
    assert not (tmp_path / "out.toml").exists()


def test_value_outside_its_range_is_an_error(tmp_path):
    path = write_experiment(tmp_path, IDEAL.replace("0.3, 3", "0.3, 1.285"))
    assert "omega is at the upper end" in api.calibrate(path, draw_closed_form_delays(0.8, 1.3)).errors[0]


def test_degenerate_quantities_are_named_and_have_wide_intervals(tmp_path):
    ranges = "[detector]\nbackground = { nuisance = [0, 0.1] }\ndark_counts = { nuisance = [0, 0.1] }"
    path = write_experiment(tmp_path, IDEAL + ranges)
    result = api.calibrate(path, api.sample(path, 50_000, {"background": 0.02, "dark_counts": 0.04}))
    assert "background and dark_counts cannot be separated" in " ".join(result.warnings)
    low, high = result.parameters["background"].interval_95
    assert low < 0.001 and high > 0.055


def test_large_cable_offset_lifetime_and_t2_from_a_single_pass(tmp_path):
    path, rng = write_experiment(tmp_path, DOT), np.random.default_rng(0)
    experiment = api.load_experiment(path)
    values = {
        "lifetime": "750 ps",
        "delta": "200 MHz",
        "t2": "1 ns",
        "efficiency": "5 %",
        "cable_offset": "-31.3 ns",
    }
    setting, apparatus = experiment.make_setting(values), experiment.apparatus
    photons = apparatus.get_process(setting).sample(1, 700_000, rng)[0]
    times, channels = record_clicks(photons, apparatus.get_detector(setting), 500_000, rng)
    rows = np.column_stack([channels, np.rint(times * 800)]).astype(np.int64)
    rows = np.delete(rows, 200_000 + np.flatnonzero(channels[200_000:220_000]), axis=0)  # Block channel 1.
    stream = io.BytesIO(b"channel,timestamp_ps\n" + b"%d,%d\n" * len(rows) % tuple(rows.ravel().tolist()))
    result = api.calibrate(path, stream, tmp_path / "out.toml", plot=tmp_path / "fit.png", channel="0,1")
    assert_recovers(result, **{name: setting[name] for name in values})
    assert result.delay_count == pytest.approx(480_000, abs=200)  # The blocked interval is skipped.
    assert result.parameters["cable_offset"].sigma < 0.02
    assert api.load_experiment(tmp_path / "out.toml").lifetime_s == pytest.approx(750e-12, rel=0.1)


def test_emitter_path_stays_valid_in_another_directory(tmp_path):
    copy_example("shelving", path := tmp_path / "shelving.toml")
    result = api.calibrate(path, api.sample(path, 50_000, {"delta": 0.7}), tmp_path / "other/out.toml")
    assert_recovers(result, delta=0.7, recovery=0.015)
    assert api.load_experiment(tmp_path / "other/out.toml").apparatus.nuisances[0].low > 0.012


@pytest.mark.parametrize(
    ("text", "delays", "message"),
    [
        ("[system]\ndelta = 1\nomega = 1", np.ones(2000), "no quantity has a range"),
        (IDEAL, np.ones(10), "more than 1000 photons"),
        (IDEAL, np.append(np.ones(2000), np.nan), "delay 2000 .* NaN"),
        ('[system]\nemitter = "optomechanical"\ndelta = { estimate = [-5, 0] }', np.ones(2000), "300 levels"),
    ],
)
def test_invalid_input_is_rejected(tmp_path, text, delays, message):
    with pytest.raises(PhotonestError, match=message):
        api.calibrate(write_experiment(tmp_path, text), delays)


@pytest.mark.parametrize("value", [0.0, 2.0, 1e20])
def test_constant_delays_fail(tmp_path, value):
    path = write_experiment(tmp_path, "[system]\ndelta = { estimate = [0, 3] }\nomega = 1")
    assert not api.calibrate(path, np.full(2000, value)).is_valid


def test_histogram_keeps_every_delay_in_bounded_segments():
    delays = np.random.default_rng(0).exponential(1, 100_000)
    histogram = SegmentedHistogram(np.arange(5.0), 1)
    for block in np.array_split(delays, 7):
        histogram.add_delays(block)
    assert len(histogram.counts) <= 256
    assert histogram.counts.sum(axis=(0, 1)).tolist() == np.histogram(delays, [*range(5), 99])[0].tolist()


def test_tick_is_detected_regardless_of_the_declared_value():
    delays = np.random.default_rng(0).exponential(3, 50_000)
    assert detect_tick(delays, 0.01) == 0
    assert detect_tick(0.037 * np.rint(delays / 0.037), 0.01) == pytest.approx(0.037)


@pytest.mark.parametrize("offset", [-40, 40])
def test_compensation_keeps_order_and_gaps(offset):
    tags, channels = np.arange(0, 3000, 3), np.arange(1000, dtype=np.int16) % 2
    parts = zip(np.split(tags, 10), np.split(channels, 10), strict=True)
    batches = [PhotonBatch(part, 0.0, index == 5, slots) for index, (part, slots) in enumerate(parts)]
    output = list(compensate_offset(batches, offset))
    actual = np.concatenate([2 * batch.values + batch.channels for batch in output])
    expected = np.sort(2 * (tags - offset * channels) + channels)
    assert [batch.gap_before for batch in output] == [index in (0, 5) for index in range(10)]
    assert len(actual) > 950 and np.isin(actual, expected).all()
    assert np.count_nonzero(np.diff(np.searchsorted(expected, actual)) != 1) == 1


@pytest.mark.parametrize(
    "text",
    [
        "[system]\ndelta.estimate = [0, 3]\nomega.nuisance = [0.3, 3]",
        "[system.delta]\nestimate = [0, 3]\n[system.omega]\nnuisance = [0.3, 3]",
        "system = { delta = { estimate = [0, 3] }, omega = { nuisance = [0.3, 3] } }",
        IDEAL + "gamma = { nuisance = [0.5, 2] }\nt2 = { nuisance = [1, 4] }",
    ],
)
def test_each_toml_form_gives_a_loadable_file(tmp_path, text):
    delays = draw_closed_form_delays(0.8, 1.3, 20_000)
    api.calibrate(write_experiment(tmp_path, text), delays, tmp_path / "out.toml")
    omega = api.load_experiment(tmp_path / "out.toml").apparatus.nuisances[0]
    assert 1.25 < omega.low < omega.high < 1.35
