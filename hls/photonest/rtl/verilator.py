"""Compiles the Verilog core and its bench into a program, in the cache that C simulation uses."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

from photonest.rtl import tools
from photonest.rtl.generate import SOURCE_NAMES, TEMPLATES, TOP
from photonest.rtl.sources import check_sources
from photonest.support.files import replace_atomically
from photonest.tools.compiler import find_compiler, get_cached_path, run_program

_MODEL_FLAGS = ("--cc", "--prefix", "Vcore")
VERILATOR_FLAGS = (*_MODEL_FLAGS, "--no-timing", "-Wno-fatal", "-O3", "--max-num-width", "131072")
COMPILER_FLAGS = ("-std=c++17", "-O1", "-w", "-pthread", "-DVL_TIME_CONTEXT")
_UNOPTIMIZED_SECTION = '#pragma GCC push_options\n#pragma GCC optimize("O0")\n{}#pragma GCC pop_options\n'
RUNTIME_SOURCES = ("verilated.cpp", "verilated_threads.cpp")


def compile_core(
    directory: Path,
    names: tuple[str, ...] = SOURCE_NAMES,
    top: str = TOP,
    bench_path: Path = TEMPLATES / "bench.cpp",
) -> Path:
    """Return the simulation program for the files `names` in `directory`, cached like `compile_program`.

    The C++ in `bench_path` drives the module `top` as the class `Vcore`.
    """
    check_sources(directory, names)
    verilator, compiler = tools.require_program("verilator"), find_compiler()
    failure = f"the Verilog in {directory} does not compile"
    text = run_program([verilator, "-E", *names], directory, failure)
    versions = [run_program([program, "--version"], directory, failure) for program in (verilator, compiler)]
    toolchain = (versions, VERILATOR_FLAGS, COMPILER_FLAGS)
    bench = bench_path.read_text("utf-8")
    program = get_cached_path("rtl", toolchain, top, bench, text)
    runtime = get_cached_path("rtl", toolchain).with_suffix(".o")
    if program.is_file():
        return program

    root = run_program([verilator, "--getenv", "VERILATOR_ROOT"], directory, failure)
    include = Path(os.fsdecode(root.strip()), "include")
    command = [compiler, *COMPILER_FLAGS, f"-I{include}", f"-I{include / 'vltstd'}"]
    with TemporaryDirectory() as name:
        work_path = Path(name)
        if not runtime.is_file():
            with replace_atomically(runtime) as output_path:
                (work_path / "runtime.cpp").write_text(_format_includes(*RUNTIME_SOURCES))
                run_program([*command, "-c", "runtime.cpp", "-o", output_path], work_path, failure)
        (work_path / "core.v").write_bytes(text)
        run_program(
            [verilator, *VERILATOR_FLAGS, "--top-module", top, "--Mdir", ".", "core.v"], work_path, failure
        )
        # As one file, Verilator's headers are parsed once and not for each of its many outputs.
        sources = sorted(path.name for path in work_path.glob("Vcore*.cpp"))
        # Code that runs once at start-up is half of a netlist's, and is not worth optimizing.
        startup_sources = [source for source in sources if source.endswith("__Slow.cpp")]
        includes = _format_includes(*(source for source in sources if source not in startup_sources))
        includes += _UNOPTIMIZED_SECTION.format(_format_includes(*startup_sources))
        (work_path / "all.cpp").write_text(includes + bench)
        with replace_atomically(program) as output_path:
            run_program([*command, "all.cpp", runtime, "-o", output_path], work_path, failure)
    return program


def _format_includes(*names: str) -> str:
    return "".join(f'#include "{name}"\n' for name in names)
