"""Reads a table of estimates back, a block of rows at a time."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from photonest.readers.byte_stream import ByteStream
from photonest.readers.columns import Selection
from photonest.readers.table_header import split_header
from photonest.readers.table_rows import TableBody, TextBlock
from photonest.readers.text_blocks import iter_text_blocks
from photonest.streaming.columns import OPTIONAL_PANELS, POSTERIOR_COLUMNS, UNIT_NAMES
from photonest.streaming.overview import Block
from photonest.writers.output import get_output_format

_BLOCK_ROWS = 2**15
_TEXT_COLUMNS = ("status", "model")
_MODEL_ID = re.compile(r"\bid-[0-9a-f]{8}\b", re.IGNORECASE)
_SIGMA = re.compile(rf"_sigma(?=(?:{'|'.join(UNIT_NAMES)})?$)")


def read_blocks(path: Path) -> Iterator[Block]:
    """Yield every column except `cause`. `status` and `model` hold bytes."""
    readers = {"csv": _read_csv_blocks, "jsonl": _read_json_blocks, "hdf5": _read_hdf5_blocks}
    return readers[get_output_format(path)](path)


def _get_dtype(name: str) -> str:
    return "S16" if name in _TEXT_COLUMNS else "f8"


def _iter_complete_texts(file: BinaryIO) -> Iterator[str]:
    """Yield the text without the partial last row that a killed run may leave."""
    for text in iter_text_blocks(ByteStream(file)):
        # Only `cause` follows the model's ID.
        if text.endswith("\n") or (_MODEL_ID.search(text) and text.count('"') % 2 == 0):
            yield text


def _select_columns(header: list[str]) -> Selection | None:
    """Select the numeric columns that photonest writes. Any column that was added later is ignored."""
    names = [name.lower() for name in header]
    if not {"drift_score", *_TEXT_COLUMNS} <= set(names):
        return None
    sigma_names = [name for name in names if _SIGMA.search(name) and _SIGMA.sub("", name) in names]
    numeric_names = {"window", "time", "time_s", "drift_score", *OPTIONAL_PANELS, *sigma_names}
    numeric_names.update(
        _SIGMA.sub(infix, name) for name in sigma_names for infix in ("", *POSTERIOR_COLUMNS)
    )
    duplicates = [name for name in header if name.lower() in numeric_names and header.count(name) > 1]
    indices = tuple(index for index, name in enumerate(names) if name in numeric_names)
    error = f"the column {duplicates[0]} occurs twice" if duplicates else None
    return Selection(indices, "estimates", error=error)


def _read_csv_blocks(path: Path) -> Iterator[Block]:
    with path.open("rb") as file:
        error_message = "no header names drift_score, status and model"
        layout, texts = split_header(_iter_complete_texts(file), _select_columns, error_message)
        texts = (text if text.endswith("\n") or not text else f"{text}{layout.separator}\n" for text in texts)
        body = TableBody(layout, texts)
        lowercase_names = [name.lower() for name in layout.names]
        columns = [*layout.selection.value_columns, *map(lowercase_names.index, _TEXT_COLUMNS)]
        # A parameter may have capitals in its name, unless the whole header has been capitalized.
        names = layout.names if "drift_score" in layout.names else lowercase_names
        dtype = np.dtype([(names[column], _get_dtype(lowercase_names[column])) for column in columns])
        for block in body.iter_blocks():
            if len(records := _parse_block(body, block, columns, dtype)):
                arrays = {names[column]: records[names[column]] for column in layout.selection.value_columns}
                for name, column in zip(_TEXT_COLUMNS, columns[-2:], strict=True):
                    arrays[name] = _normalize_labels(records[names[column]])
                yield arrays


def _parse_block(
    body: TableBody, block: TextBlock, columns: list[int], dtype: "np.dtype[Any]"
) -> NDArray[Any]:
    """Return a structured array of `columns`, of which the last two are text."""
    is_plain = body.accepts_numeric_block and body.notation.decimal_mark == "." and '"' not in block.text
    if is_plain and block.text.strip():
        with suppress(ValueError):
            lines, separator = block.text.split("\n"), body.layout.separator
            records = np.loadtxt(lines, dtype, comments=None, delimiter=separator, usecols=columns, ndmin=1)
            body.commit_numeric_block(block, 0.0, len(records))
            return records
    rows = []
    for row in body.iter_rows(block):
        numbers = [body.parse_number(row.line, row.cells[column] or "nan") for column in columns[:-2]]
        rows.append((*numbers, *(row.cells[column].encode() for column in columns[-2:])))
    return np.array(rows, dtype)


def _normalize_labels(labels: NDArray[np.bytes_]) -> NDArray[np.bytes_]:
    distinct_labels, indices = np.unique(labels, return_inverse=True)
    return np.char.lower(np.char.strip(distinct_labels))[indices]


def _read_json_blocks(path: Path) -> Iterator[Block]:
    with path.open("rb") as file:
        for text in iter_text_blocks(ByteStream(file)):
            is_complete = text.endswith("\n") or text.rstrip().endswith("}")
            if is_complete and (lines := [line for line in text.split("\n") if line.strip()]):
                rows = json.loads(f"[{','.join(lines)}]")
                names = [name for name in rows[0] if name != "cause"]
                yield {name: np.array([row[name] for row in rows], _get_dtype(name)) for name in names}


def _read_hdf5_blocks(path: Path) -> Iterator[Block]:
    import h5py

    from photonest.writers.hdf5_rows import DATASET

    with h5py.File(path, "r") as file:
        table = file[DATASET]
        for start in range(0, len(table), _BLOCK_ROWS):
            records = table[start : start + _BLOCK_ROWS]
            model = np.full(len(records), file.attrs["model"])
            yield {name: records[name] for name in records.dtype.names if name != "cause"} | {"model": model}
