"""Atomic writers for pages, figures and JSON results."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from photonest.reports.figures import DOTS_PER_INCH
from photonest.reports.page import GENERATOR_TAG, Page
from photonest.support.errors import PhotonestError
from photonest.support.files import replace_atomically, write_text


def to_json_value(value: Any) -> Any:
    """Convert `value` to JSON types. JSON has no infinity or NaN, so those become None."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_json(results: Any, path: Path) -> None:
    write_text(path, json.dumps(to_json_value(results), indent=2) + "\n")


def write_page(page: Page, path: Path) -> None:
    write_text(path, page.render_html())


def save_figure(figure: Figure, path: Path) -> None:
    """Save `figure` in the format of the suffix of `path`, such as .png, .svg or .pdf."""
    with replace_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=DOTS_PER_INCH)


def check_output_paths(json_path: Path, format_name: str, page_path: Path) -> None:
    """Raise `PhotonestError` if writing a report would overwrite a file that is not such a report.

    Args:
        json_path: the JSON file. If it exists, its first 1024 bytes must contain `format_name`.
        format_name: the value of the JSON key `format`.
        page_path: the HTML file in the same directory. If it exists, it must have `GENERATOR_TAG`.
    """
    if json_path.parent.exists() and not json_path.parent.is_dir():
        raise PhotonestError(f"the output directory {json_path.parent} is a file")
    for path, marker in ((json_path, f'"{format_name}"'), (page_path, GENERATOR_TAG)):
        if path.is_file():
            with path.open("rb") as file:
                if marker.encode() in file.read(1024):
                    continue
        if path.exists():
            raise PhotonestError(f"{path} is not a {format_name} and would be lost; choose another directory")
