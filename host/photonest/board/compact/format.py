"""The compact core's capacity and image format, from which both its Verilog and its images are made."""

import zlib
from enum import IntEnum

from photonest.model.word_format import ResultLayout

MAX_PARAMETERS = 3
LAYOUT = ResultLayout(MAX_PARAMETERS)
"""The result beat of every model. The words of parameters that the model lacks are zero."""

TABLE_BITS, WEIGHT_BITS, GAIN_BITS = 8, 8, 17
VALUE_BITS = 13
"""Signed, so a hidden layer's unsigned outputs may have one bit less."""
ROW_BITS, COLUMN_BITS, TABLE_ADDRESS_BITS, WINDOW_ADDRESS_BITS, STEP_BITS = 12, 6, 14, 12, 11
MAX_WINDOW = 2**WINDOW_ADDRESS_BITS
SUM_BITS = TABLE_BITS + WINDOW_ADDRESS_BITS
GROUP_COLUMNS = 8
"""The table columns that are added in one clock."""
LANES = 16
"""The multipliers of the heads. One step of the program reads a row of this many activations."""
DEPENDENCY_STEPS = 14
"""The minimum distance from the step that writes an activation to a step that reads it."""
EXTRA_INPUT_SHIFT = 11
"""A step shifts the length input or a tracked field left by this many bits, before its own right shift."""

SETTING_BITS = {
    "model_id": 32,
    "shortest_window": WINDOW_ADDRESS_BITS + 1,
    "longest_window": WINDOW_ADDRESS_BITS + 1,
    "tick_mask": 31,
    "low_mark_index": 5,
    "high_mark_index": 5,
    "mantissa_bits": 4,
    "min_exponent": 5,
    "last_code": ROW_BITS,
    "bank_size": ROW_BITS,
    "row_count": TABLE_ADDRESS_BITS,
    "last_group": COLUMN_BITS - (GROUP_COLUMNS - 1).bit_length(),
    "last_input_step": STEP_BITS,
    "last_step": STEP_BITS,
    "member_count": 5,
}
"""The words of `Region.SETTINGS` in order, each with its width."""
ENCODER_SETTINGS = tuple(SETTING_BITS)[3:10]
"""Those that define the delay code, from `tick_mask` to `bank_size`."""
CONTROL_BITS = {
    "source": 2,
    "index": COLUMN_BITS,
    "destination": 3,
    "target": COLUMN_BITS + (LANES - 1).bit_length(),
    "shift": 5,
    "magnitude_bits": 4,
    "is_signed": 1,
}
"""The fields of a step's control word, lowest first."""


class Source(IntEnum):
    """What a step adds to its bias."""

    FIRST_ROW = 0
    """The weighted activations of row `index`."""
    NEXT_ROW = 1
    """Likewise, and the sum of the step before."""
    SUM = 2
    """The window's sum of column `index`, times the gain."""
    EXTRA_INPUT = 3
    """The length input if `index` is 0, or else tracked field `index - 1`."""


class Destination(IntEnum):
    """Where a step's rounded and clipped sum goes."""

    NONE = 0
    ACTIVATION = 1
    """`target` is `row * LANES + lane`."""
    LOG_VARIANCE = 2
    MEAN = 3
    """`target` is twice the parameter's index, plus 1 for the first member."""
    DRIFT = 4


class Region(IntEnum):
    """The core's memories of 32-bit words. A wider memory takes several consecutive regions."""

    SETTINGS = 0
    VARIANCES = 1
    LENGTHS = 2
    CONTROL = 3
    BIASES = 4
    WEIGHTS = 5
    TABLE = WEIGHTS + LANES * WEIGHT_BITS // 32


REGION_COUNT = Region.TABLE + GROUP_COLUMNS * TABLE_BITS // 32
OFFSET_BITS = 16
"""An address is `region << OFFSET_BITS | offset`."""


class ModelRegister(IntEnum):
    """Byte offsets on the AXI-Lite port, in addition to `Register`."""

    FORMAT = 0x70
    ADDRESS = 0x74
    DATA = 0x78
    CHECKSUM = 0x7C


_REVISION = 1
"""Raise it with any change of the image's meaning that the constants below do not reflect."""
_FORMAT = (
    (_REVISION, MAX_PARAMETERS, TABLE_BITS, WEIGHT_BITS, GAIN_BITS, VALUE_BITS, GROUP_COLUMNS, LANES),
    (DEPENDENCY_STEPS, EXTRA_INPUT_SHIFT, OFFSET_BITS, SETTING_BITS, CONTROL_BITS),
)
FORMAT_ID = zlib.crc32(repr(_FORMAT).encode())
"""The core reports it, and refuses an image that was made for another."""
