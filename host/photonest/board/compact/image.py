"""The model image: the register writes that load a network into the compact core."""

import zlib
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from photonest.board.compact import format as compact
from photonest.board.compact.capacity import check_capacity, count_column_groups
from photonest.board.compact.format import ModelRegister, Region
from photonest.board.compact.program import Program, Step
from photonest.board.interface import Words
from photonest.model.delay_code import DelayCode
from photonest.model.network import IntegerNetwork
from photonest.support.arrays import Int64Array

Burst = tuple[ModelRegister, Words]
"""Words to write to one register, in order."""
_ABSENT_MARK_INDEX = 31


def build_image(network: IntegerNetwork) -> list[Burst]:
    """Return the writes that load `network`, or raise `PhotonestError` if it exceeds the capacity."""
    check_capacity(network)
    bursts, checksum = [(ModelRegister.FORMAT, _to_words([compact.FORMAT_ID]))], 0
    for region, offset, values in _iterate_segments(network):
        address, words = _to_words([region << compact.OFFSET_BITS | offset]), _to_words(values)
        bursts += [(ModelRegister.ADDRESS, address), (ModelRegister.DATA, words)]
        checksum = zlib.crc32(np.concatenate([~address, words]).astype("<u4").tobytes(), checksum)
    return [*bursts, (ModelRegister.CHECKSUM, _to_words([checksum]))]


def _iterate_segments(network: IntegerNetwork) -> Iterator[tuple[int, int, ArrayLike]]:
    """Yield a region, the offset in it, and the values from there on."""
    steps = Program(network).steps
    settings = _collect_settings(network, len(steps))
    yield Region.SETTINGS, 0, [settings[name] for name in compact.SETTING_BITS]
    # The core indexes this table with the two's complement bits of the log-variance code.
    yield Region.VARIANCES, 0, np.roll(network.variance_table, len(network.variance_table) // 2)
    # The offset is the window length. That of the maximum length wraps to 0.
    lengths = network.length_inputs << compact.GAIN_BITS | network.length_gains
    yield Region.LENGTHS, network.shortest_window, lengths
    yield Region.CONTROL, 0, [_pack_control_word(step) for step in steps]
    yield Region.BIASES, 0, [step.bias for step in steps]
    for index, words in enumerate(_pack_bytes(np.array([step.weights for step in steps]))):
        yield Region.WEIGHTS + index, 0, words
    group_count = count_column_groups(network)
    table = np.pad(network.table, ((0, 0), (0, -network.column_count % compact.GROUP_COLUMNS)))
    for index, words in enumerate(_pack_bytes(np.vstack(np.hsplit(table, group_count)))):
        yield Region.TABLE + index, 0, words


def compute_encoder_settings(code: DelayCode) -> dict[str, int]:
    """Return the value of each of `ENCODER_SETTINGS`."""
    return {
        "tick_mask": code.max_ticks,
        "low_mark_index": code.tick_bits if code.mark_bits > 0 else _ABSENT_MARK_INDEX,
        "high_mark_index": code.tick_bits + 1 if code.mark_bits > 1 else _ABSENT_MARK_INDEX,
        "mantissa_bits": code.mantissa_bits,
        "min_exponent": code.shift + code.mantissa_bits,
        "last_code": code.size - 1,
        "bank_size": code.size,
    }


def _collect_settings(network: IntegerNetwork, step_count: int) -> dict[str, int]:
    return compute_encoder_settings(network.code) | {
        "model_id": network.design_id,
        "shortest_window": network.shortest_window,
        "longest_window": network.longest_window,
        "row_count": network.code.row_count,
        "last_group": count_column_groups(network) - 1,
        "last_input_step": network.input_count - 1,
        "last_step": step_count - 1,
        "member_count": len(network.members),
    }


def _pack_control_word(step: Step) -> int:
    word = 0
    for name, bits in reversed(compact.CONTROL_BITS.items()):
        word = word << bits | int(getattr(step, name))
    return word


def _pack_bytes(rows: Int64Array) -> Words:
    """Pack each four signed bytes of a row into a word, and return words x rows."""
    return np.ascontiguousarray(rows, np.int8).view("<u4").T


def _to_words(values: ArrayLike) -> Words:
    return np.asarray(values, np.int64).astype(np.uint32)
