"""Chooses the keys of the network and its training that the experiment file leaves out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from photonest.experiment.experiment import Experiment
from photonest.experiment.kinds import Keys
from photonest.training.teacher import can_distill

CapacityCheck = Callable[[Experiment], bool]
"""Returns whether a network with the sizes of an experiment fits the target board."""

_MIN_GROWN_MEMBERS = 2
_MAX_GAP, _MAX_GAP_PER_QUANTITY = 0.0015, 0.006
_MAX_GAP_RATIO = 0.8
"""A larger network is kept only if it multiplies the gap by at most this."""
_COLUMNS_PER_SIGNIFICANT_VECTOR = 0.75


@dataclass(frozen=True)
class _Size:
    members: int
    columns: int
    hidden: list[int]
    weight_bits: int
    extra_activation_bits: int
    steps: int


_SIZES = (
    _Size(5, 10, [16, 8], 6, 0, 2500),
    _Size(5, 16, [24, 12], 8, 1, 4000),
    _Size(3, 32, [48, 24], 8, 1, 5000),
    _Size(3, 48, [64, 32], 8, 1, 10_000),
)
_DISTILLATION_DEFAULTS = {"batch": 512, "learning_rate": 0.03, "drift_steps": 2500, "quantized_steps": 50}


def list_candidates(experiment: Experiment, has_capacity: CapacityCheck | None) -> list[Keys]:
    """Return the defaults of each size to distill, in ascending order. It is empty without `can_distill`.

    A size that exceeds `has_capacity` loses members, or is omitted.
    """
    candidates: dict[str, Keys] = {}
    for size in _SIZES if can_distill(experiment) else ():
        keys: Keys = {
            "network": {"members": size.members, "columns": size.columns, "hidden": size.hidden},
            "bits": {"weights": size.weight_bits},
            "training": {"steps": size.steps, **_DISTILLATION_DEFAULTS},
        }
        sized = experiment.apply_defaults(keys)
        bits = sized.default_activation_bits + size.extra_activation_bits
        keys["bits"]["activations"] = min(bits, sized.max_activation_bits)
        if candidates and sized.activation_bits > sized.max_activation_bits:
            continue
        fitted = reduce_members(experiment, keys, has_capacity, _MIN_GROWN_MEMBERS if candidates else 1)
        # If even the smallest does not fit, the check of the trained network names the exceeded limit.
        if fitted or not candidates:
            file = experiment.apply_defaults(fitted or keys).file
            candidates.setdefault(repr((file.network, file.training)), fitted or keys)
    return list(candidates.values())


def describe_choices(experiment: Experiment, has_capacity: CapacityCheck | None) -> list[Any]:
    """Return the settings of float training for each size that `fit` may choose, as a cache key."""
    choices = []
    label_keys = reduce_members(experiment, {}, has_capacity) or {}
    for keys in (label_keys, *list_candidates(experiment, has_capacity)):
        sized = experiment.apply_defaults(keys)
        content = sized.get_content()
        del content["training"]["quantized_steps"], content["drift"]["false_alarm_rate"]
        activation_bits = None if keys is label_keys else sized.activation_bits
        choices.append([content["network"], content["drift"], content["training"], activation_bits])
    return choices


def reduce_members(
    experiment: Experiment, keys: Keys, has_capacity: CapacityCheck | None, min_count: int = 1
) -> Keys | None:
    """Return `keys` with the most members that fit, or None if `min_count` members do not."""
    sized = experiment.apply_defaults(keys)
    if has_capacity is None or has_capacity(sized):
        return keys
    if experiment.is_explicit("network", "members") or isinstance(sized.file.network.hidden[0], list):
        return None
    for count in range(sized.file.network.members - 1, min_count - 1, -1):
        reduced = keys | {"network": keys.get("network", {}) | {"members": count}}
        if has_capacity(experiment.apply_defaults(reduced)):
            return reduced
    return None


def skip_small_candidates(
    experiment: Experiment, candidates: list[Keys], significant_rank: int
) -> list[Keys]:
    """Omit the candidates with too few columns for `significant_rank`, but never the widest."""
    columns = [experiment.apply_defaults(keys).file.network.columns for keys in candidates]
    min_columns = min(_COLUMNS_PER_SIGNIFICANT_VECTOR * significant_rank, max(columns))
    return [keys for keys, count in zip(candidates, columns, strict=True) if count >= min_columns]


def is_gap_small(experiment: Experiment, gap: float) -> bool:
    """Return whether an excess RMSE of `gap`, a fraction, needs no larger network."""
    quantity_count = len(experiment.apparatus.estimated) + experiment.apparatus.tracked_count
    return gap <= _MAX_GAP + _MAX_GAP_PER_QUANTITY * (quantity_count - 1)


def is_worth_growing(smaller_gap: float, larger_gap: float) -> bool:
    return larger_gap <= _MAX_GAP_RATIO * smaller_gap
