"""Writes one QONNX file that goes from delay ticks to result words.

Brevitas exports the convolutions and the heads. The steps around them are integer arithmetic that float32
cannot hold, so they are built here from standard ONNX operators.
"""

import copy
import json
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.transformation import general
from qonnx.transformation.infer_shapes import InferShapes
from torch import Tensor, nn

from photonest.model import word_format
from photonest.model.delay_code import MAX_TICKS, TICK_BITS
from photonest.model.network import IntegerNetwork
from photonest.quantization import qonnx_file
from photonest.quantization.extract import extract_network
from photonest.quantization.layers import QuantizedNetwork, compute_unit_step
from photonest.support.files import replace_atomically

OPSET = 13


def export_model(module: QuantizedNetwork, path: Path) -> None:
    """The input `ticks` is int64 delay words, windows x longest window; pad a shorter window with -1.

    The output `words` is int64. The batch size is 1, as qonnx's tools expect; they can change it.
    """
    network = extract_network(module)
    model = _export_layers(module, network)
    prologue, epilogue = _GraphBuilder(model, "before"), _GraphBuilder(model, "after")
    flags = _convert_ticks_to_inputs(prologue, network)
    _convert_outputs_to_words(epilogue, network, flags)

    graph = model.graph
    nodes = [*prologue.nodes, *graph.node, *epilogue.nodes]
    # Shapes are inferred again, because a convolution now runs on every position at once.
    del graph.node[:], graph.input[:], graph.output[:], graph.value_info[:]
    graph.node.extend(nodes)
    ticks_shape, words_shape = [1, network.longest_window], [1, network.word_count]
    graph.input.append(helper.make_tensor_value_info(qonnx_file.TICKS, TensorProto.INT64, ticks_shape))
    graph.output.append(helper.make_tensor_value_info(qonnx_file.WORDS, TensorProto.INT64, words_shape))
    for step in (general.SortGraph, InferShapes):
        model = model.transform(step(), make_deepcopy=False, cleanup=False)
    model.check_all_tensor_shapes_specified(fix_missing_init_shape=True)
    for node in model.graph.node:
        node.doc_string = ""  # torch puts a stack trace here, with this machine's paths
    metadata = {
        "design_id": f"{network.design_id:08x}",
        "code": asdict(network.code),
        "table_bits": network.table_bits,
        "shortest_window": network.shortest_window,
        "members": len(network.members),
        "direct_heads": list(network.direct_heads),
        "length_input": int(network.length_inputs[0]),  # in the design ID even where no head reads it
        "convolutions": len(network.convolutions),
        "rectified_features": int(network.rectified_features),
        "opening_features": int(network.opening_features),
        "feature_ranges": np.array(network.feature_ranges).tolist(),
    }
    model.set_metadata_prop(qonnx_file.METADATA_KEY, json.dumps(metadata))
    with replace_atomically(path) as temporary_path:
        onnx.save(model.model, temporary_path, format="protobuf")


def export_module(module: nn.Module, example_inputs: tuple[Tensor, ...]) -> Any:
    """Return Brevitas's export of `module`, traced on `example_inputs`, as a qonnx `ModelWrapper`."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fast_hadamard_transform")  # a GPU kernel that we do not use
        from brevitas.export import export_qonnx

    return ModelWrapper(export_qonnx(module, example_inputs, opset_version=OPSET, dynamo=False))


class _ParallelModules(nn.Module):
    """Each convolution and the heads, with inputs and outputs of their own, for one export."""

    def __init__(self, module: QuantizedNetwork) -> None:
        super().__init__()
        self.convolutions, self.heads = copy.deepcopy(module.convolutions), copy.deepcopy(module.heads)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        rows = [convolution(joined) for convolution, joined in zip(self.convolutions, inputs, strict=False)]
        return *rows, *self.heads(*inputs[len(rows) :])


def _export_layers(module: QuantizedNetwork, network: IntegerNetwork) -> Any:
    widths = [layer.weights.shape[1] for layer in network.convolutions]
    widths += [
        stop - start + network.input_count - network.feature_count for start, stop in network.distinct_ranges
    ]
    model = export_module(_ParallelModules(module).cpu(), tuple(torch.zeros(1, width) for width in widths))
    _split_gemms(model)
    cleanup = (general.RemoveStaticGraphInputs, general.GiveUniqueParameterTensors, InferShapes)
    naming = (general.GiveUniqueNodeNames, general.GiveReadableTensorNames)
    for step in (*cleanup, *naming, general.RemoveUnusedTensors):
        model = model.transform(step(), make_deepcopy=False, cleanup=False)
    convolutions = qonnx_file.get_convolution_names(len(network.convolutions))
    inputs = [*map(qonnx_file.get_joined_name, convolutions), *qonnx_file.get_head_input_names(network)]
    outputs = [*convolutions, *network.head_names]
    for tensor, name in zip([*model.graph.input, *model.graph.output], inputs + outputs, strict=True):
        model.rename_tensor(tensor.name, name)
    return model


def _split_gemms(model: Any) -> None:
    """hls4ml reads MatMul and Add, not Gemm. qonnx's own pass takes time quadratic in the layers."""
    nodes = []
    for node in model.graph.node:
        if node.op_type != "Gemm":
            nodes.append(node)
            continue
        values, weights, bias = node.input
        initializer = model.find_producer(weights).input[0]
        model.set_initializer(initializer, model.get_initializer(initializer).T)
        product = f"{node.output[0]}_product"
        nodes.append(helper.make_node("MatMul", [values, weights], [product]))
        nodes.append(helper.make_node("Add", [product, bias], node.output))
    del model.graph.node[:], model.graph.value_info[:]
    model.graph.node.extend(nodes)


