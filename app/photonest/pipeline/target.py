"""The board and the core of a bitstream. This imports quickly, so a missing tool is reported at once."""

from pathlib import Path

from photonest.firmware.csim import FIRMWARE_NAME
from photonest.firmware.filenames import BOARD_NAME
from photonest.platforms import vendor
from photonest.platforms.catalog import Platform, find_board
from photonest.support.errors import PhotonestError
from photonest.ulx3s.flow import get_tool_versions


def read_selected_board(directory: Path) -> Platform | None:
    """Return the board that `directory` was built for, if any."""
    path = directory / FIRMWARE_NAME / BOARD_NAME
    return find_board(path.read_text(encoding="utf-8")) if path.is_file() else None


def select_core(board: Platform | None, core: str | None) -> str:
    """Return `core`, or else the default core of `board`, and require the tools that build it."""
    if board is None or not board.is_ecp5:
        vendor.require_tools(core := "hls" if core is None else core)
        return core
    if core not in (None, "compact"):
        raise PhotonestError(f"a {board.name} takes only --core compact, not {core!r}")
    get_tool_versions()
    return "compact"
