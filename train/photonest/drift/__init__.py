"""Fault models, the calibration of the drift alarm, and the design of the slow monitor."""
