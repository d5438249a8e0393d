"""Simulates one stream at given parameter values."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from photonest.datasets.simulated_tags import NOMINAL_LIFETIME_S, TagSimulator
from photonest.experiment.load import ExperimentInput, load_experiment
from photonest.support.errors import PhotonestError
from photonest.writers.destination import create_output

MAX_DELAYS = 10**8
_ROWS_PER_WRITE = 2**16
_TAGS_PER_STEP = 2**21


def sample(
    experiment: ExperimentInput, delays: int, values: Mapping[str, float | str] | None = None, seed: int = 0
) -> NDArray[Any]:
    """Simulate one stream of delays or, with `[modulation]` or two ports, of time tags.

    Args:
        experiment: the experiment file, or the name of an example.
        delays: the number of delays, from 1 to 10**8.
        values: overrides for any quantity. Other ranges take their midpoint.
        seed: the random seed.

    Returns:
        The delays, in lifetimes. With `[modulation]` or two ports, a structured array of the tags that give
        this many delays. Its field `timestamp_ps` counts from the start of a period, and two ports add the
        field `channel`. If the experiment has no lifetime, these tags assume one of 1 us.
    """
    if not 1 <= delays <= MAX_DELAYS:
        raise PhotonestError(f"a sample holds 1 to {MAX_DELAYS:,} delays, not {delays:,}")
    definition = load_experiment(experiment)
    apparatus, setting = definition.apparatus, definition.make_setting(values or {})
    marking, rng = apparatus.marking, np.random.default_rng(seed)
    if marking.mark_count == 1:
        return apparatus.simulate(setting, 1, delays, rng)[0]
    fields = [("timestamp_ps", "<i8"), ("channel", "u1")][: marking.channel_count]
    stream = np.empty(delays + marking.phase_count, fields)
    simulator = TagSimulator(apparatus, definition.lifetime_s or NOMINAL_LIFETIME_S, rng)
    for rows in np.array_split(stream, -(-len(stream) // _TAGS_PER_STEP)):
        for (name, _), column in zip(fields, simulator.simulate_tags(setting, len(rows)), strict=False):
            rows[name] = column
    return stream


def write_sample(
    experiment: Path, output: Path, delays: int, values: Mapping[str, str], seed: int, *, overwrite: bool
) -> str:
    """Write the result of `sample` to `output`, and return a sentence that describes it."""
    if output.suffix.lower() not in (".csv", ".npy"):
        raise PhotonestError(f"the output must end in .csv or .npy, not {output.name!r}")
    with create_output(output, inputs=[experiment], overwrite=overwrite) as file:
        definition = load_experiment(experiment)
        stream = sample(definition, delays, values, seed)
        names = stream.dtype.names
        if output.suffix.lower() == ".npy":
            np.save(file, stream)
        else:
            file.write(",".join(names or ["delay"]).encode() + b"\n")
            row_format = b",".join([b"%d"] * len(names) if names else [b"%.9g"]) + b"\n"
            # One format for many rows is several times as fast as np.savetxt.
            for rows in np.array_split(stream, -(-delays // _ROWS_PER_WRITE)):
                numbers = np.column_stack([rows[name] for name in names]) if names else rows
                file.write(row_format * len(rows) % tuple(numbers.ravel().tolist()))
    if not names:
        return f"Wrote {delays:,} delays, in lifetimes, to {output}."
    advice = f" The experiment has no lifetime, so read them with --lifetime {NOMINAL_LIFETIME_S * 1e6:g}us."
    return f"Wrote {len(stream):,} time tags, in ps, to {output}." + advice * (definition.lifetime_s is None)
