"""Feedback from the tracker to an actuator."""
