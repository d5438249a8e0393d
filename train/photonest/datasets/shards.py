"""The data set format: a manifest with the recipe, and shards that can be generated in any order."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from tokenize import TokenError
from typing import Any
from zipfile import BadZipFile

import numpy as np

from photonest.datasets.streams import Shard, Streams
from photonest.jobs.workers import Workers, as_finished
from photonest.model.delay_code import TICK_BITS, DelayCode
from photonest.support.errors import PhotonestError
from photonest.support.files import replace_atomically, write_text
from photonest.support.progress import Progress, ignore_progress

FORMAT, FORMAT_VERSION = "photonest data set", 2
"""Version 2 adds marks and tracked quantities. A data set with neither is written as version 1."""
MANIFEST = "manifest.json"
_SHARD_PATTERN = "shard-[0-9][0-9][0-9][0-9][0-9].npz"
_CORRUPT_SHARD_ERRORS = (OSError, BadZipFile, EOFError, ValueError, KeyError, TypeError, RuntimeError)


@dataclass(frozen=True, eq=False)
class SimulationPlan:
    """The jobs that generate a data set. Their results are independent of the workers."""

    task: str
    recipe: dict[str, Any]
    """Every input that determines the shards' contents."""
    jobs: Sequence[Callable[[], Shard]]
    seconds: float
    """The approximate total run time on one core."""
    tick: float
    code: DelayCode

    def simulate(self, progress: Progress = ignore_progress, workers: Workers | None = None) -> Streams:
        """Run all jobs and return the data set, without writing files."""
        shards: dict[int, Shard] = {}
        self.run(range(len(self.jobs)), shards.__setitem__, progress, workers)
        return Streams.from_shards([shards[index] for index in sorted(shards)], self.tick, self.code)

    def run(
        self,
        indices: Sequence[int],
        store_shard: Callable[[int, Shard], None],
        progress: Progress,
        workers: Workers | None,
    ) -> None:
        if not indices:
            return
        job_count = len(self.jobs)
        with (workers or Workers()).pool(len(indices), self.seconds * len(indices) / job_count) as pool:
            results = as_finished(pool, [self.jobs[index] for index in indices])
            for done_count, (position, shard) in enumerate(results, start=job_count - len(indices) + 1):
                store_shard(indices[position], shard)
                progress(self.task, done_count / job_count)


def write_data_set(
    plan: SimulationPlan,
    directory: Path,
    progress: Progress = ignore_progress,
    workers: Workers | None = None,
) -> None:
    """Generate the shards of `plan` that are missing or invalid in `directory`."""
    manifest = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION if plan.code.tick_bits < TICK_BITS else 1,
        "shards": len(plan.jobs),
        "tick": plan.tick,
        "code": asdict(plan.code),
        "recipe": plan.recipe,
        "libraries": {name: version(name) for name in ("numpy", "scipy", "numba")},
    }
    if (directory / MANIFEST).exists():
        _read_manifest(directory, default={})  # raises for a newer format, which must not be overwritten
    write_text(directory / MANIFEST, json.dumps(manifest, indent=2) + "\n")
    paths = [_get_shard_path(directory, index) for index in range(len(plan.jobs))]
    for stale_path in {*directory.glob(_SHARD_PATTERN), *directory.glob(".shard-*.partial.npz")} - set(paths):
        stale_path.unlink()

    def save_shard(index: int, shard: Shard) -> None:
        arrays = {name: array for name, array in shard._asdict().items() if array is not None}
        with replace_atomically(paths[index]) as temporary_path:
            np.savez(temporary_path, identity=_compute_identity(manifest, index), **arrays)

    missing_indices = [i for i in range(len(paths)) if _read_shard(directory, manifest, i) is None]
    plan.run(missing_indices, save_shard, progress, workers)


def load_data_set(directory: str | Path) -> Streams:
    """Load a data set that `photonest simulate` wrote.

    Args:
        directory: the directory with `manifest.json` and the shards.

    Returns:
        The streams: flat `ticks`, their `lengths` and `labels`, and `tick` in lifetimes.
        With marks, `code.unpack(ticks)` separates them from the delays.
    """
    directory = Path(directory)
    manifest, shards = _read_manifest(directory), []
    for index in range(manifest["shards"]):
        if (shard := _read_shard(directory, manifest, index)) is None:
            raise PhotonestError(
                f"{_get_shard_path(directory, index)} is missing, damaged or from another experiment; "
                "`photonest simulate` regenerates only the invalid shards"
            )
        shards.append(shard)
    return Streams.from_shards(shards, manifest["tick"], DelayCode(**manifest["code"]))


def _read_manifest(directory: Path, default: dict[str, Any] | None = None) -> dict[str, Any]:
    """Read the manifest. If it is invalid, return `default`, or raise if that is None."""
    try:
        manifest = json.loads((directory / MANIFEST).read_text(encoding="utf-8"))
        if manifest["format"] == FORMAT and manifest["format_version"] > FORMAT_VERSION:
            raise PhotonestError(
                f"{directory} has format version {manifest['format_version']}, and this photonest reads "
                f"up to version {FORMAT_VERSION}; upgrade photonest"
            )
        if (
            manifest["format"] == FORMAT
            and len(range(manifest["shards"])) > 0
            and {"tick", "recipe"} <= set(manifest)
            and DelayCode(**manifest["code"]).is_valid
        ):
            return manifest
    except (OSError, ValueError, KeyError, TypeError, OverflowError, RecursionError):
        pass
    if default is None:
        raise PhotonestError(f"{directory} is not a data set: no valid {MANIFEST}; run `photonest simulate`")
    return default


def _get_shard_path(directory: Path, index: int) -> Path:
    return directory / f"shard-{index:05d}.npz"


def _compute_identity(manifest: dict[str, Any], index: int) -> str:
    """Hash the recipe and `index`. The delay code is excluded, because shards store unencoded ticks."""
    provenance = [manifest[key] for key in ("format_version", "recipe", "tick", "shards")]
    return hashlib.sha256(json.dumps([*provenance, index], sort_keys=True).encode()).hexdigest()


def _read_shard(directory: Path, manifest: dict[str, Any], index: int) -> Shard | None:
    """Return the shard, or None if it is missing, fails its checksum or belongs to another data set."""
    path = _get_shard_path(directory, index)
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            if str(archive["identity"]) != _compute_identity(manifest, index):
                return None
            names = Shard._fields if manifest["code"].get("tracked_count") else Shard._fields[:-1]
            return Shard(*(archive[name] for name in names))
    except (*_CORRUPT_SHARD_ERRORS, SyntaxError, TokenError):  # NumPy parses the header as Python
        return None
