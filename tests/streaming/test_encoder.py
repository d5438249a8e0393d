"""`TagEncoder` against a slow oracle in exact fractions, and against the simulator."""

import subprocess
import sys
from fractions import Fraction
from functools import cache
from itertools import pairwise

import numpy as np
import pytest

from photonest.experiment.examples import EXAMPLES
from photonest.experiment.load import load_experiment
from photonest.model.marking import Marking, Modulation
from photonest.model.serialization import save_bundle
from photonest.streaming.encoder import TagEncoder
from photonest.streaming.estimates import Estimates
from photonest.streaming.estimator import Estimator
from photonest.streaming.tag_options import TagOptions
from photonest.support.errors import BadDataError, PhotonestError
from random_models import make_random_bundle
from tag_files import merge_channels

LIFETIME_S, UNIT_S = 1024e-12, 1e-12
"""One unit of the tags is one tick of the random bundles."""
PERIOD = Fraction(1_000_000, 3)
DAYS = 3 * 86_400 * 10**12
REFERENCE, OPEN, CLOSE = 7, -1, 9
FULL_OPTIONS = {"unit": "ps", "stride": 7, "channel": [1, 2], "reference_channel": REFERENCE}
FULL_OPTIONS |= {"gate_channel": OPEN, "gate_length": "1 us"}


@cache
def make_bundle(period=PERIOD, channel_count=1, tracked_count=0):
    marking = Marking(period and Modulation("delta", 0.5, float(period) / 1024), channel_count)
    return make_random_bundle(lifetime_s=LIFETIME_S, marking=marking, tracked_count=tracked_count)


def make_encoder(bundle, **options):
    word_format = bundle.marking, bundle.tick, bundle.network.code.tick_bits
    return TagEncoder(*word_format, TagOptions(**options), 1 / 1024, LIFETIME_S)


def draw_tags(start=0, count=400, mean_delay=60_000, seed=0):
    return start + np.random.default_rng(seed).geometric(1 / mean_delay, count).cumsum() - 1


def list_intervals(period_starts, gates=None):
    """Return (start, end, phase) for each part of a half period that is inside a gate."""
    halves = [half for a, b in pairwise(period_starts) for half in ((a, (a + b) / 2, 0), ((a + b) / 2, b, 1))]
    if gates is None:
        return halves
    parts = ((max(a, c), min(b, d), phase) for a, b, phase in halves for c, d in gates if c < b and a < d)
    return list(parts)


