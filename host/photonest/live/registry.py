"""The registry of live sources. Each is imported only when it is selected."""

from pathlib import Path
from pkgutil import resolve_name

from photonest.live.source import LiveSource
from photonest.model.bundle import Bundle
from photonest.support.errors import PhotonestError
from photonest.support.extras import require_extra

SIMULATE = "simulate"
SOURCE_PLUGINS = {SIMULATE: "photonest.datasets.simulated_source:SimulatedEmitter"}
"""Entry points of the sources in higher layers. Each takes the bundle."""


def open_source(name: str | Path, bundle: Bundle | None, *, follow: bool = True) -> LiveSource:
    """Open a live source.

    Args:
        name: "-", "tcp:PORT", "swabian", a key of `SOURCE_PLUGINS`, or a file. A `Path` is always a file.
        bundle: The model, without which `SOURCE_PLUGINS` are unavailable.
        follow: Whether to wait for more data at the end of a file.
    """
    if isinstance(name, str):
        if name.startswith("tcp:"):
            from photonest.live.tcp import TcpListener, parse_address

            host, port = parse_address(name)
            return TcpListener(port, host)
        if name.partition(":")[0] == "swabian":
            from photonest.live.swabian import SwabianStream

            return SwabianStream(serial=name.partition(":")[2])
        if name in SOURCE_PLUGINS and bundle is not None:
            with require_extra("toolchain"):
                return resolve_name(SOURCE_PLUGINS[name])(bundle)
    from photonest.live.local import GrowingFile, Pipe, StaticFile

    path = Path(name)
    if name == "-" or path.is_fifo():
        return Pipe(None if name == "-" else path)
    if not path.exists():
        source_names = f"-, tcp:PORT{f', {SIMULATE}' * (bundle is not None)} and swabian"
        raise PhotonestError(f"there is no file {path}; the other sources are {source_names}")
    return GrowingFile(path) if follow else StaticFile(path)
