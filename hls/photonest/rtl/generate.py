"""Writes the Verilog core: unrolled for one network, or compact for any network within its capacity."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from photonest.board.compact import format as compact
from photonest.board.interface import Register, count_beat_words
from photonest.model.network import IntegerNetwork
from photonest.model.tracked_input import FIELD_BITS
from photonest.model.word_format import HALF_WORD_BITS, LOG_VARIANCE_CODE_SHIFT, OUTPUT_BITS, ResultLayout
from photonest.reports.templating import create_environment
from photonest.rtl.adders import Rounding, Term, build_convolution_pipelines, build_head_pipeline
from photonest.support.errors import PhotonestError
from photonest.tools.source_directory import replace_sources

RTL_NAME = "rtl"
"""The Verilog's name in a build directory."""
SKIP_REASON_NAME = "left_out.txt"
"""The file that replaces the Verilog of an unsupported network and states the reason."""
MAX_WEIGHTS = 40_000
"""A weight costs about 10 LUTs, so more would exceed every supported board."""
TOP = "photonest_top"
TEMPLATES = Path(__file__).with_name("templates")
_SHARED_MODULES = ("top", "registers", "packets", "queue", "window", "mixture")
_UNROLLED_MODULES = ("features", "heads", "tables")
_COMPACT_MODULES = ("loader", "encoder", "sums", "heads", "rounder", "ram")
SOURCE_NAMES = tuple(f"photonest_{module}.v" for module in _SHARED_MODULES + _UNROLLED_MODULES)
COMPACT_SOURCE_NAMES = tuple(f"photonest_{module}.v" for module in _SHARED_MODULES + _COMPACT_MODULES)
COMPACT_VALUES: dict[str, Any] = {
    "description": f"compact, for images of format {compact.FORMAT_ID:08x}",
    "compact": compact,
    "ModelRegister": compact.ModelRegister,
    "FIELD_BITS": FIELD_BITS,
    "count_bits": compact.MAX_WINDOW.bit_length(),
}


def get_rtl_unsupported_reason(network: IntegerNetwork) -> str | None:
    weight_count = sum(int((layer.weights != 0).sum()) for layer in network.layers)
    if weight_count <= MAX_WEIGHTS:
        return None
    return (
        f"the Verilog core wires in every weight and takes at most {MAX_WEIGHTS:,}, but this model has "
        f"{weight_count:,}; use the hls4ml core, which can share its multipliers"
    )


def write_rtl_or_reason(network: IntegerNetwork, directory: Path) -> None:
    """Like `write_rtl`, but for an unsupported network write the reason instead of raising."""
    if reason := get_rtl_unsupported_reason(network):
        _replace_files(directory, {SKIP_REASON_NAME: f"{reason}\n"})
    else:
        write_rtl(network, directory)


def write_rtl(network: IntegerNetwork, directory: Path) -> None:
    """Write Verilog-2001 with the top module `photonest_top` into `directory`. Other files there are kept."""
    _replace_files(Path(directory), render_rtl(network))


def write_compact_rtl(directory: Path) -> None:
    """Like `write_rtl`, for the compact core. Its files are `COMPACT_SOURCE_NAMES`."""
    _replace_files(Path(directory), render_compact_rtl())


def _replace_files(directory: Path, texts: dict[str, str]) -> None:
    with replace_sources(
        directory, [SKIP_REASON_NAME, *SOURCE_NAMES, *COMPACT_SOURCE_NAMES, "photonest_results.v"]
    ) as staging:
        for name, text in texts.items():
            (staging / name).write_text(text, encoding="utf-8")


def render_rtl(network: IntegerNetwork) -> dict[str, str]:
    """Return each Verilog file's text by name. The output is deterministic."""
    if reason := get_rtl_unsupported_reason(network):
        raise PhotonestError(reason)
    # Rows are signed at every stage, so a convolution's have one bit more than its outputs.
    entry_bits = [network.table_bits, *(layer.bits + 1 for layer in network.convolutions)]
    sum_bits = entry_bits[-1] + (network.longest_window - 1).bit_length()
    gain_bits = int(network.length_gains.max()).bit_length()
    shifts = network.feature_shifts.tolist()
    offsets = (network.feature_bias_or_zeros + (1 << network.feature_shifts >> 1)).tolist()
    product_bits = [max(sum_bits + gain_bits + 1, offset.bit_length() + 2) for offset in offsets]
    convolutions = build_convolution_pipelines(network)
    values = {
        "network": network,
        "heads": build_head_pipeline(network),
        "convolutions": convolutions,
        "convolution_clocks": sum(pipeline.clocks for pipeline in convolutions) + bool(convolutions),
        "entry_bits": entry_bits,
        "feature_offsets": offsets,
        "Term": Term,
        "description": f"unrolled for design {network.design_id:08x}",
        "code_bits": (network.code.row_count - 1).bit_length(),
        "count_bits": network.longest_window.bit_length(),
        "sum_bits": sum_bits,
        "gain_bits": gain_bits,
        "feature_roundings": [
            Rounding.from_sum_bits(bits, shift, network.feature_bits, True, shift > 0)
            for bits, shift in zip(product_bits, shifts, strict=True)
        ],
    }
    return render_sources("unrolled", SOURCE_NAMES, network.layout, values)


def render_compact_rtl() -> dict[str, str]:
    """Return each of the compact core's files by name. They depend on no model."""
    return render_sources("compact", COMPACT_SOURCE_NAMES, compact.LAYOUT, COMPACT_VALUES)


def render_sources(
    form: str, names: Sequence[str], layout: ResultLayout, values: dict[str, Any]
) -> dict[str, str]:
    """Render each of `names` from the template directory of `form`, or else from the shared one."""
    # Verilog's concatenations contain double braces.
    templates = create_environment(TEMPLATES, variable_start_string="${", variable_end_string="}")
    templates.filters |= {"literal": _format_literal, "packed": _format_packed_literal}
    values = values | {
        "form": form,
        "layout": layout,
        "beat_words": count_beat_words(layout.word_count),
        "Register": Register,
        "OUTPUT_BITS": OUTPUT_BITS,
        "HALF_WORD_BITS": HALF_WORD_BITS,
        "LOG_VARIANCE_SHIFT": LOG_VARIANCE_CODE_SHIFT,
    }
    return {
        name: templates.select_template([f"{form}/{name}.j2", f"{name}.j2"]).render(values) for name in names
    }


def _format_literal(value: int, bits: int) -> str:
    return f"{'-' if value < 0 else ''}{bits}'d{abs(value) % (1 << bits)}"


def _format_packed_literal(values: Sequence[int], bits: int) -> str:
    """Concatenate signed `values` of `bits` bits into one literal, the first in the lowest bits."""
    word = sum(int(value) % (1 << bits) << (index * bits) for index, value in enumerate(values))
    return f"{len(values) * bits}'h{word:0{-(-len(values) * bits // 4)}x}"
