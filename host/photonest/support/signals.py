"""Handling of termination signals."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def handle_stop_signals(stop: Callable[[], None] | None = None) -> Iterator[None]:
    """Call `stop` on the first SIGINT, SIGTERM or SIGHUP.

    A second signal, or the first if `stop` is None, raises `KeyboardInterrupt`.
    """

    def handle_signal(signum: int, frame: object) -> None:
        nonlocal stop
        callback, stop = stop, None
        if callback is None:
            raise KeyboardInterrupt
        callback()

    signums = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    # Under nohup, SIGHUP must remain ignored.
    handlers = {n: signal.signal(n, handle_signal) for n in signums if signal.getsignal(n) != signal.SIG_IGN}
    try:
        yield
    finally:
        for signum, handler in handlers.items():
            signal.signal(signum, handler)
