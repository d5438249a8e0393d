"""The keywords that `estimate_file` and `LiveRun` pass on to their reader and their `Estimator`."""

from collections.abc import Mapping
from typing import Any, TypedDict

from photonest.readers.keywords import ControlKeywords, parse_read_keywords
from photonest.readers.options import ReadOptions
from photonest.support.timebase import Duration


class EstimatorKeywords(TypedDict, total=False):
    """Keywords of `Estimator` that a run passes unchanged. Each is the command-line option of its name."""

    phase_offset: Duration | None
    gate_period: Duration | None
    gate_length: Duration | None
    gate_offset: Duration | None
    track: bool
    interval: Duration | None
    track_beyond_range: bool


class RunKeywords(ControlKeywords, EstimatorKeywords, total=False):
    """All of them."""


def split_run_keywords(keywords: Mapping[str, Any]) -> tuple[ReadOptions, dict[str, Any]]:
    """Return the reading options and the `EstimatorKeywords`. Any other key raises `TypeError`."""
    read_keywords = dict(keywords)
    names = keywords.keys() & EstimatorKeywords.__annotations__.keys()
    estimator_keywords = {name: read_keywords.pop(name) for name in names}
    return parse_read_keywords(read_keywords, ControlKeywords), estimator_keywords
