"""For each fault kind of the slow monitor: its bias, its detection delay, and that delay's lower bound."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from photonest.datasets.simulated_tags import NOMINAL_LIFETIME_S, TAG_UNIT_S, TagMerger
from photonest.drift.bias import BiasMeter, TrackedValueFit, compute_harm
from photonest.drift.bin_distributions import Binning, resample_grid
from photonest.drift.fault_model import NO_EMITTER_FAULTS
from photonest.evaluation.word_estimator import WordEstimator, count_windows_to_alarm
from photonest.model.bundle import Bundle
from photonest.model.delay_code import Ticks
from photonest.model.monitor_model import LOG_PROBABILITY_STEP, FaultKind
from photonest.streaming.estimates import Estimates
from photonest.streaming.estimator import Estimator
from photonest.support.arrays import Float64Array

_RUN_COUNT = 5
_BOUNDS_PER_RUN, _MIN_RUN_WINDOWS = 8, 64
_QUANTILE_COUNT, _DELAYS_PER_CHUNK = 2**18, 2**16
_MAX_NOMINAL_POINTS = 2**14


def measure_sensitivity(
    bundle: Bundle, window: int, max_windows: int, rng: np.random.Generator
) -> list[dict[str, Any]]:
    """One entry for each fault, at the smallest size in each direction that shifts an estimate by an error
    bar.

    The estimated quantities are near the middle of their ranges. Delays are drawn independently from the
    bundle's tabulated distribution of that fault.

    Args:
        max_windows: the longest run in which to wait for an alarm.
    """
    if not (model := bundle.monitor):
        return []
    binning, tracked_fit = Binning.from_bundle(bundle), None
    if bundle.tracked:
        tracked_fit = TrackedValueFit(model.nominal, len(bundle.parameters), bundle.tracked[0], binning)
    meter = BiasMeter(bundle.network, bundle.parameters, binning, window, tracked_fit)
    indices = [
        np.abs(nodes - (p.low + p.high) / 2).argmin()
        for nodes, p in zip(model.fault_nodes, bundle.parameters + bundle.tracked, strict=True)
    ]
    setting_index = np.ravel_multi_index(indices, tuple(map(len, model.fault_nodes)))
    # Unlike a nuisance, a tracked quantity usually has a wide range.
    wide_count = len(indices)
    nuisance_counts = [5] * (len(model.nominal.nodes) - wide_count)
    points_per_axis = int((_MAX_NOMINAL_POINTS / math.prod(nuisance_counts)) ** (1 / wide_count))
    counts, nominal = [min(max(points_per_axis, 2), 1024)] * wide_count + nuisance_counts, model.nominal
    log_nominal = np.log(resample_grid(nominal.log_probabilities.astype(np.float64), nominal.nodes, counts))

    def get_probabilities(fault: FaultKind) -> Float64Array:
        probabilities = np.exp(fault.log_probabilities[:, setting_index] * LOG_PROBABILITY_STEP)
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    nominal_probabilities = get_probabilities(model.faults[0])
    baseline, entries = meter.measure(nominal_probabilities)[0], []
    for fault in model.faults[1:]:
        probabilities = get_probabilities(fault)
        responses = meter.measure(probabilities)
        harms = compute_harm(responses, baseline)
        weights = binning.weight_phases(probabilities)
        entropies = -(weights * np.log(probabilities)).sum(axis=1)
        divergences = -entropies - (weights @ log_nominal.T).max(axis=1)
        for index in _select_sizes(fault, harms):
            bound = -math.log(bundle.alarm.false_alarm_rate) / (window * max(divergences[index], 1e-15))
            run_windows = int(min(max(_BOUNDS_PER_RUN * bound, _MIN_RUN_WINDOWS), max_windows))
            # A phase error is simulated as nominal photons that arrive late.
            phase_error = fault.sizes[index] / 360 if fault.name == "modulation_phase" else 0.0
            source = nominal_probabilities[0] if phase_error else probabilities[index]
            quantiles = _split_by_phase(bundle, binning.make_words(source, np.arange(_QUANTILE_COUNT)))
            streams = (_open_stream(bundle, window, quantiles, phase_error, rng) for _ in range(_RUN_COUNT))
            alarm_delays = [count_windows_to_alarm(_iterate_rows(s, window, run_windows)) for s in streams]
            biases = responses[index, 0] - baseline[0]
            entries.append(
                {
                    "cause": fault.name,
                    "description": fault.describe(fault.sizes[index]).replace(" about", ""),
                    "bias": {p.name: bias for p, bias in zip(bundle.parameters, biases, strict=True)},
                    "error_bars": harms[index],
                    "is_harmful": harms[index] >= 1 or fault.name in NO_EMITTER_FAULTS,
                    "least_windows": max(bound, 1),
                    "median_windows_to_alarm": np.median(alarm_delays),
                    "windows_per_run": run_windows,
                }
            )
    return entries


def _select_sizes(fault: FaultKind, harms: Float64Array) -> Iterator[int]:
    """On each side of the most harmless size, the nearest of an error bar. If there is none, the worst."""
    if fault.name in NO_EMITTER_FAULTS:
        yield int(np.abs(np.log(fault.sizes)).argmin())
        return
    harmful, center = np.flatnonzero(harms >= 1), fault.biases.argmin()
    sides = [*harmful[harmful < center][-1:], *harmful[harmful >= center][:1]]
    yield from map(int, sides or [harms.argmax()])


def _split_by_phase(bundle: Bundle, words: Ticks) -> list[Ticks]:
    phases = bundle.network.code.unpack(words)[1] // bundle.marking.channel_count
    return [words[phases == phase] for phase in range(bundle.marking.phase_count)]


def _open_stream(
    bundle: Bundle, window: int, quantiles: list[Ticks], phase_error: float, rng: np.random.Generator
) -> Callable[[int], Estimates]:
    """Return a function that estimates so many further independent draws from the `quantiles` of each phase.

    A modulated stream becomes time tags, so that the phase check runs. `phase_error` is in periods.
    """

    def draw_words(count: int) -> Ticks:
        return np.array([pool[rng.integers(len(pool), size=count)] for pool in quantiles])

    if not (modulation := bundle.marking.modulation):
        word_estimator = WordEstimator(bundle, window)
        return lambda count: word_estimator.feed_words(draw_words(count))
    merger = TagMerger(bundle.marking, NOMINAL_LIFETIME_S)
    estimator = Estimator(replace(bundle, lifetime_s=NOMINAL_LIFETIME_S), window=window, unit=TAG_UNIT_S)
    lag = round(phase_error * modulation.period * NOMINAL_LIFETIME_S / TAG_UNIT_S)

    def feed_tags(count: int) -> Estimates:
        ticks, marks, _ = bundle.network.code.unpack(draw_words(count + 1))
        tags, channels = merger.merge_clicks(
            ticks.astype(np.float64) * bundle.tick, marks % bundle.marking.channel_count
        )
        return estimator.feed_tags(tags + lag, channels)

    return feed_tags


def _iterate_rows(estimate: Callable[[int], Estimates], window: int, run_windows: int) -> Iterator[Estimates]:
    """Yield `run_windows` rows in growing chunks, so that a run can end soon after its alarm."""
    row_count = 0
    while (remaining := run_windows - row_count) > 0:
        rows = estimate(window * min(remaining, max(row_count // 2, 8), _DELAYS_PER_CHUNK // window + 1))
        row_count += len(rows)
        yield rows
