"""Simulates delay codes, streams and test records for an experiment."""

from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np

from photonest.datasets.coding import choose_code
from photonest.datasets.streams import Shard
from photonest.datasets.word_source import WordSource, get_word_layout
from photonest.experiment.experiment import Experiment
from photonest.experiment.load import parse_experiment
from photonest.model.bundle import Bundle
from photonest.model.delay_code import DelayCode, Ticks
from photonest.physics.apparatus import Apparatus, ParameterValues
from photonest.physics.emitters import BUILT_IN
from photonest.physics.trajectories import Trajectories
from photonest.support.arrays import Float64Array, Int64Array

MAX_SETTINGS = 8192
"""The most parameter value sets. Each costs a call of the emitter function, so records share them."""
_STREAMS_PER_SETTING = 16
"""The sampler is fast only on several trajectories at once."""


def choose_spanning_settings(
    apparatus: Apparatus, count: int, rng: np.random.Generator
) -> list[ParameterValues]:
    """Return `count` value sets for worst-case checks: corners of the ranges (at most half), then interior
    points.
    """
    dimensions = len(apparatus.varied)
    corner_indices = rng.choice(2**dimensions, min(2**dimensions, count // 2), replace=False)
    corners = (corner_indices[:, None] >> np.arange(dimensions)) & 1
    interior = apparatus.draw_values(count - len(corners), rng)
    return [apparatus.get_values_at(corner) for corner in corners] + interior


def adapt_code(experiment: Experiment) -> tuple[float, DelayCode]:
    """Return the tick, in lifetimes, and the delay code that cover the experiment's simulated delays."""
    apparatus, rng = experiment.apparatus, experiment.create_rng("code")
    value_sets = choose_spanning_settings(apparatus, 32, rng)
    stream_count = 4 if isinstance(apparatus.get_process(apparatus.midpoint), Trajectories) else 32
    fastest_rate, delays = 0.0, []
    for values in chain.from_iterable(map(apparatus.get_phase_values, value_sets)):
        fastest_rate = max(fastest_rate, apparatus.get_process(values).fastest_rate)
        delays.append(apparatus.simulate(values, stream_count, 1024, rng).ravel())
    is_board = experiment.file.detector.timestamper == "board"
    fixed_tick = apparatus.fixed["tick"] if is_board else None
    max_rows, layout = experiment.file.network.rows, get_word_layout(apparatus)
    return choose_code(delays, 1 / fastest_rate, max_rows, layout, fixed_tick)


def collect_streams(
    sources: Sequence[WordSource],
    labels: Float64Array,
    record_count: int,
    window: int,
    tick: float,
    report_progress: Callable[[float], None],
) -> Shard:
    """Draw at least `record_count` windows of `window` delays. Source i is labeled with `labels[i]`."""
    records_per_source = -(-record_count // len(sources))
    stream_count = max(1, min(_STREAMS_PER_SETTING, records_per_source // 4))
    length = window * -(-records_per_source // stream_count)
    ticks = np.empty((len(sources), stream_count, length), dtype=np.uint32)
    for index, source in enumerate(sources):
        ticks[index] = source.draw_streams(stream_count, length, tick)
        report_progress((index + 1) / len(sources))
    return create_shard(ticks.reshape(-1, length), sources, labels, stream_count)


def create_shard(
    ticks: Ticks, sources: Sequence[WordSource], labels: Float64Array, stream_counts: int | Int64Array
) -> Shard:
    """Label the rows of `ticks`, of which `stream_counts` consecutive ones come from each of `sources`."""
    positions = np.repeat([source.tracked_positions for source in sources], stream_counts, axis=0)
    lengths, labels = np.full(len(ticks), ticks.shape[1]), labels.repeat(stream_counts, axis=0)
    return Shard(ticks.ravel(), lengths, labels, positions if positions.size else None)


def simulate_records(
    apparatus: Apparatus,
    value_sets: Sequence[ParameterValues],
    count: int,
    window: int,
    tick: float,
    rng: np.random.Generator,
    tracked_std: float | None = None,
) -> Ticks:
    """Simulate `count` independent records for each of `value_sets`.

    Args:
        apparatus: the emitter and detector.
        value_sets: the parameter values.
        count: the records per value set.
        window: the delays per record.
        tick: the tick, in lifetimes.
        rng: the random generator.
        tracked_std: the uncertainty of the tracked input, in range widths. 0 gives the true value with the
            smallest std field, and `PRIOR_STD` gives no information. None draws it as in training.

    Returns:
        Records x delay words, grouped by value set. All words of a record have the same input fields.
    """
    sources = (WordSource.create_nominal(apparatus, values, rng) for values in value_sets)
    return np.concatenate([source.draw_records(count, window, tick, rng, tracked_std) for source in sources])


def simulate_for_bundle(bundle: Bundle, count: int, seed: int) -> Ticks:
    """Simulate `count` records across the bundle's parameter ranges.

    A bundle must not run a user's emitter code, so for such an emitter the golden ticks are resampled.
    """
    rng, window = np.random.default_rng(seed), bundle.network.longest_window
    if bundle.experiment.get("system", {}).get("emitter") not in BUILT_IN:
        rows = rng.integers(len(bundle.golden_ticks), size=(count, 1))
        return bundle.golden_ticks[rows, rng.integers(window, size=(count, window))]
    apparatus = parse_experiment(bundle.experiment).apparatus
    # `draw_values` would import scipy.stats, which takes longer than a short equivalence check.
    value_sets = list(map(apparatus.get_values_at, rng.random((min(count, 256), len(apparatus.varied)))))
    count_per_set = -(-count // len(value_sets))
    return simulate_records(apparatus, value_sets, count_per_set, window, bundle.tick, rng)[:count]
