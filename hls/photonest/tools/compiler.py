"""Compiles firmware sources with g++, into a content-addressed cache."""

import hashlib
import os
import platform
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from photonest.support.errors import PhotonestError
from photonest.support.files import replace_atomically

FLAGS = ("-std=c++14", "-O2", "-DNDEBUG", "-w")


def get_cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "photonest"


def compile_program(directory: Path, source: str) -> Path:
    """Compile the file `source` in `directory` and return the cached executable.

    The cache key is the preprocessed text, which is also the compiler input. It therefore covers every
    included file, and no binary is taken from `directory`.
    """
    compiler, failure = [find_compiler(), *FLAGS], f"the firmware in {directory} does not compile"
    text = run_program([*compiler, "-E", "-Iheads/ap_types", "-Icsim_include", source], directory, failure)
    program = get_cached_path("csim", run_program([*compiler, "--version"], directory, failure), FLAGS, text)
    if not program.is_file():
        with replace_atomically(program) as output:
            run_program([*compiler, "-x", "c++-cpp-output", "-", "-o", output], directory, failure, text)
    return program


def get_cached_path(kind: str, *key_parts: object) -> Path:
    """Return the cache path, under the subdirectory `kind`, for this architecture and `key_parts`."""
    key = repr((platform.machine(), key_parts)).encode()
    return get_cache_directory() / kind / hashlib.sha256(key).hexdigest()[:32]


def find_compiler() -> str:
    compiler = shutil.which("g++")
    if compiler is None:
        raise PhotonestError("C simulation needs g++ on the PATH. On Debian or Ubuntu: sudo apt install g++")
    return str(Path(compiler).absolute())


def run_program(command: Sequence[str | Path], directory: Path, failure: str, stdin: bytes = b"") -> bytes:
    """Run `command` in `directory` with `stdin`, and return its stdout.

    Raises:
        PhotonestError: on a non-zero exit status, with `failure` and the first error line.
    """
    process = subprocess.run(command, cwd=directory, input=stdin, capture_output=True)
    if process.returncode:
        lines = (process.stderr + process.stdout).decode(errors="replace").splitlines()
        cause = next((line for line in lines if "error" in line.lower()), " ".join(lines[-3:]))
        raise PhotonestError(f"{failure}: {cause or f'exit status {process.returncode}'}")
    return process.stdout
