"""Converts a model and the user's description of the apparatus into the lock's settings."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from photonest.board.compact.capacity import check_capacity
from photonest.board.compact.image import compute_encoder_settings
from photonest.board.lock import telemetry
from photonest.board.lock.front_end import MAX_DAC_CLOCK_MHZ, compute_front_end_settings
from photonest.board.lock.registers import FIXED_SETTINGS
from photonest.model.bundle import Bundle
from photonest.servo.design import ServoDesign, design_servo
from photonest.servo.lock_model import LockModel, Quantity
from photonest.support.errors import PhotonestError
from photonest.support.timebase import Duration


@dataclass(frozen=True)
class Wiring:
    """How the apparatus is connected to a board's pins. It cannot change while the loop runs.

    Args:
        full_scale: The output's voltage at the highest code: 2.5 for a Pmod DA3, 3.3 for the sigma-delta pin.
        gate: Count pulses and time only while the gate pin is high.
        invert_dither: The dither pin is low, instead of high, while the modulation's amplitude is added.
        modulator_delay: From an edge of the dither pin to its effect at the detector pins, such as "1 us".
        dac_clock_mhz: An upper bound of the SPI clock. Lower it for a long cable.
    """

    full_scale: float = 2.5
    gate: bool = False
    invert_dither: bool = False
    modulator_delay: Duration = 0
    dac_clock_mhz: float = MAX_DAC_CLOCK_MHZ

    def __post_init__(self) -> None:
        if not 0.1 <= self.full_scale <= 65:
            raise PhotonestError(f"full_scale must be from 0.1 to 65 volts, got {self.full_scale}")


@dataclass(frozen=True)
class Gains:
    """The actuator and the loop. Outputs are volts at the board, before any amplifier.

    Args:
        gain: The parameter's change per volt, with its sign, such as "-20 MHz".
        limits: The lowest and the highest output.
        safe: The output at the start, and after `BoardLock.stop`.
        delay: From a change of the output to its effect on the photons, such as "50 us".
        setpoint: The parameter's target.
        dark_rate: The count rate without light, such as "200 cps". By default, the experiment file's.
        expected_diffusion: The line's rms change in one period of the modulation, such as "30 kHz".
    """

    gain: Quantity
    limits: tuple[float, float]
    safe: float
    delay: Duration
    setpoint: Quantity = 0.0
    dark_rate: Quantity | None = None
    expected_diffusion: Quantity | None = None


class Configuration(NamedTuple):
    settings: dict[str, int]
    """A value for each of `SETTING_BITS`."""
    window: int
    stride: int


def check_lock_capacity(bundle: Bundle) -> None:
    """Raise `PhotonestError` unless the core can run `bundle`, and the telemetry can feed its monitor."""
    if bundle.rejection_reason or not bundle.monitor:
        raise PhotonestError(
            "a board's lock needs a model that passed its quality check, with a slow monitor; build again"
        )
    check_capacity(bundle.network)
    limits = [
        ("bins", bundle.monitor.bin_count, 2**telemetry.BIN_BITS),
        ("delays in a block", bundle.monitor.block_length, telemetry.MAX_BLOCK_LENGTH),
    ]
    for name, value, maximum in limits:
        if value > maximum:
            raise PhotonestError(f"the lock's histograms take at most {maximum} {name}, got {value}")


def configure_start(model: LockModel, clock_mhz: float, wiring: Wiring, gains: Gains) -> Configuration:
    design = _design_servo(model, gains, round(wiring.full_scale, 3), clock_mhz)
    return _collect_settings(model, clock_mhz, wiring, design)


def configure_open_loop(model: LockModel, clock_mhz: float, wiring: Wiring, output: float) -> Configuration:
    """Return settings whose limits both equal `output`, so that not even a resumed loop can move it."""
    full_scale = round(wiring.full_scale, 3)
    if not 0 <= output <= full_scale:
        raise PhotonestError(f"the output must be from 0 to {full_scale:g} V, got {output}")
    design = _design_servo(model, Gains(model.step_size, (0, full_scale), output, 0), full_scale, clock_mhz)
    code = design.settings.safe_code
    design = replace(design, settings=replace(design.settings, low_code=code, high_code=code))
    return _collect_settings(model, clock_mhz, wiring, design)


def configure_update(
    model: LockModel, clock_mhz: float, current: Configuration, wiring: Wiring | None, gains: Gains
) -> dict[str, int]:
    """Return the settings of a running loop with new `gains`. `wiring`, if given, must be the loop's."""
    design = _design_servo(model, gains, current.settings["full_scale_mv"] / 1000, clock_mhz, current)
    if wiring is None:
        return current.settings | {"servo": design.settings.pack()}
    settings = _collect_settings(model, clock_mhz, wiring, design).settings
    if names := [name for name in FIXED_SETTINGS if settings[name] != current.settings[name]]:
        raise PhotonestError(f"a running loop cannot change {', '.join(names)}; stop it first")
    return settings


def _design_servo(
    model: LockModel, gains: Gains, full_scale: float, clock_mhz: float, current: Configuration | None = None
) -> ServoDesign:
    return design_servo(
        model,
        gain=model.parse_value(gains.gain, "gain"),
        limits=gains.limits,
        safe=gains.safe,
        setpoint=model.parse_setpoint(gains.setpoint),
        delay_s=model.parse_delay(gains.delay),
        dark_rate=model.parse_dark_rate(gains.dark_rate),
        diffusion=model.parse_diffusion(gains.expected_diffusion),
        output_range=(0.0, full_scale),
        window=current.window if current else None,
        stride=current.stride if current else None,
        step_s=current.settings["step_clocks"] * 1e-6 / clock_mhz if current else None,
        clock_hz=None if current else clock_mhz * 1e6,
    )


def _collect_settings(
    model: LockModel, clock_mhz: float, wiring: Wiring, design: ServoDesign
) -> Configuration:
    values = np.linspace(model.parameter.low, model.parameter.high, 33)
    settings = compute_front_end_settings(
        model.bundle,
        clock_mhz,
        design.step_s,
        float(model.compute_phase_rates(values).max()),
        modulator_delay_s=model.parse_delay(wiring.modulator_delay),
        dither_inverted=wiring.invert_dither,
        uses_gate=wiring.gate,
        dac_clock_mhz=wiring.dac_clock_mhz,
    )
    settings |= compute_histogram_settings(model.bundle)
    settings |= {
        # Overlapping windows add no information for the host, and would exceed the serial link.
        "skipped_estimates": -(-design.window // design.stride) - 1,
        "full_scale_mv": round(wiring.full_scale * 1000),
        "servo": design.settings.pack(),
    }
    return Configuration(settings, design.window, design.stride)


def compute_histogram_settings(bundle: Bundle) -> Mapping[str, int]:
    assert bundle.monitor
    sizes = {"last_bin": bundle.monitor.bin_count - 1, "block_length": bundle.monitor.block_length}
    return compute_encoder_settings(bundle.network.code) | sizes
