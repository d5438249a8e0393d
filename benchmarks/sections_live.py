"""Photons over loopback TCP, beside a socket that only receives them."""

import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import live
import numpy as np
from inputs import LIFETIME, WINDOW, draw_delays, to_tags
from measure import COMMAND, measure_best, measure_command, measure_once
from sections_host import BASE_COUNT, SMALL_COUNT, compute_histogram
from tables import format_duration

from photonest.api import LiveRun
from photonest.live import protocol
from photonest.live.tcp import LOOPBACK, TcpListener

BARE_SOCKET = "a socket that only receives"


def _send_tags(tags, port):
    with live.connect_sender(port) as connection:
        connection.sendall(tags)
        connection.sendall(protocol.encode_notice(protocol.END))


def _receive_on_bare_socket(tags):
    buffer = bytearray(2**20)
    with socket.create_server((LOOPBACK, 0)) as server, ThreadPoolExecutor(1) as pool:
        pool.submit(_send_tags, tags, server.getsockname()[1])
        with server.accept()[0] as connection:
            while connection.recv_into(buffer):
                pass


def _measure_in_python(tags, output):
    listener = TcpListener(0)
    run = LiveRun(source=listener, output=output, input_format="int64", wait=True, **live.MODEL_OPTIONS)

    def receive_tags():
        with ThreadPoolExecutor(1) as pool:
            pool.submit(_send_tags, tags, listener.port)
            if (photon_count := run.run().photons) != len(tags):
                raise RuntimeError(f"{photon_count} of {len(tags)} photons were estimated")

    cost = measure_once(receive_tags)
    output.unlink()
    return cost


def _measure_as_command(tags, output):
    def send_to_announced_port(stderr):
        if not (match := re.search(r"tcp://[\d.]+:(\d+)", line := stderr.readline())):
            raise RuntimeError(line)
        _send_tags(tags, int(match[1]))

    options = ["--lifetime", LIFETIME, "--unit", "ps", "--input-format", "int64", "--wait"]
    cost = measure_command("live", "tls", "tcp:0", *options, "-o", output, on_start=send_to_announced_port)
    if (row_count := output.read_bytes().count(b"\n") - 1) != (len(tags) - 1) // WINDOW:
        raise RuntimeError(f"{len(tags)} photons gave {row_count} rows")
    output.unlink()
    return cost


def _measure_bare_latency(tags):
    receive_times, result_queue = [], live.SPAWN_CONTEXT.Queue()
    with socket.create_server((LOOPBACK, 0)) as server:
        arguments = server.getsockname()[1], tags, result_queue
        live.SPAWN_CONTEXT.Process(target=live.send_windows, args=arguments, daemon=True).start()
        with server.accept()[0] as connection:
            connection.recv(8, socket.MSG_WAITALL)
            while len(connection.recv(8 * WINDOW, socket.MSG_WAITALL)) == 8 * WINDOW:
                receive_times.append(time.perf_counter())
    return np.subtract(receive_times, result_queue.get())


def measure_tcp(log):
    output = log.directory / "run.csv"
    for size, count in log.get_sizes(SMALL_COUNT, BASE_COUNT):
        tags = to_tags(draw_delays(count))
        baseline = BARE_SOCKET, measure_best(partial(_receive_on_bare_socket, tags)).seconds
        with log.catch_failure("throughput"):
            python_cost = min(_measure_in_python(tags, output) for _ in range(3))
            for name, cost in ("Python", python_cost), (COMMAND, _measure_as_command(tags, output)):
                log.add_timing("int64 tags to CSV", f"TCP, {name}", size, count, "photons", cost, baseline)

    def add_latency_row(name, latencies, baseline_name, baseline_s):
        median, tail = map(format_duration, np.percentile(latencies[live.WARM_UP_COUNT :], [50, 99]))
        cells = {"last photon to callback": name, "median": median, "99th percentile": tail}
        log.add_row(cells | {"baseline": baseline_name, "its time": format_duration(baseline_s)})

    count = live.WARM_UP_COUNT + max(round(1500 * log.scale), 50)
    histogram_s = measure_best(partial(compute_histogram, np.ones(WINDOW))).seconds
    latencies = live.measure_latency_in_process(live.draw_window_tags(20 * count))
    add_latency_row("Python chunks, back to back", latencies, "`np.histogram`", histogram_s)
    tags = live.draw_window_tags(count)
    socket_s = np.median(_measure_bare_latency(tags)[live.WARM_UP_COUNT :])
    add_latency_row("TCP, a window each ms", live.measure_latency_over_tcp(tags), BARE_SOCKET, socket_s)


def measure_stream(log):
    cells, is_lossless = live.measure_sustained_stream(10e6, 60 * log.scale, "csv")
    log.add_row(cells)
    if not is_lossless:
        log.add_failure("the stream lost photons")
