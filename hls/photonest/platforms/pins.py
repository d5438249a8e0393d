"""The lock's pins on the Pmod connectors of the Zynq boards.

The sites and I/O standards are those of `base.xdc` in each board's PYNQ base overlay, from AMD's repositories
PYNQ, Kria-PYNQ and RFSoC-PYNQ.
"""

from typing import NamedTuple

from photonest.platforms.catalog import Platform

INPUT_PORTS = ("detector[0]", "detector[1]", "gate")
_CONNECTOR_PINS = (1, 2, 3, 4, 7, 8, 9, 10)
_PMOD_SITES = {
    "PYNQ-Z2": {"PMODA": "Y18 Y19 Y16 Y17 U18 U19 W18 W19", "PMODB": "W14 Y14 T11 T10 V16 W16 V12 W13"},
    "KV260": {"PMOD": "H12 E10 D10 C11 B10 E12 D11 B11"},
    "ZCU104": {"PMOD0": "G8 H8 G7 H7 G6 H6 J6 J7", "PMOD1": "J9 K9 K8 L8 L10 M10 M8 M9"},
    "RFSoC4x2": {
        "PMOD0": "AF16 AG17 AJ16 AK17 AF15 AF17 AH17 AK16",
        "PMOD1": "AW13 AR13 AU13 AV13 AU15 AP14 AT15 AU14",
    },
}
"""By board and connector, the package pin behind each of `_CONNECTOR_PINS`."""
_IO_STANDARDS = {"RFSoC4x2": "LVCMOS18"}
_DAC_PINS = {"dac_cs_n": (0, 1), "dac_din": (0, 2), "dac_ldac_n": (0, 3), "dac_sclk": (0, 4)}
_ASSIGNMENTS = {
    1: _DAC_PINS | {"detector[0]": (0, 7), "gate": (0, 8), "detector[1]": (0, 9), "dither": (0, 10)},
    2: _DAC_PINS
    | {"sigma_delta": (0, 7), "locked": (0, 9), "dither": (0, 10)}
    | {"detector[0]": (1, 1), "detector[1]": (1, 3), "gate": (1, 7)},
}
"""By the number of connectors, each port's connector and pin. Neighboring pins may be routed as a
differential pair, so the two detectors do not share one.
"""


class Pin(NamedTuple):
    port: str
    connector: str
    number: int
    site: str
    io_standard: str

    @property
    def is_input(self) -> bool:
        return self.port in INPUT_PORTS


def list_lock_pins(board: Platform) -> list[Pin]:
    """Return the pins of `photonest_lock` on `board`. A single connector lacks `sigma_delta` and `locked`."""
    connectors, pins = list(_PMOD_SITES[board.name].items()), []
    for port, (index, number) in _ASSIGNMENTS[len(connectors)].items():
        name, sites = connectors[index]
        site = sites.split()[_CONNECTOR_PINS.index(number)]
        pins.append(Pin(port, name, number, site, _IO_STANDARDS.get(board.name, "LVCMOS33")))
    return pins
