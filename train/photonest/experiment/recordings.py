"""The `[[recordings]]` of an experiment file: which files they name, and at which true values."""

from collections.abc import Sequence
from dataclasses import dataclass

from photonest.experiment.messages import describe_unknown_key
from photonest.experiment.quantities import Rule, read_value
from photonest.experiment.schema import RecordingSection
from photonest.model.bundle import Parameter
from photonest.support.errors import PhotonestError

_LABEL_TOLERANCE = 1e-3
"""A label within this fraction of the range outside a bound is treated as that bound, rounded."""


@dataclass(frozen=True)
class LabeledRecording:
    entry: RecordingSection
    label: tuple[float, ...] | None
    """Each estimated parameter in the model's units. None if `entry.labels` gives them row by row."""


def read_recording(
    entry: RecordingSection, parameters: Sequence[Parameter], lifetime_s: float | None
) -> LabeledRecording:
    """Check an entry without opening its files, which the user of a finished model does not have."""
    labels, names = entry.model_extra or {}, [parameter.name for parameter in parameters]
    try:
        for name in labels.keys() - set(names):
            choices = [*names, *RecordingSection.model_fields]
            raise PhotonestError(describe_unknown_key("recordings", name, choices))
        if entry.labels is not None:
            if labels:
                raise PhotonestError(f"it has both labels and {next(iter(labels))}; keep one of them")
            return LabeledRecording(entry, None)
        for name in names:
            if name not in labels:
                raise PhotonestError(f"the true value of {name} is missing; add {name} = ..., or labels")
        return LabeledRecording(entry, tuple(read_label(labels[p.name], p, lifetime_s) for p in parameters))
    except PhotonestError as error:
        raise PhotonestError(f"recording {entry.file}: {error}") from error


def read_label(raw_value: object, parameter: Parameter, lifetime_s: float | None) -> float:
    name, low, high = parameter.name, parameter.low, parameter.high
    value, _ = read_value(name, raw_value, Rule(parameter.dimension), lifetime_s)
    margin = _LABEL_TOLERANCE * (high - low)
    if not low - margin <= value <= high + margin:
        advice = "give its absolute value" if value < 0 == low else "check its unit or widen the range"
        raise PhotonestError(
            f"{name} = {raw_value!r} lies outside the estimated range: in the model's units it is {value:g}, "
            f"and the range is {low:g} to {high:g}; {advice}"
        )
    return min(max(value, low), high)
