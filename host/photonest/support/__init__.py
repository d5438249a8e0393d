"""Errors, array types, units, SIMD intrinsics, atomic file writes, signals and progress callbacks."""
