"""The settings of the lock's pins: the timestamper, the dither, the time step and the DAC."""

import math

from photonest.board.lock.timing import get_tick_s
from photonest.model.bundle import Bundle
from photonest.support.errors import PhotonestError

INPUT_SETTING_BITS = {
    "marks_phase": 1,
    "marks_channel": 1,
    "has_tracked_input": 1,
    "uses_gate": 1,
    "coincidence_is_gap": 1,
    "dither_inverted": 1,
    "dither_half_period_clocks": 24,
    "dither_delay_clocks": 24,
    "step_clocks": 24,
}
"""The ports of `photonest_inputs.v`, each with its width. They must not change while the loop runs."""
SETTING_BITS = INPUT_SETTING_BITS | {"dac_half_period_clocks": 4}
MAX_DAC_CLOCK_MHZ = 45.0
"""The AD5541A's limit of 50 MHz, less a margin for skew between the pins."""
_MAX_GAPS_PER_WINDOW = 0.5


def compute_front_end_settings(
    bundle: Bundle,
    clock_mhz: float,
    step_s: float,
    peak_rate: float,
    *,
    modulator_delay_s: float = 0.0,
    dither_inverted: bool = False,
    uses_gate: bool = False,
    dac_clock_mhz: float = MAX_DAC_CLOCK_MHZ,
) -> dict[str, int]:
    """Return the value of each of `SETTING_BITS`.

    Args:
        bundle: a model that was built for this board's timestamper.
        clock_mhz: the fabric's clock.
        step_s: the servo's time step, in seconds of open gate.
        peak_rate: the highest count rate of the model, per second.
        modulator_delay_s: from an edge of the dither pin to its effect at the detector pins.
        dither_inverted: whether the pin is low, instead of high, while the amplitude is added.
        uses_gate: whether pulses and time count only while the gate pin is high.
        dac_clock_mhz: an upper bound of the SPI clock. Lower it for a long cable.

    Raises:
        PhotonestError: if the fabric cannot produce the model's words, or a value is out of range.
    """
    marking, tracked_count = bundle.marking, bundle.network.code.tracked_count
    if marking.channel_count > 2 or tracked_count > 1:
        raise PhotonestError(
            "the board's lock takes at most 2 marked channels and 1 tracked quantity, "
            f"but this model has {marking.channel_count} and {tracked_count}"
        )
    if not 0 <= modulator_delay_s < math.inf:
        raise PhotonestError(
            f"the modulator's delay must be finite and at least 0, got {modulator_delay_s} s"
        )
    if not clock_mhz / 30 <= dac_clock_mhz <= MAX_DAC_CLOCK_MHZ:
        raise PhotonestError(
            f"the DAC's clock must be from {clock_mhz / 30:.3g} to {MAX_DAC_CLOCK_MHZ:g} MHz, "
            f"got {dac_clock_mhz}"
        )
    half_period_clocks = half_period_count = delay_clocks = 0
    if marking.modulation:
        if bundle.lifetime_s is None:
            raise PhotonestError("the dither needs a model with a lifetime in seconds")
        half_period_s = marking.modulation.period * bundle.lifetime_s / 2
        half_period_clocks = _count_clocks("half the dither's period", half_period_s, clock_mhz)
        # A delay of half a period is an inversion.
        half_period_count, delay_clocks = divmod(
            round(modulator_delay_s * clock_mhz * 1e6), half_period_clocks
        )
    marks_channel = marking.channel_count > 1
    # The order of two pulses in one tick is unknown, which matters only if their channels are marked.
    # Even then, gaps must not be so frequent that hardly any window completes.
    coincidences_per_window = bundle.network.shortest_window * peak_rate * get_tick_s(clock_mhz) / 4
    return {
        "marks_phase": int(marking.phase_count > 1),
        "marks_channel": int(marks_channel),
        "has_tracked_input": tracked_count,
        "uses_gate": int(uses_gate),
        "coincidence_is_gap": int(marks_channel and coincidences_per_window <= _MAX_GAPS_PER_WINDOW),
        "dither_inverted": (dither_inverted + half_period_count) % 2,
        "dither_half_period_clocks": half_period_clocks,
        "dither_delay_clocks": delay_clocks,
        "step_clocks": _count_clocks("the time step", step_s, clock_mhz),
        "dac_half_period_clocks": min(math.ceil(clock_mhz / dac_clock_mhz / 2), 15),
    }


def _count_clocks(name: str, duration_s: float, clock_mhz: float) -> int:
    clocks, max_clocks = duration_s * clock_mhz * 1e6, 2 ** SETTING_BITS["step_clocks"] - 1
    if not 2 <= clocks <= max_clocks:
        raise PhotonestError(
            f"{name} must be from {2e-6 / clock_mhz:.3g} to {max_clocks * 1e-6 / clock_mhz:.3g} s "
            f"on this board, got {duration_s:g} s"
        )
    return round(clocks)
