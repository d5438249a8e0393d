"""Fits the ranged quantities of an experiment file to a recording."""
