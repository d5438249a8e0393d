"""The samplers that supply training and validation windows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from photonest.datasets.fixed_set import ReshufflingSampler, add_label_noise, split_records, split_streams
from photonest.datasets.recordings import to_positions
from photonest.datasets.streams import Streams
from photonest.datasets.windows import RecordSampler, Sampler, Windows, WindowSampler
from photonest.experiment.experiment import Experiment
from photonest.likelihood.quantum_filter import has_independent_delays
from photonest.model.delay_code import DelayCode
from photonest.support.arrays import Int64Array
from photonest.training.teacher import TeacherData, create_teacher_data

_OFFSET_FRACTION = 0.15
_MAX_LAG_STDS = 4.0
_MAX_RESHUFFLED_TICK = 0.01
"""In lifetimes. Adjacent delays share the rounding error of a time tag, so a coarser tick correlates them."""


@dataclass(frozen=True, eq=False)
class TrainingData:
    nominal: Sampler
    anomalous: WindowSampler | None
    tick: float
    code: DelayCode
    size: int
    """The windows in an epoch."""
    validation: "TrainingData | None" = None
    """Held-out data for early stopping, since a network can overfit recordings and fixed sets."""
    recorded: bool = False
    get_teacher_data: Callable[[], TeacherData | None] = lambda: None
    """Returns windows with their exact posterior, if that is available. The first call computes them."""

    @classmethod
    def from_streams(
        cls, experiment: Experiment, nominal: Streams, anomalous: Streams | None
    ) -> "TrainingData":
        training, lengths = experiment.file.training, experiment.file.window.length
        offset_fraction = _OFFSET_FRACTION if experiment.file.network.opening_channels else 0.0
        from_ground = experiment.apparatus.start == "ground"
        sampler = partial(RecordSampler, offset_fraction=offset_fraction) if from_ground else WindowSampler

        def create_part(
            nominal: Streams, anomalous: Streams | None, *, reshuffle: bool = False
        ) -> TrainingData:
            scaled = replace(nominal, labels=to_positions(experiment.apparatus.estimated, nominal.labels))
            nominal_sampler = (ReshufflingSampler if reshuffle else sampler)(scaled, *lengths)
            fault_sampler = sampler(anomalous, *lengths) if anomalous else None
            label = partial(create_teacher_data, experiment, nominal_sampler, nominal.tick, nominal.code)
            fields = nominal_sampler, fault_sampler, nominal.tick, nominal.code, len(nominal.lengths)
            return cls(*fields, get_teacher_data=cache(label))

        if not training.fixed_set:
            return create_part(add_label_noise(experiment, nominal), anomalous)
        records = split_records(experiment, nominal)
        rng = experiment.create_rng("split faults")
        faults = split_streams(anomalous, training.held_out, rng) if anomalous else (None, None)
        reshuffle = training.reshuffle and _has_independent_delays(experiment)
        training_part = create_part(records[0], faults[0], reshuffle=reshuffle)
        return replace(training_part, validation=create_part(records[1], faults[1]))

    @property
    def task_name(self) -> str:
        return "Training on recordings" if self.recorded else "Training"

    def draw_from(self, records: Int64Array, rng: np.random.Generator) -> Windows:
        """Draw one window from each of `records`. Recordings are interpolated, so theirs are random."""
        if isinstance(self.nominal, WindowSampler):
            return self.nominal.draw_from(records, rng)
        return self.nominal.draw(len(records), rng)

    def get_targets(self, windows: Windows) -> Tensor:
        """The labels of nominal `windows`, with the prior scaled to [-1/2, 1/2]."""
        return torch.tensor(np.asarray(windows.positions) - 0.5, dtype=torch.float32)

    def draw_both(
        self, nominal_count: int, anomalous_count: int, rng: np.random.Generator
    ) -> tuple[Windows, Windows]:
        """Draw nominal and anomalous windows. Without fault data, both are nominal.

        Their tracked inputs lag the truth, so that the drift head does not take a lag for a fault.
        """

        def draw_lagging(sampler: Sampler, count: int) -> Windows:
            windows = sampler.draw(count, rng)
            return (
                sampler.draw_inputs(windows, rng, _MAX_LAG_STDS)
                if isinstance(sampler, WindowSampler)
                else windows
            )

        return draw_lagging(self.nominal, nominal_count), draw_lagging(
            self.anomalous or self.nominal, anomalous_count
        )

    def get_fault_labels(self, nominal: Windows, anomalous: Windows) -> Tensor:
        """Return whether each concatenated window is a fault. An anomalous stream with a label is a benign
        change.
        """
        faults = np.zeros(len(nominal.starts) + len(anomalous.starts), dtype=bool)
        if self.anomalous:
            faults[len(nominal.starts) :] = ~self.anomalous.labels[anomalous.streams].any(axis=1)
        return torch.from_numpy(faults)


def _has_independent_delays(experiment: Experiment) -> bool:
    apparatus = experiment.apparatus
    if len(apparatus.varied) > 1 or any(experiment.label_noise):
        return False
    tick = apparatus.get_detector(apparatus.midpoint).tick
    return tick <= _MAX_RESHUFFLED_TICK and has_independent_delays(apparatus)