class _GraphBuilder:
    """Collects nodes. An operand is a tensor's name, or numbers that become a constant of the model."""

    def __init__(self, model: Any, prefix: str) -> None:
        self.model, self.prefix = model, prefix
        self.nodes: list[onnx.NodeProto] = []

    def add_constant(self, name: str, values: Any) -> str:
        self.model.set_initializer(name, np.atleast_1d(values))
        return name

    def __call__(self, operator: str, *operands: Any, output: str | None = None, **attributes: Any) -> str:
        name = f"{self.prefix}_{len(self.nodes)}_{operator}"
        inputs = [
            operand if isinstance(operand, str) else self.add_constant(f"{name}_{index}", operand)
            for index, operand in enumerate(operands)
        ]
        self.nodes.append(helper.make_node(operator, inputs, [output or f"{name}_out"], name, **attributes))
        return self.nodes[-1].output[0]


def _convert_ticks_to_inputs(op: _GraphBuilder, network: IntegerNetwork) -> str:
    """Coding, table, convolutions, sum and features. Returns the name of the flags."""
    code = network.code
    is_valid = op("GreaterOrEqual", qonnx_file.TICKS, 0)
    ticks = words = qonnx_file.TICKS
    if code.tick_bits < TICK_BITS:
        words = op("Min", op("Max", words, 0), MAX_TICKS)
        ticks = _extract_field(op, words, 0, code.tick_bits)
    steps = op("Min", op("Div", ticks, 2**code.shift), 2**code.step_bits - 1)
    # The last edge is never reached; it keeps the list from being empty.
    edges = 2 << (code.mantissa_bits + np.arange(code.octaves + 1))
    edge_flags = op("Cast", op("GreaterOrEqual", op("Unsqueeze", steps, 2), edges), to=TensorProto.INT64)
    octave = op("ReduceSum", edge_flags, 2, keepdims=0)
    mantissa = op("Div", steps, op("Gather", 1 << np.arange(code.octaves + 1), octave))
    codes = op("Add", op("Mul", octave, 2**code.mantissa_bits), mantissa)
    row_indices = codes
    if code.mark_bits:
        marks = _extract_field(op, words, code.tick_bits, code.mark_bits)
        row_indices = op("Add", op("Mul", marks, code.size), codes)

    # Padding reads one more row, of zeros.
    table = op.add_constant("table", np.pad(network.table, ((0, 1), (0, 0))).astype(np.int32))
    rows = op("Gather", table, op("Where", is_valid, row_indices, code.row_count))
    sums = op("ReduceSum", _add_convolutions(op, network, rows, is_valid), 1, keepdims=0)

    window = op("ReduceSum", op("Cast", is_valid, to=TensorProto.INT64), 1)
    length = op("Sub", window, network.shortest_window)
    # Gather would count a negative index from the end; too short a window must fail instead.
    length = op("Where", op("Less", length, 0), len(network.length_gains), length)
    gain = op("Gather", op.add_constant("length_gains", network.length_gains), length)
    product = op("Cast", op("Mul", op("Cast", sums, to=TensorProto.INT64), gain), to=TensorProto.DOUBLE)
    if network.feature_bias is not None:
        product = op("Add", product, op.add_constant("feature_bias", network.feature_bias.astype(np.float64)))
    scaled = op("Round", op("Div", product, op.add_constant("feature_divisors", 2.0**network.feature_shifts)))
    max_value = float(word_format.get_signed_range(network.feature_bits)[1])
    inputs = op("Min", op("Max", scaled, network.lowest_features.astype(np.float64)), max_value)
    if network.has_length_input:
        length_inputs = op.add_constant("length_inputs", network.length_inputs.astype(np.float64))
        inputs = op("Concat", inputs, op("Gather", length_inputs, length), axis=1)
    if code.input_fields:
        inputs = op("Concat", inputs, *_add_tracked_inputs(op, network, words, window), axis=1)
    step = np.float32(compute_unit_step(network.feature_bits))
    values = op("Mul", op("Cast", inputs, to=TensorProto.FLOAT), step)
    indices = dict(zip(network.head_ranges, network.head_indices, strict=True))
    for name, features in zip(qonnx_file.get_head_input_names(network), network.distinct_ranges, strict=True):
        op("Gather", values, indices[features], axis=1, output=name)

    max_code = op("ReduceMax", op("Where", is_valid, codes, 0), axes=[1])
    return op("Where", op("Equal", max_code, code.size - 1), word_format.FLAG_OUT_OF_RANGE, 0)


