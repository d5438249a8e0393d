import math
from decimal import Decimal, localcontext

import numpy as np
import pytest

from photonest.readers.table_scanner import scan_floats


def scan_column(cells):
    return scan_floats("".join(f"{cell}\n" for cell in cells), ";", ".", [0], 1)


@pytest.mark.parametrize("style", ["{!r}", "{:.18e}", "{:+.3f}", "{:.6G}", "{:.17g}", "{:.40f}", "{:21.9f}"])
def test_floats_equal_those_of_python(style):
    rng = np.random.default_rng(0)
    values = rng.normal(size=20_000) * 10 ** rng.uniform(-20, 9, 20_000)
    cells = [style.format(value) for value in [0.0, *values.tolist()]]
    assert scan_column(cells).ravel().tolist() == list(map(float, cells))


def test_numbers_near_a_tie_are_correctly_rounded_or_refused():
    scanned_count = 0
    with localcontext(prec=200):
        for value in (10 ** np.random.default_rng(0).uniform(-9, 17, 500)).tolist():
            tie = (Decimal(value) + Decimal(math.nextafter(value, math.inf))) / 2
            assert scan_column([f"{tie:f}"]) is None
            for offset in ("1e-19", "-1e-19", "1e-25", "-1e-25", "1e-40", "-1e-40"):
                cell = f"{tie * (1 + Decimal(offset)):f}"
                if (actual := scan_column([cell])) is not None:
                    scanned_count += 1
                    assert actual.item() == float(cell)
    assert scanned_count == 4 * 500


@pytest.mark.parametrize(
    "cell", ["", ".", "-", "1e", "1e+", "e5", "1.2.3", "1 2", "nan", "1e400", "9" * 20, "1;2"]
)
def test_a_cell_that_is_no_plain_number_is_refused(cell):
    assert scan_column(["1.5", cell, "2.5"]) is None


def test_columns_are_selected_in_the_requested_order():
    assert scan_floats(",5;;1,\n2;7;-3e1\n", ";", ",", [2, 0], 3).tolist() == [[1, 0.5], [-30, 2]]
