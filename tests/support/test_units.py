import math

import pytest

from photonest.support.errors import PhotonestError
from photonest.support.units import parse_quantity


@pytest.mark.parametrize(
    ("text", "dimension", "value"),
    [
        ("26ns", "time", 26e-9),
        (" 26 NS ", "time", 26e-9),
        ("26,5 ns", "time", 26.5e-9),
        ("0,125 ms", "time", 125e-6),
        ("2.6e-8 s", "time", 26e-9),
        (".5 \N{MICRO SIGN}s", "time", 0.5e-6),
        (".5 \N{GREEK SMALL LETTER MU}s", "time", 0.5e-6),
        ("-5 MHz", "frequency", -2 * math.pi * 5e6),
        ("5 mhz", "frequency", 2 * math.pi * 5e6),
        ("3 rad/us", "frequency", 3e6),
        ("5 MHz", "rate", 5e6),
        ("2 kcps", "rate", 2000),
        ("4 /ms", "rate", 4000),
        ("0.3 %", "number", 0.003),
    ],
)
def test_quantities_are_parsed_to_si_units(text, dimension, value):
    assert parse_quantity(text, dimension) == pytest.approx(value, rel=1e-12, abs=0)


@pytest.mark.parametrize(
    ("text", "dimension", "message"),
    [
        ("26", "time", "not a time with a unit, such as '26 ns'"),
        ("", "time", "not a time"),
        ("nan ns", "time", "not a time"),
        ("5 MHz", "time", "units: s, ms, us, ns, ps, fs"),
        ("1 Ms", "time", "not a time"),
        ("5 mHz", "frequency", "not a frequency"),
        ("1,000 cps", "rate", "decimal point or group thousands"),
        ("1e999 s", "time", "too large"),
    ],
)
def test_invalid_quantities_are_rejected(text, dimension, message):
    with pytest.raises(PhotonestError, match=message):
        parse_quantity(text, dimension)
