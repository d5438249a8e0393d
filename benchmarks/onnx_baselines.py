"""ONNX Runtime baselines for the engine, each in several formulations so that the fastest can be kept."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise, product
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from photonest.model.network import Head, IntegerNetwork
from photonest.model.word_format import LOG_VARIANCE_CODE_SHIFT, OUTPUT_ONE, get_signed_range
from photonest.support.errors import PhotonestError

Array = NDArray[Any]
Runner = Callable[[Array], list[Array]]
"""From one batch of delays to the graph's outputs."""

PAPER_BINS, PAPER_LONGEST_DELAY, PAPER_MEMBERS, PAPER_HIDDEN = 400, 100.0, 10, (100, 50, 30)
_PAPER_BANDWIDTH = 0.25
_TABULATED = "first convolution as a table, then "
_MAX_STEP_BITS = 18
_MAX_CACHED_ENTRIES = 2**18


class Graph:
    """Builds a graph whose one input is called "x". Operands are names of tensors, or constants."""

    def __init__(self, input_type: int) -> None:
        self.input = helper.make_tensor_value_info("x", input_type, None)
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> str:
        output = f"value{len(self.nodes)}"
        inputs = list(map(self._create_name, operands))
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def create_runner(self, *outputs: str) -> Runner:
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "baseline", [self.input], results, self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        return lambda batch: session.run(outputs, {"x": batch})

    def _create_name(self, operand: Any) -> str:
        if isinstance(operand, str):
            return operand
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(operand), name))
        return name


def build_integer_runners(network: IntegerNetwork, window: int, stride: int) -> dict[str, Runner]:
    """Graphs from a stream of int32 ticks to the result words without the flags."""
    sums = ["ReduceSum", "MatMul"] if stride == window else ["CumSum", "Conv"]
    if stride == window and network.table_bits <= 8:
        sums.append("MatMulInteger")
    fusions = ["separate", "transposed"]
    if (
        len({_get_shapes(head)[:-1] for head in network.heads}) == len(network.distinct_ranges) == 1
        and not network.posterior
    ):
        fusions.append("batched")
    convs = [""]
    if network.convolutions:
        operators = ["Conv", "Gemm"] + ["QLinearConv"] * _can_use_int8(network)
        convs = [*operators, *(f"{_TABULATED}{operator}" for operator in operators)]
        fusions = ["transposed"]  # the cost of the heads is negligible beside the convolutions
        sums = [reducer for reducer in sums if reducer != "MatMulInteger" or _can_use_int8(network)]
    runners = {}
    for variant in product(convs, sums, fusions, ["Round", "QuantizeLinear"]):
        name = "{}, {}, {} heads, {}".format(*variant).lstrip(", ")
        runners[name] = _build_integer_graph(network, window, stride, *variant)
    return runners


def stack_result_words(network: IntegerNetwork, outputs: Sequence[Array]) -> Array:
    """Join a graph's outputs. Packing the direct heads' words in pairs is not part of its timing."""
    *moments, direct = (output.astype(np.int64) for output in outputs)
    return np.column_stack([*moments, network.layout.pack_outputs(direct)])


def build_paper_runners(window: int) -> dict[str, Runner]:
    """Graphs from a stream of float32 delays, in lifetimes, to the mixture's mean and variance."""
    return {
        f"{kernel}, {fusion} members": _build_paper_graph(window, kernel, fusion)
        for kernel, fusion in product(["Sub", "MatMul"], ["separate", "batched"])
    }


