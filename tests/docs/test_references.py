"""The links, paths, Python names and experiment keys in the docs resolve."""

import pkgutil
import re
from urllib.parse import unquote, urlsplit

import pytest

from manual import PAGES, ROOT, find_inline_tokens, parse_anchors
from photonest.experiment.schema import ExperimentFile

DIRECTORIES = (
    "app",
    "benchmarks",
    "docs",
    "firmware_tests",
    "hls",
    "host",
    "quantize",
    "research",
    "tests",
    "train",
)
FILES_ON_A_BOARD = {"photonest.bit", "photonest.hwh"}
REPORT_KEYS = {"drift.faults", "drift.sensitivity"}
"""Keys of report.json that look like keys of an experiment file."""
SECTIONS = ("bits", "detector", "drift", "network", "training", "tuning", "window")

pytestmark = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def test_relative_links_resolve(page):
    links = [token.attrs["href"] for token in find_inline_tokens(page, "link_open")]
    links += [token.attrs["src"] for token in find_inline_tokens(page, "image")]
    broken_links = []
    for link in map(urlsplit, links):
        target = page.parent / unquote(link.path) if link.path else page
        is_resolved = target.exists() and (
            not link.fragment or unquote(link.fragment) in parse_anchors(target)
        )
        if not (link.scheme or is_resolved):
            broken_links.append(link.geturl())
    assert broken_links == []


def test_named_files_python_objects_and_experiment_keys_exist(page):
    for span in (token.content for token in find_inline_tokens(page, "code_inline")):
        for word in span.split():
            if word.startswith(tuple(f"{directory}/" for directory in DIRECTORIES)):
                assert list(ROOT.glob(word.partition("::")[0])), word
        if (name := re.match(r"(photonest|api)(\.\w+)+", span)) and span not in FILES_ON_A_BOARD:
            pkgutil.resolve_name(re.sub("^api", "photonest.api", name[0]))
        key = re.fullmatch(rf"({'|'.join(SECTIONS)})\.(\w{{4,}})( = .*)?", span)
        if key and span not in REPORT_KEYS:
            keys = ExperimentFile.model_fields[key[1]].annotation.model_fields
            assert key[2] in keys or (key[1] == "network" and page.name == "arithmetic.md"), span
