"""The dimension and valid range of each quantity of the detector and the built-in emitters."""

import math
from dataclasses import replace

import numpy as np

from photonest.experiment.quantities import Rule
from photonest.physics import emitters
from photonest.physics.apparatus import Apparatus
from photonest.physics.emitters import MAX_LEVELS, EmitterFunction

DETECTOR_RULES = {
    "efficiency": Rule("number", 1e-7, 1),
    "background": Rule("rate", 0),
    "dark_counts": Rule("rate", 0),
    "dead_time": Rule("time", 0),
    "jitter": Rule("time", 0),
    "delay_jitter": Rule("time", 0),
    "afterpulsing": Rule("number", 0, 0.5),
    "afterpulse_time": Rule("time", 0),
    "tick": Rule("time", 0),
    "cable_offset": Rule("time"),
    "detectors": Rule("number", 1, 2),
}
PORT_RULES = {
    "efficiency_2": DETECTOR_RULES["efficiency"],
    "efficiency_ratio": Rule("number", 1e-7, 1e7),
    "dead_time_2": DETECTOR_RULES["dead_time"],
    "dark_counts_2": DETECTOR_RULES["dark_counts"],
}
"""The optional quantities of the second port."""
_DRIVE = Rule("frequency", 1e-4, 1e4, " (in 1/lifetime): an undriven emitter is dark")
_UNSIGNED_DETUNING = Rule(
    "frequency",
    0,
    1e4,
    ": delays depend on the size of the detuning only, never on its sign. For the sign, add [modulation] "
    'with parameter = "delta", or a local oscillator (system.lo_amplitude) with lo_phase not near +-pi/2',
)
_MIN_OSCILLATOR_COSINE = 0.1
_TWO_LEVEL = {
    "delta": Rule("frequency", -1e4, 1e4),
    "omega": _DRIVE,
    "rabi": _DRIVE,
    "gamma": Rule("frequency", 1e-3, 1e3),
    "dephasing_rate": Rule("frequency", 0, 1e4),
    "lifetime": Rule("time", 1e-3, 1e3),
    "t2": Rule("time", 1e-4, 2e3),
    "lo_amplitude": Rule("number", 0, 100),
    "lo_phase": Rule("number", -2 * math.pi, 2 * math.pi, *2 * [" (in radians)"]),
}
_OPTOMECHANICAL = {
    "delta": Rule("frequency", -1e4, 1e4),
    "omega": _DRIVE,
    "g": Rule("frequency", 0, 1e4),
    "omega_m": Rule("frequency", 1e-4, 1e4),
    "gamma_m": Rule("frequency", 1e-9, 1e4),
    "bath_phonons": Rule("number", 0, MAX_LEVELS),
    "kappa": _TWO_LEVEL["gamma"],
    "cavity_levels": Rule("number", 3, MAX_LEVELS),
    "phonon_levels": Rule("number", 3, MAX_LEVELS),
}

_EMITTER_RULES: dict[EmitterFunction, dict[str, Rule]] = {
    emitters.create_two_level_emitter: _TWO_LEVEL,
    emitters.create_optomechanical_emitter: _OPTOMECHANICAL,
}


def get_emitter_rules(emitter: EmitterFunction) -> dict[str, Rule]:
    """Return the widest rules that any apparatus with `emitter` can have. `get_rules` narrows them."""
    return DETECTOR_RULES | PORT_RULES | _EMITTER_RULES.get(emitter, {})


def get_rules(apparatus: Apparatus) -> dict[str, Rule]:
    """Return the valid values of each known quantity. A modulated one must be valid in both phases."""
    rules = get_emitter_rules(apparatus.emitter)
    if apparatus.emitter is emitters.create_two_level_emitter and not has_signed_detuning(apparatus):
        rules["delta"] = _UNSIGNED_DETUNING
    if (modulation := apparatus.marking.modulation) and (rule := rules.get(modulation.parameter)):
        reason = " (in the model's units), so that it stays valid plus and minus modulation.amplitude"
        rules[modulation.parameter] = replace(
            rule,
            min_value=rule.min_value + modulation.amplitude,
            max_value=rule.max_value - modulation.amplitude,
            min_value_reason=reason,
            max_value_reason=reason,
        )
    return rules


def has_signed_detuning(apparatus: Apparatus) -> bool:
    """Whether `apparatus` has the two-level emitter, and its clicks depend on the sign of `delta`.

    The light at (delta, lo_phase) equals that at (-delta, pi - lo_phase). A local oscillator therefore gives
    the sign only if cos(lo_phase) stays away from zero over the whole range of `lo_phase`.
    """
    if apparatus.emitter is not emitters.create_two_level_emitter:
        return False
    if (modulation := apparatus.marking.modulation) and modulation.parameter == "delta":
        return True
    ends = (apparatus.get_values_at(np.full(len(apparatus.varied), end)) for end in (0.0, 1.0))
    for lowest, highest in zip(*map(apparatus.get_phase_values, ends), strict=True):
        low, high = lowest.get("lo_phase", 0.0), highest.get("lo_phase", 0.0)
        cosines = math.cos(low), math.cos(high)
        has_one_sign = high - low < math.pi and cosines[0] * cosines[1] > 0
        if lowest.get("lo_amplitude") and has_one_sign and min(map(abs, cosines)) >= _MIN_OSCILLATOR_COSINE:
            return True
    return False
