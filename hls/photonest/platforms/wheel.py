"""Packs the installed host code as a wheel, so that a board gets the version that built its bitstream."""

import base64
import hashlib
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import photonest

_WHEEL = "Wheel-Version: 1.0\nGenerator: photonest\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def write_host_wheel(directory: Path) -> Path:
    """Write the wheel to `directory` and return its path. Needs no checkout or network access."""
    package = distribution("photonest")
    # A checkout has one directory per root. A board needs `board` (host) and the command line (app).
    paths = [Path(root) for root in photonest.__path__]
    roots = {next(path for path in paths if (path / name).is_dir()) for name in ("board", "cli")}
    files = {
        f"photonest/{path.relative_to(root).as_posix()}": path.read_bytes()
        for root in sorted(roots)
        for path in sorted(root.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }
    dist_info = f"photonest-{package.version}.dist-info"
    for name in ("METADATA", "entry_points.txt"):
        files[f"{dist_info}/{name}"] = (package.read_text(name) or "").encode()
    files[f"{dist_info}/WHEEL"] = _WHEEL.encode()
    record = [f"{name},sha256={_compute_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{dist_info}/RECORD"] = "".join([*record, f"{dist_info}/RECORD,,\n"]).encode()
    wheel = directory / f"photonest-{package.version}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return wheel


def _compute_digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
