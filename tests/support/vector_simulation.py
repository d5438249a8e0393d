"""Runs one module of the lock on arrays of test vectors, in Verilator."""

import subprocess
from itertools import accumulate
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from photonest.rtl.lock import render_lock_modules
from photonest.rtl.verilator import compile_core

BENCH_PATH = Path(__file__).parents[2] / "firmware_tests/rtl/vector_bench.cpp"


def assign_offsets(widths):
    """Return each port's lowest bit. No port crosses a boundary of 64 bits."""
    ends = accumulate(
        widths.values(), lambda end, bits: (end if end % 64 + bits <= 64 else -(-end // 64) * 64) + bits
    )
    return {name: end - bits for (name, bits), end in zip(widths.items(), ends, strict=True)}


class VectorSimulation:
    """`inputs` and `outputs` give the width of each port of `module` except `clk`."""

    def __init__(self, directory, module, inputs, outputs, submodules=()):
        self.inputs, self.outputs = inputs, outputs
        connections = [
            f".{name}({bus}[{offset} +: {widths[name]}])"
            for bus, widths in (("stimulus", inputs), ("response", outputs))
            for name, offset in assign_offsets(widths).items()
        ]
        wrapper = (
            "module wrapper(input wire clk, input wire [127:0] stimulus, output wire [63:0] response);\n"
            f"    {module} module_under_test (.clk(clk), {', '.join(connections)});\nendmodule\n"
        )
        texts = render_lock_modules([f"{name}.v" for name in (module, *submodules)]) | {"wrapper.v": wrapper}
        for name, text in texts.items():
            (directory / name).write_text(text)
        self.program = compile_core(directory, tuple(texts), "wrapper", BENCH_PATH)

    def run(self, clock_count, **values):
        """Return each output after each rising edge.

        A value is a constant, or an array with an entry for each clock or for each edge. The default is 0.
        """
        stimulus = np.zeros((2 * clock_count, 2), np.uint64)
        offsets = assign_offsets(self.inputs)
        for name, value in values.items():
            value = np.atleast_1d(value).astype(np.uint64)
            assert int(value.max()) < 2 ** self.inputs[name], name
            column, shift = divmod(offsets[name], 64)
            stimulus[:, column] |= np.repeat(value << np.uint64(shift), 2 * clock_count // len(value))
        output = subprocess.run([self.program], input=stimulus.tobytes(), capture_output=True, check=True)
        response = np.frombuffer(output.stdout, np.int64)
        offsets = assign_offsets(self.outputs)
        return SimpleNamespace(
            **{name: response >> offsets[name] & 2**bits - 1 for name, bits in self.outputs.items()}
        )
