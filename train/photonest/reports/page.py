"""A page of titled sections. All text is escaped, and figures are embedded."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from photonest.reports.figures import DOTS_PER_INCH
from photonest.reports.templating import create_environment

GENERATOR_TAG = '<meta name="generator" content="photonest">'
"""Identifies generated pages, which may be overwritten."""


@dataclass(frozen=True)
class Table:
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""


def format_table(columns: Mapping[str, str], rows: Iterable[Mapping[str, Any]], caption: str = "") -> Table:
    """Return a table with one row for each mapping of `rows`.

    Args:
        columns: for each heading, a format string over a row's keys.
        rows: the values. A cell is empty if its row lacks a key that the format string names.
    """

    def format_cell(template: str, row: Mapping[str, Any]) -> str:
        try:
            return template.format_map(row)
        except KeyError:
            return ""

    cells = [[format_cell(template, row) for template in columns.values()] for row in rows]
    return Table(list(columns), cells, caption)


@dataclass(frozen=True)
class Plot:
    figure: Figure
    caption: str

    def to_data_uri(self) -> str:
        image = io.BytesIO()
        self.figure.savefig(image, format="png", dpi=DOTS_PER_INCH)
        return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()


@dataclass(frozen=True)
class Notice:
    """A highlighted paragraph."""

    text: str


Block = str | Notice | Table | Plot
"""A plain string is a paragraph."""


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Page:
    title: str
    introduction: str
    sections: Sequence[Section]

    def render_html(self) -> str:
        environment = create_environment(Path(__file__).with_name("templates"))
        environment.tests["a"] = isinstance
        template = environment.get_template("page.html")
        return template.render(page=self, generator_tag=GENERATOR_TAG, Notice=Notice, Table=Table, Plot=Plot)
