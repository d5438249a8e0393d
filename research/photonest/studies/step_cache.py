"""Named steps with cached results, so that an interrupted study resumes."""

import dataclasses
import hashlib
import inspect
import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from photonest.jobs.stamp import run_if_stale
from photonest.model.bundle import Bundle
from photonest.model.serialization import load_bundle, save_bundle
from photonest.support.files import hash_file, hash_json, replace_atomically, write_text
from photonest.support.progress import Progress, ignore_progress

Config = dict[str, Any]
"""The content of an experiment file, or other settings that a step takes."""
Results = dict[str, Any]
"""The return value of a step, or a part of results.json."""
_RECORD_NAME, _ARRAYS_NAME = "step.json", "arrays.npz"


@dataclass(frozen=True, eq=False)
class StepResult:
    """What a step returned, indexed like that dictionary."""

    values: dict[str, Any]
    cpu_s: float
    key: str
    """Covers the step's arguments, its values and the files in its workspace."""
    workspace: Path

    def __getitem__(self, name: str) -> Any:
        return self.values[name]


class StepCache:
    """Stores each step's result in a subdirectory of `directory`/steps."""

    def __init__(self, directory: Path, progress: Progress = ignore_progress) -> None:
        self._directory, self._progress = directory / "steps", progress
        self.cpu_s: dict[str, float] = {}
        """What each step cost when it ran, with the programs that it started."""

    def run(
        self, name: str, function: Callable[..., Mapping[str, Any]], /, *args: Any, **kwargs: Any
    ) -> StepResult:
        """Return the result of `function(*args, **kwargs)`, from the cache if it has run with equal
        arguments.

        Everything that the result depends on must be an argument: JSON types, arrays, dataclasses of these,
        or `StepResult`s. `function` returns a nested dictionary of JSON types, arrays and bundles. Its
        parameters `progress` and `workspace`, if it has them, receive a callback and a directory that
        persists across interruptions.
        """
        call = inspect.signature(function).bind_partial(*args, **kwargs)
        call.apply_defaults()
        inputs = {key: value for key, value in call.arguments.items() if key not in ("progress", "workspace")}
        key = hash_json([version("photonest"), name, function.__name__, inputs], default=_compute_fingerprint)
        workspace = self._directory / f"{re.sub(r'[^a-z0-9]+', '-', name.lower())}-{key[:16]}"

        def run_step() -> None:
            workspace.mkdir(parents=True, exist_ok=True)
            self._progress(name, 0)
            context = {"workspace": workspace, "progress": lambda _, fraction: self._progress(name, fraction)}
            injected = {key: value for key, value in context.items() if key in call.signature.parameters}
            start_time = get_cpu_seconds()
            _save_result(function(*args, **kwargs, **injected), get_cpu_seconds() - start_time, workspace)

        digest, _ = run_if_stale(workspace / ".stamp", lambda: _hash_outputs(workspace), run_step)
        # Always reloaded, so that a resumed study sees the same values as an uninterrupted one.
        values, self.cpu_s[name] = _load_result(workspace)
        self._progress(name, 1)
        return StepResult(values, self.cpu_s[name], digest, workspace)


def get_cpu_seconds() -> float:
    """Return the CPU seconds of this process and its finished children."""
    return sum(os.times()[:4])


def _hash_outputs(step_directory: Path) -> str:
    """The directory's name holds the key of the arguments. The record's CPU time is excluded."""
    record_path = step_directory / _RECORD_NAME
    file_digests = {
        path.relative_to(step_directory).as_posix(): hash_file(path)
        for path in sorted(step_directory.rglob("[!.]*"))
        if path.is_file() and path != record_path
    }
    values = record_path.is_file() and json.loads(record_path.read_text(encoding="utf-8"))["values"]
    return hash_json([step_directory.name, values, file_digests])


def _compute_fingerprint(value: Any) -> Any:
    if isinstance(value, StepResult):
        return value.key
    if isinstance(value, Bundle):
        return [value.network.design_id, value.tick, value.parameters, value.alarm]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        return [value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    raise TypeError(f"cannot hash a step argument of type {type(value).__name__}")


def _save_result(values: Mapping[str, Any], cpu_s: float, directory: Path) -> None:
    arrays: dict[str, Any] = {}

    def serialize_item(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, np.ndarray):
            arrays[name := str(len(arrays))] = value
            return {"$array": name}
        if isinstance(value, Bundle):
            save_bundle(value, directory / (name := f"{value.network.design_id:08x}.photonest"))
            return {"$bundle": name}
        raise TypeError(f"cannot serialize a step result of type {type(value).__name__}")

    record = json.dumps({"cpu_s": cpu_s, "values": dict(values)}, default=serialize_item, indent=1)
    with replace_atomically(directory / _ARRAYS_NAME) as temporary_path:
        np.savez(temporary_path, allow_pickle=False, **arrays)
    write_text(directory / _RECORD_NAME, record)


def _load_result(directory: Path) -> tuple[dict[str, Any], float]:
    with np.load(directory / _ARRAYS_NAME, allow_pickle=False) as arrays:

        def load_item(item: dict[str, Any]) -> Any:
            if "$array" in item:
                return arrays[item["$array"]]
            return load_bundle(directory / item["$bundle"]) if "$bundle" in item else item

        record = json.loads((directory / _RECORD_NAME).read_text(encoding="utf-8"), object_hook=load_item)
    return record["values"], record["cpu_s"]