def _build_integer_graph(
    network: IntegerNetwork, window: int, stride: int, conv: str, reducer: str, fusion: str, rounding: str
) -> Runner:
    g = Graph(TensorProto.INT32)
    if network.convolutions:
        sums = _add_convolved_sums(g, network, window, stride, conv, reducer, rounding)
    else:
        sums = _add_window_sums(g, network, window, stride, reducer)
    length = window - network.shortest_window
    scales = network.length_gains[length] * 2.0**-network.feature_shifts
    bias = network.feature_bias_or_zeros
    max_entry = network.row_ranges[-1][1] if network.convolutions else np.abs(network.table).max()
    in_float32 = network.length_gains[length] * max_entry * window + np.abs(bias).max() <= 2**24
    dtype = np.float32 if in_float32 else np.float64
    scaled = g("Mul", sums if in_float32 else g("Cast", sums, to=TensorProto.DOUBLE), scales.astype(dtype))
    if bias.any():
        scaled = g("Add", scaled, (bias * 2.0**-network.feature_shifts).astype(dtype))
    if not in_float32:
        scaled = g("Cast", g("Round", scaled), to=TensorProto.FLOAT)
    if network.rectified_features:
        scaled = g("Max", scaled, np.float32(network.lowest_features))

    def requantize_values(values: str, low: int, high: int) -> str:
        byte_type = {(0, 255): np.uint8, (-128, 127): np.int8}.get((low, high))
        if rounding == "QuantizeLinear" and byte_type:
            return g("Cast", g("QuantizeLinear", values, np.float32(1), byte_type(0)), to=TensorProto.FLOAT)
        return g("Clip", g("Round", values), np.float32(low), np.float32(high))

    features = requantize_values(scaled, *get_signed_range(network.feature_bits))

    def slice_features(start: int, stop: int, axis: int) -> str:
        is_complete = stop - start == network.feature_count
        return features if is_complete else g("Slice", features, [start], [stop], [axis])

    heads = [_get_float_layers(network, head, length) for head in network.heads]
    outputs = network.layout.member_output_count
    if fusion == "batched":
        values = slice_features(*network.head_ranges[0], axis=1)
        for depth, layer in enumerate(network.drift_head):
            values = _add_batched_layer(g, values, [head[depth] for head in heads])
            values = requantize_values(values, *layer.output_range)
        members = g("Slice", values, [0], [len(heads) - 1], [0])
        drift = g("Slice", g("Gather", values, len(heads) - 1), [0], [1], [1])
    else:
        transposed = fusion == "transposed"
        features = g("Transpose", features) if transposed else features
        results = []
        for head, layers, bounds in zip(network.heads, heads, network.head_ranges, strict=True):
            values = slice_features(*bounds, axis=0 if transposed else 1)
            for layer, (weights, bias) in zip(head, layers, strict=True):
                operands = (weights.T, values, bias[:, None]) if transposed else (values, weights, bias)
                values = requantize_values(g("Gemm", *operands), *layer.output_range)
            results.append(values)
        results, direct = results[: len(network.members)], results[len(network.members) :]
        if network.posterior:
            drift = g("Concat", *direct, axis=0 if transposed else 1)
            drift = g("Transpose", drift) if transposed else drift
        else:
            drift = g("Reshape", *direct, [-1, 1])
        shape = [len(results), outputs, -1] if transposed else [len(results), -1, outputs]
        members = g("Reshape", g("Concat", *results, axis=0), shape)
    members = g("Transpose", members, perm=[1, 0, 2] if fusion == "transposed" else [2, 0, 1])
    return g.create_runner(*_add_integer_moments(g, network, members), drift)


def _build_steps_and_table(g: Graph, network: IntegerNetwork, row_size: int) -> tuple[str, Array]:
    """Index the table by step, which is faster than computing the code until the table exceeds the cache."""
    code = network.code
    if code.step_bits > _MAX_STEP_BITS:
        raise PhotonestError(f"the ONNX baseline takes delay codes of at most {_MAX_STEP_BITS} bits of steps")
    codes = code.encode(np.arange(2**code.step_bits) << code.shift)
    unsigned = g("Cast", g("Min", "x", np.int32((len(codes) << code.shift) - 1)), to=TensorProto.UINT32)
    steps = g("Cast", g("BitShift", unsigned, np.uint32(code.shift), direction="RIGHT"), to=TensorProto.INT32)
    if len(codes) * row_size > _MAX_CACHED_ENTRIES:
        return g("Gather", codes.astype(np.int32), steps), network.table
    return steps, network.table[codes]


