"""Tabulates the nominal distribution of delays: from the likelihood where a simulation confirms it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from photonest.datasets.records import choose_spanning_settings
from photonest.datasets.simulation import count_auxiliary_records
from photonest.datasets.sweep import Sweep
from photonest.drift.bin_distributions import (
    Binning,
    compute_bin_probabilities,
    estimate_divergence,
    extend_range,
    interpolate_probabilities,
    make_grid_settings,
    select_node_counts,
    to_log_probabilities,
)
from photonest.drift.fault_catalog import list_computed_faults
from photonest.drift.recorded import RecordedFaultContext
from photonest.experiment.experiment import Experiment
from photonest.likelihood.distribution import has_density_form, make_click_process
from photonest.model.bundle import Parameter
from photonest.model.delay_code import DelayCode
from photonest.model.monitor_model import DistributionGrid, normalize_phases
from photonest.monitoring.goodness_of_fit import compute_deviance
from photonest.monitoring.interpolation import make_nodes
from photonest.physics.apparatus import Apparatus, ParameterValues
from photonest.support.arrays import Float64Array, Int64Array
from photonest.support.errors import PhotonestError

_COMPUTED_BIN_COUNTS, _MEASURED_BIN_COUNT = {1: 128, 2: 80}, 48
"""For each mark. Computed distributions, by the number of marks, have at least as many as measured ones."""
_MAX_STATE_SIZE = 36
"""For a larger density matrix, computing thousands of distributions takes longer than simulating."""
_CHECKED_SETTINGS, _CHECK_SHAPE = 4, (1024, 512)
_MISFIT_Z_SCORE = 5.0
_MAX_REFERENCE_COUNT = 1e12
_MEASURED_NODE_COUNTS = {1: 65, 2: 11, 3: 5}
_MEASURED_TRACKED_NODE_COUNT = 4
_MEASURED_FRACTION, _MIN_MEASURED_DELAYS = 0.25, 2**13
"""The delays of all nodes as a fraction of the training data, and the minimum number per node."""
_CORRELATION_BIN_COUNT = 6
_Sample = tuple[Float64Array, NDArray[np.integer]]
"""Delays and their marks. Each row is a stream of one phase."""


@dataclass(frozen=True, eq=False)
class NominalModel:
    binning: Binning
    ranges: tuple[Parameter, ...]
    """The range of every varied quantity. Those of the estimated and tracked ones are extended."""
    nodes: tuple[Float64Array, ...]
    log_probabilities: Float64Array
    """Nodes of each axis x bins."""
    compute: Callable[[ParameterValues], Float64Array]
    variance_inflation: float
    reference_count: float
    is_measured: bool

    def make_grid(self, estimated_count: int) -> DistributionGrid:
        """Return the distributions as a bundle stores them."""
        ranges, phase_count = self.ranges[:estimated_count], self.binning.marking.phase_count
        limit_mask = np.array([(p.low_is_natural, p.name == "efficiency" and p.high == 1) for p in ranges])
        log_probabilities = normalize_phases(self.log_probabilities, phase_count)
        return DistributionGrid(self.nodes, log_probabilities.astype(np.float32), limit_mask)


def can_compute_distribution(apparatus: Apparatus) -> bool:
    if not has_density_form(apparatus):
        return False
    return len(make_click_process(apparatus, apparatus.midpoint).click) <= _MAX_STATE_SIZE


def make_nominal_model(
    experiment: Experiment, code: DelayCode, tick: float, sweep: Sweep | None
) -> NominalModel:
    """Tabulate the distribution of a delay over the experiment's extended ranges.

    Args:
        tick: the network's tick, in lifetimes.
        sweep: the recordings, for a model that was trained on them.
    """
    apparatus, rng = replace(experiment.apparatus, check_cutoffs=False), experiment.create_rng("slow monitor")
    extended, marking = apparatus.estimated + apparatus.tracked, apparatus.marking
    ranges = tuple(extend_range(apparatus, p) if p in extended else p for p in apparatus.varied)
    code_binning = Binning(code, tick, np.arange(code.size), marking)
    if sweep is not None and marking.mark_count > 1:
        raise PhotonestError("the slow monitor cannot be measured from [[recordings]] of marked photons")
    if sweep is None and can_compute_distribution(apparatus):
        densities = _compute_bin_densities(experiment, code_binning)
        bin_count = _COMPUTED_BIN_COUNTS.get(marking.mark_count, _MEASURED_BIN_COUNT)
        binning = code_binning.merge_codes(densities, bin_count)
        # Records that start in the ground state are one window long.
        shape = _CHECK_SHAPE if apparatus.start == "steady" else (_CHECK_SHAPE[0], experiment.longest_window)
        settings = choose_spanning_settings(apparatus, _CHECKED_SETTINGS, rng)
        samples = [_simulate_phases(apparatus, setting, shape, rng) for setting in settings]
        inflation = _estimate_sample_inflation(samples, code_binning)
        z_scores = []
        for sample, setting in zip(samples, settings, strict=True):
            log_probabilities = to_log_probabilities(compute_bin_probabilities(apparatus, binning, setting))
            counts = binning.count_delays(*sample)
            expected = counts.sum() * np.exp(log_probabilities)
            z_scores.append(compute_deviance(counts, expected, 1 / inflation).z_score)
        if max(z_scores) < _MISFIT_Z_SCORE:
            return _tabulate_computed(apparatus, binning, ranges, inflation, rng)
    return _tabulate_measured(experiment, apparatus, code_binning, ranges, sweep, rng)


def _simulate_phases(
    apparatus: Apparatus, setting: ParameterValues, shape: tuple[int, int], rng: np.random.Generator
) -> _Sample:
    """Simulate streams of `shape` in each phase."""
    marking = apparatus.marking
    unmodulated = replace(apparatus, marking=replace(marking, modulation=None))
    phases = [unmodulated.simulate_marked(v, *shape, rng) for v in apparatus.get_phase_values(setting)]
    marks = [phase.marks + index * marking.channel_count for index, phase in enumerate(phases)]
    return np.concatenate([phase.delays for phase in phases]), np.concatenate(marks)


def _tabulate_computed(
    apparatus: Apparatus,
    binning: Binning,
    ranges: tuple[Parameter, ...],
    inflation: float,
    rng: np.random.Generator,
) -> NominalModel:
    compute = partial(compute_bin_probabilities, apparatus, binning)
    counts = select_node_counts(apparatus, ranges, compute)
    nodes = tuple(make_nodes(p.low, p.high, count) for p, count in zip(ranges, counts, strict=True))
    probabilities = np.array(list(map(compute, make_grid_settings(apparatus, nodes))))
    grid, errors = to_log_probabilities(probabilities).reshape(*map(len, nodes), -1), []
    for setting in apparatus.draw_values(16, rng):
        interpolated = np.log(interpolate_probabilities(apparatus, nodes, grid, setting))
        errors.append(estimate_divergence(to_log_probabilities(compute(setting)), interpolated))
    reference_count = 1 / (2 * float(np.mean(errors)) + 1 / _MAX_REFERENCE_COUNT)
    return NominalModel(binning, ranges, nodes, grid, compute, inflation, max(reference_count, 1.0), False)


def _tabulate_measured(
    experiment: Experiment,
    apparatus: Apparatus,
    code_binning: Binning,
    ranges: tuple[Parameter, ...],
    sweep: Sweep | None,
    rng: np.random.Generator,
) -> NominalModel:
    estimated_count, window = len(apparatus.estimated), experiment.longest_window
    counts = [_MEASURED_NODE_COUNTS.get(estimated_count, 2)] * estimated_count
    counts += [_MEASURED_TRACKED_NODE_COUNT if p in apparatus.tracked else 2 for p in apparatus.nuisances]
    if apparatus.tracked and estimated_count == 1:
        counts[0] = counts[0] // 2 + 1
    nodes = tuple(np.linspace(p.low, p.high, count) for p, count in zip(ranges, counts, strict=True))
    settings = make_grid_settings(apparatus, nodes)
    record_count = count_auxiliary_records(experiment)
    delay_count = max(_MEASURED_FRACTION * record_count * window / len(settings), _MIN_MEASURED_DELAYS)
    # A stream from the steady state costs a relaxation time, so those are few and long.
    length = window if sweep or apparatus.start == "ground" else max(window, int(delay_count / 32))
    shape, reference_count = (math.ceil(delay_count / length), length), delay_count

    def sample_delays(setting: ParameterValues) -> _Sample:
        if sweep is None:
            return _simulate_phases(apparatus, setting, shape, rng)
        clipped = {p.name: min(max(setting[p.name], p.low), p.high) for p in apparatus.estimated}
        out_of_range = {name: setting[name] for name, value in clipped.items() if value != setting[name]}
        context = RecordedFaultContext(apparatus, setting | clipped, rng, sweep, code_binning.tick)
        return context.make_changed_source(**out_of_range)(*shape), np.zeros(shape, np.uint8)

    if sweep is not None:
        reference_count = 1 / (1 / delay_count + 1 / (window * float(np.median(sweep.counts))))
    code_counts: list[Int64Array] = []
    inflation = 1.0
    for start in range(0, len(settings), 16):
        samples = [sample_delays(setting) for setting in settings[start : start + 16]]
        code_counts += [code_binning.count_delays(*sample) for sample in samples]
        inflation = max(inflation, _estimate_sample_inflation(samples, code_binning))
    mark_counts = np.reshape(code_counts, (len(settings), -1, code_binning.code.size))
    binning = code_binning.merge_codes(mark_counts.sum(axis=(0, 1)) ** 0.75, _MEASURED_BIN_COUNT)
    smoothed = np.add.reduceat(mark_counts, binning.first_codes, axis=2).reshape(len(settings), -1) + 0.5
    grid = to_log_probabilities(smoothed / smoothed.sum(axis=1, keepdims=True)).reshape(*counts, -1)
    compute = partial(interpolate_probabilities, apparatus, nodes, grid)
    return NominalModel(binning, ranges, nodes, grid, compute, inflation, reference_count, True)


def _compute_bin_densities(experiment: Experiment, code_binning: Binning) -> Float64Array:
    """Return the density of bins that minimizes the loss of information on the varied quantities and faults.

    For a log-likelihood ratio r under probabilities p, it is the cube root of p * (dr/dcode)**2.
    """
    apparatus, densities = experiment.apparatus, np.zeros(code_binning.code.size)
    faults = list_computed_faults(experiment, code_binning)
    for fraction in (0.0, 0.25, 0.5, 0.9):
        fractions = np.full(len(apparatus.varied), fraction)
        setting = apparatus.get_values_at(fractions)
        nominal = to_log_probabilities(compute_bin_probabilities(apparatus, code_binning, setting))
        shifted = compute_bin_probabilities(
            apparatus, code_binning, apparatus.get_values_at(fractions + 0.03)
        )
        direction, probabilities = to_log_probabilities(shifted) - nominal, np.exp(nominal)
        ratios = [direction] * 3
        for fault in faults:
            if fault.name in ("efficiency", "dephasing", "lifetime", "cable_offset", "background"):
                median_size = fault.sizes[len(fault.sizes) // 2]
                ratio = to_log_probabilities(fault.compute(setting, median_size)) - nominal
                # Only the component orthogonal to a change of the setting is evidence.
                weighted = probabilities * direction
                ratios.append(ratio - direction * (weighted @ ratio) / (weighted @ direction + 1e-300))
        mark_rows = probabilities.reshape(-1, len(densities))
        is_possible = (mark_rows > 2e-9).any(axis=0)
        for ratio in ratios:
            slopes = np.gradient(ratio.reshape(mark_rows.shape)[:, is_possible], axis=1)
            density = np.cbrt((mark_rows[:, is_possible] * slopes**2).sum(axis=0))
            densities[is_possible] += density / max(density.sum(), 1e-300)
    return densities


def _estimate_sample_inflation(samples: Sequence[_Sample], binning: Binning) -> float:
    """The variance inflation of each phase's stream, with the channels' delays on disjoint intervals."""
    span, phase_count = 2 * binning.edges[-1], binning.marking.phase_count
    streams = [np.split(delays + span * marks, phase_count) for delays, marks in samples]
    return _estimate_variance_inflation([stream for phases in streams for stream in phases])


def _estimate_variance_inflation(samples: Sequence[Float64Array]) -> float:
    """The largest ratio of a long sum's variance to that for independent delays, or 1 if insignificant.

    Each sample is streams x delays at one setting. The sums are counts in a few bins of equal probability.
    """
    inflation = 1.0
    for delays in samples:
        length = min(delays.shape[1], _CHECK_SHAPE[1])
        batches = delays[:, : delays.shape[1] // length * length].reshape(-1, length)
        edges = np.unique(np.quantile(batches, np.arange(1, _CORRELATION_BIN_COUNT) / _CORRELATION_BIN_COUNT))
        counts = (batches[:, :, None] > edges).sum(axis=1)
        fractions = counts.mean(axis=0) / length
        independent = length * (np.minimum.outer(fractions, fractions) - np.outer(fractions, fractions))
        ratios = np.linalg.eigvals(np.linalg.pinv(independent) @ np.atleast_2d(np.cov(counts.T))).real
        # Sampling noise alone gives the edge of the Marchenko-Pastur distribution.
        noise_edge = (1 + math.sqrt(len(edges) / len(batches))) ** 2
        if ratios.max() > noise_edge + 3 * math.sqrt(2 / len(batches)):
            inflation = max(inflation, float(ratios.max()))
    return inflation
