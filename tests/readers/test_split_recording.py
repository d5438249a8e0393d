import numpy as np
import pytest

from photonest.support.errors import PhotonestError
from ptu_files import draw_random_tags, encode_t2, write_ptu
from read_files import read_input, read_until_error
from tag_files import encode_npy, encode_qutag

TAGS = draw_random_tags(0, 600).tolist()


@pytest.fixture
def write_parts(tmp_path):
    def write_parts(*contents):
        paths = [tmp_path / f"part{index}" for index in range(len(contents))]
        for path, data in zip(paths, contents, strict=True):
            path.write_bytes(data)
        return paths

    return write_parts


def pack_tags(tags):
    return encode_qutag((1 + index % 2, tag) for index, tag in enumerate(tags))


@pytest.mark.parametrize("offset", [{}, {2: -3e-7}])
def test_continuous_files_equal_the_unsplit_recording(write_parts, offset):
    unsplit_path, *parts = write_parts(*map(pack_tags, (TAGS, TAGS[:200], [], TAGS[200:400], TAGS[400:])))
    source, tags = read_input(parts, channel="1,2", offset=offset)
    assert tags == read_input(unsplit_path, channel="1,2", offset=offset)[1]
    assert (len(tags), source.channel_count, source.statistics.format_loss_lines()) == (len(TAGS), 2, [])


def test_missing_part_is_a_gap(write_parts):
    source, tags = read_input(write_parts(pack_tags(TAGS[:200]), pack_tags(TAGS[300:])), channel="1,2")
    assert tags == [*TAGS[:200], "gap", *TAGS[300:]]
    assert "pause since the previous file in part1" in source.statistics.format_loss_lines()[0]


def test_clock_restart_is_a_gap_and_keeps_the_delays(tmp_path):
    paths = [write_ptu(tmp_path / f"run{index}.ptu", encode_t2(TAGS)) for index in range(3)]
    source, values = read_input(paths)
    assert [index for index, value in enumerate(values) if value == "gap"] == [600, 1201]
    tags = np.array([value for value in values if value != "gap"])
    assert (np.diff(tags) >= 0).all()
    assert (np.diff(tags.reshape(3, -1)) == np.diff(TAGS)).all()
    assert "clock restart in run2.ptu" in source.statistics.loss_counts


def test_loss_flag_in_a_later_header_is_known_at_the_start(tmp_path):
    first = write_ptu(tmp_path / "a.ptu", [1, 2])
    second = write_ptu(tmp_path / "b.ptu", [1, 2], TTResult_MDescWarningFlags=0x80, TTResult_StopReason=-2)
    source = read_input([first, second])[0]
    assert source.statistics.unplaced_losses == ["the time tagger dropped events (EVENTS_DROPPED) in b.ptu"]
    assert "FIFO_OVERRUN" in source.warnings[0]


def test_files_of_delays_are_separated_by_a_gap(write_parts):
    source, delays = read_input(write_parts(b"delay_ns\n3\n1\n", b"delay_ns\n2\n"))
    assert (source.unit_s, delays) == (1e-9, [3, 1, "gap", 2])


def test_files_of_independent_records_need_no_gap(write_parts):
    assert read_input(write_parts(encode_npy([[2, 1]]), encode_npy([[4, 3]])))[1] == [[2, 1], [4, 3]]


@pytest.mark.parametrize(
    ("last_part", "tag_count", "message"),
    [
        (pack_tags(TAGS[200:])[:-1], 599, "part1: the file is truncated"),
        (b"", 200, "part1: the file is empty"),
        (pack_tags([*TAGS[200:210], 5]), 210, r"record 10 \(counting from 0\) of part1"),
    ],
    ids=["truncated", "empty", "backward-step"],
)
def test_damage_in_a_later_file_keeps_the_earlier_tags(write_parts, last_part, tag_count, message):
    paths = write_parts(pack_tags(TAGS[:200]), last_part)
    assert read_until_error(paths, message, channel="1,2") == TAGS[:tag_count]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ((b"delay_ns\n1\n", b"delay_us\n1\n"), "unit_s is 1e-09 and 1e-06"),
        ((b"delay_ns\n1\n", b"timestamp_ns\n1\n"), "only one holds timestamps"),
        ((pack_tags([1]), b"timestamp_ps\n2\n"), "format is quTAG binary and CSV"),
        ((b"", b"delay\n1\n"), "part0: the file is empty"),
        ((), "at least one input file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_incompatible_files_are_rejected(write_parts, contents, message):
    with pytest.raises(PhotonestError, match=message):
        read_input(write_parts(*contents))


def test_repeated_file_is_rejected(write_parts):
    with pytest.raises(PhotonestError, match="listed twice"):
        read_input(write_parts(pack_tags(TAGS)) * 2)
