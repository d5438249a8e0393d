"""Check that the input comes from as many detectors as the model was trained for."""

import re
from dataclasses import replace

from photonest.model.bundle import Bundle
from photonest.readers.options import ReadOptions


def adapt_read_options(options: ReadOptions, bundle: Bundle) -> ReadOptions:
    """Return `options`, set to drop intervals with a silent channel if the model merges several detectors."""
    if bundle.marking.channel_count > 1:  # The rates may differ widely, and the monitor sees each of them.
        return replace(options, default_channel_count=bundle.marking.channel_count)
    detector = bundle.experiment.get("detector")
    has_several_detectors = isinstance(detector, dict) and detector.get("detectors", 1) != 1
    return replace(options, require_all_channels=has_several_detectors)


def describe_detector_mismatch(bundle: Bundle, detector_count: int | None) -> str | None:
    """Compare the input's detector count with the model's `detector.detectors`.

    Args:
        bundle: The model.
        detector_count: The number of detectors merged into the input, or None if it is unknown.

    Returns:
        The mismatch and its remedy, or None if there is no known mismatch.
    """
    if (port_count := bundle.marking.channel_count) > 1:
        mismatch = (
            f"the model distinguishes {port_count} detectors, so it needs tags on {port_count} channels. "
            "List them with --channel, in the order of the experiment file"
        )
        return None if detector_count in (None, port_count) else mismatch
    detector = bundle.experiment.get("detector")
    if detector_count is None or not isinstance(detector, dict):
        return None
    expected_count = detector.get("detectors", 1)
    # The value is a number, a quantity with a unit or a range. In each form, zero has no other digit.
    has_dead_time = re.search("[1-9]", str(detector.get("dead_time", 0))) is not None
    return describe_count_mismatch(expected_count, detector_count, has_dead_time=has_dead_time)


def describe_count_mismatch(expected_count: int, detector_count: int, *, has_dead_time: bool) -> str | None:
    """As `describe_detector_mismatch`, for a model of `expected_count` detectors."""
    if detector_count == expected_count:
        return None
    if expected_count == 1 and not has_dead_time:
        return None  # Detectors without dead time merge into the equivalent of one.
    if expected_count == 1:
        return (
            f"the model is for 1 detector with dead time, but the input merges {detector_count}. "
            "Select one channel with --channel, or build a model with detector.detectors = 2"
        )
    mismatch = f"the model is for {expected_count} detectors, but the input has {detector_count}"
    if detector_count > 1:
        return f"{mismatch}. Select the channels of the model's detectors, as in --channel 0,1"
    return (
        f"{mismatch} channel. Select both channels, as in --channel 0,1, or build a model with "
        "detector.detectors = 1. If both detectors were combined into one input of the time tagger, "
        f"run the command with --detectors {expected_count}, or set that key in [[recordings]]"
    )
