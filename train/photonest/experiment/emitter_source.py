"""Resolves `system.emitter` to a function. Python files are run only when an experiment file names them."""

import runpy
from functools import wraps
from pathlib import Path
from typing import Any

from photonest.experiment.messages import suggest_nearest
from photonest.physics.emitters import BUILT_IN, Emitter, EmitterFunction, create_emitter
from photonest.support.errors import PhotonestError


def get_function_label(function: object) -> str:
    """Return the text that represents a directly passed emitter function in bundles and written files."""
    return f"<function {getattr(function, '__name__', type(function).__name__)}>"


def find_emitter(name: str, directory: Path | None, function: Any = None) -> EmitterFunction:
    """Return `function`, a built-in emitter, or "file.py:function" relative to `directory` if it is given."""
    if name in BUILT_IN:
        return BUILT_IN[name]
    function = function or _load_function(name, directory)

    @wraps(function)
    def call_emitter(**arguments: float) -> Emitter:
        try:
            result = function(**arguments)
            if isinstance(result, Emitter):
                return result
            return create_emitter(result[0], list(result[1]), list(result[2]))
        except Exception as error:
            raise PhotonestError(
                f"{name} must return (hamiltonian, collapse operators, indices of the detected ones), "
                f"but at {arguments} it raised {type(error).__name__}: {error}"
            ) from error

    return call_emitter


def _load_function(name: str, directory: Path | None) -> Any:
    if name.startswith("<function "):
        raise PhotonestError(
            f"system.emitter is {name}, of which only the name is stored. In Python, pass an `experiment` "
            'that holds the function; in an experiment file (--experiment), write "file.py:function"'
        )
    file, _, function_name = name.rpartition(":")
    if not file.endswith(".py"):
        raise PhotonestError(
            f"system.emitter = {name!r} is not valid; {suggest_nearest(name, BUILT_IN)}, "
            'or "file.py:function" for a custom emitter'
        )
    if directory is None:
        raise PhotonestError(
            f"this model's emitter is Python code ({name}), and photonest never runs code from a bundle; "
            "pass its experiment file with --experiment"
        )
    try:
        function = runpy.run_path(str(directory / file)).get(function_name)
    except Exception as error:
        raise PhotonestError(
            f"system.emitter: {file} failed to run: {type(error).__name__}: {error}"
        ) from error
    if not callable(function):
        raise PhotonestError(f"system.emitter: {file} defines no function {function_name!r}")
    return function
