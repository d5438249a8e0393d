"""Rewrite the tables of limits.md from the constants in the source: `python docs/generate_limits.py`."""

import json
import re
from pathlib import Path

from photonest.datasets import recorded_files, sample
from photonest.evaluation import evaluate
from photonest.experiment import load, toml_file
from photonest.experiment.schema import ExperimentFile
from photonest.jobs.workers import MAX_WORKERS
from photonest.model import limits, serialization
from photonest.physics.emitters import MAX_LEVELS
from photonest.readers import matlab, npy, options, photon_hdf5, ptu, records, table_header, tags, text_blocks
from photonest.rtl.generate import MAX_WEIGHTS
from photonest.search.search import MAX_TRIALS

PAGE = Path(__file__).with_name("limits.md")
MIB = 2**20
RECORDING_LIMITS = {
    "a line of CSV": f"{text_blocks.MAX_LINE - 1:,} characters",
    "the position of a CSV header": f"the first {table_header.MAX_HEADER_LINES:,} lines",
    "a PTU header": f"{ptu.MAX_HEADER_BYTES / MIB:g} MiB",
    "channels in a file": f"{records.MAX_CHANNELS:,}",
    "a time": f"under 2^{records.MAX_TICK.bit_length()} ticks from zero, "
    f"which is {records.MAX_TICK * 1e-12 / 86_400:.0f} days in picoseconds",
    "a channel's offset": f"{options.MAX_OFFSET_S * 1e3:g} ms",
    "one channel written behind another": f"{tags.MAX_SKEW_S * 1e3:g} ms",
    "a stored HDF5 chunk": f"2^{photon_hdf5.MAX_STORED_CHUNK.bit_length() - 1} values",
    "a `.npz` array in Fortran order": f"{npy.MAX_PACKED_COLUMNS_BYTES / MIB:g} MiB",
    "a `.mat` variable before version 7.3": f"2^{matlab.MAX_VARIABLE_VALUES.bit_length() - 1} values",
}
EXPERIMENT_LIMITS = {
    "an experiment file": f"{toml_file.MAX_FILE_BYTES / MIB:g} MiB",
    "estimated quantities": f"{limits.MAX_PARAMETERS}",
    "an emitter's levels": f"{MAX_LEVELS:,}",
    "a simulated data set: `training.records` x the longest window": f"{load.MAX_DELAYS:,} delays",
    "all `[[recordings]]` together": f"{recorded_files.MAX_RECORDED_DELAYS:,} delays",
    "a file of `labels`": f"{recorded_files._MAX_LABEL_BYTES / MIB:g} MiB",
    "a bundle, unpacked": f"{serialization.MAX_UNPACKED_BYTES / MIB:g} MiB",
    "`photonest sample`": f"{sample.MAX_DELAYS:,} delays",
    "`photonest evaluate`": f"{evaluate.MIN_RECORDS} to {evaluate.MAX_RECORDS:,} records, "
    f"and {evaluate.MAX_DELAYS:,} delays",
    "`photonest tune`": f"{MAX_TRIALS:,} trials",
    "`--workers`": f"{MAX_WORKERS:,}",
    "weights in the Verilog core, zeros not counted": f"{MAX_WEIGHTS:,}",
}
SIZE_KEYS = {
    "window": ["length"],
    "network": [
        "members",
        "rows",
        "columns",
        "hidden",
        "bins",
        "kernel",
        "channels",
        "opening_channels",
        "knots",
    ],
    "drift": ["columns", "hidden"],
    "bits": ["table", "weights", "activations"],
    "training": ["records", "batch"],
}


def format_key_limit(section: str, key: str) -> str:
    """Return the bounds of `section.key` in the JSON schema of the experiment file."""
    schema = ExperimentFile.model_fields[section].annotation.model_json_schema()["properties"][key]

    def find_bound(keyword: str) -> str:
        return f"{int(re.search(rf'{keyword}.: ([0-9]+)', json.dumps(schema))[1]):,}"

    if key == "hidden":
        return f"{find_bound('maxItems')} layers of {find_bound('maximum')}"
    return f"{find_bound('minimum')} to {find_bound('maximum')}"


def render_page(text: str) -> str:
    """Return the page `text` with current rows in each table whose second column is `limit`."""
    key_limits = {
        f"`{section}.{key}`": format_key_limit(section, key)
        for section, keys in SIZE_KEYS.items()
        for key in keys
    }
    tables = iter([RECORDING_LIMITS, EXPERIMENT_LIMITS, key_limits])

    def render_table(match: re.Match[str]) -> str:
        return match[1] + "".join(f"| {name} | {limit} |\n" for name, limit in next(tables).items())

    return re.sub(r"(\| limit \|\n\|---\|---\|\n)(?:\|.*\n)*", render_table, text)


if __name__ == "__main__":
    PAGE.write_text(render_page(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