def _add_window_sums(g: Graph, network: IntegerNetwork, window: int, stride: int, reducer: str) -> str:
    steps, table = _build_steps_and_table(g, network, network.column_count)
    columns = network.column_count
    dtype = np.int8 if reducer == "MatMulInteger" else np.float32
    if stride == window:
        # With the position in the window as the first axis, one long sum or product serves all windows.
        transposed_steps = g("Transpose", g("Reshape", steps, [-1, window]))
        rows = g("Reshape", g("Gather", table.astype(dtype), transposed_steps), [window, -1])
        ones = np.ones((1, window), np.uint8 if reducer == "MatMulInteger" else np.float32)
        sums = g(reducer, rows, [0]) if reducer == "ReduceSum" else g(reducer, ones, rows)
        return g("Cast", g("Reshape", sums, [-1, columns]), to=TensorProto.FLOAT)
    return _add_sliding_sums(g, g("Gather", table.astype(dtype), steps), columns, window, stride, reducer)


def _add_sliding_sums(g: Graph, rows: str, columns: int, window: int, stride: int, reducer: str) -> str:
    if reducer == "CumSum":
        # Exact while a batch's running total stays within 2**24. The benchmark drops batches that do not.
        totals = g("CumSum", g("Pad", rows, [1, 0, 0, 0]), 0)
        ends = g("Slice", totals, [window], [2**31], [0], [stride])
        return g("Sub", ends, g("Slice", totals, [0], [-window], [0], [stride]))
    image = g("Reshape", g("Transpose", rows), [1, columns, -1])
    sums = g("Conv", image, np.ones((columns, 1, window), np.float32), group=columns, strides=[stride])
    return g("Transpose", g("Reshape", sums, [columns, -1]))


def _can_use_int8(network: IntegerNetwork) -> bool:
    layers = network.convolutions
    return network.table_bits <= 8 and all(layer.bits == 8 >= layer.weight_bits for layer in layers)


def _add_convolved_sums(
    g: Graph, network: IntegerNetwork, window: int, stride: int, conv: str, reducer: str, rounding: str
) -> str:
    """Rows are runs x positions x channels. Separate windows are a run each, overlapping ones share one."""
    row_size = network.column_count
    if conv.startswith(_TABULATED):
        row_size = network.kernels[0] * network.channel_counts[1]
    steps, table = _build_steps_and_table(g, network, row_size)
    steps = g("Reshape", steps, [-1, window] if stride == window else [1, -1])
    positions, opening = window - network.history, network.opening_features
    columns = network.feature_count - opening

    def convolve_channels(steps: str, channels: slice, as_bytes: bool) -> str:
        return _add_convolved_rows(g, network, steps, table, channels, conv, rounding, as_bytes)

    rows = convolve_channels(steps, slice(opening, None), reducer == "MatMulInteger")
    if stride < window:
        sums = _add_sliding_sums(g, g("Reshape", rows, [-1, columns]), columns, positions, stride, reducer)
    else:
        ones = np.ones((1, positions), np.uint8 if reducer == "MatMulInteger" else np.float32)
        sums = g(reducer, rows, [1]) if reducer == "ReduceSum" else g(reducer, ones, rows)
        sums = g("Cast", g("Reshape", sums, [-1, columns]), to=TensorProto.FLOAT)
    if not opening:
        return sums
    # Opening channels are computed for each run's delays up to the last window's first position.
    initial_rows = convolve_channels(
        g("Slice", steps, [0], [1 - positions or 2**31], [1]), slice(opening), False
    )
    initial_rows = g("Slice", initial_rows, [0], [2**31], [1], [stride])
    return g("Concat", g("Reshape", initial_rows, [-1, opening]), sums, axis=1)


