"""Validation of the Verilog sources in a build directory."""

from itertools import zip_longest
from pathlib import Path

from photonest.model.network import IntegerNetwork
from photonest.rtl.generate import SKIP_REASON_NAME, SOURCE_NAMES, render_rtl
from photonest.support.errors import PhotonestError
from photonest.tools.source_directory import check_complete

CONSTANT_FILES = ("photonest_heads.v", "photonest_tables.v")


def check_sources(directory: Path, names: tuple[str, ...] = SOURCE_NAMES) -> None:
    check_complete(directory)
    if (directory / SKIP_REASON_NAME).is_file():
        raise PhotonestError((directory / SKIP_REASON_NAME).read_text("utf-8", "replace").strip())
    for name in names:
        if not (directory / name).is_file():
            raise PhotonestError(f"{directory} holds no {name}; run `photonest build` again")


def check_sources_match(network: IntegerNetwork, rtl_directory: Path) -> None:
    """Raise `PhotonestError` unless every source in `rtl_directory` is what `network` generates."""
    check_sources(rtl_directory)
    _, first_difference = find_altered_lines(network, rtl_directory, SOURCE_NAMES)
    if first_difference:
        raise PhotonestError(
            f"the Verilog in {rtl_directory} is not this model's: {first_difference}; "
            "run `photonest build` again"
        )


def find_altered_lines(
    network: IntegerNetwork, directory: Path, names: tuple[str, ...] = CONSTANT_FILES
) -> tuple[int, str | None]:
    """Return the count of lines in the files `names` that differ from `network`, and describe the first.

    A graph of shared adders has no per-weight constants, so the text is compared.
    """
    texts, differences = render_rtl(network), []
    for name in names:
        lines = (directory / name).read_text("utf-8", "replace").splitlines()
        pairs = zip_longest(texts[name].splitlines(), lines, fillvalue="")
        differences += [
            f"{name}, line {number}, is {actual.strip()!r}, but the bundle gives {expected.strip()!r}"
            for number, (expected, actual) in enumerate(pairs, start=1)
            if expected.split() != actual.split()
        ]
    return len(differences), differences[0] if differences else None
