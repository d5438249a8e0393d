import base64
import json
import re

import numpy as np
import pytest

from photonest.reports.figures import create_panels
from photonest.reports.output import save_figure, write_json, write_page
from photonest.reports.page import Notice, Page, Plot, Section, Table


def test_page_escapes_text_and_is_self_contained(tmp_path):
    text = '"><b>é'
    blocks = [text, Notice(text), Table([text], [[text]], text), Plot(create_panels()[0], text)]
    write_page(Page(text, text, [Section(text, blocks)]), tmp_path / "page.html")
    html = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<b>" not in html
    assert html.count("&#34;&gt;&lt;b&gt;é") == 11
    [source] = re.findall(r'(?:src|href)="([^"]*)"', html)
    assert base64.b64decode(source.removeprefix("data:image/png;base64,")).startswith(b"\x89PNG")


def test_json_takes_numpy_values_and_has_no_infinity(tmp_path):
    write_json({"a": np.array([1.5, np.inf]), "b": (np.int64(2), np.nan)}, tmp_path / "r.json")
    assert json.loads((tmp_path / "r.json").read_text()) == {"a": [1.5, None], "b": [2, None]}


def test_a_figure_takes_the_format_of_its_suffix_or_leaves_nothing(tmp_path):
    save_figure(create_panels()[0], tmp_path / "a.pdf")
    with pytest.raises(ValueError, match="not supported"):
        save_figure(create_panels()[0], tmp_path / "a.unknown")
    assert [path.read_bytes()[:4] for path in tmp_path.iterdir()] == [b"%PDF"]
