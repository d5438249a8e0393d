"""File names in an HLS project."""

BENCH_NAME = "csim.cpp"
BOARD_NAME = "board.txt"
"""Names the board that the firmware was fitted to, if any."""
