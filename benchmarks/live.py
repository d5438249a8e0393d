"""Live input: loss on a loopback stream, and the time from a window's last photon to its callback.

python benchmarks/live.py [--seconds 60] [--rate 10e6] [--format csv]
"""

import argparse
import multiprocessing
import socket
import tempfile
import time
from pathlib import Path

import numpy as np
from inputs import LIFETIME, WINDOW, draw_delays, to_tags
from timing import describe_machine, format_markdown_table

from photonest.api import Estimator, LiveRun
from photonest.live import protocol
from photonest.live.tcp import LOOPBACK, TcpListener

MODEL_OPTIONS = {"model": "tls", "lifetime": LIFETIME, "unit": "ps"}
BATCH_S = 0.005
WARM_UP_COUNT = 200
# The sender is a separate process, like a time tagger's program, and reads the same clock.
SPAWN_CONTEXT = multiprocessing.get_context("spawn")


def draw_window_tags(window_count):
    return to_tags(draw_delays(1 + window_count * WINDOW))


def connect_sender(port):
    connection = socket.create_connection((LOOPBACK, port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def send_stream(port, tags, seconds, result_queue):
    """Send `tags` every `BATCH_S` for `seconds`. The maximum lateness reveals back pressure."""
    batch_count, max_lag_s = round(seconds / BATCH_S), 0.0
    with connect_sender(port) as connection:
        start = time.perf_counter()
        for batch in range(batch_count):
            due_time = start + batch * BATCH_S
            time.sleep(max(due_time - time.perf_counter(), 0))
            connection.sendall(tags + batch * tags[-1])
            max_lag_s = max(max_lag_s, time.perf_counter() - due_time)
        connection.sendall(protocol.encode_notice(protocol.END))
        result_queue.put((batch_count * len(tags), time.perf_counter() - start, max_lag_s))


def send_windows(port, tags, result_queue):
    send_times = []
    with connect_sender(port) as connection:
        connection.sendall(tags[:1])
        for window in tags[1:].reshape(-1, WINDOW):
            time.sleep(0.001)
            send_times.append(time.perf_counter())
            connection.sendall(window)
        connection.sendall(protocol.encode_notice(protocol.END))
    result_queue.put(send_times)


def run_over_tcp(send, arguments, **options):
    listener, result_queue = TcpListener(0), SPAWN_CONTEXT.Queue()
    run = LiveRun(source=listener, input_format="int64", timeout="60s", **MODEL_OPTIONS, **options)
    sender = SPAWN_CONTEXT.Process(target=send, args=(listener.port, *arguments, result_queue), daemon=True)
    sender.start()
    return run.run(), result_queue.get()


def measure_latency_in_process(tags):
    callback_times, feed_times = [], []
    estimator = Estimator(**MODEL_OPTIONS, callback=lambda rows: callback_times.append(time.perf_counter()))
    estimator.feed_tags(tags[:1])
    for window in tags[1:].reshape(-1, WINDOW):
        feed_times.append(time.perf_counter())
        estimator.feed_tags(window)
    return np.subtract(callback_times, feed_times)


def measure_latency_over_tcp(tags):
    callback_times = []

    def record_time(rows):
        callback_times.extend([time.perf_counter()] * len(rows))

    _, send_times = run_over_tcp(send_windows, [tags], callback=record_time)
    return np.subtract(callback_times, send_times)


def measure_sustained_stream(rate, duration_s, suffix):
    """Return table cells for a stream of `rate` tags per second, and whether every photon was estimated."""
    # The sender repeats one batch, so stratify it: the slow monitor would accumulate its sampling error.
    quantiles = np.sort(draw_delays(100 * round(rate * BATCH_S)))[50::100]
    tags = to_tags(np.random.default_rng(0).permutation(quantiles))
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory, f"run.{suffix}")
        result, (sent_count, seconds, max_lag_s) = run_over_tcp(
            send_stream, [tags, duration_s], output=output
        )
    cells = {
        "seconds": f"{seconds:.1f}",
        "million tags a second": f"{sent_count / seconds / 1e6:.2f}",
        "sent": f"{sent_count:,}",
        "estimated": f"{result.photons:,}",
        "lost": f"{result.lost:,}",
        f"rows of {suffix}": f"{result.windows:,}",
        "gaps": str(result.windows_by_status["gap"]),
        "`drift` rows": f"{result.windows_by_status['drift']:,}",
        "sender's worst delay (ms)": f"{max_lag_s * 1e3:.0f}",
    }
    return cells, result.photons == sent_count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--rate", type=float, default=10e6, help="tags a second")
    parser.add_argument("--format", choices=["csv", "jsonl", "h5"], default="csv")
    options = parser.parse_args()
    print(describe_machine(), end="\n\n")

    latencies = {
        "in process, windows back to back": measure_latency_in_process(draw_window_tags(50_000)),
        "over loopback TCP, a window each ms": measure_latency_over_tcp(draw_window_tags(3000)),
    }
    rows = [
        [name, *(f"{value * 1e6:.1f}" for value in np.percentile(times[WARM_UP_COUNT:], [50, 99]))]
        for name, times in latencies.items()
    ]
    header = ["last photon to callback", "median (µs)", "99th percentile (µs)"]
    print(format_markdown_table(header, rows), end="\n\n")

    cells, is_lossless = measure_sustained_stream(options.rate, options.seconds, options.format)
    print(format_markdown_table(list(cells), [list(cells.values())]))
    if not is_lossless:
        raise SystemExit("the stream lost photons")


if __name__ == "__main__":
    main()
