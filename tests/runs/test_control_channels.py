"""Reference tags, gate tags and channel marks, through files, live runs, TCP and the command line."""

import json
import time
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from typer.testing import CliRunner

from live_runs import run_in_background
from photonest.cli.main import app
from photonest.inspection.report import inspect_file
from photonest.live import protocol
from photonest.live.forward import forward
from photonest.live.session import LiveRun
from photonest.live.source import LiveSource
from photonest.live.tcp import TcpListener
from photonest.model.marking import Marking, Modulation
from photonest.readers.options import ReadOptions
from photonest.readers.records import Records, TagRecording
from photonest.readers.source import GATE_OPEN, PhotonBatch, Source
from photonest.readers.statistics import ReadStatistics
from photonest.readers.tags import create_tag_source
from photonest.runs.batch import estimate_file
from photonest.runs.run import IncompleteRunError, Run
from photonest.streaming.estimates import Estimates
from photonest.streaming.estimator import Estimator
from photonest.support.errors import BadDataError, PhotonestError
from ptu_files import MARKER_KIND, SYNC_KIND, encode_t2, write_ptu
from random_models import make_random_bundle
from tag_files import merge_channels
from two_level_streams import simulate_windows

PERIOD_PS, MILLISECOND_PS = 400_000, 10**9
CONTROLS = {"reference_channel": 5, "gate_channel": (6, 7)}


@cache
def make_bundle(channel_count=1):
    marking = Marking(Modulation("delta", 0.5, PERIOD_PS / 1024), channel_count)
    return make_random_bundle(lifetime_s=1024e-12, marking=marking)


@cache
def make_stream(detector_count=1):
    """Detectors from channel 1, at very different rates. Some photons coincide with control tags."""
    photons = np.random.default_rng(0).geometric(1 / 40, 3000).cumsum() * 1000
    opens = np.arange(40) * 3_000_000
    controls = {7: opens + 2_000_000, 6: opens, 5: 130_000 + np.arange(150) * 2 * PERIOD_PS}
    is_second = (np.arange(3000) % 60 == 0) & (detector_count > 1)
    return merge_channels(controls | {1: photons[~is_second], 2: photons[is_second]})


def make_arrays(detector_count=1):
    return dict(zip(("timestamp_ps", "channel"), make_stream(detector_count), strict=True))


def compute_expected(detector_count=1, channel=(1, 2)):
    estimator = Estimator(make_bundle(detector_count), unit="ps", channel=channel, **CONTROLS)
    return estimator.feed_tags(*make_stream(detector_count))


def assert_same_rows(actual, expected):
    assert len(expected) > 20
    for name, values in expected.to_dict().items():
        np.testing.assert_array_equal(actual.to_dict()[name], values)


@pytest.mark.parametrize(("detector_count", "channel"), [(1, None), (1, 1), (2, None), (2, (2, 1))])
def test_control_tags_are_neither_detectors_nor_photons(detector_count, channel):
    result = estimate_file(
        make_bundle(detector_count), make_arrays(detector_count), channel=channel, **CONTROLS
    )
    assert_same_rows(result.estimates, compute_expected(detector_count, channel or (1, 2)))
    tags, channels = make_stream(detector_count)
    is_outside = (tags[channels < 5] % 3_000_000 >= 2_000_000) | (tags[channels < 5] >= 120_000_000)
    early_count = int((tags[channels < 5] < 130_000).sum())
    assert result.photons == 3000
    assert result.timing.dropped_photons == {
        "outside_gates": is_outside.sum(),
        "without_reference": early_count,
    }
    assert f"dropped: {is_outside.sum()} outside gates, {early_count} without" in result.format_summary()


@pytest.mark.parametrize("detector_count", [1, 2])
def test_small_blocks_with_a_lagging_reference_give_the_same_rows(detector_count):
    tags, channels = make_stream(detector_count)
    order = np.argsort(tags + 500_000 * (channels == 5), kind="stable")
    blocks = (Records(tags[part], channels[part].astype(np.int32)) for part in np.array_split(order, 300))
    run = Run(make_bundle(detector_count), "software", None, None, None, None, ReadOptions.parse(**CONTROLS))
    run.start(create_tag_source(TagRecording("test", 1e-12, blocks, has_channels=True), run.read_options))
    rows = Estimates.concatenate([run.estimate(batch) for batch in run.source.batches])
    assert_same_rows(rows, compute_expected(detector_count))


def test_sync_and_marker_records_of_a_ptu_file(tmp_path):
    tags, channels = (values[make_stream()[1] != 7] for values in make_stream())
    kinds = np.select([channels == 5, channels == 6], [SYNC_KIND, MARKER_KIND], channels)
    path = write_ptu(tmp_path / "gated.ptu", encode_t2(tags, kinds))
    result = estimate_file(
        make_bundle(), path, reference_channel="sync", gate_channel="marker", gate_length="2us"
    )
    assert_same_rows(result.estimates, compute_expected())
    assert result.records == (f"Records dropped: {tags[-1] >> 25} overflow.",)