def list_period_starts(period, tags, offset=0):
    indices = range((int(tags[0]) - offset) // period, (int(tags[-1]) - offset) // period + 3)
    return [offset + index * Fraction(period) for index in indices]


def measure_exposure(intervals, start, end, phases):
    return sum(min(b, end) - max(a, start) for a, b, p in intervals if p in phases and a < end and start < b)


def compute_expected(tags, intervals):
    """Return the delay, phase and time of every photon that ends a delay."""
    previous, rows = {}, []
    for tag in tags.tolist():
        for phase in [phase for start, end, phase in intervals if start <= tag < end]:
            if phase in previous:
                rows.append((float(measure_exposure(intervals, previous[phase], tag, [phase])), phase, tag))
            previous[phase] = tag
    return [np.array(column) for column in zip(*rows, strict=True)]


def assert_matches(bundle, encoded, expected, tolerance=0.5):
    ticks, marks, _ = bundle.network.code.unpack(encoded.words)
    assert len(ticks) > 50
    np.testing.assert_array_equal(encoded.times, expected[2])
    np.testing.assert_array_equal(marks // bundle.marking.channel_count, expected[1])
    np.testing.assert_allclose(ticks, expected[0], rtol=0, atol=tolerance + 1e-6)


@pytest.mark.parametrize(("start", "offset"), [(0, 0), (DAYS, 0), (-(10**7), -40_000)])
@pytest.mark.parametrize("period", [PERIOD, 20_001])
def test_phases_are_exact_from_time_zero(period, start, offset):
    tags, bundle = draw_tags(start, count=120), make_bundle(period)
    starts = list_period_starts(period, tags, offset)
    edges = [int(edge) + step for edge in starts[1:12] for step in (-1, 0, 1)]
    tags = np.sort(np.append(tags, edges))
    encoded = make_encoder(bundle, phase_offset_s=offset * UNIT_S).encode(tags)
    tolerance = 1.0 if offset else 0.5
    assert_matches(bundle, encoded, compute_expected(tags, list_intervals(starts)), tolerance)


def test_periodic_gates_combine_with_modulation_and_probes():
    tags, bundle, gate_period = draw_tags(DAYS), make_bundle(), Fraction(5_000_000, 7)
    gates = [
        (-(-start // 1), -(-start // 1) + 250_000) for start in list_period_starts(gate_period, tags, 999)
    ]
    intervals = list_intervals(list_period_starts(PERIOD, tags), gates)
    encoder = make_encoder(
        bundle, gate_period_s=float(gate_period) * UNIT_S, gate_length_s=250e-9, gate_offset_s=999e-12
    )
    probes = np.linspace(0, tags[-1] - tags[100] + 10**5, 20).astype(np.int64) + tags[100]
    encoded, expected = encoder.encode(tags, None, probes[-1], probes), compute_expected(tags, intervals)
    assert_matches(bundle, encoded, expected)
    encoder.commit()
    assert (encoder.photon_count, encoder.ungated_count) == (400, 400 - len(encoded.words) - 2)
    for probe, open_ticks, exposure in zip(
        probes.tolist(), encoded.open_ticks, encoded.exposures, strict=True
    ):
        assert exposure == measure_exposure(intervals, int(tags[0]), probe, [0, 1])
        for phase in (0, 1):
            last_time = int(expected[2][(expected[1] == phase) & (expected[2] <= probe)][-1])
            assert abs(open_ticks[phase] - measure_exposure(intervals, last_time, probe, [phase])) <= 0.5


@pytest.mark.parametrize("closes_by_tag", [False, True])
def test_gates_from_tags(closes_by_tag):
    photons, bundle = draw_tags(), make_bundle(None)
    opens = (np.random.default_rng(1).integers(500_000, 900_000, 30)).cumsum()
    lengths = np.random.default_rng(2).integers(250_000, 400_000, 30) if closes_by_tag else 300_000
    tags, channels = merge_channels({OPEN: opens, CLOSE: (opens + lengths)[: 30 * closes_by_tag], 0: photons})
    options = {"gate_channels": (OPEN, CLOSE)} if closes_by_tag else {"gate_channels": (OPEN,)}
    length_s = None if closes_by_tag else 280e-9
    encoder = make_encoder(bundle, gate_length_s=length_s, gate_offset_s=20e-9, **options)
    intervals = [(a, b, 0) for a, b in zip(opens + 20_000, opens + lengths, strict=True)]
    assert_matches(bundle, encoder.encode(tags, channels), compute_expected(photons, intervals), tolerance=0)


@pytest.mark.parametrize("divider", [1, 8])
def test_reference_follows_a_drifting_clock(divider):
    """The generator's clock is 900 ppm slow, so that periods from time 0 would be wrong."""
    photons, bundle, period = draw_tags(DAYS), make_bundle(), 333_632
    starts = [DAYS + 700_000 + index * period for index in range(100)]
    tags, channels = merge_channels({REFERENCE: starts[::divider], 3: photons})
    encoder = make_encoder(bundle, reference_channel=REFERENCE)
    first_starts = [starts[0] + index * PERIOD for index in range(divider + 1)]
    intervals = [*list_intervals(first_starts), (first_starts[-1], starts[divider], 0)]
    intervals += list_intervals([Fraction(start) for start in starts[divider:]])
    assert_matches(bundle, encoder.encode(tags, channels), compute_expected(photons, intervals), 0.501)
    encoder.commit()
    assert encoder.unreferenced_count == (photons < starts[0]).sum() > 0


def test_photons_are_dropped_while_the_reference_is_missing():
    photons, bundle = draw_tags(), make_bundle(300_000)
    first, second = np.arange(20) * 300_000, 15_100_000 + np.arange(60) * 300_000
    tags, channels = merge_channels({REFERENCE: [*first, *second], 0: photons})
    intervals = list_intervals(np.arange(23) * 300_000)[:-1] + list_intervals(second)
    encoded = make_encoder(bundle, reference_channel=REFERENCE).encode(tags, channels)
    assert_matches(bundle, encoded, compute_expected(photons, intervals), tolerance=0)


def test_channel_marks_follow_the_order_of_the_channels():
    tags, bundle = draw_tags(), make_bundle(PERIOD, 2)
    channels = np.random.default_rng(1).choice([5, 2, 3], len(tags))
    encoded = make_encoder(bundle, detector_channels=(5, 2)).encode(tags, channels)
    intervals = list_intervals(list_period_starts(PERIOD, tags))
    assert_matches(bundle, encoded, compute_expected(tags[channels != 3], intervals))
    expected_channels = channels[np.isin(tags, encoded.times)] == 2
    np.testing.assert_array_equal(bundle.network.code.unpack(encoded.words)[1] % 2, expected_channels)


def test_words_equal_those_of_the_simulator():
    apparatus = load_experiment(EXAMPLES["dithered_atom"]).apparatus
    simulated = apparatus.simulate_marked(
        apparatus.midpoint | {"delta": 0.5}, 1, 2000, np.random.default_rng(0)
    )
    bundle = make_random_bundle(marking=apparatus.marking)
    tags = np.rint(simulated.times[0] * 2**20).astype(np.int64)
    encoded = TagEncoder(bundle.marking, bundle.tick, 30, TagOptions(), 2**-20, None).encode(tags)
    first_indices = np.unique(simulated.marks[0], return_index=True)[1]
    expected = [simulated.delays[0] / bundle.tick, simulated.marks[0], tags]
    assert_matches(bundle, encoded, [np.delete(values, first_indices) for values in expected], 0.502)


def test_long_silences_saturate_and_keep_the_phase():
    bundle, tags = make_bundle(), np.append(draw_tags(count=50), draw_tags(DAYS, count=100))
    encoder = make_encoder(bundle, gate_period_s=4e-7, gate_length_s=3e-7)
    encoded = encoder.encode(tags)
    ticks, marks, _ = bundle.network.code.unpack(encoded.words)
    assert (ticks == bundle.network.code.max_ticks).sum() == 2
    assert marks.tolist() == [time % PERIOD >= PERIOD / 2 for time in encoded.times.tolist()]
    assert encoded.times.tolist()[-60:] == [time for time in tags.tolist() if time % 400_000 < 300_000][-60:]


def test_tracked_models_saturate_below_the_input_fields():
    bundle = make_bundle(None, tracked_count=1)
    delays = np.tile([900, bundle.network.code.max_ticks + 5], 48)
    expected = Estimator(bundle, unit="ps").feed(np.minimum(delays, bundle.network.code.max_ticks))
    from_tags = Estimator(bundle, unit="ps").feed_tags(np.append(0, delays.cumsum()))
    np.testing.assert_array_equal(from_tags.means, expected.means)
    np.testing.assert_array_equal(Estimator(bundle, unit="ps").feed(delays).means, expected.means)


def make_full_estimator():
    return Estimator(make_bundle(PERIOD, 2), **FULL_OPTIONS)


@cache
def make_full_stream():
    references, opens = np.arange(70) * 1_000_030, np.arange(50) * 1_400_000
    return merge_channels({REFERENCE: references, OPEN: opens, 1: draw_tags(count=999), 2: draw_tags(seed=1)})


def test_rows_do_not_depend_on_chunks_or_rejected_calls():
    tags, channels = make_full_stream()
    expected, estimator, parts = make_full_estimator().feed_tags(tags, channels), make_full_estimator(), []
    bounds = np.sort(np.random.default_rng(0).integers(1, len(tags), 300))
    for start, end in pairwise([0, *bounds, len(tags)]):
        with pytest.raises(BadDataError, match=f"backwards at tag {end} "):
            estimator.feed_tags(np.append(tags[start:end], -1), np.append(channels[start:end], 1))
        until = tags[min(end, len(tags) - 1)] if end % 2 else None
        parts.append(estimator.feed_tags(tags[start:end], channels[start:end], until))
    assert len(expected) > 100 and estimator.tag_count == 1399
    for name, values in Estimates.concatenate(parts).to_dict().items():
        np.testing.assert_array_equal(values, expected.to_dict()[name])


def test_numpy_alone_gives_the_same_rows(tmp_path):
    save_bundle(make_bundle(PERIOD, 2), tmp_path / "model.photonest")
    np.save(tmp_path / "stream.npy", make_full_stream())
    script = f"""
import sys
sys.modules["numba"] = None
from types import SimpleNamespace
import numpy as np
from photonest.model.reference import evaluate_windows
from photonest.streaming.estimator import Estimator
def run(words, window, stride):
    windows = np.lib.stride_tricks.sliding_window_view(words, window)[::stride]
    return evaluate_windows(estimator.bundle.network, windows)
estimator = Estimator("model.photonest", backend=SimpleNamespace(run=run), **{FULL_OPTIONS})
rows = estimator.feed_tags(*np.load("stream.npy"))
np.save("rows.npy", [rows.time, rows.means[:, 0], rows.status])
"""
    subprocess.run([sys.executable, "-W", "error", "-c", script], cwd=tmp_path, check=True)
    rows = make_full_estimator().feed_tags(*make_full_stream())
    np.testing.assert_array_equal(np.load(tmp_path / "rows.npy"), [rows.time, rows.means[:, 0], rows.status])


@pytest.mark.parametrize(
    ("tags", "channels", "until", "message"),
    [
        ([0, 500_000], [REFERENCE] * 2, None, "5e-07 s apart, .* period, 3.33333e-07 s"),
        ([0, 1], None, None, "need each tag's channel"),
        ([0, 1], [1], None, "must have the tags' shape"),
        ([0, 1], [1.0, 2.0], None, "must be integers"),
        ([0, 9], [1, 2], 8, "until must not precede"),
    ],
)
def test_invalid_tags_are_refused(tags, channels, until, message):
    with pytest.raises(PhotonestError, match=message):
        make_full_estimator().feed_tags(tags, channels, until)


def test_unknown_channels_short_gates_and_delays_are_refused():
    with pytest.raises(BadDataError, match=r"tag 1 .* is on channel 2"):
        Estimator(make_bundle(None, 2), unit="ps").feed_tags([0, 1], [1, 2])
    with pytest.raises(BadDataError, match=r"\(97.7 lifetimes\) is too short"):
        Estimator(make_bundle(None), unit="ps", gate_channel=(1, 2)).feed_tags([0, 100_000], [1, 2])
    for bundle, message in ((make_bundle(), "has a modulation"), (make_bundle(None, 2), "distinguishes")):
        with pytest.raises(PhotonestError, match=f"{message}.*needs time tags"):
            Estimator(bundle).feed([1.0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gate_period": "1 us", "gate_length": "100 ns"}, "at least 200 lifetimes"),
        ({"gate_period": "1 us", "gate_length": "2 us"}, "exceeds the gate period"),
        ({"gate_period": "1 us"}, "need --gate-length"),
        ({"gate_length": "1 us"}, "need --gate-period or --gate-channel"),
        ({"gate_period": "2 us", "gate_length": "1 us", "gate_channel": 1}, "not from both"),
        ({"gate_channel": (1, 2), "gate_length": "1 us"}, "leave out --gate-length"),
        ({"gate_channel": (1, 2, 3)}, "at most 2"),
        ({"gate_channel": (1, 2), "gate_offset": "-1 us"}, "before its tag"),
        ({"gate_channel": (1, 2), "channel": 1}, "must differ"),
        ({"reference_channel": 1}, r"need a model with a \[modulation\]"),
        ({"channel": "1"}, "channel numbers"),
    ],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises(PhotonestError, match=message):
        Estimator(make_bundle(None), unit="ps", **options)
