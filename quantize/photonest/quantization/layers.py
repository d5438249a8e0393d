"""The integer network as a torch module of Brevitas layers, for training and for export."""

import pickle
from collections.abc import Sequence
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np
import torch
from brevitas.nn import QuantEmbedding, QuantIdentity, QuantLinear, QuantReLU
from numpy.typing import NDArray
from torch import Tensor, nn

from photonest.model import word_format
from photonest.model.delay_code import MAX_TICKS
from photonest.model.network import Head, IntegerNetwork, Layer
from photonest.quantization.quantizers import (
    make_activation_quantizer,
    make_bias_quantizer,
    make_weight_quantizer,
)
from photonest.support.errors import PhotonestError
from photonest.support.files import buffer_writes

HeadMasks = Sequence[NDArray[np.bool_] | None]


def compute_unit_step(bits: int) -> float:
    """The step at which signed words of `bits` span [-1, 1), and unsigned ones [0, 2)."""
    return 2.0 ** (1 - bits)


def _make_unit_quantizer(bits: int, signed: bool) -> Any:
    return make_activation_quantizer(compute_unit_step(bits), bits, signed)


class QuantizedLayer(nn.Module):
    """One `Layer`. Its shift is the ratio of the output's step to the product's, which fixes the weight's."""

    def __init__(self, layer: Layer, input_bits: int, mask: NDArray[np.bool_] | None) -> None:
        super().__init__()
        self.sum_step = compute_unit_step(layer.bits) / 2**layer.shift
        self.weight_step = self.sum_step / compute_unit_step(input_bits)
        mask_tensor = None if mask is None or mask.all() else torch.tensor(mask, dtype=torch.float32)
        outputs, inputs = layer.weights.shape
        self.linear = QuantLinear(
            inputs,
            outputs,
            weight_quant=make_weight_quantizer(self.weight_step, layer.weight_bits, mask_tensor),
            bias_quant=make_bias_quantizer(self.sum_step),
        )
        activation = QuantIdentity if layer.signed else QuantReLU
        self.activation = activation(_make_unit_quantizer(layer.bits, layer.signed))
        with torch.no_grad():
            weights = layer.weights if mask is None else layer.weights * mask
            self.linear.weight.copy_(torch.tensor(weights * self.weight_step))
            self.linear.bias.copy_(torch.tensor(layer.bias * self.sum_step))

    def forward(self, values: Tensor) -> Tensor:
        return self.activation(self.linear(values))


class QuantizedConvolution(nn.Module):
    """One position of a convolution: a dense layer on `kernel` joined rows. hls4ml converts this."""

    def __init__(self, layer: Layer, input_bits: int, signed: bool) -> None:
        super().__init__()
        self.input = QuantIdentity(_make_unit_quantizer(input_bits, signed))
        self.layer = QuantizedLayer(layer, input_bits, None)

    def forward(self, joined_rows: Tensor) -> Tensor:
        return self.layer(self.input(joined_rows))


class QuantizedHeads(nn.Module):
    """Every member, then the direct heads. hls4ml converts this.

    It takes one tensor of values in [-1, 1) for each of the network's `distinct_ranges`.
    """

    def __init__(self, network: IntegerNetwork, masks: Sequence[HeadMasks] | None) -> None:
        super().__init__()
        bits = network.feature_bits

        def build_chain(head: Head, head_masks: HeadMasks) -> nn.Sequential:
            input_bits = [bits, *(layer.bits for layer in head[:-1])]
            return nn.Sequential(*starmap(QuantizedLayer, zip(head, input_bits, head_masks, strict=True)))

        if masks is None:
            masks = [[None] * len(head) for head in network.heads]
        self.input = QuantIdentity(_make_unit_quantizer(bits, signed=True))
        self.chains = nn.ModuleList(build_chain(*pair) for pair in zip(network.heads, masks, strict=True))
        self.sources = [network.distinct_ranges.index(span) for span in network.head_ranges]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        quantized = [self.input(values) for values in inputs]
        return tuple(chain(quantized[index]) for chain, index in zip(self.chains, self.sources, strict=True))