def run_forwarded(bundle, arrays, listener_options, **forward_options):
    listener = TcpListener(0)
    with run_in_background(bundle, listener, **listener_options) as (_, batches, future):
        try:
            sent = forward(arrays, f"127.0.0.1:{listener.port}", **forward_options)
        finally:
            result = future.result(60)
    return sent, result, Estimates.concatenate(batches)


@pytest.mark.parametrize("detector_count", [1, 2])
def test_channels_travel_over_tcp(detector_count):
    options = CONTROLS | {"channel": (1, 2)[:detector_count], "keep_channels": detector_count > 1}
    sent, result, rows = run_forwarded(
        make_bundle(detector_count), make_arrays(detector_count), {}, **options
    )
    assert_same_rows(rows, compute_expected(detector_count))
    assert sent.photons == result.photons == 3000


@pytest.mark.parametrize(
    ("detector_count", "listener_options", "message"),
    [(1, {"reference_channel": 5}, "has no reference tags"), (2, {}, "add --keep-channels")],
)
def test_a_sender_without_the_needed_channels_is_refused(detector_count, listener_options, message):
    with pytest.raises(PhotonestError, match=message):
        run_forwarded(
            make_bundle(detector_count), make_arrays(2), listener_options, channel=(1, 2)[:detector_count]
        )


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        (b"", "connection was lost"),
        (protocol.encode_notice(5), "a tag outside a block"),
        (protocol.encode_notice(protocol.BLOCK + 2**19), "invalid block"),
        (
            protocol.encode_notice(protocol.BLOCK + 1) + bytes(8) + b"\1" * 8,
            "a channel that the header lacks",
        ),
    ],
)
def test_invalid_blocks_are_refused_after_the_valid_ones(ending, message):
    batch = PhotonBatch(np.array([3, 4, 9]), channels=np.array([0, -1, 0], np.int16))
    data = iter(b"".join([*protocol.encode_blocks(batch), protocol.encode_notice(protocol.GAP + 2), ending]))
    statistics = ReadStatistics()
    batches = protocol.read_blocks(lambda size: bytes(next(zip(data), ())), statistics, [0, -1])
    first, gap = next(batches), next(batches)
    assert (first.values.tolist(), first.channels.tolist(), gap.gap_before) == ([3, 4, 9], [0, -1, 0], True)
    with pytest.raises(BadDataError, match=message):
        next(batches)


def test_a_shifted_time_origin_is_refused_without_a_reference(tmp_path):
    tags, channels = make_stream()
    paths = [tmp_path / "1.npz", tmp_path / "2.npz", tmp_path / "calendar.csv"]
    for path in paths[:2]:
        np.savez(path, **make_arrays())
    paths[2].write_text(
        "timestamp_ps\n" + "".join(f"{10**21 + tag}\n" for tag in tags[channels == 1].tolist())
    )
    for recording, channel in ((paths[:2], 1), (paths[2], None)):
        with pytest.raises(BadDataError, match="cannot count from time 0"):
            estimate_file(make_bundle(), recording, channel=channel)
    with pytest.raises(BadDataError, match="cannot count from time 0"):
        run_forwarded(make_bundle(), paths[2], {})
    assert estimate_file(make_bundle(), paths[:2], **CONTROLS).windows == 2 * len(compute_expected())


def test_a_wrong_or_stopped_reference_is_reported():
    tags, channels = make_stream()
    is_late_reference = (channels == 5) & (tags > 90_000_000)
    arrays = {"timestamp_ps": tags + 100_000 * is_late_reference, "channel": channels}
    with pytest.raises(IncompleteRunError, match="9e-07 s apart") as error:
        estimate_file(make_bundle(), arrays, **CONTROLS)
    stopped = estimate_file(make_bundle(), {k: v[~is_late_reference] for k, v in arrays.items()}, **CONTROLS)
    assert error.value.result.windows > 20 and 85e-6 < stopped.estimates.time[-1] < 92e-6
    assert "the reference tags stopped" in stopped.warnings[0]
    with pytest.raises(BadDataError, match="the reference channel, 9, holds no tags"):
        estimate_file(make_bundle(), arrays, channel=1, reference_channel=9)
    with pytest.raises(
        BadDataError, match="distinguishes 2 detectors, but photons are on channels: 1, 5, 6, 7"
    ):
        estimate_file(make_bundle(2), arrays)


@pytest.fixture(scope="module")
def gated_recording(tmp_path_factory):
    """An emitter with a lifetime of 5 us, probed for 1 ms of every 2.5 ms, and bright between the gates."""
    clock = np.rint(simulate_windows(900, delta=1.6).cumsum() * 5e6).astype(np.int64)
    gate_length, gate_period = MILLISECOND_PS, 5 * MILLISECOND_PS // 2
    tags = clock + clock // gate_length * (gate_period - gate_length)
    opens = np.arange(0, tags[-1], gate_period)
    cooling = (opens[:, None] + np.arange(gate_length, gate_period, 10**8)).ravel()
    path = tmp_path_factory.mktemp("gates") / "gated.npz"
    tags, channels = merge_channels({3: opens, 0: np.append(tags, cooling)})
    np.savez(path, timestamp_ps=tags, channel=channels)
    return path, clock, len(cooling)


