"""User-facing exceptions. The command line prints their message without a traceback."""

import math
from collections.abc import Iterator
from contextlib import contextmanager


class PhotonestError(Exception):
    """A problem that the user can fix. The message names the cause and, where there is one, the remedy."""


class BadDataError(PhotonestError):
    """Invalid input data. The message gives the position in the data, but not the file name."""


class ChannelSelectionError(BadDataError):
    """The selected channels are not the expected ones, which invalidates any rows computed from them."""


@contextmanager
def prefix_data_errors(input_name: str) -> Iterator[None]:
    """Prefix the message of a `BadDataError` with `input_name`."""
    try:
        yield
    except BadDataError as error:
        error_type = ChannelSelectionError if isinstance(error, ChannelSelectionError) else BadDataError
        raise error_type(f"{input_name}: {error}") from error


def describe_bad_delay(value: float) -> str:
    """Return the error message for a NaN, infinite or negative delay `value`."""
    defect = "NaN" if math.isnan(value) else f"{'infinite' if math.isinf(value) else 'negative'} ({value:g})"
    return f"the delay is {defect}. A delay is the time from one photon to the next: finite, and 0 or more"
