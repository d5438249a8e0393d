"""Labels training windows with the exact posterior's moments, where delays are independent.

The log likelihood of a window is then a sum of rows of a table (codes x settings). The table has a low
numerical rank, so a window's means of its leading singular vectors are sufficient statistics.
"""

import logging
import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import eigh

from photonest.baselines.bayes import GridBayes
from photonest.datasets.tracked_fields import draw_tracked_fields, draw_tracked_stds
from photonest.datasets.windows import Windows, WindowSampler
from photonest.evaluation.conditions import create_measurement
from photonest.experiment.experiment import Experiment
from photonest.likelihood.reduction import is_reduction_accurate, measure_reduction_error
from photonest.model.delay_code import DelayCode
from photonest.model.tracked_input import PRIOR_STD, STDS
from photonest.support.arrays import Float32Array, Float64Array, Int64Array

_MIN_LOG_RATIO = -25.0
"""Of a delay's probability to its largest over the settings. Smaller ones can be rounding errors."""
_MAX_RESIDUAL_NATS = 0.01
"""The RMS error of a window's log likelihood that the omitted singular vectors may cause."""
_MIN_RANK, _MAX_RANK = 64, 256
_MAX_ENTRY_STDS = 7.0
"""Limits an entry of the basis, in standard deviations of its window mean times the root of the length.

Otherwise the entries of rare delays would exceed the range of an integer table, or cost it its resolution.
"""
_FREQUENCY_WINDOWS = 8192
_WINDOWS_PER_PASS = 64
_MIN_TRAINING_WINDOWS, _MAX_TRAINING_WINDOWS, _WINDOWS_PER_RECORD = 2**13, 2**17, 4
_STREAMS_PER_VALIDATION_STREAM = 8
_SIGNIFICANT_NATS = 0.1
_MAX_MSE_MISMATCH, _MSE_NOISE_FACTOR = 0.04, 8.0
"""The tolerance of MSE / variance is the first, plus the second over the root of the record count."""
_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class LabeledWindows:
    """Windows with their posterior moments (windows x parameters), for ranges scaled to [-1/2, 1/2]."""

    windows: Windows
    statistics: Float32Array
    """Windows x rank: the means of the rows of `BayesTeacher.basis`."""
    means: Float64Array
    variances: Float64Array

    @cached_property
    def conditions(self) -> Int64Array:
        """An index that is equal for windows of one octave of lengths and one tracked std field."""
        lengths, fields = self.windows.lengths, self.windows.input_fields
        octaves = np.log2(lengths.max() / (lengths + 0.5)).astype(np.int64)
        return np.unique(octaves * len(STDS) + (fields[1] if fields else 0), return_inverse=True)[1]

    @cached_property
    def error_scales(self) -> Float64Array:
        """The mean posterior variance in each window's condition, which is the MSE of exact Bayes."""
        return self._average_conditions(self.variances)[self.conditions] + 1e-12

    def compute_gap(self, means: Float32Array | Float64Array) -> float:
        """Return the relative excess RMSE of `means` over exact Bayes, for the worst parameter and condition.

        The MSE of any estimate is that of the posterior mean plus its mean squared distance from that mean.
        """
        excess = self._average_conditions((means - self.means) ** 2 / self.error_scales).max()
        return math.sqrt(1 + excess) - 1

    def _average_conditions(self, values: Float64Array) -> Float64Array:
        sums = np.column_stack([np.bincount(self.conditions, column) for column in values.T])
        return sums / np.bincount(self.conditions)[:, None]


@dataclass(frozen=True, eq=False)
class TeacherData:
    """Labeled windows from disjoint streams, and the `BayesTeacher.basis` of their statistics."""

    training: LabeledWindows
    validation: LabeledWindows
    basis: Float32Array
    significant_rank: int
    """The number of statistics that each change a window's log likelihood by 0.1 nats or more."""


def can_distill(experiment: Experiment) -> bool:
    """Return whether the keys of `experiment` allow training on the exact posterior."""
    network, training = experiment.file.network, experiment.file.training
    is_plain = network.kind == "table" and not network.dropout and not isinstance(network.hidden[0], list)
    is_perturbed = any(experiment.label_noise) or experiment.get_duration("training.adversarial")
    has_own_labels = training.fixed_set or training.loss != "nll" or experiment.recordings
    return training.distill and is_plain and not is_perturbed and not has_own_labels


