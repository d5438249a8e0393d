"""Experiment files: schema, validation, error messages and derived values."""
