"""For any TCP input, a run produces finite rows or raises `PhotonestError`."""

import socket
import struct
from contextlib import closing, suppress

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mutations import configure_fuzzing
from photonest.live import protocol
from photonest.live.session import LiveRun
from photonest.live.tcp import LOOPBACK, TcpListener, parse_address
from photonest.model.reference import Reference
from photonest.streaming.status import Status
from photonest.support.errors import PhotonestError
from random_models import make_random_bundle

BUNDLE = make_random_bundle(lifetime_s=26e-9, windows=(2, 2), members=1, hidden=(3,))
EXTREMES = [
    protocol.CHANNEL_COUNT + 1,
    protocol.END,
    protocol.UNPLACED_LOSS,
    protocol.GAP,
    protocol.GAP + 2**47,
    protocol.END + 2**48,
    -1,
    0,
    2**63 - 1,
]


@configure_fuzzing(150)
@given(
    tick_s=st.sampled_from([1e-12, 1e-12, 0, -1e-12, 5e-324, 1e300, np.inf, np.nan]),
    replacements=st.dictionaries(st.integers(0, 11), st.sampled_from(EXTREMES), max_size=3),
    removed_bytes=st.just(0) | st.integers(0, 110),
)
def test_any_stream_gives_finite_rows_or_is_rejected(tick_s, replacements, removed_bytes):
    words = [replacements.get(index, 100_000 * index) for index in range(12)]
    data = protocol.MAGIC + struct.pack("<d13q", tick_s, *words, protocol.END)
    batches = []
    with closing(TcpListener(0)) as listener, suppress(PhotonestError):
        with socket.create_connection((LOOPBACK, listener.port)) as sender:
            sender.sendall(data[: len(data) - removed_bytes])
        backend = Reference(BUNDLE.network)
        result = LiveRun(BUNDLE, listener, backend=backend, callback=batches.append, reconnect=1e-3).run()
        assert result.photons <= 12
    for estimates in batches:
        has_estimate = estimates.status != Status.SILENT
        assert np.isfinite(estimates.means[has_estimate]).all()
        assert np.isfinite(estimates.time[has_estimate]).all()
    assert not batches or 0 <= tick_s < np.inf


@configure_fuzzing(200)
@given(st.lists(st.sampled_from(["tcp:", "//", ":", "[", "]", "::1", "h", "5555", "99999", "٣", "-", "@"])))
def test_any_address_has_a_port_or_is_rejected(parts):
    with suppress(PhotonestError):
        host, port = parse_address("".join(parts))  # It is only parsed.
        assert host
        assert 0 <= port < 2**16
