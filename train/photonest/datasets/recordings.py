"""Loads and validates an experiment's recordings, and splits them into training, validation and test sets."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from photonest.datasets.recorded_files import MAX_RECORDED_DELAYS, read_labels, read_windows
from photonest.datasets.records import adapt_code
from photonest.datasets.sweep import Sweep
from photonest.experiment.experiment import Experiment
from photonest.experiment.recordings import LabeledRecording
from photonest.model.bundle import Parameter
from photonest.model.delay_code import DelayCode, Ticks
from photonest.support.arrays import Float64Array
from photonest.support.errors import PhotonestError
from photonest.support.progress import Progress, ignore_progress

MIN_WINDOWS = 3000
"""The minimum over all files. Fewer cannot calibrate the error bars or bound the false alarm rate."""
MIN_FILE_WINDOWS = 20
_MAX_POINT_DISTANCE = 0.126
"""As a fraction of a range. Five evenly spaced points just pass."""
_MAX_EXTRAPOLATION = 0.051
_MAX_OUT_OF_RANGE = 1e-3
_MAX_MEDIAN_RATIO = 20


@dataclass(frozen=True, eq=False)
class Recordings:
    training: Sweep
    validation: Sweep
    """Used for early stopping and to scale the error bars."""
    test: Sweep
    """Used for no weight of the network."""
    tick: float
    code: DelayCode

    @property
    def held_out(self) -> Sweep:
        parts = (self.validation, self.test)
        return Sweep(np.concatenate([p.ticks for p in parts]), np.concatenate([p.positions for p in parts]))

    def compute_fingerprint(self) -> str:
        digest = hashlib.sha256()
        for sweep in (self.training, self.validation, self.test):
            digest.update(sweep.ticks.data)
            digest.update(sweep.positions.tobytes())
        return digest.hexdigest()


def load_recordings(experiment: Experiment, progress: Progress = ignore_progress) -> Recordings:
    if experiment.directory is None:
        raise PhotonestError("cannot resolve [[recordings]] paths: the experiment was not loaded from a file")
    tick, code = adapt_code(experiment)
    parameters, capacity = experiment.apparatus.estimated, MAX_RECORDED_DELAYS
    files: dict[bytes, tuple[str, Ticks, Float64Array]] = {}
    for recording in experiment.recordings:
        name = recording.entry.file
        try:
            ticks, labels = _read_recording(experiment, recording, experiment.directory, tick, code, capacity)
        except PhotonestError as error:
            raise PhotonestError(f"recording {name}: {error}") from error
        if (key := hashlib.sha256(ticks.data).digest()) in files:
            raise PhotonestError(f"the recordings {files[key][0]} and {name} hold the same delays; keep one")
        files[key], capacity = (name, ticks, to_positions(parameters, labels)), capacity - ticks.size
        progress("Reading recordings", len(files) / len(experiment.recordings))
    ticks = np.concatenate([file[1] for file in files.values()])
    positions = np.concatenate([file[2] for file in files.values()])
    _check_coverage(parameters, positions)
    if len(ticks) < MIN_WINDOWS:
        raise PhotonestError(
            f"too few photons: the recordings hold {len(ticks):,} windows, and training needs "
            f"{MIN_WINDOWS:,} ({MIN_WINDOWS * ticks.shape[1]:,} photons); record for longer"
        )
    held_out_fraction = experiment.file.tuning.held_out
    time_fractions = np.concatenate([_compute_relative_positions(file[2]) for file in files.values()])
    parts = np.digitize(time_fractions, [1 - held_out_fraction, 1 - held_out_fraction / 2])
    training, validation, test = (Sweep(ticks[parts == part], positions[parts == part]) for part in range(3))
    return Recordings(training, validation, test, tick, code)


def to_positions(parameters: tuple[Parameter, ...], labels: Float64Array) -> Float64Array:
    low, high = np.array([(p.low, p.high) for p in parameters]).T
    return (labels - low) / (high - low)


def to_labels(parameters: tuple[Parameter, ...], positions: Float64Array) -> Float64Array:
    low, high = np.array([(p.low, p.high) for p in parameters]).T
    return low + positions * (high - low)


def _read_recording(
    experiment: Experiment,
    recording: LabeledRecording,
    directory: Path,
    tick: float,
    code: DelayCode,
    capacity: int,
) -> tuple[Ticks, Float64Array]:
    entry = recording.entry
    ticks = read_windows(experiment, entry, directory / entry.file, tick, code, capacity)
    if len(ticks) < MIN_FILE_WINDOWS:
        raise PhotonestError(
            f"too few photons: it holds {len(ticks)} windows of {ticks.shape[1]} delays, and each file needs "
            f"{MIN_FILE_WINDOWS}; record for longer"
        )
    if entry.labels is None:
        labels = np.tile(np.array(recording.label), (len(ticks), 1))
    else:
        labels = read_labels(experiment, directory / entry.labels, entry.labels_unit, entry.encoding)
    if len(labels) != len(ticks):
        raise PhotonestError(f"it has {len(ticks):,} records, but {entry.labels} has {len(labels):,} labels")
    _check_delays(experiment, ticks, labels, tick, code)
    return ticks, labels


def _check_delays(
    experiment: Experiment, ticks: Ticks, labels: Float64Array, tick: float, code: DelayCode
) -> None:
    apparatus = experiment.apparatus
    median_labels = {p.name: float(np.median(labels[:, i])) for i, p in enumerate(apparatus.estimated)}
    rng = experiment.create_rng("recordings")
    expected = np.median(apparatus.simulate(apparatus.midpoint | median_labels, 8, 128, rng))
    median = np.median(ticks) * tick
    if not expected / _MAX_MEDIAN_RATIO <= median <= max(expected, tick) * _MAX_MEDIAN_RATIO:
        raise PhotonestError(
            f"its median delay is {median:.3g} lifetimes, where the experiment expects about {expected:.3g}. "
            'Check its unit (such as unit = "ns"), system.lifetime and detector.efficiency'
        )
    max_ticks = code.compute_first_ticks()[-1]
    if (fraction := np.mean(ticks >= max_ticks)) > _MAX_OUT_OF_RANGE:
        raise PhotonestError(
            f"{fraction:.1%} of its delays are longer than the model can "
            f"code ({max_ticks * tick:.3g} lifetimes). "
            "Check its unit, or model the dark periods or the lower efficiency in [system] or [detector]"
        )


def _check_coverage(parameters: tuple[Parameter, ...], positions: Float64Array) -> None:
    points = np.unique(positions, axis=0)
    axis = np.linspace(0, 1, max(5, round(4001 ** (1 / len(parameters)))))
    probes = np.stack(np.meshgrid(*[axis] * len(parameters)), axis=-1).reshape(-1, len(parameters))
    distances = KDTree(points).query(probes, p=np.inf)[0]
    extrapolations = np.maximum(points.min(axis=0) - probes, probes - points.max(axis=0)).max(axis=1)
    excess = np.maximum(distances - _MAX_POINT_DISTANCE, extrapolations - _MAX_EXTRAPOLATION)
    if excess.max() > 0:
        worst_probe = probes[excess.argmax()]
        entries = zip(parameters, to_labels(parameters, worst_probe), worst_probe, strict=True)
        location = ", ".join(f"{p.name} = {value:.3g} ({x:.0%} of its range)" for p, value, x in entries)
        raise PhotonestError(
            "the recordings leave part of the range uncovered: none is "
            f"near {location}. Record there too, or "
            "narrow the range. A sweep must reach both ends, in steps of at most a quarter of the range"
        )


def _compute_relative_positions(positions: Float64Array) -> Float64Array:
    """Return each window's rank in time among the windows with its label, scaled to [0, 1].

    Labels with too few windows to split get quasi-random values, because a file may be sorted by label.
    """
    _, point_indices, counts = np.unique(positions, axis=0, return_inverse=True, return_counts=True)
    order = np.argsort(point_indices.ravel(), kind="stable")
    sizes, offsets = np.repeat(counts, counts), np.repeat(np.cumsum(counts) - counts, counts)
    ranks, time_fractions = np.arange(len(order)), np.empty(len(order))
    quasi_random = ranks * (np.sqrt(5) - 1) / 2 % 1
    time_fractions[order] = np.where(sizes >= MIN_FILE_WINDOWS, (ranks - offsets + 0.5) / sizes, quasi_random)
    return time_fractions
