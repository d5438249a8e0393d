"""Parameter estimates with error bars and drift alarms from photon arrival times.

`__init__.pyi` lists the public names. Each is imported on first access, so the package imports on a board
that has only NumPy. A name whose extra is not installed raises `PhotonestError` with the install command.
"""

from functools import cache
from importlib import import_module
from pkgutil import extend_path

# In a checkout, the package spans several root directories.
__path__ = extend_path(__path__, __name__)


@cache
def _read_exports() -> dict[str, str]:
    """Return the module of each public name, from the import statements of the stub file."""
    import ast
    from pathlib import Path

    statements = ast.parse(Path(__file__).with_suffix(".pyi").read_bytes()).body
    imports = [node for node in statements if isinstance(node, ast.ImportFrom)]
    return {alias.name: str(node.module) for node in imports for alias in node.names}


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name == "__all__":
        return sorted(_read_exports())
    if name not in _read_exports():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from photonest.support.extras import require_extra

    with require_extra("toolchain"):
        return getattr(import_module(_read_exports()[name]), name)


def __dir__() -> list[str]:
    return ["__version__", *_read_exports()]