def _extract_field(op: _GraphBuilder, words: str, offset: int, bits: int) -> str:
    return op("Mod", op("Div", words, 2**offset), 2**bits)


def _add_tracked_inputs(op: _GraphBuilder, network: IntegerNetwork, words: str, window: str) -> list[str]:
    """Returns the names of the tracked inputs, from the last word before the padding."""
    last_words, inputs = op("GatherElements", words, op("Sub", window, 1), axis=1), []
    for (offset, bits), shift in zip(network.code.input_fields, network.tracked_input_shifts, strict=True):
        centered = op("Sub", _extract_field(op, last_words, offset, bits), 2 ** (bits - 1))
        inputs.append(op("Cast", op("Mul", centered, 2**shift), to=TensorProto.DOUBLE))
    return inputs


def _add_convolutions(op: _GraphBuilder, network: IntegerNetwork, rows: str, is_valid: str) -> str:
    """Joins the rows for each of Brevitas's convolutions. Returns the last one's, zeroed where unsummed."""
    if not network.convolutions:
        return rows
    table_step = np.float32(compute_unit_step(network.table_bits))
    rows = op("Mul", op("Cast", rows, to=TensorProto.FLOAT), table_step)
    positions = network.longest_window
    names = qonnx_file.get_convolution_names(len(network.kernels))
    for name, kernel in zip(names, network.kernels, strict=True):
        positions -= kernel - 1
        taps = [op("Slice", rows, tap, tap + positions, 1) for tap in range(kernel)]
        op("Concat", *taps, axis=2, output=qonnx_file.get_joined_name(name))
        rows = name
    is_summed = op("Unsqueeze", op("Slice", is_valid, network.history, network.longest_window, 1), 2)
    shape = positions if network.opening_features else 1, network.feature_count
    scale = np.full(shape, 1 / compute_unit_step(network.convolutions[-1].bits), np.float32)
    scale[1:, : network.opening_features] = 0
    return op("Cast", op("Mul", rows, op("Where", is_summed, scale, np.float32(0))), to=TensorProto.INT32)


def _convert_outputs_to_words(op: _GraphBuilder, network: IntegerNetwork, flags: str) -> None:
    def to_words(values: str) -> str:
        return op("Cast", op("Mul", values, np.float32(word_format.OUTPUT_ONE)), to=TensorProto.INT64)

    members = network.head_names[: len(network.members)]
    outputs = to_words(op("Concat", *(op("Unsqueeze", member, 1) for member in members), axis=1))
    parameters = np.arange(network.parameter_count)
    means = op("Gather", outputs, parameters, axis=2)
    variance_codes = op("Gather", outputs, parameters + len(parameters), axis=2)
    offset_codes = op("Add", variance_codes, word_format.OUTPUT_ONE)
    rows = op("Div", offset_codes, 2**word_format.LOG_VARIANCE_CODE_SHIFT)
    variances = op("Gather", op.add_constant("variance_table", network.variance_table), rows)
    total = op("ReduceSum", means, 1, keepdims=0)
    squares = op("ReduceSum", op("Add", variances, op("Mul", means, means)), 1, keepdims=0)
    variance = op("Sub", op("Mul", squares, len(members)), op("Mul", total, total))
    direct = _pack_outputs(op, network, to_words(op("Concat", *network.direct_heads, axis=1)))
    fields = network.layout.order_fields(mean=total, variance=variance, direct=direct, flags=flags)
    op("Concat", *fields, axis=1, output=qonnx_file.WORDS)


def _pack_outputs(op: _GraphBuilder, network: IntegerNetwork, outputs: str) -> str:
    """`ResultLayout.pack_outputs`. ONNX's integer remainder has the divisor's sign, as NumPy's has."""
    low_indices, high_indices = np.transpose(network.layout.direct_words)
    low, high = (op("Gather", outputs, indices, axis=1) for indices in (low_indices, high_indices))
    half_word = 2**word_format.HALF_WORD_BITS
    return op(
        "Where", high_indices < 0, low, op("Add", op("Mod", low, half_word), op("Mul", high, half_word))
    )
