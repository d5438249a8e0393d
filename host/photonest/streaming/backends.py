"""The registry of back ends. Each is imported only when it is selected."""

from __future__ import annotations

from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from photonest.support.errors import PhotonestError
from photonest.support.extras import require_extra

if TYPE_CHECKING:  # `--help` lists the names without importing NumPy.
    from photonest.model.backend import Backend
    from photonest.model.bundle import Bundle

BACKEND_PLUGINS = {
    "csim": "photonest.firmware.csim:open_csim",
    "rtl": "photonest.rtl.simulation:open_rtl",
    "pynq": "photonest.board.driver:open_board",
}
"""Entry points of the back ends in higher layers. Each takes `(bundle, bundle_path)`."""
SERIAL_PLUGIN = "photonest.board.serial_board:open_serial_board"
"""It takes `(bundle, device)`."""
BACKENDS = ("software", *BACKEND_PLUGINS, "serial:PORT")


def parse_serial_device(backend: str) -> str | None:
    """Return the port in a back end such as "serial:/dev/ttyUSB0", or None for another back end."""
    name, _, device = backend.partition(":")
    if name == "serial" and not device:
        raise PhotonestError("the serial backend needs a port, as in serial:/dev/ttyUSB0")
    return device if name == "serial" else None


def open_backend(backend: str | Backend, bundle: Bundle, bundle_path: Path | None) -> Backend:
    """Open the back end named `backend` for `bundle`. A `Backend` instance is returned unchanged."""
    if not isinstance(backend, str):
        return backend
    if backend == "software":
        from photonest.engine.software import Engine

        return Engine(bundle.network)
    if device := parse_serial_device(backend):
        return resolve_name(SERIAL_PLUGIN)(bundle, device)
    if backend not in BACKEND_PLUGINS:
        raise PhotonestError(f"there is no backend {backend!r}; choose one of: {', '.join(BACKENDS)}")
    with require_extra("toolchain"):
        return resolve_name(BACKEND_PLUGINS[backend])(bundle, bundle_path)
