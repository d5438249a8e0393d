"""Compares the constants of each stage with the bundle's.

Results alone cannot expose every altered constant: a weight into an inactive neuron affects none.
"""

import numpy as np
from numpy.typing import ArrayLike

from photonest.firmware.csim import CSimulation
from photonest.model.network import IntegerNetwork
from photonest.quantization.qonnx_file import get_convolution_names

Constants = dict[str, ArrayLike]


def collect_network_constants(network: IntegerNetwork) -> Constants:
    """Return the constants by firmware label, with weights in the firmware's order: inputs x outputs."""
    code = network.code
    constants: Constants = {
        "table": network.table,
        "mark field": [code.tick_bits, code.mark_bits] if code.mark_bits else [],
        "input fields": np.column_stack([code.input_fields, network.tracked_input_shifts]),
        "length gains": network.length_gains,
        "length inputs": network.length_inputs,
        "feature shifts": network.feature_shifts,
        "feature bias": network.feature_bias_or_zeros,
        "opening features": network.opening_features,
        "variance table": network.variance_table,
    }
    names = [*get_convolution_names(len(network.convolutions)), *network.head_names]
    chains = [*((layer,) for layer in network.convolutions), *network.heads]
    for name, chain in zip(names, chains, strict=True):
        for index, layer in enumerate(chain):
            constants[f"{name} layer {index} weights"] = layer.weights.T
            constants[f"{name} layer {index} bias"] = layer.bias
    sizes = [network.shortest_window, network.longest_window, network.word_count]
    return constants | {"sizes": sizes, "design ID": network.design_id}


def find_altered_constants(
    network: IntegerNetwork, artifact: IntegerNetwork | CSimulation
) -> tuple[int, str | None]:
    """Return the number of constants of `artifact` that differ from `network`, and describe the first."""
    arrays, files = {}, {}
    if isinstance(artifact, CSimulation):
        for label, array in artifact.constants.items():
            arrays[label], files[label] = array.values, f" ({array.file})"
    else:
        arrays = {label: np.ravel(values) for label, values in collect_network_constants(artifact).items()}
    count, message = 0, None
    for label, values in collect_network_constants(network).items():
        expected, actual = np.ravel(values), arrays.get(label, np.empty(0))
        location = label + files.get(label, "")
        if len(expected) != len(actual):
            count += len(expected)
            message = message or f"{location} has {len(actual)} values, but the bundle has {len(expected)}"
        elif len(indices := np.flatnonzero(expected != actual)):
            count += len(indices)
            index = indices[0]
            entry = f"{location}, entry {index}, is {actual[index]:.15g}"
            message = message or f"{entry}, but the bundle has {expected[index]}"
    return count, message
