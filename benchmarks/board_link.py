"""The telemetry of a board's lock against the serial link, and the host's CPU time for it.

python benchmarks/board_link.py MODEL

MODEL is a build of `dithered_atom` with --board. Run it also in an environment with NumPy alone.
"""

import sys
import time

import numpy as np

from photonest.board import serial_protocol
from photonest.board.lock import telemetry
from photonest.board.lock.supervisor import Supervisor
from photonest.servo.lock_model import open_lock_model
from photonest.support.jit import HAS_NUMBA
from photonest.tracking.distributions import DelayDistributions

CLOCK_MHZ, POLL_COUNT, SEED = 87.5, 60, 1000


def main(path: str) -> None:
    model = open_lock_model(path)
    bundle, rng = model.bundle, np.random.default_rng(SEED)
    monitor, window = bundle.monitor, bundle.network.shortest_window
    assert monitor
    distributions, efficiency = DelayDistributions(bundle), bundle.tracked[0].high
    log_probabilities = distributions.compute_log_probabilities([np.zeros(1), np.array([efficiency])])
    rate = distributions.compute_count_rates(log_probabilities).sum() / (bundle.tick * model.lifetime_s)
    block_words = telemetry.count_histogram_words(monitor.bin_count)
    block_words += telemetry.ESTIMATE_WORDS * monitor.block_length / window
    photon_bytes, link_rate = 4 * block_words / monitor.block_length, serial_protocol.BAUD_RATE / 10
    print(f"On resonance at the highest efficiency: {rate:,.0f} photons a second")
    print(f"{photon_bytes:.2f} bytes a photon: {photon_bytes * rate / link_rate:.0%} of the serial link")

    block_count = int(serial_protocol.MAX_RESPONSE_WORDS // block_words)
    row_count, block_s = block_count * monitor.block_length // window, monitor.block_length / rate
    probabilities = np.exp(log_probabilities[0]) / np.exp(log_probabilities[0]).sum()
    supervisor, cpu_s = Supervisor(bundle, CLOCK_MHZ, 1.0, window, has_earlier_alarm=False), []
    for poll in range(POLL_COUNT):
        indices = np.arange(poll * block_count, (poll + 1) * block_count)
        clocks = (indices * block_s * CLOCK_MHZ * 1e6).astype(np.int64)
        fields = dict.fromkeys(["index", *telemetry.ESTIMATE_FIELD_BITS], np.zeros(row_count, np.int64))
        fields |= {"variance": fields["index"] + 10**4, "drift": fields["index"] - 200}
        histograms = rng.multinomial(monitor.block_length, probabilities, block_count)
        start_s = time.process_time()
        supervisor.process(telemetry.Records(fields, indices, clocks, histograms))
        cpu_s.append(time.process_time() - start_s)
    load = np.mean(cpu_s[1:]) / (block_count * block_s)
    print(f"The analysis {'with' if HAS_NUMBA else 'without'} Numba: {load:.1%} of a core")


if __name__ == "__main__":
    main(sys.argv[1])