def _add_convolved_rows(
    g: Graph,
    network: IntegerNetwork,
    steps: str,
    table: Array,
    channels: slice,
    conv: str,
    rounding: str,
    as_bytes: bool,
) -> str:
    """Return `channels` of the last convolution, at every position."""
    operator, tabulated = conv.removeprefix(_TABULATED), conv.startswith(_TABULATED)
    *hidden_layers, last = network.convolutions
    layers = [*hidden_layers, replace(last, weights=last.weights[channels], bias=last.bias[channels])]
    rows, is_uint8, one = "", False, np.float32(1)

    def slice_taps(values: str, kernel: int) -> list[str]:
        return [g("Slice", values, [tap], [tap + 1 - kernel or 2**31], [1]) for tap in range(kernel)]

    def cast_rows(to_bytes: bool) -> str:
        tensor_type = TensorProto.UINT8 if to_bytes else TensorProto.FLOAT
        return rows if is_uint8 == to_bytes else g("Cast", rows, to=tensor_type)

    for depth, (layer, kernel) in enumerate(zip(layers, network.kernels, strict=True)):
        scale, outputs = np.float32(2.0**-layer.shift), len(layer.bias)
        filters = layer.weights.reshape(outputs, kernel, -1).transpose(0, 2, 1)
        bias, offset = np.float32(layer.bias) * scale, 128 * (depth == 0)
        if depth == 0 and not tabulated:
            is_uint8 = operator == "QLinearConv"
            rows = g("Gather", np.uint8(table + offset) if is_uint8 else np.float32(table), steps)
        if depth == 0 and tabulated:
            tap_tables = [np.float32(table @ filters[:, :, tap].T) * scale for tap in range(kernel)]
            tap_tables[0] += bias
            pairs = zip(tap_tables, slice_taps(steps, kernel), strict=True)
            rows = g("Sum", *(g("Gather", *pair) for pair in pairs))
        elif operator == "Gemm":
            taps = g("Concat", *slice_taps(cast_rows(False), kernel), axis=2)
            rows = g("Add", g("MatMul", taps, np.float32(layer.weights.T) * scale), bias)
        else:
            image = g("Transpose", cast_rows(operator == "QLinearConv"), perm=[0, 2, 1])
            operands: tuple[Any, ...] = (np.float32(filters) * scale, bias)
            if operator == "QLinearConv":
                weights = np.int8(filters), scale, np.int8(0)
                operands = (one, np.uint8(offset), *weights, one, np.uint8(0), np.int32(layer.bias))
            rows = g("Transpose", g(operator, image, *operands), perm=[0, 2, 1])
            if is_uint8 := operator == "QLinearConv":
                continue
        if is_uint8 := rounding == "QuantizeLinear" and layer.bits == 8:
            rows = g("QuantizeLinear", rows, one, np.uint8(0))
        else:
            rows = g("Clip", g("Round", rows), *map(np.float32, layer.output_range))
    return cast_rows(as_bytes)


def _get_shapes(head: Head) -> tuple[Any, ...]:
    return tuple((layer.weights.shape, layer.bits) for layer in head)


def _get_float_layers(network: IntegerNetwork, head: Head, length: int) -> list[tuple[Array, Array]]:
    """Weights (inputs x outputs) and biases with the shifts and the length input folded in."""
    layers = [(layer.weights.T * 2.0**-layer.shift, layer.bias * 2.0**-layer.shift) for layer in head]
    if network.has_length_input:
        weights, bias = layers[0]
        layers[0] = weights[:-1], bias + weights[-1] * network.length_inputs[length]
    return [(weights.astype(np.float32), bias.astype(np.float32)) for weights, bias in layers]


def _add_batched_layer(g: Graph, values: str, layers: Sequence[tuple[Array, Array]]) -> str:
    """One product for all heads, giving heads x windows x outputs."""
    width = max(len(bias) for _, bias in layers)
    weights = np.stack([np.pad(weights, [(0, 0), (0, width - len(bias))]) for weights, bias in layers])
    biases = np.stack([np.pad(bias, (0, width - len(bias))) for _, bias in layers])
    return g("Add", g("MatMul", values, weights), biases[:, None])


