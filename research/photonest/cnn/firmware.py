"""C simulation of a complete QONNX convolutional network, with hls4ml's streaming convolutions."""

import contextlib
import io
import warnings
from functools import cache
from pathlib import Path
from typing import Any

import hls4ml
import numpy as np
from hls4ml.model.flow import update_flow
from hls4ml.model.layers import GlobalPooling1D, Transpose
from hls4ml.model.optimizer import OptimizerPass, register_pass
from qonnx.transformation.channels_last import ConvertToChannelsLastAndClean
from qonnx.transformation.gemm_to_matmul import GemmToMatMul
from qonnx.util.cleanup import cleanup_model

from photonest.baselines.library import Delays
from photonest.quantization.qonnx_file import read_quant_format
from photonest.support.arrays import Float64Array
from photonest.tools.compiler import find_compiler


class _DropTransposeBeforePool(OptimizerPass):  # type: ignore[misc]
    """qonnx restores channels-first for a global pool, but hls4ml's pool reads channels-last."""

    def match(self, node: Any) -> bool:
        return isinstance(node, GlobalPooling1D) and isinstance(node.get_input_node(), Transpose)

    def transform(self, model: Any, node: Any) -> bool:
        model.remove_node(node.get_input_node())
        return True


@cache
def _register_hls4ml_passes() -> None:
    optimizer = register_pass("drop_transpose_before_pool", _DropTransposeBeforePool)
    update_flow("convert", add_optimizers=[optimizer])


def simulate_cnn(model: Any, delays: Delays, directory: Path) -> Float64Array:
    """Write and compile the HLS project of the QONNX `model` in `directory`, and return records x outputs."""
    find_compiler()
    _register_hls4ml_passes()
    graph = model.transform(ConvertToChannelsLastAndClean(make_input_channels_last=True))
    with warnings.catch_warnings():
        # GemmToMatMul targets opset 9, where a Gemm must have a bias. Every exported Gemm has one.
        warnings.filterwarnings("ignore", "The GemmToMatMul")
        graph = cleanup_model(graph.transform(GemmToMatMul()))
    with contextlib.redirect_stdout(io.StringIO()):
        project = hls4ml.converters.convert_from_onnx_model(
            graph,
            output_dir=str(directory.resolve()),
            project_name="cnn",
            backend="Vitis",
            io_type="io_stream",
            hls_config=_build_config(graph),
        )
        project.compile()
        outputs = project.predict(np.ascontiguousarray(delays[:, :, None], dtype=np.float32))
    return np.asarray(outputs, dtype=np.float64).reshape(len(delays), -1)


def _build_config(graph: Any) -> dict[str, Any]:
    """hls4ml leaves the input and the pool at `fixed<16,6>`, which would wrap and truncate."""
    config = hls4ml.utils.config_from_onnx_model(graph, granularity="name", backend="Vitis")
    config["Model"]["Strategy"] = "Resource"
    layers, name = config["LayerName"], graph.graph.input[0].name
    bits, fraction_bits = read_quant_format(graph, graph.find_consumer(name))
    layers[name]["Precision"]["result"] = f"ufixed<{bits},{bits - fraction_bits},RND_CONV,SAT>"

    [pool] = graph.get_nodes_by_op_type("GlobalAveragePool")
    producer = consumer = pool
    while producer.op_type != "Quant":
        producer = graph.find_producer(producer.input[0])
    while consumer.op_type != "Quant":
        consumer = graph.find_consumer(consumer.output[0])
    bits, fraction_bits = read_quant_format(graph, producer)
    count_bits = graph.get_tensor_shape(pool.input[0])[2].bit_length()
    integer_bits = bits - fraction_bits + count_bits
    # The division truncates. With this many bits more, only a true rounding tie looks like one.
    sum_fraction_bits = max(fraction_bits, read_quant_format(graph, consumer)[1]) + count_bits + 1
    precision = f"ufixed<{integer_bits + sum_fraction_bits},{integer_bits}>"
    layers[pool.name]["Precision"] |= {"accum": precision, "result": precision}
    return config
