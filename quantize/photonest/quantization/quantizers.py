"""Brevitas quantizers whose step is a constant power of two.

Brevitas's ready-made quantizers derive their scale and limits again at every call, which for layers this
small costs more than the layers do. These give its `IntQuant` the same numbers as constants.
"""

from typing import Any

import torch
from brevitas.core.function_wrapper import Identity, TensorClampSte
from brevitas.core.quant import IntQuant
from brevitas.inject import ExtendedInjector
from brevitas.inject.enum import FloatToIntImplType
from brevitas.proxy import ActQuantProxyFromInjector, BiasQuantProxyFromInjector, WeightQuantProxyFromInjector
from torch import Tensor, nn

from photonest.model.word_format import get_signed_range


class ConstantStep(nn.Module):
    """Rounds to a multiple of `step`, with ties to even, and saturates. Entries outside `mask` are zero."""

    scale: Tensor
    zero_point: Tensor
    bit_width: Tensor
    mask: Tensor | None

    def __init__(self, step: float, bits: int, signed: bool, clamp: nn.Module, mask: Tensor | None) -> None:
        super().__init__()
        self.int_quant = IntQuant(False, signed, input_view_impl=Identity(), tensor_clamp_impl=clamp)
        self.register_buffer("scale", torch.tensor(step))
        self.register_buffer("zero_point", torch.tensor(0.0), persistent=False)
        self.register_buffer("bit_width", torch.tensor(float(bits)))
        self.register_buffer("mask", mask, persistent=False)
        low, high = get_signed_range(bits) if signed else (0, 2**bits - 1)
        limits = torch.tensor(float(low)), torch.tensor(float(high))
        self.int_quant.min_int = lambda bit_width: limits[0]
        self.int_quant.max_int = lambda bit_width: limits[1]

    def forward(self, values: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        if self.mask is not None:
            values = values * self.mask
        quantized = self.int_quant(self.scale, self.zero_point, self.bit_width, values)
        return quantized, self.scale, self.zero_point, self.bit_width


class _Saturate(nn.Module):
    """Passes no gradient where it saturates, in one operation."""

    def forward(self, values: Tensor, min_val: Tensor, max_val: Tensor) -> Tensor:
        return values.clamp(min_val.item(), max_val.item())


class _Quantizer(ExtendedInjector):  # type: ignore[misc]
    narrow_range = False
    float_to_int_impl_type = FloatToIntImplType.ROUND


def make_weight_quantizer(step: float, bits: int, mask: Tensor | None = None) -> Any:
    # A saturated weight keeps its gradient, so that it can return to the range.
    quantizer = ConstantStep(step, bits, True, TensorClampSte(), mask)
    return _Quantizer.let(proxy_class=WeightQuantProxyFromInjector, tensor_quant=quantizer, signed=True)


def make_bias_quantizer(step: float) -> Any:
    quantizer = ConstantStep(step, 32, True, _Saturate(), None)
    options = {"tensor_quant": quantizer, "signed": True, "requires_input_scale": False}
    return _Quantizer.let(proxy_class=BiasQuantProxyFromInjector, **options)


def make_activation_quantizer(step: float, bits: int, signed: bool) -> Any:
    quantizer = ConstantStep(step, bits, signed, _Saturate(), None)
    return _Quantizer.let(proxy_class=ActQuantProxyFromInjector, tensor_quant=quantizer, signed=signed)
