"""The default network: one table, a sum, and small heads."""

import torch
from torch import Tensor

from photonest.datasets.windows import Windows
from photonest.experiment.experiment import Experiment
from photonest.model.delay_code import DelayCode
from photonest.networks.ensemble import Ensemble, create_drift_modules, create_generator
from photonest.networks.heads import MemberHeads
from photonest.networks.table import SmoothTable

_INITIAL_VARIANCE_CODE = 0.6
"""Approximately the variance of the prior."""


class TableEnsemble(Ensemble):
    """The members read the first table. The drift head reads that one and its own."""

    def __init__(self, experiment: Experiment, tick: float, code: DelayCode, feature_count: int = 0) -> None:
        """`feature_count` is for a subclass whose features are not the table's columns."""
        super().__init__(experiment)
        generator, network = create_generator(experiment, "initial weights"), experiment.file.network
        input_count = (feature_count or network.columns) + self.window_input_count
        self.table = SmoothTable(code.size, network.columns, generator, 2**code.mark_bits)
        shapes = [[input_count, *hidden, self.output_count] for hidden in experiment.member_layers]
        self.members = MemberHeads(shapes, 0.1, network.dropout, generator)
        self.members.set_variance_codes(_INITIAL_VARIANCE_CODE)
        self.drift_table, self.drift_head = create_drift_modules(experiment, code, input_count, generator)

    def compute_member_inputs(self, *batches: Windows) -> list[Tensor]:
        return [self.append_window_inputs(self.table(*batches), batches)] * len(self.members.groups)

    def compute_per_delay_table(self) -> Tensor:
        return self.table.compute_standardized()

    def compute_drift_inputs(self, *batches: Windows) -> Tensor:
        with torch.no_grad():
            shared_features = self.table(*batches)
        features = torch.cat([shared_features, self.drift_table(*batches)], dim=1)
        return self.append_window_inputs(features, batches)
