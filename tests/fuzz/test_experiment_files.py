"""Any input either parses or raises `PhotonestError`. Any other exception fails."""

import json
import math
from contextlib import suppress
from typing import get_args

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from experiments import TINY_TOML, make_experiment
from mutations import NUMBERS, configure_fuzzing, edit_tree, generate_values, scalars, splice_bytes
from photonest.datasets.recorded_files import read_labels
from photonest.experiment.examples import EXAMPLES
from photonest.experiment.load import load_experiment, parse_experiment
from photonest.support.errors import PhotonestError
from photonest.support.units import UNITS, Dimension, parse_quantity
from tag_files import encode_npy, encode_npz

UNIT_NAMES = sorted({name for units in UNITS.values() for name in units})
quantities = st.builds("{} {}".format, st.sampled_from(NUMBERS), st.sampled_from(UNIT_NAMES))
entries = generate_values(scalars | quantities, keys=("estimate", "nuisance", "delta", ""))
ATOM = load_experiment(EXAMPLES["single_atom"])
COMPLETE_CONTENTS = [
    ATOM.get_content(exclude_none=True) | {"recordings": [{"file": "a.ptu", "channel": 1, "delta": "1 MHz"}]},
    load_experiment(EXAMPLES["paper"]).get_content(exclude_none=True),
]
TWO_PARAMETERS = make_experiment(system={"omega": {"estimate": [0.5, 2]}})


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@configure_fuzzing(300)
@given(
    st.builds("{}{}".format, st.text("0123456789.,+-eE \n٣", max_size=8), st.sampled_from(UNIT_NAMES))
    | st.text(max_size=8),
    st.sampled_from(get_args(Dimension)),
)
# A pattern that backtracks would take hours over these.
@example("1" * 10**6 + "n\ns", "time")
@example("1" + " " * 10**6 + "n" + " " * 10**6 + "s", "time")
def test_any_text_is_a_finite_quantity_or_is_rejected(text, dimension):
    with suppress(PhotonestError):
        assert math.isfinite(parse_quantity(text, dimension))


@configure_fuzzing(100)
@given(st.floats(-1e30, 1e30), st.sampled_from(["", " ", "\u00a0"]), st.sampled_from(["ns", "NS", "Ns"]))
def test_formatted_quantity_round_trips(number, space, unit):
    assert parse_quantity(f" {number!r}{space}{unit} ", "time") == number * 1e-9


@configure_fuzzing(500)
@given(st.one_of(edit_tree(content, entries) for content in COMPLETE_CONTENTS))
@example({"system": {"delta": {"estimate": [0, 1]}, "omega": 10**400}})
def test_any_value_of_any_key_loads_or_is_rejected(content):
    with suppress(PhotonestError):
        json.dumps(parse_experiment(content).get_content(), allow_nan=False)  # A bundle stores it.


@configure_fuzzing(200)
@given(splice_bytes(TINY_TOML.encode(), [b"[", b"]", b"{", b"=", b'"', b"\n", b"nan", b"12:00:00", b"\xff"]))
@example(b"seed = " + b"[" * 5000)
@example(b"seed = " + b"9" * 5000)
@example(b"seed = 0x" + b"f" * 5000)
@example(TINY_TOML.replace("omega = 1.0", "omega = 2020-01-01").encode())
def test_damaged_file_loads_or_is_rejected(directory, data):
    (directory / "experiment.toml").write_bytes(data)
    with suppress(PhotonestError):
        assert load_experiment(directory / "experiment.toml").apparatus.estimated


@configure_fuzzing(300)
@given(
    st.tuples(
        st.just("labels.csv"),
        splice_bytes(
            b"title\nomega;delta\n1,5;0\n\n2;2.1\n", [b";", b",", b"\t", b"nan", b"1e999", b"delta", b'"']
        ),
    )
    | st.tuples(
        st.just("labels.npy"), splice_bytes(encode_npy(np.ones((3, 2))), [b"(", b"'", b"-", b"9" * 12])
    ),
    st.sampled_from([None, "MHz", ""]),
)
@example(("labels.npy", encode_npz(labels=np.ones((3, 2)))), None)
@example(("labels.npy", encode_npz(labels=np.ones((3, 2)))[:40]), None)
@example(
    ("labels.npy", encode_npy(np.ones((3, 2))).replace(b"(3, 2), }" + b" " * 12, b"(9999999999999, 2), }")),
    None,
)
def test_labels_lie_in_range_or_are_rejected(directory, file, unit):
    name, data = file
    (directory / name).write_bytes(data)
    with suppress(PhotonestError):
        labels = read_labels(TWO_PARAMETERS, directory / name, unit)
        assert ((labels >= [0, 0.5]) & (labels <= [2.1, 2])).all()
