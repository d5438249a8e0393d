"""A member of the published convolutional ensemble in Brevitas and QONNX.

Its padding does not stream, so it is no `IntegerNetwork` and has no bundle.
"""

import math
from typing import Any

import torch
from brevitas.nn import QuantConv1d, QuantIdentity, QuantLinear, QuantReLU
from qonnx.core.onnx_exec import execute_onnx
from qonnx.transformation.change_batchsize import ChangeBatchSize
from qonnx.transformation.infer_shapes import InferShapes
from qonnx.util.cleanup import cleanup_model
from torch import Tensor, nn

from photonest.baselines.library import Delays
from photonest.cnn.network import fold_batch_norm
from photonest.model.word_format import EXACT_FLOAT_BITS, get_signed_range
from photonest.quantization import quantizers
from photonest.quantization.export import export_module
from photonest.support.arrays import Float64Array

WEIGHT_BITS = 8
_MAX_BITS = 14
"""Of an activation. float32 can then still distinguish an average's rounding tie from its neighbors."""


@torch.no_grad()
def quantize_member(member: nn.Sequential, sample: Delays) -> nn.Sequential:
    """Return `member` with BatchNorm folded and post-training quantization, calibrated on `sample`.

    Delays span four decades, so each activation is as wide as the next layer's float32 sums allow.
    """
    float_layers = list(fold_batch_norm(member))
    values = torch.tensor(sample[:, None], dtype=torch.float32)

    def create_quantizer(
        layer_type: Any, consumers: list[nn.Module], signed: bool = False
    ) -> tuple[nn.Module, float]:
        weights = [layer.weight for layer in consumers if isinstance(layer, nn.Conv1d | nn.Linear)]
        bits = _compute_max_input_bits(weights[0]) if weights else _MAX_BITS
        step = _choose_step(values, 2 ** (bits - signed) - 1)
        return layer_type(quantizers.make_activation_quantizer(step, bits, signed)), step

    input_layer, step = create_quantizer(QuantIdentity, float_layers)
    layers = [input_layer]
    for index, layer in enumerate(float_layers):
        values = layer(values)
        if isinstance(layer, nn.Conv1d | nn.Linear):
            layers.append(_quantize_layer(layer, step))
        elif isinstance(layer, nn.ReLU):
            quantizer, step = create_quantizer(QuantReLU, float_layers[index:])
            layers.append(quantizer)
        elif isinstance(layer, nn.Flatten):
            quantizer, step = create_quantizer(QuantIdentity, float_layers[index:])
            layers += [layer, quantizer]
        else:
            layers.append(layer)
    return nn.Sequential(*layers, create_quantizer(QuantIdentity, [], signed=True)[0]).eval()


def export_member(quantized: nn.Sequential, window: int) -> Any:
    """A cleaned QONNX model for one record."""
    return cleanup_model(export_module(quantized, (torch.zeros(1, 1, window),)))


def run_qonnx(model: Any, delays: Delays) -> Float64Array:
    """Return the outputs (records x outputs) of `model` in qonnx's executor."""
    batched = model.transform(ChangeBatchSize(len(delays))).transform(InferShapes())
    [outputs] = execute_onnx(batched, {batched.graph.input[0].name: delays[:, None].astype("f4")}).values()
    return outputs.astype("f8")


def _choose_step(values: Tensor, max_integer: int) -> float:
    return 2.0 ** math.ceil(math.log2(max(float(values.abs().max()), 1e-6) / max_integer))


def _choose_weight_step(weights: Tensor) -> float:
    return _choose_step(weights, get_signed_range(WEIGHT_BITS)[1])


def _compute_max_input_bits(weights: Tensor) -> int:
    """The unsigned bits that keep every partial sum exact, with half of the range left for the bias."""
    integer_weights = (weights / _choose_weight_step(weights)).round().flatten(1)
    max_sum = max(1, *(float((sign * integer_weights).relu().sum(dim=1).max()) for sign in (1, -1)))
    return min(_MAX_BITS, EXACT_FLOAT_BITS - 1 - math.ceil(math.log2(max_sum)))


def _quantize_layer(layer: nn.Conv1d | nn.Linear, input_step: float) -> nn.Module:
    step = _choose_weight_step(layer.weight)
    options = {
        "weight_quant": quantizers.make_weight_quantizer(step, WEIGHT_BITS),
        "bias_quant": quantizers.make_bias_quantizer(step * input_step),
    }
    with torch.random.fork_rng(devices=[]):
        if isinstance(layer, nn.Linear):
            quantized = QuantLinear(layer.in_features, layer.out_features, **options)
        else:
            shape = layer.in_channels, layer.out_channels, layer.kernel_size
            quantized = QuantConv1d(*shape, padding=layer.padding, **options)
    quantized.weight.copy_(layer.weight)
    quantized.bias.copy_(layer.bias)
    return quantized
