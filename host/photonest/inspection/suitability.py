"""Check whether a model is compatible with a photon stream, and list the reasons if not."""

from dataclasses import dataclass

from photonest.model.bundle import Bundle
from photonest.readers.source import Source
from photonest.runs.run import Run
from photonest.streaming.status import Status
from photonest.support.arrays import Int64Array
from photonest.support.timebase import compute_lifetimes_per_unit
from photonest.support.units import parse_quantity

MIN_NOMINAL_FRACTION = 0.8
MAX_OUT_OF_RANGE_FRACTION = 0.05
MAX_TICK_LIFETIMES = 0.1
"""A coarser tick blurs the dip at short delays, unless the model was trained with it."""
_UNDECIDED_WINDOWS = 3
"""The alarm needs about this many windows before it classifies a nominal stream as ok."""


@dataclass(frozen=True)
class Suitability:
    reasons: list[str]
    """The incompatibilities found. Empty if there are none."""
    windows_by_status: dict[str, int]
    mean_delay_lifetimes: float | None = None

    @property
    def suits(self) -> bool:
        return not self.reasons


def evaluate_suitability(run: Run, source: Source, step_s: float | None) -> Suitability:
    """Feed all of `source`, whose time resolution is `step_s` seconds, to the unstarted `run`."""
    if source.holds == "delays" and run.estimator.needs_tags:
        return Suitability([run.estimator.tag_options.describe_need_for_tags(run.bundle)], {})
    run.start(source)
    elapsed, last_tag = 0.0, None
    for batch in source.batches:
        run.count_statuses(run.estimate(batch))
        last_tag = None if batch.gap_before else last_tag
        if source.holds == "delays":
            elapsed += float(batch.values.sum(dtype=float))
        elif len(batch.values):
            elapsed += int(batch.values[-1]) - (int(batch.values[0]) if last_tag is None else last_tag)
            last_tag = int(batch.values[-1])
    bundle, estimator, statuses = run.bundle, run.estimator, run.counts
    if not estimator.window_count:
        return Suitability([f"one window needs {estimator.window} delays in a row, and there are fewer"], {})
    if estimator.encoder and source.holds == "tags":
        elapsed = estimator.encoder.exposure
    mean_delay = elapsed * compute_lifetimes_per_unit(source.unit_s, run.lifetime_s) / estimator.delay_count
    reasons = _list_rate_reasons(bundle, mean_delay) + _list_status_reasons(bundle, statuses)
    if step_s and run.lifetime_s:
        reasons += _check_tick(bundle, step_s, run.lifetime_s)
    reasons += [f"any window may span lost data: {loss}" for loss in source.statistics.unplaced_losses]
    if not reasons and not statuses[Status.OK] + statuses[Status.AMBIGUOUS]:
        reasons.append("no window is ok; the recording may be too short to tell")
    return Suitability(reasons, {s.label: int(statuses[s]) for s in Status if statuses[s]}, mean_delay)


def _list_rate_reasons(bundle: Bundle, mean_delay: float) -> list[str]:
    # The golden windows sample the model's entire parameter range.
    expected = bundle.network.code.unpack(bundle.golden_ticks)[0].mean(axis=1) * bundle.tick
    if expected.min() <= mean_delay <= expected.max():
        return []
    is_high = mean_delay < expected.min()
    direction, remedy = ("high", "background light") if is_high else ("low", "the efficiency")
    return [
        f"the rate is too {direction}: the mean delay is {mean_delay:.4g} lifetimes, and the model expects "
        f"{expected.min():.2g} to {expected.max():.2g}. Check the unit, the lifetime and {remedy}"
    ]


def _list_status_reasons(bundle: Bundle, statuses: Int64Array) -> list[str]:
    total, reasons = statuses.sum(), []
    if (fraction := statuses[Status.OUT_OF_RANGE] / total) > MAX_OUT_OF_RANGE_FRACTION:
        max_delay = bundle.network.code.compute_first_ticks()[-1] * bundle.tick
        reasons.append(f"{fraction:.0%} of windows have a delay over the model's {max_delay:.3g} lifetimes")
    anomalous_count = statuses[Status.DRIFT] + max(statuses[Status.SUSPECT] - _UNDECIDED_WINDOWS, 0)
    if anomalous_count / total > 1 - MIN_NOMINAL_FRACTION:
        reasons.append(f"in {anomalous_count / total:.0%} of windows the delays do not match the model")
    if (fraction := statuses[Status.EDGE] / total) > 0.5:
        reasons.append(f"in {fraction:.0%} of windows the estimate is at an end of the trained range")
    return reasons


def _check_tick(bundle: Bundle, step_s: float, lifetime_s: float) -> list[str]:
    trained_tick = bundle.experiment.get("detector", {}).get("tick") or 0
    if isinstance(trained_tick, str):
        trained_tick = parse_quantity(trained_tick, "time") / lifetime_s
    step_lifetimes = step_s / lifetime_s
    reason = f"the times are in steps of {step_lifetimes:.2g} lifetimes; build a model with this tick"
    return [reason] if step_lifetimes > max(MAX_TICK_LIFETIMES, 1.01 * trained_tick) else []
