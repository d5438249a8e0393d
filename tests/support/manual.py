"""The pages of the manual, as a Markdown parser sees them."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@dataclass(frozen=True)
class Block:
    page: Path
    heading: str
    language: str
    text: str


@cache
def parse_tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def parse_blocks(page, language=None):
    found, heading = [], ""
    for index, token in enumerate(parse_tokens(page)):
        if token.type == "heading_open":
            heading = parse_tokens(page)[index + 1].content
        elif token.type in ("fence", "code_block") and language in (None, token.info):
            found.append(Block(page, heading, token.info, token.content))
    return found


def find_inline_tokens(page, kind):
    return [child for token in parse_tokens(page) for child in token.children or () if child.type == kind]


def parse_anchors(page):
    """As GitHub makes them from the headings."""
    headings = [
        parse_tokens(page)[at + 1]
        for at, token in enumerate(parse_tokens(page))
        if token.type == "heading_open"
    ]
    texts = ("".join(child.content for child in heading.children) for heading in headings)
    return {re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in texts}


def parse_table_rows(page):
    """The cells of every table, without the headers."""
    rows = []
    for index, token in enumerate(parse_tokens(page)):
        if token.type == "tr_open":
            rows.append([])
        elif token.type == "td_open":
            rows[-1].append(parse_tokens(page)[index + 1].content)
    return [row for row in rows if row]
