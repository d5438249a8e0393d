"""Column roles: --columns, tables without a header, and channel columns under any name."""

import numpy as np
import pytest

from photonest.readers.options import ReadOptions
from photonest.support.errors import PhotonestError
from read_files import read_bytes
from tag_files import encode_npy, encode_npz

TICKS = np.cumsum(np.random.default_rng(0).integers(1, 90_000, 600))
CHANNELS = np.random.default_rng(1).integers(1, 3, 600)
CHANNEL_1_TICKS = TICKS[CHANNELS == 1].tolist()


def format_table(header, *columns, separator=","):
    rows = [separator.join(map(str, row)) for row in zip(*columns, strict=True)]
    return "\n".join([header] * bool(header) + rows + [""]).encode()


@pytest.mark.parametrize("step", [None, 40])
@pytest.mark.parametrize("name", ["APD", "port", "Channel Name", "x"])
@pytest.mark.parametrize("values", [("1", "2"), ("1.0", "2.0"), ("left", "right")])
def test_unassigned_channel_column_is_rejected_until_it_has_a_role(name, values, step):
    data = format_table(f"timestamp_ps,{name}", TICKS, np.array(values)[CHANNELS - 1])
    with pytest.raises(PhotonestError, match=f"column '{name}'.*{name}=channel.*{name}=ignore"):
        read_bytes(data, step)
    channel = values[0].removesuffix(".0")
    assert read_bytes(data, step, columns=f"{name}=channel", channel=channel)[1] == CHANNEL_1_TICKS
    assert read_bytes(data, step, columns={name: "ignore"})[1] == TICKS.tolist()


@pytest.mark.parametrize("step", [None, 40])
@pytest.mark.parametrize(
    "column",
    [
        range(600),
        [7] * 600,
        np.arange(600) // 100,
        np.random.default_rng(2).integers(0, 256, 600),
        np.array([0.5, 1.5])[CHANNELS - 1],
        np.array(["", "checked"])[CHANNELS - 1],
    ],
    ids=["index", "constant", "run number", "micro time", "power", "note"],
)
def test_column_that_cannot_be_a_channel_is_ignored(column, step):
    assert read_bytes(format_table("timestamp_ps,x", TICKS, column), step)[1] == TICKS.tolist()
    assert read_bytes(encode_npz(timestamp_ps=TICKS, x=np.array(column)))[1] == TICKS.tolist()


def test_delays_of_several_detectors_are_rejected_but_categories_are_not():
    with pytest.raises(PhotonestError, match=r"column 'APD'.*cannot be split"):
        read_bytes(format_table("delay,APD", TICKS, CHANNELS))
    assert read_bytes(format_table("delay,APD", TICKS, CHANNELS), columns="APD=ignore")[1] == TICKS.tolist()
    assert read_bytes(format_table("delay,flag", TICKS, CHANNELS))[1] == TICKS.tolist()


@pytest.mark.parametrize(
    "data",
    [
        encode_npz(timestamp_ps=TICKS, APD=CHANNELS, settings=np.array([None])),
        encode_npz(timestamp_ps=TICKS[:, None], APD=CHANNELS[:, None].astype(float)),
        encode_npy(np.rec.fromarrays([CHANNELS, TICKS], names="APD,timestamp_ps")),
    ],
    ids=["arrays", "column vectors", "structured"],
)
def test_unassigned_channel_array_is_rejected_until_it_has_a_role(data):
    with pytest.raises(PhotonestError, match="column 'APD'"):
        read_bytes(data)
    assert read_bytes(data, columns="apd=channel", channel=1)[1] == CHANNEL_1_TICKS


@pytest.mark.parametrize("step", [None, 9])
@pytest.mark.parametrize("separator", [",", ", ", ";", "\t", "  "])
@pytest.mark.parametrize("header", ["", "Run 5, cold", "# saved by the tagger"])
def test_roles_by_position(header, separator, step):
    data = format_table(header, TICKS, CHANNELS, separator=separator)
    assert read_bytes(data, step, columns="timestamp_ps,channel", channel=1)[1] == CHANNEL_1_TICKS
    data = format_table(header, CHANNELS, range(600), TICKS, separator=separator)
    options = {"columns": "channel,ignore,timestamp", "unit": "ps", "channel": 1}
    assert read_bytes(data, step, **options)[1] == CHANNEL_1_TICKS


def test_roles_by_position_in_a_matrix():
    data = encode_npy(np.stack([CHANNELS, TICKS], axis=1))
    with pytest.raises(PhotonestError, match=r"a column only increases.*--columns"):
        read_bytes(data)
    assert read_bytes(data, columns="channel,timestamp_ps", channel=1)[1] == CHANNEL_1_TICKS


