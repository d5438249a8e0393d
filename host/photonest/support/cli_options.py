"""Command-line options as data, shared by `photonest` (Typer) and `python -m photonest.board` (argparse).

Each key is the Python keyword that the option sets.
"""

from typing import Any, NamedTuple

from photonest.support.errors import PhotonestError


class Option(NamedTuple):
    """An option that defaults to None or, if `value_type` is `bool`, a flag that defaults to False."""

    value_type: Any
    metavar: str
    help: str

    @classmethod
    def create_flag(cls, help: str) -> "Option":
        return cls(bool, "", help)


def format_option_name(keyword: str) -> str:
    return f"--{keyword.replace('_', '-')}"


FORCE_HELP = "Replace an existing output once the new one is complete."
APPARATUS_OPTIONS = {
    "lifetime": Option(str, "TIME", "The emitter's lifetime, such as 26ns, if the model lacks it."),
    "detectors": Option(int, "N", "Detectors that feed the selected channels. Default: one per channel."),
}
CONTROL_CHANNEL_OPTIONS = {
    "reference_channel": Option(
        str, "N", "The input, sync or marker whose tags start the modulation's periods. Default: time 0."
    ),
    "gate_channel": Option(str, "N[,M]", "The input whose tags open a gate, and one whose tags close it."),
}
TIMING_OPTIONS = CONTROL_CHANNEL_OPTIONS | {
    "phase_offset": Option(str, "TIME", "From a reference tag, or time 0, to the positive half period."),
    "gate_period": Option(str, "TIME", "Open a gate this often, as 10ms."),
    "gate_length": Option(str, "TIME", "How long a gate stays open. Photons outside gates are dropped."),
    "gate_offset": Option(str, "TIME", "From a gate's tag, or time 0, to the gate's start."),
}
TIMING_PANEL = "Modulation and gates"
RUN_OPTIONS = APPARATUS_OPTIONS | {
    "window": Option(int, "N", "Delays per window. Default: the model's maximum."),
    "stride": Option(int, "N", "Delays from one window to the next. Default: the window length."),
    "track": Option.create_flag("Add the columns NAME_tracked: the estimate from all photons so far."),
    "interval": Option(
        str, "TIME", "Give a row this often, as 1ms, instead of one per window. Implies --track."
    ),
}
LIVE_OPTIONS = RUN_OPTIONS | {
    "duration": Option(str, "TIME", "Stop after this long, as 60s."),
    "timeout": Option(str, "TIME", "Report silence after this long without a window."),
    "reconnect": Option(str, "TIME", "Wait this long for a TCP sender to reconnect."),
}
GAIN_OPTIONS = {
    "gain": Option(str, "VALUE", "The parameter's change per unit of output, with its sign, as -2MHz."),
    "limits": Option(str, "LOW,HIGH", "The lowest and the highest output."),
    "delay": Option(str, "TIME", "From a photon to the effect of its correction. If unsure, overstate it."),
    "setpoint": Option(str, "VALUE", "The parameter's target, as 1MHz. Default: 0."),
    "dark_rate": Option(str, "RATE", "The counts without light, as 200cps. Default: the experiment file's."),
    "expected_diffusion": Option(str, "VALUE", "For the fixed servo: the line's rms change in a period."),
}
BOARD_LOCK_OPTIONS = {
    "open_loop": Option(float, "VOLTS", "Only estimate, at this constant output, to measure the gain."),
    "full_scale": Option(float, "VOLTS", "The highest output. Default: 2.5. For the sigma-delta pin, 3.3."),
    "gate": Option.create_flag("Count pulses only while the gate pin is high."),
    "invert_dither": Option.create_flag("The dither pin is low while the modulation's amplitude is added."),
    "modulator_delay": Option(str, "TIME", "From an edge of the dither pin to its effect on the pulses."),
    "dac_clock_mhz": Option(float, "MHZ", "The highest SPI clock. Default: 45."),
    "ignore_alarm": Option.create_flag("Do not hold the loop during the slow monitor's alarm."),
    "detach": Option.create_flag("Start or update the loop, and exit."),
    "hold": Option.create_flag("Keep the running loop's output constant, and exit."),
    "resume": Option.create_flag("End a hold, and exit."),
    "stop": Option.create_flag("Stop the loop at its safe output, and exit."),
}


def parse_limits(text: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split(","))
    except ValueError:
        raise PhotonestError(f"--limits takes two outputs, as -10,10; got {text!r}") from None
    return low, high