def create_teacher_data(
    experiment: Experiment, sampler: WindowSampler, tick: float, code: DelayCode
) -> TeacherData | None:
    """Label windows of `sampler`, whose delays are in `code` at a `tick` in lifetimes.

    Returns:
        None if the experiment has no accurate table of its likelihood, or if the true labels of `sampler`
        contradict the posterior.
    """
    window, stream_count = experiment.longest_window, len(sampler.labels)
    if stream_count < _STREAMS_PER_VALIDATION_STREAM:
        return None
    if not is_reduction_accurate(measure_reduction_error(experiment.apparatus, window)):
        return None
    bayes = GridBayes(experiment.apparatus, tick, code, refine=False)
    if not bayes.make_quadrature(window).is_resolved:
        return None
    teacher, rng = BayesTeacher(experiment, bayes, sampler, code), experiment.create_rng("teacher")
    record_count = max(sampler.delay_count // window, 1)
    count = min(max(_WINDOWS_PER_RECORD * record_count, _MIN_TRAINING_WINDOWS), _MAX_TRAINING_WINDOWS)
    streams = rng.permutation(stream_count)
    validation_streams, training_streams = np.split(streams, [stream_count // _STREAMS_PER_VALIDATION_STREAM])
    training = teacher.label_windows(rng.choice(training_streams, count), rng)
    squared_errors = (training.means + 0.5 - np.asarray(training.windows.positions)) ** 2
    ratios = (squared_errors / training.error_scales).mean(axis=0)
    tolerance = _MAX_MSE_MISMATCH + _MSE_NOISE_FACTOR / math.sqrt(min(count, record_count))
    if not np.abs(ratios - 1).max() <= tolerance:
        _log.warning(
            "The exact posterior's MSE is %s times its variance; training on labels", ratios.round(2)
        )
        return None
    validation = teacher.label_windows(rng.choice(validation_streams, count // 8), rng)
    significant_rank = np.count_nonzero(teacher.singular_values * math.sqrt(window) >= _SIGNIFICANT_NATS)
    return TeacherData(training, validation, teacher.basis, int(significant_rank))


class BayesTeacher:
    """The exact posterior given a window's delay codes and tracked inputs.

    Args:
        experiment: its apparatus needs an accurate single-delay reduction.
        bayes: tabulates the likelihood, on the bins of `code`.
        sampler: the nominal training windows.
        code: the network's delay code.

    Attributes:
        basis: table rows x rank. Its columns are orthonormal under the distribution of the training delays,
            before their extreme entries are clipped.
        singular_values: for each column, the RMS log likelihood that it contributes per delay, descending.
    """

    def __init__(
        self, experiment: Experiment, bayes: GridBayes, sampler: WindowSampler, code: DelayCode
    ) -> None:
        self._experiment, self._sampler = experiment, sampler
        self.quadrature = bayes.make_quadrature(experiment.longest_window)
        table, self._interpolation = bayes.tabulate(self.quadrature, experiment.longest_window)
        log_ratios = np.zeros((code.row_count, table.shape[1]))
        log_ratios[: len(table)] = np.logaddexp(table, _MIN_LOG_RATIO)
        log_ratios -= log_ratios.mean(axis=1, keepdims=True)

        windows = sampler.draw(_FREQUENCY_WINDOWS, experiment.create_rng("code frequencies"))
        counts = windows.scatter_rows(np.ones((_FREQUENCY_WINDOWS, 1), np.float32), code.row_count) + 0.1
        frequencies = counts.astype(np.float64) / counts.sum()
        self._offsets = (frequencies * log_ratios).sum(axis=0)
        log_ratios -= self._offsets
        weighted = np.sqrt(frequencies / table.shape[1]) * log_ratios
        powers, vectors = _find_right_singular_vectors(weighted)
        residuals = experiment.longest_window * np.cumsum(powers[::-1])[::-1]
        rank = min(max(np.count_nonzero(residuals > _MAX_RESIDUAL_NATS**2), _MIN_RANK), _MAX_RANK)
        self.singular_values = np.sqrt(powers[:rank])
        scales = self.singular_values * np.sqrt(table.shape[1])
        self._exact_basis = (log_ratios @ vectors[:, :rank] / scales).astype(np.float32)
        stds = np.maximum(
            _average_rows(windows, self._exact_basis).std(axis=0), 1 / np.sqrt(windows.lengths.mean())
        )
        limits = (_MAX_ENTRY_STDS * np.sqrt(windows.lengths.mean()) * stds).astype(np.float32)
        self.basis = self._exact_basis.clip(-limits, limits)
        self._loadings = (vectors[:, :rank] * scales).T.astype(np.float32)

    def label_windows(self, streams: Int64Array, rng: np.random.Generator) -> LabeledWindows:
        """Draw one window from each stream index in `streams`, and compute its posterior."""
        windows = self._sampler.draw_from(streams, rng)
        statistics = _average_rows(windows, self._exact_basis)
        moments, fields = [], []
        for start in range(0, len(streams), _WINDOWS_PER_PASS):
            rows = slice(start, start + _WINDOWS_PER_PASS)
            log_likelihoods = (statistics[rows] @ self._loadings + self._offsets) * windows.lengths[
                rows, None
            ]
            measurement = None
            if (positions := self._sampler.tracked_positions) is not None:
                # The posterior needs the unrounded std, so the fields are drawn again with a known one.
                std = float(draw_tracked_stds(1, rng)[0])
                fields.append(draw_tracked_fields(positions[windows.streams[rows]], rng, std))
                measurement = create_measurement(fields[-1][0], std) if std < PRIOR_STD else None
                runs = log_likelihoods.reshape(-1, len(self._interpolation)) @ self._interpolation
                log_likelihoods = runs.reshape(len(log_likelihoods), -1)
            moments.append(self.quadrature.compute_moments(log_likelihoods, measurement))
        if fields:
            windows = replace(windows, input_fields=list(np.concatenate(fields, axis=1)))
        means, sigmas = np.concatenate(moments, axis=1)
        low, high = np.array([(p.low, p.high) for p in self._experiment.apparatus.estimated]).T
        width = high - low
        return LabeledWindows(
            windows, _average_rows(windows, self.basis), (means - low) / width - 0.5, (sigmas / width) ** 2
        )


def _average_rows(windows: Windows, table: Float32Array) -> Float32Array:
    lengths: Float32Array = windows.lengths[:, None].astype(np.float32)
    return windows.sum_rows(table) / lengths


def _find_right_singular_vectors(matrix: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Return the squared singular values in descending order, and the vectors as columns."""
    is_wide = matrix.shape[1] > len(matrix)
    powers, vectors = eigh(matrix @ matrix.T if is_wide else matrix.T @ matrix, driver="evd")
    powers, vectors = np.maximum(powers[::-1], 1e-16 * powers[-1] + 1e-300), vectors[:, ::-1]
    return powers, matrix.T @ vectors / np.sqrt(powers) if is_wide else vectors
