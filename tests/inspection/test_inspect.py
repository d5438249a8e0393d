import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from photonest.cli.inspect import app
from photonest.inspection.report import DamagedRecordingError, inspect_file
from photonest.inspection.wording import as_json, as_text
from photonest.model.serialization import open_model
from photonest.readers import byte_stream
from photonest.readers.options import ReadOptions
from photonest.readers.plain_tags import SWABIAN_RECORD
from photonest.support.errors import PhotonestError
from ptu_files import encode_t2, write_ptu
from tag_files import encode_swabian

LIFETIME_PS = 26_000


def simulate_fluorescence(count, detuning=1.0):
    """Delays in lifetimes, drawn from the excited amplitude of the evolution without a jump."""
    grid = np.linspace(0, 120, 60_001)
    energies, modes = np.linalg.eig([[0, 1], [1, detuning - 0.5j]])
    amplitude = np.exp(-1j * np.outer(grid, energies)) @ (modes[1] * np.linalg.solve(modes, [1, 0]))
    cdf = np.cumsum(np.abs(amplitude) ** 2)
    return np.interp(np.random.default_rng(0).random(count), cdf / cdf[-1], grid)


def to_ticks(delays):
    return (np.cumsum(delays) * LIFETIME_PS).astype(np.int64) + 10**6


@pytest.fixture
def write_dump(tmp_path):
    def write_dump(times, channels=1):
        records = np.zeros(len(times), SWABIAN_RECORD)
        records["time"], records["channel"] = times, channels
        records[np.argsort(times, kind="stable")].tofile(tmp_path / "run.dump")
        return tmp_path / "run.dump"

    return write_dump


def split_channels(times, lag_ps):
    channels = np.random.default_rng(1).integers(1, 3, len(times))
    return times + lag_ps * (channels == 2), channels


def get_report(path, model=None, lifetime="26ns", **options):
    return as_json(inspect_file(path, ReadOptions.parse(**options), model=model, lifetime=lifetime))


@pytest.mark.parametrize("lag_ps", [37_000, -120_000])
def test_estimated_offset_makes_the_model_compatible(write_dump, lag_ps):
    path = write_dump(*split_channels(to_ticks(simulate_fluorescence(60_000)), lag_ps))
    initial_report = get_report(path, "tls", channel="1,2")
    assert initial_report["offset_s"] == pytest.approx(-lag_ps * 1e-12, abs=1e-9)
    assert initial_report["pulse_period_s"] is None
    assert "do not match the model" in initial_report["model"]["reasons"][0]
    suggested_offset = initial_report["warnings"][0].split("--offset ")[1]
    aligned_report = get_report(path, "tls", channel="1,2", offset=suggested_offset)
    assert (aligned_report["model"]["suits"], aligned_report["warnings"]) == (True, [])


def test_uncorrelated_photons_have_a_flat_g2_and_no_features(write_dump):
    report = inspect_file(
        write_dump(*split_channels(to_ticks(np.random.default_rng(0).exponential(3, 50_000)), 0))
    )
    assert report.correlator.compute_g2().mean() == pytest.approx(1, abs=0.01)
    assert (report.offset_ticks, report.pulse_period_ticks, report.channels[1].dead_ticks) == (
        None,
        None,
        None,
    )


@pytest.mark.parametrize("channel", ["1", "1,2"])
def test_g2_counts_every_pair_across_blocks(write_dump, monkeypatch, channel):
    monkeypatch.setattr(byte_stream, "BATCH_VALUES", 41)
    times, channels = split_channels(to_ticks(simulate_fluorescence(600)), 0)
    correlator = inspect_file(write_dump(times, channels), ReadOptions.parse(channel=channel)).correlator
    lags = np.subtract.outer(times[channels == int(channel[-1])], times[channels == 1]).ravel()
    edges = (np.arange(-1000, 1002) - 0.5) * correlator.bin_ticks - 0.25
    assert correlator.counts.tolist() == np.histogram(lags[lags != 0], edges)[0].tolist()