def _add_integer_moments(g: Graph, network: IntegerNetwork, members: str) -> tuple[str, str]:
    """`members` is outputs x members x windows. The variance needs more bits than float32 has."""
    count, end = network.parameter_count, network.layout.member_output_count
    words = g("Cast", members, to=TensorProto.INT32)
    means = g("Slice", words, [0], [count], [0])
    log_variance_codes = g("Slice", words, [count], [end], [0])
    # Gather counts negative indices from the end, so a rolled table takes the signed word as it is.
    table = np.roll(np.repeat(network.variance_table, 2**LOG_VARIANCE_CODE_SHIFT), OUTPUT_ONE)
    second_moments = g("Add", g("Gather", np.int32(table), log_variance_codes), g("Mul", means, means))
    total, squares = (
        g("Cast", g("ReduceSum", values, [1], keepdims=0), to=TensorProto.INT64)
        for values in (means, second_moments)
    )
    variances = g("Sub", g("Mul", squares, len(network.members)), g("Mul", total, total))
    return g("Transpose", total), g("Transpose", variances)


def _build_paper_graph(window: int, kernel: str, fusion: str) -> Runner:
    g = Graph(TensorProto.FLOAT)
    histogram = _add_smoothed_histogram(g, window, kernel)
    rng = np.random.default_rng(0)

    def draw_layer(inputs: int, outputs: int) -> tuple[Array, Array]:
        weights = rng.normal(0, inputs**-0.5, (inputs, outputs))
        return np.float32(weights), np.float32(rng.normal(0, 0.1, outputs))

    shapes = list(pairwise((PAPER_BINS, *PAPER_HIDDEN, 2)))
    members = [[draw_layer(*shape) for shape in shapes] for _ in range(PAPER_MEMBERS)]
    if fusion == "batched":
        first, *middle, last = zip(*members, strict=True)
        weights, biases = (np.concatenate(part, axis=-1) for part in zip(*first, strict=True))
        values = g("Reshape", g("Relu", g("Gemm", histogram, weights, biases)), [0, PAPER_MEMBERS, -1])
        values = g("Transpose", values, perm=[1, 0, 2])
        for layers in middle:
            values = g("Relu", _add_batched_layer(g, values, layers))
        outputs = _add_batched_layer(g, values, last)
    else:
        results = []
        for *hidden, final in members:
            values = histogram
            for layer in hidden:
                values = g("Relu", g("Gemm", values, *layer))
            results.append(g("Gemm", values, *final))
        outputs = g("Reshape", g("Concat", *results, axis=0), [PAPER_MEMBERS, -1, 2])
    means, variances = g("Gather", outputs, 0, axis=2), g("Softplus", g("Gather", outputs, 1, axis=2))
    mean = g("ReduceMean", means, [0], keepdims=0)
    second_moment = g("ReduceMean", g("Add", variances, g("Mul", means, means)), [0], keepdims=0)
    return g.create_runner(mean, g("Sub", second_moment, g("Mul", mean, mean)))


def _add_smoothed_histogram(g: Graph, window: int, kernel: str) -> str:
    """Each bin's sum over the window of exp(-(delay - bin)**2 / (2 bandwidth**2)), once for all members."""
    scale = np.float32(1 / (np.sqrt(2) * _PAPER_BANDWIDTH))
    bins = np.linspace(0, PAPER_LONGEST_DELAY, PAPER_BINS, dtype=np.float32) * scale
    delays = g("Reshape", g("Mul", "x", scale), [-1, 1])
    if kernel == "Sub":
        exponents = g("Mul", g("Sub", delays, bins), g("Sub", bins, delays))
    else:
        powers = g("Pad", g("Concat", g("Mul", delays, delays), delays, axis=1), [0, 0, 0, 1], np.float32(1))
        exponents = g("MatMul", powers, np.stack([-np.ones_like(bins), 2 * bins, -(bins**2)]))
    gaussians = g("Reshape", g("Exp", exponents), [-1, window, PAPER_BINS])
    return g("Reshape", g("MatMul", np.ones((1, window), np.float32), gaussians), [-1, PAPER_BINS])
