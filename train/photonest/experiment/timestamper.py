"""Adapts an experiment to the timestamper of a board that locks by itself."""

from typing import Any

from photonest.board.lock.timing import DEAD_TIME_TICKS
from photonest.experiment.experiment import Experiment
from photonest.experiment.load import parse_source
from photonest.support.units import parse_quantity


def get_lock_obstacle(experiment: Experiment) -> str | None:
    """Return why a board cannot lock with a model of `experiment`, or None."""
    file, parameters = experiment.file, experiment.apparatus.estimated
    obstacles = {
        'detector.timestamper = "external"': file.detector.timestamper == "external",
        "a lock needs one estimated parameter whose range crosses 0": (
            len(parameters) != 1 or not parameters[0].low < 0 < parameters[0].high
        ),
        "a lock needs system.lifetime": experiment.lifetime_s is None,
        'a lock needs network.kind = "table"': file.network.kind != "table",
        'a lock needs system.start = "steady"': experiment.apparatus.start != "steady",
        "the recordings come from another time tagger": bool(experiment.recordings),
    }
    return next((text for text, applies in obstacles.items() if applies), None)


def apply_timestamper(experiment: Experiment, tick_s: float) -> Experiment:
    """Return `experiment` with the tick of a board's timestamper, and with at least its dead time."""
    detector, min_dead_time_s = experiment.file.detector, DEAD_TIME_TICKS * tick_s
    keys = {"timestamper": "board", "tick": _format_time(tick_s)}
    for key in ("dead_time", "dead_time_2"):
        if (raw_value := getattr(detector, key)) is not None:
            keys[key] = _clip_dead_time(raw_value, min_dead_time_s)
    with experiment.source.prefix_errors():
        return parse_source(experiment.source.override_keys({"detector": keys}))


def _clip_dead_time(raw_value: Any, min_time_s: float) -> Any:
    """`raw_value` is valid beside a lifetime in seconds: 0, a text with a unit, or a range of those."""
    if isinstance(raw_value, dict):
        [(role, ends)] = raw_value.items()
        low, high = (_clip_dead_time(end, min_time_s) for end in ends)
        return low if low == high else {role: [low, high]}
    is_longer = isinstance(raw_value, str) and parse_quantity(raw_value, "time") > min_time_s
    return raw_value if is_longer else _format_time(min_time_s)


def _format_time(time_s: float) -> str:
    return f"{time_s * 1e9:.12g} ns"
