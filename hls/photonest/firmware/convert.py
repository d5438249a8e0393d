"""Converts a QONNX file to a Vitis HLS project that maps delay ticks to result words."""

from pathlib import Path

from photonest.board import interface
from photonest.board.interface import CLOCK_MHZ, Register
from photonest.firmware.filenames import BENCH_NAME, BOARD_NAME
from photonest.firmware.heads import write_convolutions, write_heads
from photonest.model import word_format
from photonest.model.delay_code import TICK_BITS
from photonest.model.limits import MAX_CONVOLUTIONS
from photonest.model.network import IntegerNetwork
from photonest.platforms.catalog import Platform, find_board
from photonest.platforms.compact_fit import plan_compact_fit
from photonest.platforms.fit import plan_fit
from photonest.platforms.sizes import compute_network_size
from photonest.quantization.qonnx_file import QonnxFile, get_convolution_names, get_head_input_names
from photonest.support.errors import PhotonestError
from photonest.tools.source_directory import replace_sources
from photonest.tools.templating import render_template

TEMPLATES = Path(__file__).parent / "templates"
REGISTER_ARGUMENTS = {
    "design_id": Register.DESIGN_ID,
    "window": Register.WINDOW,
    "stride": Register.STRIDE,
    "reset_token": Register.RESET,
    "delay_count": Register.DELAY_COUNT,
    "result_count": Register.RESULT_COUNT,
}
"""The top function's arguments after its streams, in order."""


def write_firmware(qonnx_path: Path, directory: Path, board: Platform | None = None) -> None:
    """Generate the HLS project. Existing firmware is replaced only after generation succeeds.

    Args:
        qonnx_path: the QONNX file, the only source of constants.
        directory: the output directory.
        board: the board that determines the reuse factors. Unless it is a Zynq, no multiplier is shared.
    """
    if directory.exists() and any(directory.iterdir()) and not (directory / BENCH_NAME).is_file():
        raise PhotonestError(f"{directory} holds files that are not photonest firmware; move them away first")
    file = QonnxFile(qonnx_path)
    network = file.network
    if board and board.is_ecp5:
        plan_compact_fit(network, board)
    zynq_board = None if board is None or board.is_ecp5 else board
    fit = plan_fit(compute_network_size(network), zynq_board) if zynq_board else None
    reuse_factors = fit.reuse_factors if fit and fit.clocks_per_result > 1 else None
    convolution_reuse = fit.convolution_reuse if fit and fit.clocks_per_delay > 1 else None
    # Only generated files are replaced. User files and synthesis results are preserved.
    obsolete = [BOARD_NAME, *get_convolution_names(MAX_CONVOLUTIONS)]
    with replace_sources(directory, obsolete) as staging:
        values = {
            "core": write_heads(file, staging / "heads", reuse_factors),
            "shares_multipliers": reuse_factors is not None,
            "convolutions": write_convolutions(file, staging, convolution_reuse),
            "convolutions_share_multipliers": convolution_reuse is not None,
            "ranges": dict(zip(get_head_input_names(network), network.distinct_ranges, strict=True)),
            "network": network,
            "words": word_format,
            "interface": interface,
            "registers": REGISTER_ARGUMENTS,
            "beat_words": interface.count_beat_words(network.word_count),
            "members": file.head_names[: len(network.members)],
            "bits": _compute_widths(network),
            "part": (zynq_board or find_board("ZCU104")).part,
            "clock_period_ns": 1000 / CLOCK_MHZ,
        }
        for template in TEMPLATES.rglob("*.j2"):
            render_template(template, staging / template.relative_to(TEMPLATES).with_suffix(""), values)
        if board:
            (staging / BOARD_NAME).write_text(f"{board.name}\n", encoding="utf-8")


def _compute_widths(network: IntegerNetwork) -> dict[str, int]:
    """Return the worst-case bit width of every value outside the heads, so that none can overflow."""
    window_bits = network.longest_window.bit_length()
    gain_bits = int(network.length_gains.max()).bit_length()
    entry_bits = network.convolutions[-1].bits + 1 if network.convolutions else network.table_bits
    sum_bits = entry_bits + window_bits
    bias_bits = int(abs(network.feature_bias_or_zeros).max()).bit_length() + 1
    max_shift = int(network.feature_shifts.max())
    return {
        "word": TICK_BITS,
        "code": (network.code.row_count - 1).bit_length(),
        "window": window_bits,
        "gain": gain_bits,
        "sum": sum_bits,
        "product": max(sum_bits + gain_bits, bias_bits, max_shift, network.feature_bits) + 2,
        "variance": int(network.variance_table.max()).bit_length(),
        "total": word_format.OUTPUT_BITS + len(network.members).bit_length(),
        "squares": 2 * word_format.OUTPUT_BITS + len(network.members).bit_length(),
    }
