"""Places the flip-flops of the timed pins beside their pads.

nextpnr has no constraint for a pin's delay. Left to it, the two samplers of a detector, or the DAC's clock
and data, could be several nanoseconds apart.
"""

from typing import Any

from photonest.support.errors import PhotonestError
from photonest.ulx3s.design import TOP

_INPUT_ROWS = {("detector", 0): 20, ("detector", 1): 14, ("gate", 0): 11}
"""The row of each pad on the right edge of the LFE5U-85F, as nextpnr reports it for the constraint file."""
_SAMPLER_COLUMNS = {"CLK": 124, "INV": 123}
"""For the rising and the falling clock edge."""
_OUTPUT_COLUMNS = {"dac_cs_n": 58, "dac_din": 60, "dac_ldac_n": 63, "dac_sclk": 65}
"""The column of each pad on the top edge."""
_OUTPUT_ROW = 2
PLACEMENT = (_INPUT_ROWS, _SAMPLER_COLUMNS, _OUTPUT_COLUMNS, _OUTPUT_ROW)
"""Part of the cache key of a routed design."""


def place_pin_flip_flops(netlist: dict[str, Any]) -> None:
    """Set the attribute BEL of those flip-flops in `netlist`, which is the content of Yosys's JSON file."""
    module = netlist["modules"][TOP]
    flip_flops = [cell for cell in module["cells"].values() if cell["type"] == "TRELLIS_FF"]

    def find_flip_flops(name: str, terminal: str, net: int, count: int) -> list[Any]:
        cells = [cell for cell in flip_flops if cell["connections"][terminal] == [net]]
        if len(cells) != count:
            raise PhotonestError(
                f"synthesis left {len(cells)} flip-flops at the pin {name}, expected {count}"
            )
        return cells

    for (name, index), row in _INPUT_ROWS.items():
        for first_stage in find_flip_flops(name, "DI", module["ports"][name]["bits"][index], 2):
            (second_stage,) = find_flip_flops(name, "DI", first_stage["connections"]["Q"][0], 1)
            tile = f"X{_SAMPLER_COLUMNS[first_stage['parameters']['CLKMUX']]}/Y{row}"
            first_stage["attributes"]["BEL"] = f"{tile}/SLICEA.FF0"
            second_stage["attributes"]["BEL"] = f"{tile}/SLICEB.FF0"
    for name, column in _OUTPUT_COLUMNS.items():
        (cell,) = find_flip_flops(name, "Q", module["ports"][name]["bits"][0], 1)
        cell["attributes"]["BEL"] = f"X{column}/Y{_OUTPUT_ROW}/SLICEA.FF0"
