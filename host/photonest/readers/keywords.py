"""The reading options that `estimate_file`, `LiveRun` and `forward` accept as keywords."""

from collections.abc import Mapping
from typing import Any, TypedDict

from photonest.readers.options import Channels, Columns, Offsets, ReadOptions
from photonest.support.timebase import Duration


class ReadKeywords(TypedDict, total=False):
    """Each key is the command-line option of the same name."""

    channel: Channels | None
    offset: Offsets | None
    unit: Duration | None
    holds: str | None
    input_format: str | None
    columns: Columns | None
    encoding: str | None


class ControlKeywords(ReadKeywords, total=False):
    """For a caller that can tell control tags from photons."""

    reference_channel: int | str | None
    gate_channel: Channels | None


def parse_read_keywords(keywords: Mapping[str, Any], accepted_type: type = ReadKeywords) -> ReadOptions:
    """Convert the keys of `accepted_type` to `ReadOptions`. Any other key raises `TypeError`."""
    for name in keywords.keys() - accepted_type.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {name!r}")
    arguments = dict(keywords)
    return ReadOptions.parse(format=arguments.pop("input_format", None), **arguments)
