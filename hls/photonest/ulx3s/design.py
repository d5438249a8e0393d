"""The sources of the ULX3S design. They depend on no model."""

from pathlib import Path

from photonest.board import serial_protocol
from photonest.board.compact.format import LAYOUT
from photonest.board.interface import count_beat_words
from photonest.reports.templating import create_environment
from photonest.rtl.lock import render_lock_rtl

TOP = "photonest_ulx3s"
TEMPLATES = Path(__file__).with_name("templates")
OSCILLATOR_MHZ = 25
PLL_DIVIDERS = {"input": 2, "feedback": 7, "output": 7}
"""The phase detector runs at 12.5 MHz and the VCO at 612.5 MHz."""
CLOCK_MHZ = OSCILLATOR_MHZ / PLL_DIVIDERS["input"] * PLL_DIVIDERS["feedback"]
BIT_CLOCKS = round(CLOCK_MHZ * 1e6 / serial_protocol.BAUD_RATE)
CONSTRAINTS_NAME, SCRIPT_NAME = "ulx3s.lpf", "synthesis.ys"


def render_design() -> dict[str, str]:
    """Return by name the text of the core's and the shell's Verilog, the constraints and the Yosys script."""
    environment = create_environment(TEMPLATES, variable_start_string="${", variable_end_string="}")
    values = {
        "protocol": serial_protocol,
        "beat_words": count_beat_words(LAYOUT.word_count),
        "oscillator_mhz": OSCILLATOR_MHZ,
        "clock_mhz": CLOCK_MHZ,
        "dividers": PLL_DIVIDERS,
        "bit_clocks": BIT_CLOCKS,
    }
    names = sorted(path.stem for path in TEMPLATES.glob("*.j2"))
    shell = {name: environment.get_template(f"{name}.j2").render(values) for name in names}
    return render_lock_rtl() | shell
