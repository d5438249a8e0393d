"""Runtime faults of a board. A reload may clear any of them."""

from photonest.board.interface import PacketError
from photonest.support.errors import PhotonestError


class DeadlineError(PhotonestError):
    """The DMA start or a response timed out."""


class DmaError(PhotonestError):
    """The DMA reported an error or stopped."""


class LinkError(PhotonestError):
    """A read or write of the serial port failed."""


class WrongDesignError(PhotonestError):
    """The bitstream was not built from this model."""


class WrongResultError(PhotonestError):
    """The response passed the transport checks, but differs from the reference."""


FAULTS = (DeadlineError, DmaError, LinkError, PacketError, WrongDesignError, WrongResultError)
