"""Evaluation of the integer model: accuracy, calibration and fault detection."""
