import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from photonest.readers import text_blocks
from photonest.support.errors import PhotonestError
from read_files import read_all


@pytest.fixture(scope="module")
def read_text(tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "delays.csv"

    def read_delays(text, encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        source, delays = read_all(path)
        return source.unit_s, delays.tolist()

    return read_delays


@pytest.mark.parametrize(
    "text",
    [
        "delay_ns\n1.5\n2000.25\n3\n",
        "\ufeffDelay (ns)\r\n1.5\r\n2000.25\r\n3",
        "Delay, ns\r1,5\r2000,25\r3\r",
        "n;DELAY [ns];note\n0;1,5;a\n1;2.000,25;b\n2;3;\n",
        "n\tdelay in ns\n0\t1.5\n1\t2 000.25\n2\t3e0\n",
        '"n","delay_ns"\n"0","1,5"\n"1","2000,25"\n"2","3"\n',
        'delay_ns,note\n1.5,"two\nlines, 7"\n"2,000.25",\n3,x\n',
        ",delay_ns,delay_error,\n0, 1.5,9,\n,,,\n\n1, 2000.25,9,\n2, 3,9,\n  \n",
        "Delays\ndelay,5\n# from the delay line\n\nn,delay_ns\n0,1.5\n# pause\n1,2000.25\n2,3\n",
        "sep=;\nn;delay\n;(ns)\n0;1.5\n1;2000.25\n2;3\nTotal;2004.75\n",
        "n,delay_ns\n,-\n0,1.5\n1,2000.25\n2,3\n",
        "# n delay_ns\n0 1.5e+00\n1   2.00025e+03\n2 3\n",
        "n delay (ns)\n0 1.5\n1 2000.25\n2 3\n",
        "delay_ns\n1.5 ns\n2000.25ns\n3 ns\n",
    ],
)
def test_table_dialects_give_the_same_delays(read_text, text):
    assert read_text(text) == (1e-9, [1.5, 2000.25, 3])


@pytest.mark.parametrize(
    ("name", "unit_s"),
    [("delay", None), ("# delays", None), ("delay (1/gamma)", None), ("delay_s", 1), ("Delay / µs", 1e-6)],
)
def test_unit_comes_from_the_name(read_text, name, unit_s):
    assert read_text(f"{name}\n1.250\n") == (unit_s, [1.25])


def test_later_number_disambiguates_the_comma(read_text):
    assert read_text("delay\n1,250\n0,125\n")[1] == [1.25, 0.125]
    assert read_text("delay\n1,250\n1,250,000\n")[1] == [1250, 1250000]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("delay\n1.5\nnan\n", "line 3: the delay is NaN"),
        ("delay\n1.5\n1e999\n", "line 3: the delay is infinite"),
        ("delay\n1.5\n\n-2\n", r"line 4: the delay is negative \(-2\)"),
        ("n,delay\n0,1.5\n1,\n", "line 3: the delay is missing"),
        ('delay\n1.5\n""\n2\n', "line 3: the delay is missing"),
        ("delay\n1.5\n#N/A\n2\n", "line 3: the delay '#N/A' is not a number"),
        ("delay\n1.5\n#DIV/0!\n2\n", "line 3.*not a number"),
        ("delay\n1.5\n1_0\n", "line 3.*not a number"),
        ("delay\n1.5\n2,5\n", "line 3.*not a number"),
        ("delay_ns\n1.5 us\n", "line 2.*not a number"),
        ("delay_ns\nus\n1.5\n", "line 2.*not a number"),
        ("delay\n1,250\n2,500\n", "line 2.*could mark decimals or group thousands"),
        ("n;delay\n0;812\n1;26.000\n", "line 3.*could mark decimals or group thousands"),
        ("n,delay\n0,1,5\n", "line 2 has 3 cells and the table has 2"),
        ("delay,n\n1.5,0\n2.", "line 3 has 1 cells"),
        ('delay\n1.5\n"2\n3\n', "not valid CSV"),
        ("n,delay\n0,1.5\ntotal,1.5\n1,2\n", "line 3: a total"),
        ("delay,delay_ns\n1,26\n", "several columns"),
        ("delay_min\n1\n", "no column named delay.*'delay_min'"),
        ("1.5\n2.5\n", "no column named delay"),
        ("\n \n", "empty"),
        pytest.param("delay\n" + "1 " * 400_000, "line is longer", id="long line"),
    ],
)
def test_errors_have_the_line_number(read_text, text, message):
    with pytest.raises(PhotonestError, match=message):
        read_text(text)


def test_utf16_error_names_the_encoding(read_text):
    with pytest.raises(PhotonestError, match=r"UTF-16.*UTF-8"):
        read_text("delay\n1\n", "utf-16")


def test_lines_are_counted_across_blocks(read_text, monkeypatch):
    monkeypatch.setattr(text_blocks, "_BLOCK_BYTES", 50)
    text = "title\nn,delay,note\n" + "0,1.5,7\n" * 100 + '0,2.5,"a\nb"\n' * 50
    assert read_text(text)[1] == [1.5] * 100 + [2.5] * 50
    with pytest.raises(PhotonestError, match="line 203: "):
        read_text(text + "0,-1,7\n")


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.floats(0, 1e30), max_size=20), st.sampled_from([",.", ";,", "\t.", "\t,"]), st.booleans())
def test_plain_and_quoted_numbers_round_trip(read_text, delays, marks, quoted):
    separator, mark = marks
    cells = [repr(delay).replace(".", mark) for delay in [0.5, *delays]]
    rows = "".join(f'7{separator}"{cell}"\n' if quoted else f"7{separator}{cell}\n" for cell in cells)
    assert read_text(f"n{separator}delay\n{rows}")[1] == [0.5, *delays]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.sampled_from(["delay\n", "n,delay\n", "delay;n\n", ""]), st.text('019.,;e-"# \n\tdelay', max_size=30)
)
def test_any_text_gives_delays_or_a_clear_error(read_text, header, body):
    try:
        delays = read_text(header + body)[1]
    except PhotonestError:
        return
    assert all(0 <= delay < float("inf") for delay in delays)
