"""The Jinja environment of all generated C++, Verilog, Tcl, OpenQASM and HTML."""

from pathlib import Path
from typing import Any

import jinja2


def create_environment(template_directory: Path, **options: Any) -> jinja2.Environment:
    """Return an environment that raises on undefined names, and escapes values in `.html` templates.

    Args:
        template_directory: where the templates are loaded from.
        options: further arguments of `jinja2.Environment`.
    """
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(template_directory),
        autoescape=jinja2.select_autoescape(),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        **options,
    )
