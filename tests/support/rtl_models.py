"""Small models that reach every part of the Verilog core."""

from photonest.model.delay_code import DelayCode
from random_models import make_random_network

SMALL_CODE = DelayCode(shift=7, mantissa_bits=3, octaves=4)


def make_convolving_network():
    """Convolutions, several lengths and parameters, all kinds of feature, head ranges, marks and tracking."""
    return make_random_network(
        3,
        windows=(4, 30),
        parameters=2,
        members=2,
        columns=2,
        member_columns=1,
        convolutions=((3, 2), (1, 2), (2, 4)),
        opening=1,
        hidden=(),
        code=SMALL_CODE,
        weight_bits=4,
        mark_bits=2,
        tracked_count=1,
    )


def make_small_compact_network(seed=4):
    """A short image and program, with the three parameters of the compact core's own result layout."""
    shape = {"windows": (3, 6), "parameters": 3, "members": 1, "columns": 2, "hidden": ()}
    return make_random_network(seed, **shape, code=DelayCode(shift=9, mantissa_bits=2, octaves=3))
