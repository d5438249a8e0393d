"""The processor time that `TagEncoder` takes to turn time tags into delay words.

python benchmarks/encoder.py
"""

import time
import timeit
from functools import partial

import numpy as np
from timing import describe_machine, format_markdown_table

from photonest.model.marking import Marking, Modulation
from photonest.readers.source import BATCH_VALUES
from photonest.streaming.encoder import TagEncoder
from photonest.streaming.tag_options import TagOptions

LIFETIME_PS, PERIOD_PS, PHOTONS_PER_PERIOD, REFERENCE = 26_000, 200_000_000, 40, 2
TICK, TICK_BITS, SMALL_CHUNK = 2**-10, 29, 8
MODULATION = Modulation("delta", 0.5, PERIOD_PS / LIFETIME_PS)
CASES = {
    "gates": (Marking(), TagOptions(gate_period_s=2e-3, gate_length_s=1.8e-3)),
    "modulation": (Marking(MODULATION), TagOptions()),
    "modulation, reference and two detectors": (
        Marking(MODULATION, 2),
        TagOptions(reference_channel=REFERENCE),
    ),
}


def draw_tags():
    """Return photons on channels 0 and 1, merged with one reference tag for each period."""
    rng = np.random.default_rng(0)
    photons = rng.geometric(PHOTONS_PER_PERIOD / PERIOD_PS, BATCH_VALUES).cumsum()
    tags = np.append(np.arange(0, photons[-1], PERIOD_PS), photons)
    channels = np.append(np.full(len(tags) - len(photons), REFERENCE), rng.integers(2, size=len(photons)))
    order = np.argsort(tags, kind="stable")
    return tags[order], channels[order]


def measure_call_s(call, count):
    return min(timeit.repeat(call, timer=time.process_time, number=count, repeat=10)) / count


def main():
    (tags, channels), rows = draw_tags(), []
    for name, (marking, options) in CASES.items():
        encoder = TagEncoder(marking, TICK, TICK_BITS, options, 1 / LIFETIME_PS, LIFETIME_PS * 1e-12)
        large_s = measure_call_s(partial(encoder.encode, tags, channels), 3)
        small_s = measure_call_s(partial(encoder.encode, tags[:SMALL_CHUNK], channels[:SMALL_CHUNK]), 2000)
        rows.append([name, f"{len(tags) / large_s / 1e6:.0f}", f"{small_s * 1e6:.1f}"])
    print(describe_machine(), end="\n\n")
    print(format_markdown_table(["stream", "million tags a second", f"{SMALL_CHUNK} tags (µs)"], rows))


if __name__ == "__main__":
    main()
