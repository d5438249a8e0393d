"""Renders Jinja templates to files."""

from pathlib import Path
from typing import Any

from photonest.reports.templating import create_environment


def render_template(template: Path, target: Path, values: dict[str, Any]) -> None:
    text = create_environment(template.parent).get_template(template.name).render(values)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(text, encoding="utf-8")
