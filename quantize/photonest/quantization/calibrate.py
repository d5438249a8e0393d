"""Post-training quantization: rounds a float ensemble to the initial integer network."""

import math
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from photonest.datasets.windows import Windows
from photonest.model.network import Head, IntegerNetwork, Layer
from photonest.model.word_format import DRIFT_SCORE_PER_WORD, LOG_VARIANCE_CODE_SHIFT, OUTPUT_BITS, OUTPUT_ONE
from photonest.networks.ensemble import Ensemble
from photonest.networks.heads import BatchedHeads
from photonest.networks.table import FEATURE_RANGE
from photonest.quantization import scales
from photonest.quantization.convolution import round_convolution
from photonest.support.arrays import Float64Array, Int64Array
from photonest.training.data import TrainingData
from photonest.training.fit import FloatModel

_SAMPLE_WINDOWS = 8192


@torch.no_grad()
def round_ensemble(model: FloatModel, data: TrainingData) -> IntegerNetwork:
    experiment, ensemble, code = model.experiment, model.ensemble, model.code
    rng = experiment.create_rng("calibration")
    nominal, anomalous = data.draw_both(_SAMPLE_WINDOWS, _SAMPLE_WINDOWS, rng)
    lengths = np.arange(experiment.shortest_window, experiment.longest_window + 1)
    has_length = len(lengths) > 1
    bits, table_bits = experiment.activation_bits, experiment.file.bits.table
    # A ReLU leaves a feature's sign bit unused.
    feature_bits = bits + ensemble.rectified
    feature_step = FEATURE_RANGE / 2 ** (feature_bits - 1)

    round_features = _FEATURE_ROUNDERS[experiment.file.network.kind]
    fields, steps = round_features(model, nominal, anomalous, lengths, feature_step)
    shared_count, inputs = len(steps) - experiment.file.drift.columns, ensemble.compute_member_inputs(nominal)

    ends = np.cumsum(ensemble.member_columns).tolist()
    ranges = list(pairwise([0, *ends])) or [(0, shared_count)] * experiment.file.network.members
    ranges.append((shared_count * ensemble.rectified, len(steps)))
    input_count = len(steps) + ensemble.window_input_count
    window_input_steps = [feature_step] * ensemble.window_input_count
    input_steps = [np.append(steps[start:stop], window_input_steps) for start, stop in ranges]
    options: dict[str, Any] = {"bits": bits, "weight_bits": experiment.file.bits.weights}
    integer_inputs = None
    if experiment.file.network.kind == "table":
        integer_inputs = np.rint(inputs[0].double().numpy() / feature_step)
        sums = nominal.sum_rows(fields["table"][:, :shared_count].astype(np.float32)).astype(np.float64)
        scaled_sums = sums * fields["length_gains"][nominal.lengths - lengths[0], None]
        features = scaled_sums / 2.0 ** fields["feature_shifts"][:shared_count]
        integer_inputs[:, :shared_count] = scales.to_words(features, feature_bits)
    members = [
        head
        for group, span, samples in zip(ensemble.members.groups, ensemble.members.spans, inputs, strict=True)
        for head in _round_heads(
            group, samples, input_steps[span.start : span.stop], integer_inputs=integer_inputs, **options
        )
    ]
    drift_inputs = ensemble.compute_drift_inputs(nominal, anomalous)
    [drift_head] = _round_heads(ensemble.drift_head, drift_inputs, input_steps[-1:], **options)
    if not data.anomalous:
        drift_head = tuple(replace(x, weights=0 * x.weights, bias=0 * x.bias) for x in drift_head)

    if ensemble.rectified:
        fields |= {"rectified_features": shared_count, "feature_ranges": tuple(ranges)}
    else:
        input_indices = [*range(shared_count), *range(len(steps), input_count)]
        members = [_expand_head_inputs(head, input_indices, input_count) for head in members]
        if ensemble.posterior is not None:
            [head] = _round_heads(ensemble.posterior, inputs[0], input_steps[:1], **options)
            fields["posterior"] = _expand_head_inputs(head, input_indices, input_count)
    length_inputs = has_length * ensemble.compute_length_inputs(lengths) / feature_step
    return IntegerNetwork(
        code=code,
        table_bits=table_bits,
        shortest_window=experiment.shortest_window,
        length_inputs=scales.to_words(length_inputs, feature_bits),
        feature_bits=feature_bits,
        members=tuple(members),
        drift_head=drift_head,
        variance_table=_compute_variance_table(ensemble),
        **fields,
    )


