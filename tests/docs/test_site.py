"""What the site is generated from: the tutorial notebook and the public docstrings."""

import inspect
import json
import re

import pytest

import photonest
from manual import ROOT

PUBLIC_OBJECTS = {name: getattr(photonest, name) for name in photonest.__all__}
FUNCTIONS = {name: value for name, value in PUBLIC_OBJECTS.items() if inspect.isfunction(value)}


def test_the_tutorial_stores_no_output():
    cells = json.loads((ROOT / "docs/tutorial.ipynb").read_text(encoding="utf-8"))["cells"]
    outputs = [cell["outputs"] for cell in cells if cell["cell_type"] == "code"]
    assert outputs and not any(outputs)


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_a_public_name_has_a_docstring(name):
    # A dataclass without a docstring gets its signature as one.
    assert not (PUBLIC_OBJECTS[name].__doc__ or f"{name}(").startswith(f"{name}(")


@pytest.mark.parametrize("name", [*FUNCTIONS, "Controller", "Estimator", "LiveRun"])
def test_a_docstring_describes_each_parameter_and_the_result(name):
    docstring = inspect.getdoc(PUBLIC_OBJECTS[name])
    described_names = re.findall(r"^    \**(\w+): ", docstring, re.MULTILINE)
    assert set(inspect.signature(PUBLIC_OBJECTS[name]).parameters) <= set(described_names)
    assert ("\nReturns:\n" in docstring) == (name in FUNCTIONS)
