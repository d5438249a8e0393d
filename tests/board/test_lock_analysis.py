"""A board's lock without a board: the telemetry's parser, its analysis and the options."""

from dataclasses import replace

import numpy as np
import pytest

from command_line import run_photonest
from nominal_delays import LOCK_MODEL_PATH, count_blocks, draw_phase_delays
from photonest import load_bundle
from photonest.board.lock import telemetry
from photonest.board.lock.supervisor import Supervisor
from photonest.board.lock.telemetry import Records, TelemetryParser
from photonest.board.lock.timing import check_model_tick
from photonest.monitoring.episode import MonitorStatus
from photonest.streaming.status import WindowClassifier
from photonest.support.errors import PhotonestError
from photonest.tracking.quantity_filter import QuantityFilter

pytestmark = pytest.mark.slow

BUNDLE = load_bundle(LOCK_MODEL_PATH)
LENGTH = BUNDLE.monitor.block_length
HEADER, HISTOGRAM, ESTIMATE = (tag << 30 for tag in (3, 1, 2))


def encode_histogram(index, clock, counts):
    packed = [
        sum(count << 10 * slot for slot, count in enumerate(counts[start : start + 3])) for start in (0, 3)
    ]
    return [HEADER | index << 1 | 1, *(HISTOGRAM | word for word in (clock % 2**30, clock >> 30, *packed))]


def encode_estimate(index, clock, mean):
    bits = clock | mean % 2**18 << 48
    return [HEADER | index << 1, *(ESTIMATE | bits >> 30 * word & 2**30 - 1 for word in range(5))]


def draw_words(block_count, seed, is_laser_light=False):
    rng, count = np.random.default_rng(seed), block_count * LENGTH // 2
    delays = np.column_stack([draw_phase_delays(BUNDLE, phase, 0.2, 0.2, count, rng) for phase in (0, 1)])
    if is_laser_light:
        delays = rng.geometric(1 / delays.mean(), delays.shape)
    return BUNDLE.network.code.pack(delays.ravel(), np.arange(2 * count) % 2)


@pytest.mark.parametrize("chunk_size", [1, 4, 7, 100])
def test_the_parser_takes_interleaved_records_cut_anywhere(chunk_size):
    first, second = (
        encode_histogram(2**29 - 1, 2**48 - 9, [1, 2, 3, 1018]),
        encode_histogram(0, 20, [0, 1023, 0, 0]),
    )
    estimates = [encode_estimate(2**29 - 1, 2**48 - 5, -3), encode_estimate(7, 30, 2**17 - 1)]
    truncated = [*first[2:], *estimates[0][3:], *encode_histogram(5, 5, [1024 - 1, 1, 0, 0])[:4], 0, 0]
    words = np.array([*truncated, *first[:2], *estimates[0], *first[2:], *second, *estimates[1]], np.uint32)
    parser, parts = TelemetryParser(4, telemetry.MAX_BLOCK_LENGTH), []
    for start in range(0, len(words), chunk_size):
        parts.append(parser.parse(words[start : start + chunk_size]))
        assert sum(len(part.estimates["index"]) for part in parts) <= sum(
            len(part.histograms) for part in parts
        )
    assert np.concatenate([part.histograms for part in parts]).tolist() == [[1, 2, 3, 1018], [0, 1024, 0, 0]]
    assert np.concatenate([part.block_clocks for part in parts]).tolist() == [2**48 - 9, 2**48 + 20]
    actual = [np.concatenate([part.estimates[name] for part in parts]).tolist() for name in ("index", "mean")]
    assert actual == [[2**29 - 1, 2**29 + 7], [-3, 2**17 - 1]]


