"""Boards, sizes and the choice of reuse factors."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from experiments import make_experiment
from photonest.model.serialization import load_bundle
from photonest.platforms.catalog import BOARDS, find_board
from photonest.platforms.fit import USABLE_FRACTION, estimate_fit, plan_fit
from photonest.platforms.sizes import compute_network_size, count_terms, estimate_min_size
from photonest.support.errors import PhotonestError
from random_models import make_random_network

PYNQ_Z2 = find_board("PYNQ-Z2")
SHIPPED = compute_network_size(load_bundle("tls").network)
WIDE = compute_network_size(make_random_network(members=10, columns=64, hidden=(100, 50, 30)))


def test_a_board_is_found_ignoring_case_and_separators():
    assert find_board("pynq z2") is find_board("PYNQ_Z2") is BOARDS[0]
    with pytest.raises(PhotonestError, match=r"no board 'zcu102'; choose from .*ZCU104"):
        find_board("zcu102")


def test_terms_are_the_fewest_signed_powers_of_two():
    @cache
    def count_min_terms(n):
        return (
            n
            if n < 2
            else count_min_terms(n // 2)
            if n % 2 == 0
            else 1 + min(count_min_terms(n - 1), count_min_terms(n + 1))
        )

    assert all(count_terms(np.array([n])) == count_min_terms(abs(n)) for n in range(-600, 600))


@pytest.mark.parametrize("board", BOARDS, ids=lambda board: board.name)
def test_the_shipped_model_fits_and_only_the_smallest_board_needs_reuse(board):
    fit = plan_fit(SHIPPED, board)
    assert fit.utilization <= USABLE_FRACTION
    assert (fit.clocks_per_result > 1) == (board is PYNQ_Z2)


def test_a_larger_board_is_never_slower_and_every_layer_is_counted():
    fits = [plan_fit(WIDE, board) for board in BOARDS[2:]]
    clocks = [fit.clocks_per_result for fit in fits]
    assert clocks == sorted(clocks, reverse=True) and clocks[0] > clocks[-1] > 1
    assert sum(" layer " in name for name in fits[0].parts) == 11 * 4


def test_hls4ml_accepts_every_reuse_factor():
    from hls4ml.backends import get_backend

    for max_reuse in (1, 3, 8, 50, 128, 1000, 10_000):
        for layer, reuse in zip(
            WIDE.heads[0], estimate_fit(WIDE, PYNQ_Z2, max_reuse).reuse_factors[0], strict=True
        ):
            assert get_backend("Vitis")._validate_reuse_factor(layer.inputs, layer.outputs, reuse)
            assert layer.weights / reuse <= 4096


@pytest.mark.parametrize(
    ("size", "advice"),
    [
        (WIDE, "of the LUTs.*heads dominate: lower network.members.*build for .*ZCU104"),
        (
            replace(SHIPPED, table_rows=8192, columns=128),
            "of the BRAM.*table dominates: lower network.rows.*RFSoC4x2",
        ),
        (replace(WIDE, heads=WIDE.heads * 20), "run it on a PC"),
    ],
)
def test_a_model_that_cannot_fit_is_rejected_with_advice(size, advice):
    with pytest.raises(PhotonestError, match=f"does not fit a PYNQ-Z2.*{advice}"):
        plan_fit(size, PYNQ_Z2)


def test_sizes_before_training_have_the_trained_shape_and_cost_no_more():
    before = estimate_min_size(make_experiment())
    shapes = [
        [replace(layer, terms=0) for head in size.heads for layer in head] for size in (before, SHIPPED)
    ]
    assert shapes[0] == shapes[1]
    for max_reuse in (1, 8, 64):
        assert (
            estimate_fit(before, PYNQ_Z2, max_reuse).utilization
            <= estimate_fit(SHIPPED, PYNQ_Z2, max_reuse).utilization
        )