@pytest.mark.parametrize("gates", [["--gate-channel", "3"], ["--gate-period", "2.5ms", "--channel", "0"]])
def test_gates_shorter_than_a_window_give_the_rows_of_a_continuous_stream(gated_recording, tmp_path, gates):
    path, clock, cooling_count = gated_recording
    assert np.diff(np.searchsorted(clock, np.arange(0, clock[-1], MILLISECOND_PS))).mean() < 48
    output, summary = tmp_path / "rows.csv", tmp_path / "summary.json"
    arguments = ["estimate", "tls", path, "-o", output, "--summary", summary, "--lifetime", "5us"]
    result = CliRunner().invoke(app, [*map(str, arguments), "--gate-length", "1ms", *gates])
    assert result.exit_code == 0, result.output
    rows, summary = np.genfromtxt(output, delimiter=",", names=True), json.loads(summary.read_text())
    expected = Estimator("tls", unit="ps", lifetime="5us").feed_tags(clock)
    np.testing.assert_allclose(rows["delta"], expected["delta"], atol=1e-4)
    np.testing.assert_allclose(rows["time_s"], 2.5 * expected.time, atol=1.6e-3)
    pooled = summary["pooled"]["delta"]
    assert abs(pooled["value"] - 1.6) < 3 * pooled["sigma"] < 0.03
    assert summary["windows_by_status"]["ok"] > 850
    assert summary["dropped_photons"] == {"outside_gates": cooling_count}


def test_inspect_judges_the_rate_inside_the_gates(gated_recording):
    path, clock, _ = gated_recording
    options = ReadOptions.parse(gate_channel=3)
    inspection = inspect_file(path, options, model="tls", lifetime="5us", gate_length="1ms")
    assert inspection.suitability.suits and inspection.pair == (0, 0)
    assert inspection.suitability.mean_delay_lifetimes == pytest.approx(np.diff(clock).mean() / 5e6, rel=1e-3)


class PausingSource(LiveSource):
    def __init__(self, batches, pause_s):
        self._batches, self._pause_s = batches, pause_s

    def open(self, options, stop):
        batches = (time.sleep(self._pause_s) or batch for batch in self._batches)
        return Source("tags", batches, 1e-12, control_roles=tuple(options.control_channels))


@pytest.mark.parametrize(("gate_period", "silence_count"), [("30 s", 0), ("2 ms", 1)])
def test_a_configured_pause_between_gates_is_no_silence(gate_period, silence_count):
    source = PausingSource([PhotonBatch(np.arange(10))], pause_s=0.3)
    options = {"gate_period": gate_period, "gate_length": "1 ms", "timeout": "50 ms"}
    assert LiveRun(make_bundle(), source, **options).run().windows_by_status["silent"] == silence_count


@pytest.mark.parametrize(("role", "silence_count"), [(GATE_OPEN, 0), (0, 1)])
def test_only_the_time_inside_gates_counts_while_they_keep_opening(role, silence_count):
    channels = np.array([role], np.int16)
    batches = [PhotonBatch(np.array([index * 10**10]), channels=channels) for index in range(100)]
    options = {"gate_channel": 3, "gate_length": "1 ms", "timeout": "0.7 s"}
    result = LiveRun(make_bundle(), PausingSource(batches, pause_s=0.01), **options).run()
    assert result.windows_by_status["silent"] == silence_count


def test_control_tags_do_not_silence_a_detector_and_restart_after_a_loss():
    """Each pause between gates has 50 reference tags and no photon."""
    gate_starts, offsets = np.arange(20) * 60 * PERIOD_PS, np.arange(100) * 40_000
    photons, references = (gate_starts[:, None] + offsets).ravel(), np.arange(1200) * PERIOD_PS
    tags, channels = merge_channels({5: references, 1: photons[::2], 2: photons[1::2]})
    loss_index = int(np.searchsorted(tags, photons[1001]))
    records = Records(tags, channels.astype(np.int32), losses=[(loss_index, "overflow")])
    options = replace(ReadOptions.parse(channel="1,2", reference_channel=5), require_all_channels=True)
    run = Run(make_bundle(), "software", None, None, None)
    run.start(create_tag_source(TagRecording("test", 1e-12, iter([records])), options))
    rows = Estimates.concatenate([run.estimate(batch) for batch in run.source.batches])
    result = run.build_result()
    assert (rows.status == "gap").sum() == 1
    assert (result.photons, result.timing.dropped_photons) == (2000, {"without_reference": 9})


def test_forward_takes_the_channel_options_on_the_command_line(tmp_path):
    np.savez(tmp_path / "run.npz", **make_arrays(2))
    listener, options = TcpListener(0), ["--reference-channel=5", "--gate-channel=6,7", "--channel=1,2"]
    with run_in_background(make_bundle(2), listener) as (_, batches, future):
        arguments = ["forward", str(tmp_path / "run.npz"), str(listener.port), "--keep-channels", *options]
        assert CliRunner().invoke(app, arguments).exit_code == 0
        future.result(60)
    assert_same_rows(Estimates.concatenate(batches), compute_expected(2))
