"""Reads a recording's windows of ticks and its labels from the user's files."""

from pathlib import Path

import numpy as np

from photonest.datasets.label_files import LabelRow, iter_label_rows
from photonest.experiment.experiment import Experiment
from photonest.experiment.recordings import read_label
from photonest.experiment.schema import RecordingSection
from photonest.model.bundle import AlarmSettings, Bundle
from photonest.model.delay_code import DelayCode, Ticks
from photonest.model.network import IntegerNetwork, Layer
from photonest.model.word_format import LOG_VARIANCE_CODE_SHIFT, OUTPUT_BITS, OUTPUT_ONE, ResultLayout
from photonest.runs.batch import estimate_file
from photonest.streaming.status import Status
from photonest.support.arrays import Float64Array, Int64Array
from photonest.support.errors import PhotonestError

MAX_RECORDED_DELAYS = 250_000_000
_MAX_LABEL_BYTES = 2**28


class _WindowCollector:
    """A back end that stores its input windows and returns zero result words."""

    def __init__(self, parameter_count: int, max_delays: int) -> None:
        self.windows: list[Ticks] = []
        self._word_count, self._capacity = ResultLayout(parameter_count).word_count, max_delays

    def run(self, ticks: Ticks, window: int, stride: int) -> Int64Array:
        count = len(ticks) // window
        self._capacity -= count * window
        if self._capacity < 0:
            raise PhotonestError(
                f"the recordings hold more than {MAX_RECORDED_DELAYS:,} delays in all; give shorter ones"
            )
        self.windows.append(ticks[: count * window].reshape(count, window).copy())
        return np.zeros((count, self._word_count), dtype=np.int64)


def read_windows(
    experiment: Experiment, entry: RecordingSection, path: Path, tick: float, code: DelayCode, max_delays: int
) -> Ticks:
    """Return the windows that `photonest estimate` would read from `path`, as windows x delays in ticks."""
    collector = _WindowCollector(len(experiment.apparatus.estimated), max_delays)
    bundle = _make_placeholder_bundle(experiment, tick, code)
    options = entry.model_dump(include={"unit", "channel", "detectors", "columns", "encoding"})
    result = estimate_file(bundle, path, backend=collector, **options)
    if result.windows_by_status[Status.GAP.label] == result.windows:
        raise PhotonestError(f"every window may span lost data; record again. {' '.join(result.records)}")
    return np.concatenate(collector.windows)


def _make_placeholder_bundle(experiment: Experiment, tick: float, code: DelayCode) -> Bundle:
    """Return a bundle with the experiment's units, window and detector, and zero weights."""

    def make_zeros(*shape: int) -> Int64Array:
        return np.zeros(shape, dtype=np.int64)

    def make_head(output_count: int) -> tuple[Layer]:
        return (Layer(make_zeros(output_count, 1), make_zeros(output_count), 4, 0, OUTPUT_BITS, signed=True),)

    parameters, window = experiment.apparatus.estimated, experiment.longest_window
    network = IntegerNetwork(
        code=code,
        table=make_zeros(code.size, 1),
        table_bits=4,
        shortest_window=window,
        length_gains=make_zeros(1) + 1,
        length_inputs=make_zeros(1),
        feature_shifts=make_zeros(1),
        feature_bits=4,
        members=(make_head(ResultLayout(len(parameters)).member_output_count),),
        drift_head=make_head(1),
        variance_table=make_zeros(2 * OUTPUT_ONE >> LOG_VARIANCE_CODE_SHIFT) + 1,
    )
    alarm = AlarmSettings(1, 1, 1, experiment.file.drift.false_alarm_rate, 1)
    golden_ticks = np.empty((0, window), dtype=np.uint32)
    content = {"detector": experiment.file.detector.model_dump(exclude_unset=True)}
    return Bundle(
        network, parameters, tick, experiment.lifetime_s, alarm, content, {}, golden_ticks, make_zeros(0, 0)
    )


def read_labels(
    experiment: Experiment, path: Path, unit: str | None, encoding: str | None = None
) -> Float64Array:
    """Read labels as records x estimated parameters, in the model's units. `unit` applies to bare numbers."""
    if not path.is_file():
        raise PhotonestError(f"there is no labels file {path}")
    if path.stat().st_size > _MAX_LABEL_BYTES:
        raise PhotonestError(f"{path} is too large for labels: the limit is {_MAX_LABEL_BYTES >> 20} MiB")
    parameters = experiment.apparatus.estimated
    names = [parameter.name for parameter in parameters]
    labels: list[list[float]] = []
    label_cache: dict[LabelRow, list[float]] = {}
    for number, row in enumerate(iter_label_rows(path, names, encoding), start=1):
        if row not in label_cache:
            try:
                if len(row) != len(names):
                    raise PhotonestError(
                        f"it has {len(row)} values; expected one each for {', '.join(names)}"
                    )
                label_cache[row] = [
                    read_label(_format_quantity(value, cell_unit or unit), parameter, experiment.lifetime_s)
                    for (value, cell_unit), parameter in zip(row, parameters, strict=True)
                ]
            except PhotonestError as error:
                raise PhotonestError(f"label {number} of {path.name}: {error}") from error
        labels.append(label_cache[row])
    return np.array(labels).reshape(-1, len(names))


def _format_quantity(value: float, unit: str | None) -> float | str:
    """Return the value as an experiment file would state it."""
    return f"{value!r} {unit}" if unit else value
