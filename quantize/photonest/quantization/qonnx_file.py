"""Reads an exported QONNX file: its integers, its parts for hls4ml, and its results in qonnx's executor."""

import copy
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.core.onnx_exec import execute_onnx
from qonnx.transformation.change_batchsize import ChangeBatchSize
from qonnx.transformation.infer_shapes import InferShapes

from photonest.model.delay_code import DelayCode
from photonest.model.network import IntegerNetwork, Layer, get_head_fields, get_head_names
from photonest.model.word_format import get_signed_range
from photonest.support.arrays import Int64Array
from photonest.support.errors import PhotonestError

QONNX_NAME = "model.onnx"

TICKS, HEAD_INPUTS, WORDS = "ticks", "head_inputs", "words"
PADDING = -1
METADATA_KEY = "photonest"


def get_head_input_names(network: IntegerNetwork) -> list[str]:
    """The tensors that the heads read, one for each of the network's `distinct_ranges`."""
    return [f"{HEAD_INPUTS}{index or ''}" for index in range(len(network.distinct_ranges))]


def get_convolution_names(count: int) -> list[str]:
    """The tensors in which the convolutions end."""
    return [f"convolution{index}" for index in range(count)]


def get_joined_name(convolution: str) -> str:
    """The tensor that a convolution reads."""
    return f"{convolution}_inputs"


def read_quant_format(model: Any, quant: onnx.NodeProto) -> tuple[int, int]:
    """Return the bits and fraction bits of the Quant node `quant` of the `ModelWrapper` `model`."""
    scale, _, bits = (model.get_initializer(name).item() for name in quant.input[1:])
    return int(bits), -round(math.log2(scale))


@dataclass(frozen=True)
class GraphLayer:
    """A layer, and where the graph computes it. A step is 2 to the minus its fraction bits."""

    layer: Layer
    product_node: str
    weight_fraction_bits: int
    sum_fraction_bits: int


class QonnxFile:
    def __init__(self, path: Path) -> None:
        try:
            self.model = ModelWrapper(onnx.load(path, format="protobuf", load_external_data=False))
            metadata = json.loads(self.model.get_metadata_prop(METADATA_KEY))
            self.head_names = get_head_names(metadata["members"], metadata.get("direct_heads", ["drift"]))
            self.convolution_names = get_convolution_names(metadata["convolutions"])
            self._producers = {name: node for node in self.model.graph.node for name in node.output}
            self.heads = [self._read_layers(name) for name in self.head_names]
            self.convolutions = [self._read_layers(name)[0] for name in self.convolution_names]
            self.network = self._read_network(metadata)
        except (AttributeError, DecodeError, LookupError, OSError, TypeError, ValueError) as error:
            raise PhotonestError(
                f"{path} is missing, damaged or was not exported by photonest; run `photonest build` again"
            ) from error

    def cut(self, inputs: list[str], outputs: list[str]) -> Any:
        """Quantized layers as a model of their own, for one window or one position."""
        proto = copy.deepcopy(self.model.model)
        del proto.graph.quantization_annotation[:]  # onnx cannot cut these, and hls4ml does not read them
        subgraph = onnx.utils.Extractor(proto).extract_model(inputs, outputs)
        graph = subgraph.graph
        for value_info in list(graph.value_info):
            if value_info.name in (*inputs, *outputs):  # qonnx requires one value_info per tensor
                graph.value_info.remove(value_info)
        for value_info in (*graph.input, *graph.value_info, *graph.output):
            del value_info.type.tensor_type.shape.dim[1:-1]  # a convolution's positions
        return ModelWrapper(subgraph)

    def _read_network(self, metadata: dict[str, Any]) -> IntegerNetwork:
        def read_integers(name: str) -> Int64Array:
            return self.model.get_initializer(name).astype(np.int64)

        heads = [tuple(entry.layer for entry in head) for head in self.heads]
        gains = read_integers("length_gains")
        fixed_length_input = np.array([metadata["length_input"]])
        has_bias = self.model.get_initializer("feature_bias") is not None
        return IntegerNetwork(
            code=DelayCode(**metadata["code"]),
            table=read_integers("table")[:-1],
            table_bits=metadata["table_bits"],
            shortest_window=metadata["shortest_window"],
            length_gains=gains,
            length_inputs=read_integers("length_inputs") if len(gains) > 1 else fixed_length_input,
            feature_shifts=np.log2(read_integers("feature_divisors")).round().astype(np.int64),
            feature_bits=read_quant_format(self.model, self.model.find_consumer(HEAD_INPUTS))[0],
            **get_head_fields(heads, metadata["members"]),
            variance_table=read_integers("variance_table"),
            convolutions=tuple(entry.layer for entry in self.convolutions),
            feature_bias=read_integers("feature_bias") if has_bias else None,
            rectified_features=metadata["rectified_features"],
            opening_features=metadata["opening_features"],
            feature_ranges=tuple((start, stop) for start, stop in metadata["feature_ranges"]),
        )

    def _read_layers(self, name: str) -> list[GraphLayer]:
        """Walks back through Quant, Relu (in unsigned layers), Add and MatMul to the Quant of an input."""
        get_producer = self._producers.__getitem__
        head: list[GraphLayer] = []
        output = get_producer(name)
        while (node := get_producer(output.input[0])).op_type in ("Relu", "Add"):
            signed = node.op_type == "Add"
            add = node if signed else get_producer(node.input[0])
            product = get_producer(add.input[0])
            weights, bias = get_producer(product.input[1]), get_producer(add.input[1])
            bits, fraction_bits = read_quant_format(self.model, output)
            weight_bits, weight_fraction_bits = read_quant_format(self.model, weights)
            sum_fraction_bits = read_quant_format(self.model, bias)[1]
            shift = sum_fraction_bits - fraction_bits
            integers = self._to_integers(weights).T, self._to_integers(bias)
            layer = Layer(*integers, weight_bits, shift, bits, signed)
            head.insert(0, GraphLayer(layer, product.name, weight_fraction_bits, sum_fraction_bits))
            output = get_producer(product.input[0])
        return head

    def _to_integers(self, quant: onnx.NodeProto) -> Int64Array:
        bits, fraction_bits = read_quant_format(self.model, quant)
        values = np.ldexp(self.model.get_initializer(quant.input[0]).astype(np.float64), fraction_bits)
        return np.clip(np.rint(values), *get_signed_range(bits)).astype(np.int64)


class QonnxExecutor:
    """qonnx's own executor. It opens a runtime session for each node at each call, so large batches are
    faster.
    """

    def __init__(self, file: QonnxFile, row_count: int) -> None:
        self.model = file.model.transform(ChangeBatchSize(row_count)).transform(InferShapes())
        self.shape = (row_count, file.network.longest_window)

    def run(self, groups: list[Any]) -> Int64Array:
        """Result words for groups of windows, each of one length, with at most `row_count` windows in all."""
        ticks = np.zeros(self.shape, dtype=np.int64)
        row = 0
        for windows in groups:
            count, length = windows.shape
            ticks[row : row + count, :length] = windows
            ticks[row : row + count, length:] = PADDING
            row += count
        return execute_onnx(self.model, {TICKS: ticks})[WORDS][:row]
