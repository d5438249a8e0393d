"""Valid models at the edges of what the integer model allows, and build directorys for any model."""

from dataclasses import replace
from itertools import product

import numpy as np

from photonest.model.delay_code import DelayCode
from photonest.model.network import Layer
from random_models import make_network_bundle, make_random_head, make_random_network


def make_edge_case_network():
    """Several lengths, three parameters, and heads that differ in depth, width and bits."""
    rng = np.random.default_rng(5)
    code = DelayCode(shift=0, mantissa_bits=2, octaves=28)
    base = make_random_network(
        5, windows=(1, 37), parameters=3, members=1, columns=3, code=code, table_bits=10, activation_bits=9
    )
    unshifted = Layer(rng.integers(-2, 2, (6, 4)), np.zeros(6, np.int64), 2, 0, 12, signed=True)
    # Weights of exactly 1.0 with no bias are what a converter might optimize away.
    ones = Layer(np.full((1, 4), 4), np.zeros(1, np.int64), 4, 2, 9, signed=False)
    wide_sums = Layer(np.full((1, 1), -(2**15)), np.array([2**22]), 16, 13, 12, signed=True)
    # The first eight codes drive the features into every corner of their range.
    table = np.vstack([list(product((-512, 511), repeat=3)), base.table[8:]])
    return replace(
        base,
        table=table,
        members=(make_random_head(rng, (4, 5, 6), 7, 9, 3), (unshifted,)),
        drift_head=(ones, wide_sums),
        feature_shifts=np.array([0, *base.feature_shifts[1:]]),
    )


def make_edge_case_convolutions(mark_bits=0, tracked_count=0):
    """Several lengths, odd channel counts, a kernel of one, opening features, and overlapping ranges."""
    rng = np.random.default_rng(6)
    shape = {"windows": (6, 41), "members": 3, "columns": 3, "hidden": (4,), "table_bits": 10}
    code = DelayCode(shift=8, mantissa_bits=2, octaves=4, mark_bits=mark_bits, tracked_count=tracked_count)
    fields = len(code.input_fields)
    base = make_random_network(6, **shape, code=code, convolutions=((3, 19), (1, 5), (4, 17)), opening=3)
    *first_layers, last = base.convolutions
    return replace(
        base,
        convolutions=(*first_layers, replace(last, bits=9, shift=last.shift - 1)),
        feature_bias=2 * base.feature_bias,
        rectified_features=4,
        feature_ranges=((2, 9), (0, 17), (2, 9), (16, 17)),
        members=(
            make_random_head(rng, (8 + fields, 3, 2), 6, 8, 8),
            base.members[0],
            make_random_head(rng, (8 + fields, 2), 5, 8, 8),
        ),
        drift_head=make_random_head(rng, (2 + fields, 2, 1), 6, 8, 8),
    )


def make_small_paper_network():
    """The paper's form: each member has rectified features of its own."""
    return make_random_network(8, members=3, columns=23, member_columns=7, hidden=(6, 5), weight_bits=8)


def make_longest_network():
    """The longest window with the widest table, gains and shifts, one member and eight parameters."""
    code = DelayCode(shift=12, mantissa_bits=0, octaves=0)
    base = make_random_network(
        7, windows=(16_380, 16_384), parameters=8, members=1, columns=2, hidden=(), code=code, table_bits=10
    )
    return replace(
        base,
        table=np.array([[-512, 511], [511, -512]]),
        length_gains=np.array([1, 2**23, 12_345_677, 2**24 - 2, 2**24 - 1]),
        feature_shifts=np.array([39, 48]),
    )


def make_bundle(network):
    base = make_network_bundle(network)
    parameters = tuple(replace(base.parameters[0], name=f"p{i}") for i in range(network.parameter_count))
    return replace(base, parameters=parameters)


def write_build_directory(network, directory):
    from photonest.firmware.convert import write_firmware
    from photonest.model.serialization import save_bundle
    from photonest.quantization.export import export_model
    from photonest.quantization.layers import QuantizedNetwork, save_module

    module = QuantizedNetwork(network)
    save_bundle(make_bundle(network), directory / "model.photonest")
    save_module(module, directory / "brevitas.pt")
    export_model(module, directory / "model.onnx")
    write_firmware(directory / "model.onnx", directory / "firmware")
    return directory
