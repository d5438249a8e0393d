"""The hypotheses on how a parameter moves. The tracker runs all of them, and weighs them by their evidence.

Rates are per typical window, and lengths are in widths of the grid.
"""

import numpy as np

MODEL_COUNT = 32
"""A power of two: LLVM splits a vector of another length into scalars."""
_DIFFUSION_STDS = np.append(np.zeros(2), np.geomspace(0.0007, 0.13, 14)).repeat(2)
_JUMP_RATES = np.tile([(2e-5, 0.0), (5e-3, 0.15), (4e-3, 0.0), (2e-4, 5e-3)], (MODEL_COUNT // 4, 1))
"""Of jumps to anywhere on the grid, and of local jumps. Each pair goes with every other diffusion."""
LOCAL_JUMP_STD = 0.1
SWITCHING_RATE = 2e-4
"""Of a change to another hypothesis, which keeps every one of them available."""

MOTION_RATES = np.ascontiguousarray([_DIFFUSION_STDS**2, *_JUMP_RATES.T])
"""Rows of the diffusion's variance, the rate of uniform jumps and that of local jumps; a column per model."""
