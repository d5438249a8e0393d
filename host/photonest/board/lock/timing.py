"""The timestamper's time base, and the share of the loop's latency that the core may take."""

import math

from photonest.board.compact.capacity import count_column_groups
from photonest.board.compact.program import Program
from photonest.model.bundle import Bundle
from photonest.model.network import IntegerNetwork
from photonest.support.errors import PhotonestError

TICKS_PER_CLOCK = 2
"""The timestamper samples both clock edges."""
DEAD_TIME_TICKS = 2
"""A detector pin must be sampled low between two pulses."""
MAX_CORE_LATENCY_CLOCKS = 335
"""From a window's last delay to its result. The whole loop then takes at most 5 us at 87.5 MHz."""
_PIPELINE_CLOCKS, _CLOCKS_PER_GROUP = 43, 2
MAX_PROGRAM_STEPS = MAX_CORE_LATENCY_CLOCKS - _PIPELINE_CLOCKS - 4 * _CLOCKS_PER_GROUP
"""Meets that latency with up to 32 table columns."""


def get_tick_s(clock_mhz: float) -> float:
    return 1e-6 / (clock_mhz * TICKS_PER_CLOCK)


def compute_core_latency_clocks(network: IntegerNetwork) -> int:
    """Return the clocks from a window's last delay to its result, in an idle compact core."""
    return len(Program(network).steps) + _PIPELINE_CLOCKS + _CLOCKS_PER_GROUP * count_column_groups(network)


def check_model_tick(bundle: Bundle, clock_mhz: float) -> None:
    """Raise `PhotonestError` unless `bundle` was trained for the timestamper of a board with this clock."""
    tick_s, detector = get_tick_s(clock_mhz), bundle.experiment.get("detector", {})
    if detector.get("timestamper") != "board" or bundle.lifetime_s is None:
        cause = "this model was not built for a board's timestamper"
    elif not math.isclose(model_tick_s := bundle.tick * bundle.lifetime_s, tick_s, rel_tol=1e-6):
        cause = f"this model was built for a tick of {model_tick_s * 1e9:.3g} ns"
    else:
        return
    raise PhotonestError(
        f"{cause}, and this board's has a tick of {tick_s * 1e9:.3g} ns. Run `photonest build` with --board "
        'and this board\'s name, on an experiment file without detector.timestamper = "external"'
    )