def test_histograms_give_the_same_alarms_and_tracked_value_as_their_delays():
    words = np.concatenate([draw_words(60, 0), draw_words(6, 1, is_laser_light=True), draw_words(60, 2)])
    times = np.cumsum(words & BUNDLE.network.code.max_ticks) * 1.0
    histograms, end_times = count_blocks(BUNDLE, words), times[LENGTH - 1 :: LENGTH]
    by_delay, by_block = (WindowClassifier(BUNDLE, 128, 128).slow for _ in range(2))
    expected = [(position // LENGTH, *rest) for position, *rest in by_delay.update(words, times, None)]
    assert by_block.update_histograms(histograms, end_times, False) == expected
    assert MonitorStatus.ALARM in [status for _, status, _ in expected]
    assert list(by_block.alarms) == list(by_delay.alarms)

    filters = [QuantityFilter(BUNDLE, 1 / BUNDLE.tick) for _ in range(2)]
    filters[0].update(filled := np.append(words, np.uint32(0)), np.append(times, times[-1]))
    assert filters[1].update_histograms(histograms, end_times) == filled[-1] > 0


def test_rows_during_an_alarm_are_not_ok_even_if_it_ends_within_the_same_poll():
    words = np.concatenate([draw_words(20, 0), draw_words(6, 1, is_laser_light=True), draw_words(150, 2)])
    histograms = count_blocks(BUNDLE, words)
    indices = np.arange(len(histograms))
    fields = dict.fromkeys(telemetry.ESTIMATE_FIELD_BITS, 0 * indices) | {"index": indices}
    fields |= {"clock_count": 100 * indices + 1, "variance": 0 * indices + 10**4, "drift": 0 * indices - 200}
    supervisor = Supervisor(BUNDLE, 87.5, 1.0, 128, has_earlier_alarm=False)
    rows = supervisor.process(
        Records(fields | {"tracked_fields": 0 * indices + 64}, indices, 100 * indices, histograms)
    )
    assert not supervisor.is_alarmed
    assert (rows.status[5:20] == "ok").all() and (rows.status[-20:] == "ok").all()
    assert (rows.status[21:26] == "drift").all() and all(rows.cause[21:26])


def test_an_earlier_hosts_alarm_lasts_until_the_slowest_table_has_had_its_time():
    bank = replace(
        BUNDLE.monitor.strict_bank, hold_blocks=BUNDLE.monitor.strict_bank.hold_blocks.clip(max=30)
    )
    bundle = replace(BUNDLE, monitor=replace(BUNDLE.monitor, strict_bank=bank))
    supervisor, states = Supervisor(bundle, 87.5, 1.0, 128, has_earlier_alarm=True), []
    no_estimates = dict.fromkeys(["index", *telemetry.ESTIMATE_FIELD_BITS], np.empty(0, np.int64))
    for indices in np.split(np.arange(30), [29]):
        histograms = count_blocks(BUNDLE, draw_words(len(indices), 0))
        supervisor.process(Records(no_estimates, indices, 100 * indices, histograms))
        states.append(supervisor.is_alarmed)
    assert states == [True, False]


def test_a_model_for_a_time_tagger_or_another_board_is_refused():
    check_model_tick(BUNDLE, 87.5)
    with pytest.raises(PhotonestError, match=r"built for a tick of 5.71 ns.* 5 ns.*--board"):
        check_model_tick(BUNDLE, 100)
    with pytest.raises(PhotonestError, match=r"not built for a board's timestamper.*photonest build"):
        check_model_tick(load_bundle("tls"), 100)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "either a SOURCE"),
        ("simulate --board PORT", "either a SOURCE"),
        ("simulate --stop", "--stop cannot be used with a SOURCE"),
        ("--board PORT --stop --hold", "--hold cannot be used with --stop"),
        ("--board PORT --stop -o rows.csv", "write no rows"),
        ("--board PORT --gain 1MHz", "add --limits, --safe, --delay"),
        ("--board PORT --gate", "--gate cannot be used without the gains"),
        ("--board PORT --open-loop 1 --gain 1MHz", "--gain cannot be used with --open-loop"),
        ("--board PORT --open-loop 1 --detach", "--open-loop cannot be used with --detach"),
        ("--board PORT --open-loop 1 --full-scale 0", "full_scale must be"),
        ("--board PORT --window 64", "--window cannot be used with --board"),
        ("--board PORT -o rows.png", "ends in .csv"),
        ("--board PORT", "cannot open the serial port"),
        ("--board pynq", "runs on a PYNQ board"),
    ],
)
def test_invalid_options_are_refused(arguments, message, monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    status, _, errors = run_photonest(monkeypatch, capsys, "lock", LOCK_MODEL_PATH, *arguments.split())
    assert status == 1 and message in errors
