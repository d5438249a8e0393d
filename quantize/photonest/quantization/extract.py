"""Reads the integers back out of the Brevitas layers."""

from dataclasses import replace
from typing import Any

import torch

from photonest.model.network import IntegerNetwork, Layer, get_head_fields
from photonest.quantization.layers import QuantizedLayer, QuantizedNetwork
from photonest.support.arrays import Int64Array


@torch.no_grad()
def extract_network(module: QuantizedNetwork) -> IntegerNetwork:
    """Return the integer network that `module` currently computes."""
    initial = module.initial
    chains = zip(module.get_layer_chains(), (initial.convolutions, *initial.heads), strict=True)
    convolutions, *heads = (
        tuple(_extract_layer(*pair) for pair in zip(layers, chain, strict=True)) for layers, chain in chains
    )
    buffers: dict[str, Any] = {
        name: module.get_buffer(name).cpu().numpy().copy()
        for name in ("length_gains", "length_inputs", "feature_shifts", "variance_table")
    }
    bias = module.feature_bias
    return replace(
        initial,
        table=_to_integers(module.table.quant_weight()),
        convolutions=convolutions,
        feature_bias=None if bias is None else bias.cpu().numpy().copy(),
        **get_head_fields(heads, len(initial.members)),
        **buffers,
    )


def _extract_layer(layer: QuantizedLayer, initial: Layer) -> Layer:
    linear = layer.linear
    bias = _to_integers(linear.bias_quant(linear.bias))
    return replace(initial, weights=_to_integers(linear.quant_weight()), bias=bias)


def _to_integers(quantized: Any) -> Int64Array:
    return (quantized.value / quantized.scale).long().cpu().numpy()
