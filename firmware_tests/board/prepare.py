"""Runs in the main environment: builds a deployment directory for each simulated core, and the board's wheel.

There is no FPGA, so a "bitstream" here is the command that starts the simulated core.
"""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from string import Template
from tempfile import TemporaryDirectory

import numpy as np

from nominal_delays import LOCK_MODEL_PATH
from photonest.board.compact.format import LAYOUT
from photonest.board.interface import count_beat_words
from photonest.board.simulated import PipedCore
from photonest.firmware.csim import open_csim
from photonest.model.reference import Reference
from photonest.model.serialization import BUNDLE_NAME, load_bundle, save_bundle
from photonest.platforms.wheel import write_host_wheel
from photonest.rtl.generate import TEMPLATES
from photonest.rtl.lock import write_lock_rtl
from photonest.rtl.simulation import open_rtl
from photonest.rtl.verilator import compile_core
from photonest.support import errors
from random_models import draw_random_ticks, make_random_bundle

SMALL = {"members": 2, "columns": 4, "hidden": (4,), "lifetime_s": 26e-9}


def open_lock(bundle, _):
    """The compact core inside the lock, which has one more address bit and needs a longer reset."""
    bench = (TEMPLATES / "bench.cpp").read_text().replace("offset & 0x7f", "offset & 0xff")
    reset = "core.ap_rst_n = 0;"
    bench = bench.replace(
        reset, reset + "for (int i = 0; i < 15; ++i) drive_clock_low(), drive_clock_high();"
    )
    with TemporaryDirectory() as name:
        names, bench_path = write_lock_rtl(Path(name)), Path(name, "bench.cpp")
        shutil.copy(Path(__file__).with_name("pulsed_lock.v"), name)
        bench_path.write_text(bench)
        return PipedCore(
            [compile_core(Path(name), (*names, "pulsed_lock.v"), "pulsed_lock", bench_path), "0"]
        )


CORES = {
    "hls": (open_csim, make_random_bundle(1, windows=(24, 48), **SMALL)),
    "rtl": (open_rtl, make_random_bundle(2, windows=(24, 48), parameters=2, **SMALL)),
    "posterior": (open_rtl, make_random_bundle(4, windows=(48, 48), **SMALL | {"hidden": (1,)}, knots=56)),
    "compact": (open_lock, make_random_bundle(3, windows=(24, 48), **SMALL)),
}


def write_board_directory(directory, open_core, bundle):
    network, window = bundle.network, bundle.network.longest_window
    save_bundle(bundle, directory / BUNDLE_NAME)
    core = open_core(bundle, directory / BUNDLE_NAME)
    (directory / "photonest.bit").write_text(json.dumps(core.command))
    handoff = Template(Path(__file__).with_name("design.hwh.in").read_text())
    layout = LAYOUT if open_core is open_lock else network.layout
    (directory / "photonest.hwh").write_text(
        handoff.substitute(beat_bits=32 * count_beat_words(layout.word_count))
    )
    ticks = draw_random_ticks(7, (40, window))
    words = Reference(network).run(ticks.ravel(), window, window)
    np.savez(directory / "vectors.npz", ticks=ticks, words=words, design_id=np.array(network.design_id))
    shutil.copy(Path(errors.__file__).parents[1] / "board" / "example.ipynb", directory)
    core.close()


if __name__ == "__main__":
    root = Path(sys.argv[1])
    for name, (open_core, bundle) in CORES.items():
        write_board_directory(root / name, open_core, bundle)
    # With a lifetime in the ratio of the clocks, a model for the ULX3S is one for a PYNQ board.
    lock_bundle = load_bundle(LOCK_MODEL_PATH)
    lock_bundle = replace(lock_bundle, lifetime_s=lock_bundle.lifetime_s * 87.5 / 100)
    save_bundle(lock_bundle, root / "compact" / "lock.photonest")
    write_host_wheel(root)