def _round_table(
    model: FloatModel, nominal: Windows, anomalous: Windows, lengths: Int64Array, feature_step: float
) -> tuple[dict[str, Any], Float64Array]:
    """The network's fields from the table to the features, and each feature's step."""
    experiment, ensemble, code, has_length = model.experiment, model.ensemble, model.code, len(lengths) > 1
    bits, table_bits = experiment.activation_bits, experiment.file.bits.table
    gain_times_length = (2**scales.GAIN_BITS if has_length else 1) * math.sqrt(lengths[0] * lengths[-1])
    tables = [ensemble.compute_per_delay_table(), ensemble.drift_table.compute_standardized()]
    float_table = torch.cat(tables, dim=1).double().numpy()
    shared_count = float_table.shape[1] - experiment.file.drift.columns
    ones = np.ones((_SAMPLE_WINDOWS, 1), dtype=np.float32)
    code_counts = nominal.scatter_rows(ones, code.row_count)[:, 0].astype(float)
    steps, centers = np.full(float_table.shape[1], feature_step), np.zeros(float_table.shape[1])
    if ensemble.rectified:
        inputs = ensemble.compute_member_inputs(nominal)
        features = [x[:, : x.shape[1] - has_length].numpy() for group in inputs for x in group]
        feature_spans = np.concatenate([np.quantile(x, scales.UNCLIPPED_FRACTION, axis=0) for x in features])
        centers[:shared_count] = code_counts @ float_table[:, :shared_count] / code_counts.sum()
        table_steps = np.abs(float_table - centers).max(axis=0) / (gain_times_length * 2 ** (table_bits - 1))
        steps[:shared_count] = np.maximum(feature_spans / (2**bits - 1), table_steps[:shared_count]) + 1e-30

    # Each column gets the largest shift, and so the finest table, that its values allow.
    unshifted = (float_table - centers) / (steps * gain_times_length)
    # The error of a code that recurs within a window adds up coherently.
    coherent_counts = code_counts * (1 + code_counts / _SAMPLE_WINDOWS)
    importance = np.tile(coherent_counts + 1e-4 * code_counts.mean(), (len(steps), 1))
    importance[shared_count:] += anomalous.scatter_rows(ones, code.row_count)[:, 0]
    columns = zip(unshifted.T, importance, strict=True)
    shifts = np.array([scales.find_best_shift(*column, table_bits) for column in columns])
    if ensemble.rectified:
        table = scales.to_words(unshifted * 2.0**shifts, table_bits)
    else:
        faults = anomalous if ensemble.drift_table.batches_seen else None
        curvature = _compute_feature_curvature(ensemble, nominal, faults, shared_count, len(steps))
        word_curvature = curvature / np.outer(2.0**shifts, 2.0**shifts)
        table = scales.round_with_feedback(unshifted * 2.0**shifts, word_curvature, table_bits)

    gains = np.rint(gain_times_length / lengths).astype(np.int64)
    fields: dict[str, Any] = {"table": table, "length_gains": gains, "feature_shifts": shifts}
    if ensemble.rectified:
        # The bias also compensates the mean rounding error of the table.
        bias = centers / steps * 2.0**shifts - gain_times_length * (code_counts @ table / code_counts.sum())
        fields["feature_bias"] = scales.to_words(bias * (np.arange(len(bias)) < shared_count), 32)
    return fields, steps


@torch.enable_grad()
def _compute_feature_curvature(
    ensemble: Ensemble, nominal: Windows, anomalous: Windows | None, shared_count: int, feature_count: int
) -> Float64Array:
    """Features x features: the Fisher matrix of the estimates and of the drift head's classification.

    The members read the first `shared_count` features. `anomalous` is None if the drift head is untrained.
    """
    curvature = np.zeros((feature_count, feature_count))

    def add_outer_products(outputs: torch.Tensor, inputs: torch.Tensor, count: int) -> None:
        [gradients] = torch.autograd.grad(outputs.sum(), inputs, retain_graph=True)
        rows = gradients[:, :count].double().numpy()
        curvature[:count, :count] += rows.T @ rows / len(rows)

    inputs = ensemble.compute_member_inputs(nominal)[0].detach().requires_grad_()
    means, variances = ensemble.compute_mixture(ensemble.members([inputs] * len(ensemble.members.groups)))
    for standardized_means in (means * variances.detach().rsqrt()).T:
        add_outer_products(standardized_means, inputs, shared_count)
    if anomalous is not None:
        inputs = ensemble.compute_drift_inputs(nominal, anomalous).detach().requires_grad_()
        scores = ensemble.drift_head(inputs) * (OUTPUT_ONE * DRIFT_SCORE_PER_WORD)
        add_outer_products(scores / (2 * torch.cosh(scores.detach() / 2)), inputs, feature_count)
    return curvature


