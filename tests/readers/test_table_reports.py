"""What the reader of text timestamps reports about the rows that it does not use."""

import pytest

from photonest.support.errors import BadDataError
from read_files import open_bytes, read_bytes, read_until_error

TAGS = list(range(10_000, 11_000, 10))


def test_summary_row_is_counted_by_its_name():
    text = "run,timestamp_ps\n" + "".join(f"1,{tag}\n" for tag in TAGS) + "Total,100\n"
    source, tags = read_bytes(text.encode())
    assert (tags, source.statistics.format_summary()) == (TAGS, ["Records dropped: 1 summary row."])


@pytest.mark.parametrize("step", [None, 16])
def test_unassigned_channel_column_error_lists_no_channels(step):
    text = "timestamp_ps,APD\n" + "".join(f"{tag},{tag // 10 % 2}\n" for tag in TAGS)
    with pytest.raises(BadDataError, match=r"APD=ignore$"):
        read_bytes(text.encode(), step)


def test_last_line_truncated_inside_an_integer_raises():
    text = "timestamp_ps\n" + "".join(f"{tag}\n" for tag in TAGS) + "1100"
    assert read_until_error(open_bytes(text.encode()), "steps backwards") == TAGS