@pytest.mark.parametrize("period_ps", [12_500, 1_000_000])
def test_pulse_period_and_offset_are_detected(write_dump, period_ps):
    rng = np.random.default_rng(0)
    pulses = np.flatnonzero(rng.random(400_000) < 0.1)
    times = pulses * period_ps + rng.exponential(period_ps / 12, len(pulses)).astype(np.int64)
    report = get_report(write_dump(*split_channels(times, period_ps * 13 // 5)))
    assert report["pulse_period_s"] == pytest.approx(period_ps * 1e-12, rel=0.01)
    assert report["offset_s"] == pytest.approx(-2.6e-12 * period_ps, rel=0.02)
    assert "pulsed" in report["warnings"][0]


def test_dead_time_is_an_edge_and_antibunching_is_not(write_dump):
    delays = 45 / 26 + np.random.default_rng(0).exponential(10, 20_000)
    channel = get_report(write_dump(to_ticks(delays)))["channels"]["1"]
    assert channel["dead_time_s"] == pytest.approx(45e-9, rel=0.01)
    assert channel["rate_cps"] == pytest.approx(1 / 305e-9, rel=0.02)
    assert (
        get_report(write_dump(to_ticks(simulate_fluorescence(20_000))))["channels"]["1"]["dead_time_s"]
        is None
    )


@pytest.mark.parametrize("block_length", [1, 100])
def test_faults_are_reported_and_counting_continues(tmp_path, monkeypatch, block_length):
    monkeypatch.setattr(byte_stream, "BATCH_VALUES", block_length)
    path = tmp_path / "run.dump"
    path.write_bytes(encode_swabian([(0, 1, 10), (0, 1, 50), (0, 1, 20), (2, 0, 20), (0, 1, 21), (0, 2, 15)]))
    report = get_report(path, "tls", channel=1)
    assert (report["channels"]["1"]["photons"], report["channels"]["1"]["backward_steps"]) == (4, 1)
    assert report["channels"]["1"]["shortest_delay_s"] == pytest.approx(40e-12, abs=0)
    assert report["losses"] == [{"name": "OverflowBegin", "record": 3}]
    assert "first at record 2" in report["warnings"][1]
    assert "1 records step backwards from another" in report["warnings"][2]
    assert "backwards at record 2" in report["model"]["reasons"][0]


@pytest.mark.parametrize(
    ("transform", "lifetime", "reason"),
    [
        (lambda tags: tags, "260ns", "rate is too high"),
        (lambda tags: tags, "0.1ns", "a delay over the model's"),
        (lambda tags: tags // 10_000 * 10_000, "26ns", "steps of 0.38 lifetimes"),
        (lambda tags: tags[:20], "26ns", "one window needs 48"),
    ],
)
def test_incompatibility_reasons(write_dump, transform, lifetime, reason):
    path = write_dump(transform(to_ticks(simulate_fluorescence(5000))))
    text = as_text(inspect_file(path, model="tls", lifetime=lifetime))
    assert "does not suit" in text
    assert reason in text


def test_loss_at_an_unknown_position_makes_the_model_incompatible(tmp_path):
    records = encode_t2(to_ticks(simulate_fluorescence(5000)))
    assert get_report(write_ptu(tmp_path / "a.ptu", records), "tls")["model"]["suits"]
    report = get_report(write_ptu(tmp_path / "a.ptu", records, TTResult_MDescWarningFlags=0x80), "tls")
    assert "EVENTS_DROPPED" in report["model"]["reasons"][0]


def test_delays_in_lifetimes(tmp_path):
    np.save(path := tmp_path / "delays.npy", delays := simulate_fluorescence(4800).reshape(100, 48))
    report = get_report(path, "tls", lifetime=None)
    assert (report["tick_s"], report["channels"]["0"]["photons"], report["model"]["suits"]) == (
        None,
        4801,
        True,
    )
    assert report["model"]["mean_delay_lifetimes"] == pytest.approx(delays.mean())


@pytest.mark.parametrize(("delays", "message"), [([1, np.nan], "delay 1 .* NaN"), ([1e300, 1], "add up to")])
def test_invalid_delays_raise(tmp_path, delays, message):
    np.save(path := tmp_path / "delays.npy", delays)
    with pytest.raises(PhotonestError, match=message):
        inspect_file(path)


@pytest.mark.parametrize("times", [[7], [7, 7], [-(2**62) + 1, 2**62 - 1]])
def test_minimal_recordings(write_dump, times):
    assert f" {len(times)} " in as_text(inspect_file(write_dump(times)))


def test_command_plots_without_the_toolchain_and_needs_force_to_overwrite(write_dump, tmp_path):
    path, plot = write_dump(*split_channels(to_ticks(simulate_fluorescence(3000)), 0)), tmp_path / "g2.png"
    code = "import sys; sys.modules.update(torch=None, scipy=None); import photonest.cli.main as m; m.main()"
    command = [sys.executable, "-c", code, "inspect", path, "--json", "--plot", plot]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert (report["tick_s"], list(report["channels"])) == (1e-12, ["1", "2"])
    assert plot.read_bytes().startswith(b"\x89PNG")
    for name, message in ((plot, "--force"), (tmp_path / "g2.txt", "must end in")):
        assert message in str(CliRunner().invoke(app, [str(path), "--plot", str(name)]).exception)


@pytest.mark.parametrize(("trained_tick", "is_too_coarse"), [("1 ps", True), ("5.2 ns", False), (0.2, False)])
def test_model_tick_may_have_a_unit(write_dump, trained_tick, is_too_coarse):
    bundle = replace(open_model("tls")[0], experiment={"detector": {"tick": trained_tick}}, lifetime_s=26e-9)
    reasons = get_report(write_dump(to_ticks(simulate_fluorescence(5000)) // 5200 * 5200), bundle)["model"][
        "reasons"
    ]
    assert any("steps of 0.2 lifetimes" in reason for reason in reasons) == is_too_coarse


@pytest.mark.parametrize("suffix", ["csv", "npy"])
def test_damaged_file_is_reported_up_to_the_damage(tmp_path, suffix):
    path, delays = tmp_path / f"run.{suffix}", np.append(simulate_fluorescence(4800), [np.nan, 1])
    np.save(path, delays) if suffix == "npy" else np.savetxt(path, delays, header="delay")
    result = CliRunner().invoke(app, [str(path), "--json", "--plot", str(tmp_path / "run.png")])
    assert result.exit_code == 1
    assert "the delay is NaN" in str(result.exception)
    actual = json.loads(result.stdout)
    assert actual["channels"]["0"]["photons"] == 4801
    assert ("line 4802" if suffix == "csv" else "delay 4800") in actual["damage"]
    assert (tmp_path / "run.png").stat().st_size


def test_model_is_checked_on_the_data_before_the_damage(tmp_path):
    np.save(path := tmp_path / "run.npy", simulate_fluorescence(4810))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(DamagedRecordingError, match="after 4807 of 4810 values") as raised:
        inspect_file(path, model="tls")
    assert sum(raised.value.inspection.suitability.windows_by_status.values()) == 100


def test_model_is_checked_on_the_tags_before_the_damage(write_dump):
    path = write_dump(to_ticks(simulate_fluorescence(4810)))
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(DamagedRecordingError, match="truncated") as raised:
        inspect_file(path, model="tls", lifetime="26ns")
    assert sum(raised.value.inspection.suitability.windows_by_status.values()) == 100


def test_split_recording_is_inspected_as_one(tmp_path):
    paths = [tmp_path / "a.txt", tmp_path / "b.txt"]
    paths[0].write_text("5 chA\n7 chB\n")
    paths[1].write_text("9 chA\n")
    result = CliRunner().invoke(app, [*map(str, paths), "--json", "--columns", "timestamp_ns,channel"])
    channels = json.loads(result.stdout)["channels"]
    assert {name.lower(): channel["photons"] for name, channel in channels.items()} == {"cha": 2, "chb": 1}


def test_ptu_file_with_a_record_count_of_zero_is_reported_in_full(tmp_path):
    path = write_ptu(
        tmp_path / "run.ptu", encode_t2(to_ticks(simulate_fluorescence(500))), TTResult_NumberOfRecords=0
    )
    with pytest.raises(DamagedRecordingError, match="still 0") as raised:
        inspect_file(path)
    assert as_json(raised.value.inspection)["channels"]["0"]["photons"] == 500


def test_model_is_checked_against_an_array():
    assert inspect_file(simulate_fluorescence(4800), model="tls").suitability.suits