_FEATURE_ROUNDERS = {"table": _round_table, "histogram": _round_table, "convolution": round_convolution}
"""For each `network.kind`, the function that rounds the layers before the heads."""


def _compute_variance_table(ensemble: Ensemble) -> Int64Array:
    step = 2**LOG_VARIANCE_CODE_SHIFT
    centers = (torch.arange(-OUTPUT_ONE, OUTPUT_ONE, step) + step // 2).double()
    variances = ensemble.decode_log_variance(centers / OUTPUT_ONE).exp() * OUTPUT_ONE**2
    return np.rint(variances.numpy()).astype(np.int64)


def _round_heads(
    heads: BatchedHeads,
    inputs: torch.Tensor,
    input_steps: list[Float64Array],
    bits: int,
    weight_bits: int,
    integer_inputs: Float64Array | None = None,
) -> list[Head]:
    """`integer_inputs` (windows x inputs) come from the integer table. None rounds `inputs` instead."""
    activations = [layer.double().numpy() for layer in heads.compute_activations(inputs)]
    rounded_heads = []
    for index, steps in enumerate(input_steps):
        layers: list[Layer] = []
        samples = (inputs[index] if inputs.ndim == 3 else inputs).T.double().numpy() / steps[:, None]
        words = np.rint(samples) if integer_inputs is None else integer_inputs.T
        for depth, outputs in enumerate(activations):
            is_last = depth == len(activations) - 1
            scale = heads.output_scale if is_last else 1.0
            weights = scale * heads.weights[depth][index].double().numpy() * steps
            bias = scale * heads.biases[depth][index, :, 0].double().numpy()
            if is_last:
                steps = np.full(len(bias), 1 / OUTPUT_ONE)
                importance = samples.var(axis=1)
                shift = scales.find_best_shift(weights / steps[:, None], importance, weight_bits, range(25))
            else:
                steps, shift = scales.choose_hidden_steps(weights, outputs[index], bits, weight_bits)
            scaled = weights / steps[:, None] * 2.0**shift
            quantized, offsets = _round_weights(scaled, samples, words, weight_bits)
            bias = np.rint(bias / steps * 2.0**shift + offsets)
            output_bits = OUTPUT_BITS if is_last else bits
            layers.append(Layer(quantized, bias.astype(np.int64), weight_bits, shift, output_bits, is_last))
            samples = outputs[index] / steps[:, None]
            words = np.rint((quantized @ words + bias[:, None]) / 2.0**shift).clip(0, 2**bits - 1)
        rounded_heads.append(tuple(layers))
    return rounded_heads


def _round_weights(
    weights: Float64Array, float_inputs: Float64Array, integer_inputs: Float64Array, bits: int
) -> tuple[Int64Array, Float64Array]:
    """Return integer weights and bias offsets that turn `integer_inputs` into `weights @ float_inputs`.

    The inputs are inputs x windows. A least-squares refit first undoes the errors of the earlier layers.
    """
    centered = integer_inputs - integer_inputs.mean(axis=1, keepdims=True)
    covariance, residuals = centered @ centered.T, weights @ (float_inputs - integer_inputs)
    corrections = np.linalg.solve(scales.add_damping(covariance), centered @ residuals.T).T
    words = scales.round_with_feedback(weights + corrections * (weights != 0), covariance, bits)
    return words, weights @ float_inputs.mean(axis=1) - words @ integer_inputs.mean(axis=1)


def _expand_head_inputs(head: Head, input_indices: list[int], input_count: int) -> Head:
    first_layer = head[0]
    weights = np.zeros((len(first_layer.bias), input_count), dtype=np.int64)
    weights[:, input_indices] = first_layer.weights
    return (replace(first_layer, weights=weights), *head[1:])
