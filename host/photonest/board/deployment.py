"""The deployment directory that `photonest bitstream` writes."""

import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from photonest.model.bundle import Bundle
from photonest.model.delay_code import MAX_TICKS, Ticks
from photonest.model.network import IntegerNetwork
from photonest.model.reference import Reference
from photonest.model.serialization import BUNDLE_NAME, load_bundle
from photonest.support.arrays import Int64Array
from photonest.support.errors import PhotonestError

BITSTREAM_NAME = "photonest.bit"
HANDOFF_NAME = "photonest.hwh"
"""Vivado's description of the block design. PYNQ finds it by the bitstream's stem."""
VECTORS_NAME = "vectors.npz"
TIMING_NAME = "timing.json"
"""The routed figures of a bitstream for the ULX3S."""
_REMEDY = "copy the complete output directory of `photonest bitstream` to the board"


@dataclass(frozen=True, eq=False)
class Deployment:
    """A model and the vectors of its self-test."""

    bundle: Bundle
    ticks: Ticks
    """The test vectors: one window per row."""
    words: Int64Array
    """Their result words."""

    @staticmethod
    def from_bundle(bundle: Bundle, max_golden_delays: int | None = None) -> "Deployment":
        """Return the golden windows that cover `max_golden_delays` (default: all) and the code boundaries."""
        network, window = bundle.network, bundle.golden_ticks.shape[1]
        boundaries = network.code.draw_boundary_words(np.random.default_rng(0))
        boundary_windows = np.resize(boundaries, (-(-len(boundaries) // window), window))
        golden_count = None if max_golden_delays is None else -(-max_golden_delays // window)
        ticks = np.vstack([bundle.golden_ticks[:golden_count], boundary_windows]).astype(np.uint32)
        return Deployment(bundle, ticks, Reference(network).run(ticks.ravel(), window, window))


@dataclass(frozen=True, eq=False)
class DeploymentDirectory(Deployment):
    bitstream: Path


def find_deployment_directory(path: Path) -> Path:
    """Return `path`, or the deployment directory in it if it is a build directory."""
    return path / "board" if not (path / BITSTREAM_NAME).exists() and (path / "board").is_dir() else path


def read_directory(path: Path) -> DeploymentDirectory:
    """Load and validate `path`, a deployment directory or the build directory that contains one."""
    path = find_deployment_directory(path)
    names = (BITSTREAM_NAME, HANDOFF_NAME, BUNDLE_NAME, VECTORS_NAME)
    if missing_names := [name for name in names if not (path / name).is_file()]:
        raise PhotonestError(f"{path} lacks {', '.join(missing_names)}; {_REMEDY}, and pass its path")
    bundle = load_bundle(path / BUNDLE_NAME)
    vectors = path / VECTORS_NAME
    try:
        ticks, words = _read_vectors(vectors, bundle.network)
    except PhotonestError as error:
        raise PhotonestError(f"{vectors}: {error}; {_REMEDY}") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, TypeError, ValueError) as error:
        raise PhotonestError(f"{vectors} is damaged; {_REMEDY}") from error
    return DeploymentDirectory(bundle, ticks, words, (path / BITSTREAM_NAME).absolute())


def _read_vectors(path: Path, network: IntegerNetwork) -> tuple[Ticks, Int64Array]:
    with path.open("rb") as file:
        archive = np.load(file, allow_pickle=False)
        if not isinstance(archive, np.lib.npyio.NpzFile):
            raise ValueError("expected an .npz archive, got a single array")
        ticks, words, design_id = archive["ticks"], archive["words"], int(archive["design_id"])
    if design_id != network.design_id:
        raise PhotonestError(f"made for design {design_id:08x}, but the model is {network.design_id:08x}")
    if ticks.dtype != np.uint32 or ticks.ndim != 2 or not ticks.size or ticks.max() > MAX_TICKS:
        raise PhotonestError(f"ticks must be a non-empty uint32 matrix in 0..{MAX_TICKS}")
    window = ticks.shape[1]
    # Otherwise a defective core would pass against expected values with the same defect.
    if not np.array_equal(words, Reference(network).run(ticks.ravel(), window, window)):
        raise PhotonestError("words differ from the reference results")
    return ticks, words
