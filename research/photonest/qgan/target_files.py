"""Targets from files: a histogram, samples, or the delays of a photon recording."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from photonest.qgan.circuit import MAX_QUBITS
from photonest.qgan.targets import Target, bin_values, create_histogram_target, describe_bad_probability
from photonest.readers.byte_stream import ByteStream
from photonest.readers.column_names import Content
from photonest.readers.columns import Selection, format_duplicate_error, select_by_name
from photonest.readers.formats import Input, open_source
from photonest.readers.gzip_stream import open_gzip
from photonest.readers.options import ReadOptions
from photonest.readers.signatures import GZIP_SIGNATURE, SAMPLE_BYTES, detect_format, has_signature
from photonest.readers.source import Source
from photonest.readers.table_header import split_header
from photonest.readers.table_rows import TableBody
from photonest.readers.table_summary import Row
from photonest.readers.text_blocks import iter_text_blocks
from photonest.support.arrays import Float64Array
from photonest.support.errors import BadDataError, PhotonestError, describe_bad_delay
from photonest.support.units import parse_quantity

MEAN_DELAYS_BINNED = 4
Span = tuple[float | str, float | str]
"""The lower and upper limit of the bins. Times with a unit are strings, such as "200 ns"."""

_SUFFIX = r"(?:\s*[(\[].{0,30}[)\]]|\s*%)?"
_PROBABILITIES = re.compile(r"(?:probability|probabilities|prob\.?)" + _SUFFIX, re.IGNORECASE)
_COUNTS = re.compile(r"(?:counts?|weights?)" + _SUFFIX, re.IGNORECASE)
_SAMPLES = re.compile(r"samples?" + _SUFFIX, re.IGNORECASE)
_BIN = re.compile(r"bin|index|state|bitstring|outcome", re.IGNORECASE)


def read_target(path: Path, qubits: int | None, span: Span | None, options: ReadOptions) -> Target:
    """Samples and recordings are read twice, first for their range, so their size is not limited."""
    if not path.is_file():
        raise PhotonestError(f"there is no target file {path}; name a file, or shower for the default")
    try:
        holds = None if options.holds or options.columns else _find_table_content(path, options)
        if holds in (None, "delays", "tags"):
            return bin_recording(path, path.name, qubits, span, options)
        if replace(options, encoding=None) != ReadOptions():
            raise PhotonestError(f"it holds {holds}; leave out the options for reading a recording")
        if holds == "samples":
            bounds = span and (_parse_number(span[0]), _parse_number(span[1]))
            return bin_values(lambda: _iter_samples(path, options), qubits, bounds, f"samples of {path.name}")
        if span:
            raise PhotonestError("a histogram is binned already; leave out --range")
        return create_histogram_target(_read_weights(path, options), qubits, f"the histogram in {path.name}")
    except PhotonestError as error:
        raise PhotonestError(f"{path}: {error}") from error


def _select_target_column(names: list[str]) -> Selection | None:
    def select_matches(pattern: re.Pattern[str], content: Content) -> Selection | None:
        columns = [index for index, name in enumerate(names) if pattern.fullmatch(name)]
        error = format_duplicate_error(content, [names[index] for index in columns]) if columns[1:] else None
        return Selection((columns[0],), content, "%", error=error) if columns else None

    return (
        select_matches(_PROBABILITIES, "probabilities")
        or select_matches(_COUNTS, "probabilities")
        or select_by_name(names, ReadOptions())
        or select_matches(_SAMPLES, "samples")
    )


def _open_stream(file: BinaryIO) -> ByteStream:
    stream = ByteStream(file)
    stream.peek(1, SAMPLE_BYTES)
    return open_gzip(file, stream) if has_signature(stream, GZIP_SIGNATURE) else stream


def _open_table(stream: ByteStream, options: ReadOptions) -> TableBody:
    missing_column_error = (
        "found no column named probability or count (a histogram), sample (values to bin), "
        "or delay or timestamp_ps (photons). Put one of these names above the numbers"
    )
    texts = iter_text_blocks(stream, options.encoding)
    return TableBody(*split_header(texts, _select_target_column, missing_column_error))


def _find_table_content(path: Path, options: ReadOptions) -> Content | None:
    """Return None for a file that is not a text table."""
    with path.open("rb") as file:
        stream = _open_stream(file)
        if (options.format or detect_format(stream, options.encoding)) != "csv":
            return None
        return _open_table(stream, options).layout.selection.holds


def _parse_value(body: TableBody, row: Row) -> float:
    column = body.layout.selection.value_columns[0]
    value = body.parse_number(row.line, body.get_value_cell(row, column))
    return value / 100 if row.cells[column].endswith("%") else value


def _read_weights(path: Path, options: ReadOptions) -> list[float]:
    """In the order of the column `bin` if there is one that holds numbers, else in the file's."""
    weights, labels = [], []
    with path.open("rb") as file:
        body = _open_table(_open_stream(file), options)
        label_columns = [index for index, name in enumerate(body.layout.names) if _BIN.fullmatch(name)]
        for row in (row for block in body.iter_blocks() for row in body.iter_rows(block)):
            weights.append(weight := _parse_value(body, row))
            if not 0 <= weight < math.inf:
                raise BadDataError(f"line {row.line}: {describe_bad_probability(weight)}")
            labels += [row.cells[column] for column in label_columns[:1]]
            if len(weights) > 1 << MAX_QUBITS:
                return weights
    if not weights:
        raise BadDataError("there are no rows below the header")
    are_bits = all(re.fullmatch("[01]{1,10}", label) for label in labels)
    numbers = np.array([int(label, 2) if are_bits else body.notation.parse(label) for label in labels], float)
    if not labels or not np.isfinite(numbers).all():
        return weights
    bin_indices, first_rows, counts = np.unique(numbers, return_index=True, return_counts=True)
    for label in bin_indices[counts > 1]:
        raise BadDataError(f"bin {label:g} has several rows; keep one")
    # Count tables omit empty bins, and ignoring a missing index would shift all later bins.
    if are_bits:
        bin_indices = np.insert(bin_indices, 0, -1)
    if are_bits or (np.diff(bin_indices) == 1).any():
        for label in bin_indices[:-1][np.diff(bin_indices) > 1]:
            raise BadDataError(f"bin {label + 1:g} has no row; add one, with 0 if it is empty")
    return [weights[row] for row in first_rows]


