"""The supported boards. Another Zynq board with a PYNQ image is one more entry."""

from dataclasses import astuple, dataclass

from photonest.board.interface import CLOCK_MHZ
from photonest.support.errors import PhotonestError


@dataclass(frozen=True)
class Resources:
    luts: float = 0
    dsps: float = 0
    brams: float = 0
    """Blocks of 36 kilobits."""

    def __add__(self, other: "Resources") -> "Resources":
        return Resources(self.luts + other.luts, self.dsps + other.dsps, self.brams + other.brams)

    def compute_fractions_of(self, capacity: "Resources") -> dict[str, float]:
        rows = zip(("LUTs", "DSPs", "BRAM"), astuple(self), astuple(capacity), strict=True)
        return {name: used / available for name, used, available in rows}

    def describe(self, capacity: "Resources") -> str:
        rows = zip(astuple(self), self.compute_fractions_of(capacity).items(), strict=True)
        return ", ".join(f"{count:,.0f} {name} ({fraction:.0%})" for count, (name, fraction) in rows)


@dataclass(frozen=True)
class Platform:
    name: str
    part: str
    vivado_board: str
    """The identifier in the vendor's board files, without its version. Empty for an ECP5 board."""
    resources: Resources
    clock_mhz: float = CLOCK_MHZ

    @property
    def is_ecp5(self) -> bool:
        """Such a board takes only the compact core, and needs no vendor tool."""
        return self.part.startswith("LFE5")

    @property
    def is_ultrascale(self) -> bool:
        return not self.part.startswith("xc7z")


BOARDS = (
    Platform("PYNQ-Z2", "xc7z020clg400-1", "tul.com.tw:pynq-z2:part0", Resources(53_200, 220, 140)),
    Platform("KV260", "xck26-sfvc784-2LV-c", "xilinx.com:kv260_som:part0", Resources(117_120, 1248, 144)),
    Platform("ZCU104", "xczu7ev-ffvc1156-2-e", "xilinx.com:zcu104:part0", Resources(230_400, 1728, 312)),
    Platform(
        "RFSoC4x2", "xczu48dr-ffvg1517-2-e", "realdigital.org:rfsoc4x2:part0", Resources(425_280, 4272, 1080)
    ),
)
"""The Zynq boards."""
ULX3S = Platform("ULX3S-85F", "LFE5U-85F-6BG381C", "", Resources(83_640, 156, 104), clock_mhz=87.5)
BOARD_NAMES = ", ".join(board.name for board in (*BOARDS, ULX3S))


def find_board(name: str) -> Platform:
    """Return the board `name`, ignoring letter case, spaces and dashes."""
    for board in (*BOARDS, ULX3S):
        if _normalize_name(board.name) == _normalize_name(name):
            return board
    raise PhotonestError(f"there is no board {name!r}; choose from {BOARD_NAMES}")


def find_zynq_board(name: str) -> Platform:
    """Like `find_board`, for the estimates that count cells of AMD's parts."""
    board = find_board(name)
    if board.is_ecp5:
        raise PhotonestError(
            f"this estimate is for the Zynq boards, not for {board.name}, whose design has the same size for "
            "every model. `photonest build --board` checks the fit, and `photonest bitstream` gives the size"
        )
    return board


def _normalize_name(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
