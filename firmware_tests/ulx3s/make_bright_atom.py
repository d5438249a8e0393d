"""Trains bright_atom.photonest. Run it after a change of the bundle's format or of the board's clock."""

from dataclasses import replace
from pathlib import Path

import photonest
from photonest.model.serialization import load_bundle, save_bundle

if __name__ == "__main__":
    path, directory = Path(__file__).with_name("bright_atom.toml"), Path("build/bright_atom")
    photonest.run_stages(path, directory, "quantize", board="ULX3S-85F")
    bundle = load_bundle(directory)
    # The tables that name a fault's cause are most of the file, and the closed loop does not read them.
    monitor = replace(bundle.monitor, faults=bundle.monitor.faults[:2])
    save_bundle(replace(bundle, monitor=monitor), path.with_suffix(".photonest"))
