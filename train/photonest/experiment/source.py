"""The unvalidated content of an experiment, from a TOML file or a dict."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from photonest.experiment.emitter_source import get_function_label
from photonest.experiment.toml_file import read_toml
from photonest.support.errors import PhotonestError


@dataclass(frozen=True)
class ExperimentSource:
    content: dict[str, Any]
    """Only TOML's types. A function that was passed as `system.emitter` is represented by its label."""
    directory: Path | None = None
    """The base of relative paths in `content`. None for a bundle's copy, whose files are never opened."""
    function: Any = None
    """The function that was passed as `system.emitter`."""
    path: Path | None = None
    text: str | None = None
    """The text of `path` when it was read."""

    @classmethod
    def from_file(cls, path: Path) -> "ExperimentSource":
        content = read_toml(path, "experiment", dict)
        return cls(content, path.parent, path=path, text=path.read_text(encoding="utf-8-sig"))

    @classmethod
    def from_dict(cls, sections: Mapping[str, Any]) -> "ExperimentSource":
        content, function = _convert_to_toml_types(sections), None
        emitter = system.get("emitter") if isinstance(system := content.get("system"), dict) else None
        if callable(emitter):
            function, system["emitter"] = emitter, get_function_label(emitter)
        elif isinstance(emitter, str) and ".py:" in emitter:
            # The dict may be `Bundle.experiment`, and a model must never cause code to run.
            raise PhotonestError(
                f"system.emitter = {emitter!r} names a Python file, which only an experiment file may do; "
                "in a dict, import the function and pass it as system.emitter"
            )
        return cls(content, Path.cwd(), function)

    def override_keys(self, changes: Mapping[str, Mapping[str, Any]]) -> "ExperimentSource":
        """Return a copy with `changes`, which holds values by section and key."""
        sections = {name: {**self.content.get(name, {}), **keys} for name, keys in changes.items()}
        return replace(self, content=self.content | sections, path=None, text=None)

    def to_toml(self) -> str:
        """Return the file's text with its comments, or else `content` as TOML."""
        import tomlkit

        return self.text or tomlkit.dumps(self.content)

    @contextmanager
    def prefix_errors(self) -> Iterator[None]:
        """Prefix the message of a `PhotonestError` with `path`, if there is one."""
        try:
            yield
        except PhotonestError as error:
            if self.path is None:
                raise
            raise PhotonestError(f"{self.path}: {error}") from error


def _convert_to_toml_types(value: Any) -> Any:
    """Return a deep copy with lists for tuples and arrays, Python scalars for NumPy's, and no None values."""
    if isinstance(value, Mapping):
        return {str(key): _convert_to_toml_types(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_convert_to_toml_types(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else value