def _iter_samples(path: Path, options: ReadOptions) -> Iterator[Float64Array]:
    with path.open("rb") as file:
        body = _open_table(_open_stream(file), options)
        for block in body.iter_blocks():
            values = body.parse_numeric_block(block, body.layout.selection.value_columns)
            if values is None:
                yield np.array([_parse_value(body, row) for row in body.iter_rows(block)])
            else:
                body.commit_numeric_block(block, float(values.sum()), len(values))
                yield values.ravel()


def bin_recording(
    recording: Input, name: str, qubits: int | None, span: Span | None, options: ReadOptions
) -> Target:
    sources: list[Source] = []

    def read_delays() -> Iterator[Float64Array]:
        with open_source(recording, options) as source:
            sources.append(source)
            scale = 1 if source.unit_s is None else source.unit_s * 1e9
            yield from (values * scale for values in _iterate_delays(source))

    total, count = np.sum([(0, 0), *((values.sum(), len(values)) for values in read_delays())], axis=0)
    if not total:
        raise BadDataError("the recording holds no delay above 0")
    unit = "lifetimes" if sources[0].unit_s is None else "ns"
    parse: Callable[[float | str], float] = _parse_number if unit == "lifetimes" else _parse_nanoseconds
    bounds = (parse(span[0]), parse(span[1])) if span else (0.0, MEAN_DELAYS_BINNED * total / count)
    notes = sources[0].statistics.format_loss_lines()
    return bin_values(read_delays, qubits, bounds, f"delays of {name}, in {unit}", notes)


def _iterate_delays(source: Source) -> Iterator[Float64Array]:
    """Yield the delays of each chunk. No delay spans a gap."""
    last_tag = np.empty(0, dtype=np.int64)
    for chunk in source.batches:
        values = chunk.values.ravel()
        if source.holds == "tags":
            tags = np.concatenate([last_tag[:0] if chunk.gap_before else last_tag, values])
            last_tag, values = tags[-1:], np.diff(tags)
        for value in values[~((values >= 0) & (values < math.inf))][:1]:
            raise BadDataError(describe_bad_delay(value))
        yield values.astype(float)


def _parse_number(bound: float | str) -> float:
    try:
        return float(bound)
    except ValueError:
        raise PhotonestError(f"this file's range takes plain numbers, such as 2.5, not {bound!r}") from None


def _parse_nanoseconds(bound: float | str) -> float:
    return 0.0 if bound in (0, "0") else parse_quantity(str(bound), "time") * 1e9
