"""Summary rows, and the values that precede the damage in a text or .npy file."""

from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from photonest.readers.table_scanner import scan_integers
from read_files import open_bytes, read_bytes, read_until_error
from tag_files import encode_npy

DELAYS = np.random.default_rng(0).exponential(50, 100).round(3).tolist()


@pytest.mark.parametrize("step", [None, 11])
@pytest.mark.parametrize("labeled_rows", [range(50, 100), range(100), [99], [98, 99], [3, 60]])
def test_data_rows_labeled_mean_are_read(labeled_rows, step):
    rows = [f"{delay},{'mean' if n in labeled_rows else 'single'}\n" for n, delay in enumerate(DELAYS)]
    source, delays = read_bytes("".join(["delay,mode\n", *rows]).encode(), step)
    assert (delays, source.statistics.format_summary()) == (DELAYS, [])


@pytest.mark.parametrize("step", [None, 11])
@pytest.mark.parametrize(
    ("first_cell", "footer"),
    [("7", "Total,123\n"), ("a", "Total,\n"), ("a", f"Sum:,{sum(DELAYS):.1f}\nMean,{np.mean(DELAYS):.2f}")],
)
def test_summary_rows_are_skipped_and_counted(first_cell, footer, step):
    text = "name,delay\n" + "".join(f"{first_cell},{delay}\n" for delay in DELAYS) + footer
    source, delays = read_bytes(text.encode(), step)
    assert delays == DELAYS
    assert source.statistics.format_summary() == [f"Records dropped: {len(footer.splitlines())} summary row."]


def test_summary_row_below_timestamps_is_counted():
    source, ticks = read_bytes(b"n,timestamp_ps\n0,5\n1,7\nTotal,12\n")
    assert (ticks, source.statistics.dropped.total()) == ([5, 7], 1)


@pytest.mark.parametrize("step", [None, 64])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("1,12x\n1,9999\n", "line 102.*not a number"),
        ("1\n1,9999\n", "line 102 has 1 cells"),
        ("1,", "line 102.*missing"),
        ('1,"9999\n', "not valid CSV"),
        ("1,9999" + "\0" * 70_000, "line is longer"),
    ],
    ids=["letter", "short row", "cut row", "open quote", "zero fill"],
)
@pytest.mark.parametrize("name", ["delay", "timestamp_ps"])
def test_values_above_a_damaged_line_are_yielded(name, damage, message, step):
    text = f"n,{name}\n" + "".join(f"1,{value}\n" for value in range(1000, 1100)) + damage
    assert read_until_error(open_bytes(text.encode(), step), message) == list(range(1000, 1100))


@pytest.mark.parametrize("step", [None, 64])
@pytest.mark.parametrize(
    ("number_format", "removed_bytes"), [(".3f", 1), (".3f", 4), (".18e", 1), (".18e", 4), ("", 12)]
)
def test_last_line_truncated_inside_a_number_is_not_read(number_format, removed_bytes, step):
    lines = [format(delay, number_format) for delay in np.random.default_rng(1).exponential(50, 100).tolist()]
    data, expected = "\n".join(["delay", *lines]).encode(), list(map(float, lines))
    assert read_bytes(data, step)[1] == expected
    assert (
        read_until_error(open_bytes(data[:-removed_bytes], step), "truncated: its last line") == expected[:-1]
    )


@pytest.mark.parametrize(
    ("shape", "order", "row_count"), [((100,), "C", 97), ((20, 5), "C", 19), ((20, 5), "F", 17)]
)
def test_complete_rows_of_a_truncated_npy_are_yielded(shape, order, row_count):
    array = np.array(np.reshape(DELAYS, shape), order=order)
    assert (
        read_until_error(open_bytes(encode_npy(array)[:-20]), "ends after 97 of 100 values")
        == array[:row_count].tolist()
    )


def test_timestamps_before_a_nan_in_an_npy_are_yielded():
    data = encode_npy([5.0, 7.0, np.nan, 9.0])
    assert read_until_error(open_bytes(data), "record 2 .* nan", holds="timestamps", unit="ps") == [5, 7]


@pytest.mark.parametrize("number_format", [".12f", ".18e"])
def test_scanner_reads_seconds_as_numpy_writes_them(number_format):
    ticks = np.cumsum(np.random.default_rng(0).integers(1, 10**9, 1000)).tolist()
    text = "".join(f"{tick * 1e-12:{number_format}}, 3\n" for tick in ticks)
    assert scan_integers(text, ",", ".", {0: 12, 1: 0}, 2, 0).tolist() == [ticks, [3] * 1000]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.from_regex(r"-?[0-9]{1,20}(\.[0-9]{0,22})?(e[-+]?[0-9])?", fullmatch=True), st.sampled_from([0, 3, 12])
)
def test_scanner_matches_decimal_or_returns_none(number, exponent):
    actual = scan_integers(f"7;{number}\n", ";", ".", {1: exponent}, 2, 1)
    if actual is None:
        assert len(number) + exponent > 18 or "e" in number
    else:
        assert actual.tolist() == [
            [round(Decimal(f"{number}{'' if 'e' in number else 'e0'}").scaleb(exponent))]
        ]
