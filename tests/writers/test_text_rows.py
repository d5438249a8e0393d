import csv
import io
import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from photonest.model.bundle import Parameter
from photonest.streaming.columns import OutputTable
from photonest.streaming.estimates import Estimates
from photonest.support.errors import PhotonestError
from photonest.writers import text_rows
from photonest.writers.output import open_output
from random_models import make_random_bundle

BUNDLE = make_random_bundle()


def make_estimates(values, parameters=1):
    values = np.array(values, dtype=float)
    table = np.tile(values[:, None], parameters)
    rows = np.arange(len(values))
    return Estimates(rows, values, table, table / 10, values, (rows % 3).astype(np.uint8))


def format_estimates(*parts, bundle=BUNDLE, lifetime_s=None):
    stream = io.BytesIO()
    with open_output(
        stream, OutputTable(bundle, lifetime_s), inputs=[], overwrite=False, repeatable=True
    ) as write:
        for part in parts:
            write(part)
    return stream.getvalue().decode()


def test_csv_text():
    model = f"id-{BUNDLE.network.design_id:08x}"
    assert format_estimates(
        make_estimates([]), make_estimates([1.5, -0.25, -1e-9]), make_estimates([9.99999999])
    ) == (
        "window,time,delta,delta_sigma,drift_score,status,model,cause\n"
        f"0,1.500000,1.5000000,0.1500000,1.500000,ok,{model},\n"
        f"1,-0.250000,-0.2500000,-0.0250000,-0.250000,edge,{model},\n"
        f"2,0.000000,0.0000000,0.0000000,0.000000,suspect,{model},\n"
        f"0,10.000000,10.0000000,1.0000000,10.000000,ok,{model},\n"
    )


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(-1e300, 1e300) | st.floats(-1e9, 1e9), min_size=1))
@example([10.0**power + offset for power in range(18) for offset in (0, -1e-13, -1)])
def test_numbers_read_back_to_their_last_decimal(values):
    rows = list(csv.DictReader(io.StringIO(format_estimates(make_estimates(values), lifetime_s=26e-9))))
    assert [float(row["time_s"]) for row in rows] == pytest.approx(values, rel=1e-14, abs=0.51e-12)
    assert [float(row["delta"]) for row in rows] == pytest.approx(values, rel=1e-14, abs=0.51e-7)


def test_physical_columns_follow_each_dimension():
    dimensions = {"delta": "frequency", "jitter": "time", "dark": "rate", "eta": "number"}
    bundle = replace(
        BUNDLE, parameters=tuple(Parameter(name, 0, 2, kind) for name, kind in dimensions.items())
    )
    (row,) = csv.DictReader(
        io.StringIO(format_estimates(make_estimates([2], 4), bundle=bundle, lifetime_s=25e-9))
    )
    megahertz = 80 / (2 * math.pi)
    assert {name: float(row[name]) for name in list(row)[2:-4]} == pytest.approx(
        {"delta": 2, "delta_sigma": 0.2, "delta_mhz": megahertz, "delta_sigma_mhz": megahertz / 10}
        | {"jitter": 2, "jitter_sigma": 0.2, "jitter_ns": 50, "jitter_sigma_ns": 5}
        | {"dark": 2, "dark_sigma": 0.2, "dark_cps": 8e7, "dark_sigma_cps": 8e6}
        | {"eta": 2, "eta_sigma": 0.2}
    )


@pytest.mark.parametrize("name", ["=1+1", "a,b", "status"])
def test_invalid_parameter_name_is_rejected(name):
    with pytest.raises(PhotonestError, match="cannot name a column"):
        format_estimates(bundle=replace(BUNDLE, parameters=(Parameter(name, 0, 1, "number"),)))


@pytest.mark.parametrize("create_format", [text_rows.create_csv_rows, text_rows.create_json_rows])
def test_a_board_without_numba_writes_the_same_bytes(monkeypatch, create_format):
    table = OutputTable(BUNDLE, 26e-9)
    rows = make_estimates(np.random.default_rng(0).normal(size=900) * 10.0 ** np.arange(-9, 9).repeat(50))
    compiled = create_format(table).encode(rows)
    monkeypatch.setattr(text_rows, "HAS_NUMBA", False)
    interpreted = create_format(table).encode(rows)
    assert (type(compiled), type(interpreted)) == (memoryview, bytes)
    assert compiled == interpreted
