"""Writes fitted values into the text of an experiment file, and keeps its comments and units."""

import math
import os
import re
from pathlib import Path
from typing import Any

import tomlkit

from photonest.calibration.diagnostics import get_physical_limits
from photonest.calibration.result import Calibration, FittedValue
from photonest.experiment.source import ExperimentSource
from photonest.physics.apparatus import DETECTOR_QUANTITIES, Apparatus
from photonest.physics.emitters import create_two_level_emitter
from photonest.support.units import parse_quantity

_FIT_COMMENT = re.compile(r";? ?calibrated: .*")


def format_calibrated_experiment(
    source: ExperimentSource, output_directory: Path, apparatus: Apparatus, calibration: Calibration
) -> str:
    """The text of `source` with each nuisance range narrowed to its fit, and each fit in a comment."""
    document: Any = tomlkit.parse(source.to_toml())
    source_directory = (source.directory or Path()).resolve()
    for name, fit in calibration.parameters.items():
        section = document["detector" if name in DETECTOR_QUANTITIES else "system"]
        entry = section[name]
        if "nuisance" in entry:
            ends = _format_range(fit, entry["nuisance"].unwrap(), apparatus, calibration)
            entry["nuisance"][0], entry["nuisance"][1] = ends
        # A comment inside an inline table is not valid TOML.
        if not isinstance(section, tomlkit.items.InlineTable):
            commented = entry if isinstance(entry, tomlkit.items.InlineTable) else next(iter(entry.values()))
            comment = _FIT_COMMENT.sub("", commented.trivia.comment).lstrip("# ")
            fit_text = fit.format_value(calibration.lifetime_s)
            commented.comment(f"{comment}{'; ' * bool(comment)}calibrated: {fit_text}")

    def relocate_path(path: str) -> str:
        relative_path = Path(os.path.relpath(source_directory / path, output_directory.resolve()))
        return path if Path(path).is_absolute() else relative_path.as_posix()

    if source_directory != output_directory.resolve():
        file_name, _, function_name = document["system"].get("emitter", "").rpartition(":")
        if file_name:
            document["system"]["emitter"] = f"{relocate_path(file_name)}:{function_name}"
        for recording in document.get("recordings", []):
            for key in {"file", "labels"} & recording.keys():
                recording[key] = relocate_path(recording[key])
    return tomlkit.dumps(document)


def _get_t2_limit(apparatus: Apparatus, calibration: Calibration) -> float | None:
    """An upper bound on `system.t2` in the calibrated file, or None if it has no such key."""
    if (fit := calibration.parameters.get("t2")) is None:
        return apparatus.fixed.get("t2")
    if fit.parameter in apparatus.estimated + apparatus.tracked:
        return fit.parameter.high
    rounding_margin = 0.1 * (fit.sigma + fit.drift_std)
    return min(fit.interval_95[1] + 2 * fit.drift_std + rounding_margin, fit.parameter.high)


def _format_range(
    fit: FittedValue, original_ends: list[Any], apparatus: Apparatus, calibration: Calibration
) -> list[Any]:
    """The 95% interval plus twice the drift, rounded outwards, in the unit of `original_ends`."""
    parameter = fit.parameter
    low, high = fit.interval_95[0] - 2 * fit.drift_std, fit.interval_95[1] + 2 * fit.drift_std
    if apparatus.emitter is create_two_level_emitter and (t2 := _get_t2_limit(apparatus, calibration)):
        # The written file must still allow its longest T2.
        high = max(high, t2 / 2) if parameter.name == "lifetime" else high
        low = min(low, 2 / t2) if parameter.name == "gamma" else low
    min_value, max_value = get_physical_limits(apparatus, parameter)
    index = int(abs(parameter.high) >= abs(parameter.low))
    reference, scale, unit = original_ends[index], 1.0, ""
    if isinstance(reference, str):
        unit = reference.strip().lstrip("+-0123456789.,eE").strip()
        unit_value = parse_quantity(f"1 {unit}", parameter.dimension)
        number = parse_quantity(reference, parameter.dimension) / unit_value
        scale = number / (parameter.low, parameter.high)[index]
    step = 10.0 ** (math.floor(math.log10(max(high - low, 1e-9 * abs(high), 1e-15) * scale)) - 2)
    numbers = (
        max(math.floor(low * scale / step) * step, max(min_value, parameter.low) * scale),
        min((math.floor(high * scale / step) + 1) * step, min(max_value, parameter.high) * scale),
    )
    return [f"{number:.12g} {unit}" if unit else float(f"{number:.12g}") for number in numbers]
