"""Converts the quantized heads into one C++ function with hls4ml, and each convolution into another."""

import contextlib
import io
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import hls4ml

from photonest.platforms.fit import ReuseFactors
from photonest.quantization.qonnx_file import GraphLayer, QonnxFile, get_head_input_names, get_joined_name


@dataclass(frozen=True)
class CoreArray:
    """A constant array of the core, whose values are integers over `2**fraction_bits`."""

    label: str
    name: str
    type: str
    size: int
    fraction_bits: int
    row_length: int = 0
    """Set if the array is outputs x inputs instead of inputs x outputs."""


@dataclass(frozen=True)
class CorePort:
    name: str
    type: str
    size: int


@dataclass(frozen=True)
class HlsCore:
    """The interface of a function that hls4ml generated. The ports are in argument order.

    `name` is the name of the function and its directory. `scope` is the prefix of its C++ names.
    """

    name: str
    scope: str
    inputs: list[CorePort]
    outputs: list[CorePort]
    arrays: list[CoreArray]


@dataclass(frozen=True)
class _LayerChain:
    """Layers that end in the tensor `name`, with their accumulator bounds and optional reuse factors."""

    name: str
    layers: list[GraphLayer]
    sum_bounds: list[int]
    reuse_factors: Sequence[int] | None


def write_heads(file: QonnxFile, directory: Path, reuse_factors: ReuseFactors | None) -> HlsCore:
    """Write the heads to `directory`. With `reuse_factors` multipliers are shared, else fully unrolled."""
    network = file.network
    sum_bounds = [network.compute_sum_bounds(head) for head in network.heads]
    factors = reuse_factors or [None] * len(sum_bounds)
    chains = list(map(_LayerChain, file.head_names, file.heads, sum_bounds, factors))
    inputs = dict.fromkeys(get_head_input_names(network), f"fixed<{network.feature_bits},1>")
    core = _convert_chain(file, directory, inputs, chains, namespace=None)
    _optimize_simulation(directory / "ap_types" / "etc" / "ap_private.h")
    return core


def write_convolutions(file: QonnxFile, root: Path, reuse_factors: Sequence[int] | None) -> list[HlsCore]:
    """Each convolution is a dense layer on a shift register, in a separate directory and namespace."""
    network, cores = file.network, []
    input_types = [f"fixed<{network.table_bits},1>"]
    input_types += [f"ufixed<{layer.bits},1>" for layer in network.convolutions]
    for index, (name, graph_layer) in enumerate(zip(file.convolution_names, file.convolutions, strict=True)):
        reuse = [reuse_factors[index]] if reuse_factors else None
        chain = _LayerChain(name, [graph_layer], [network.compute_convolution_sum_bounds()[index]], reuse)
        directory = root / name
        inputs = {get_joined_name(name): input_types[index]}
        cores.append(_convert_chain(file, directory, inputs, [chain], f"{name}_core"))
        shutil.rmtree(directory / "ap_types")  # g++ reads the heads' copy
        for header in (directory / "defines.h", directory / "parameters.h", *directory.glob("weights/*.h")):
            # hls4ml uses the same include guards for every model, so only the first would be included.
            guard = rf"{name.upper()}_\1"
            _edit_file(header, r"#ifndef (\w+)\n#define \1\n", rf"#ifndef {guard}\n#define {guard}\n")
    return cores


def _convert_chain(
    file: QonnxFile, directory: Path, inputs: dict[str, str], chains: list[_LayerChain], namespace: str | None
) -> HlsCore:
    """Convert `chains` with hls4ml. `inputs` maps each input tensor to its fixed-point type."""
    graph = file.cut(list(inputs), [chain.name for chain in chains])
    with TemporaryDirectory() as temporary, contextlib.redirect_stdout(io.StringIO()):
        project = hls4ml.converters.convert_from_onnx_model(
            graph,
            output_dir=temporary,
            project_name=directory.name,
            backend="Vitis",
            io_type="io_parallel",
            hls_config=_build_config(graph, inputs, chains),
            namespace=namespace,
            # Otherwise C simulation reads one copy of the weights, and synthesis another.
            write_weights_txt=False,
        )
        project.write()
        # The rest of hls4ml's project has this function as its top, and absolute paths.
        shutil.copytree(Path(temporary, "firmware"), directory)
    # Only the top function may declare ports.
    _edit_file(directory / f"{directory.name}.cpp", r" *#pragma HLS INTERFACE .*\n", "", count=0)
    return _describe_core(project, directory.name, f"{namespace}::" if namespace else "", chains)


def _edit_file(path: Path, pattern: str, replacement: str, count: int = 1) -> None:
    path.write_text(re.sub(pattern, replacement, path.read_text("utf-8"), count=count), "utf-8")


def _optimize_simulation(header: Path) -> None:
    """Add a non-`volatile` overload of `clearUnusedBits`, which ends every ap_int operation.

    The original forces each value through memory. Only g++ reads `header`; Vitis has its own copy.
    """
    method = r"(?s)(  INLINE void clearUnusedBits\(void\)) volatile(.*?\n  }\n)"
    overload = r"\g<0>\n  // Added by photonest: the same, for values that are not volatile.\n\1\2"
    _edit_file(header, method, overload)


def _build_config(graph: Any, input_types: dict[str, str], chains: list[_LayerChain]) -> dict[str, Any]:
    config = hls4ml.utils.config_from_onnx_model(graph, granularity="name", backend="Vitis")
    config["Model"]["Strategy"] = "Resource" if chains[0].reuse_factors else "Latency"
    layers = config["LayerName"]
    for name, input_type in input_types.items():
        # hls4ml's default input type would wrap or truncate.
        layers[name]["Precision"]["result"] = input_type
    for chain in chains:
        for index, (graph_layer, sum_bound) in enumerate(zip(chain.layers, chain.sum_bounds, strict=True)):
            bits = max(sum_bound.bit_length(), graph_layer.layer.shift, 1) + 1
            accumulator = f"fixed<{bits},{bits - graph_layer.sum_fraction_bits}>"
            layers[graph_layer.product_node]["Precision"]["accum"] = accumulator
            if chain.reuse_factors:
                layers[graph_layer.product_node]["ReuseFactor"] = chain.reuse_factors[index]
    return config


def _describe_core(project: Any, name: str, scope: str, chains: list[_LayerChain]) -> HlsCore:
    arrays, chains_by_output = [], {}
    for chain in chains:
        for index, graph_layer in enumerate(chain.layers):
            dense = project.graph[f"Dense_{graph_layer.product_node}"]
            label = f"{chain.name} layer {index}"
            row_length = dense.get_attr("n_in") if dense.get_attr("_weights_transposed") else 0
            variables = map(dense.get_weights, ("weight", "bias"))
            weights, bias = ((array.name, array.type.name, array.data_length) for array in variables)
            arrays += [
                CoreArray(f"{label} weights", *weights, graph_layer.weight_fraction_bits, row_length),
                CoreArray(f"{label} bias", *bias, graph_layer.sum_fraction_bits),
            ]
        last_node = dense if graph_layer.layer.signed else dense.get_output_nodes()[0]  # or its ReLU
        chains_by_output[last_node.get_output_variable().name] = chain.name

    def describe_port(variable: Any, port_name: str) -> CorePort:
        return CorePort(port_name, scope + variable.type.name, int(variable.size()))

    inputs = [describe_port(port, port.name) for port in project.get_input_variables()]
    outputs = [describe_port(port, chains_by_output[port.name]) for port in project.get_output_variables()]
    return HlsCore(name, scope, inputs, outputs, arrays)
