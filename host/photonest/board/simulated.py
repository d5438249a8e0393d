"""The ports of a simulated core that runs as a child process.

Both simulations speak one protocol of little-endian 32-bit words on their standard input and output:

    request             reply
    1, offset, value    none
    2, offset           value
    3, n, n words       m, m words

The child reads a complete request before it replies, and exits at end of input.
"""

import contextlib
import os
import subprocess
import weakref
from collections.abc import Sequence

import numpy as np

from photonest.board.interface import START, Register, Words
from photonest.support.errors import PhotonestError

_WRITE, _READ, _PACKET = 1, 2, 3
_WORD = np.dtype("<u4")


class PipedCore:
    """A `Core` in a child process that `command` starts."""

    def __init__(self, command: Sequence[str | os.PathLike[str]]) -> None:
        self.command = [os.fspath(part) for part in command]
        self._child = subprocess.Popen(self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._child.stdin and self._child.stdout
        self._requests, self._replies = self._child.stdin, self._child.stdout
        self._finalizer = weakref.finalize(self, _terminate_process, self._child)

    def write(self, offset: int, value: int) -> None:
        """Write the 32-bit `value` to the register at byte `offset`."""
        self._send_request([_WRITE, offset, value])

    def write_burst(self, offset: int, values: Words) -> None:
        """Write each of `values` to the register at byte `offset`, in order."""
        self._send_request(np.column_stack(np.broadcast_arrays(_WRITE, int(offset), values)).ravel())

    def read(self, offset: int) -> int:
        """Return the value of the register at byte `offset`."""
        self._send_request([_READ, offset])
        return int(self._receive_words(1)[0])

    def exchange(self, words: Words) -> Words:
        """Start the core, send the packet `words` (uint32) and return the response, with its trailer."""
        self.write(Register.CONTROL, START)
        return self.transfer(words)

    def transfer(self, words: Words) -> Words:
        """`exchange` on the streams alone, for a core that the caller has started."""
        self._send_request([_PACKET, len(words)], words)
        return self._receive_words(int(self._receive_words(1)[0]))

    def close(self) -> None:
        self._finalizer()

    def _send_request(self, *parts: Sequence[int] | Words) -> None:
        # All parts are checked first, since half a request would desynchronize the child.
        arrays = [np.asarray(part) for part in parts]
        for array in arrays:
            if array.size and not (array.dtype.kind in "iu" and 0 <= array.min() <= int(array.max()) < 2**32):
                raise PhotonestError(f"offsets, values and words must be integers in 0..2**32 - 1: {array}")
        try:
            for array in arrays:
                self._requests.write(array.astype(_WORD, copy=False).tobytes())
            self._requests.flush()
        except BrokenPipeError:
            raise self._make_exit_error() from None

    def _receive_words(self, count: int) -> Words:
        reply = self._replies.read(count * _WORD.itemsize)
        if len(reply) < count * _WORD.itemsize:
            raise self._make_exit_error()
        return np.frombuffer(reply, dtype=_WORD).astype(np.uint32)

    def _make_exit_error(self) -> PhotonestError:
        status = self._child.wait()
        return PhotonestError(f"simulated core {self.command[0]} exited with status {status} before replying")


def _terminate_process(child: subprocess.Popen[bytes]) -> None:
    # Leaving the block closes the pipes and reaps the child, which has no persistent state.
    with contextlib.suppress(BrokenPipeError), child:
        child.kill()
