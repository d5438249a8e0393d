"""Writes the Verilog of the lock, which wraps the compact core and depends on no model or board."""

from collections.abc import Sequence
from pathlib import Path

from photonest.board.compact.format import LAYOUT
from photonest.board.lock import front_end, registers, telemetry
from photonest.rtl.generate import COMPACT_VALUES, TEMPLATES, render_compact_rtl, render_sources
from photonest.servo import settings as servo_settings
from photonest.tools.source_directory import replace_sources

LOCK_TOP = "photonest_lock"
_LOCK_NAMES = tuple(sorted(path.stem for path in (TEMPLATES / "lock").glob("photonest_*.v.j2")))
_VALUES = {"servo": servo_settings, "front_end": front_end, "lock": registers, "telemetry": telemetry}


def render_lock_modules(names: Sequence[str] = _LOCK_NAMES) -> dict[str, str]:
    """Return the text of each of the files `names` of the lock, without the core's."""
    return render_sources("lock", names, LAYOUT, COMPACT_VALUES | _VALUES)


def render_lock_rtl() -> dict[str, str]:
    """Return by name the text of every file that the module `LOCK_TOP` needs."""
    return render_compact_rtl() | render_lock_modules()


def write_lock_rtl(directory: Path) -> tuple[str, ...]:
    """Write the files of `render_lock_rtl` into `directory`, and return their names."""
    texts = render_lock_rtl()
    with replace_sources(Path(directory), texts) as staging_directory:
        for name, text in texts.items():
            (staging_directory / name).write_text(text, encoding="utf-8")
    return tuple(texts)
