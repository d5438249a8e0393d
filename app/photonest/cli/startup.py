"""Settings that shorten the start of the command's own process. They cut a small `estimate` by a third."""

import atexit
import gc
import sys
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec


def configure_gc() -> None:
    """Make full collections rare, and skip the one at exit: Numba and torch create many permanent objects."""
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)


def load_numba() -> None:
    """Import Numba, if installed, with the collector disabled, and exclude its objects from collections."""
    if "numba" in sys.modules or find_spec("numba") is None:
        return
    gc.disable()
    try:
        import_module("photonest.streaming.compiled_conversion")
    finally:
        gc.freeze()
        gc.enable()


def load_brevitas() -> None:
    """Import Brevitas without torch's compiler, which takes a second and which inference does not use.

    Brevitas probes for `torch._dynamo` on import and has a fallback. A later import of it is unaffected.
    """
    import_module("torch")
    if "torch._dynamo" in sys.modules:
        return
    sys.modules["torch._dynamo"] = None  # type: ignore[assignment]
    with suppress(ImportError):  # The next import then takes the ordinary route.
        import_module("brevitas")
    del sys.modules["torch._dynamo"]
