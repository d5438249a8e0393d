"""The fit estimate's LUTs for one layer beside Yosys's, for Verilog with the structure of hls4ml's layers.

Yosys cannot read hls4ml's C++, so this tests the counting and not what Vitis HLS makes of it.
"""

import json
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from photonest.model.serialization import load_bundle
from photonest.platforms.fit import estimate_layer_cost
from photonest.platforms.sizes import compute_network_size
from photonest.rtl.tools import require_program
from photonest.tools.templating import render_template

SCRIPT = "read_verilog layer.v; synth_xilinx -family xc7 -nodsp -noiopad -flatten -top layer"


def decompose_signed_powers(weight):
    """(sign, shift) for each term of the weight."""
    shift = 0
    while weight:
        if weight % 2:
            sign = 2 - weight % 4
            weight -= sign
            yield sign, shift
        weight, shift = weight // 2, shift + 1


def count_yosys_luts(layer, size, reuse):
    terms = [
        [(index, *term) for index, weight in enumerate(row) for term in decompose_signed_powers(weight)]
        for row in layer.weights.tolist()
    ]
    with TemporaryDirectory() as directory:
        values = {"layer": layer, "size": size, "reuse": reuse, "terms": terms}
        render_template(Path(__file__).with_name("fit_layer.v.j2"), Path(directory, "layer.v"), values)
        command = [require_program("yosys"), "-q", "-p", f"{SCRIPT}; tee -o stat.json stat -json"]
        subprocess.run(command, cwd=directory, check=True)
        cells = json.loads(Path(directory, "stat.json").read_text())["design"]["num_cells_by_type"]
    return sum(count for cell_type, count in cells.items() if cell_type.startswith("LUT"))


if __name__ == "__main__":
    network = load_bundle("tls").network
    layer, size = network.members[0][1], compute_network_size(network).heads[0][1]
    print(f"A layer of the shipped model, {size.inputs} x {size.outputs}")
    print("reuse  estimated LUTs  Yosys's LUTs")
    for reuse in (1, size.inputs // 2):
        estimated_luts = estimate_layer_cost(size, reuse).luts
        print(f"{reuse:5}  {estimated_luts:14,.0f}  {count_yosys_luts(layer, size, reuse):12,}")
