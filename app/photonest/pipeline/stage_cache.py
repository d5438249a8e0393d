"""The stage cache of a build directory."""

import hashlib
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from photonest.jobs.stamp import run_if_stale
from photonest.support.errors import PhotonestError
from photonest.support.files import hash_file, hash_json

StageWriter = Callable[[Path], None]


class StageCache:
    """Runs stages in order. A stage's key covers its inputs and the inputs and outputs of earlier stages."""

    def __init__(self, path: Path, outputs: Sequence[str]) -> None:
        self.path, self._stamps, self._key = path, path / "stages", ""
        conflicts = [name for name in outputs if (path / name).exists()]
        if conflicts and not self._stamps.is_dir():
            raise PhotonestError(f"{path} is not a build directory; refusing to overwrite its {conflicts[0]}")

    def run(
        self, stage: str, inputs: object, outputs: Sequence[str], writer: StageWriter, leaf: bool = False
    ) -> bool:
        """Call `writer` unless its outputs are up to date, and return whether it ran.

        Args:
            stage: the stage name.
            inputs: the JSON-serializable part of the cache key.
            outputs: the output paths, relative to the build directory.
            writer: called with a checkpoint directory, which survives an interruption but not a key change.
            leaf: if True, the key and outputs are excluded from the keys of later stages.
        """
        key = hash_json([self._key, stage, inputs], sort_keys=True)
        self._stamps.mkdir(parents=True, exist_ok=True)
        checkpoints = self._stamps / f"{stage}-{key[:16]}"

        def run_stage() -> None:
            for stale_path in set(self._stamps.glob(f"{stage}-*")) - {checkpoints}:
                shutil.rmtree(stale_path)
            checkpoints.mkdir(exist_ok=True)
            writer(checkpoints)

        stamp = self._stamps / stage
        description, is_stale = run_if_stale(stamp, lambda: self._describe(key, outputs), run_stage)
        if is_stale:
            shutil.rmtree(checkpoints)
        if not leaf:
            self._key = description
        return is_stale

    def _describe(self, key: str, outputs: Sequence[str]) -> str:
        return f"{key}\n" + "".join(f"{name} {_compute_digest(self.path / name)}\n" for name in outputs)


def _compute_digest(path: Path) -> str:
    if shards := sorted(path.glob("shard-*.npz")):
        parts = map(_compute_digest, [path / "manifest.json", *shards])
        return hashlib.sha256("".join(parts).encode()).hexdigest()
    # A source directory is not hashed: users may edit it, and `verify` checks it.
    if not path.is_file():
        return "folder" if path.is_dir() else "missing"
    return hash_file(path)
