"""Searches for the settings of a network with Optuna."""
