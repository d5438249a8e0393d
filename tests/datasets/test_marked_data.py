import json

import numpy as np
import pytest

from experiments import compute_dithered_rates, make_dithered_experiment
from photonest.datasets.coding import choose_code
from photonest.datasets.records import simulate_records
from photonest.datasets.shards import load_data_set, write_data_set
from photonest.datasets.simulation import build_recipe, plan_training_data
from photonest.datasets.tracked_fields import draw_tracked_fields
from photonest.model.delay_code import DelayCode
from photonest.model.tracked_input import POSITIONS, PRIOR_STD, STDS


def test_drawn_fields_are_the_posterior_under_the_gaussian_prior():
    rng = np.random.default_rng(0)
    positions = rng.normal(0, PRIOR_STD, (200_000, 1))
    values, levels = draw_tracked_fields(positions, rng)
    z_scores = (positions[:, 0] - POSITIONS[values]) / STDS[levels]
    for level in range(len(STDS)):
        # Selecting on the fields keeps a posterior calibrated. The bound excludes saturated values.
        selected = z_scores[(levels == level) & (POSITIONS[values] >= 0) & (POSITIONS[values] < 0.6)]
        assert abs(selected.mean()) < 0.05
        assert selected.std() == pytest.approx(1, abs=0.11)


def test_a_lag_shifts_the_mean_by_that_many_stds():
    values, _ = draw_tracked_fields(np.zeros((5000, 1)), np.random.default_rng(0), std=0.05, lag_stds=3)
    assert POSITIONS[values].mean() == pytest.approx(0.15, abs=0.005)


@pytest.mark.parametrize(("std", "position", "level"), [(0, 0.25, len(STDS) - 1), (PRIOR_STD, 0, 0)])
def test_records_carry_the_requested_tracked_fields(std, position, level):
    apparatus, rng = make_dithered_experiment().apparatus, np.random.default_rng(0)
    words = simulate_records(apparatus, [apparatus.midpoint | {"efficiency": 0.25}], 3, 20, 0.01, rng, std)
    values, levels = DelayCode(0, 0, 0, mark_bits=1, tracked_count=1).unpack(words)[2]
    assert POSITIONS[values] == pytest.approx(np.full((3, 20), position), abs=0.006)
    assert (levels == level).all()


def test_the_code_fits_the_bits_that_marks_and_fields_leave():
    delays = [np.random.default_rng(0).exponential(mean, 1000) for mean in (1.0, 1e5)]
    tick, code = choose_code(delays, 0.01, 256, DelayCode(0, 0, 0, mark_bits=2, tracked_count=1))
    assert code.is_valid
    assert (code.tick_bits, code.row_count) == (19, 4 * code.size)
    assert 128 < code.size <= 256
    assert code.compute_first_ticks()[-1] * tick > delays[1].max()


def test_a_stored_data_set_keeps_each_stream_with_its_marks_and_tracked_position(tmp_path):
    experiment = make_dithered_experiment(training={"records": 100}, window={"length": 1000})
    write_data_set(plan_training_data(experiment), tmp_path)
    assert json.loads((tmp_path / "manifest.json").read_text())["format_version"] == 2
    assert build_recipe(experiment)["modulation"]["amplitude"] == 0.8
    streams = load_data_set(tmp_path)
    ticks, marks, fields = streams.code.unpack(streams.ticks.reshape(len(streams.lengths), -1))
    assert not np.any(fields)
    efficiencies = 0.2 + 0.2 * streams.tracked_positions[:, 0]
    for phase, rates in enumerate(compute_dithered_rates(streams.labels[:, 0], efficiencies)):
        mean_delays = np.average(ticks, axis=1, weights=marks == phase) * streams.tick
        assert mean_delays * rates == pytest.approx(np.ones(len(rates)), abs=0.2)
