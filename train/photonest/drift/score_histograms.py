"""Histograms of the drift score on simulated records, from which the alarm is calibrated."""

from collections.abc import Callable
from functools import partial

import numpy as np

from photonest.datasets.records import choose_spanning_settings
from photonest.datasets.word_source import WordSource
from photonest.drift.calibration import count_scores
from photonest.drift.data import create_fault_sources, draw_trained_faults
from photonest.experiment.experiment import Experiment
from photonest.model.network import IntegerNetwork
from photonest.physics.apparatus import ParameterValues
from photonest.support.arrays import Int64Array

WINDOWS_PER_FAULT = 24
_FAULT_COUNT = 300
_NOMINAL_SET_COUNT, _MIN_WINDOWS_PER_SET = 24, 600
_LAGS_STDS = (-3.0, 0.0, 3.0)


def plan_nominal_scores(
    experiment: Experiment, network: IntegerNetwork, tick: float, record_count: int
) -> list[Callable[[], Int64Array]]:
    """Return a job for each nominal setting that gives its `count_scores`. They share `record_count`."""
    apparatus, window = experiment.apparatus, experiment.longest_window
    window_count = max(_MIN_WINDOWS_PER_SET, record_count // _NOMINAL_SET_COUNT)

    def simulate_scores(index: int, values: ParameterValues) -> Int64Array:
        rng = experiment.create_rng("alarm setting", index)
        source = WordSource.create_nominal(apparatus, values, rng)
        # A tracker's lag lasts for many windows, so the bound must hold at each lag, not on average.
        lag_stds = _LAGS_STDS[index % len(_LAGS_STDS)]
        return count_scores(network, source.draw_records(window_count, window, tick, rng, lag_stds=lag_stds))

    value_sets = choose_spanning_settings(apparatus, _NOMINAL_SET_COUNT, experiment.create_rng("alarm"))
    return [partial(simulate_scores, *entry) for entry in enumerate(value_sets)]


def simulate_fault_scores(experiment: Experiment, network: IntegerNetwork, tick: float) -> list[Int64Array]:
    """Return `count_fault_scores` for random faults of the trained kinds."""
    apparatus, rng = experiment.apparatus, experiment.create_rng("alarm faults")
    sources = create_fault_sources(apparatus, draw_trained_faults(apparatus, _FAULT_COUNT, rng), rng)
    return count_fault_scores(network, sources, tick, rng)


def count_fault_scores(
    network: IntegerNetwork, sources: list[WordSource], tick: float, rng: np.random.Generator
) -> list[Int64Array]:
    """Return `count_scores` for `WINDOWS_PER_FAULT` windows of each of `sources`."""
    window = network.longest_window
    return [count_scores(network, s.draw_records(WINDOWS_PER_FAULT, window, tick, rng)) for s in sources]
