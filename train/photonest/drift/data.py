"""Simulation of anomalous training data."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from photonest.datasets.records import MAX_SETTINGS
from photonest.datasets.shards import SimulationPlan
from photonest.datasets.simulation import (
    build_recipe,
    count_affordable_settings,
    count_auxiliary_records,
    draw_shard,
    plan_shards,
)
from photonest.datasets.streams import Shard, Streams
from photonest.datasets.word_source import WordSource
from photonest.drift.clicks import draw_clicks
from photonest.drift.faults import Fault, FaultContext, inject_out_of_range
from photonest.drift.mark_faults import get_trained_faults
from photonest.experiment.experiment import Experiment
from photonest.model.delay_code import DelayCode
from photonest.physics.apparatus import Apparatus, DelaySource, MarkedDelays, merge_phases
from photonest.physics.detector import Clicks
from photonest.support.arrays import Float64Array, Int64Array
from photonest.support.errors import PhotonestError
from photonest.support.progress import Progress, ignore_progress

_MAX_ATTEMPTS = 20
_HARMLESS_FRACTION = 0.15


def create_fault_sources(
    apparatus: Apparatus, faults: Sequence[Fault], rng: np.random.Generator
) -> list[WordSource]:
    """Return a source for each of `faults`, at a random setting and magnitude.

    A tracked input keeps the value that the quantity had before the fault.
    """

    def create_source(fault: Fault, context: FaultContext) -> WordSource:
        def draw_photons(stream_count: int, length: int) -> MarkedDelays | Float64Array:
            # A shifted parameter can be outside the domain that the emitter's function accepts.
            for _ in range(_MAX_ATTEMPTS - 1):
                try:
                    return simulate_fault(fault, context, stream_count, length)
                except PhotonestError:
                    continue
            return simulate_fault(fault, context, stream_count, length)

        return WordSource(context.apparatus, context.setting, draw_photons)

    # Faults need no accurate simulation, and a scaled drive can exceed any Fock-space cutoff.
    apparatus = replace(apparatus, check_cutoffs=False)
    settings = apparatus.draw_values(len(faults), rng)
    return [
        create_source(fault, FaultContext(apparatus, setting, rng))
        for fault, setting in zip(faults, settings, strict=True)
    ]


def simulate_fault(
    fault: Fault, context: FaultContext, stream_count: int, length: int
) -> MarkedDelays | Float64Array:
    """Return streams x `length` photons with `fault` at one random magnitude: plain delays without marks."""
    marking, rng = context.apparatus.marking, context.rng
    if not marking.mark_bits:
        return fault(context)(stream_count, length)
    sources, initial_state = [], rng.bit_generator.state
    for phase in range(marking.phase_count):
        rng.bit_generator.state = initial_state  # the same magnitude in both phases
        sources.append(fault(replace(context, phase=phase)))

    def draw_phase(source: DelaySource, row_count: int, photon_count: int) -> Clicks:
        return draw_clicks(source, (row_count, photon_count), marking.channel_count, rng)

    return merge_phases(
        [partial(draw_phase, source) for source in sources], (stream_count, length), marking, rng
    )


def draw_trained_faults(apparatus: Apparatus, count: int, rng: np.random.Generator) -> list[Fault]:
    fractions = get_trained_faults(apparatus.marking)
    faults = list(fractions)
    return [faults[index] for index in rng.choice(len(faults), count, p=list(fractions.values()))]


def draw_faults_and_harmless_changes(
    apparatus: Apparatus, count: int, rng: np.random.Generator
) -> list[Fault]:
    return draw_trained_faults(apparatus, count, rng) + [inject_out_of_range] * int(
        _HARMLESS_FRACTION * count
    )


def label_faults(faults: Sequence[Fault]) -> Float64Array:
    """Return faults x 1 labels: 1 for a parameter outside the trained range, which is not drift, else 0."""
    return np.array([[float(fault is inject_out_of_range)] for fault in faults])


def simulate_anomalous_streams(
    experiment: Experiment, tick: float, code: DelayCode, progress: Progress = ignore_progress
) -> Streams:
    return plan_anomalous_data(experiment, tick, code).simulate(progress)


def plan_anomalous_data(experiment: Experiment, tick: float, code: DelayCode) -> SimulationPlan:
    record_count = count_auxiliary_records(experiment) // 3
    count = count_affordable_settings(experiment, record_count, min(MAX_SETTINGS // 2, record_count))
    faults = draw_faults_and_harmless_changes(experiment.apparatus, count, experiment.create_rng("faults"))
    shards, duration_s = plan_shards(experiment, max(record_count, len(faults)), len(faults))
    jobs = [
        partial(_simulate_anomalous_shard, experiment, index, faults[fault_slice], window_counts, tick)
        for index, (fault_slice, window_counts) in enumerate(shards)
    ]
    recipe = build_recipe(experiment) | {"light": "faulty"}
    return SimulationPlan("Simulating faults", recipe, jobs, duration_s, tick, code)


def _simulate_anomalous_shard(
    experiment: Experiment, index: int, faults: list[Fault], window_counts: Int64Array, tick: float
) -> Shard:
    sources = create_fault_sources(experiment.apparatus, faults, experiment.create_rng("faulty shard", index))
    return draw_shard(experiment, sources, label_faults(faults), window_counts, tick)
