"""Training data, error bar scaling and quality measurement from the user's recordings."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from photonest.datasets.recordings import Recordings, to_labels
from photonest.datasets.records import collect_streams
from photonest.datasets.streams import Streams
from photonest.datasets.sweep import Sweep, SweepSampler
from photonest.datasets.windows import WindowSampler
from photonest.datasets.word_source import WordSource
from photonest.drift.calibration import count_scores
from photonest.drift.data import draw_faults_and_harmless_changes, draw_trained_faults, label_faults
from photonest.drift.recorded import create_recorded_fault_sources
from photonest.drift.score_histograms import WINDOWS_PER_FAULT
from photonest.evaluation.accuracy import (
    SIGMAS_FOR_95_PERCENT,
    Predictions,
    predict_with_network,
    summarize_accuracy,
)
from photonest.experiment.experiment import Experiment
from photonest.model.delay_code import Ticks
from photonest.model.network import IntegerNetwork
from photonest.model.word_format import OUTPUT_ONE
from photonest.support.arrays import Float64Array, Int64Array
from photonest.support.errors import PhotonestError
from photonest.support.progress import Progress, ignore_progress
from photonest.training.data import TrainingData

_MAX_FAULTS = 2048
_WINDOWS_PER_GROUP = 600
_MAX_GROUPS = 24
_RESAMPLED_DELAYS = 2**22
_MAX_BIAS_SIGMAS = 0.4
"""This bias reduces the coverage of a 95% interval to 93%."""
_MIN_BIAS_WINDOWS = 50
_LOG2_VARIANCE_SCALE_RANGE = (-4.0, 22.0)
"""The lower bound keeps an error bar where the members agree. The upper one saturates the table."""
_LOG2_VARIANCE_SCALE_TOLERANCE = 0.01


def build_recorded_data(
    experiment: Experiment, recordings: Recordings, progress: Progress = ignore_progress
) -> TrainingData:
    tick, code, lengths = recordings.tick, recordings.code, experiment.file.window.length

    def build_part(sweep: Sweep, count: int, task: str) -> TrainingData:
        rng = experiment.create_rng(task)
        faults = draw_faults_and_harmless_changes(experiment.apparatus, count, rng)
        sources = create_recorded_fault_sources(experiment.apparatus, sweep, tick, faults, rng)
        record_count, report = len(faults) * WINDOWS_PER_FAULT, partial(progress, task)
        shard = collect_streams(sources, label_faults(faults), record_count, lengths[1], tick, report)
        samplers = (
            SweepSampler(sweep, code, *lengths),
            WindowSampler(Streams.from_shards([shard], tick, code), *lengths),
        )
        return TrainingData(*samplers, tick, code, len(sweep.ticks), recorded=True)

    fault_count = _choose_fault_count(experiment)
    training = build_part(recordings.training, fault_count, "Editing in faults")
    validation = build_part(recordings.validation, fault_count // 4, "Editing in held-out faults")
    return replace(training, validation=validation)


def _choose_fault_count(experiment: Experiment) -> int:
    return min(_MAX_FAULTS, max(64, experiment.records // WINDOWS_PER_FAULT))


def _predict_recorded(
    experiment: Experiment, network: IntegerNetwork, ticks: Ticks, positions: Float64Array
) -> Predictions:
    parameters = experiment.apparatus.estimated
    return predict_with_network(network, parameters, ticks, to_labels(parameters, positions))


def _count_resampled_windows(network: IntegerNetwork) -> int:
    return max(2**13, _RESAMPLED_DELAYS // network.longest_window)


def scale_error_bars(experiment: Experiment, network: IntegerNetwork, sweep: Sweep) -> IntegerNetwork:
    """Scale the variance table so that 95% intervals cover 95% of held-out windows from `sweep`.

    A network is overconfident after training on finite data. Joining segments also averages out noise slower
    than a window, so the scale includes the ratio of recorded to joined error at the sweep's points.
    """
    rng, count = experiment.create_rng("error bars"), _count_resampled_windows(network)

    def compute_z_scores(candidate: IntegerNetwork, ticks: Ticks, positions: Float64Array) -> Float64Array:
        predictions = _predict_recorded(experiment, candidate, ticks, positions)
        return np.abs(predictions.means - predictions.truth) / np.maximum(predictions.sigmas, 1e-30)

    positions = rng.random((count, sweep.points.shape[1]))
    points, weights = sweep.find_neighbors(positions)
    interpolated_ticks = sweep.blend(points, weights, rng)
    point_indices = sweep.draw_even_points(count, rng)
    recorded_ticks = sweep.ticks[sweep.draw_rows_at(point_indices, rng)]
    joined_ticks = sweep.blend(np.broadcast_to(point_indices[:, None], points.shape), weights, rng)
    recorded_power, joined_power = (
        np.mean(compute_z_scores(network, ticks, sweep.points[point_indices]) ** 2)
        for ticks in (recorded_ticks, joined_ticks)
    )
    max_z_score = SIGMAS_FOR_95_PERCENT / max(1.0, np.sqrt(recorded_power / joined_power))

    # The total variance adds the members' disagreement, which the table does not scale. So the scale has no
    # closed form, but coverage is monotonic in it.
    low, high = _LOG2_VARIANCE_SCALE_RANGE
    while high - low > _LOG2_VARIANCE_SCALE_TOLERANCE:
        middle = (low + high) / 2
        z_scores = compute_z_scores(_scale_variances(network, 2**middle), interpolated_ticks, positions)
        low, high = (low, middle) if np.quantile(z_scores, 0.95) <= max_z_score else (middle, high)
    return _scale_variances(network, 2**high)


def _scale_variances(network: IntegerNetwork, scale: float) -> IntegerNetwork:
    table = np.clip(np.rint(network.variance_table * scale), 1, OUTPUT_ONE**2).astype(np.int64)
    return replace(network, variance_table=table)


def check_steps(experiment: Experiment, network: IntegerNetwork, sweep: Sweep) -> None:
    """Raise if a one-parameter `sweep` is too coarse to interpolate within the error bars.

    Each interior point is interpolated from its two neighbors and compared with its recorded windows.
    """
    if sweep.points.shape[1] > 1:
        return
    rng, positions = experiment.create_rng("steps"), sweep.points[:, 0]
    count, biases, widths = max(256, 2**16 // network.longest_window), [], []
    for point in range(1, len(positions) - 1):
        if sweep.counts[point - 1 : point + 2].min() < _MIN_BIAS_WINDOWS:
            continue
        lower_gap, upper_gap = np.diff(positions[point - 1 : point + 2])
        weights = np.tile(np.array([upper_gap, lower_gap]) / (lower_gap + upper_gap), (count, 1))
        blended_ticks = sweep.blend(np.tile([point - 1, point + 1], (count, 1)), weights, rng)
        recorded_ticks = sweep.ticks[sweep.draw_rows_at(np.full(count, point), rng)]
        blended = _predict_recorded(experiment, network, blended_ticks, sweep.points[[point]])
        recorded = _predict_recorded(experiment, network, recorded_ticks, sweep.points[[point]])
        # The error of interpolating goes as the product of the distances to both points.
        biases.append((blended.means.mean() - recorded.means.mean()) / recorded.sigmas.mean() / 4)
        widths.append(min(lower_gap, upper_gap))
    if biases and (bias := np.sqrt(np.average(np.square(biases), weights=widths))) > _MAX_BIAS_SIGMAS:
        raise PhotonestError(
            f"the sweep is too coarse for windows of {network.longest_window} delays: between its points, "
            f"estimates would be off by about {bias:.1f} error bars. Record at more values, or shorten the "
            "window; also check that each recording has the right label"
        )


def measure_recorded_quality(experiment: Experiment, network: IntegerNetwork, test: Sweep) -> dict[str, Any]:
    """Measure accuracy on `test`. Each point is weighted by its fraction of the ranges, not its duration."""
    rng = experiment.create_rng("quality")
    rows = test.draw_rows_at(test.draw_even_points(_count_resampled_windows(network), rng), rng)
    truth = to_labels(experiment.apparatus.estimated, test.positions[rows])
    summary = summarize_accuracy(network, experiment.apparatus, None, test.ticks[rows], truth, rows)
    window = network.longest_window
    return {"records": len(test.ticks), "window": window, "source": "recordings", "parameters": summary}


def collect_alarm_data(
    experiment: Experiment, network: IntegerNetwork, recordings: Recordings
) -> tuple[list[Int64Array], list[WordSource]]:
    """Return the drift score histogram of each group of adjacent held-out windows, and fault sources."""
    sweep, tick, rng = recordings.held_out, recordings.tick, experiment.create_rng("alarm")

    groups = np.array_split(sweep.by_point, min(_MAX_GROUPS, max(1, len(sweep.ticks) // _WINDOWS_PER_GROUP)))
    nominal_counts = [count_scores(network, sweep.ticks[rows]) for rows in groups]
    faults = draw_trained_faults(experiment.apparatus, _choose_fault_count(experiment) // 4, rng)
    return nominal_counts, create_recorded_fault_sources(experiment.apparatus, sweep, tick, faults, rng)
