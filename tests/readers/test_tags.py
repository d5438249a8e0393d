import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from photonest.readers.formats import read_source
from photonest.readers.options import SYNC, ReadOptions
from photonest.readers.statistics import MAX_STORED_LOSSES
from photonest.support.errors import PhotonestError
from read_files import open_bytes, read_bytes
from tag_files import encode_swabian

MILLISECOND = 10**9


def read_records(records, step=None, **options):
    return read_bytes(encode_swabian(records), step, format="swabian", **options)


def compute_expected_stream(records, offsets):
    """Sort each segment between losses at once, and keep the time that every channel covers."""
    segments = [[]]
    for record_type, channel, time in records:
        if record_type:
            segments.append([])
        elif channel in offsets:
            segments[-1].append((time, time + offsets[channel]))
    stream = []
    for index, segment in enumerate(segments):
        tags = sorted(shifted for _, shifted in segment)
        if tags and index > 0:
            tags = [tag for tag in tags if tag >= segment[0][0] + max(offsets.values())]
        if tags and index < len(segments) - 1:
            tags = [tag for tag in tags if tag <= segment[-1][0] + min(offsets.values())]
        stream += ["gap"] * bool(tags and index) + tags
    return stream


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.lists(st.tuples(st.sampled_from([0] * 9 + [2]), st.integers(1, 3), st.integers(0, 9)), max_size=40),
    st.dictionaries(st.integers(1, 2), st.integers(-12, 12), min_size=1),
    st.sampled_from([1, MILLISECOND // 4]),
    st.integers(1, 200),
)
def test_merge_equals_a_full_sort_for_any_read_size(steps, offsets, scale, step):
    records, time = [(0, 1, 0), (0, 2, 0)], 0
    for record_type, channel, delay in steps:
        records.append((record_type, channel, time := time + delay * scale))
    offsets = {channel: offset * scale for channel, offset in offsets.items()}
    options = {"channel": list(offsets), "offset": {key: value * 1e-12 for key, value in offsets.items()}}
    source, stream = read_records(records, step, **options)
    assert stream == read_records(records, **options)[1] == compute_expected_stream(records, offsets)
    assert len(stream) - stream.count("gap") + source.statistics.dropped.total() == len(records)


@pytest.mark.parametrize("step", [None, 16])
def test_channel_skew_is_accepted_up_to_the_limit(step):
    assert read_records([(0, 1, 90), (0, 2, 10), (0, 1, 95), (0, 2, 92)], step, channel="1,2")[1] == [
        10,
        90,
        92,
        95,
    ]
    with pytest.raises(PhotonestError, match=r"backwards at record 2 .*channel 1, from tick 90 to 80"):
        read_records([(0, 1, 90), (0, 2, 10), (0, 1, 80)], step, channel="1,2")
    with pytest.raises(PhotonestError, match=r"backwards at record 1 .*channel 2"):
        read_records([(0, 1, 2 * MILLISECOND), (0, 2, 10)], step, channel="1,2")


def test_loss_types_and_positions_use_bounded_memory():
    records = [(0, 1, 5), (2, 0, 6), (4, 1, 6), (3, 0, 7), (0, 1, 8), (0, -1, 9)] + [(1, 0, 9)] * 100
    source, stream = read_records(records, channel=1)
    assert stream == [5, "gap", 8]
    assert len(source.statistics.losses) == MAX_STORED_LOSSES
    summary = "\n".join(source.statistics.format_summary())
    for part in ("103 loss flag", "1 other channel", "OverflowBegin, at record 1 ", "12, 93 later"):
        assert part in summary


def test_every_selected_channel_must_have_photons():
    with pytest.raises(PhotonestError, match=r"channel 7 holds no photons.*channel 1 \(1 photons\)"):
        read_records([(0, 1, 5)], channel="1,7")


def test_options_are_parsed_from_text():
    options = ReadOptions.parse(
        channel=["0,1", "Sync", 1], offset=["1=-12.5ns"], unit="4ps", holds="Timestamps"
    )
    assert options == ReadOptions((0, 1, SYNC), {1: -12.5 * 1e-9}, 4 * 1e-12, "tags")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"channel": 0, "offset": "1=2ns"}, "channel 1 has an offset but is not selected"),
        ({"channel": 0, "offset": "2ns"}, "must be CHANNEL=TIME"),
        ({"channel": 0, "offset": "0=2"}, "not a time with a unit"),
        ({"channel": 0, "offset": ["0=2ns", "0=3ns"]}, "two offsets"),
        ({"channel": 0, "offset": {0: 12.5}}, "at most 10 ms"),
        ({"holds": "photons"}, "'delays' or 'timestamps'"),
        ({"format": "ttbin"}, "unknown format 'ttbin'"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(PhotonestError, match=message):
        ReadOptions.parse(**options)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    st.lists(st.tuples(st.integers(1, 3), st.integers(0, 2)), max_size=40),
    st.lists(st.integers(-4, 4), min_size=3, max_size=3),
    st.sampled_from([1, MILLISECOND // 2]),
    st.integers(1, 200),
)
def test_merged_tags_keep_their_channel_index_with_ties_in_index_order(steps, offsets, scale, step):
    channels, records, time = [3, 1, 2], [(0, 1, 0), (0, 2, 0), (0, 3, 0)], 0
    for channel, delay in steps:
        records.append((0, channel, time := time + delay * scale))
    offsets = {channel: offset * scale for channel, offset in zip(channels, offsets, strict=True)}
    offsets_s = {channel: offset * 1e-12 for channel, offset in offsets.items()}
    options = ReadOptions.parse(channel=channels, offset=offsets_s, format="swabian")
    batches = read_source(open_bytes(encode_swabian(records), step), options).batches
    actual = [photon for batch in batches for photon in zip(batch.values, batch.channels, strict=True)]
    assert actual == sorted(
        (time + offsets[channel], channels.index(channel)) for _, channel, time in records
    )


def test_single_channel_batches_have_no_channel_array():
    source = read_source(
        open_bytes(encode_swabian([(0, 1, 5), (0, 2, 6)])), ReadOptions((2,), format="swabian")
    )
    assert [(batch.values.tolist(), batch.channels) for batch in source.batches] == [([6], None)]
