"""Files in the formats of Vitis HLS and Vivado, with invented figures, and programs that write them."""

import sys

SOLUTION = "photonest_prj/solution1"
HEADER = f"{SOLUTION}/impl/ip/drivers/photonest_top_v1_0/src/xphotonest_top_hw.h"
REGISTERS = ["DESIGN_ID", "WINDOW", "STRIDE", "RESET_TOKEN", "DELAY_COUNT", "RESULT_COUNT"]


def make_timing_report(setup="0.412", hold="0.035", pulse="3.750"):
    kinds = (("WNS", "TNS"), ("WHS", "THS"), ("WPWS", "TPWS"))
    titles = [
        title
        for worst, total in kinds
        for title in (
            f"{worst}(ns)",
            f"{total}(ns)",
            f"{total} Failing Endpoints",
            f"{total} Total Endpoints",
        )
    ]
    values = [value for slack in (setup, hold, pulse) for value in (slack, "0.000", "0", "52314")]
    rows = [titles, ["-" * len(title) for title in titles], values]
    table = "\n".join("  ".join(f"{cell:>22}" for cell in row) + "  " for row in rows)
    return f"{'-' * 96}\n| Design Timing Summary\n| {'-' * 21}\n{'-' * 96}\n\n{table}\n"


def make_utilization_report(luts="Slice LUTs"):
    return f"""
|          Site Type         |  Used | Fixed | Prohibited | Available | Util% |
+----------------------------+-------+-------+------------+-----------+-------+
| {luts:<26} | 26600 |     0 |          0 |     53200 | 50.00 |
|   LUT as Logic             | 22376 |     0 |          0 |     53200 | 42.06 |
| Block RAM Tile             |  42.5 |     0 |          0 |       140 | 30.36 |
| DSPs                       |    11 |     0 |          0 |       220 |  5.00 |
"""


def make_hls_files():
    lines = (
        f"#define XPHOTONEST_TOP_CONTROL_ADDR_{name}_DATA  0x{index}0\n"
        for index, name in enumerate(REGISTERS, 1)
    )
    return {
        HEADER: "".join(lines),
        f"{SOLUTION}/syn/report/photonest_top_csynth.xml": (
            "<profile><PerformanceEstimates><SummaryOfTimingAnalysis><unit>ns</unit>"
            "<EstimatedClockPeriod>7.250</EstimatedClockPeriod>"
            "</SummaryOfTimingAnalysis></PerformanceEstimates></profile>"
        ),
    }


def make_vivado_files():
    return {
        "timing.rpt": make_timing_report(),
        "utilization.rpt": make_utilization_report(),
        "photonest.bit": "no real bitstream",
        "photonest.hwh": "no real hand-off",
    }


def install_tool(directory, name, files, error=None):
    """A program that needs its script, writes `files` where it runs, and then stops with `error`, if any."""
    program = directory / name
    program.write_text(f"""#!{sys.executable}
import os, pathlib, sys
assert pathlib.Path(sys.argv[-1]).is_file()
print("arguments:", *sys.argv[1:])
print("board files:", os.environ.get("PHOTONEST_BOARD_FILES"))
for name, text in {files!r}.items():
    pathlib.Path(name).parent.mkdir(parents=True, exist_ok=True)
    pathlib.Path(name).write_text(text)
sys.exit({error!r})
""")
    program.chmod(0o755)
