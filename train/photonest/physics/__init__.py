"""Emitters, detectors and the simulation of their clicks. Times are in lifetimes."""
