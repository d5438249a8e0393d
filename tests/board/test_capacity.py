"""Which models the compact core takes. firmware_tests/rtl runs them on it."""

from dataclasses import replace

import numpy as np
import pytest

from manual import ROOT, parse_table_rows
from photonest.board.compact.capacity import get_capacity_excess, iterate_demands
from photonest.board.compact.image import build_image
from photonest.model.delay_code import DelayCode
from photonest.model.serialization import find_bundle, load_bundle
from photonest.support.errors import PhotonestError
from random_models import make_random_network

SMALL = {"members": 1, "columns": 2, "hidden": (), "code": DelayCode(7, 3, 4)}


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ({"convolutions": ((2, 2),)}, "0 convolutions, but this model has 1"),
        ({"parameters": 4}, "3 parameters, but this model has 4"),
        ({"windows": (4097, 4097)}, "4,096 delays in a window, but this model has 4,097"),
        ({"code": DelayCode(0, 10, 3)}, "4,096 table rows, but this model has 5,120"),
        ({"columns": 65}, "64 table columns, but this model has 65"),
        ({"code": DelayCode(0, 10, 2), "columns": 33}, "131,072 table entries, but this model has 163,840"),
        ({"table_bits": 9}, "8 bits in a table entry, but this model has 9"),
        ({"weight_bits": 9}, "8 bits in a weight, but this model has 9"),
        ({"activation_bits": 14}, "13 bits in a feature, but this model has 14"),
        ({"activation_bits": 13, "hidden": (2,)}, "12 bits in an activation, but this model has 13"),
        ({"windows": (1, 512)}, "17 bits in a gain, but this model has 18"),
        ({"hidden": (256, 241)}, "1,024 activations, but this model has 1,040"),
        ({"hidden": (128, 128)}, r"2,048 program steps, but this model has 2,3\d\d"),
    ],
)
def test_a_model_beyond_the_capacity_is_refused_with_the_figure(shape, message):
    with pytest.raises(PhotonestError, match=f"the compact core takes at most {message};"):
        build_image(make_random_network(**SMALL | shape))


def test_a_feature_that_could_overflow_the_accumulator_is_refused():
    network = make_random_network(**SMALL)
    assert get_capacity_excess(network) is None
    biased = replace(network, feature_bias=np.array([0, 2**31 - 1]))
    assert "32 bits in a feature's accumulator, but this model has 33" in get_capacity_excess(biased)


def test_the_largest_example_shapes_fit_and_load_in_under_200_kb():
    marked = {"windows": (512, 512), "code": DelayCode(2, 6, 11, 1, 1), "activation_bits": 10}
    two_parameters = {"parameters": 2, "members": 3, "columns": 48, "hidden": (40, 24), "weight_bits": 8}
    for shape in (marked, two_parameters, marked | {"columns": 64, "hidden": (48, 24)}):
        assert sum(words.nbytes for _, words in build_image(make_random_network(**shape))) < 200_000


def test_the_manual_states_the_capacity_and_what_tls_uses():
    rows = {row[0]: row[1:3] for row in parse_table_rows(ROOT / "docs/rtl.md")}
    for name, value, maximum in iterate_demands(load_bundle(find_bundle("tls")).network):
        assert rows[name] == [f"{maximum:,}", f"{value:,}"]
