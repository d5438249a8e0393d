"""A run's pooled estimates and slow-monitor alarms, as text and as JSON."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from photonest.model.bundle import Parameter
from photonest.monitoring.diagnosis import Diagnosis
from photonest.monitoring.pooled import PooledResult
from photonest.monitoring.slow_monitor import Alarm
from photonest.streaming.estimator import Estimator

_MAX_LISTED_ALARMS = 5
_POOLED_NOTES = {
    "edge": "The true value may lie further beyond the trained range.",
    "mismatch": "The delays differ from the experiment file ({cause}), so the interval may be too narrow; "
    "run `photonest calibrate`.",
    "not_constant": "It was not constant, or a nuisance was not, so this is an average.",
    "drift": "Delays during an alarm are left out, but the fault may have biased the rest.",
}


@dataclass(frozen=True)
class MonitorSummary:
    pooled: PooledResult
    alarms: tuple[Alarm, ...]
    """The latest 1,000."""
    alarm_count: int
    mismatch: Diagnosis | None
    parameters: tuple[Parameter, ...]
    lifetime_s: float | None
    unavailable_reason: str | None
    """Why the model has no slow monitor."""

    @classmethod
    def from_estimator(cls, estimator: Estimator, *, has_unplaced_loss: bool) -> "MonitorSummary":
        """With `has_unplaced_loss`, any delay may span lost data, so nothing is pooled."""
        bundle, reason = estimator.bundle, None
        if bundle.rejection_reason:
            reason = f"no row is ok, because this model failed its quality check: {bundle.rejection_reason}"
        elif not bundle.monitor:
            reason = "this bundle has no slow monitor and gives no pooled estimate; rebuild it to get them"
        pooled = {} if has_unplaced_loss else estimator.pool()
        alarm_fields = estimator.alarms, estimator.alarm_count, estimator.mismatch
        return cls(pooled, *alarm_fields, bundle.parameters, estimator.lifetime_s, reason)

    def to_dict(self) -> dict[str, Any]:
        """The keys `pooled`, `alarms`, `alarm_count` and `mismatch` of the JSON summary."""
        return {
            "pooled": {name: asdict(estimate) for name, estimate in self.pooled.items()},
            "alarms": [
                {"onset_time": a.onset_time, "alarm_time": a.alarm_time, "end_time": a.end_time}
                | _describe_diagnosis(a.diagnosis)
                for a in self.alarms
            ],
            "alarm_count": self.alarm_count,
            "mismatch": self.mismatch and _describe_diagnosis(self.mismatch),
        }

    def iterate_lines(self) -> Iterator[str]:
        if self.unavailable_reason:
            yield f"Note: {self.unavailable_reason}."
        for name, estimate in self.pooled.items():
            value, interval = self.format_pooled_value(name)
            note = _POOLED_NOTES.get(estimate.status, "").format(cause=estimate.cause)
            yield f"Pooled {name}: {value} (95% interval {interval}). {note}".rstrip()
        time_unit = "s" if self.lifetime_s else "lifetimes"
        for alarm in self.alarms[-_MAX_LISTED_ALARMS:]:
            end = "the end" if alarm.end_time is None else f"{alarm.end_time:.6g}"
            alternatives = ", ".join(alarm.diagnosis.alternatives).replace("_", " ")
            yield (
                f"Alarm from {alarm.alarm_time:.6g} {time_unit} to {end}: {alarm.diagnosis.description}"
                + f", or else {alternatives}" * bool(alternatives)
                + f". Estimated onset: {alarm.onset_time:.6g} {time_unit}; distrust the rows from there on."
            )
        if self.alarm_count > _MAX_LISTED_ALARMS:
            yield f"Earlier alarms: {self.alarm_count - _MAX_LISTED_ALARMS}."
        if self.mismatch:
            yield f"Harmless to single rows: {self.mismatch.description}."

    def format_pooled_value(self, name: str) -> tuple[str, str]:
        """Return the value with its sigma and unit, and the 95% interval, of the parameter `name`."""
        estimate, parameter = self.pooled[name], next(p for p in self.parameters if p.name == name)
        unit = parameter.get_display_unit(self.lifetime_s)
        decimals = max(1 - math.floor(math.log10(max(estimate.sigma * unit.per_model_unit, 1e-12))), 0)
        numbers = (estimate.value, estimate.sigma, *estimate.interval_95)
        value, sigma, low, high = (f"{number * unit.per_model_unit:.{decimals}f}" for number in numbers)
        return unit.append_to(f"{value} +- {sigma}"), f"{low} to {high}"


def _describe_diagnosis(diagnosis: Diagnosis) -> dict[str, Any]:
    return {
        "cause": diagnosis.name,
        "description": diagnosis.description,
        "size": diagnosis.size,
        "unit": diagnosis.unit,
        "alternatives": list(diagnosis.alternatives),
    }
