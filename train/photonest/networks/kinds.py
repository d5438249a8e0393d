"""The values of `network.kind`."""

from collections.abc import Callable

from photonest.experiment.experiment import Experiment
from photonest.model.delay_code import DelayCode
from photonest.networks.convolution import ConvolutionEnsemble
from photonest.networks.ensemble import Ensemble
from photonest.networks.histogram import HistogramEnsemble
from photonest.networks.shared_table import TableEnsemble

KINDS: dict[str, Callable[[Experiment, float, DelayCode], Ensemble]] = {
    "table": TableEnsemble,
    "convolution": ConvolutionEnsemble,
    "histogram": HistogramEnsemble,
}


def create_ensemble(experiment: Experiment, tick: float, code: DelayCode) -> Ensemble:
    return KINDS[experiment.file.network.kind](experiment, tick, code)
