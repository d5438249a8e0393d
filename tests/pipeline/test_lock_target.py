"""`build --board` adapts an experiment that can lock to the board's timestamper, and no other."""

import numpy as np
import pytest

from nominal_delays import LOCK_MODEL_PATH
from photonest import load_bundle, load_experiment
from photonest.board.compact.program import Program
from photonest.datasets.coding import choose_code
from photonest.datasets.records import adapt_code
from photonest.evaluation.evaluate import _resolve_experiment
from photonest.model.delay_code import DelayCode
from photonest.pipeline.lock_target import describe_lock, load_for_board
from photonest.platforms.capacity import has_capacity
from photonest.platforms.catalog import ULX3S, find_board
from photonest.platforms.compact_fit import count_max_steps
from photonest.platforms.sizes import compute_network_size
from photonest.support.errors import PhotonestError
from random_models import make_random_network

SYSTEM = {"lifetime": "26 ns", "rabi": "10 MHz", "delta": {"estimate": ["-8 MHz", "8 MHz"]}}
MODULATION = {"parameter": "delta", "amplitude": "4 MHz", "period": "200 us"}


def make_content(detector=(), **sections):
    return {
        "system": SYSTEM,
        "modulation": MODULATION,
        "detector": {"tick": "80 ps", **dict(detector)},
    } | sections


@pytest.mark.parametrize(("board", "tick_s"), [("ULX3S-85F", 1 / 175e6), ("KV260", 5e-9)])
def test_the_model_counts_the_boards_ticks(board, tick_s):
    experiment = load_for_board(make_content(), find_board(board))
    tick, code = adapt_code(experiment)
    assert tick * 26e-9 == pytest.approx(tick_s, rel=1e-9) and code.is_valid
    assert experiment.apparatus.fixed["tick"] == tick
    assert experiment.apparatus.fixed["dead_time"] == pytest.approx(2 * tick)


@pytest.mark.parametrize(
    ("dead_time", "expected"),
    [
        ("24 ns", "24 ns"),
        ("2 ns", "10 ns"),
        ({"nuisance": [0, "30 ns"]}, {"nuisance": ["10 ns", "30 ns"]}),
        ({"nuisance": ["1 ns", "3 ns"]}, "10 ns"),
    ],
)
def test_the_dead_time_is_at_least_the_timestampers(dead_time, expected):
    experiment = load_for_board(make_content({"dead_time": dead_time}), find_board("PYNQ-Z2"))
    assert experiment.file.detector.dead_time == expected


@pytest.mark.parametrize(
    "content",
    [
        make_content({"timestamper": "external"}),
        make_content(network={"kind": "convolution"}),
        make_content(bits={"weights": 10}),
        {"system": SYSTEM | {"delta": {"estimate": [0, "8 MHz"]}}},
        {"system": {"omega": 1, "lo_amplitude": 0.5, "delta": {"estimate": [-1, 1]}}},
    ],
)
def test_an_experiment_that_cannot_lock_is_unchanged(content):
    experiment = load_experiment(content)
    assert load_for_board(experiment, find_board("PYNQ-Z2")) is experiment


def test_a_board_timestamper_needs_a_tick_and_delays_that_fit_a_word():
    with pytest.raises(PhotonestError, match=r"needs one positive detector\.tick"):
        load_experiment(make_content({"timestamper": "board", "tick": 0}))
    delays, layout = [np.random.default_rng(0).exponential(1e5, 4000)], DelayCode(0, 0, 0, 1, 1)
    assert choose_code(delays, 1.0, 1024, layout, fixed_tick=4.0)[1].is_valid
    with pytest.raises(PhotonestError, match=r'count rate is too low.*"external"'):
        choose_code(delays, 1.0, 1024, layout, fixed_tick=0.2)


def test_the_summary_names_the_tick_and_the_original_file_still_evaluates():
    bundle = load_bundle(LOCK_MODEL_PATH)
    assert "ULX3S-85F, with a tick of 5.71 ns; the core takes" in describe_lock(bundle, ULX3S)
    assert describe_lock(load_bundle("tls"), ULX3S) is None
    experiment = _resolve_experiment(bundle, LOCK_MODEL_PATH.with_suffix(".toml"))
    assert experiment.apparatus.fixed["tick"] == pytest.approx(bundle.tick)


@pytest.mark.parametrize("hidden", [(2,), (16, 8), (33, 5, 20)])
@pytest.mark.parametrize(("members", "parameters"), [(1, 1), (5, 1), (2, 3)])
def test_the_step_bound_holds_and_is_tight(hidden, members, parameters):
    network = make_random_network(members=members, parameters=parameters, hidden=hidden)
    step_count = len(Program(network).steps)
    assert step_count <= count_max_steps(compute_network_size(network)) <= 1.1 * step_count + 28


def test_only_a_lock_is_limited_by_its_latency():
    sizes = {"network": {"members": 9, "hidden": [16, 8]}}
    assert has_capacity(ULX3S, load_experiment(make_content(**sizes)), 2048)
    assert not has_capacity(ULX3S, load_experiment(make_content(**sizes)), 8192)
    assert not has_capacity(ULX3S, load_for_board(make_content(**sizes), ULX3S), 2048)
    assert has_capacity(ULX3S, load_for_board(make_content(network={"members": 4}), ULX3S), 2048)
