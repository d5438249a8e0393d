"""Partitions the simulation of an experiment's training data into independently seeded shards."""

import hashlib
import math
from collections.abc import Sequence
from functools import partial
from importlib.metadata import version
from itertools import pairwise
from typing import Any

import numpy as np

from photonest.datasets.records import (
    MAX_SETTINGS,
    adapt_code,
    choose_spanning_settings,
    collect_streams,
    create_shard,
)
from photonest.datasets.shards import SimulationPlan
from photonest.datasets.streams import Shard, Streams
from photonest.datasets.word_source import WordSource
from photonest.experiment.experiment import Experiment
from photonest.physics.apparatus import Apparatus, ParameterValues
from photonest.physics.trajectories import Trajectories
from photonest.support.arrays import Float64Array, Int64Array
from photonest.support.progress import Progress, ignore_progress

_SHARD_SECONDS = 1.0
_MAX_DELAYS_PER_SHARD = 2**22
_MIN_SETTINGS = 256
_MAX_SETTINGS_ON_ONE_AXIS = 2048
"""Their spacing is far below an error bar, and the setup of more would take longer than the photons."""
_SETUP_FRACTION = 0.2
_MAX_AUXILIARY_DELAYS = 32_000_000


def simulate_training_streams(experiment: Experiment, progress: Progress = ignore_progress) -> Streams:
    return plan_training_data(experiment).simulate(progress)


def plan_training_data(experiment: Experiment) -> SimulationPlan:
    apparatus, records, (tick, code) = experiment.apparatus, experiment.records, adapt_code(experiment)
    max_count = min(MAX_SETTINGS, records if experiment.file.training.fixed_set else records // 2)
    has_sparse_settings = isinstance(apparatus.get_process(apparatus.midpoint), Trajectories)
    if len(apparatus.varied) == 1 and not (experiment.file.training.fixed_set or has_sparse_settings):
        max_count = min(max_count, _MAX_SETTINGS_ON_ONE_AXIS)
    count = count_affordable_settings(experiment, records, max_count)
    value_sets = apparatus.draw_values(count, experiment.create_rng("training data"))
    parts, seconds = plan_shards(experiment, records, count)
    jobs = [
        partial(_simulate_nominal_shard, experiment, index, value_sets[part], window_counts, tick)
        for index, (part, window_counts) in enumerate(parts)
    ]
    recipe = build_recipe(experiment) | {"light": "healthy"}
    return SimulationPlan("Simulating", recipe, jobs, seconds, tick, code)


def build_recipe(experiment: Experiment) -> dict[str, Any]:
    """Return every input that determines the experiment's simulated ticks."""
    content = experiment.get_content(exclude_none=True)
    return {key: content[key] for key in ("seed", "system", "detector", "modulation") if key in content} | {
        "window": experiment.longest_window,
        "records": experiment.records,
        "fixed_set": experiment.file.training.fixed_set,
        "emitter_sha256": _compute_emitter_fingerprint(experiment.apparatus),
        "photonest": version("photonest"),
    }


def count_affordable_settings(experiment: Experiment, records: int, max_count: int) -> int:
    """Return the number of value sets, at most `max_count`. It is lower if the setup time is long."""
    process = experiment.apparatus.get_process(experiment.apparatus.midpoint)
    if not isinstance(process, Trajectories):
        return max_count
    setup_s, click_s = process.cost_s
    budget_count = _SETUP_FRACTION * records * experiment.longest_window * click_s / setup_s
    return min(max_count, max(_MIN_SETTINGS, int(budget_count)))


def count_auxiliary_records(experiment: Experiment) -> int:
    """Return the record count that sizes the simulations of faults, the alarm and the monitor.

    It is bounded for a large emitter, whose clicks are costly and whose estimates alone need more.
    """
    if not isinstance(experiment.apparatus.get_process(experiment.apparatus.midpoint), Trajectories):
        return experiment.records
    return min(experiment.records, _MAX_AUXILIARY_DELAYS // experiment.longest_window)


def plan_shards(
    experiment: Experiment, records: int, set_count: int
) -> tuple[list[tuple[slice, Int64Array]], float]:
    """Return each shard's slice of the value sets with their window counts, and the total CPU seconds."""
    setup_s, click_s = experiment.apparatus.get_process(experiment.apparatus.midpoint).cost_s
    delay_count = records * experiment.longest_window
    seconds = (set_count * setup_s + delay_count * click_s) * experiment.apparatus.marking.phase_count
    min_shard_count = math.ceil(max(seconds / _SHARD_SECONDS, delay_count / _MAX_DELAYS_PER_SHARD))
    shard_count = min(set_count, min_shard_count)
    if _has_single_window_streams(experiment):
        window_counts = records // set_count + (np.arange(set_count) < records % set_count)
    else:
        window_counts = np.full(set_count, -(-records // set_count))
    bounds = [set_count * index // shard_count for index in range(shard_count + 1)]
    parts = [slice(start, stop) for start, stop in pairwise(bounds)]
    return [(part, window_counts[part]) for part in parts], seconds


def draw_shard(
    experiment: Experiment,
    sources: Sequence[WordSource],
    labels: Float64Array,
    counts: Int64Array,
    tick: float,
) -> Shard:
    """Draw `counts[i]` windows from `sources[i]`, labeled with `labels[i]`."""
    window = experiment.longest_window
    if not _has_single_window_streams(experiment):
        return collect_streams(sources, labels, int(counts.sum()), window, tick, lambda _: None)
    pairs = zip(sources, counts.tolist(), strict=True)
    ticks = np.concatenate([source.draw_streams(count, window, tick) for source, count in pairs])
    return create_shard(ticks, sources, labels, counts)


def _has_single_window_streams(experiment: Experiment) -> bool:
    """Whether each stream is one window: a later segment of it would not begin in the ground state."""
    return experiment.file.training.fixed_set or experiment.apparatus.start == "ground"


def _simulate_nominal_shard(
    experiment: Experiment,
    index: int,
    value_sets: list[ParameterValues],
    window_counts: Int64Array,
    tick: float,
) -> Shard:
    apparatus, rng = experiment.apparatus, experiment.create_rng("training shard", index)
    sources = [WordSource.create_nominal(apparatus, values, rng) for values in value_sets]
    return draw_shard(experiment, sources, apparatus.get_labels(value_sets), window_counts, tick)


def _compute_emitter_fingerprint(apparatus: Apparatus) -> str:
    """Hash the emitter's matrices, which detects a change in any file that its function depends on."""
    digest = hashlib.sha256()
    for values in choose_spanning_settings(apparatus, 64, np.random.default_rng(0)):
        emitter = apparatus.create_emitter_at(values)
        indices = (np.array(entry, dtype=np.int64) for entry in (emitter.detected, *emitter.ports))
        for part in (*emitter.get_matrices(), *indices):
            digest.update(part[part != 0].tobytes() + np.flatnonzero(part).tobytes())
    return digest.hexdigest()
