"""Tabulates the distribution of delays under each fault. No table depends on the network's weights."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from photonest.datasets.sweep import Sweep
from photonest.drift.bin_distributions import (
    PROBABILITY_FLOOR,
    compute_bin_probabilities,
    make_grid_settings,
    to_log_probabilities,
)
from photonest.drift.edited_faults import list_edited_faults, make_blinking_fault
from photonest.drift.fault_catalog import list_computed_faults
from photonest.drift.fault_model import FaultModel
from photonest.drift.modulation_faults import list_modulation_faults
from photonest.drift.nominal_model import NominalModel, can_compute_distribution, make_nominal_model
from photonest.experiment.experiment import Experiment
from photonest.model.delay_code import DelayCode
from photonest.monitoring.diagnosis import NO_FAULT
from photonest.physics.apparatus import DETECTOR_QUANTITIES, Apparatus, ParameterValues
from photonest.support.arrays import Float64Array
from photonest.support.errors import PhotonestError

_FAULT_NODE_COUNTS, _TRACKING_FAULT_NODE_COUNTS = {1: 22, 2: 8, 3: 4}, {1: 13, 2: 6, 3: 3}
"""For each estimated quantity, by their number, without and with a tracked quantity."""
_CACHED_DISTRIBUTIONS = 256
Nodes = tuple[Float64Array, ...]


@dataclass(frozen=True, eq=False)
class FaultTables:
    nominal: NominalModel
    nodes: Nodes
    """For each estimated and tracked quantity, the values at which the faults are tabulated."""
    faults: list[tuple[Float64Array, Float64Array]]
    """For each of `list_faults`, its valid sizes and their log probabilities: sizes x settings x bins."""


def tabulate_faults(
    experiment: Experiment, code: DelayCode, tick: float, sweep: Sweep | None = None
) -> FaultTables:
    """Tabulate the nominal distribution and every fault. The arguments are those of `make_nominal_model`."""
    nominal = make_nominal_model(experiment, code, tick, sweep)
    nodes = _make_fault_nodes(experiment.apparatus, nominal)
    settings = make_grid_settings(experiment.apparatus, nodes)
    return FaultTables(
        nominal, nodes, [_tabulate_fault(f, settings) for f in list_faults(experiment, nominal)]
    )


def list_faults(experiment: Experiment, nominal: NominalModel) -> list[FaultModel]:
    """Return the hypotheses of a diagnosis. The first is the absence of a fault."""
    compute_cached = lru_cache(_CACHED_DISTRIBUTIONS)(lambda items: nominal.compute(dict(items)))
    cached = replace(nominal, compute=lambda setting: compute_cached(tuple(setting.items())))
    no_fault = FaultModel(NO_FAULT.name, np.zeros(1), lambda setting, _: cached.compute(setting))
    return [no_fault, *_list_faults(experiment, cached)]


def _make_fault_nodes(apparatus: Apparatus, nominal: NominalModel) -> Nodes:
    count_table = _TRACKING_FAULT_NODE_COUNTS if apparatus.tracked else _FAULT_NODE_COUNTS
    counts = [count_table.get(len(apparatus.estimated), 2)] * len(apparatus.estimated)
    # Log probabilities are nearly linear in a quantity of the detectors, apart from their normalization.
    counts += [3 if parameter.name in DETECTOR_QUANTITIES else 5 for parameter in apparatus.tracked]
    return tuple(np.linspace(p.low, p.high, count) for p, count in zip(nominal.ranges, counts, strict=False))


def _list_faults(experiment: Experiment, nominal: NominalModel) -> list[FaultModel]:
    apparatus, binning = replace(experiment.apparatus, check_cutoffs=False), nominal.binning
    blinking = make_blinking_fault(binning, nominal.compute)
    common = [*list_modulation_faults(apparatus, nominal), blinking]
    if not can_compute_distribution(apparatus):
        return [*list_edited_faults(binning, nominal.compute), *common]

    def transfer_distribution(fault: FaultModel) -> FaultModel:
        """The likelihood supplies only the change, so unmodeled effects remain in the distribution."""

        def compute_distribution(setting: ParameterValues, size: float) -> Float64Array:
            measured = nominal.compute(setting)
            computed = compute_bin_probabilities(apparatus, binning, setting)
            changed = fault.compute(setting, size)
            ratios = (changed + PROBABILITY_FLOOR) / (computed + PROBABILITY_FLOOR)
            return np.minimum(measured * ratios, measured + changed)

        return replace(fault, compute=compute_distribution)

    faults = list_computed_faults(experiment, binning)
    return [*(map(transfer_distribution, faults) if nominal.is_measured else faults), *common]


def _tabulate_fault(fault: FaultModel, settings: list[ParameterValues]) -> tuple[Float64Array, Float64Array]:
    """The sizes that the emitter's function accepts, and their log probabilities: sizes x settings x bins."""
    sizes, rows = [], []
    for size in fault.sizes.tolist():
        try:
            rows.append([fault.compute(setting, size) for setting in settings])
        except PhotonestError:
            continue
        sizes.append(size)
    return np.array(sizes), to_log_probabilities(np.array(rows))
