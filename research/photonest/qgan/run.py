"""One training from a user's target and settings, and its results as JSON, text and a page."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from photonest.experiment.toml_file import read_toml
from photonest.qgan import targets
from photonest.qgan.lower_bound import compute_kl_lower_bounds
from photonest.qgan.settings import read_settings
from photonest.qgan.target_files import Span, bin_recording, read_target
from photonest.qgan.targets import Target
from photonest.qgan.training import TrainedQgan, train_many
from photonest.readers.formats import Input
from photonest.readers.memory import is_array_input
from photonest.readers.options import ReadOptions
from photonest.support.errors import PhotonestError
from photonest.support.progress import Progress, ignore_progress

_DEFAULT_OPTIONS = ReadOptions()
_MIN_KL_FOR_DEPTH_HINT = 1e-3


@dataclass(frozen=True)
class QganResult:
    """The result of `train_qgan`."""

    trained: TrainedQgan
    """The angles, distributions and KL divergences of all repetitions."""
    floor_kl: float
    """The lowest KL found for this circuit without noise and without a discriminator."""

    def summary(self) -> dict[str, Any]:
        """Return the best repetition's results and every repetition's KL divergence, in JSON types."""
        run, best = self.trained, self.trained.best
        return {
            "kl": float(run.kl[best]),
            "probabilities": run.probabilities[best].tolist(),
            "raw_kl": float(run.raw_kl[best]),
            "raw_probabilities": run.raw_probabilities[best].tolist(),
            "noiseless_kl": float(run.noiseless_kl[best]),
            "noiseless_probabilities": run.noiseless_probabilities[best].tolist(),
            "floor_kl": self.floor_kl,
            "median_kl": float(np.median(run.kl)),
            "kl_by_repetition": run.kl.tolist(),
            "best_seed": run.settings.seed + best,
            "angles": run.angles[best].tolist(),
            "qubits": run.target.qubits,
            "target": run.target.probabilities.tolist(),
            "target_description": run.target.description,
            "bin_edges": None if run.target.edges is None else run.target.edges.tolist(),
            "settings": run.settings.model_dump(),
        }

    def format_rows(self) -> list[tuple[str, str]]:
        summary, settings = self.summary(), self.trained.settings
        method = settings.mitigation
        mitigation = "no mitigation" if method == "none" else f"mitigated by {method}"
        hint = "; a deeper circuit could come closer" * (self.floor_kl > _MIN_KL_FOR_DEPTH_HINT)
        best_text = f"the best of {settings.repetitions} is seed {summary['best_seed']}, and the median KL is"
        return [
            ("Target", summary["target_description"]),
            ("Circuit", f"{summary['qubits']} qubits in a {settings.entanglement}, depth {settings.depth}"),
            *[("Repetitions", f"{best_text} {summary['median_kl']:.3g}")] * (settings.repetitions > 1),
            ("KL", f"{summary['kl']:.3g} as training saw it ({mitigation})"),
            ("Raw KL", f"{summary['raw_kl']:.3g} with noise, as read"),
            ("Noiseless KL", f"{summary['noiseless_kl']:.3g} for the same angles on a perfect device"),
            ("Minimum KL", f"{self.floor_kl:.3g} is the best found for this circuit without noise{hint}"),
        ]

    def qasm(self) -> str:
        """Return the best circuit as OpenQASM 3."""
        return self.trained.to_qasm()


def train_qgan(
    target: Target | str | Path | ArrayLike | Mapping[str, ArrayLike] = targets.SHOWER,
    *,
    config: str | Path | None = None,
    qubits: int | None = None,
    span: Span | None = None,
    options: ReadOptions = _DEFAULT_OPTIONS,
    progress: Progress = ignore_progress,
    **settings: Any,
) -> QganResult:
    """Train a quantum GAN.

    Args:
        target: "shower", a file, a histogram's values, or a `Target`. A dict of arrays, or an array with
            `options`, is a photon recording, as in `estimate_file`.
        config: a TOML file of settings.
        qubits: the number of qubits. By default a histogram's size decides, and other targets get 3.
        span: the range in which a file's samples or delays are binned.
        options: how to read a photon recording.
        progress: receives a label and the completed fraction.
        settings: any fields of `Settings`. They take precedence over `config`.

    Returns:
        The trained repetitions, and the circuit's lower bound on the KL divergence.
    """
    file_settings = {} if config is None else read_toml(Path(config), "settings", read_settings).model_dump()
    merged_settings = read_settings(file_settings | settings)
    if isinstance(target, str | Path) and target != targets.SHOWER:
        target = read_target(Path(target), qubits, span, options)
    elif isinstance(target, Mapping) or (is_array_input(target) and options != _DEFAULT_OPTIONS):
        target = bin_recording(cast(Input, target), "an array", qubits, span, options)
    elif span or options != _DEFAULT_OPTIONS:
        raise PhotonestError("--range and the read options apply only to a file; name one with --target")
    elif isinstance(target, str):
        target = targets.create_shower_target(qubits)
    elif not isinstance(target, Target):
        target = targets.create_histogram_target(target, qubits)
    results = train_many([(target, merged_settings)], progress=progress)
    return QganResult(results[0], float(compute_kl_lower_bounds(results)[0]))