class QuantizedNetwork(nn.Module):
    """Initially equal to `network`, bit for bit.

    `masks` has, for each of `network.heads` and each of its layers, an array that is False where a weight
    must stay zero. Training goes through `compute_head_outputs`.

    The intermediate values of `forward` are floats that equal the reference's integers exactly.
    """

    first_ticks: Tensor
    length_gains: Tensor
    length_inputs: Tensor
    feature_shifts: Tensor
    feature_bias: Tensor | None
    variance_table: Tensor
    lowest_features: Tensor

    def __init__(self, network: IntegerNetwork, masks: Sequence[HeadMasks] | None = None) -> None:
        super().__init__()
        self.initial = network
        table_step = compute_unit_step(network.table_bits)
        row_bits = [network.table_bits, *(layer.bits for layer in network.convolutions)]
        self.summed_step = compute_unit_step(row_bits[-1])
        # Brevitas draws initial weights that are overwritten at once; the caller's random stream is kept.
        with torch.random.fork_rng(devices=[]):
            weight_quant = make_weight_quantizer(table_step, network.table_bits)
            self.table = QuantEmbedding(*network.table.shape, weight_quant=weight_quant)
            self.convolutions = nn.ModuleList(
                QuantizedConvolution(layer, row_bits[depth], depth == 0)
                for depth, layer in enumerate(network.convolutions)
            )
            self.heads = QuantizedHeads(network, masks)
        with torch.no_grad():
            self.table.weight.copy_(torch.tensor(network.table * table_step))
        self.register_buffer("first_ticks", torch.tensor(network.code.compute_first_ticks()))
        for name in ("length_gains", "length_inputs", "feature_shifts", "variance_table"):
            self.register_buffer(name, torch.tensor(getattr(network, name)))
        self.register_buffer("lowest_features", torch.tensor(network.lowest_features), persistent=False)
        bias = network.feature_bias
        self.register_buffer("feature_bias", None if bias is None else torch.tensor(bias))

    def get_layer_chains(self) -> list[list[QuantizedLayer]]:
        """Return the layers of the convolutions, then those of each head."""
        chains = (self.convolutions, *self.heads.chains)
        return [[layer for layer in chain.modules() if isinstance(layer, QuantizedLayer)] for chain in chains]

    def get_trainable_groups(self) -> list[tuple[nn.Parameter, float]]:
        """Each weight and bias of the heads, with its natural step.

        A weight's is its lowest bit. A bias's is what that bit adds at an input of one half.
        """
        groups = []
        for layer in self.heads.modules():
            if isinstance(layer, QuantizedLayer):
                step = layer.weight_step
                groups += [(layer.linear.weight, step), (layer.linear.bias, step / 2)]
        return groups

    def compute_window_sums(self, codes: Tensor) -> Tensor:
        """From windows x delays of row indices, through the table and convolutions, to windows x features."""
        rows, opening = self.table(codes), self.initial.opening_features
        for convolution, kernel in zip(self.convolutions, self.initial.kernels, strict=True):
            positions = rows.shape[1] - kernel + 1
            rows = convolution(torch.cat([rows[:, tap : tap + positions] for tap in range(kernel)], dim=2))
        rows = rows / self.summed_step
        return torch.cat([rows[:, 0, :opening], rows[:, :, opening:].sum(dim=1)], dim=1)

    def compute_head_inputs(self, sums: Tensor, window: int) -> Tensor:
        """From windows x features of sums, and their length in delays, to the heads' untracked inputs."""
        network = self.initial
        length_index = window - network.shortest_window
        # A sum times a gain is below 2**47, so float64 holds it and its quotient exactly.
        scaled = sums.double() * self.length_gains[length_index]
        if self.feature_bias is not None:
            scaled = scaled + self.feature_bias
        rounded = (scaled / (1 << self.feature_shifts)).round().float()
        max_value = word_format.get_signed_range(network.feature_bits)[1]
        inputs = rounded.clamp(min=self.lowest_features.float()).clamp(max=max_value)
        if network.has_length_input:
            return torch.cat([inputs, self.length_inputs[length_index].float().expand(len(inputs), 1)], dim=1)
        return inputs

    def compute_head_outputs(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the members' outputs of `run_heads`, and each window's drift output."""
        members, direct = self.run_heads(inputs)
        return members, direct["drift"][:, 0]

    def run_heads(self, inputs: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """From integer-valued inputs to the members' outputs (members x windows x outputs), and those of each
        of `IntegerNetwork.direct_heads` (windows x outputs).

        All are differentiable, and are output words divided by `OUTPUT_ONE`.
        """
        network = self.initial
        values = inputs * compute_unit_step(network.feature_bits)
        window_inputs = values[:, network.feature_count :]
        slices = [values[:, start:stop] for start, stop in network.distinct_ranges]
        outputs = self.heads(*(torch.cat([features, window_inputs], dim=1) for features in slices))
        count = len(network.members)
        return torch.stack(outputs[:count]), dict(zip(network.direct_heads, outputs[count:], strict=True))

    def forward(self, ticks: Tensor) -> Tensor:
        """One row of int64 result words for each row of delay words."""
        network, code = self.initial, self.initial.code
        network.check_windows(ticks.shape[1], 1)
        words = ticks.long().clamp(max=MAX_TICKS).contiguous()
        codes = torch.bucketize(words & code.max_ticks, self.first_ticks[1:], right=True)
        marks = (words >> code.tick_bits) % 2**code.mark_bits
        inputs = [
            self.compute_head_inputs(self.compute_window_sums(marks * code.size + codes), ticks.shape[1])
        ]
        for (offset, bits), shift in zip(code.input_fields, network.tracked_input_shifts, strict=True):
            inputs.append(((words[:, -1:] >> offset) % 2**bits - 2 ** (bits - 1)) * 2.0**shift)
        members, direct = self.run_heads(torch.cat(inputs, dim=1))
        means, variance_codes = (members * word_format.OUTPUT_ONE).long().chunk(2, dim=2)
        total = means.sum(dim=0)
        variances = self.variance_table[
            (variance_codes + word_format.OUTPUT_ONE) >> word_format.LOG_VARIANCE_CODE_SHIFT
        ]
        squares = (variances + means**2).sum(dim=0)
        flags = word_format.FLAG_OUT_OF_RANGE * (codes.amax(dim=1) == len(self.first_ticks) - 1)
        outputs = (torch.cat([*direct.values()], dim=1) * word_format.OUTPUT_ONE).long()
        packed = torch.from_numpy(network.layout.pack_outputs(outputs.cpu().numpy())).to(outputs.device)
        variance = len(means) * squares - total**2
        fields = network.layout.order_fields(mean=total, variance=variance, direct=packed, flags=flags)
        return torch.column_stack(fields)


def save_module(module: QuantizedNetwork, path: Path) -> None:
    with buffer_writes(path) as file:
        torch.save(module.state_dict(), file)


def load_module(network: IntegerNetwork, path: Path) -> QuantizedNetwork:
    """A module shaped like `network` with the numbers saved in `path`. Loading runs no code."""
    module = QuantizedNetwork(network)
    try:
        module.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))
    except (pickle.UnpicklingError, EOFError, LookupError, OSError, RuntimeError, TypeError) as error:
        raise PhotonestError(
            f"{path} is missing, damaged or belongs to another model; run `photonest build` again"
        ) from error
    return module.eval()