@pytest.mark.parametrize("mark", ".,")
@pytest.mark.parametrize(
    ("header", "columns"), [("# timestamp (seconds)", None), ("", "timestamp_s,channel")]
)
def test_lettered_channels(header, columns, mark):
    seconds = [f"0{mark}{tick:012d}" for tick in TICKS]
    data = format_table(header, seconds, np.array(["chA", "chB"])[CHANNELS - 1], separator=" ")
    assert read_bytes(data, columns=columns, channel="CHA")[1] == CHANNEL_1_TICKS
    with pytest.raises(PhotonestError, match=f"(?i)channel chA .{len(CHANNEL_1_TICKS)} photons"):
        read_bytes(data, columns=columns)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("waiting_time_ns\n1.5\n2\n", {}),
        ("gap_ns\n1.5\n2\n", {"holds": "delays"}),
        ("Run 5\ngap\n(ns)\n1.5\n2\n", {"holds": "delays"}),
        ("n,gap (ns)\n0,1.5\n1,2\n", {"columns": "gap (ns)", "holds": "delays"}),
        ("n,gap_ns\n0,1.5\n1,2\n", {"columns": "ignore,delay"}),
        ("delay,Tau\n9,1.5\n9,2\n", {"columns": "tau=delay_ns"}),
        ("delay_ns,delay_us\n1.5,9\n2,9\n", {"columns": "delay_ns"}),
        ("1,5\n2\n", {"columns": "delay_ns"}),
    ],
)
def test_other_column_names_keep_their_unit(text, options):
    source, delays = read_bytes(text.encode(), **options)
    assert (source.unit_s, delays) == (1e-9, [1.5, 2])


@pytest.mark.parametrize("separator", [",", ", ", ";", "\t", " "])
@pytest.mark.parametrize("header", ["none", "numbers", "numbers and index", "names and index"])
def test_one_record_per_row(header, separator):
    records = np.random.default_rng(0).exponential(50, (5, 12)).round(2)
    names = [f"d{n}" if "names" in header else str(n) for n in range(12)]
    columns = list(records.T)
    if "index" in header:
        names, columns = ['""' if "numbers" in header else "record", *names], [range(5), *columns]
    data = format_table("" if header == "none" else separator.join(names), *columns, separator=separator)
    source, actual = read_bytes(data, holds="delays", unit="ns")
    assert (source.record_length, actual) == (12, records.tolist())


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("5,1\n7,2\n", {}, "--columns channel,timestamp_ps"),
        ("0,5\n1,7\n", {"holds": "delays"}, "line 1.*--columns ignore,delay_ns"),
        ("5\n7,2\n", {"columns": "timestamp_ps,channel"}, "line 1.*expected 2 column"),
        ("about 1.5\n7\n", {"holds": "delays"}, "line 1.*not a valid row"),
        ("chA,5x\nchA,7\n", {"columns": "channel,timestamp_ps"}, "line 1.*not a valid row"),
        (",2,3,4,5,6,7,9\n1,2,3,4,5,6,7,9\n", {"holds": "delays"}, "line 1.*not a valid row"),
        ("#N/A\n7\n", {"holds": "delays"}, "line 1"),
        ("1,x5\n1,7\n", {"columns": "channel,timestamp_ps"}, "line 1"),
        ("5,1\n7,x\n", {"columns": "timestamp_ps,channel"}, "line 2.*mixes numbers and labels"),
        ("a,b\n5,1\n", {"columns": "c=delay"}, "no header and no row that matches --columns c=delay"),
        ("a,b\n5,1\n", {"columns": "a"}, "could hold delays or timestamps"),
        ("gap_us\n5\n", {"columns": "delay_ns"}, "is in us, but --columns gives ns"),
        ("delay_min\n5\n", {"holds": "delays"}, "unit of the column 'delay_min' is unknown"),
        ("1,2,3,4,5,6,7,9\n1,2,3\n", {"holds": "delays"}, "line 2 has 3 cells"),
        ("a,b,c,d,e,f,g,h\n1,2,3,4,5,6,7,9\n", {"holds": "delays"}, "line 2.*--columns"),
    ],
)
def test_ambiguous_or_damaged_table_is_rejected(text, options, message):
    with pytest.raises(PhotonestError, match=message):
        read_bytes(text.encode(), **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"columns": "APD=chanel"}, "invalid role"), ({"encoding": "zip"}, "unknown text encoding 'zip'")],
)
def test_invalid_option_is_rejected(options, message):
    with pytest.raises(PhotonestError, match=message):
        ReadOptions.parse(**options)


@pytest.mark.parametrize("options", [{}, {"holds": "delays"}])
@pytest.mark.parametrize("header", ["delay (µs)", "delay\nµs"])
def test_undecodable_unit_names_the_encoding_option(header, options):
    data = f"{header}\n1.5\n".encode("cp1252")
    with pytest.raises(PhotonestError, match="--encoding cp1252"):
        read_bytes(data, **options)
    source, delays = read_bytes(data, encoding="cp1252", **options)
    assert (source.unit_s, delays) == (1e-6, [1.5])
