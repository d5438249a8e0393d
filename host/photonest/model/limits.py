"""Size limits of the integer network, which keep the back ends from overflowing."""

MAX_WINDOW = 16_384
MAX_MEMBERS = 16
MAX_PARAMETERS = 8
MAX_TABLE_BITS = 10
MAX_COLUMNS = 8192
MAX_CONVOLUTIONS = 4
MAX_KERNEL = 16
MAX_CHANNELS = 256
MAX_MARK_BITS = 2
MAX_TRACKED = 1
MAX_RESULT_WORDS = 32
"""The 1,024 bits of the widest DMA stream."""
MIN_KNOTS = 4
MAX_KNOTS = 2 * (MAX_RESULT_WORDS - 4)
