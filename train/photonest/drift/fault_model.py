"""A named fault with its distribution of delays at any size and setting, and the sizes to tabulate."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from photonest.model.bundle import Parameter
from photonest.physics.apparatus import ParameterValues
from photonest.support.arrays import Float64Array

MASKING_SIZES = {"jitter": 0.5, "cable_offset": 1.0}
"""In lifetimes: larger timing errors hide the antibunching."""
NO_EMITTER_FAULTS = ("laser_light", "blocked_beam")
"""These faults count as harmful regardless of their bias."""
SIZE_RATIO = 1.35
"""The ratio of two consecutive sizes' deviations from the nominal value."""
ComputeFault = Callable[[ParameterValues, float], Float64Array]


@dataclass(frozen=True, eq=False)
class FaultModel:
    name: str
    sizes: Float64Array
    compute: ComputeFault
    """From a nominal setting and a size to the probability of each bin."""
    quantity: Parameter | None = None
    """What a size measures, and the range of it that is nominal. None if the size is not reported."""
    is_relative: bool = False
    """The size is a change or a factor, so the experiment file has no value to quote beside it."""
    has_tables: bool = True
    """False if the fault is a mixture of nominal settings, in which no table can find evidence."""


def make_laser_faults(replace_by_laser: ComputeFault) -> list[FaultModel]:
    """Sizes are the rate of the light over the emitter's."""
    laser_light, blocked_beam = NO_EMITTER_FAULTS
    return [
        FaultModel(laser_light, np.geomspace(0.25, 16, 7), replace_by_laser),
        FaultModel(blocked_beam, np.geomspace(1 / 512, 1 / 8, 7), replace_by_laser),
    ]


def make_time_scale_fault(scale_time: ComputeFault) -> FaultModel:
    quantity = Parameter("lifetime over the file value", math.nan, math.nan, "number")
    return FaultModel("lifetime", scale_sizes(1, 0.25, 4), scale_time, quantity, True)


def list_step_sizes(min_step: float, max_step: float, ratio: float = SIZE_RATIO) -> Float64Array:
    if max_step < min_step:
        return np.empty(0)
    return np.geomspace(min_step, max_step, math.ceil(math.log(max_step / min_step, ratio)) + 1)


def scale_sizes(value: float, min_factor: float, max_factor: float) -> Float64Array:
    """Multiples of `value`, from a change of 1% to the two limits."""
    down, up = (list_step_sizes(0.01, abs(math.log(factor))) for factor in (min_factor, max_factor))
    return value * np.exp(np.concatenate([-down[::-1], up]))


def shift_sizes(value: float, min_step: float, max_step: float, ratio: float = SIZE_RATIO) -> Float64Array:
    """Values from zero up to `value + max_step`, at least `min_step` from `value`."""
    down, up = (list_step_sizes(min_step, limit, ratio) for limit in (value, max_step))
    return value + np.concatenate([-down[::-1], up])
